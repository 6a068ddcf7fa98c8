//! What explains a wait, beyond who held the CPU. perf has no events for these.

use std::sync::Arc;

use crate::format::side_band::Comm;
use crate::host::cpus::CpuSet;

#[derive(Clone, Debug)]
pub enum Fact {
    Task(Arc<TaskFacts>),
    Cgroup(Arc<CgroupFacts>),
    /// Comes just before the switch-in that ends the wait.
    Throttle(Arc<Throttle>),
    /// Comes at its end.
    Interrupt(Interrupt),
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
