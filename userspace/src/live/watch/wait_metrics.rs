//! Counts every wait and block on the machine, for the metrics.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::events::TimeByKind;
use crate::events::perfweave_events::CgroupFacts;
use crate::timeline::{CauseName, Interval, Observer, Segment, State, Verdict};

/// The upper bound of each bucket. One further bucket takes everything longer.
pub const BOUNDS_NS: [u64; 16] = [
    10_000,
    25_000,
    50_000,
    100_000,
    250_000,
    500_000,
    1_000_000,
    2_500_000,
    5_000_000,
    10_000_000,
    25_000_000,
    50_000_000,
    100_000_000,
    250_000_000,
    1_000_000_000,
    5_000_000_000,
];
/// The most cgroups that have their own series. The waits of all further cgroups are counted together.
const CGROUPS_LIMIT: usize = 200;
/// A cgroup that has not waited for this long loses its series.
const IDLE_LIMIT_NS: u64 = 600_000_000_000;

#[derive(Clone, Default)]
pub struct Buckets {
    pub counts: [u64; BOUNDS_NS.len() + 1],
    pub sum_ns: u64,
}

impl Buckets {
    #[inline]
    pub fn index_of(ns: u64) -> usize {
        BOUNDS_NS.iter().take_while(|&&bound_ns| bound_ns < ns).count()
    }

    #[inline]
    pub fn add(&mut self, bucket: usize, ns: u64) {
        self.counts[bucket] += 1;
        self.sum_ns += ns;
    }
}

#[derive(Clone)]
pub struct CgroupWaits {
    pub cgroup: Arc<CgroupFacts>,
    pub buckets: Buckets,
    last_ns: u64,
}

#[derive(Clone, Default)]
pub struct Totals {
    pub machine: Buckets,
    /// The waits of each cgroup that has its own series. No two entries have the same path.
    pub cgroups: Vec<CgroupWaits>,
    pub other_cgroups: Buckets,
    pub by_cause_ns: [u64; CauseName::COUNT],
    pub blocked: TimeByKind,
    pub stalled: TimeByKind,
}

#[derive(Default)]
pub struct WaitMetrics {
    pub totals: Totals,
    /// Each cgroup's index in `totals.cgroups`, keyed by the cgroup's id. It is `None` for a cgroup that got no series.
    places: FxHashMap<u64, Option<usize>>,
}

impl Observer for WaitMetrics {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        if let Some((block, Segment { resource: Some(resource), span, .. })) = interval.block() {
            self.totals.blocked.add(resource.kind, span.end - span.start);
            if block.verdict == Verdict::Stall {
                self.totals.stalled.add(resource.kind, block.judged_ns);
            }
        }
        let Some(wait_ns) = interval.wait().map(|wait| wait.end - wait.start) else { return };
        let bucket = Buckets::index_of(wait_ns);
        self.totals.machine.add(bucket, wait_ns);
        for segment in interval.segments().iter().filter(|segment| segment.state == State::Waiting)
        {
            self.totals.by_cause_ns[segment.cause.name() as usize] +=
                segment.span.end - segment.span.start;
        }
        match interval.thread.cgroup.as_ref().and_then(|of| Some((of, self.place_of(of)?))) {
            Some((cgroup, place)) => {
                let waits = &mut self.totals.cgroups[place];
                // Keep the newest facts, because a container's name is learned only after its first waits.
                if !Arc::ptr_eq(&waits.cgroup, cgroup) {
                    waits.cgroup = cgroup.clone();
                }
                waits.buckets.add(bucket, wait_ns);
                waits.last_ns = interval.span.end;
            }
            None => self.totals.other_cgroups.add(bucket, wait_ns),
        }
    }
}

impl WaitMetrics {
    #[inline]
    fn place_of(&mut self, cgroup: &Arc<CgroupFacts>) -> Option<usize> {
        let cgroups = &mut self.totals.cgroups;
        *self.places.entry(cgroup.id).or_insert_with(|| {
            // A restarted service has a new cgroup at the old path, and keeps its series.
            let known = cgroups.iter().position(|waits| waits.cgroup.path == cgroup.path);
            known.or_else(|| {
                (cgroups.len() < CGROUPS_LIMIT).then(|| {
                    cgroups.push(CgroupWaits {
                        cgroup: cgroup.clone(),
                        buckets: Buckets::default(),
                        last_ns: 0,
                    });
                    cgroups.len() - 1
                })
            })
        })
    }

    pub fn forget_idle_cgroups(&mut self, now_ns: u64) {
        let before = self.totals.cgroups.len();
        self.totals.cgroups.retain(|waits| waits.last_ns + IDLE_LIMIT_NS > now_ns);
        if self.totals.cgroups.len() < before || self.places.len() > 50 * CGROUPS_LIMIT {
            self.places.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cgroups_have_a_bounded_number_of_places_and_idle_ones_give_theirs_up() {
        let cgroup = |id, name: u64| Arc::new(crate::testing::cgroup(id, &format!("/{name}")));
        let mut waits = WaitMetrics::default();
        let placed = (0..1000).filter_map(|id| waits.place_of(&cgroup(id, id))).count();
        assert_eq!(placed, CGROUPS_LIMIT);
        assert_eq!(waits.place_of(&cgroup(5000, 3)), Some(3), "the same path is the same series");
        waits.forget_idle_cgroups(IDLE_LIMIT_NS);
        assert_eq!(waits.place_of(&cgroup(999, 999)), Some(0));
    }
}
