//! The paths and quotas of cgroups, which the probes know only by id.

use std::path::Path;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use super::cgroup::{Hierarchy, id_of, search};
use super::read_text;

const WALK_INTERVAL: Duration = Duration::from_millis(200);
/// Past this many, the set of known cgroups is cleared and each is reported again.
pub const REMEMBERED_CGROUPS: usize = 1 << 13;

pub struct FoundCgroup {
    pub id: u64,
    pub path: Vec<u8>,
    pub quota_and_period_ns: Option<(u64, u64)>,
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
            self.known.insert(id).then(|| FoundCgroup {
                id,
                path,
                quota_and_period_ns: quota_of(folder),
            })
        };
        folder.iter().flat_map(|folder| folder.ancestors()).filter_map(describe).collect()
    }
}

fn quota_of(folder: &Path) -> Option<(u64, u64)> {
    let read = |name| read_text(folder.join(name));
    let both = read("cpu.max").or_else(|| {
        Some(format!("{} {}", read("cpu.cfs_quota_us")?, read("cpu.cfs_period_us")?))
    })?;
    let (quota_us, period_us) = both.split_once(' ')?;
    Some((quota_us.parse::<u64>().ok()? * 1000, period_us.parse::<u64>().ok()? * 1000))
}
