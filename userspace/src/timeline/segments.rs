//! Defines the segments of a thread's life. Each segment has one state and one cause.
//!
//! ```text
//!        switch-out     wake-up      enqueued                 switch-in
//! Running ──┤   Blocked    │  Waking   │        Waiting          ├── Running
//!           │ waker, sleep,│  wakeup   │ task, irq, softirq,     │
//!           │ io; resource │           │ throttled, idle         │
//!                                      └───────── wait ──────────┘
//!                          └─────────────── delay ───────────────┘
//! ```
//!
//! A thread's segments follow each other without a hole from when the model first meets the thread. Time that overlaps
//! a loss, or whose events contradict each other, is `Unknown`.

use std::ops::Range;
use std::sync::Arc;

use serde::{Serialize, Serializer};

use super::resource::{Resource, ResourceDetails};
use super::thread::Thread;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{CgroupFacts, Quota};
use crate::events::{Limit, ResourceKind};

#[derive(Clone, Debug)]
pub struct Segment {
    pub span: Range<u64>,
    pub state: State,
    pub cause: Cause,
    /// The CPU that the thread ran on or waited for, if the file says.
    pub cpu: Option<u32>,
    /// What the thread was blocked on, or whose memory the thread reclaimed, if the file says.
    pub resource: Option<Resource>,
    /// Whether the segment sums many turns on a crowded CPU. The length of such a segment is exact, but its span only
    /// places it somewhere among those turns.
    pub is_summed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Blocked,
    /// The thread has been woken, and is not yet on a run queue. This time is part of a delay, but the kernel still
    /// counts the thread as asleep, and so do the totals of waiting and blocked time.
    Waking,
    /// The thread is on a run queue, or is throttled.
    Waiting,
    Unknown,
}

impl State {
    /// Returns the name under which totals count the state. `Waking` counts as blocked.
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Blocked | Self::Waking => "blocked",
            Self::Waiting => "waiting",
            Self::Unknown => "unknown",
        }
    }
}

/// Why a thread is in its state, with the culprit.
#[derive(Clone, Debug)]
pub enum Cause {
    Running,
    /// The thread was running in the kernel, to free memory for an allocation of its own.
    Reclaim,
    /// The thread was on its CPU, but the hypervisor ran something else there.
    Steal,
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
    /// The thread was blocked until this task woke it.
    Waker(Arc<Thread>),
    /// The thread was blocked until a timer expired.
    Sleep,
    /// The thread was blocked on a device or the network.
    Io {
        waker: Option<Arc<Thread>>,
    },
    Unknown,
}

/// A [`Cause`] without its culprit, as JSON and metrics name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
    Running,
    Reclaim,
    Steal,
    /// This cause and the next two are those of a request's time in which no thread worked on it. No segment has them.
    Queued,
    Call,
    Parked,
    Unknown,
}

impl CauseName {
    pub const COUNT: usize = Self::Unknown as usize + 1;
    pub const ALL: [Self; Self::COUNT] = [
        Self::Task,
        Self::Irq,
        Self::Softirq,
        Self::Throttled,
        Self::Idle,
        Self::Wakeup,
        Self::Waker,
        Self::Sleep,
        Self::Io,
        Self::Running,
        Self::Reclaim,
        Self::Steal,
        Self::Queued,
        Self::Call,
        Self::Parked,
        Self::Unknown,
    ];
    /// The causes that a wait for a CPU can have.
    pub const OF_WAITS: [Self; 6] =
        [Self::Task, Self::Irq, Self::Softirq, Self::Throttled, Self::Idle, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        const NAMES: [&str; CauseName::COUNT] = [
            "task",
            "irq",
            "softirq",
            "throttled",
            "idle",
            "wakeup",
            "waker",
            "sleep",
            "io",
            "running",
            "reclaim",
            "steal",
            "queued",
            "call",
            "parked",
            "unknown",
        ];
        NAMES[self as usize]
    }
}

impl Serialize for CauseName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl Cause {
    #[inline]
    pub fn name(&self) -> CauseName {
        match self {
            Self::Running => CauseName::Running,
            Self::Reclaim => CauseName::Reclaim,
            Self::Steal => CauseName::Steal,
            Self::Task(_) => CauseName::Task,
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

    /// Returns the task that had the CPU, or that ended the block.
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
    #[inline(always)]
    pub fn new(span: Range<u64>, state: State, cause: Cause, cpu: Option<u32>) -> Self {
        Self { span, state, cause, cpu, resource: None, is_summed: false }
    }

    /// Returns the holder of the block's lock if that is known, and otherwise the cause's culprit.
    #[inline]
    pub fn culprit(&self) -> Option<&Arc<Thread>> {
        self.details().and_then(|details| details.holder.as_ref()).or_else(|| self.cause.culprit())
    }

    #[inline]
    pub fn details(&self) -> Option<&ResourceDetails> {
        self.resource.as_ref()?.details.as_deref()
    }

    /// Returns whether the segment is a block that waited for nothing but time to pass. Many runtimes sleep in a timed wait
    /// on a futex or in a poll.
    pub fn is_sleep(&self) -> bool {
        let may_be_for_time = |of: &Resource| {
            matches!(of.kind, ResourceKind::Futex | ResourceKind::Poll) && of.known_wait().is_none()
        };
        self.resource.as_ref().is_some_and(|of| of.kind == ResourceKind::Timer)
            || matches!(self.cause, Cause::Sleep)
                && self.culprit().is_none()
                && self.resource.as_ref().is_none_or(may_be_for_time)
    }

    /// Returns how much of the segment lies in `window`.
    #[inline(always)]
    pub fn within_ns(&self, window: &Range<u64>) -> u64 {
        self.span.end.min(window.end).saturating_sub(self.span.start.max(window.start))
    }
}

/// What is known of a block beyond its segment.
#[derive(Clone, Debug)]
pub struct Block {
    pub verdict: Verdict,
    pub is_uninterruptible: bool,
    /// Whether the thread waited on something that nobody holds: a condition variable, a semaphore, input, a poll or a
    /// child, unless a known lock is built on it.
    pub is_for_event: bool,
    /// Whether this is where a server's thread would wait for work. See [`crate::events::BlockClass::may_be_for_work`].
    pub may_be_for_work: bool,
    /// Whether the block ended in a timeout. If it did, the thread's next block may be the same wait, begun again.
    pub has_timed_out: bool,
    /// How often this wait had timed out before. `first_try_ns` is when the wait was first begun.
    pub retries: u32,
    pub first_try_ns: u64,
    /// Whether the wait had begun before the recording did, so that `first_try_ns` is not its true start.
    pub began_earlier: bool,
    /// The span of the blocks that the verdict applies to. Those blocks take `judged_ns` of the span. They are this
    /// block, and the tries just before it that timed out with the verdict `Sleep`.
    pub judged: Range<u64>,
    pub judged_ns: u64,
}

impl Block {
    /// Returns when the first try began, if this block ends a wait that had timed out and been begun again.
    #[inline]
    pub fn retried_since_ns(&self) -> Option<u64> {
        (self.retries > 0 && !self.has_timed_out).then_some(self.first_try_ns)
    }
}

/// Whether a block held the thread up. `stalls.rs` has the rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Stall,
    /// The thread waited for an event, and the recording shows nothing that was waiting for the thread.
    Idle,
    /// The same holds, and the thread slept until a timeout or in a place where a thread can only wait for work.
    Sleep,
}

/// Why an interval stops short of its true end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cut {
    /// The recording or the thread ended first.
    End,
    /// Events after the interval's end were lost or went unreported.
    BrokenChain,
    /// The interval is still going on, and the observer will get it again when it has ended.
    Present,
}
