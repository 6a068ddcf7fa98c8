//! Finds the files that a name in `--request` stands for. A uprobe belongs to an inode, so it must go in the very file
//! that a process runs, even if that file lies in a container or has been replaced since.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::events::perf_data::record::TaskId;
use crate::host::open_regular;
use crate::host::process::{Proc, WantedMaps};
use crate::host::sys::descriptor_path;
use crate::programs::binaries::locate::FileLookup;
use crate::programs::binaries::mapped_inode::is_on_overlayfs;
use crate::text::Printable;

/// The processes whose files are searched.
pub struct Scope {
    pub pids: Vec<u32>,
    /// Whether the user chose the processes. If so, a path means the file that they see at that path, and only the
    /// files that they run are probed.
    pub is_chosen: bool,
}

pub struct Found {
    pub file: File,
    pub path: PathBuf,
}

/// A list of files without duplicates. If a file were probed twice, each hit would be reported twice.
#[derive(Default)]
pub struct Files(pub Vec<Found>);

impl Files {
    fn add(&mut self, found: Found) {
        let is_known = |key: FileKey| self.0.iter().any(|known| key.is_of(&known.file));
        if !FileKey::of(&found.file).is_some_and(is_known) {
            self.0.push(found);
        }
    }

    /// Adds the file at `path`, if it is a regular file.
    pub fn add_path(&mut self, path: &Path) {
        if let Some(file) = open_regular(path) {
            self.add(Found { file, path: path.to_owned() });
        }
    }

    /// Adds the program that a shell would run for `name`.
    pub fn add_program(&mut self, name: &Path) {
        if name.as_os_str().as_bytes().contains(&b'/') {
            return self.add_path(name);
        }
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let found = std::env::split_paths(&folders)
            .map(|folder| folder.join(name))
            .find(|path| path.is_file());
        found.inspect(|path| self.add_path(path));
    }

    /// Adds each file that one of the processes has mapped as code, if `is_wanted` accepts the path of the mapping.
    pub fn add_mapped(&mut self, pids: &[u32], is_wanted: impl Fn(&Path) -> bool) {
        let proc = Proc::mounted();
        let mappings =
            pids.iter().filter_map(|&pid| proc.code(TaskId::main_thread(pid), WantedMaps::CODE));
        for (task, lines) in mappings {
            for line in lines {
                let path = mapped_path(&line.path);
                if is_wanted(path)
                    && let Ok((file, _)) = FileLookup::of_line(task, &line).open(None)
                {
                    self.add(Found { file, path: path.to_owned() });
                }
            }
        }
    }

    /// Adds the file that each of the processes would find at `path`.
    fn add_seen_by(&mut self, pids: &[u32], path: &Path) {
        let open = |pid| {
            let root = File::open(format!("/proc/{pid}/root")).ok()?;
            let flags = OFlags::PATH | OFlags::CLOEXEC;
            open_regular(&descriptor_path(
                &openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT).ok()?,
            ))
        };
        for file in pids.iter().copied().filter_map(open) {
            self.add(Found { file, path: path.to_owned() });
        }
    }
}

/// Returns the files that `name` stands for. `name` is a path, or the file name of a program or of a
/// library that is in use.
pub fn named(name: &Path, scope: &Scope, is_for_command: bool) -> Result<Vec<Found>> {
    let mut files = Files::default();
    let add_own = |files: &mut Files| {
        if name.is_file() { files.add_path(name) } else { files.add_program(name) }
    };
    if !scope.is_chosen {
        add_own(&mut files);
    }
    if files.0.is_empty() || !is_for_command {
        let paths: BTreeSet<_> =
            [std::path::absolute(name), name.canonicalize()].into_iter().flatten().collect();
        files.add_mapped(&scope.pids, |path| {
            paths.contains(path) || path.file_name() == Some(name.as_os_str())
        });
    }
    if files.0.is_empty() && scope.is_chosen {
        if name.is_absolute() { files.add_seen_by(&scope.pids, name) } else { add_own(&mut files) }
    }
    ensure!(
        !files.0.is_empty(),
        "there is no file {} here, and no {} has it mapped; give the path that /proc/PID/maps shows",
        Printable::path(name),
        if scope.is_chosen { "target" } else { "process" }
    );
    Ok(files.0)
}

/// Returns a mapping's path without the ` (deleted)` that the kernel may have added.
pub fn mapped_path(path: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(path.strip_suffix(b" (deleted)").unwrap_or(path)))
}

/// A key that tells a file from others without holding it open. Containers of one image share the image's inodes,
/// though overlayfs shows each container a device of its own.
#[derive(Clone, Copy)]
pub struct FileKey {
    pub inode: u64,
    bytes: u64,
    /// The file's mtime. Unlike ctime, it stays the same when the file is renamed or deleted.
    modified: (i64, i64),
    /// The file's device, or `None` on overlayfs, where the device is not compared.
    device: Option<u64>,
}

impl FileKey {
    pub fn of(file: &File) -> Option<Self> {
        let found = file.metadata().ok()?;
        let (inode, bytes, modified) =
            (found.ino(), found.len(), (found.mtime(), found.mtime_nsec()));
        Some(Self {
            inode,
            bytes,
            modified,
            device: (!is_on_overlayfs(file)).then_some(found.dev()),
        })
    }

    pub fn is_of(self, file: &File) -> bool {
        Self::of(file).is_some_and(|other| {
            (self.inode, self.bytes, self.modified) == (other.inode, other.bytes, other.modified)
                && self.device.zip(other.device).is_none_or(|(a, b)| a == b)
        })
    }
}
