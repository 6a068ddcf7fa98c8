//! Decides where to put the uprobes of `--request`, by turning what the user wrote into offsets in open files.

pub mod arguments;
mod code;
mod files;
pub mod handler;
mod names;
mod placement;
pub mod points;
mod presets;
mod probed_file;
mod registers;
mod returns;
pub mod sites;
mod spec;
mod usdt;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use files::Found;
pub use files::{FileKey, Scope, mapped_path};
pub use handler::Handler;
use perfweave_abi::request::PROGRAMS;
pub use points::Label;
use probed_file::ProbedFile;
pub use sites::Site;
use sites::Sites;
pub use spec::Spec;

use crate::events::HitKind;
use crate::text::Printable;

/// The most probe sites that `--request` may use. The kernel takes some 50 ms to remove each one.
const SITES_LIMIT: usize = 64;

pub struct FileSites {
    pub file: File,
    pub path: PathBuf,
    pub sites: Vec<Site>,
}

#[derive(Default)]
pub struct Uprobes {
    /// The open files and their sites. An open file keeps its file system busy, so the code that attaches the probes
    /// takes the files out.
    pub files: RefCell<Vec<FileSites>>,
    pub paths: BTreeSet<PathBuf>,
    /// The distinct handlers of all the sites. Each handler gets the eBPF program that has the same index.
    pub handlers: Vec<Handler>,
    /// The distances from each jump out of the function to each probed place at which a caller resumes. If a call's
    /// return address lies at such a distance from the jump, the probe in the caller will see the call end.
    pub probed_returns: BTreeSet<u64>,
    /// Notes for the user on what the probes will miss.
    pub notes: BTreeSet<String>,
}

impl Uprobes {
    /// Finds the probe sites for `spec`. `program` is the program of the command to be launched, if there is one.
    pub fn find(
        spec: &Spec,
        label: Option<Label>,
        scope: &Scope,
        program: Option<&OsStr>,
    ) -> Result<Self> {
        let found = match spec {
            Spec::Preset(server) => presets::files(server, scope, program)?,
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
            Some(error) if uprobes.paths.is_empty() => return Err(error),
            Some(error) if !matches!(spec, Spec::Preset(_)) => {
                _ = uprobes.notes.insert(format!("left out {error:#}"))
            }
            _ => {}
        }
        let sites = uprobes.files.get_mut().iter().flat_map(|file| &file.sites);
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
        Found { file, path }: Found,
        spec: &Spec,
        label: Option<Label>,
    ) -> Result<()> {
        let find = || {
            let probed = ProbedFile::read(&file)?;
            let mut sites = Sites::new(&probed);
            match spec {
                Spec::Preset(server) => (server.add_sites)(&mut sites, label)?,
                Spec::Function { name, .. } => sites.add_function(name, label)?,
                Spec::Between { start, end, .. } => {
                    sites.add_point(start, HitKind::Start, label)?;
                    sites.add_point(end, HitKind::End, None)?
                }
            }
            anyhow::Ok((sites.found, sites.probed_returns, sites.notes))
        };
        let (sites, probed_returns, notes) =
            find().with_context(|| Printable::path(&path).to_string())?;
        self.probed_returns.extend(probed_returns);
        self.notes.extend(notes);
        for Site { file_offset, handler, .. } in &sites {
            log::debug!(
                "probing {} at {file_offset:#x} for {:?}",
                Printable::path(&path),
                handler.kind
            );
        }
        self.paths.insert(path.clone());
        self.files.get_mut().push(FileSites { file, path, sites });
        Ok(())
    }
}

/// Runs the steps that read a binary to place probes, for the fuzz targets.
#[cfg(any(test, fuzzing))]
pub fn find_sites_in(binary: &[u8]) {
    let Ok(file) = crate::host::sys::memory_file(binary) else { return };
    let Ok(probed) = ProbedFile::read(&file) else { return };
    let label = "arg0".parse().ok();
    for name in probed.function_names().iter().take(8) {
        let _ = Sites::new(&probed).add_function(name, label);
    }
    for probe in &probed.usdt_probes {
        let _ = arguments::of_usdt(&probed, probe, 0);
    }
}

/// Passes two strings to each parser of text in this module, for the fuzz targets.
#[cfg(any(test, fuzzing))]
pub fn parse_as_each(first: &str, second: &str) {
    let _ = (Spec::parse(first.as_ref()), first.parse::<Label>());
    let wanted = names::WantedName::new(first);
    let _ = (wanted.fit(second), wanted.admits_parameters(second), names::written(second));
    wanted.nearest(&BTreeSet::from([second.to_owned()]));
    for machine in [object::elf::EM_X86_64, object::elf::EM_AARCH64] {
        arguments::parse(first, machine, |_| None);
    }
}
