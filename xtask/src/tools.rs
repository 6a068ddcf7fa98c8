//! The versions of perf, the kernels and the emulator that the tests use.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};

use crate::debian::{launcher, unpacked};
use crate::shell::{files_under, install_packages, is_installed};

pub const PERF_VERSIONS: [&str; 3] = ["6.1", "6.12", "latest"];
pub const KERNEL_VERSIONS: [&str; 4] = ["5.10", "6.1", "6.12", "latest"];
/// For one test. Its MMAP2 records and its /proc disagree about files on overlayfs.
pub const OVERLAYFS_KERNEL: &str = "6.16";
pub const OLDEST_KERNEL: &str = KERNEL_VERSIONS[0];

/// The other programs that check perfweave, each with its package.
pub const PROGRAMS: [(&str, &str); 6] = [
    ("prometheus", "prometheus"),
    ("prometheus", "promtool"),
    ("systemd", "systemd-analyze"),
    ("debuginfod", "debuginfod"),
    ("zstd", "zstd"),
    ("tmux", "tmux"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Architecture {
    Amd64,
    Arm64,
}

impl Architecture {
    pub const HOST: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };

    /// The one that this machine is not.
    pub const FOREIGN: Self = if cfg!(target_arch = "aarch64") { Self::Amd64 } else { Self::Arm64 };

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::Amd64 => "amd64",
            Self::Arm64 => "arm64",
        }
    }

    pub fn processor(self) -> &'static str {
        match self {
            Self::Amd64 => "x86_64",
            Self::Arm64 => "aarch64",
        }
    }

    pub fn c_compiler(self) -> String {
        if self == Self::HOST { "cc".into() } else { format!("{}-linux-gnu-gcc", self.processor()) }
    }
}

/// The Debian suites that have Linux, and so perf, of this version.
fn suites(version: &str) -> Result<&'static [&'static str]> {
    Ok(match version {
        "5.10" => &["bullseye"],
        "6.1" => &["bookworm"],
        "6.12" => &["trixie"],
        "latest" | OVERLAYFS_KERNEL => &["trixie-backports", "trixie"],
        _ => bail!("there is no test version {version}; choose among {KERNEL_VERSIONS:?}"),
    })
}

/// The folder that perf and its libraries are unpacked in.
pub fn perf_root(version: &str) -> Result<PathBuf> {
    let architecture = Architecture::HOST.debian_name();
    unpacked(&format!("perf-{version}"), suites(version)?, architecture, |apt| {
        apt.download_with_dependencies("linux-perf")
    })
}

pub fn perf(version: &str) -> Result<PathBuf> {
    launcher(&perf_root(version)?, "perf", "")
}

/// A file of the kernel's package, by the start of its name: `vmlinuz`, or a module.
pub fn kernel_file(version: &str, architecture: Architecture, name: &str) -> Result<PathBuf> {
    let architecture = architecture.debian_name();
    let root = unpacked(&format!("linux-{version}"), suites(version)?, architecture, |apt| {
        let flavour = format!("-cloud-{architecture}");
        let image = match version {
            OVERLAYFS_KERNEL => apt.package_named(&format!("linux-image-{version}."), &flavour)?,
            _ => apt.dependency(&format!("linux-image{flavour}"), "linux-image-")?,
        };
        let image = image.with_context(|| format!("Debian has no cloud kernel {version}"))?;
        // Newer releases keep the kernel apart from its modules.
        apt.download(&apt.dependency(&image, "linux-binary-")?.unwrap_or(image))
    })?;
    let is_wanted = |file: &PathBuf| {
        file.file_name().is_some_and(|found| found.to_string_lossy().starts_with(name))
    };
    files_under(&root)?
        .into_iter()
        .find(is_wanted)
        .with_context(|| format!("Linux {version} has no {name}"))
}

pub fn busybox(architecture: Architecture) -> Result<PathBuf> {
    let root = unpacked("busybox", &["trixie"], architecture.debian_name(), |apt| {
        apt.download("busybox-static")
    })?;
    Ok(root.join("usr/bin/busybox"))
}

pub fn qemu(guest: Architecture) -> Result<PathBuf> {
    let package = if guest == Architecture::Amd64 { "qemu-system-x86" } else { "qemu-system-arm" };
    let root = unpacked(package, &["trixie"], Architecture::HOST.debian_name(), |apt| {
        apt.download_with_dependencies(package)
    })?;
    let firmware = format!("-L '{0}/usr/share/qemu' -L '{0}/usr/share/seabios'", root.display());
    launcher(&root, &format!("qemu-system-{}", guest.processor()), &firmware)
}

/// A program of Debian's stable release, and the folder that it is unpacked in.
pub fn packaged(package: &str, program: &str) -> Result<(PathBuf, PathBuf)> {
    let root = unpacked(package, &["trixie"], Architecture::HOST.debian_name(), |apt| {
        apt.download_with_dependencies(package)
    })?;
    Ok((launcher(&root, program, "")?, root))
}

/// Docker's default seccomp profile. containerd's has the same rules for bpf and perf_event_open.
pub fn seccomp_profile() -> Result<PathBuf> {
    let root = unpacked("docker-source", &["trixie"], Architecture::HOST.debian_name(), |apt| {
        apt.download("golang-github-docker-docker-dev")
    })?;
    Ok(root.join("usr/share/gocode/src/github.com/docker/docker/profiles/seccomp/default.json"))
}

/// It finds its headers and libraries by fixed paths, so it has to be installed.
pub fn cpp_compiler() -> Result<&'static str> {
    if !is_installed("g++") {
        install_packages(&["g++"])?;
    }
    Ok("g++")
}
