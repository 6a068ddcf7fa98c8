//! What the model knows of one thread between two of its events.

use std::sync::Arc;

use super::segments::Thread;
use crate::event::perfweave_events::Throttle;
use crate::event::{Context, TaskState};
use crate::format::side_band::Comm;

/// The thread's state as its last event left it.
#[derive(Clone, Copy)]
pub enum Status {
    Running {
        cpu: u32,
    },
    Blocked(Sleep),
    Runnable {
        is_woken: bool,
        is_throttled: bool,
    },
    Unknown,
    /// It has had no switch or wake-up yet, or `--only-target` drops its events.
    Unfollowed,
}

/// How a thread went to sleep.
#[derive(Clone, Copy)]
pub struct Sleep {
    pub state: TaskState,
    pub is_in_io: bool,
}

pub struct Wakeup {
    pub context: Context,
    /// Present only if a task did the waking itself.
    pub waker: Option<Arc<Thread>>,
}

pub struct Entry {
    pub thread: Arc<Thread>,
    pub status: Status,
    pub since_ns: u64,
    /// While it is runnable, each CPU that it has been queued on, and since when.
    pub queues: Vec<(u64, u32)>,
    pub throttle: Option<Arc<Throttle>>,
    /// A wake-up that came while it was still on its CPU, and when.
    pub early_wakeup: Option<(u64, Wakeup)>,
    pub is_bystander: bool,
    pub has_switched: bool,
    /// Set from a switch-in that the kernel did not report until the next that it does.
    pub has_unreported_wait: bool,
}

impl Entry {
    #[cold]
    pub fn new(serial: u64, tid: u32) -> Self {
        let (pid, comm, facts, cgroup) = <(_, Comm, _, _)>::default();
        Self {
            thread: Arc::new(Thread { serial, pid, tid, comm, prio: 120, facts, cgroup }),
            status: Status::Unfollowed,
            since_ns: 0,
            queues: Vec::new(),
            throttle: None,
            early_wakeup: None,
            is_bystander: false,
            has_switched: false,
            has_unreported_wait: false,
        }
    }

    #[inline(always)]
    pub fn is_running_on(&self, cpu: u32) -> bool {
        matches!(self.status, Status::Running { cpu: on } if on == cpu)
    }

    #[inline(always)]
    pub fn may_be_queued(&self) -> bool {
        match self.status {
            Status::Runnable { .. } => true,
            Status::Blocked(_) => self.early_wakeup.is_some(),
            _ => false,
        }
    }

    /// The kernel's count at a switch-in, unless it includes an earlier wait.
    #[inline(always)]
    pub fn own_count_ns(&self, kernel_wait_ns: Option<u64>) -> Option<u64> {
        kernel_wait_ns.filter(|_| !self.has_unreported_wait)
    }

    #[inline(always)]
    pub fn begin(&mut self, status: Status, cpu: u32) {
        self.status = status;
        self.queues.clear();
        self.queues.push((self.since_ns, cpu));
    }
}
