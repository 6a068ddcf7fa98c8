//! A thread's life as segments, each with one state and one cause.
//!
//! ```text
//!        switch-out     wake-up      enqueued                 switch-in
//! Running ──┤   Blocked    │  Waking   │        Waiting          ├── Running
//!           │ waker, sleep,│  wakeup   │ task, irq, softirq,     │
//!           │ io           │           │ throttled, idle         │
//!                                      └───────── wait ──────────┘
//!                          └─────────────── delay ───────────────┘
//! ```
//!
//! A thread's segments follow each other without a hole from when it is first met. Time that
//! overlaps a loss, or whose events contradict each other, is `Unknown`.

use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use serde::Serialize;

use crate::event::Limit;
use crate::event::perfweave_events::{CgroupFacts, Quota, TaskFacts};
use crate::format::side_band::Comm;

/// A thread as it was at some moment.
#[derive(Clone, Debug)]
pub struct Thread {
    /// Tells it from others that have had its tid. It is the same in every pass over a file.
    pub serial: u64,
    /// `None` until an event gives it.
    pub pid: Option<u32>,
    pub tid: u32,
    pub comm: Comm,
    /// The kernel's: 0 to 99 for real time, and 120 plus the nice value otherwise.
    pub prio: i16,
    pub facts: Option<Arc<TaskFacts>>,
    pub cgroup: Option<Arc<CgroupFacts>>,
    /// Of its name, priority, policy and cgroup, so that totals can keep each of its states apart.
    pub digest: u64,
}

impl Thread {
    pub(super) fn renew_digest(&mut self) {
        let facts = self.facts.as_ref().map(|facts| (facts.policy, facts.cgroup_id));
        self.digest = FxBuildHasher.hash_one((self.comm, self.prio, facts));
    }
}

#[derive(Clone, Debug)]
pub struct Segment {
    pub span: Range<u64>,
    pub state: State,
    pub cause: Cause,
    /// The CPU that the thread ran on or waited for, if the file says.
    pub cpu: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Blocked,
    /// Woken, and not yet on a run queue. It is part of a delay, but the kernel still counts the
    /// thread as asleep, and so do totals of waiting and blocked time.
    Waking,
    /// On a run queue, or throttled.
    Waiting,
    Unknown,
}

/// Why a thread is in its state, with the culprit.
#[derive(Clone, Debug)]
pub enum Cause {
    Running,
    /// This task had the CPU.
    Task(Arc<Thread>),
    Interrupt {
        is_soft: bool,
        name: Comm,
    },
    Throttled {
        limit: Limit,
        cgroup: Option<Arc<CgroupFacts>>,
        quota: Option<Quota>,
    },
    /// The CPU was idle, and had yet to wake.
    Idle,
    Wakeup,
    /// Blocked until this task woke it.
    Waker(Arc<Thread>),
    /// Blocked until a timer.
    Sleep,
    /// Blocked for a device or the network.
    Io {
        waker: Option<Arc<Thread>>,
    },
    Unknown,
}

/// A [`Cause`] without its culprit, as JSON and metrics name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CauseName {
    Task,
    Irq,
    Softirq,
    Throttled,
    Idle,
    Wakeup,
    Waker,
    Sleep,
    Io,
    Unknown,
}

impl CauseName {
    pub const COUNT: usize = Self::Unknown as usize + 1;
    /// Those that a wait can have, with their labels in metrics.
    pub const OF_WAITS: [(Self, &str); 6] = [
        (Self::Task, "task"),
        (Self::Irq, "irq"),
        (Self::Softirq, "softirq"),
        (Self::Throttled, "throttled"),
        (Self::Idle, "idle"),
        (Self::Unknown, "unknown"),
    ];
}

impl Cause {
    #[inline]
    pub fn name(&self) -> CauseName {
        match self {
            // `explain` shows a waker's own run as a task's.
            Self::Running | Self::Task(_) => CauseName::Task,
            Self::Interrupt { is_soft: false, .. } => CauseName::Irq,
            Self::Interrupt { is_soft: true, .. } => CauseName::Softirq,
            Self::Throttled { .. } => CauseName::Throttled,
            Self::Idle => CauseName::Idle,
            Self::Wakeup => CauseName::Wakeup,
            Self::Waker(_) => CauseName::Waker,
            Self::Sleep => CauseName::Sleep,
            Self::Io { .. } => CauseName::Io,
            Self::Unknown => CauseName::Unknown,
        }
    }

    /// The task that had the CPU, or that ended the block.
    pub fn culprit(&self) -> Option<&Arc<Thread>> {
        match self {
            Self::Task(thread) | Self::Waker(thread) | Self::Io { waker: Some(thread) } => {
                Some(thread)
            }
            _ => None,
        }
    }
}

impl Segment {
    /// How much of it lies in `window`.
    #[inline(always)]
    pub fn within_ns(&self, window: &Range<u64>) -> u64 {
        self.span.end.min(window.end).saturating_sub(self.span.start.max(window.start))
    }
}

/// What is known of a block beyond its cause. What it was blocked on belongs here too.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    /// Whether a task or a device held the thread up. A sleep on a timer is what the thread asked
    /// for, and an idle kernel worker has nothing to do.
    pub is_stall: bool,
    pub is_uninterruptible: bool,
}

/// Why an interval stops short of its true end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The recording or the thread ended first.
    End,
    /// Events were lost or went unreported from there on.
    BrokenChain,
}
