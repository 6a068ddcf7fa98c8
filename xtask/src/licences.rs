//! The crates that end up in the program, and their licences.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cargo_metadata::{MetadataCommand, Package};

use crate::shell::{Run, cargo};

/// None of these applies beyond the crate's own files. inferno has the last.
const ALLOWED: [&str; 9] = [
    "MIT",
    "Apache-2.0",
    "BSD-2-Clause",
    "BSD-3-Clause",
    "ISC",
    "Zlib",
    "Unicode-3.0",
    "Unlicense",
    "CDDL-1.0",
];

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

fn is_allowed(licence: &str) -> bool {
    let is_listed = |wanted: &spdx::LicenseReq| {
        wanted.license.id().is_some_and(|id| ALLOWED.contains(&id.name))
    };
    spdx::Expression::parse_mode(licence, spdx::ParseMode::LAX)
        .is_ok_and(|expression| expression.evaluate(is_listed))
}

pub fn check() -> Result<()> {
    for package in dependencies()? {
        let licence = package.license.as_deref().unwrap_or("no licence");
        ensure!(
            is_allowed(licence),
            "{} has {licence}, which perfweave cannot ship under its own licences",
            title(&package)
        );
    }
    Ok(())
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

#[cfg(test)]
mod tests {
    use super::is_allowed;

    #[test]
    fn copyleft_passes_only_as_one_choice_of_several() {
        assert!(["MIT/Apache-2.0", "MIT OR GPL-2.0-only"].into_iter().all(is_allowed));
        assert!(
            !["LGPL-2.1-only", "MIT AND GPL-3.0-only", "no licence"].into_iter().any(is_allowed)
        );
    }
}
