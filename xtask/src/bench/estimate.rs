//! A median with its 95% confidence interval, and the comparison of paired measurements.
//!
//! The interval comes from the ranks alone, since a noisy machine's errors are far from normal.

use std::fmt;

use super::spread::Spread;

#[derive(Clone, Copy)]
pub struct Estimate {
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

impl Estimate {
    /// Under six values give no interval, and so an infinite one.
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (low, high) = match rank_of_bound(values.len()) {
            Some(rank) => (values[rank], values[values.len() - 1 - rank]),
            None => (f64::NEG_INFINITY, f64::INFINITY),
        };
        Self { low, median: Spread::of(values).median, high }
    }

    pub fn excludes_zero(&self) -> bool {
        self.low > 0.0 || self.high < 0.0
    }

    /// `own` as a share of `peer`, round by round. `None` unless the rounds tell the two apart, and the
    /// peer from nothing.
    pub fn of_ratio(own: &[f64], peer: &[f64]) -> Option<Self> {
        let pairs = || own.iter().zip(peer);
        let is_told_apart = Self::of(pairs().map(|(own, peer)| own - peer)).excludes_zero()
            && Self::of(peer.iter().copied()).low > 0.0;
        // In a round where noise hid the peer's cost, the ratio is as large as can be.
        is_told_apart.then(|| Self::of(pairs().map(|(own, peer)| own / peer.max(0.0))))
    }
}

/// The highest rank, from zero, whose value is above the true median at most 2.5% of the time.
fn rank_of_bound(count: usize) -> Option<usize> {
    // The binomial distribution, in logarithms so that many rounds do not underflow.
    let (mut log_chance, mut total) = (-(count as f64) * 2_f64.ln(), 0.0);
    let within = (0..count).take_while(|&rank| {
        total += log_chance.exp();
        log_chance += ((count - rank) as f64 / (rank + 1) as f64).ln();
        total <= 0.025
    });
    within.last()
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (Self { low, median, high }, digits) = (self, out.precision().unwrap_or(2));
        write!(out, "{median:.digits$} ({low:.digits$} to {high:.digits$})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bounds_are_those_of_the_sign_test() {
        let ranks = [5, 6, 9, 20, 100, 2000].map(rank_of_bound);
        assert_eq!(ranks, [None, Some(0), Some(1), Some(5), Some(39), Some(955)]);
    }

    #[test]
    fn a_ratio_needs_two_costs_that_the_rounds_tell_apart() {
        let peer = [4.0, 8.0, 6.0, 2.0, 10.0, 4.0];
        let ratio = |own: [f64; 6], peer| Estimate::of_ratio(&own, peer).map(|ratio| ratio.median);
        assert_eq!(ratio(peer.map(|cost| cost / 2.0), &peer), Some(0.5));
        assert_eq!(ratio([3.0, 7.0, 5.0, 3.0, 9.0, 3.0], &peer), None);
        let hidden = [1.0, -1.0, 1.0, 1.0, 1.0, 1.0];
        assert_eq!(ratio([5.0; 6], &hidden), None);
    }
}
