//! Closes a thread's open interval: decides the states and causes of its segments, and passes the interval on.

use std::ops::Range;
use std::slice;
use std::sync::Arc;

use super::cpu_history::CpuHistories;
use super::crowded_wait::Crowd;
use super::interval::{Delay, Interval, Kind, LongWait};
use super::observer::Observer;
use super::outlet::Outlet;
use super::real_time_limit::RealTimeWait;
use super::resource::{Resource, ResourceDetails};
use super::segments::{Cause, Cut, Segment, State};
use super::stalls::{Evidence, Sleep, Wakeup};
use super::thread_state::{Entry, Queue, Status};
use crate::events::cpus::CPU_LIMIT;
use crate::events::perfweave_events::{Quota, Throttle};
use crate::events::{BlockClass, Cgroups, FIRST_FAIR_PRIO, Limit, Purpose, ResourceKind};

/// A wake-up takes no longer than this on a busy CPU. If the kernel starts its count of the wait later than this, the
/// thread was in fact behind whatever ran.
pub const WAKEUP_LIMIT_NS: u64 = 50_000;
/// No CPU takes this long to leave idle. Unless the kernel has a count of the wait, the thread was
/// somewhere that the recording does not show: asleep, throttled or on another CPU.
const IDLE_EXIT_LIMIT_NS: u64 = 10_000_000;

/// What an interval turned out to be, if the interval is not a delay.
pub enum Outcome {
    Ran {
        cpu: u32,
    },
    /// The thread ran, and has not stopped.
    RunsOn {
        cpu: u32,
    },
    Stolen {
        cpu: u32,
    },
    /// The thread was blocked. The second field is the wake-up that ended the block, if one was recorded.
    Blocked(Sleep, Option<Wakeup>),
    Unknown,
}

#[inline(always)]
pub fn close(
    entry: &mut Entry,
    end_ns: u64,
    outcome: Outcome,
    cut: Option<Cut>,
    outlet: &mut Outlet<impl Observer>,
) {
    let span = std::mem::replace(&mut entry.since_ns, end_ns)..end_ns;
    let segment = |state, cause, cpu| Segment::new(span.clone(), state, cause, cpu);
    let goes_on = matches!(outcome, Outcome::RunsOn { .. });
    let (kind, segment) = match outcome {
        _ if matches!(entry.status, Status::Unfollowed) => return,
        Outcome::Ran { cpu } | Outcome::RunsOn { cpu } if entry.is_reclaiming => {
            let resource =
                Some(Resource { kind: ResourceKind::Reclaim, details: entry.last_reclaim.clone() });
            (
                Kind::Run { cpu, goes_on },
                Segment { resource, ..segment(State::Running, Cause::Reclaim, numbered(cpu)) },
            )
        }
        Outcome::Ran { cpu } | Outcome::RunsOn { cpu } => {
            entry.blocks.ran_ns += span.end - span.start;
            (Kind::Run { cpu, goes_on }, segment(State::Running, Cause::Running, numbered(cpu)))
        }
        Outcome::Stolen { cpu } => {
            (Kind::Run { cpu, goes_on }, segment(State::Running, Cause::Steal, numbered(cpu)))
        }
        Outcome::Blocked(sleep, wakeup) => {
            let (block, cause, details) =
                entry.blocks.close(span.clone(), sleep, wakeup, cut.is_some());
            let resource = resource_of_block(entry, sleep.class, details);
            (Kind::Block(block), Segment { resource, ..segment(State::Blocked, cause, None) })
        }
        Outcome::Unknown => {
            (entry.blocks.evidence, entry.is_reclaiming) = (Evidence::default(), false);
            (Kind::Unknown, segment(State::Unknown, Cause::Unknown, None))
        }
    };
    outlet.interval(Interval::new(&entry.thread, span, kind, slice::from_ref(&segment), cut));
}

#[inline(always)]
fn numbered(cpu: u32) -> Option<u32> {
    (cpu < CPU_LIMIT).then_some(cpu)
}

/// Returns whether the thread seems to have waited for an idle CPU for longer than is possible. Within a summed
/// segment, all the idle turns count together.
#[inline(always)]
pub fn has_long_idle(segments: &[Segment], cpus: &CpuHistories) -> bool {
    segments.iter().any(|segment| match (&segment.cause, segment.cpu) {
        (Cause::Idle, _) => segment.span.end - segment.span.start > IDLE_EXIT_LIMIT_NS,
        (_, Some(cpu)) if segment.is_summed => {
            cpus.idle_ns(cpu, segment.span.clone()) > IDLE_EXIT_LIMIT_NS
        }
        _ => false,
    })
}

/// Returns whether the kernel counted at least nine tenths of `elapsed_ns` as waiting, which shows that the thread did
/// not run unseen.
#[inline(always)]
fn is_confirmed(kernel_wait_ns: Option<u64>, elapsed_ns: u64) -> bool {
    kernel_wait_ns.is_some_and(|wait_ns| wait_ns >= elapsed_ns / 10 * 9)
}

#[inline(always)]
fn resource_of_block(
    entry: &mut Entry,
    class: BlockClass,
    details: Option<Arc<ResourceDetails>>,
) -> Option<Resource> {
    let kind = class.kind()?;
    if kind == ResourceKind::Reclaim {
        return Some(Resource { kind, details: entry.last_reclaim.clone() });
    }
    // Reclaim blocks only on resources. A block with another purpose shows that the end of the reclaim was lost.
    entry.is_reclaiming &= class.purpose() == Purpose::Resource;
    Some(Resource { kind, details })
}

/// Splits a runnable thread's time among its causes.
#[derive(Clone, Default)]
pub struct DelaySplitter {
    pub cgroups: Cgroups,
    /// The segments that the last call of [`Self::split`] produced.
    pub segments: Vec<Segment>,
}

impl DelaySplitter {
    /// Closes the thread's open interval as a delay, unless [`Self::split`] finds no delay. Returns whether the
    /// interval was closed.
    #[inline(always)]
    pub fn close(
        &mut self,
        entry: &mut Entry,
        (end_ns, kernel_wait_ns): (u64, Option<u64>),
        cut: Option<Cut>,
        cpus: &mut CpuHistories,
        outlet: &mut Outlet<impl Observer>,
    ) -> bool {
        let Some(delay) = self.split(entry, end_ns, kernel_wait_ns, cpus) else { return false };
        let since_ns = std::mem::replace(&mut entry.since_ns, end_ns);
        let (thread, cpu, wait) = (&entry.thread, delay.cpu, delay.queued_ns..end_ns);
        let (span, kind) = (since_ns..end_ns, Kind::Delay(delay));
        outlet.interval(Interval::new(thread, span, kind, &self.segments, cut));
        if wait.end - wait.start >= outlet.needs.long_wait_ns {
            outlet.observer.long_wait(&LongWait { thread: thread.clone(), cpu, since_ns, wait });
        }
        true
    }

    /// Returns the thread's delay until `now_ns`, and leaves the delay's segments in `self.segments`. Returns `None` if
    /// the thread is not runnable or may have run unseen.
    #[inline(always)]
    pub fn split<'a>(
        &mut self,
        entry: &Entry,
        now_ns: u64,
        kernel_wait_ns: Option<u64>,
        cpus: &'a mut CpuHistories,
    ) -> Option<Delay<'a>> {
        let Status::Runnable { is_woken, limit } = entry.status else { return None };
        let since_ns = entry.since_ns;
        let queues = &entry.queues[..entry.queues.partition_point(|of| of.since_ns <= now_ns)];
        let is_recorded = queues.iter().all(|queue| {
            let history = cpus.of(queue.cpu);
            history.has_switched
                && (history.broken_ns <= since_ns
                    || is_confirmed(kernel_wait_ns, now_ns - since_ns))
        });
        if !is_recorded {
            return None;
        }
        let cpu = queues.last()?.cpu;
        let queued_ns =
            if is_woken { enqueued_ns(since_ns, now_ns, kernel_wait_ns) } else { since_ns };
        let throttled = self.throttled(entry, limit, now_ns);

        self.segments.clear();
        let wakeup = since_ns..queued_ns.min(since_ns.saturating_add(WAKEUP_LIMIT_NS));
        let wakeup_end_ns = wakeup.end;
        if !wakeup.is_empty() {
            self.segments.push(Segment::new(wakeup, State::Waking, Cause::Wakeup, Some(cpu)));
        }
        let mut is_crowded = false;
        let ends = queues.iter().skip(1).map(|next| next.since_ns).chain([now_ns]);
        for (&Queue { since_ns: start_ns, cpu, is_sure }, end_ns) in queues.iter().zip(ends) {
            let (mut start_ns, end_ns) = (start_ns.max(wakeup_end_ns), end_ns.max(wakeup_end_ns));
            let mut blame = |span: Range<u64>, segments: &mut Vec<Segment>| {
                if is_sure && cpu < CPU_LIMIT {
                    is_crowded |= cpus.of(cpu).split(cpu, span, segments);
                } else if !span.is_empty() {
                    segments.push(Segment::new(
                        span,
                        State::Waiting,
                        Cause::Unknown,
                        numbered(cpu),
                    ));
                }
            };
            if let Some((span, cause)) = &throttled {
                let [from_ns, until_ns] =
                    [span.start, span.end].map(|ns| ns.clamp(start_ns, end_ns));
                if from_ns < until_ns {
                    blame(start_ns..from_ns, &mut self.segments);
                    let (span, state, cause) = (from_ns..until_ns, State::Waiting, cause.clone());
                    self.segments.push(Segment::new(span, state, cause, Some(cpu)));
                    start_ns = until_ns;
                }
            }
            blame(start_ns..end_ns, &mut self.segments);
        }
        let real_time = (0..FIRST_FAIR_PRIO)
            .contains(&entry.thread.prio)
            .then(|| RealTimeWait { since_ns, reported: throttled.map(|(_, cause)| cause) });
        real_time.iter().for_each(|wait| wait.mark_throttled(&mut self.segments, cpus));
        if queued_ns > wakeup_end_ns {
            self.mark_waking_until(queued_ns);
        }
        if kernel_wait_ns.is_none() && has_long_idle(&self.segments, cpus) {
            return None;
        }
        Some(Delay {
            crowd: is_crowded.then(|| Box::new(Crowd::new(real_time))),
            is_woken,
            woken_from: entry.blocks.last_kind,
            queued_ns,
            cpu,
            cpus,
            former_facts: entry.former_facts().cloned(),
        })
    }

    /// Marks the time before `queued_ns` as waking. The segment that contains `queued_ns` is cut in two, so that each
    /// segment has one state.
    #[cold]
    fn mark_waking_until(&mut self, queued_ns: u64) {
        let waking = self.segments.partition_point(|segment| segment.span.start < queued_ns);
        if let Some(last) =
            self.segments[..waking].last_mut().filter(|last| last.span.end > queued_ns)
        {
            let rest = queued_ns..std::mem::replace(&mut last.span.end, queued_ns);
            let rest = Segment { span: rest, ..last.clone() };
            self.segments.insert(waking, rest);
        }
        self.segments[..waking].iter_mut().for_each(|segment| segment.state = State::Waking);
    }

    /// Returns the span in which a limit held the thread back, and the cause that names the limit. `left_under` is the
    /// limit that took the CPU from the thread, if one did.
    #[inline(always)]
    fn throttled(
        &self,
        entry: &Entry,
        left_under: Option<Limit>,
        now_ns: u64,
    ) -> Option<(Range<u64>, Cause)> {
        if let Some(throttle) = &entry.throttle {
            let &Throttle { limit, quota_ns, period_ns, .. } = &**throttle;
            let cgroup = self.cgroups.get(throttle.cgroup_id);
            let quota = (period_ns != 0).then_some(Quota { quota_ns, period_ns });
            let start_ns = if left_under.is_some() { entry.since_ns } else { throttle.start_ns };
            return Some((start_ns..throttle.end_ns, Cause::Throttled { limit, cgroup, quota }));
        }
        let limit = left_under.or(entry.found_under)?;
        let cgroup = entry.thread.cgroup.clone().filter(|_| limit == Limit::Cgroup);
        let quota = cgroup.as_ref().and_then(|cgroup| cgroup.quota());
        Some((entry.since_ns..now_ns, Cause::Throttled { limit, cgroup, quota }))
    }
}

/// Returns when a wait that ends at `now_ns` began. The kernel's count gives the start, but the result is never before
/// `earliest_ns`, because from Linux 6.12 the kernel sometimes counts part of a sleep as waiting.
#[inline(always)]
pub fn enqueued_ns(earliest_ns: u64, now_ns: u64, kernel_wait_ns: Option<u64>) -> u64 {
    kernel_wait_ns.map_or(0, |wait_ns| now_ns.saturating_sub(wait_ns)).max(earliest_ns)
}
