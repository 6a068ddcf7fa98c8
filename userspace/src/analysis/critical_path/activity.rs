//! Says what a thread on the critical path was doing, and whether the path leads on to the thread's waker.

use std::sync::Arc;

use crate::events::{Limit, ResourceKind};
use crate::timeline::{Activity, Block, Cause, Interval, Kind, Segment, Thread, Verdict};

/// A shorter wait for a lock or a disk stays on the waiter's own path. Whoever ends such a wait has cost the waiter only
/// the wait, and may be a housekeeping thread whose past explains nothing.
const BRIEF_STALL_NS: u64 = 1_000_000;

fn kind_of(segment: &Segment) -> Option<ResourceKind> {
    segment.resource.as_ref().map(|resource| resource.kind)
}

/// Returns one activity for the whole interval. All time in which the thread lacked a CPU counts as waiting.
#[inline]
pub fn activity_of(interval: &Interval) -> Activity {
    let Some(first) = interval.outline().first() else { return Activity::Waiting };
    match (&interval.kind, &first.cause) {
        // A SCHED_DEADLINE thread that yields is throttled until its next period.
        (_, Cause::Throttled { limit: Limit::Deadline, .. }) => Activity::Asleep,
        (Kind::Delay(_), _) | (_, Cause::Steal) => Activity::Waiting,
        _ if kind_of(first) == Some(ResourceKind::Timer) => Activity::Asleep,
        _ => Activity::of(first),
    }
}

/// Returns whether the thread may have waited for new work, and not for the reply to a call or for a resource.
#[inline]
pub fn may_await_work(block: &Block, segment: &Segment) -> bool {
    match segment.resource {
        Some(_) => block.may_be_for_work && block.verdict != Verdict::Stall,
        None => !block.is_uninterruptible && !matches!(segment.cause, Cause::Sleep),
    }
}

/// Returns the thread whose past decided when this block ended, or `None` if the interval is no such block.
#[inline]
pub fn deciding_waker<'a>(interval: &Interval<'a>) -> Option<&'a Arc<Thread>> {
    let (block, segment) = interval.block()?;
    let Cause::Waker(waker) = &segment.cause else { return None };
    let is_on_lock = block.verdict == Verdict::Stall
        && matches!(kind_of(segment), Some(ResourceKind::Futex | ResourceKind::FileLock));
    let is_brief = interval.span.end - interval.span.start < BRIEF_STALL_NS;
    (!(is_brief && (is_on_lock || block.is_uninterruptible))).then_some(waker)
}
