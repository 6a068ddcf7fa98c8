//! Finding a cgroup in whichever hierarchy holds it.
//!
//! A container's mount shows only its own part of a hierarchy, and in a cgroup namespace /proc gives
//! paths from there. Recordings have paths from the true root, which is opened by its id.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, bail};

use super::cgroup_pattern::{CgroupPattern, spelling};
use super::container_names::{NameLookup, Names};
use crate::nearest;
use crate::sys;
use crate::text::Printable;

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
    fn folders_named(&self, name: &Path) -> impl Iterator<Item = PathBuf> {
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

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> {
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

/// Visits the cpu controller's cgroups, each with its folder, path and names. `visit` says whether to go on
/// below it.
fn walk(mut visit: impl FnMut(&Path, &[u8], [&[u8]; 3]) -> bool) {
    let Some(hierarchy) = Hierarchy::of_cpu() else { return };
    let (mut unvisited, mut lookup) = (vec![hierarchy.root()], NameLookup::under("/"));
    while let Some(folder) = unvisited.pop() {
        let path = hierarchy.path(&folder).unwrap_or_default();
        let Names { namespace, pod, container } = lookup.names_of(&path);
        if visit(&folder, &path, [&namespace, &pod, &container]) {
            unvisited.extend(children(&folder));
        }
    }
}

/// The folders of the cpu controller's cgroups that match, without their descendants.
pub fn folders_matching(pattern: &CgroupPattern) -> Vec<PathBuf> {
    let mut found = Vec::new();
    walk(|folder, path, names| {
        let is_match = pattern.matches(path, names);
        found.extend(is_match.then(|| folder.to_owned()));
        !is_match
    });
    found
}

/// Offers the cgroups of this machine whose names are nearest to one that it lacks.
pub fn question(typed: &Path) -> Option<String> {
    let mut spellings = Vec::new();
    walk(|_, path, names| {
        spellings.push(spelling(path, names));
        true
    });
    nearest::question(typed.as_os_str().as_bytes(), spellings)
}

pub struct Cgroup {
    pub hierarchy: &'static Hierarchy,
    pub folder: File,
    pub id: u64,
}

impl Cgroup {
    /// Takes the cgroup's folder, its path as /proc/PID/cgroup shows it here or on the host, or a name
    /// that only it has.
    pub fn find(name: &Path) -> Result<Self> {
        let open = |hierarchy, folder: &Path| {
            Some(Self { hierarchy, id: id_of(folder)?, folder: File::open(folder).ok()? })
        };
        let by_path = |of: &'static Hierarchy| open(of, &of.folders_named(name).next()?);
        if let Some(cgroup) = Hierarchy::all().iter().find_map(by_path) {
            return Ok(cgroup);
        }
        let (typed, named, name) = (name, folders_matching(&pattern(name)), Printable::path(name));
        if let several @ 2.. = named.len() {
            bail!(
                "{name} names {several} cgroups, and only one can be the target; give -G NAMESPACE/POD, or a path"
            );
        }
        let hint = match Hierarchy::all().iter().any(Hierarchy::is_whole) {
            true => "",
            false => ", or add CAP_DAC_READ_SEARCH to see beyond this container's",
        };
        Hierarchy::of_cpu().zip(named.first()).and_then(|(of, folder)| open(of, folder)).with_context(|| {
            let remedy = question(typed).unwrap_or(format!(
                "give -G a path that /proc/PID/cgroup shows, a folder under /sys/fs/cgroup, or the name of a pod, container or unit{hint}"
            ));
            format!("there is no cgroup {name}; {remedy}")
        })
    }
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

/// What `-G` selects in a recording.
pub fn pattern(typed: &Path) -> CgroupPattern {
    CgroupPattern::new(typed.as_os_str().as_bytes(), recorded_paths(typed))
}

/// What a recording may call the cgroup. It need not exist on this machine.
fn recorded_paths(name: &Path) -> Vec<Vec<u8>> {
    let here = Hierarchy::all().iter().find_map(|of| of.path(&of.folders_named(name).next()?));
    let as_given = Path::new("/").join(name).components().collect::<PathBuf>();
    let as_given = as_given.into_os_string().into_vec();
    // In a namespace, `/` is its root, and must not take in the whole machine too.
    match here {
        Some(here) if as_given == b"/" => vec![here],
        here => here.into_iter().chain([as_given]).collect(),
    }
}
