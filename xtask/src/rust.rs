//! Building perfweave, also for targets that the toolchain has no standard library for.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::conda;
use crate::shell::{Run, cache, cargo, install_packages, is_installed, target_folder};
use crate::tools::Architecture;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// Finds or fetches the `rust-src` that matches rustc: from rustup, or else from conda-forge.
pub fn standard_library_source() -> Result<PathBuf> {
    let sysroot = PathBuf::from(Command::new("rustc").args(["--print", "sysroot"]).read()?);
    let own = sysroot.join(LIBRARY);
    if !own.exists() && is_installed("rustup") {
        // Its failure is not final: conda-forge comes next.
        let _ = Command::new("rustup").args(["component", "add", "rust-src"]).output();
    }
    if own.exists() {
        return Ok(own);
    }
    let version = Command::new("rustc").arg("--version").read()?;
    let version = version.split(' ').nth(1).context("rustc printed no version")?;
    let prefix = conda::package(&format!("rust-src={version}"))
        .context("rust-src is missing; run `rustup component add rust-src`")?;
    Ok(prefix.join(LIBRARY))
}

/// Lets a stable cargo take `-Zbuild-std`.
pub fn with_standard_library_source(mut cargo: Command) -> Result<Command> {
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", standard_library_source()?);
    Ok(cargo)
}

/// One of the profiles in the workspace's manifest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Profile {
    /// This is what users get.
    Release,
    /// This is optimised too, and is rebuilt in seconds after an edit.
    Quick,
}

/// Returns the path of the program.
pub fn build_perfweave(architecture: Architecture, profile: Profile) -> Result<PathBuf> {
    let profile = if profile == Profile::Quick { "quick" } else { "release" };
    let arguments = ["build", "--locked", "--profile", profile, "--package", "perfweave"];
    if architecture == Architecture::HOST {
        cargo().args(arguments).run()?;
        return Ok(target_folder().join(profile).join("perfweave"));
    }
    let compiler = architecture.c_compiler();
    if !is_installed(&compiler) {
        let packages = [
            format!("gcc-{}-linux-gnu", architecture.processor().replace('_', "-")),
            format!("libc6-dev-{}-cross", architecture.debian_name()),
        ];
        install_packages(&packages.each_ref().map(String::as_str))?;
    }
    let target = format!("{}-unknown-linux-gnu", architecture.processor());
    with_standard_library_source(cargo())?
        .args(arguments)
        .args([
            "-Zbuild-std",
            "--target",
            &target,
            "--config",
            &format!("target.{target}.linker='{compiler}'"),
        ])
        .run()?;
    Ok(target_folder().join(target).join(profile).join("perfweave"))
}

/// The program of a crate, built into the cache unless it is there.
pub fn installed_crate(name: &str, version: &str) -> Result<PathBuf> {
    let root = cache()?.join(format!("{name}-{version}"));
    let program = root.join("bin").join(name);
    if !program.exists() {
        cargo()
            .args(["install", "--locked", &format!("{name}@{version}"), "--root"])
            .arg(&root)
            .run()?;
    }
    Ok(program)
}

/// The same as [`installed_crate`], for a program that conda-forge has built already. That saves minutes wherever
/// micromamba is installed.
pub fn packaged_crate(name: &str, version: &str) -> Result<PathBuf> {
    let root = cache()?.join(format!("{name}-{version}"));
    if !root.exists() && conda::is_available() {
        return Ok(conda::package(&format!("{name}={version}"))?.join("bin").join(name));
    }
    installed_crate(name, version)
}
