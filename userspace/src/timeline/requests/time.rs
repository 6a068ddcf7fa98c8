//! Sums the time of one request, or of several requests, by cause.

use std::ops::Range;

use crate::events::{ResourceKind, TaskWaitKind, TimeByKind};
use crate::timeline::segments::{Cause, CauseName, Segment, State};

/// What a request was doing. Activities are coarser than causes and resources, so that one sentence can list them all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Activity {
    Running,
    Reclaim,
    Steal,
    Waiting,
    Throttled,
    OnTasks,
    OnDisk,
    Asleep,
    OtherwiseBlocked,
    Queued,
    InCalls,
    Parked,
    Collection,
    Unknown,
}

impl Activity {
    pub const ALL: [Self; ACTIVITIES.len()] = [
        Self::Running,
        Self::Reclaim,
        Self::Steal,
        Self::Waiting,
        Self::Throttled,
        Self::OnTasks,
        Self::OnDisk,
        Self::Asleep,
        Self::OtherwiseBlocked,
        Self::Queued,
        Self::InCalls,
        Self::Parked,
        Self::Collection,
        Self::Unknown,
    ];

    #[inline]
    pub fn of(segment: &Segment) -> Self {
        TimeClass::of(segment).activity
    }

    pub fn of_parking(kind: TaskWaitKind) -> Self {
        TimeClass::of_parking(kind).activity
    }
}

/// The words for each `Activity`, in the order of the variants.
pub const ACTIVITIES: [&str; 14] = [
    "running",
    "in direct reclaim",
    "stolen by the hypervisor",
    "waiting for a CPU",
    "throttled",
    "blocked on other tasks",
    "on disk",
    "asleep",
    "blocked on the network or a device",
    "queued",
    "in calls",
    "parked in the runtime",
    "held up by garbage collection",
    "unknown",
];

#[derive(Clone, Default)]
pub struct RequestTime {
    pub count: u64,
    /// The requests' time, indexed by [`CauseName`].
    pub by_cause_ns: [u64; CauseName::COUNT],
    /// The same time as in `by_cause_ns`, indexed like [`ACTIVITIES`].
    pub by_activity_ns: [u64; ACTIVITIES.len()],
    pub blocked: TimeByKind,
}

/// All that [`RequestTime`] keeps of a segment.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimeClass {
    cause: CauseName,
    activity: Activity,
    blocked_on: Option<ResourceKind>,
}

impl TimeClass {
    pub const QUEUED: Self =
        Self { cause: CauseName::Queued, activity: Activity::Queued, blocked_on: None };
    pub const IN_CALLS: Self =
        Self { cause: CauseName::Call, activity: Activity::InCalls, blocked_on: None };

    pub fn of_parking(kind: TaskWaitKind) -> Self {
        let activity = match kind {
            TaskWaitKind::Sleep => Activity::Asleep,
            TaskWaitKind::Ready => Activity::Queued,
            TaskWaitKind::GarbageCollection => Activity::Collection,
            _ => Activity::Parked,
        };
        Self { cause: CauseName::Parked, activity, blocked_on: None }
    }

    #[inline]
    pub fn of(segment: &Segment) -> Self {
        let (cause, kind) =
            (segment.cause.name(), segment.resource.as_ref().map(|resource| resource.kind));
        let activity = match (segment.state, cause) {
            (_, CauseName::Reclaim) => Activity::Reclaim,
            (_, CauseName::Steal) => Activity::Steal,
            (_, CauseName::Throttled) => Activity::Throttled,
            (State::Running, _) => Activity::Running,
            (State::Waking | State::Waiting, _) => Activity::Waiting,
            (State::Blocked, _)
                if matches!(kind, Some(ResourceKind::Disk | ResourceKind::PageFault)) =>
            {
                Activity::OnDisk
            }
            (State::Blocked, _) if kind == Some(ResourceKind::Reclaim) => Activity::Reclaim,
            (_, CauseName::Waker) => Activity::OnTasks,
            (_, CauseName::Sleep) => Activity::Asleep,
            (_, CauseName::Io) => Activity::OtherwiseBlocked,
            _ => Activity::Unknown,
        };
        Self { cause, activity, blocked_on: kind.filter(|_| segment.state == State::Blocked) }
    }
}

impl RequestTime {
    pub fn total_ns(&self) -> u64 {
        self.by_cause_ns.into_iter().fold(0, u64::saturating_add)
    }

    #[inline]
    pub(super) fn add(&mut self, segment: &Segment, ns: u64) {
        self.add_class(TimeClass::of(segment), ns);
    }

    #[inline]
    pub(super) fn add_class(
        &mut self,
        TimeClass { cause, activity, blocked_on }: TimeClass,
        ns: u64,
    ) {
        self.by_cause_ns[cause as usize] = self.by_cause_ns[cause as usize].saturating_add(ns);
        self.by_activity_ns[activity as usize] =
            self.by_activity_ns[activity as usize].saturating_add(ns);
        blocked_on.inspect(|&kind| self.blocked.add(kind, ns));
    }

    /// Counts as unknown whatever part of a request's duration no segment has covered.
    pub(super) fn fill_to(&mut self, duration_ns: u64) {
        let unknown = Segment::new(0..0, State::Unknown, Cause::Unknown, None);
        self.add(&unknown, duration_ns.saturating_sub(self.total_ns()));
    }

    /// Moves up to `ns` from sleep to the cause of `last`, which is the last try of a wait. The earlier tries timed out
    /// and were counted as sleep, but they were waiting for whatever ended the last try.
    pub(super) fn join_tries(&mut self, last: &Segment, ns: u64) {
        let ns = ns
            .min(self.by_cause_ns[CauseName::Sleep as usize])
            .min(self.by_activity_ns[Activity::Asleep as usize]);
        self.by_cause_ns[CauseName::Sleep as usize] -= ns;
        self.by_activity_ns[Activity::Asleep as usize] -= ns;
        self.add(&Segment { resource: None, ..last.clone() }, ns);
    }

    pub fn add_all(&mut self, other: &Self) {
        let add = |own: &mut [u64], more: &[u64]| {
            own.iter_mut().zip(more).for_each(|(own, &ns)| *own = own.saturating_add(ns))
        };
        add(&mut self.by_cause_ns, &other.by_cause_ns);
        add(&mut self.by_activity_ns, &other.by_activity_ns);
        other.blocked.iter().for_each(|(kind, ns)| self.blocked.add(kind, ns));
        self.count += other.count;
    }

    /// Returns the time that `count` of these requests take on average.
    fn share(&self, count: u64) -> Self {
        let share =
            |ns: u64| (u128::from(ns) * u128::from(count) / u128::from(self.count.max(1))) as u64;
        let mut blocked = TimeByKind::default();
        self.blocked.iter().for_each(|(kind, ns)| blocked.add(kind, share(ns)));
        Self {
            count,
            by_cause_ns: self.by_cause_ns.map(share),
            by_activity_ns: self.by_activity_ns.map(share),
            blocked,
        }
    }

    /// Returns the total time of the requests whose ranks by duration lie in `ranks`. `groups` must be in order of
    /// duration. A group that lies partly in `ranks` counts in proportion.
    pub fn of_ranks<'a>(groups: impl Iterator<Item = &'a Self>, ranks: Range<u64>) -> Self {
        let (mut sum, mut first) = (Self::default(), 0);
        for group in groups {
            sum.add_all(
                &group.share(
                    ranks.end.min(first + group.count).saturating_sub(ranks.start.max(first)),
                ),
            );
            first += group.count;
        }
        sum
    }
}
