//! A tarball and a Debian package, with one static binary in both.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::licences;
use crate::shell::{Run, cargo, target_folder, workspace};
use crate::tools::Architecture;

const VERSION: &str = env!("CARGO_PKG_VERSION");

pub struct Packages {
    pub tarball: PathBuf,
    pub deb: PathBuf,
}

pub fn build() -> Result<Packages> {
    licences::check()?;
    let (folder, processor) = (target_folder().join("dist"), Architecture::HOST.processor());
    let _ = fs::remove_dir_all(&folder);
    let (root, name) = (folder.join("root"), format!("perfweave-{VERSION}-{processor}-linux"));
    lay_out(&static_binary()?, &root.join("usr"))?;
    Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root).run()?;

    let tarball = folder.join(format!("{name}.tar.gz"));
    Command::new("tar")
        .args([
            "--owner=0",
            "--group=0",
            "--sort=name",
            &format!("--transform=s,^usr,{name},"),
            "-czf",
        ])
        .arg(&tarball)
        .arg("usr")
        .current_dir(&root)
        .run()?;

    let architecture = Architecture::HOST.debian_name();
    let control = include_str!("../../packaging/control");
    write(
        &root.join("DEBIAN/control"),
        format!("{control}Version: {VERSION}\nArchitecture: {architecture}\n"),
    )?;
    Command::new("chmod").arg("755").arg(root.join("DEBIAN")).run()?;
    let deb = folder.join(format!("perfweave_{VERSION}_{architecture}.deb"));
    Command::new("dpkg-deb").args(["--root-owner-group", "--build"]).arg(&root).arg(&deb).read()?;
    fs::remove_dir_all(root)?;
    Ok(Packages { tarball, deb })
}

fn static_binary() -> Result<PathBuf> {
    // With a target named, the flags do not apply to build scripts and macros.
    let target = format!("{}-unknown-linux-gnu", Architecture::HOST.processor());
    let home = std::env::home_dir().unwrap_or_default();
    let flags = format!(
        "-Ctarget-feature=+crt-static\x1f-Cforce-frame-pointers=yes\x1f--remap-path-prefix={}=",
        home.display()
    );
    cargo()
        .args(["build", "--locked", "--release", "--package", "perfweave", "--target", &target])
        .env("CARGO_ENCODED_RUSTFLAGS", flags)
        .run()?;
    Ok(target_folder().join(target).join("release/perfweave"))
}

fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.with_file_name(""))?;
    Ok(fs::write(path, contents)?)
}

/// As under /usr or /usr/local.
fn lay_out(binary: &Path, prefix: &Path) -> Result<()> {
    fs::create_dir_all(prefix.join("bin"))?;
    fs::copy(binary, prefix.join("bin/perfweave"))?;
    let (manual, docs) = (prefix.join("share/man/man1"), prefix.join("share/doc/perfweave"));
    Command::new(binary).arg("man-pages").arg(&manual).run()?;
    Command::new("gzip").arg("-9nr").arg(manual).run()?;
    for (shell, path) in [
        ("bash", "share/bash-completion/completions/perfweave"),
        ("zsh", "share/zsh/vendor-completions/_perfweave"),
        ("fish", "share/fish/vendor_completions.d/perfweave.fish"),
    ] {
        write(
            &prefix.join(path),
            Command::new(binary).args(["completions", shell]).read()? + "\n",
        )?;
    }
    write(
        &prefix.join("lib/systemd/system/perfweave.service"),
        include_str!("../../packaging/perfweave.service"),
    )?;
    write(
        &docs.join("copyright"),
        [include_str!("../../LICENSE-MIT"), &licences::notices()?].join("\n"),
    )?;
    let pages = [
        "README.md",
        "LICENSE-MIT",
        "LICENSE-APACHE",
        "docs",
        "packaging/alerts.yml",
        "packaging/Containerfile",
        "packaging/daemonset.yml",
        "packaging/dashboard.json",
        "packaging/perfweave.service",
    ];
    Command::new("cp")
        .args(["-r", "--parents"])
        .args(pages)
        .arg(docs)
        .current_dir(workspace())
        .run()
}
