//! Installs Python packages into the cache.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, cache, install_packages};

/// Returns the folder that a package is installed in, for the `PYTHONPATH` of `python`. `options` are pip's. The folder
/// is named after `requirement` alone, so each requirement is for one Python.
pub fn package(python: &Path, requirement: &str, options: &[&str]) -> Result<PathBuf> {
    let root = cache()?.join(requirement.replace("==", "-"));
    if root.exists() {
        return Ok(root);
    }
    let pip = || {
        let mut python = Command::new(python);
        python.args(["-m", "pip"]);
        python
    };
    if pip().arg("--version").read().is_err() {
        install_packages(&["python3-pip"])?;
    }
    let staged = tempfile::tempdir_in(cache()?)?;
    let target = staged.path().join("root");
    pip()
        .args(["install", "--quiet"])
        .args(options)
        .arg("--target")
        .arg(&target)
        .arg(requirement)
        .read()?;
    std::fs::rename(target, &root)?;
    Ok(root)
}
