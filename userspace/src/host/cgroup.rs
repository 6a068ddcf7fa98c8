//! Finds a cgroup in whichever hierarchy holds it.
//!
//! A container's mount shows only the container's own part of a hierarchy, and in a cgroup namespace /proc gives paths
//! relative to the namespace's root. Recordings hold paths from the hierarchy's true root, so this module opens the
//! true root by its cgroup id.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use super::sys;

const ROOT_ID: u64 = 1;
const INITIAL_NAMESPACE_INODE: u64 = 0xefff_fffb;

#[derive(Debug)]
pub struct Hierarchy {
    pub mount: PathBuf,
    /// The mount options of a v1 hierarchy, which include its controllers. The unified hierarchy has `None`.
    pub v1_options: Option<Vec<String>>,
    /// The hierarchy's true root. It is opened only if the mount shows just a part of the hierarchy and we have the
    /// permission.
    opened_root: Option<OwnedFd>,
    namespace_root: OnceLock<PathBuf>,
}

impl Hierarchy {
    /// Returns every mounted hierarchy. The unified hierarchy comes first, followed by the cpu controller's v1
    /// hierarchy.
    pub fn all() -> &'static [Self] {
        static ALL: LazyLock<Vec<Hierarchy>> = LazyLock::new(|| {
            let mounts = super::read_text("/proc/self/mounts").unwrap_or_default();
            let mut all: Vec<_> = mounts.lines().filter_map(Hierarchy::mounted).collect();
            all.sort_by_key(|of| (of.v1_options.is_some(), !of.has_v1("cpu"), of.is_whole()));
            all
        });
        &ALL
    }

    fn mounted(line: &str) -> Option<Self> {
        let [_, mount, kind, options] = *line.split(' ').collect::<Vec<_>>().first_chunk()?;
        kind.starts_with("cgroup").then_some(())?;
        let mount = PathBuf::from(mount.replace(r"\040", " "));
        let v1_options =
            (kind == "cgroup").then(|| options.split(',').map(str::to_owned).collect());
        let part = File::open(&mount).ok().filter(|_| id_of(&mount) != Some(ROOT_ID));
        let opened_root = part.and_then(|part| sys::open_cgroup(&part, ROOT_ID).ok());
        Some(Self { mount, v1_options, opened_root, namespace_root: OnceLock::new() })
    }

    /// Returns the hierarchy in which CPU quotas are set.
    pub fn of_cpu() -> Option<&'static Self> {
        Self::of_controller("cpu")
    }

    pub fn of_controller(name: &str) -> Option<&'static Self> {
        Self::all().iter().rfind(|of| of.v1_options.is_none() || of.has_v1(name))
    }

    /// Returns the highest folder of the hierarchy that this process can reach.
    pub fn root(&self) -> PathBuf {
        self.opened_root.as_ref().map_or_else(|| self.mount.clone(), sys::descriptor_path)
    }

    /// Returns whether [`Self::root`] is the hierarchy's true root.
    pub fn is_whole(&self) -> bool {
        id_of(&self.root()) == Some(ROOT_ID)
    }

    /// Returns the folder of the cgroup whose path, starting from [`Self::root`], is `path`.
    pub fn folder(&self, path: &[u8]) -> PathBuf {
        self.root().join(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path)))
    }

    /// Returns the path of the cgroup at `folder`. This is the reverse of [`Self::folder`].
    pub fn path(&self, folder: &Path) -> Option<Vec<u8>> {
        Some([b"/", folder.strip_prefix(self.root()).ok()?.as_os_str().as_bytes()].concat())
    }

    /// Returns the folder of the cgroup that a thread is in. `task` is a tid, or `self` for this process.
    pub fn folder_of_task(&self, task: impl std::fmt::Display) -> Option<PathBuf> {
        self.folder_as_shown(&self.shown_for(task)?)
    }

    /// Returns the path that /proc/PID/cgroup shows for the task in this hierarchy.
    fn shown_for(&self, task: impl std::fmt::Display) -> Option<PathBuf> {
        let listing = std::fs::read(format!("/proc/{task}/cgroup")).ok()?;
        listing.split(|&byte| byte == b'\n').find_map(|line| {
            let mut columns = line.splitn(3, |&byte| byte == b':').skip(1);
            let first = str::from_utf8(columns.next()?).ok()?.split(',').next()?;
            (self.has_v1(first) || (first.is_empty() && self.v1_options.is_none()))
                .then(|| Some(OsStr::from_bytes(columns.next()?).into()))?
        })
    }

    /// Converts a cgroup path that /proc shows to a folder. /proc shows a cgroup outside our namespace as a path that
    /// first climbs, as in `/../..`, and then descends.
    fn folder_as_shown(&self, shown: &Path) -> Option<PathBuf> {
        let mut folder = self.namespace_root.get_or_init(|| self.find_namespace_root()).clone();
        for component in shown.components() {
            match component {
                Component::Normal(name) => folder.push(name),
                Component::ParentDir => (folder != self.root() && folder.pop()).then_some(())?,
                _ => {}
            }
        }
        Some(folder)
    }

    /// Finds the folder at the root of our cgroup namespace. The kernel does not name that folder, but /proc says how
    /// far below it this process is. So we search for our own cgroup and climb that many levels.
    fn find_namespace_root(&self) -> PathBuf {
        let has_us = |folder: &Path| pids_in(folder).contains(&std::process::id());
        let found = || {
            let namespace = id_of("/proc/self/ns/cgroup".as_ref())?;
            (namespace != INITIAL_NAMESPACE_INODE).then_some(())?;
            let depth = self.shown_for("self")?.components().count().checked_sub(1)?;
            let own = search(&self.root(), &has_us)?;
            own.ancestors()
                .nth(depth)
                .filter(|root| root.starts_with(self.root()))
                .map(Path::to_owned)
        };
        found().unwrap_or_else(|| self.root())
    }

    /// Returns the existing folders that a user may mean by `name`, the likeliest first. `name` is tried as a folder,
    /// then as a path that /proc shows here, and then as a path from the true root.
    pub(super) fn folders_named(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
        let device = |path: &Path| path.metadata().ok().map(|folder| folder.dev());
        let by_folder = || {
            (name.is_absolute() && device(name)? == device(&self.mount)?).then_some(())?;
            let id = id_of(name);
            match (&self.opened_root, name.canonicalize().ok()?) {
                (None, real) if real.starts_with(&self.mount) => Some(real),
                _ => search(&self.root(), &|folder| id_of(folder) == id),
            }
        };
        let from_root = self.folder(name.as_os_str().as_bytes());
        [by_folder(), self.folder_as_shown(name), Some(from_root)]
            .into_iter()
            .flatten()
            .filter(move |folder| folder.is_dir() && device(folder) == device(&self.mount))
    }

    pub fn has_v1(&self, controller: &str) -> bool {
        self.v1_options.iter().flatten().any(|option| option == controller)
    }
}

/// Returns the kernel's id for the cgroup at `folder`, which is the folder's inode number.
pub fn id_of(folder: &Path) -> Option<u64> {
    Some(folder.metadata().ok()?.ino())
}

pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = super::entries_of(folder);
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|of| of.path())
}

/// Returns the first cgroup at or below `folder` for which `is_wanted` is true.
pub fn search(folder: &Path, is_wanted: &impl Fn(&Path) -> bool) -> Option<PathBuf> {
    if is_wanted(folder) {
        return Some(folder.to_owned());
    }
    children(folder).find_map(|child| search(&child, is_wanted))
}

/// Returns the processes in the cgroup at `folder`, without those in its descendants.
fn pids_in(folder: &Path) -> Vec<u32> {
    let listing = super::read_text(folder.join("cgroup.procs")).unwrap_or_default();
    listing.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// Returns the processes in the cgroup at `folder` and in all its descendants.
pub fn pids_within(folder: &Path) -> Vec<u32> {
    let below = children(folder).flat_map(|child| pids_within(&child));
    pids_in(folder).into_iter().chain(below).collect()
}
