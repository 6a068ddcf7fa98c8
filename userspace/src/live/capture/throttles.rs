//! Works out which part of a wait was throttled, from the state of the limit as the wait ended.

use std::ops::Range;

use perfweave_abi::lifecycle;
use rustc_hash::FxHashMap;

use crate::events::Limit;
use crate::events::perfweave_events::Throttle;
use crate::host::sysctl;

/// A switch-in this soon after a refill of the quota is taken to be caused by the refill.
const PROMPT_NS: u64 = 1_000_000;
/// When more run queues than this are remembered, all of them are forgotten.
const QUEUES_LIMIT: usize = 1 << 16;

#[derive(Default)]
pub struct Throttles {
    /// For each run queue, keyed by CPU and cgroup id, the total of its throttled time and the start of its last
    /// throttle.
    queues: FxHashMap<(u32, u64), (u64, u64)>,
}

impl Throttles {
    /// Returns the throttled part of the wait that `record` ends, or `None` if no part was throttled.
    pub fn of_wait(&mut self, record: &lifecycle::Throttle) -> Option<Throttle> {
        let &lifecycle::Throttle { tid, cgroup_id, mut quota_ns, mut period_ns, .. } = record;
        let (limit, wait) = (Limit::numbered(record.limit.into())?, wait_of(record));
        let span = match limit {
            Limit::Cgroup => under_quota(record, self.last_start_ns(record))?,
            _ => record.start_ns..record.end_ns,
        };
        if limit == Limit::RealTime && period_ns == 0 {
            let ns = |name| sysctl::<u64>(name).map_or(0, |us| us * 1000);
            (quota_ns, period_ns) =
                (ns("kernel.sched_rt_runtime_us"), ns("kernel.sched_rt_period_us"));
        }
        let (start_ns, end_ns) = (span.start.max(wait.start), span.end.min(wait.end));
        (start_ns < end_ns).then_some(Throttle {
            tid,
            cgroup_id,
            quota_ns,
            period_ns,
            start_ns,
            end_ns,
            limit,
        })
    }

    /// Returns when the task's queue last became throttled, or zero if that is unknown. Some kernels keep only a total
    /// of throttled time. The total grows as a throttle ends, and the record of the first task to run afterwards shows
    /// by how much.
    fn last_start_ns(&mut self, record: &lifecycle::Throttle) -> u64 {
        if record.queue_cgroup_id == 0 {
            return record.start_ns;
        }
        if self.queues.len() > QUEUES_LIMIT {
            self.queues.clear();
        }
        let (wait, refill_ns) = (wait_of(record), last_refill_ns(record));
        let key = (record.header.cpu, record.queue_cgroup_id);
        let ends_at_refill = wait.contains(&refill_ns) && wait.end - refill_ns < PROMPT_NS;
        // A queue's total that is seen for the first time may consist of old throttles, so it counts as growth only if
        // the record shows a fresh throttle.
        let is_fresh = record.left_throttled != 0 || ends_at_refill;
        let first = (if is_fresh { 0 } else { record.total_ns }, 0);
        let (total_ns, start_ns) = self.queues.entry(key).or_insert(first);
        if let grown_ns @ 1.. = record.total_ns.saturating_sub(*total_ns) {
            let end_ns = if wait.contains(&refill_ns) { refill_ns } else { wait.end };
            // The growth may also include earlier throttles, which went unseen because no wait ended on this CPU after
            // them.
            let earliest_ns = wait.start.min(refill_ns.saturating_sub(record.period_ns) + 1);
            let earliest_ns = if ends_at_refill { earliest_ns } else { 0 };
            (*total_ns, *start_ns) =
                (record.total_ns, end_ns.saturating_sub(grown_ns).max(earliest_ns));
        }
        *start_ns
    }
}

fn wait_of(record: &lifecycle::Throttle) -> Range<u64> {
    record.header.time_ns.saturating_sub(record.wait_ns)..record.header.time_ns
}

fn last_refill_ns(record: &lifecycle::Throttle) -> u64 {
    let period_ns = record.period_ns.max(1);
    let periods_ahead = record.end_ns.saturating_sub(record.header.time_ns).div_ceil(period_ns);
    record.end_ns.saturating_sub(periods_ahead * period_ns)
}

/// Returns the span in which a cgroup's quota held the task back. The span ends at a refill of the quota, or at the
/// switch-in if runtime came back from another CPU first.
fn under_quota(record: &lifecycle::Throttle, queue_start_ns: u64) -> Option<Range<u64>> {
    let (wait, refill_ns) = (wait_of(record), last_refill_ns(record));
    let (period_ns, left_throttled) = (record.period_ns.max(1), record.left_throttled != 0);
    let start_ns = if left_throttled { wait.start } else { queue_start_ns };
    let is_within_wait = start_ns + PROMPT_NS >= wait.start;
    let end_ns = match refill_ns.checked_sub(start_ns) {
        _ if start_ns == 0 => return None,
        // A cgroup that overran its quota can need several refills.
        Some(_) if left_throttled || (is_within_wait && wait.end - refill_ns < PROMPT_NS) => {
            refill_ns
        }
        Some(since_ns) => refill_ns - since_ns / period_ns * period_ns,
        None if is_within_wait => wait.end,
        None => return None,
    };
    Some(start_ns..end_ns)
}

#[cfg(test)]
mod tests {
    use perfweave_abi::limit;

    use super::*;

    const MS: u64 = 1_000_000;

    /// Returns the record of a wait, given in milliseconds, under a quota that is refilled every 100 ms.
    fn record(wait: Range<u64>) -> lifecycle::Throttle {
        let mut record = lifecycle::Throttle { limit: limit::CGROUP, ..Default::default() };
        (record.header.time_ns, record.wait_ns) = (wait.end * MS, (wait.end - wait.start) * MS);
        (record.end_ns, record.period_ns) = ((wait.end / 100 + 1) * 100 * MS, 100 * MS);
        record
    }

    fn span(throttles: &mut Throttles, record: lifecycle::Throttle) -> Option<Range<u64>> {
        throttles.of_wait(&record).map(|found| found.start_ns / MS..found.end_ns / MS)
    }

    #[test]
    fn throttling_ends_at_the_refill_and_an_old_one_is_not_blamed() {
        let span = |wait, start: Option<u64>| {
            let (start_ns, left_throttled) = (start.unwrap_or(0) * MS, start.is_none().into());
            let record = lifecycle::Throttle { start_ns, left_throttled, ..record(wait) };
            span(&mut Throttles::default(), record)
        };
        assert_eq!(span(970..1050, None), Some(970..1000));
        assert_eq!(span(1030..1050, None), Some(1030..1050), "runtime came back early");
        assert_eq!(span(970..1050, Some(990)), Some(990..1000), "another task spent the quota");
        assert_eq!(span(990..1050, Some(930)), Some(990..1000), "woken into a throttled queue");
        assert_eq!(span(970..1050, Some(550)), None);
    }

    #[test]
    fn a_total_dates_a_throttle_for_every_task_that_waited_through_it() {
        let mut throttles = Throttles::default();
        let mut span = |wait, total: u64| {
            let (total_ns, queue_cgroup_id) = (total * MS, 7);
            let mut record = lifecycle::Throttle { total_ns, queue_cgroup_id, ..record(wait) };
            // A switch-in comes a little after the refill that causes it.
            (record.header.time_ns, record.wait_ns) =
                (record.header.time_ns + 1, record.wait_ns + 1);
            span(&mut throttles, record)
        };
        assert_eq!(span(810..830, 5000), None, "all of it predates the recording");
        assert_eq!(span(910..1003, 5070), Some(930..1000));
        assert_eq!(span(950..1009, 5070), Some(950..1000));
        assert_eq!(span(1090..1100, 5070), None);
        assert_eq!(span(1450..1500, 5400), Some(1450..1500), "earlier ones went unseen");
        assert_eq!(span(1470..1504, 5400), Some(1470..1500));
        assert_eq!(span(1920..1950, 5700), None, "it ended without a refill");
    }
}
