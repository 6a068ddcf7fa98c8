//! What explains a wait, beyond who held the CPU. perf has no events for these.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::format::side_band::Comm;
use crate::host::cgroup_paths::REMEMBERED_CGROUPS;
use crate::host::cpus::CpuSet;

/// Nothing is known of a task's affinity for CPUs from this one up.
pub const AFFINITY_CPUS: u32 = 64 * perfweave_abi::lifecycle::AFFINITY_WORDS as u32;

#[derive(Clone, Debug)]
pub enum Fact {
    Task(Arc<TaskFacts>),
    Cgroup(Arc<CgroupFacts>),
    /// Comes just before the switch-in that ends the wait.
    Throttle(Arc<Throttle>),
    /// Comes at its end.
    Interrupt(Interrupt),
    /// Comes at the start of a file that begins in mid-stream.
    Presence(Presence),
    /// When capture ended, which on a quiet machine is long after its last event.
    End {
        end_ns: u64,
    },
}

#[derive(Debug, PartialEq, Eq)]
pub struct TaskFacts {
    pub tid: u32,
    pub policy: Policy,
    /// In the hierarchy that has the cpu controller.
    pub cgroup_id: u64,
    /// `None` for every CPU.
    pub affinity: Option<CpuSet>,
}

/// `SCHED_*`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy(pub u32);

impl Policy {
    pub const IDLE: Self = Self(5);

    pub fn name(self) -> &'static str {
        ["OTHER", "FIFO", "RR", "BATCH", "?", "IDLE", "DEADLINE", "EXT"]
            .get(self.0 as usize)
            .unwrap_or(&"?")
    }
}

#[derive(Debug)]
pub struct CgroupFacts {
    pub id: u64,
    pub path: Vec<u8>,
    pub quota: Option<Quota>,
}

impl CgroupFacts {
    /// Whether it is the cgroup at `path`, or lies below it.
    #[inline]
    pub fn is_within(&self, path: &[u8]) -> bool {
        let rest = self.path.strip_prefix(path);
        rest.is_some_and(|rest| path == b"/" || rest.first().is_none_or(|&byte| byte == b'/'))
    }
}

/// The cgroups that a stream has described, by id. Nothing says when one is removed, so the oldest
/// are forgotten, though never before the recorder has forgotten them and would describe them again.
#[derive(Clone, Default)]
pub struct Cgroups {
    newer: FxHashMap<u64, Arc<CgroupFacts>>,
    older: FxHashMap<u64, Arc<CgroupFacts>>,
}

impl Cgroups {
    pub fn insert(&mut self, cgroup: Arc<CgroupFacts>) {
        if self.newer.len() > 2 * REMEMBERED_CGROUPS {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(cgroup.id, cgroup);
    }

    pub fn get(&self, id: u64) -> Option<Arc<CgroupFacts>> {
        self.newer.get(&id).or_else(|| self.older.get(&id)).cloned()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub quota_ns: u64,
    pub period_ns: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Throttle {
    pub tid: u32,
    /// The one whose quota ran out, which may be an ancestor of the task's.
    pub cgroup_id: u64,
    pub quota: Quota,
    pub start_ns: u64,
    pub end_ns: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interrupt {
    pub is_soft: bool,
    pub name: Comm,
    pub duration_ns: u64,
}

/// A task is on the event's CPU, or waiting for it, since before the file began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Presence {
    pub tid: u32,
    pub prio: i16,
    pub is_waiting: bool,
}
