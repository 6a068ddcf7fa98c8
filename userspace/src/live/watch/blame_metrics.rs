//! Sums waiting time by the victim's cgroup and the culprit's cgroup, in a bounded number of metric series.
//!
//! A node has far more pairs of cgroups than there are series. A new pair takes the place of the pair with the smallest
//! recent total if its own total is larger, so a neighbour that turns noisy gets a series however long `watch` has run.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::blame::Relation;
use crate::events::perfweave_events::CgroupFacts;
use crate::timeline::{Cause, CauseName, Interval, Observer, State};

const SERIES_LIMIT: usize = 500;
/// Each series' recent total is halved this often. A series is removed when its recent total reaches zero.
const HALF_LIFE_NS: u64 = 20_000_000_000;

type Cgroup = Option<Arc<CgroupFacts>>;

#[derive(Clone)]
pub struct Pair {
    pub victim: Arc<CgroupFacts>,
    /// The cgroup of the task that had the CPU, or the cgroup whose quota ran out.
    pub culprit: Cgroup,
    pub cause: CauseName,
    pub relation: Option<Relation>,
    pub ns: u64,
    recent_ns: u64,
}

impl Pair {
    /// Returns the key of the pair's series. The key uses paths and not ids, so that a restarted service, which has a
    /// new cgroup at the old path, keeps its series.
    fn key(&self) -> SeriesKey {
        let culprit = self.culprit.as_ref().map(|cgroup| cgroup.path.clone());
        (self.victim.path.clone(), culprit, self.cause, self.relation)
    }
}

type SeriesKey = (Vec<u8>, Option<Vec<u8>>, CauseName, Option<Relation>);

#[derive(Clone, Default)]
pub struct BlameTotals {
    pub pairs: Vec<Pair>,
    /// Waiting time that no tracked pair of victim and culprit accounts for, by cause.
    pub other_ns: [u64; CauseName::COUNT],
}

#[derive(Default)]
pub struct BlameMetrics {
    pub totals: BlameTotals,
    places: FxHashMap<SeriesKey, usize>,
    /// The waiting time since the last [`Self::settle`], keyed by the two cgroups' ids, the cause and the relation.
    fresh: FxHashMap<(u64, u64, CauseName, Option<Relation>), Pair>,
    next_halving_ns: u64,
}

impl BlameMetrics {
    /// Brings the totals up to date.
    pub fn settle(&mut self, now_ns: u64) {
        let BlameTotals { pairs, other_ns } = &mut self.totals;
        if now_ns >= self.next_halving_ns {
            self.next_halving_ns = now_ns + HALF_LIFE_NS;
            pairs.iter_mut().for_each(|pair| pair.recent_ns /= 2);
            pairs.retain(|pair| pair.recent_ns > 0);
            self.places = pairs.iter().map(Pair::key).zip(0..).collect();
        }
        let mut unplaced = Vec::new();
        for (_, fresh) in self.fresh.drain() {
            match self.places.get(&fresh.key()).map(|&place| &mut pairs[place]) {
                Some(known) => {
                    *known = Pair {
                        ns: known.ns + fresh.ns,
                        recent_ns: known.recent_ns + fresh.ns,
                        ..fresh
                    }
                }
                None => unplaced.push(Pair { recent_ns: fresh.ns, ..fresh }),
            }
        }
        unplaced.sort_by_key(|pair| Reverse(pair.ns));
        let mut has_room = true;
        for pair in unplaced {
            let place = match pairs.len() {
                ..SERIES_LIMIT => Some(pairs.len()),
                _ if has_room => (0..pairs.len())
                    .min_by_key(|&at| pairs[at].recent_ns)
                    .filter(|&at| pairs[at].recent_ns < pair.ns),
                _ => None,
            };
            has_room = place.is_some();
            match place.filter(|_| !self.places.contains_key(&pair.key())) {
                Some(place) => {
                    self.places.insert(pair.key(), place);
                    match pairs.get_mut(place) {
                        Some(weakest) => {
                            _ = self.places.remove(&std::mem::replace(weakest, pair).key())
                        }
                        None => pairs.push(pair),
                    }
                }
                None => other_ns[pair.cause as usize] += pair.ns,
            }
        }
    }
}

impl Observer for BlameMetrics {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        for segment in interval.segments().iter().filter(|segment| segment.state == State::Waiting)
        {
            let (cause, ns) = (segment.cause.name(), segment.span.end - segment.span.start);
            let Some(victim) = &interval.thread.cgroup else {
                self.totals.other_ns[cause as usize] += ns;
                continue;
            };
            let culprit = match &segment.cause {
                Cause::Task(holder) => &holder.cgroup,
                Cause::Throttled { cgroup, .. } => cgroup,
                _ => &None,
            };
            let culprit_id = culprit.as_ref().map_or(0, |cgroup| cgroup.id);
            let relation = Relation::of(segment, interval.thread, culprit_id == victim.id);
            let new = || Pair {
                victim: victim.clone(),
                culprit: culprit.clone(),
                cause,
                relation,
                ns: 0,
                recent_ns: 0,
            };
            self.fresh.entry((victim.id, culprit_id, cause, relation)).or_insert_with(new).ns += ns;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::cgroup;

    #[test]
    fn a_noisy_neighbour_gets_a_series_when_all_are_taken_and_idle_pairs_lose_theirs() {
        let mut metrics = BlameMetrics::default();
        let mut round = |now_ns, culprits: std::ops::Range<u64>, ns| {
            for id in culprits {
                let (victim, culprit) =
                    (cgroup(0, "/victim").into(), Some(cgroup(id, &format!("/{id}")).into()));
                let pair = Pair {
                    victim,
                    culprit,
                    cause: CauseName::Task,
                    relation: None,
                    ns,
                    recent_ns: 0,
                };
                metrics.fresh.insert((0, id, pair.cause, None), pair);
            }
            metrics.settle(now_ns);
            metrics.totals.clone()
        };
        round(1, 0..2000, 1000);
        let BlameTotals { pairs, other_ns } = round(2, 0..2000, 1000);
        assert_eq!(
            (pairs.len(), other_ns[CauseName::Task as usize]),
            (SERIES_LIMIT, 2 * 1500 * 1000)
        );
        assert!(pairs.iter().all(|pair| pair.ns == 2000), "equal pairs must not take turns");
        let pairs = round(3, 5000..5001, 1 << 30).pairs;
        assert_eq!(
            (pairs.len(), pairs.iter().map(|pair| pair.ns).max()),
            (SERIES_LIMIT, Some(1 << 30))
        );
        let left: Vec<_> =
            (2..40).map(|step| round(step * HALF_LIFE_NS, 0..0, 0).pairs.len()).collect();
        assert_eq!([left[0], left[15], left[37]], [SERIES_LIMIT, 1, 0]);
    }
}
