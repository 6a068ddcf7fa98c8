//! Finds the paths of cgroups, which the probes know only by id.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::cgroup::{Hierarchy, children, id_of};
use crate::events::REMEMBERED_CGROUPS;

const WALK_INTERVAL: Duration = Duration::from_millis(200);

pub struct FoundCgroup {
    pub id: u64,
    pub path: Vec<u8>,
    pub folder: PathBuf,
}

pub struct CgroupPaths {
    hierarchy: Option<&'static Hierarchy>,
    known: FxHashSet<u64>,
    /// The folders of cgroups that are not yet in `known`, keyed by id. They come from walks of the hierarchy and from
    /// the probes' announcements of new cgroups.
    unmet: FxHashMap<u64, PathBuf>,
    last_walk: Option<Instant>,
}

impl CgroupPaths {
    pub fn new(hierarchy: Option<&'static Hierarchy>) -> Self {
        Self {
            hierarchy,
            known: FxHashSet::default(),
            unmet: FxHashMap::default(),
            last_walk: None,
        }
    }

    /// Forgets which cgroups have been reported, so that [`Self::newly_found`] returns each of them again.
    pub fn forget(&mut self) {
        self.known.clear();
    }

    /// Remembers a cgroup that has just been created. `path` starts from the hierarchy's true root.
    pub fn note_made(&mut self, id: u64, path: &[u8]) {
        if self.unmet.len() > REMEMBERED_CGROUPS {
            self.unmet.clear();
        }
        self.unmet.extend(
            self.hierarchy
                .filter(|hierarchy| hierarchy.is_whole())
                .map(|hierarchy| (id, hierarchy.folder(path))),
        );
    }

    /// Walks the whole hierarchy to fill `unmet`, unless the last walk was recent. A single walk finds all the cgroups
    /// whose tasks have gone, however many there are.
    fn walk_if_due(&mut self, hierarchy: &Hierarchy) {
        if self.last_walk.is_some_and(|last| last.elapsed() < WALK_INTERVAL) {
            return;
        }
        let mut folders = vec![hierarchy.root()];
        while let Some(folder) = folders.pop() {
            folders.extend(children(&folder));
            self.unmet.extend(
                id_of(&folder).filter(|id| !self.known.contains(id)).map(|id| (id, folder)),
            );
        }
        self.last_walk = Some(Instant::now());
    }

    /// Returns the cgroup `id` and its ancestors, except those that an earlier call returned. `tid` is a thread that
    /// was recently in the cgroup or in a descendant.
    pub fn newly_found(&mut self, id: u64, tid: u32) -> Vec<FoundCgroup> {
        let Some(hierarchy) = self.hierarchy.filter(|_| !self.known.contains(&id)) else {
            return Vec::new();
        };
        let by_task = || {
            hierarchy
                .folder_of_task(tid)?
                .ancestors()
                .find(|folder| id_of(folder) == Some(id))
                .map(Path::to_owned)
        };
        let own_folder = self.unmet.remove(&id).or_else(by_task).or_else(|| {
            self.walk_if_due(hierarchy);
            self.unmet.remove(&id)
        });
        if self.known.len() > REMEMBERED_CGROUPS {
            self.forget();
        }
        let describe = |(depth, folder): (usize, &Path)| {
            // The cgroup's own folder may be gone by now, so its id is not read from the folder.
            let (path, id) =
                (hierarchy.path(folder)?, if depth == 0 { id } else { id_of(folder)? });
            self.known.insert(id).then(|| FoundCgroup { id, path, folder: folder.to_owned() })
        };
        own_folder
            .iter()
            .flat_map(|folder| folder.ancestors().enumerate())
            .filter_map(describe)
            .collect()
    }
}
