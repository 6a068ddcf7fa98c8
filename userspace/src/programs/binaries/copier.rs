//! Copies sampled binaries to the build-id cache, and lists them for the file's header. Copying
//! runs on its own thread, so that a large binary never delays the recording.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::cache::{BuildIdCache, Kind};
use super::elf::kernel_build_id;
use super::jit::{JitFolder, Writer};
use super::locate::Identity;
use super::made_up::MadeUpBinary;
use super::{Binary, Contents, Held, elf, hold_of, jit, modules};
use crate::events::perf_data::build_id::{BuildId, BuildIdEntry};
use crate::events::perf_data::side_band::{FileId, KERNEL_NAME};
use crate::events::{MappedFile, Mapping};
use crate::host::kernel::Kallsyms;
use crate::text::Printable;

/// At most this many failures are kept until `wait_for_copies` collects them.
const FAILURES_LIMIT: usize = 1000;

/// How often a made-up binary that has changed is copied, so that a recorder that is killed leaves its names behind.
const MADE_UP_COPY_GAP: Duration = Duration::from_secs(1);

enum Job {
    Kernel(Kallsyms),
    Modules,
    Copy(Arc<MappedFile>),
    /// Copies a JIT's perf map. The number is the size that the map had when its id was computed.
    JitMap(BuildIdEntry, File, u64),
    MadeUp(Arc<MadeUpBinary>),
    /// Closes a file that no process maps any more, after copying it if it was sampled.
    Close(Arc<Held>),
    EndLeases,
    Wait(mpsc::Sender<Vec<String>>),
}

/// A handle on the thread that copies. The thread ends once every handle, and every `SampledBinaries` made from one,
/// has been dropped.
#[derive(Clone)]
pub struct BinaryCopier(mpsc::Sender<Job>);

impl BinaryCopier {
    pub fn start(mut cache: Option<BuildIdCache>) -> io::Result<Self> {
        let (jobs, incoming) = mpsc::channel();
        thread::Builder::new().name("perfweave-copy".into()).spawn(move || {
            let mut failures = Vec::new();
            for request in incoming {
                match (request, &mut cache) {
                    (Job::Wait(reply), _) => _ = reply.send(std::mem::take(&mut failures)),
                    (Job::Kernel(kallsyms), Some(cache)) => {
                        failures.extend(copy_kernel(cache, kallsyms))
                    }
                    (Job::Copy(file), Some(cache)) => failures.extend(copy_binary(cache, &file)),
                    (Job::Modules, Some(cache)) => {
                        let failure = modules::copy_symbols(cache).err();
                        failures.extend(failure.map(|error| {
                            describe_failure(error, b"A module's symbol table", cache)
                        }))
                    }
                    (Job::JitMap(BuildIdEntry { id, path, .. }, map, bytes), Some(cache)) => {
                        let copied = copy_jit_map(cache, id, map, bytes);
                        failures
                            .extend(copied.err().map(|error| describe_failure(error, &path, cache)))
                    }
                    (Job::MadeUp(binary), Some(cache)) => {
                        failures.extend(copy_made_up(cache, &binary))
                    }
                    (Job::Close(held), cache) => failures.extend(close(&*held, cache.as_mut())),
                    (Job::EndLeases, Some(cache)) => cache.end_leases(),
                    (_, None) => {}
                }
                failures.truncate(FAILURES_LIMIT);
            }
        })?;
        Ok(Self(jobs))
    }

    pub fn copy_kernel(&self, kallsyms: Kallsyms) {
        let _ = self.0.send(Job::Kernel(kallsyms));
    }

    /// Gives up the hold on a binary or on a JIT's folder. If a sample has hit the binary or the JIT's code, the binary
    /// or the perf map is copied first.
    pub fn close(&self, held: Arc<Held>) {
        let _ = self.0.send(Job::Close(held));
    }

    /// See [`BuildIdCache::end_leases`].
    pub fn end_leases(&self) {
        let _ = self.0.send(Job::EndLeases);
    }

    pub fn list_for_new_file(&self) -> SampledBinaries {
        static SERIALS: AtomicU64 = AtomicU64::new(1);
        let (handled, entries, known_by_path, modules, jits) = Default::default();
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        SampledBinaries {
            jobs: self.0.clone(),
            serial,
            handled,
            entries,
            known_by_path,
            modules,
            jits,
            made_up: Vec::new(),
            made_up_copied: Instant::now(),
        }
    }

    /// Waits for the queued copies, and returns a message for each that failed.
    pub fn wait_for_copies(&self) -> Vec<String> {
        let (reply, failures) = mpsc::channel();
        let _ = self.0.send(Job::Wait(reply));
        failures.recv().unwrap_or_default()
    }
}

type WritersByPid = FxHashMap<u32, Option<Writer>>;

/// The binaries that the samples of one output file have hit.
pub struct SampledBinaries {
    jobs: mpsc::Sender<Job>,
    /// Distinguishes this output file from earlier ones.
    serial: u64,
    /// The entries that have been seen already. A short-lived program gets a new `Binary` each time that it runs, and
    /// this set keeps the program from being queued for copying each time.
    handled: BTreeSet<BuildIdEntry>,
    entries: BTreeSet<BuildIdEntry>,
    /// Files without a build id, whose mappings identify them only by path.
    known_by_path: Vec<(BuildIdEntry, Identity)>,
    modules: BTreeSet<BuildIdEntry>,
    /// The folders of the sampled JITs, keyed by each `JitFolder`'s address. A JIT's perf map keeps growing, so it is
    /// copied only when its process or the output file ends.
    jits: FxHashMap<usize, (Arc<JitFolder>, WritersByPid)>,
    /// The made-up binaries, each with the version of it that was last copied.
    made_up: Vec<(Arc<MadeUpBinary>, u64)>,
    made_up_copied: Instant,
}

fn copy_kernel(cache: &mut BuildIdCache, Kallsyms(text): Kallsyms) -> Option<String> {
    let id = kernel_build_id().filter(|_| !text.is_empty())?;
    let outcome =
        cache.add(id, Kind::Kallsyms, text.len() as u64, |copy| copy.write_all(text.as_bytes()));
    Some(describe_failure(outcome.err()?, KERNEL_NAME, cache))
}

fn copy_binary(cache: &mut BuildIdCache, file: &MappedFile) -> Option<String> {
    Some(describe_failure(copy_to(cache, Binary::of(file)?).err()?, &file.path, cache))
}

fn copy_made_up(cache: &mut BuildIdCache, binary: &MadeUpBinary) -> Option<String> {
    let copied = cache.add_growing(binary.entry.id, &binary.to_elf()?);
    Some(describe_failure(copied.err()?, &binary.entry.path, cache))
}

fn copy_jit_map(cache: &mut BuildIdCache, id: BuildId, map: File, bytes: u64) -> io::Result<()> {
    cache.add(id, Kind::JitMap, bytes, |copy| jit::copy_map(map.take(bytes), copy))
}

/// Opens the writer's perf map. Returns an id for the map's present contents, the open map and its size.
fn identified_map(folder: &JitFolder, writer: Option<Writer>) -> Option<(BuildId, File, u64)> {
    let map = folder.open_map(writer)?;
    let identity = Identity::of(&map.metadata().ok()?);
    Some((identity.synthetic_id()?, map, identity.bytes))
}

/// Closes the hold, after copying its file if a sample has hit it. Returns a message if the copy fails.
fn close(held: &Held, cache: Option<&mut BuildIdCache>) -> Option<String> {
    let hold = hold_of(held)?;
    let Some(cache) = cache.filter(|_| hold.is_sampled()) else {
        hold.close(None);
        return None;
    };
    let (lease, copied) = cache.lease_apart(|cache| copy_held(cache, held));
    hold.close(lease);
    Some(describe_failure(copied.err()?, b"A file of a process that has ended", cache))
}

/// Copies a held binary, or the perf map in a held folder. Returns the id of the copy, and whether copying failed.
fn copy_held(cache: &mut BuildIdCache, held: &Held) -> (Option<BuildId>, io::Result<()>) {
    if let Some(binary) = held.downcast_ref::<Binary>() {
        return (Some(binary.build_id), copy_to(cache, binary));
    }
    let Some(folder) = held.downcast_ref::<JitFolder>() else { return (None, Ok(())) };
    let copy =
        |(id, map, bytes)| copy_jit_map(cache, id, map, bytes).map(|()| _ = folder.copy.set(id));
    let copied = identified_map(folder, None).map_or(Ok(()), copy);
    (folder.copy.get().copied(), copied)
}

fn describe_failure(error: io::Error, path: &[u8], cache: &BuildIdCache) -> String {
    format!("{} was not copied to {}: {error}", Printable(path), Printable::path(&cache.root))
}

impl SampledBinaries {
    #[inline]
    pub fn note(&mut self, pid: u32, mapping: &Mapping) {
        if let Some(binary) = Binary::of(&mapping.file) {
            if binary.last_hit_in.swap(self.serial, Ordering::Relaxed) != self.serial {
                self.add(&mapping.file, binary);
            }
        } else if let Some(Ok(folder)) = mapping.file.hold.clone().map(Arc::downcast::<JitFolder>) {
            let (folder, writers) = self
                .jits
                .entry(Arc::as_ptr(&folder).addr())
                .or_insert((folder, FxHashMap::default()));
            writers.entry(pid).or_insert_with(|| folder.writer(pid));
        } else if let Some(Ok(binary)) =
            mapping.file.hold.clone().map(Arc::downcast::<MadeUpBinary>)
            && self.made_up.iter().all(|(known, _)| !Arc::ptr_eq(known, &binary))
        {
            self.entries.insert(binary.entry.clone());
            self.made_up.push((binary, 0));
        }
    }

    /// Lists the kernel modules at `paths` for the header, and has their symbols copied while they are still loaded.
    pub fn note_modules<'a>(&mut self, paths: impl IntoIterator<Item = &'a [u8]>) {
        let known = self.modules.len();
        self.modules.extend(paths.into_iter().filter_map(modules::entry_of));
        if self.modules.len() > known {
            let _ = self.jobs.send(Job::Modules);
        }
    }

    /// Copies what still grows as programs run, as far as that is due. All of it is due once the output file `has_ended`.
    pub fn copy_growing(&mut self, has_ended: bool) {
        self.copy_jit_maps(has_ended);
        if has_ended || self.made_up_copied.elapsed() >= MADE_UP_COPY_GAP {
            self.made_up_copied = Instant::now();
            for (binary, copied) in &mut self.made_up {
                let version = binary.version();
                if std::mem::replace(copied, version) != version {
                    let _ = self.jobs.send(Job::MadeUp(binary.clone()));
                }
            }
        }
    }

    /// Returns the made-up binaries that samples have hit, for the output file's header.
    pub fn made_up(&self) -> Vec<(BuildId, Vec<u8>)> {
        self.made_up
            .iter()
            .filter_map(|(binary, _)| Some((binary.entry.id, binary.to_elf()?)))
            .collect()
    }

    /// Copies the perf maps of the JITs that have ended, or of every JIT if `all` is set.
    fn copy_jit_maps(&mut self, all: bool) {
        // Each mapping of a live process refers to its folder, so the process has ended if only our reference is left.
        let ended = self.jits.extract_if(|_, (folder, _)| all || Arc::strong_count(folder) == 1);
        for (_, (folder, writers)) in ended {
            for (pid, writer) in writers {
                let entry =
                    |id| BuildIdEntry { is_user: true, path: jit::map_path(pid).into(), id };
                if let Some((id, map, bytes)) = identified_map(&folder, writer) {
                    self.entries.insert(entry(id));
                    let _ = self.jobs.send(Job::JitMap(entry(id), map, bytes));
                } else {
                    self.entries.extend(folder.copy.get().copied().map(entry));
                }
            }
        }
    }

    fn add(&mut self, file: &Arc<MappedFile>, binary: &Binary) {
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
        let _ = self.jobs.send(Job::Copy(file.clone()));
    }

    /// Returns the BUILD_ID section of the output file's header.
    pub fn section(&self) -> Vec<u8> {
        let vmlinux = kernel_build_id().map(|id| BuildIdEntry {
            is_user: false,
            path: KERNEL_NAME.into(),
            id,
        });
        // A file without a build id is listed, under its synthetic id, only if it is no longer at its path. perf takes
        // the last entry for a path, so it ignores the file that is there now and uses the cached copy.
        let replaced =
            self.known_by_path.iter().filter(|(entry, identity)| !identity.is_at(&entry.path));
        let mut section = Vec::new();
        for entry in vmlinux
            .into_iter()
            .chain(self.entries.iter().cloned())
            .chain(self.modules.iter().cloned())
            .chain(replaced.map(|(entry, _)| entry.clone()))
        {
            entry.encode(&mut section);
        }
        section
    }
}

fn copy_to(cache: &mut BuildIdCache, binary: &Binary) -> io::Result<()> {
    let identity = match binary.contents {
        Contents::Vdso(image) => {
            return cache.add(binary.build_id, Kind::Vdso, image.len() as u64, |copy| {
                copy.write_all(image)
            });
        }
        Contents::File { identity, .. } => identity,
    };
    cache.add(binary.build_id, Kind::Elf, identity.bytes, |copy: &mut File| {
        let source = binary.open()?;
        io::copy(&mut (&source).take(identity.bytes), copy)?;
        if !identity.has_same_contents(&Identity::of(&source.metadata()?)) {
            return Err(io::Error::other("it was overwritten"));
        }
        if binary.is_id_synthetic { elf::stamp(copy, binary.build_id) } else { Ok(()) }
    })
}
