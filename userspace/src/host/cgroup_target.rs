//! Resolves the argument of `-G` to cgroups of this machine, or to a pattern that selects cgroups in a recording.

use std::fs::File;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::cgroup::{Hierarchy, children, id_of};
use super::container_names::{NameLookup, Names};
use crate::events::cgroup_pattern::{CgroupPattern, spelling};
use crate::text::{Printable, did_you_mean};

/// Calls `visit` with the folder, the path and the names (namespace, pod and container) of each cgroup of the cpu
/// controller. `visit` returns whether to visit that cgroup's children too.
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

/// Returns the folders of the cpu controller's cgroups that match `pattern`. The descendants of a match are left out.
pub fn folders_matching(pattern: &CgroupPattern) -> Vec<PathBuf> {
    let mut found = Vec::new();
    walk(|folder, path, names| {
        let is_match = pattern.matches(path, names);
        found.extend(is_match.then(|| folder.to_owned()));
        !is_match
    });
    found
}

/// Returns a "did you mean" question that offers the cgroups of this machine whose names are nearest to `typed`.
pub fn question(typed: &Path) -> Option<String> {
    let mut spellings = Vec::new();
    walk(|_, path, names| {
        spellings.push(spelling(path, names));
        true
    });
    did_you_mean::question(typed.as_os_str().as_bytes(), spellings)
}

pub struct Cgroup {
    pub hierarchy: &'static Hierarchy,
    pub folder: File,
    pub id: u64,
    /// The cgroup's name as the user typed it.
    pub name: PathBuf,
}

impl Cgroup {
    /// Finds and opens a cgroup. `name` is the cgroup's folder, its path as /proc/PID/cgroup shows it here or on the
    /// host, or a name that no other cgroup has.
    pub fn find(name: &Path) -> Result<Self> {
        let open = |hierarchy, folder: &Path| {
            Some(Self {
                hierarchy,
                id: id_of(folder)?,
                folder: File::open(folder).ok()?,
                name: name.to_owned(),
            })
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

/// Returns the pattern that selects cgroups in a recording for the argument of `-G`.
pub fn pattern(typed: &Path) -> CgroupPattern {
    CgroupPattern::new(typed.as_os_str().as_bytes(), recorded_paths(typed))
}

/// Returns the paths that a recording may have for the cgroup `name`. The cgroup need not exist on this machine.
fn recorded_paths(name: &Path) -> Vec<Vec<u8>> {
    let here = Hierarchy::all().iter().find_map(|of| of.path(&of.folders_named(name).next()?));
    let as_given = Path::new("/").join(name).components().collect::<PathBuf>();
    let as_given = as_given.into_os_string().into_vec();
    // In a cgroup namespace, `/` means the namespace's root, and must not select the whole machine as well.
    match here {
        Some(here) if as_given == b"/" => vec![here],
        here => here.into_iter().chain([as_given]).collect(),
    }
}
