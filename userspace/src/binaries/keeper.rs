//! Keeps what samples hit: a copy for the cache, and an entry for the file's header. Copying takes
//! a thread of its own, so that a large binary never holds up the recording.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use super::cache::{BuildIdCache, Kind};
use super::locate::{self, Identity, Sought};
use super::{Binary, Contents, elf};
use crate::event::{MappedFile, Mapping};
use crate::format::build_id::{BuildId, BuildIdEntry};
use crate::format::side_band::{FileId, KERNEL_NAME};
use crate::host::kernel::{self, Kallsyms};
use crate::text::Printable;

/// What a file's samples hit.
#[derive(Default)]
pub struct Kept {
    /// The header's BUILD_ID section.
    pub section: Vec<u8>,
    /// Why each binary that could not be copied was not.
    pub failures: Vec<String>,
}

enum Request {
    Kernel(Kallsyms),
    Hit(Arc<MappedFile>),
    Close(mpsc::Sender<Kept>),
}

/// Serves one file at a time. Its thread ends with the last handle.
pub struct Keeper {
    requests: mpsc::Sender<Request>,
    /// Tells this handle's file from earlier ones.
    serial: u64,
}

impl Keeper {
    pub fn start(mut cache: Option<BuildIdCache>) -> io::Result<Self> {
        let (requests, incoming) = mpsc::channel();
        thread::Builder::new().name("perfweave-keep".into()).spawn(move || {
            let mut hits = Hits::default();
            for request in incoming {
                match request {
                    Request::Kernel(kallsyms) => hits.keep_kernel(cache.as_mut(), kallsyms),
                    Request::Hit(file) => hits.keep(cache.as_mut(), &file),
                    Request::Close(reply) => {
                        let hits = std::mem::take(&mut hits);
                        let _ =
                            reply.send(Kept { section: hits.section(), failures: hits.failures });
                    }
                }
            }
        })?;
        Ok(Self { requests, serial: 0 })
    }

    pub fn for_next_file(&self) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        Self { requests: self.requests.clone(), serial: SERIALS.fetch_add(1, Ordering::Relaxed) }
    }

    pub fn keep_kernel(&self, kallsyms: Kallsyms) {
        let _ = self.requests.send(Request::Kernel(kallsyms));
    }

    #[inline]
    pub fn note_hit(&self, mapping: &Mapping) {
        let is_new = |binary: &Binary| {
            binary.last_hit_in.swap(self.serial, Ordering::Relaxed) != self.serial
        };
        if binary_of(&mapping.file).is_some_and(is_new) {
            let _ = self.requests.send(Request::Hit(mapping.file.clone()));
        }
    }

    /// Waits for the copies.
    pub fn close_file(self) -> Kept {
        let (reply, kept) = mpsc::channel();
        let _ = self.requests.send(Request::Close(reply));
        kept.recv().unwrap_or_default()
    }
}

#[derive(Default)]
struct Hits {
    /// A short program is hit anew each time that it runs.
    handled: BTreeSet<BuildIdEntry>,
    entries: BTreeSet<BuildIdEntry>,
    /// Files without a build id, whose mappings say only where they were.
    known_by_path: Vec<(BuildIdEntry, Identity)>,
    failures: Vec<String>,
}

fn binary_of(file: &MappedFile) -> Option<&Binary> {
    file.hold.as_ref()?.downcast_ref()
}

fn build_id_in_sysfs(path: &str) -> Option<BuildId> {
    elf::build_id_in_notes(&std::fs::read(path).ok()?, 4)
}

fn kernel_build_id() -> Option<BuildId> {
    build_id_in_sysfs("/sys/kernel/notes")
}

impl Hits {
    fn keep_kernel(&mut self, cache: Option<&mut BuildIdCache>, Kallsyms(text): Kallsyms) {
        if let Some((cache, id)) = cache.filter(|_| !text.is_empty()).zip(kernel_build_id()) {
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

    fn section(&self) -> Vec<u8> {
        let proper = kernel_build_id().map(|id| BuildIdEntry {
            is_user: false,
            path: KERNEL_NAME.into(),
            id,
        });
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
        for entry in proper
            .into_iter()
            .chain(self.entries.iter().cloned())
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
