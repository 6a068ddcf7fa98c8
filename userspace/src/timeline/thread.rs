//! Defines a thread as the reports name it.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{CgroupFacts, TaskFacts};

/// A thread as it was at some moment.
#[derive(Clone, Debug)]
pub struct Thread {
    /// A number that tells this thread from others that have had the same tid. The number is the same in every pass
    /// over a file.
    pub serial: u64,
    /// The id of the thread's process, which is `None` until an event gives it.
    pub pid: Option<u32>,
    pub tid: u32,
    pub comm: Comm,
    /// The priority as the kernel numbers it: 0 to 99 for real time, and 120 plus the nice value otherwise.
    pub prio: i16,
    pub facts: Option<Arc<TaskFacts>>,
    pub cgroup: Option<Arc<CgroupFacts>>,
    /// A hash of the thread's name, priority, policy and cgroup. Totals use the hash to keep apart the time before and
    /// after one of those changes.
    pub digest: u64,
    /// Whether this value stands for several tasks that took turns on a crowded CPU. Such a value has no tid, and its
    /// pid, name and cgroup are set only if all of those tasks share them.
    pub is_several: bool,
}

impl Thread {
    /// Returns a thread that has only what a sample gives: the ids and the name.
    pub fn of_sample(TaskId { pid, tid }: TaskId, comm: Comm) -> Self {
        Self {
            serial: 0,
            pid: Some(pid),
            tid,
            comm,
            prio: 0,
            facts: None,
            cgroup: None,
            digest: 0,
            is_several: false,
        }
    }

    /// Returns the tid, or `None` if this value stands for several tasks.
    pub fn single_tid(&self) -> Option<u32> {
        (!self.is_several).then_some(self.tid)
    }

    pub(super) fn renew_digest(&mut self) {
        let facts = self.facts.as_ref().map(|facts| (facts.policy, facts.cgroup_id));
        self.digest = FxBuildHasher.hash_one((self.comm, self.prio, facts));
    }
}
