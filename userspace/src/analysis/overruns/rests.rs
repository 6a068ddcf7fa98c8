//! Reduces a thread's intervals to its rests, which are the blocks in which it may have waited for its next period.

use std::ops::Range;

use crate::events::{FIRST_FAIR_PRIO, Limit, ResourceKind};
use crate::timeline::{Block, Cause, Interval, Kind, Segment, Thread, Verdict};

/// A SCHED_DEADLINE thread that is throttled with less than its budget divided by this left has not yielded.
const SPENT_BUDGET_DIVISOR: u64 = 16;

/// Where a thread rests, and what wakes it there. A thread's period has one source.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Source {
    pub place: Option<ResourceKind>,
    pub is_timer: bool,
}

/// What a thread did between two rests.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub ran_ns: u64,
    pub unknown_ns: u64,

    /// The length and the end of the longest interval in which the thread did not run.
    pub hold_up: (u64, u64),
    /// The longest block in which the thread may have had nothing to do.
    pub idle_ns: u64,
    /// The time in rests that were like the usual ones and ended off the grid.
    pub resting_ns: u64,
}

impl Work {
    pub fn add(&mut self, later: &Self) {
        self.ran_ns += later.ran_ns;
        self.unknown_ns += later.unknown_ns;
        self.hold_up = self.hold_up.max(later.hold_up);
        self.idle_ns = self.idle_ns.max(later.idle_ns);
    }
}

#[derive(Clone)]
pub struct Rest {
    pub span: Range<u64>,
    pub source: Source,
    /// How long the thread then waited for a CPU.
    pub delay_ns: u64,
    /// Whether the rest is a plain sleep in the same call as the thread's last block.
    pub is_same_sleep: bool,
    pub work_before: Work,
    /// When the thread was last woken in the same place by something else, as an event loop is by its sockets.
    pub other_wakeup_ns: u64,
}

impl Rest {
    pub fn length_ns(&self) -> u64 {
        self.span.end - self.span.start
    }
}

#[derive(Default)]
pub struct RestPicker {
    work: Work,
    /// How long the thread has run since its last rest, or since it last used up its budget.
    spent_ns: u64,
    /// The place and the end of the thread's last idle block that no timer ended.
    other_wakeup: (Option<ResourceKind>, u64),
    /// When the thread's last idle block ended, if a timer ended it.
    pub timer_ns: Option<u64>,
    /// The [`Rest::is_same_sleep`] of the block that the thread is in, which only its switch shows.
    pub is_same_sleep: bool,
}

pub fn is_real_time(thread: &Thread) -> bool {
    thread.prio < FIRST_FAIR_PRIO && thread.facts.as_ref().is_none_or(|facts| facts.is_real_time())
}

/// Returns whether the thread may have had nothing to do. Without kinds, every block that a task ends is called a stall.
#[inline]
fn may_be_idle(block: &Block, segment: &Segment) -> bool {
    if segment.resource.is_some() {
        block.verdict != Verdict::Stall
    } else {
        !block.is_uninterruptible
    }
}

/// Returns the source of a block that may be a rest, and when the thread's work was due. `timer_ns` gives the
/// [`RestPicker::timer_ns`] of a tid.
///
/// Steady load wakes a server on a grid too. So a thread without a real-time policy must be woken by a timer, by a device
/// that it reads, or by a thread of its own process that passes a timer on.
#[inline]
pub fn source_of(
    interval: &Interval,
    timer_ns: impl Fn(u32) -> Option<u64>,
) -> Option<(Source, u64)> {
    let (block, segment) =
        interval.block().filter(|(block, segment)| may_be_idle(block, segment))?;
    let (thread, place) =
        (interval.thread, segment.resource.as_ref().map(|resource| resource.kind));
    let is_timer = place == Some(ResourceKind::Timer) || matches!(segment.cause, Cause::Sleep);
    let passed_on_ns = match &segment.cause {
        Cause::Waker(waker) if waker.pid == thread.pid => timer_ns(waker.tid),
        _ => None,
    };
    let may_be_rest = match (place, &segment.cause) {
        (Some(ResourceKind::Socket | ResourceKind::Child), _) => false,
        _ if is_timer || is_real_time(thread) => true,
        (Some(ResourceKind::Other), Cause::Io { .. }) => block.is_for_event,
        _ => passed_on_ns.is_some(),
    };
    // The kernel's real-time threads have names such as `irq/9-acpi`, and sleep in no system call.
    let is_kernels = || !block.is_for_event && thread.comm.bytes().contains(&b'/');
    let is_elsewhere = matches!(place, None | Some(ResourceKind::Other));
    let due_ns =
        passed_on_ns.filter(|due_ns| interval.span.contains(due_ns)).unwrap_or(interval.span.end);
    (may_be_rest && interval.cut.is_none() && !(is_elsewhere && is_kernels()))
        .then_some((Source { place, is_timer }, due_ns))
}

impl RestPicker {
    /// Takes the thread's next interval, with what [`source_of`] says of it.
    #[inline]
    pub fn add(&mut self, interval: &Interval, source: Option<(Source, u64)>) -> Option<Rest> {
        let Range { start, end } = interval.span;

        let rest = match (&interval.kind, source) {
            (Kind::Run { .. }, _) => {
                self.work.ran_ns += end - start;
                self.spent_ns += end - start;
                return None;
            }
            (Kind::Unknown, _) => {
                self.work.unknown_ns += end - start;
                return None;
            }
            (Kind::Delay(_), _) if interval.thread.prio < 0 => self.rest_after_yield(interval),
            (_, Some((source, due_ns))) => Some(self.rest(start..due_ns, source, interval.thread)),
            _ => None,
        };
        let held_since_ns = rest.as_ref().map_or(start, |rest| rest.span.end);
        self.work.hold_up = self.work.hold_up.max((end - held_since_ns, end));
        if let Some((_, segment)) = interval.block().filter(|(block, of)| may_be_idle(block, of)) {
            self.timer_ns = source.filter(|(source, _)| source.is_timer).map(|_| end);

            if rest.is_none() {
                self.work.idle_ns = self.work.idle_ns.max(end - start);
                self.other_wakeup = (segment.resource.as_ref().map(|resource| resource.kind), end);
            }
        }
        rest
    }

    fn rest(&mut self, span: Range<u64>, source: Source, thread: &Thread) -> Rest {
        let (place, woken_ns) = self.other_wakeup;
        let is_same_place = place == source.place && (place.is_some() || !is_real_time(thread));
        let other_wakeup_ns = if is_same_place { woken_ns } else { 0 };
        self.spent_ns = 0;
        Rest {
            span,
            source,
            delay_ns: 0,
            is_same_sleep: self.is_same_sleep,
            work_before: std::mem::take(&mut self.work),
            other_wakeup_ns,
        }
    }

    /// A SCHED_DEADLINE thread can rest by yielding, after which it is throttled until its next period.
    fn rest_after_yield(&mut self, delay: &Interval) -> Option<Rest> {
        let (span, budget_ns) = delay.outline().iter().find_map(|segment| match segment.cause {
            Cause::Throttled { limit: Limit::Deadline, quota: Some(quota), .. } => {
                Some((segment.span.clone(), quota.quota_ns))
            }
            _ => None,
        })?;
        let has_yielded = self.spent_ns < budget_ns - budget_ns / SPENT_BUDGET_DIVISOR;
        // The kernel takes what a thread has overdrawn from its next budget.
        self.spent_ns = self.spent_ns.saturating_sub(budget_ns).checked_rem(budget_ns)?;
        has_yielded.then(|| self.rest(span, Source { place: None, is_timer: true }, delay.thread))
    }
}
