//! Finds the period in a batch of one thread's rests.

use std::ops::RangeInclusive;

use super::rests::{Rest, Source};
use crate::events::ResourceKind;

/// A shorter period cannot be told from the jitter of wake-ups, and a longer one is a schedule and no deadline.
const PERIODS_NS: RangeInclusive<u64> = 400_000..=1_100_000_000;
/// A wake-up is on the grid if it is off by no more than the period divided by this, or by [`LEAST_TOLERANCE_NS`]. That
/// admits a loop of 60 Hz whose timeouts are whole milliseconds.
const TOLERANCE_DIVISOR: u64 = 12;
const LEAST_TOLERANCE_NS: u64 = 100_000;
/// A period must be the gap between this many pairs of rests, and between a third of all pairs.
const LEAST_GAPS: usize = 8;

#[derive(Clone, Copy)]
pub struct Grid {
    pub source: Source,
    pub period_ns: u64,
    /// A shorter rest is a sleep within a cycle.
    least_rest_ns: u64,
    pub usual_rest_ns: u64,
    /// Whether each period counts from when the thread got a CPU, as in a loop that reads the clock and later sleeps for
    /// what is left.
    counts_from_run: bool,
}

fn tolerance_ns(period_ns: u64) -> u64 {
    (period_ns / TOLERANCE_DIVISOR).max(LEAST_TOLERANCE_NS)
}

/// Returns the value that `share` of the values are below.
fn quantile(values: impl Iterator<Item = u64>, share: f64) -> Option<u64> {
    let mut values = Vec::from_iter(values);
    let place = (values.len() as f64 * share) as usize;
    (place < values.len()).then(|| *values.select_nth_unstable(place).1)
}

/// Returns the shortest gap that is common.
fn common_gap_ns(mut gaps: Vec<u64>) -> Option<u64> {
    gaps.sort_unstable();
    let enough = gaps.len().div_ceil(3).max(LEAST_GAPS);
    let near = |gap_ns: u64| {
        let below = |limit_ns| gaps.partition_point(|&other_ns| other_ns < limit_ns);
        let tolerance_ns = tolerance_ns(gap_ns);
        &gaps
            [below(gap_ns.saturating_sub(tolerance_ns))..below(gap_ns.saturating_add(tolerance_ns))]
    };
    let cluster = gaps.iter().map(|&gap_ns| near(gap_ns)).find(|near| near.len() >= enough)?;
    let cluster = near(cluster[cluster.len() / 2]);
    let mean_ns = cluster.iter().sum::<u64>().checked_div(cluster.len() as u64)?;
    PERIODS_NS.contains(&mean_ns).then_some(mean_ns)
}

impl Grid {
    /// Looks for a period in the source of a usual long rest: first in all of its rests, and then in the long ones alone.
    pub fn find(rests: &[Rest]) -> Option<Self> {
        let long_ns = quantile(rests.iter().map(Rest::length_ns), 0.75)?;
        let source = rests.iter().find(|rest| rest.length_ns() == long_ns)?.source;
        [0, long_ns - long_ns / 4].into_iter().find_map(|least_rest_ns| {
            let trials = [true, false].into_iter().filter_map(|counts_from_run| {
                Self { source, period_ns: 0, least_rest_ns, usual_rest_ns: 0, counts_from_run }
                    .fit(rests)
            });
            Some(trials.max_by_key(|&(_, fitting)| fitting)?.0)
        })
    }

    /// Sets the period and the usual rest, and counts the gaps that are whole periods. Returns `None` unless most are.
    fn fit(mut self, rests: &[Rest]) -> Option<(Self, usize)> {
        let chosen = Vec::from_iter(rests.iter().filter(|rest| self.may_begin_with(rest)));
        let gaps = Vec::from_iter(chosen.windows(2).map(|pair| self.gap_ns(pair[0], pair[1])));
        self.period_ns = common_gap_ns(gaps.clone())?;
        self.usual_rest_ns = quantile(chosen.iter().map(|rest| rest.length_ns()), 0.5)?;
        let ends = gaps.iter().zip(&chosen[1..]);
        let fitting = ends
            .filter(|&(&gap_ns, rest)| self.is_whole(gap_ns) && !self.is_outlasted_by(rest))
            .count();
        (fitting * 3 >= gaps.len() * 2).then_some((self, fitting))
    }

    pub fn gap_ns(&self, rest: &Rest, later: &Rest) -> u64 {
        let delay_ns = if self.counts_from_run { rest.delay_ns } else { 0 };
        later.span.end.saturating_sub(rest.span.end + delay_ns)
    }

    pub fn may_begin_with(&self, rest: &Rest) -> bool {
        rest.source == self.source && rest.length_ns() >= self.least_rest_ns
    }

    /// Returns whether the rest is in the place where the thread awaits its period. A plain sleep in another call is part
    /// of the work.
    pub fn is_in_place(&self, rest: &Rest) -> bool {
        match self.source.place {
            Some(ResourceKind::Timer) => rest.is_same_sleep,
            None => rest.source == self.source,
            place => rest.source.place == place,
        }
    }

    pub fn is_outlasted_by(&self, rest: &Rest) -> bool {
        rest.length_ns() > self.period_ns + self.tolerance_ns()
    }

    pub fn tolerance_ns(&self) -> u64 {
        tolerance_ns(self.period_ns)
    }

    /// Returns the nearest number of periods, which is at least one.
    pub fn periods_in(&self, gap_ns: u64) -> u64 {
        (gap_ns.saturating_add(self.period_ns / 2) / self.period_ns).max(1)
    }

    /// Returns how far the gap is from a whole number of periods.
    pub fn error_ns(&self, gap_ns: u64) -> u64 {
        gap_ns.abs_diff(self.periods_in(gap_ns).saturating_mul(self.period_ns))
    }

    pub fn is_whole(&self, gap_ns: u64) -> bool {
        self.error_ns(gap_ns) <= self.tolerance_ns()
    }

    pub fn is_one_period(&self, gap_ns: u64) -> bool {
        gap_ns.abs_diff(self.period_ns) <= self.tolerance_ns()
    }
}
