//! Where to put the uprobes of `--request`: from what the user wrote to offsets in open files.

mod arguments;
mod code;
mod files;
mod presets;
mod probed_file;
mod returns;
mod sites;
mod spec;
mod usdt;

use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use perfweave_abi::request::PROGRAMS;

pub use files::Scope;
pub use sites::{Handler, Site};
pub use spec::{Label, Spec};

use crate::text::Printable;
use files::Found;
use probed_file::ProbedFile;

/// Each takes the kernel some 50 ms to remove.
const SITES_LIMIT: usize = 64;

pub struct FileSites {
    pub file: File,
    pub path: PathBuf,
    pub sites: Vec<Site>,
}

#[derive(Default)]
pub struct Uprobes {
    pub files: Vec<FileSites>,
    /// The distinct ones of all the sites. Each gets the program of its index.
    pub handlers: Vec<Handler>,
    /// What the user should know of them.
    pub notes: Vec<String>,
}

impl Uprobes {
    /// `program` is that of the command to be launched.
    pub fn find(
        spec: &Spec,
        label: Option<Label>,
        scope: &Scope,
        program: Option<&OsStr>,
    ) -> Result<Self> {
        let found = match spec {
            Spec::Preset(preset) => presets::files(*preset, scope, program)?,
            Spec::Function { path, .. } | Spec::Between { path, .. } => {
                files::named(path, scope, program.is_some())?
            }
        };
        let (mut uprobes, mut first_failure) = (Self::default(), None);
        // Several files can have the name, and it is enough that one has the function.
        for file in found {
            if let Err(error) = uprobes.add(file, spec, label) {
                log::debug!("{error:#}");
                first_failure.get_or_insert(error);
            }
        }
        match first_failure {
            Some(error) if uprobes.files.is_empty() => return Err(error),
            Some(error) if !matches!(spec, Spec::Preset(_)) => {
                uprobes.notes.push(format!("left out {error:#}"))
            }
            _ => {}
        }
        let sites = uprobes.files.iter().flat_map(|file| &file.sites);
        ensure!(
            sites.clone().count() <= SITES_LIMIT,
            "--request would need {} probes, and the limit is {SITES_LIMIT}; name one function or two points in one file",
            sites.count()
        );
        for site in sites {
            if !uprobes.handlers.contains(&site.handler) {
                uprobes.handlers.push(site.handler);
            }
        }
        ensure!(
            uprobes.handlers.len() <= PROGRAMS,
            "the label lies in more different places than the probes can read, which is about {PROGRAMS}; drop --request-label, or choose another start"
        );
        Ok(uprobes)
    }

    fn add(
        &mut self,
        Found { file, path, has_seccomp }: Found,
        spec: &Spec,
        label: Option<Label>,
    ) -> Result<()> {
        let mut find = || {
            let probed = ProbedFile::read(&file)?;
            match spec {
                Spec::Preset(preset) => {
                    presets::sites(*preset, &probed, label, has_seccomp, &mut self.notes)
                }
                Spec::Function { name, .. } => {
                    sites::of_function(&probed, name, label, has_seccomp, &mut self.notes)
                }
                Spec::Between { start, end, .. } => sites::between(&probed, start, end, label),
            }
        };
        let sites = find().with_context(|| Printable::path(&path).to_string())?;
        for Site { file_offset, handler, .. } in &sites {
            log::debug!(
                "probing {} at {file_offset:#x} for {:?}",
                Printable::path(&path),
                handler.kind
            );
        }
        self.files.push(FileSites { file, path, sites });
        Ok(())
    }
}

/// For the fuzzer: every step that reads a binary.
#[cfg(any(test, fuzzing))]
pub fn find_sites_in(binary: &[u8]) {
    let file = crate::fuzzing::in_memory(binary);
    let Ok(probed) = ProbedFile::read(&file) else { return };
    let label = "arg0".parse().ok();
    for name in probed.function_names().iter().take(8) {
        let _ = sites::of_function(&probed, name, label, false, &mut Vec::new());
    }
    for probe in &probed.usdt_probes {
        let _ = arguments::of_usdt(&probed, probe, 0);
    }
}
