//! What the model knows of one thread.

use std::sync::Arc;

use super::{Cut, Interval, Kind, Observer, Thread, Wake};
use crate::event::TaskState;
use crate::event::perfweave_events::Throttle;
use crate::format::side_band::Comm;

pub enum State {
    Running {
        cpu: u32,
    },
    Blocked {
        state: TaskState,
        is_in_io: bool,
    },
    Runnable {
        is_woken: bool,
        is_throttled: bool,
    },
    Unknown,
    /// Nothing of it has been seen yet, or it is one that the recording does not follow.
    Unfollowed,
}

pub struct Entry {
    pub thread: Arc<Thread>,
    pub state: State,
    pub since_ns: u64,
    /// While it is runnable, each CPU that it has been queued on, and since when.
    pub queues: Vec<(u64, u32)>,
    pub throttle: Option<Arc<Throttle>>,
    pub early_wake: Option<(u64, Wake)>,
    pub is_bystander: bool,
    pub has_switched: bool,
    /// Set from a switch-in that the kernel did not report until the next that it does.
    pub has_unreported_wait: bool,
}

impl Entry {
    /// Takes the next of `serials`.
    #[cold]
    pub fn new(serials: &mut u64, tid: u32) -> Self {
        *serials += 1;
        let serial = *serials;
        let (comm, prio) = (Comm::default(), 120);
        Self {
            thread: Arc::new(Thread {
                serial,
                pid: None,
                tid,
                comm,
                prio,
                facts: None,
                cgroup: None,
            }),
            state: State::Unfollowed,
            since_ns: 0,
            queues: Vec::new(),
            throttle: None,
            early_wake: None,
            is_bystander: false,
            has_switched: false,
            has_unreported_wait: false,
        }
    }

    #[inline(always)]
    pub fn may_be_queued(&self) -> bool {
        match self.state {
            State::Runnable { .. } => true,
            State::Blocked { .. } => self.early_wake.is_some(),
            _ => false,
        }
    }

    /// The kernel's count at a switch-in, unless it takes in an earlier wait too.
    #[inline(always)]
    pub fn own_count_ns(&self, kernel_wait_ns: Option<u64>) -> Option<u64> {
        kernel_wait_ns.filter(|_| !self.has_unreported_wait)
    }

    #[inline(always)]
    pub fn close(
        &mut self,
        end_ns: u64,
        kind: Kind,
        cut: Option<Cut>,
        observer: &mut impl Observer,
    ) {
        if !matches!(self.state, State::Unfollowed) {
            observer.interval(&Interval {
                thread: &self.thread,
                start_ns: self.since_ns,
                end_ns,
                kind,
                cut,
            });
        }
        self.since_ns = end_ns;
    }

    #[inline(always)]
    pub fn begin(&mut self, state: State, cpu: u32) {
        self.state = state;
        self.queues.clear();
        self.queues.push((self.since_ns, cpu));
    }
}
