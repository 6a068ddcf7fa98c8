//! Installs perfweave in each way that users can, from outside the checkout, and checks that the
//! result records and reports. The recording is done in a guest.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use xtask::guest::{Guest, Machine};
use xtask::shell::{Run, cargo, install_packages, is_installed, target_folder, workspace};
use xtask::tools::Architecture;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const WAYS: [&str; 5] = ["git", "crates", "deb/usr", "tarball", "image/usr"];

pub fn check() -> Result<()> {
    let (outside, run, empty) = (tempfile::tempdir()?, tempfile::tempdir()?, tempfile::tempdir()?);
    let install = |way: &str| {
        let mut cargo = cargo();
        cargo
            .current_dir(outside.path())
            .args(["install", "--quiet", "--root"])
            .arg(run.path().join(way));
        cargo.arg("--target-dir").arg(target_folder().join("install"));
        cargo
    };
    // It takes the last commit.
    install("git")
        .args(["--locked", "--git", &format!("file://{}", workspace().display()), "perfweave"])
        .run()?;

    cargo()
        .args("package --locked --allow-dirty --no-verify -p perfweave-abi -p perfweave".split(' '))
        .run()?;
    for name in ["perfweave-abi", "perfweave"] {
        let packaged = target_folder().join(format!("package/{name}-{VERSION}.crate"));
        Command::new("tar").arg("-xf").arg(packaged).current_dir(outside.path()).run()?;
        ensure!(
            outside.path().join(format!("{name}-{VERSION}/LICENSE-MIT")).is_file(),
            "{name} is packaged without its licence"
        );
    }
    let patch = format!(
        "patch.crates-io.perfweave-abi.path='{}/perfweave-abi-{VERSION}'",
        outside.path().display()
    );
    install("crates")
        .args(["--locked", "--path", &format!("perfweave-{VERSION}"), "--config", &patch])
        .run()?;

    let packages = xtask::dist::build()?;
    Command::new("dpkg-deb")
        .arg("--extract")
        .arg(packages.deb)
        .arg(run.path().join("deb"))
        .run()?;
    fs::create_dir(run.path().join("tarball"))?;
    Command::new("tar")
        .args(["--strip-components=1", "-xf"])
        .arg(packages.tarball)
        .current_dir(run.path().join("tarball"))
        .run()?;
    for way in &WAYS[2..4] {
        for file in [
            "share/man/man1/perfweave-watch.1.gz",
            "share/bash-completion/completions/perfweave",
            "lib/systemd/system/perfweave.service",
            "share/doc/perfweave/copyright",
        ] {
            ensure!(run.path().join(way).join(file).is_file(), "{way} lacks {file}");
        }
    }
    build_image(&run.path().join("image"))?;
    try_in_guest(run.path(), empty.path())
}

/// Builds the Containerfile around the tarball, and leaves the image's files in `folder`.
fn build_image(folder: &Path) -> Result<()> {
    // It starts copies of itself, so it has to be installed.
    if !is_installed("buildah") {
        install_packages(&["buildah"])?;
    }
    let storage = tempfile::tempdir()?;
    let script = r#"buildah="buildah --root $0/root --runroot $0/run --storage-driver vfs"
        $buildah build --quiet --isolation chroot -f packaging/Containerfile --output "$1" "$2" && $buildah rmi --all"#;
    Command::new("sh")
        .args(["-c", script])
        .args([storage.path(), folder, &target_folder().join("dist")])
        .current_dir(workspace())
        .read()
        .map(drop)
}

fn try_in_guest(run: &Path, empty: &Path) -> Result<()> {
    // The last three are static, so for them the guest's libraries are taken away.
    let script = format!(
        r#"for way in {}; do
            [ $way != deb/usr ] || rm -r /lib*
            (cd $way; bin/perfweave record -N -- sleep 1 && bin/perfweave latency --comm sleep) >$way/report 2>&1
        done"#,
        WAYS.join(" ")
    );
    fs::write(run.join("script"), script)?;
    let machine = Machine {
        kernel: "latest".to_owned(),
        architecture: Architecture::HOST,
        cpus: 2,
        arguments: "",
    };
    Guest::boot(&machine, empty)?.run(run)?;
    for way in WAYS {
        let report = fs::read_to_string(run.join(way).join("report"))?;
        ensure!(
            report.contains("\nsleep/"),
            "perfweave from {way} did not record and report:\n{report}"
        );
        println!("installed from {way}: ok");
    }
    Ok(())
}
