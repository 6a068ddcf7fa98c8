//! The crates that end up in the program, and their licences.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};
use cargo_metadata::{MetadataCommand, Package};

use crate::rust::packaged_crate;
use crate::shell::{Run, cargo, workspace};

fn dependencies() -> Result<Vec<Package>> {
    let tree = "tree --locked -p perfweave -p perfweave-probes -e normal,no-proc-macro --prefix none --format {p}";
    let tree = cargo().args(tree.split(' ')).read()?;
    let metadata = cargo()
        .args("metadata --locked --format-version 1 --filter-platform host-tuple".split(' '))
        .read()?;
    let mut packages = MetadataCommand::parse(metadata)?.packages;
    let is_linked = |package: &Package| {
        tree.lines().any(|line| line.trim_end_matches(" (*)") == title(package))
    };
    packages.retain(|package| package.source.is_some() && is_linked(package));
    ensure!(!packages.is_empty(), "cargo listed no dependencies");
    Ok(packages)
}

fn title(package: &Package) -> String {
    format!("{} v{}", package.name, package.version)
}

/// Fails if a crate has a licence that `deny.toml` does not allow.
pub fn check() -> Result<()> {
    let cargo_deny = packaged_crate("cargo-deny", "0.19.0")?;
    Command::new(cargo_deny).args(["--locked", "check", "licenses"]).current_dir(workspace()).run()
}

/// Every licence text once, under the crates that come with it.
pub fn notices() -> Result<String> {
    let mut users: BTreeMap<String, Vec<String>> = BTreeMap::new();
    let mut out = "perfweave contains the GNU C library (LGPL-2.1-or-later; build perfweave from source to link another),\nRust's standard library (MIT OR Apache-2.0), and these crates, unmodified.\n\n".to_owned();
    for package in dependencies()? {
        let [licence, source] =
            [&package.license, &package.repository].map(|text| text.as_deref().unwrap_or_default());
        out += &format!("{}: {licence} {source}\n", title(&package));
        for entry in package.manifest_path.with_file_name("").read_dir()?.flatten() {
            let name = entry.file_name().to_string_lossy().to_uppercase();
            if ["LICEN", "COPYING", "NOTICE"].iter().any(|start| name.starts_with(start))
                && let Ok(text) = std::fs::read_to_string(entry.path())
            {
                users.entry(text).or_default().push(title(&package));
            }
        }
    }
    out.extend(
        users.iter().map(|(text, crates)| format!("\n==== {}\n\n{text}", crates.join(", "))),
    );
    Ok(out)
}
