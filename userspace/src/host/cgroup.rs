//! Finding a cgroup in whichever hierarchy holds it.
//!
//! A container's mount shows only its own part of a hierarchy, and in a cgroup namespace /proc gives
//! paths from there. Recordings have paths from the true root, which is opened by its id.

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
    /// A v1 hierarchy's mount options, among them its controllers. `None` for the unified one.
    pub v1_options: Option<Vec<String>>,
    /// The true root, where the mount is of some part and we may open it.
    opened_root: Option<OwnedFd>,
    namespace_root: OnceLock<PathBuf>,
}

impl Hierarchy {
    /// The unified hierarchy comes first, then that of the cpu controller.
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

    /// The hierarchy in which CPU quotas are set.
    pub fn of_cpu() -> Option<&'static Self> {
        Self::of_controller("cpu")
    }

    pub fn of_controller(name: &str) -> Option<&'static Self> {
        Self::all().iter().rfind(|of| of.v1_options.is_none() || of.has_v1(name))
    }

    /// The highest folder that we can reach.
    pub fn root(&self) -> PathBuf {
        self.opened_root.as_ref().map_or_else(|| self.mount.clone(), sys::descriptor_path)
    }

    /// Whether that is the true root.
    pub fn is_whole(&self) -> bool {
        id_of(&self.root()) == Some(ROOT_ID)
    }

    /// `path` is from the root.
    pub fn folder(&self, path: &[u8]) -> PathBuf {
        self.root().join(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path)))
    }

    /// The reverse of [`Self::folder`].
    pub fn path(&self, folder: &Path) -> Option<Vec<u8>> {
        Some([b"/", folder.strip_prefix(self.root()).ok()?.as_os_str().as_bytes()].concat())
    }

    /// The folder of the cgroup that a thread is in, or `self` for this process.
    pub fn folder_of_task(&self, task: impl std::fmt::Display) -> Option<PathBuf> {
        self.folder_as_shown(&self.shown_for(task)?)
    }

    /// Its line of /proc/PID/cgroup.
    fn shown_for(&self, task: impl std::fmt::Display) -> Option<PathBuf> {
        let listing = std::fs::read(format!("/proc/{task}/cgroup")).ok()?;
        listing.split(|&byte| byte == b'\n').find_map(|line| {
            let mut columns = line.splitn(3, |&byte| byte == b':').skip(1);
            let first = str::from_utf8(columns.next()?).ok()?.split(',').next()?;
            (self.has_v1(first) || (first.is_empty() && self.v1_options.is_none()))
                .then(|| Some(OsStr::from_bytes(columns.next()?).into()))?
        })
    }

    /// /proc shows a cgroup outside our namespace as `/../..` and then down again.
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

    /// Nothing names it, but /proc says how far below it this process is.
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

    /// The folders that a user may mean, the likeliest first: by a folder, by a path as /proc
    /// shows it here, or by one from the true root.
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

/// The kernel's id for a cgroup is its folder's inode number.
pub fn id_of(folder: &Path) -> Option<u64> {
    Some(folder.metadata().ok()?.ino())
}

pub(super) fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = super::entries_of(folder);
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|of| of.path())
}

/// The first cgroup at or below `folder` that `is_wanted`.
pub fn search(folder: &Path, is_wanted: &impl Fn(&Path) -> bool) -> Option<PathBuf> {
    if is_wanted(folder) {
        return Some(folder.to_owned());
    }
    children(folder).find_map(|child| search(&child, is_wanted))
}

/// The processes in the cgroup at `folder` itself.
fn pids_in(folder: &Path) -> Vec<u32> {
    let listing = super::read_text(folder.join("cgroup.procs")).unwrap_or_default();
    listing.lines().filter_map(|pid| pid.parse().ok()).collect()
}

/// The processes in the cgroup at `folder`, and in those below it.
pub fn pids_within(folder: &Path) -> Vec<u32> {
    let below = children(folder).flat_map(|child| pids_within(&child));
    pids_in(folder).into_iter().chain(below).collect()
}
