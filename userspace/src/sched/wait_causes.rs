//! Splits a runnable thread's time among its causes.

use std::ops::Range;

use super::thread_state::{Entry, State};
use super::{Cause, Delay, Histories, Segment};
use crate::event::Cgroups;
use crate::event::perfweave_events::Quota;

/// A wake-up takes no longer than this on a busy CPU. Where the kernel starts its count later, the
/// thread was in fact behind whatever ran.
pub const WAKEUP_LIMIT_NS: u64 = 50_000;
/// No CPU takes this long to leave idle. Unless the kernel counted such a wait, the thread was
/// somewhere that the recording does not show: asleep, throttled or on another CPU.
const IDLE_EXIT_LIMIT_NS: u64 = 10_000_000;

#[derive(Default)]
pub struct Splitter {
    pub cgroups: Cgroups,
    segments: Vec<Segment>,
}

impl Splitter {
    /// The thread's delay until `now_ns`, or `None` if the events cannot vouch for one.
    #[inline(always)]
    pub fn split<'a>(
        &'a mut self,
        entry: &Entry,
        now_ns: u64,
        kernel_wait_ns: Option<u64>,
        cpus: &'a mut Histories,
    ) -> Option<Delay<'a>> {
        let State::Runnable { is_woken, is_throttled } = entry.state else { return None };
        let since_ns = entry.since_ns;
        // Where switches went unrecorded it may have run unseen, unless the kernel's count says not.
        let is_counted =
            kernel_wait_ns.is_some_and(|wait_ns| wait_ns >= (now_ns - since_ns) / 10 * 9);
        let is_watched = entry.queues.iter().all(|&(_, cpu)| {
            let history = cpus.of(cpu);
            history.has_switched && (history.broken_ns <= since_ns || is_counted)
        });
        if !is_watched {
            return None;
        }
        let cpu = entry.queues.last().map_or(0, |&(_, cpu)| cpu);
        let queued_ns = kernel_wait_ns
            .filter(|_| is_woken)
            .map_or(0, |wait_ns| now_ns.saturating_sub(wait_ns))
            .max(since_ns);
        let throttled = self.throttled(entry, is_throttled, now_ns);

        self.segments.clear();
        let wakeup_end_ns = queued_ns.min(since_ns.saturating_add(WAKEUP_LIMIT_NS));
        if wakeup_end_ns > since_ns {
            self.segments.push(Segment {
                span: since_ns..wakeup_end_ns,
                cpu,
                cause: Cause::Wakeup,
            });
        }
        let ends = entry.queues.iter().skip(1).map(|&(moved_ns, _)| moved_ns).chain([now_ns]);
        for (&(start_ns, cpu), end_ns) in entry.queues.iter().zip(ends) {
            let (mut start_ns, end_ns) = (start_ns.max(wakeup_end_ns), end_ns.max(wakeup_end_ns));
            if let Some((span, cause)) = &throttled {
                let [from_ns, until_ns] =
                    [span.start, span.end].map(|ns| ns.clamp(start_ns, end_ns));
                if from_ns < until_ns {
                    cpus.split(cpu, start_ns..from_ns, &mut self.segments);
                    self.segments.push(Segment {
                        span: from_ns..until_ns,
                        cpu,
                        cause: cause.clone(),
                    });
                    start_ns = until_ns;
                }
            }
            cpus.split(cpu, start_ns..end_ns, &mut self.segments);
        }
        let is_long_idle = |segment: &Segment| {
            matches!(segment.cause, Cause::Idle)
                && segment.span.end - segment.span.start > IDLE_EXIT_LIMIT_NS
        };
        (kernel_wait_ns.is_some() || !self.segments.iter().any(is_long_idle)).then_some(Delay {
            is_woken,
            queued_ns,
            cpu,
            segments: &self.segments,
            cpus,
        })
    }

    /// When a quota held the thread back, and which.
    #[inline(always)]
    fn throttled(
        &self,
        entry: &Entry,
        left_throttled: bool,
        now_ns: u64,
    ) -> Option<(Range<u64>, Cause)> {
        if let Some(throttle) = &entry.throttle {
            let cgroup = self.cgroups.get(throttle.cgroup_id);
            let start_ns = if left_throttled { entry.since_ns } else { throttle.start_ns };
            return Some((
                start_ns..throttle.end_ns,
                Cause::Throttled {
                    cgroup,
                    quota: Some(Quota {
                        quota_ns: throttle.quota_ns,
                        period_ns: throttle.period_ns,
                    }),
                },
            ));
        }
        left_throttled.then(|| {
            let cgroup = entry.thread.cgroup.clone();
            let quota = cgroup.as_ref().and_then(|cgroup| cgroup.quota());
            (entry.since_ns..now_ns, Cause::Throttled { cgroup, quota })
        })
    }
}
