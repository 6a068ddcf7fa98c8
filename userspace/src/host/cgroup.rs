//! Finding a cgroup in whichever hierarchy holds it.

use std::ffi::OsStr;
use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use crate::text::Printable;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hierarchy {
    pub mount: PathBuf,
    /// A v1 hierarchy's mount options, among them its controllers. `None` for the unified one.
    pub v1_options: Option<Vec<String>>,
}

impl Hierarchy {
    /// The unified hierarchy comes first, then that of the cpu controller.
    pub fn all() -> Vec<Self> {
        let parse = |line: &str| {
            let [_, mount, kind, options] = *line.split(' ').collect::<Vec<_>>().first_chunk()?;
            let v1_options =
                (kind == "cgroup").then(|| options.split(',').map(str::to_owned).collect());
            kind.starts_with("cgroup")
                .then(|| Self { mount: mount.replace(r"\040", " ").into(), v1_options })
        };
        let mounts = super::read_text("/proc/self/mounts").unwrap_or_default();
        let mut all: Vec<_> = mounts.lines().filter_map(parse).collect();
        all.sort_by_key(|hierarchy| (hierarchy.v1_options.is_some(), !hierarchy.has_v1("cpu")));
        all
    }

    /// The hierarchy in which CPU quotas are set.
    pub fn of_cpu() -> Option<Self> {
        Self::all()
            .into_iter()
            .rfind(|hierarchy| hierarchy.v1_options.is_none() || hierarchy.has_v1("cpu"))
    }

    /// `path` is from the hierarchy's root.
    pub fn has(&self, path: &[u8]) -> bool {
        self.mount.join(OsStr::from_bytes(path.strip_prefix(b"/").unwrap_or(path))).is_dir()
    }

    pub fn has_v1(&self, controller: &str) -> bool {
        self.v1_options.iter().flatten().any(|option| option == controller)
    }
}

pub struct Cgroup {
    pub hierarchy: Hierarchy,
    pub folder: File,
    /// The kernel's id for it, which is its folder's inode number.
    pub id: u64,
}

impl Cgroup {
    /// Takes the cgroup's folder, or its path as /proc/PID/cgroup shows it.
    pub fn find(path: &Path) -> Result<Self> {
        let hierarchies = Hierarchy::all();
        let relative = path.strip_prefix("/").unwrap_or(path);
        let open = |folder: PathBuf| {
            let metadata = folder.metadata().ok().filter(|metadata| metadata.is_dir())?;
            let is_same_device = |hierarchy: &&Hierarchy| {
                hierarchy.mount.metadata().is_ok_and(|root| root.dev() == metadata.dev())
            };
            let hierarchy = hierarchies.iter().find(is_same_device)?.clone();
            Some(Self { hierarchy, folder: File::open(folder).ok()?, id: metadata.ino() })
        };
        let mounted = hierarchies.iter().map(|hierarchy| hierarchy.mount.join(relative));
        let whole = path.is_absolute().then(|| path.to_owned());
        match whole.into_iter().chain(mounted).find_map(open) {
            Some(cgroup) => Ok(cgroup),
            None => bail!(
                "there is no cgroup {}; give -G a path that /proc/PID/cgroup shows, or a folder under /sys/fs/cgroup",
                Printable::path(path)
            ),
        }
    }
}

/// A cgroup's folder or path as a recording has it: from the root of its hierarchy.
pub fn path_in_hierarchy(path: &Path) -> Vec<u8> {
    let real = path.canonicalize().ok().filter(|_| path.is_absolute());
    let inside = |hierarchy: Hierarchy| real.as_ref()?.strip_prefix(hierarchy.mount).ok();
    let relative = Hierarchy::all().into_iter().find_map(inside).unwrap_or(path);
    Path::new("/").join(relative).components().collect::<PathBuf>().into_os_string().into_vec()
}
