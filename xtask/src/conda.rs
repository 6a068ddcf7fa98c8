//! Installs packages of conda-forge into the cache, for the programs and versions that Debian lacks.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::shell::{Run, cache, is_installed};

pub fn is_available() -> bool {
    is_installed("micromamba")
}

/// Installs the package that `spec` names, as in `python=3.12`, unless it is in the cache, and returns its prefix. Of the
/// tests, only those of `cargo xtask test --all` may use this, because not every machine has micromamba.
pub fn package(spec: &str) -> Result<PathBuf> {
    let name = spec.replace(|it: char| !it.is_ascii_alphanumeric() && !"._".contains(it), "-");
    let prefix = cache()?.join(name);
    let is_complete = prefix.join(".complete");
    if is_complete.exists() {
        return Ok(prefix);
    }
    ensure!(is_available(), "{spec} comes from conda-forge; install micromamba");
    // A prefix cannot be staged elsewhere and then moved, so those who install take turns.
    let turn = File::create(cache()?.join("conda.lock"))?;
    turn.lock()?;
    if !is_complete.exists() {
        eprintln!("fetching {spec} from conda-forge");
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        Command::new("micromamba")
            .args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(&prefix)
            .arg(spec)
            .run()?;
        File::create(is_complete)?;
    }
    Ok(prefix)
}
