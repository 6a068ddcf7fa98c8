//! The paths of cgroups, which the probes know only by id.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::cgroup::{Hierarchy, id_of, search};

const WALK_INTERVAL: Duration = Duration::from_millis(200);
/// Past this many, the set of known cgroups is cleared and each is reported again.
pub const REMEMBERED_CGROUPS: usize = 1 << 13;

pub struct FoundCgroup {
    pub id: u64,
    pub path: Vec<u8>,
    pub folder: PathBuf,
}

pub struct CgroupPaths {
    hierarchy: Option<&'static Hierarchy>,
    known: FxHashSet<u64>,
    last_walk: Option<Instant>,
}

impl CgroupPaths {
    pub fn new(hierarchy: Option<&'static Hierarchy>) -> Self {
        Self { hierarchy, known: FxHashSet::default(), last_walk: None }
    }

    /// Each cgroup will be reported again.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// The cgroup and its ancestors, except those returned before. `tid` is a thread that was
    /// recently in the cgroup or in a descendant.
    pub fn newly_found(&mut self, id: u64, tid: u32) -> Vec<FoundCgroup> {
        let Some(hierarchy) = self.hierarchy.filter(|_| !self.known.contains(&id)) else {
            return Vec::new();
        };
        let has_id = |folder: &Path| id_of(folder) == Some(id);
        let folder = hierarchy
            .folder_of_task(tid)
            .filter(|folder| folder.ancestors().any(has_id))
            .or_else(|| {
                let is_due = self.last_walk.is_none_or(|last| last.elapsed() > WALK_INTERVAL);
                is_due
                    .then(|| self.last_walk = Some(Instant::now()))
                    .and_then(|()| search(&hierarchy.root(), &has_id))
            });
        if self.known.len() > REMEMBERED_CGROUPS {
            self.forget();
        }
        let describe = |folder: &Path| {
            let (path, id) = (hierarchy.path(folder)?, id_of(folder)?);
            self.known.insert(id).then(|| FoundCgroup { id, path, folder: folder.to_owned() })
        };
        folder.iter().flat_map(|folder| folder.ancestors()).filter_map(describe).collect()
    }
}
