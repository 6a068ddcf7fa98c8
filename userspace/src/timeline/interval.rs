//! Defines what the model tells an observer about a thread: its intervals, its switch-ins and its long waits.

use std::ops::Range;
use std::sync::Arc;

use super::cpu_history::CpuHistories;
use super::crowded_wait::Crowd;
use super::idle_cpu::{self, IdleCpu};
use super::requests::RequestSpan;
use super::segments::{Block, Cut, Segment};
use super::thread::Thread;
use crate::events::ResourceKind;
use crate::events::cpus::CPU_LIMIT;
use crate::events::perfweave_events::TaskFacts;

/// It is quicker to hand over this many segments than to search among them.
const FEW_SEGMENTS: usize = 16;

/// A thread's segments from one of its switches or wake-ups to the next. Reclaim and steal cut a run into several
/// intervals.
pub struct Interval<'a> {
    pub thread: &'a Arc<Thread>,
    pub span: Range<u64>,
    pub kind: Kind<'a>,
    /// The segments, which cover the span exactly and are in order. A delay has any number of segments, and none if it
    /// took no time. Any other interval has one. On a crowded CPU one segment may stand in for many turns, so observers
    /// use [`Self::segments_in`].
    pub(super) segments: &'a [Segment],
    pub cut: Option<Cut>,
    /// The thread's activations that reach into the interval, and perhaps some later ones.
    pub(super) requests: &'a [RequestSpan],
}

pub enum Kind<'a> {
    Run {
        cpu: u32,
        /// Whether the interval is only a piece of a long run, which goes on in the thread's next interval.
        goes_on: bool,
    },
    Block(Block),
    Delay(Delay<'a>),
    Unknown,
}

pub struct Delay<'a> {
    /// Whether a wake-up began the delay. It is false for a thread that was preempted or throttled.
    pub is_woken: bool,
    /// The kind of resource of the thread's last block. The time in the waking state counts toward that kind.
    pub woken_from: Option<ResourceKind>,
    /// When the thread's state changed from waking to waiting.
    pub queued_ns: u64,
    /// The CPU that the thread waited for last.
    pub cpu: u32,
    pub(super) cpus: &'a CpuHistories,
    /// The sums of the delay's turns, if the delay has too many turns to list.
    pub(super) crowd: Option<Box<Crowd>>,
    /// The thread's facts when the delay began, if its affinity has changed since then.
    pub(super) former_facts: Option<Arc<TaskFacts>>,
}

impl<'a> Interval<'a> {
    #[inline(always)]
    pub fn new(
        thread: &'a Arc<Thread>,
        span: Range<u64>,
        kind: Kind<'a>,
        segments: &'a [Segment],
        cut: Option<Cut>,
    ) -> Self {
        Self { thread, span, kind, segments, cut, requests: &[] }
    }

    /// Returns the segments that reach into `window`, in order, and perhaps some that do not. A segment that sums turns
    /// on a crowded CPU sums exactly the turns in the window.
    #[inline(always)]
    pub fn segments_in(&self, window: &Range<u64>) -> &[Segment] {
        match &self.kind {
            Kind::Delay(Delay { crowd: Some(crowd), cpus, .. }) => {
                crowd.segments_in(window, self.segments, cpus)
            }
            _ if self.segments.len() <= FEW_SEGMENTS => self.segments,
            _ => {
                let rest = &self.segments
                    [self.segments.partition_point(|of| of.span.end <= window.start)..];
                &rest[..rest.partition_point(|of| of.span.start < window.end)]
            }
        }
    }

    /// Returns the segments of the whole interval, which add up to the interval's length exactly.
    #[inline(always)]
    pub fn segments(&self) -> &[Segment] {
        self.segments_in(&self.span)
    }

    /// Returns the segments for a picture, in which each segment must be at its true time. The many turns of a crowded
    /// CPU are one segment here, which is marked as summed and has no known cause.
    pub fn outline(&self) -> &'a [Segment] {
        self.segments
    }

    /// Returns the block and its one segment, or `None` if the interval is not a block.
    #[inline(always)]
    pub fn block(&self) -> Option<(&Block, &'a Segment)> {
        match (&self.kind, self.segments) {
            (Kind::Block(block), [segment]) => Some((block, segment)),
            _ => None,
        }
    }

    /// Cuts `part` of the interval wherever the thread took up or left a request, and gives `take` each piece with its
    /// request. An observer that does not ask for [`super::Needs::joins_requests`] gets one piece without a request.
    #[inline]
    pub fn cut_at_requests(
        &self,
        part: Range<u64>,
        mut take: impl FnMut(Range<u64>, Option<&RequestSpan>),
    ) {
        let mut take = |piece: Range<u64>, request| {
            if !piece.is_empty() {
                take(piece, request);
            }
        };
        let mut done_ns = part.start;
        for request in self.requests.iter().take_while(|request| request.span.start < part.end) {
            let [start_ns, end_ns] =
                [request.span.start, request.span.end].map(|ns| ns.clamp(done_ns, part.end));
            take(done_ns..start_ns, None);
            take(start_ns..end_ns, Some(request));
            done_ns = end_ns;
        }
        take(done_ns..part.end, None);
    }

    /// Returns the CPU that the thread ran on or last waited for. Returns `None` for a block, for unknown time, and for
    /// a CPU that the file does not name.
    #[inline(always)]
    pub fn cpu(&self) -> Option<u32> {
        match self.kind {
            Kind::Run { cpu, .. } | Kind::Delay(Delay { cpu, .. }) if cpu < CPU_LIMIT => Some(cpu),
            _ => None,
        }
    }

    /// Returns the part of a delay in which the thread was waiting, or `None` if the interval is not a delay.
    #[inline(always)]
    pub fn wait(&self) -> Option<Range<u64>> {
        let Kind::Delay(delay) = &self.kind else { return None };
        Some(delay.queued_ns..self.span.end)
    }

    /// Returns another CPU that was idle for a quarter of the delay or more. This searches every CPU's history.
    pub fn idle_cpu(&self) -> Option<IdleCpu> {
        let Kind::Delay(delay) = &self.kind else { return None };
        idle_cpu::find(
            delay.cpus,
            self.segments(),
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
    /// The span of the wait, which ends at the present if the thread is still waiting.
    pub wait: Range<u64>,
}
