//! What the model says of one thread at a time: its intervals, its switch-ins and its long waits.

use std::ops::Range;
use std::sync::Arc;

use super::cpu_history::CpuHistories;
use super::idle_cpu::{self, IdleCpu};
use super::segments::{Block, Cut, Segment, Thread};
use crate::events::cpus::CPU_LIMIT;
use crate::events::perfweave_events::TaskFacts;
use crate::events::{Ending, ResourceKind};

/// A thread's segments from one of its switches or wake-ups to the next. Reclaim and steal cut a run into
/// several.
pub struct Interval<'a> {
    pub thread: &'a Arc<Thread>,
    pub span: Range<u64>,
    pub kind: Kind<'a>,
    /// They cover the span exactly, in order. A delay has any number, and none if it took no time.
    /// Any other interval has one.
    pub segments: &'a [Segment],
    pub cut: Option<Cut>,
}

pub enum Kind<'a> {
    Run { cpu: u32 },
    Block(Block),
    Delay(Delay<'a>),
    Unknown,
}

pub struct Delay<'a> {
    /// False for a thread that was preempted or throttled.
    pub is_woken: bool,
    /// The kind of its last block, which its time in the waking state counts for.
    pub woken_from: Option<ResourceKind>,
    /// When its state changed from waking to waiting.
    pub queued_ns: u64,
    /// The CPU that it waited for last.
    pub cpu: u32,
    pub(super) cpus: &'a CpuHistories,
    /// The thread's as the delay began, if its affinity has changed since.
    pub(super) former_facts: Option<Arc<TaskFacts>>,
}

impl Interval<'_> {
    /// `None` for time on no CPU, or on one that the file does not name.
    #[inline(always)]
    pub fn cpu(&self) -> Option<u32> {
        match self.kind {
            Kind::Run { cpu } | Kind::Delay(Delay { cpu, .. }) if cpu < CPU_LIMIT => Some(cpu),
            _ => None,
        }
    }

    /// The part of a delay in which the thread was waiting.
    #[inline(always)]
    pub fn wait(&self) -> Option<Range<u64>> {
        let Kind::Delay(delay) = &self.kind else { return None };
        Some(delay.queued_ns..self.span.end)
    }

    /// Another CPU that was idle for a quarter of the delay or more. It searches every CPU's history.
    pub fn idle_cpu(&self) -> Option<IdleCpu> {
        let Kind::Delay(delay) = &self.kind else { return None };
        idle_cpu::find(
            delay.cpus,
            self.segments,
            [delay.former_facts.as_ref(), self.thread.facts.as_ref()],
        )
    }
}

pub struct SwitchIn<'a> {
    pub thread: &'a Arc<Thread>,
    pub cpu: u32,
    pub time_ns: u64,
    /// The kernel's own count of the wait, where the recording has it.
    pub kernel_wait_ns: Option<u64>,
}

#[derive(Clone)]
pub struct LongWait {
    pub thread: Arc<Thread>,
    pub cpu: u32,
    /// When the delay began, which may be a little before the wait.
    pub since_ns: u64,
    /// Ends at the present if the thread is still waiting.
    pub wait: Range<u64>,
}

/// A span of one thread's time that `--request` marked.
#[derive(Clone)]
pub struct Request {
    pub thread: Arc<Thread>,
    /// Ends at the present if the request goes on.
    pub span: Range<u64>,
    /// Where it began.
    pub cpu: u32,
    /// Empty if there is none.
    pub label: Arc<[u8]>,
    pub ending: Ending,
    /// Whether scheduler events were lost meanwhile.
    pub overlaps_loss: bool,
}

impl Request {
    #[inline]
    pub fn duration_ns(&self) -> u64 {
        self.span.end - self.span.start
    }
}
