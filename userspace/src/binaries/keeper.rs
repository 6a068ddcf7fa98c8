//! Keeps what samples hit: a copy for the cache, and an entry for the file's header. Copying takes
//! a thread of its own, so that a large binary never holds up the recording.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use super::cache::{BuildIdCache, Kind};
use super::locate::{self, Identity, Sought};
use super::{Binary, Contents, elf};
use crate::event::{MappedFile, Mapping};
use crate::format::build_id::{BuildId, BuildIdEntry};
use crate::format::side_band::{FileId, KERNEL_NAME};
use crate::host::kernel::{self, Kallsyms};
use crate::text::Printable;

/// What was kept.
#[derive(Default)]
pub struct Kept {
    /// A short program is hit anew each time that it runs.
    handled: BTreeSet<BuildIdEntry>,
    entries: BTreeSet<BuildIdEntry>,
    /// Files without a build id, whose mappings say only where they were.
    known_by_path: Vec<(BuildIdEntry, Identity)>,
    /// Why each file that could not be copied was not.
    pub failures: Vec<String>,
}

/// Returns the function to call with each mapping that is hit. The thread ends once it is dropped.
pub fn start(
    mut cache: Option<BuildIdCache>,
    kallsyms: Kallsyms,
) -> io::Result<(impl FnMut(&Mapping) + use<>, JoinHandle<Kept>)> {
    let (sender, hits) = mpsc::channel::<Arc<MappedFile>>();
    let thread = thread::Builder::new().name("perfweave-keep".into()).spawn(move || {
        let mut kept = Kept::default();
        kept.keep_kernel(cache.as_mut(), kallsyms);
        hits.into_iter().for_each(|file| kept.keep(cache.as_mut(), &file));
        kept
    })?;
    let on_hit = move |mapping: &Mapping| {
        if binary_of(&mapping.file)
            .is_some_and(|binary| !binary.is_hit.swap(true, Ordering::Relaxed))
        {
            let _ = sender.send(mapping.file.clone());
        }
    };
    Ok((on_hit, thread))
}

fn binary_of(file: &MappedFile) -> Option<&Binary> {
    file.hold.as_ref()?.downcast_ref()
}

fn build_id_in_sysfs(path: &str) -> Option<BuildId> {
    elf::build_id_in_notes(&std::fs::read(path).ok()?, 4)
}

impl Kept {
    fn keep_kernel(&mut self, cache: Option<&mut BuildIdCache>, Kallsyms(text): Kallsyms) {
        let Some(id) = build_id_in_sysfs("/sys/kernel/notes") else { return };
        self.entries.insert(BuildIdEntry { is_user: false, path: KERNEL_NAME.into(), id });
        if let Some(cache) = cache.filter(|_| !text.is_empty()) {
            let outcome = cache
                .add(id, Kind::Kallsyms, text.len() as u64, |copy| copy.write_all(text.as_bytes()));
            self.note(outcome, KERNEL_NAME, cache);
        }
    }

    fn keep(&mut self, cache: Option<&mut BuildIdCache>, file: &MappedFile) {
        let Some(binary) = binary_of(file) else { return };
        let entry = BuildIdEntry { is_user: true, path: file.path.to_vec(), id: binary.build_id };
        if !self.handled.insert(entry.clone())
            && (self.entries.contains(&entry) || matches!(file.id, FileId::Inode(_)))
        {
            return;
        }
        match (file.id, &binary.contents) {
            (FileId::Inode(_), &Contents::File { identity, .. }) => {
                self.known_by_path.push((entry, identity))
            }
            _ => _ = self.entries.insert(entry),
        }
        if let Some(cache) = cache {
            let outcome = copy_to(cache, binary, &file.path);
            self.note(outcome, &file.path, cache);
        }
    }

    fn note(&mut self, outcome: io::Result<()>, path: &[u8], cache: &BuildIdCache) {
        if let Err(error) = outcome {
            self.failures.push(format!(
                "{} was not copied to {}: {error}",
                Printable(path),
                Printable::path(&cache.root)
            ));
        }
    }

    /// The header's BUILD_ID section.
    pub fn section(&self) -> Vec<u8> {
        let modules = kernel::modules().into_iter().filter_map(|module| {
            let name = kernel::module_name(&module.name);
            let id = build_id_in_sysfs(&format!("/sys/module/{name}/notes/.note.gnu.build-id"))?;
            Some(BuildIdEntry { is_user: false, path: module.name, id })
        });
        // A file that has lost its path is given its invented id now. perf takes the last entry
        // for a path, then passes over what is there and uses the copy.
        let displaced =
            self.known_by_path.iter().filter(|(entry, identity)| !identity.is_at(&entry.path));
        let mut section = Vec::new();
        for entry in self
            .entries
            .iter()
            .cloned()
            .chain(modules)
            .chain(displaced.map(|(entry, _)| entry.clone()))
        {
            entry.encode(&mut section);
        }
        section
    }
}

fn copy_to(cache: &mut BuildIdCache, binary: &Binary, path: &[u8]) -> io::Result<()> {
    let (identity, (task, span, inode)) = match binary.contents {
        Contents::Vdso(image) => {
            return cache.add(binary.build_id, Kind::Vdso, image.len() as u64, |copy| {
                copy.write_all(image)
            });
        }
        Contents::File { identity, first_seen, .. } => (identity, first_seen),
    };
    cache.add(binary.build_id, Kind::Elf, identity.bytes, |copy: &mut File| {
        let source = match binary.held_file() {
            Some(held) => locate::reopen(held)?,
            None => {
                let sought = Sought { task, span, inode, path, made_wall_ns: None };
                sought.open(None).map_err(|_| io::Error::other("it is gone"))?.0
            }
        };
        io::copy(&mut (&source).take(identity.bytes), copy)?;
        if !identity.has_same_contents(&Identity::of(&source.metadata()?)) {
            return Err(io::Error::other("it was overwritten"));
        }
        if binary.is_id_invented { elf::stamp(copy, binary.build_id) } else { Ok(()) }
    })
}
