//! The cgroups that a stream has described, by id.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::perfweave_events::CgroupFacts;

/// Past this many, the set of known cgroups is cleared and each is reported again.
pub const REMEMBERED_CGROUPS: usize = 1 << 13;

/// No event says that a cgroup was removed, so the oldest are dropped. It holds more than the
/// recorder remembers, so one that is dropped is described again before its next use.
#[derive(Clone, Default)]
pub struct Cgroups {
    newer: FxHashMap<u64, Arc<CgroupFacts>>,
    older: FxHashMap<u64, Arc<CgroupFacts>>,
}

impl Cgroups {
    /// Returns whether it changes what was known of the cgroup.
    pub fn insert(&mut self, cgroup: Arc<CgroupFacts>) -> bool {
        let is_changed = self.get(cgroup.id).is_some_and(|known| known != cgroup);
        if self.newer.len() > 2 * REMEMBERED_CGROUPS {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(cgroup.id, cgroup);
        is_changed
    }

    pub fn get(&self, id: u64) -> Option<Arc<CgroupFacts>> {
        self.newer.get(&id).or_else(|| self.older.get(&id)).cloned()
    }
}
