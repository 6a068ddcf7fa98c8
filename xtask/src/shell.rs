//! Running other programs, and the folders that every task shares.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use walkdir::{DirEntry, WalkDir};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

pub fn target_folder() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// Where downloaded tools are kept, outside the checkout so that clones share them.
pub fn cache() -> Result<PathBuf> {
    let folder = match std::env::var_os("PERFWEAVE_TOOLS") {
        Some(folder) => folder.into(),
        None => std::env::home_dir()
            .context("no home folder; set PERFWEAVE_TOOLS to a folder for downloaded tools")?
            .join(".cache/perfweave"),
    };
    std::fs::create_dir_all(&folder)?;
    Ok(folder)
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub fn is_installed(program: &str) -> bool {
    which::which(program).is_ok()
}

pub fn as_root(program: impl AsRef<OsStr>) -> Command {
    if is_root() {
        return Command::new(program);
    }
    let mut sudo = Command::new("sudo");
    sudo.arg(program);
    sudo
}

pub fn cargo() -> Command {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(workspace());
    // These describe xtask itself. ring's build script watches them, and would run again.
    let is_our_own =
        |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in
        std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(is_our_own)
    {
        cargo.env_remove(name);
    }
    cargo
}

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// Like `run`, and returns what the program printed.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.stdout(Stdio::inherit()).read().map(drop)
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stderr(Stdio::inherit()).output();
        let output = output.with_context(|| format!("cannot run {:?}", self.get_program()))?;
        ensure!(output.status.success(), "{self:?} failed ({})", output.status);
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    }
}

/// Every file under `folder`, sorted. Links are not followed.
pub fn files_under(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = WalkDir::new(folder).sort_by_file_name().into_iter();
    let entries = entries.collect::<Result<Vec<_>, _>>()?.into_iter();
    Ok(entries.filter(|entry| entry.file_type().is_file()).map(DirEntry::into_path).collect())
}

/// Shell text that runs `command` in the background as soon as this process is dead.
pub fn once_we_end(command: &str) -> String {
    let is_alive = format!("grep -qs '^State:.[^Z]' /proc/{}/status", std::process::id());
    format!("(while {is_alive}; do sleep 1; done; {command}) >/dev/null 2>&1 &")
}

/// Installs Debian packages on this machine, for the few tools that cannot run where they are unpacked.
pub fn install_packages(packages: &[&str]) -> Result<()> {
    as_root("apt-get").args(["-qq", "update"]).run()?;
    as_root("apt-get")
        .args(["-qq", "--yes", "--no-install-recommends", "install"])
        .args(packages)
        .run()
}
