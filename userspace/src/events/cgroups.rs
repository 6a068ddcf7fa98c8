//! Remembers the cgroups that an event stream has described.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::perfweave_events::CgroupFacts;

/// Once the recorder knows more than this many cgroups, it forgets them all and reports each one again.
pub const REMEMBERED_CGROUPS: usize = 1 << 13;

/// The latest description of each cgroup, keyed by id.
///
/// No event says that a cgroup was removed, so the oldest entries are dropped. The table holds more cgroups than the
/// recorder remembers, so a dropped cgroup is described again before its next use.
#[derive(Clone, Default)]
pub struct Cgroups {
    newer: FxHashMap<u64, Arc<CgroupFacts>>,
    older: FxHashMap<u64, Arc<CgroupFacts>>,
}

impl Cgroups {
    /// Stores a cgroup's description. Returns whether it differs from an earlier description, which is false for a new
    /// cgroup.
    pub fn insert(&mut self, cgroup: Arc<CgroupFacts>) -> bool {
        let is_changed = self.get(cgroup.id).is_some_and(|known| known != cgroup);
        if self.newer.len() > 2 * REMEMBERED_CGROUPS {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(cgroup.id, cgroup);
        is_changed
    }

    pub fn count(&self) -> usize {
        self.newer.len() + self.older.len()
    }

    pub fn get(&self, id: u64) -> Option<Arc<CgroupFacts>> {
        self.newer.get(&id).or_else(|| self.older.get(&id)).cloned()
    }
}
