//! Says what a thread on the critical path was doing, and whether the path leads on to the thread's waker.

use std::sync::Arc;

use crate::events::{Limit, ResourceKind};
use crate::timeline::{Cause, Interval, Kind, Thread, Verdict};

/// A shorter wait for a lock or a disk stays on the waiter's own path. Whoever ends such a wait has cost the waiter only
/// the wait, and may be a housekeeping thread whose past explains nothing.
const BRIEF_STALL_NS: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// The thread waited for a CPU, or was throttled.
    Waiting,
    Disk,
    Memory,
    Lock,
    /// The thread slept until a timer expired.
    Sleep,
    /// The thread waited for a program outside the command, to reply to a call or to take what the thread wrote.
    Peer,
    /// The thread waited for something outside the command, which may have been new work.
    Input,
    Unknown,
}

impl Activity {
    pub const ALL: [Self; 9] = [
        Self::Running,
        Self::Waiting,
        Self::Disk,
        Self::Memory,
        Self::Lock,
        Self::Sleep,
        Self::Peer,
        Self::Input,
        Self::Unknown,
    ];

    #[inline]
    pub(super) fn of(interval: &Interval) -> Self {
        let Some((block, segment)) = interval.block() else {
            return match (&interval.kind, interval.outline().first().map(|first| &first.cause)) {
                // A SCHED_DEADLINE thread that yields is throttled until its next period.
                (_, Some(Cause::Throttled { limit: Limit::Deadline, .. })) => Self::Sleep,
                (Kind::Delay(_), _) | (_, Some(Cause::Steal)) => Self::Waiting,
                (_, Some(Cause::Reclaim)) => Self::Memory,
                (Kind::Run { .. }, _) => Self::Running,
                _ => Self::Unknown,
            };
        };
        let is_stall = block.verdict == Verdict::Stall;
        match (segment.resource.as_ref().map(|resource| resource.kind), &segment.cause) {
            (Some(ResourceKind::Disk | ResourceKind::PageFault), _) => Self::Disk,
            (Some(ResourceKind::Reclaim), _) => Self::Memory,
            (Some(ResourceKind::Timer), _) => Self::Sleep,
            (Some(ResourceKind::Futex | ResourceKind::FileLock | ResourceKind::KernelLock), _)
                if is_stall =>
            {
                Self::Lock
            }
            (Some(ResourceKind::Socket | ResourceKind::Pipe | ResourceKind::Poll), _) => {
                if is_stall { Self::Peer } else { Self::Input }
            }
            (_, Cause::Sleep) => Self::Sleep,
            (None, Cause::Io { .. }) if block.is_uninterruptible => Self::Disk,
            (None, Cause::Unknown) => Self::Unknown,
            _ if block.is_uninterruptible => Self::Unknown,
            _ => Self::Input,
        }
    }
}

/// Returns the thread whose past decided when this block ended, or `None` if the interval is no such block.
#[inline]
pub fn deciding_waker<'a>(interval: &Interval<'a>, activity: Activity) -> Option<&'a Arc<Thread>> {
    let (block, segment) = interval.block()?;
    let Cause::Waker(waker) = &segment.cause else { return None };
    let is_stall = activity == Activity::Lock || block.is_uninterruptible;
    (!is_stall || interval.span.end - interval.span.start >= BRIEF_STALL_NS).then_some(waker)
}
