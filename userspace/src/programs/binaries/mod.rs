//! Manages the files behind mappings. Each is identified while its process lives, held open while it is mapped, and
//! copied to perf's build-id cache if a sample hits it.
//!
//! The kernel can put build ids in MMAP2 records itself, but is not asked to: up to at least Linux
//! 6.12, one event that asks mislabels the records of every other perf session on the machine.

pub mod cache;
pub mod copier;
pub mod debug_links;
pub mod debug_section;
pub mod debuginfod;
pub mod demangle;
pub mod elf;
pub mod finder;
mod hold;
pub mod jit;
pub mod layout;
pub mod locate;
pub mod lock_functions;
pub mod made_up;
pub mod mapped_inode;
mod modules;
pub mod moved_text;
pub mod plt;
mod retention;
pub mod symbol_table;
pub mod variables;

use std::any::Any;
use std::fs::File;
use std::hash::BuildHasher;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use hold::Hold;
use jit::JitFolder;
use locate::{FileLookup, Identity, OpenError};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::events::perf_data::build_id::BuildId;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::{FileId, Inode, Mmap, Span, VDSO};
use crate::events::{MappedFile, Mapping};
use crate::host::sys;
use crate::text::Printable;

const DELETED: &[u8] = b" (deleted)";
/// The suffix of a JIT's dump file. A JIT maps that file only so that `perf inject -j` sees the name, and
/// keeps writing to it.
const JIT_DUMP: &[u8] = b".dump";
/// `Tables::read` is cleared when it grows past this many files, which are then read again if they are needed. A JIT
/// may map each piece of code from a new file.
const READ_FILES_LIMIT: usize = 1 << 12;
/// All the tables are cleared when `Tables::mapped` or `Tables::first_at` grows past this many entries.
const TABLE_ENTRIES_LIMIT: usize = 1 << 16;

pub struct Binary {
    build_id: BuildId,
    /// Whether the file has no build id, so that `build_id` was made by [`Identity::synthetic_id`].
    is_id_synthetic: bool,
    contents: Contents,
    /// The serial number of the latest output file to have a sample in this binary.
    last_hit_in: AtomicU64,
}

enum Contents {
    Vdso(&'static [u8]),
    File {
        identity: Identity,
        /// If the hold has been closed, [`Binary::open`] looks the file up again by `first_seen` and `path`.
        hold: Hold,
        first_seen: (TaskId, Span, Inode),
        path: Box<[u8]>,
    },
}

/// What a mapping holds: a [`Binary`] or a JIT's folder.
pub type Held = dyn Any + Send + Sync;

pub struct Binaries {
    tables: Mutex<Tables>,
    /// The binaries and JIT folders whose holds keep a mount from being unmounted.
    pinning: Mutex<Vec<Weak<Held>>>,
    vdso: Option<Arc<Binary>>,
    /// A clone of this is kept with each file that is held open, so the reference count counts those files.
    held_count: Arc<()>,
    held_limit: usize,
    last_new_ns: AtomicU64,
}

#[derive(Default)]
struct Tables {
    /// The build id, or lack of one, of each file that has been read.
    read: FxHashMap<Identity, elf::BuildIdStatus>,
    mapped: FxHashMap<Inode, Weak<Binary>>,
    /// The first file seen at each path.
    first_at: FxHashMap<Vec<u8>, Identity>,
    /// The /tmp folder of each process that has generated code, keyed by pid.
    jits: FxHashMap<u32, Weak<JitFolder>>,
}

impl Binaries {
    /// Returns an empty set of binaries that will hold at most `held_limit` files open.
    pub fn new(held_limit: usize) -> Self {
        let vdso = sys::memory::vdso().and_then(|image| {
            let elf::BuildIdStatus::BuildId(build_id) = elf::inspect(image) else { return None };
            let (contents, last_hit_in) = (Contents::Vdso(image), 0.into());
            Some(Arc::new(Binary { build_id, is_id_synthetic: false, contents, last_hit_in }))
        });
        Self {
            tables: Mutex::default(),
            pinning: Mutex::default(),
            vdso,
            held_count: Arc::default(),
            held_limit,
            last_new_ns: 0.into(),
        }
    }

    /// Returns the last time at which a mapping's file had not been read before, or was gone.
    pub fn last_new_ns(&self) -> u64 {
        self.last_new_ns.load(Ordering::Relaxed)
    }

    /// Returns the mapping with its file's build id, or `None` for a data mapping that is not of a binary.
    /// `made_wall_ns` is the time at which the mapping was made, or `None` if it has just been seen to exist.
    pub fn identify(&self, mmap: &Mmap, made_wall_ns: Option<u64>) -> Option<Mapping> {
        let mut file = MappedFile { path: mmap.path.into(), id: mmap.file, hold: None };
        match mmap.file {
            // Only a 64-bit process has the same vdso as ours. A 32-bit process's vdso lies below 4 GiB.
            _ if mmap.path == VDSO && mmap.span.start > u32::MAX.into() => {
                if let Some(vdso) = &self.vdso {
                    file.id = FileId::Build(vdso.build_id);
                    file.hold = Some(vdso.clone());
                }
            }
            FileId::Inode(inode) if inode.number != 0 && mmap.path.starts_with(b"/") => {
                let path = mmap.path.strip_suffix(DELETED).unwrap_or(mmap.path);
                let lookup =
                    FileLookup { task: mmap.task, span: mmap.span, inode, path, made_wall_ns };
                match self.binary(&lookup) {
                    Ok(Some((binary, needs_id))) => {
                        file.path = path.into();
                        if needs_id {
                            file.id = FileId::Build(binary.build_id);
                        }
                        file.hold = Some(binary);
                    }
                    // Any file now at the path is a different one, whose symbols perf must not use.
                    Err(OpenError::Gone) if !path.ends_with(JIT_DUMP) => {
                        self.last_new_ns.store(sys::monotonic_ns(), Ordering::Relaxed);
                        file.path = [path, DELETED].concat().into()
                    }
                    Ok(None) | Err(_) => {}
                }
            }
            _ => {}
        }
        if file.hold.is_none() {
            mmap.span.is_code().then_some(())?;
            if file.is_memory() {
                file.hold = self.jit_folder(mmap.task).map(|folder| folder as _);
            }
        }
        file.hold.as_deref().and_then(hold_of).inspect(|hold| hold.note_mapping());
        Some(Mapping { span: mmap.span, file: Arc::new(file) })
    }

    /// Removes and returns each binary and JIT folder that pins a mount, is in none of the `live` mappings, and was
    /// last mapped before `before_ns`. A later mapping of such a file opens it anew.
    pub fn take_unmapped<'a>(
        &self,
        live: impl Iterator<Item = &'a Mapping>,
        before_ns: u64,
    ) -> Vec<Arc<Held>> {
        let mut pinning = self.pinning.lock().unwrap_or_else(PoisonError::into_inner);
        if pinning.is_empty() {
            return Vec::new();
        }
        let live = FxHashSet::from_iter(
            live.filter_map(|mapping| Some(Arc::as_ptr(mapping.file.hold.as_ref()?).addr())),
        );
        let is_old =
            |held: Arc<Held>| hold_of(&*held).is_some_and(|hold| hold.mapped_ns() < before_ns);
        let unmapped = pinning.extract_if(.., |held| {
            !live.contains(&held.as_ptr().addr()) && held.upgrade().is_none_or(is_old)
        });
        let unmapped: Vec<_> = unmapped.filter_map(|held| held.upgrade()).collect();
        drop(pinning);
        if !unmapped.is_empty() {
            let taken = FxHashSet::from_iter(unmapped.iter().map(|held| Arc::as_ptr(held).addr()));
            let mut tables = self.tables();
            tables.mapped.retain(|_, binary| !taken.contains(&binary.as_ptr().addr()));
            tables.jits.retain(|_, folder| !taken.contains(&folder.as_ptr().addr()));
        }
        unmapped
    }

    /// Wraps `held` in an `Arc`, and lists it for [`Self::take_unmapped`] if it pins a mount.
    fn track<T: Any + Send + Sync>(&self, held: T) -> Arc<T> {
        let held = Arc::new(held);
        if hold_of(&*held).is_some_and(|hold| hold.pins_mount) {
            let mut pinning = self.pinning.lock().unwrap_or_else(PoisonError::into_inner);
            if pinning.len() == pinning.capacity() {
                pinning.retain(|held| held.strong_count() > 0);
            }
            pinning.push(Arc::downgrade(&held) as _);
        }
        held
    }

    fn jit_folder(&self, task: TaskId) -> Option<Arc<JitFolder>> {
        if let known @ Some(_) = self.tables().jits.get(&task.pid).and_then(Weak::upgrade) {
            return known;
        }
        let folder = self.track(JitFolder::find(task, self.room_to_hold()?)?);
        self.tables().jits.insert(task.pid, Arc::downgrade(&folder));
        Some(folder)
    }

    /// Returns the clone of `held_count` to keep with a file that is held open, or `None` if too many files are open.
    fn room_to_hold(&self) -> Option<Arc<()>> {
        (Arc::strong_count(&self.held_count) <= self.held_limit).then(|| self.held_count.clone())
    }

    /// Returns the binary, and whether its mappings need its build id. Returns `None` if the file is not ELF.
    fn binary(&self, lookup: &FileLookup) -> Result<Option<(Arc<Binary>, bool)>, OpenError> {
        let key = Inode { generation: 0, ..lookup.inode };
        let known = self.tables().mapped.get(&key).and_then(Weak::upgrade);
        let binary = match known.as_ref().filter(|known| known.matches(lookup)) {
            Some(known) => known.clone(),
            None => {
                let (file, identity) =
                    lookup.open(known.as_ref().and_then(|known| known.held_file()).as_deref())?;
                let Some(binary) = self.load(file, identity, lookup) else { return Ok(None) };
                self.tables().mapped.insert(key, Arc::downgrade(&binary));
                binary
            }
        };
        let Contents::File { identity, .. } = binary.contents else { return Ok(None) };
        let is_first_at_path =
            *self.tables().first_at.entry(lookup.path.to_vec()).or_insert(identity) == identity;
        // A synthetic id works only with the cache, so it is used only if the path is not enough.
        let needs_id = !binary.is_id_synthetic || !is_first_at_path || !identity.is_at(lookup.path);
        Ok(Some((binary, needs_id)))
    }

    fn load(&self, file: File, identity: Identity, lookup: &FileLookup) -> Option<Arc<Binary>> {
        let remembered = self.tables().read.get(&identity).copied();
        let found = remembered.unwrap_or_else(|| {
            self.last_new_ns.store(sys::monotonic_ns(), Ordering::Relaxed);
            log::debug!("reading the build id of {}", Printable(lookup.path));
            elf::inspect(&object::ReadCache::new(&file))
        });
        self.tables().read.insert(identity, found);
        let (build_id, is_id_synthetic) = match found {
            elf::BuildIdStatus::NotElf => return None,
            elf::BuildIdStatus::NoBuildId => (identity.synthetic_id()?, true),
            elf::BuildIdStatus::BuildId(id) => (id, false),
        };
        let hold = Hold::new(file, self.room_to_hold());
        let first_seen = (lookup.task, lookup.span, lookup.inode);
        let contents = Contents::File { identity, hold, first_seen, path: lookup.path.into() };
        Some(self.track(Binary { build_id, is_id_synthetic, contents, last_hit_in: 0.into() }))
    }

    fn tables(&self) -> std::sync::MutexGuard<'_, Tables> {
        let mut tables = self.tables.lock().unwrap_or_else(PoisonError::into_inner);
        if tables.read.len() > READ_FILES_LIMIT {
            tables.read.clear();
        }
        if tables.jits.len() > 2 * self.held_limit {
            tables.jits.retain(|_, folder| folder.strong_count() > 0);
        }
        if tables.mapped.len().max(tables.first_at.len()) > TABLE_ENTRIES_LIMIT {
            *tables = Tables::default();
        }
        tables
    }
}

fn hold_of(held: &Held) -> Option<&Hold> {
    match held.downcast_ref::<Binary>() {
        Some(Binary { contents: Contents::File { hold, .. }, .. }) => Some(hold),
        _ => held.downcast_ref::<JitFolder>().map(|folder| &folder.tmp),
    }
}

/// Marks the mapping's file as sampled, so that it is copied if it has to be closed before an incident is saved.
#[inline]
pub fn note_sample(mapping: &Mapping) {
    mapping.file.hold.as_deref().and_then(hold_of).inspect(|hold| hold.note_sample());
}

impl Binary {
    #[inline]
    pub fn of(file: &MappedFile) -> Option<&Self> {
        file.hold.as_ref()?.downcast_ref()
    }

    /// Returns a key that tells this binary from other files, even from one that claims the same build id.
    #[inline]
    pub fn contents_key(&self) -> u64 {
        match &self.contents {
            Contents::File { identity, .. } => FxBuildHasher.hash_one(identity),
            Contents::Vdso(_) => 0,
        }
    }

    /// Opens the binary for reading, with a file position of its own.
    pub fn open(&self) -> io::Result<File> {
        match &self.contents {
            Contents::Vdso(image) => sys::memory_file(image),
            Contents::File { hold, .. } if let Some(file) = hold.file() => locate::reopen(&file),
            &Contents::File { first_seen: (task, span, inode), ref path, .. } => {
                let lookup = FileLookup { task, span, inode, path, made_wall_ns: None };
                Ok(lookup.open(None).map_err(|_| io::Error::other("it is gone"))?.0)
            }
        }
    }

    fn held_file(&self) -> Option<Arc<File>> {
        match &self.contents {
            Contents::File { hold, .. } => hold.file(),
            Contents::Vdso(_) => None,
        }
    }

    /// Whether this is the file that `lookup` describes. An open file's inode number is not reused,
    /// but btrfs repeats numbers in each subvolume, and the mapping may be older than this file.
    fn matches(&self, lookup: &FileLookup) -> bool {
        let Contents::File { identity, hold, first_seen: (.., inode), path } = &self.contents
        else {
            return false;
        };
        let generations = [inode.generation, lookup.inode.generation];
        **path == *lookup.path
            && (generations.contains(&0) || generations[0] == generations[1])
            && lookup.is_older_than_mapping(identity)
            && hold
                .file()
                .and_then(|file| file.metadata().ok())
                .is_some_and(|now| Identity::of(&now) == *identity)
    }
}
