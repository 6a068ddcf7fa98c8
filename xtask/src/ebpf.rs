//! Builds the probes on stable Rust, and checks the committed object against their source.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};
use sha2::{Digest, Sha256};

use xtask::rust::{installed_crate, standard_library_source, with_standard_library_source};
use xtask::shell::{Run, cargo, files_under, target_folder, workspace};

/// The last release that uses rustc's own LLVM and so needs none installed.
const LINKER_VERSION: &str = "0.10.4";
const TARGET: &str = "bpfel-unknown-none";
const COMMITTED: &str = "userspace/probes.bpf.o";
const SEAL: &str = "ebpf/object.sha256";

pub fn rebuild() -> Result<()> {
    std::fs::write(workspace().join(COMMITTED), std::fs::read(build("probes")?)?)?;
    std::fs::write(workspace().join(SEAL), seal()?)?;
    eprintln!("wrote {COMMITTED}");
    Ok(())
}

/// The committed object must have been built from these very sources, or else be what they compile
/// to. The first needs no linker, and holds where another compiler lays branches out differently.
pub fn check() -> Result<()> {
    let committed = std::fs::read(workspace().join(COMMITTED))?;
    ensure!(
        std::fs::read_to_string(workspace().join(SEAL))? == seal()?
            || meaning(&std::fs::read(build("probes")?)?)? == meaning(&committed)?,
        "{COMMITTED} is not what the probes compile to; run `cargo xtask ebpf` and commit it"
    );
    Ok(())
}

/// A digest of the probes' sources together with the committed object.
fn seal() -> Result<String> {
    let mut files = files_under(&workspace().join("ebpf"))?;
    files.retain(|file| file.extension().is_some_and(|kind| kind == "rs" || kind == "toml"));
    let mut digest = Sha256::new();
    for file in files.into_iter().chain([workspace().join(COMMITTED)]) {
        digest.update(Sha256::digest(std::fs::read(file)?));
    }
    Ok(digest.finalize().iter().map(|byte| format!("{byte:02x}")).chain(["\n".into()]).collect())
}

pub fn lint() -> Result<()> {
    cargo_for_bpf("clippy", None)?.args(["--", "-D", "warnings"]).run()
}

/// Builds one of the probe crate's programs and returns its object.
pub fn build(binary: &str) -> Result<PathBuf> {
    let linker = installed_crate("bpf-linker", LINKER_VERSION)?;
    cargo_for_bpf("build", Some(&linker))?.args(["--bin", binary]).run()?;
    Ok(target_folder().join("bpf").join(TARGET).join("probes").join(binary))
}

fn cargo_for_bpf(verb: &str, linker: Option<&Path>) -> Result<Command> {
    let mut flags = vec![
        // One object serves every processor: the probes read no registers.
        "--cfg=bpf_target_arch=\"x86_64\"".to_owned(),
        // 32-bit arithmetic and jumps, which Linux has had since 5.1.
        "-Ctarget-cpu=v3".to_owned(),
        // Otherwise each small memset is a call, and older verifiers take far longer over a program that has calls.
        "-Clink-arg=--disable-expand-memcpy-in-order".to_owned(),
    ];
    flags.extend(linker.map(|linker| format!("-Clinker={}", linker.display())));
    let cargo_home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let cargo_home = cargo_home.or_else(|| Some(std::env::home_dir()?.join(".cargo")));
    for folder in [cargo_home, Some(standard_library_source()?)].into_iter().flatten() {
        flags.push(format!("--remap-path-prefix={}=", folder.display()));
    }
    let mut command = with_standard_library_source(cargo())?;
    command
        .args([verb, "--locked", "--package", "perfweave-probes", "--profile", "probes"])
        .args(["--target", TARGET, "-Zbuild-std=core", "--target-dir"])
        .arg(target_folder().join("bpf"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(command)
}

/// Its bytes, and what its relocations point at.
type Section = (Vec<u8>, Vec<String>);

/// The sections that are loaded. Private symbols are left out:
/// their names hash the folder that the standard library was built in.
fn meaning(object: &[u8]) -> Result<BTreeMap<String, Section>> {
    let file = object::File::parse(object)?;
    let mut sections = BTreeMap::new();
    for section in file.sections().filter(|section| section.kind() != SectionKind::Metadata) {
        let mut relocations = Vec::new();
        for (offset, relocation) in section.relocations() {
            if let RelocationTarget::Symbol(index) = relocation.target() {
                let symbol = file.symbol_by_index(index)?;
                let home = symbol.section_index().context("the probes use an undefined symbol")?;
                let name = if symbol.is_global() { symbol.name()? } else { "" };
                let home = file.section_by_index(home)?.name()?.to_owned();
                relocations.push(format!("{offset} {home}+{} {name}", symbol.address()));
            }
        }
        let name = section.name()?.split("..L").next().unwrap_or_default().to_owned();
        let entry: &mut Section = sections.entry(name).or_default();
        entry.0.extend(section.data()?);
        entry.1.extend(relocations);
    }
    Ok(sections)
}
