//! Bounds what `watch` adds to the build-id cache, over any number of runs.
//!
//! ```text
//! [perfweave]/ab12…/temporary          marks an entry that only watchers have needed
//! [perfweave]/incidents/9f3c… -> DIR   each folder that a watcher has saved incidents to
//! ```
//!
//! A marked entry may be deleted unless a recording in one of the incident folders lists it, or a running watcher has a
//! [`Lease`] on it. `record` removes the mark from an entry that it needs. perf makes a copy of its own but keeps our
//! `.build-id` link, so when our entry is deleted, the link is pointed at perf's copy.

use std::fs::{self, File};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::{FxHashMap, FxHashSet};
use rustix::fs::{Mode, OFlags, openat};
use sha2::{Digest, Sha256};

use crate::events::perf_data::build_id::{BuildId, BuildIdEntry};
use crate::events::perf_data::features::id;
use crate::events::perf_data::parse::Input;
use crate::host::sys::descriptor_path;
use crate::host::{entries_of, open_regular};

/// The cache's folder for the entries that perf would have stored under their binaries' paths.
pub const OWN_GROUP: &str = "[perfweave]";
pub const JIT_MAP_NAME: &str = "perf.map";
const MARK: &str = "temporary";
const FOLDERS: &str = "incidents";

/// An amount of space in the cache.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub bytes: u64,
    /// The part of `bytes` that perf maps take. A perf map is copied again each time that it has grown.
    pub jit_bytes: u64,
}

impl Usage {
    pub fn plus(self, other: Self) -> Self {
        Self { bytes: self.bytes + other.bytes, jit_bytes: self.jit_bytes + other.jit_bytes }
    }

    fn minus(self, other: Self) -> Self {
        Self { bytes: self.bytes - other.bytes, jit_bytes: self.jit_bytes - other.jit_bytes }
    }

    pub fn is_within(self, limit: Self) -> bool {
        self.bytes <= limit.bytes && self.jit_bytes <= limit.jit_bytes
    }
}

/// A shared lock on an entry's mark, which keeps every watcher from deleting the entry.
pub struct Lease {
    _mark: File,
    path: PathBuf,
}

impl Lease {
    /// Takes a lease on the entry, and records that it has just been used. Returns `None` unless the
    /// entry is temporary.
    pub fn take(entry: &Path) -> Option<Self> {
        let path = entry.join(MARK);
        let mark = open_mark(&path).filter(|mark| mark.lock_shared().is_ok())?;
        let _ = mark.set_modified(SystemTime::now());
        Some(Self { _mark: mark, path })
    }

    pub fn make_permanent(self) {
        let _ = fs::remove_file(self.path);
    }
}

fn open_mark(path: &Path) -> Option<File> {
    // NFS locks a file exclusively only if it is open for writing.
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
        .open(path)
        .ok()
}

/// Marks an entry as temporary before its file `name` is written. If another process has just written that file, the
/// entry is left without a mark.
pub fn mark_temporary(entry: &OwnedFd, name: &str) -> io::Result<()> {
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat(entry, MARK, flags, Mode::RUSR | Mode::WUSR)?;
    let folder = descriptor_path(entry);
    if folder.join(name).exists() { fs::remove_file(folder.join(MARK)) } else { Ok(()) }
}

pub struct Retention {
    /// This watcher's folder of incidents.
    folder: PathBuf,
}

struct Temporary {
    /// The build id, in hex.
    id: String,
    used: SystemTime,
    usage: Usage,
}

impl Retention {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.canonicalize().unwrap_or_else(|_| folder.to_owned()) }
    }

    /// Adds a link to this watcher's incident folder to the cache, so that other watchers know of the folder.
    pub fn register(&self, group: &OwnedFd) -> io::Result<()> {
        let folders = descriptor_path(group).join(FOLDERS);
        let name = BuildId::new(&Sha256::digest(self.folder.as_os_str().as_encoded_bytes()));
        let link = folders.join(name.map(|name| name.to_string()).unwrap_or_default());
        fs::create_dir_all(folders)?;
        symlink(&self.folder, link).or_else(|error| {
            if error.kind() == io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) }
        })
    }

    /// Deletes the entries that nothing needs, least recently used first, until `fits` accepts the usage.
    /// Returns the usage that is left. Once the other folders have been read, that leaves out the entries that
    /// only their incidents need.
    pub fn make_room(
        &self,
        root: &OwnedFd,
        group: &OwnedFd,
        fits: impl Fn(Usage) -> bool,
    ) -> Usage {
        let (root, group) = (descriptor_path(root), descriptor_path(group));
        let mut entries = temporary_entries(&group);
        let total = |entries: &[Temporary]| {
            entries.iter().fold(Usage::default(), |sum, entry| sum.plus(entry.usage))
        };
        if fits(total(&entries)) {
            return total(&entries);
        }
        // Take the locks before reading the incidents. A watcher saves an incident before it ends its leases, so either
        // a lease or an incident shows every entry that is needed.
        entries.sort_by_key(|entry| entry.used);
        let locks: FxHashMap<_, _> = entries
            .iter()
            .filter_map(|entry| Some((entry.id.clone(), lock_unused(&group.join(&entry.id))?)))
            .collect();
        // A folder that cannot be read may need any entry, so nothing is deleted.
        let (Ok(own), Ok(others)) =
            (ids_listed_in(&self.folder), self.ids_of_other_folders(&group))
        else {
            return total(&entries);
        };
        entries.retain(|entry| own.contains(&entry.id) || !others.contains(&entry.id));
        let (mut usage, mut deleted) = (total(&entries), FxHashSet::default());
        for entry in
            entries.iter().filter(|entry| !own.contains(&entry.id) && locks.contains_key(&entry.id))
        {
            if !fits(usage) && fs::remove_dir_all(group.join(&entry.id)).is_ok() {
                usage = usage.minus(entry.usage);
                deleted.insert(&*entry.id);
            }
        }
        mend_links(&root, &deleted);
        usage
    }

    /// Returns the build ids that the recordings in other watchers' folders list. Also removes the links to
    /// folders that are gone.
    fn ids_of_other_folders(&self, group: &Path) -> io::Result<FxHashSet<String>> {
        let mut ids = FxHashSet::default();
        for link in entries_of(&group.join(FOLDERS)).map(|link| link.path()) {
            match link.canonicalize() {
                Ok(folder) if folder == self.folder => {}
                Err(error) if error.kind() == io::ErrorKind::NotFound => _ = fs::remove_file(link),
                folder => ids.extend(ids_listed_in(&folder?)?),
            }
        }
        Ok(ids)
    }
}

fn temporary_entries(group: &Path) -> Vec<Temporary> {
    let read = |entry: fs::DirEntry| {
        let (id, folder) = (entry.file_name().into_string().ok()?, entry.path());
        (entry.file_type().ok()?.is_dir()
            && id.len() > 2
            && id.bytes().all(|digit| digit.is_ascii_hexdigit()))
        .then_some(())?;
        let used = folder.join(MARK).symlink_metadata().ok()?.modified().ok()?;
        let usage = entries_of(&folder).fold(Usage::default(), |sum, file| {
            let bytes = file.metadata().map_or(0, |file| file.len());
            sum.plus(Usage {
                bytes,
                jit_bytes: if file.file_name() == JIT_MAP_NAME { bytes } else { 0 },
            })
        });
        Some(Temporary { id, used, usage })
    };
    entries_of(group).filter_map(read).collect()
}

/// Takes an exclusive lock on the entry's mark. Returns `None` if the entry has a lease or has just
/// been made permanent.
fn lock_unused(entry: &Path) -> Option<File> {
    open_mark(&entry.join(MARK)).filter(|mark| {
        mark.try_lock().is_ok() && mark.metadata().is_ok_and(|mark| mark.nlink() > 0)
    })
}

/// Returns the build ids in the headers of the folder's recordings, whatever the files are called.
fn ids_listed_in(folder: &Path) -> io::Result<FxHashSet<String>> {
    let recordings = folder
        .read_dir()?
        .flatten()
        .filter_map(|file| Input::open(open_regular(&file.path())?).ok());
    let ids_of = |recording: Input| {
        let section =
            recording.contents().features.get(&id::BUILD_ID).map_or(&[][..], Vec::as_slice);
        Vec::from_iter(BuildIdEntry::parse_all(section).map(|entry| entry.id.to_string()))
    };
    Ok(recordings.flat_map(ids_of).collect())
}

/// Removes the `.build-id` links to the deleted entries, or points them at perf's own copies where those exist.
fn mend_links(root: &Path, deleted: &FxHashSet<&str>) {
    let link_of = |id: &str| root.join(format!(".build-id/{}/{}", &id[..2], &id[2..]));
    let is_dangling = |id: &&str| link_of(id).is_symlink() && !link_of(id).exists();
    let unlinked: FxHashSet<_> = deleted
        .iter()
        .copied()
        .filter(is_dangling)
        .filter(|id| fs::remove_file(link_of(id)).is_ok())
        .collect();
    let mut folders = Vec::from_iter((!unlinked.is_empty()).then(PathBuf::new));
    while let Some(folder) = folders.pop() {
        for entry in entries_of(&root.join(&folder))
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            let path = folder.join(entry.file_name());
            match entry.file_name().to_str() {
                Some(id) if unlinked.contains(id) => {
                    _ = symlink(Path::new("../..").join(path), link_of(id))
                }
                Some(".build-id" | OWN_GROUP) => {}
                _ => folders.push(path),
            }
        }
    }
}
