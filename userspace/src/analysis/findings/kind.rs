//! Gives a finding its kind.

use serde::Serialize;

use super::chain::{Chain, Link, Root};
use crate::events::{ResourceKind, TaskWaitKind};
use crate::timeline::{Cause, Doing, Resource, Segment, State};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Cpu,
    Quota,
    Lock,
    Deadlock,
    Disk,
    Memory,
    /// The victim waited for another program.
    Dependency,
    /// The victim made many calls, none of which took most of the time.
    RepeatedCalls,
    /// The request waited for a thread to take it up.
    Queueing,
    /// The victim itself ran or slept.
    Code,
    /// A periodic thread missed periods.
    Overrun,
    /// A command left CPUs without work.
    Serial,
    Unknown,
}

impl Kind {
    /// Returns what the victim waited for first, or the kind of the root if that was a shortage of the machine's. A
    /// call into a recorded server takes the kind of what held that server up.
    pub fn of(chain: &Chain) -> Self {
        let root = Self::of_root(chain);
        let waits = chain.links.iter().filter_map(|link| match link {
            Link::Call | Link::Doubt | Link::Unseen => None,
            Link::Queue => Some(Self::Queueing),
            Link::Block(resource, _) => Some(Self::of_resource(resource.as_ref())),
            Link::Parked(doing, _) => Some(Self::of_task(doing)),
        });
        match (root, waits.clone().next()) {
            (Self::Deadlock, _) => root,
            _ if waits.clone().any(|kind| kind == Self::Lock) => Self::Lock,
            (Self::Cpu | Self::Quota | Self::Disk | Self::Memory | Self::Lock, _) => root,
            (_, Some(Self::Unknown)) => Self::Dependency,
            (_, first) => first.unwrap_or(root),
        }
    }

    fn of_root(chain: &Chain) -> Self {
        match &chain.root {
            Root::Segments(of) if of.collector_ns > chain.ns / 2 => Self::Memory,
            Root::Segments(of) => Self::of_segment(&of.example),
            Root::Memory(..) => Self::Memory,
            Root::IdleInTransaction(_) => Self::Lock,
            Root::Calls { are_repeated: true, .. } => Self::RepeatedCalls,
            Root::Calls { .. } => Self::Dependency,
            Root::Task(doing, _) => Self::of_task(doing),
            Root::Unknown => Self::Unknown,
        }
    }

    fn of_segment(segment: &Segment) -> Self {
        match (segment.state, &segment.cause) {
            _ if segment.details().is_some_and(|of| !of.deadlock.is_empty()) => Self::Deadlock,
            _ if segment.is_sleep() => Self::Code,
            (State::Blocked, _) => Self::of_resource(segment.resource.as_ref()),
            (_, Cause::Running) => Self::Code,
            (_, Cause::Reclaim) => Self::Memory,
            (_, Cause::Throttled { .. }) => Self::Quota,
            (State::Unknown, _) => Self::Unknown,
            _ => Self::Cpu,
        }
    }

    fn of_resource(resource: Option<&Resource>) -> Self {
        let Some(resource) = resource else { return Self::Unknown };
        let details = resource.details.as_deref();
        match resource.kind {
            _ if details.is_some_and(|of| of.known_wait.is_some() || of.transaction.is_some()) => {
                Self::Lock
            }
            ResourceKind::Futex | ResourceKind::FileLock | ResourceKind::KernelLock => Self::Lock,
            ResourceKind::Disk | ResourceKind::PageFault => Self::Disk,
            ResourceKind::Reclaim => Self::Memory,
            ResourceKind::Socket
            | ResourceKind::Pipe
            | ResourceKind::Poll
            | ResourceKind::Child => Self::Dependency,
            ResourceKind::Timer => Self::Code,
            ResourceKind::Stopped | ResourceKind::Other => Self::Unknown,
        }
    }

    fn of_task(doing: &Doing) -> Self {
        match doing {
            Doing::Working | Doing::Parked(TaskWaitKind::Sleep, _) => Self::Code,
            Doing::Calling | Doing::Parked(TaskWaitKind::Task | TaskWaitKind::Network, _) => {
                Self::Dependency
            }
            Doing::Parked(TaskWaitKind::Lock, _) => Self::Lock,
            Doing::Parked(TaskWaitKind::Ready, _) => Self::Queueing,
            Doing::Parked(TaskWaitKind::GarbageCollection, _) => Self::Memory,
            Doing::Parked(TaskWaitKind::Other, _) => Self::Unknown,
        }
    }
}
