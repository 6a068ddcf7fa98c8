//! Opens the exact file that a process mapped, wherever it is now.
//!
//! The path comes from an untrusted process and may lead anywhere by the time it is followed. So a
//! candidate is first opened with O_PATH, which neither opens a device nor blocks on a FIFO, and is
//! read only once it is known to be the mapped inode.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::mapped_inode;
use crate::events::perf_data::build_id::BuildId;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::{Inode, Span};
use crate::host::process::MapsLine;
use crate::host::sys;
use crate::host::sys::descriptor_path;

/// Identifies a file, and by its size and timestamps the version of its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Identity {
    device: u64,
    inode: u64,
    pub bytes: u64,
    modified_ns: i128,
    changed_ns: i128,
}

impl Identity {
    pub fn of(file: &Metadata) -> Self {
        let ns = |seconds: i64, nanoseconds: i64| {
            i128::from(seconds) * 1_000_000_000 + i128::from(nanoseconds)
        };
        Self {
            device: file.dev(),
            inode: file.ino(),
            bytes: file.len(),
            modified_ns: ns(file.mtime(), file.mtime_nsec()),
            changed_ns: ns(file.ctime(), file.ctime_nsec()),
        }
    }

    /// Whether `other` is the same file with the same contents. The comparison ignores ctime, which renaming, linking
    /// and deleting change without changing the contents.
    pub fn has_same_contents(&self, other: &Self) -> bool {
        *self == Self { changed_ns: self.changed_ns, ..*other }
    }

    /// Returns an id that takes the place of a build id in the cache, for a file that has none.
    pub fn synthetic_id(&self) -> Option<BuildId> {
        let word = |salt: u8| {
            let mut hasher = DefaultHasher::new();
            (salt, self).hash(&mut hasher);
            hasher.finish().to_le_bytes()
        };
        BuildId::new([0, 1, 2].map(word).as_flattened())
    }

    /// Whether perf would find this file at `path`.
    pub fn is_at(&self, path: &[u8]) -> bool {
        let found = Path::new(OsStr::from_bytes(path)).metadata();
        found.is_ok_and(|found| self.has_same_contents(&Self::of(&found)))
    }
}

pub enum OpenError {
    Gone,
    /// The file exists, but this process cannot read it.
    Unreadable,
}

pub struct FileLookup<'a> {
    pub task: TaskId,
    pub span: Span,
    pub inode: Inode,
    pub path: &'a [u8],
    /// The wall-clock time at which the mapping was made, or `None` if the mapping is known to exist still.
    pub made_wall_ns: Option<u64>,
}

/// The route by which a candidate file was reached, which says how far its inode number can be trusted.
#[derive(Clone, Copy, PartialEq)]
enum FoundVia {
    /// The process is using the file now.
    Process,
    /// We hold the file open, so its inode number was not reused, but the file may have been written to.
    HeldFile,
    Path,
}

impl<'a> FileLookup<'a> {
    /// Returns the lookup for a mapping that /proc has just shown.
    pub fn of_line(task: TaskId, line: &'a MapsLine) -> Self {
        Self { task, span: line.span, inode: line.inode, path: &line.path, made_wall_ns: None }
    }

    pub fn open(&self, held: Option<&File>) -> Result<(File, Identity), OpenError> {
        let (tid, Span { start, end, .. }) = (self.task.tid, self.span);
        let under =
            |root: String| PathBuf::from(OsStr::from_bytes(&[root.as_bytes(), self.path].concat()));
        let candidates = [
            Some((format!("/proc/{tid}/map_files/{start:x}-{end:x}").into(), FoundVia::Process)),
            Some((format!("/proc/{tid}/exe").into(), FoundVia::Process)),
            held.map(|file| (descriptor_path(file), FoundVia::HeldFile)),
            Some((under(format!("/proc/{tid}/root")), FoundVia::Path)),
            Some((under(String::new()), FoundVia::Path)),
        ];
        let mut failure = OpenError::Gone;
        for (path, via) in candidates.into_iter().flatten() {
            match self.try_candidate(&path, via) {
                Ok(Some(found)) => return Ok(found),
                Err(error)
                    if error.kind() != ErrorKind::NotFound
                        && path.as_os_str().as_bytes() == self.path =>
                {
                    failure = OpenError::Unreadable;
                }
                _ => {}
            }
        }
        Err(failure)
    }

    fn try_candidate(
        &self,
        path: &Path,
        via: FoundVia,
    ) -> std::io::Result<Option<(File, Identity)>> {
        let path_fd = File::options().read(true).custom_flags(libc::O_PATH).open(path)?;
        let metadata = path_fd.metadata()?;
        let is_layered = mapped_inode::is_on_overlayfs(&path_fd);
        if !metadata.is_file() || (metadata.ino() != self.inode.number && !is_layered) {
            return Ok(None);
        }
        let file = reopen(&path_fd)?;
        let identity = Identity::of(&metadata);
        let in_record = || is_layered.then(|| mapped_inode::in_record(&file)).flatten();
        let is_same = is_inode(self.inode, &identity, || mapped_inode::in_proc(&file), in_record)
            && self.is_mapped_version(&file, &identity, via);
        Ok(is_same.then_some((file, identity)))
    }

    pub fn is_older_than_mapping(&self, identity: &Identity) -> bool {
        // The earlier of the two times is used, because mtime can be set to the future and ctime cannot.
        self.made_wall_ns
            .is_none_or(|made_ns| identity.modified_ns.min(identity.changed_ns) <= made_ns.into())
    }

    fn is_mapped_version(&self, file: &File, identity: &Identity, via: FoundVia) -> bool {
        let Some(made_ns) = self.made_wall_ns.map(i128::from) else { return true };
        let is_same_inode = (self.inode.generation != 0)
            .then(|| sys::inode_generation(file))
            .flatten()
            .map(|found| found == self.inode.generation);
        let is_unwritten = self.is_older_than_mapping(identity);
        match via {
            FoundVia::Process => true,
            FoundVia::HeldFile => is_unwritten && is_same_inode != Some(false),
            FoundVia::Path => {
                is_same_inode != Some(false)
                    && (identity.changed_ns <= made_ns || (is_same_inode.is_some() && is_unwritten))
            }
        }
    }
}

/// Whether the kernel reports the file as the inode `wanted` in stat, in /proc or in an MMAP2 record. The three are
/// tried in that order, which puts the cheapest first.
fn is_inode(
    wanted: Inode,
    by_stat: &Identity,
    in_proc: impl FnOnce() -> Option<Inode>,
    in_record: impl FnOnce() -> Option<Inode>,
) -> bool {
    let key = |inode: Inode| (rustix::fs::makedev(inode.major, inode.minor), inode.number);
    (by_stat.device, by_stat.inode) == key(wanted)
        || in_proc().map(key) == Some(key(wanted))
        || in_record().map(key) == Some(key(wanted))
}

/// Opens the same file again for reading, with its own file position. The call does not block on a file lease.
pub fn reopen(file: &File) -> std::io::Result<File> {
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(descriptor_path(file))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_on_overlayfs_is_known_by_its_layers_inode_too() {
        let inode = |major, minor, number| Inode { major, minor, number, generation: 0 };
        let (overlay, layer) = (inode(0, 40, 7), inode(254, 1, 9));
        let by_stat = Identity { device: 41, inode: 7, bytes: 0, modified_ns: 0, changed_ns: 0 };
        let is_found = |wanted| is_inode(wanted, &by_stat, || Some(overlay), || Some(layer));
        assert_eq!([overlay, layer, inode(254, 1, 7)].map(is_found), [true, true, false]);
    }
}
