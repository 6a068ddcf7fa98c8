//! A histogram of durations that is accurate to within 1%. Each thread has one and most hold few values, so it starts
//! sparse, where hdrhistogram would take tens of kilobytes.

/// Each doubling of the duration is divided into `1 << PRECISION_BITS` buckets.
const PRECISION_BITS: u32 = 6;

/// Once a histogram has this many values, it is worth keeping a counter for every bucket.
const SPARSE_COUNT_LIMIT: u64 = 2048;

#[derive(Clone, Default)]
pub struct Histogram {
    /// The index and the count of each bucket that the first values fell in, sorted by index.
    sparse: Vec<(u32, u64)>,
    /// The counts of the values that came after the first [`SPARSE_COUNT_LIMIT`], indexed by bucket.
    dense: Vec<u64>,
    pub count: u64,
    pub max_ns: u64,
}

/// Returns how many low bits of a duration its bucket ignores.
#[inline]
fn slack_bits(ns: u64) -> u32 {
    (ns | 1).ilog2().saturating_sub(PRECISION_BITS)
}

/// Returns the index of the bucket for a duration. A longer duration never has a lower index.
#[inline]
pub fn index_of(ns: u64) -> u32 {
    (slack_bits(ns) << PRECISION_BITS) + (ns >> slack_bits(ns)) as u32
}

fn lowest_ns(index: u32) -> u64 {
    let slack_bits = (index >> PRECISION_BITS).saturating_sub(1);
    u64::from(index - (slack_bits << PRECISION_BITS)) << slack_bits
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, ns: u64) {
        self.add_many(index_of(ns), 1);
        self.max_ns = self.max_ns.max(ns);
    }

    #[inline]
    fn add_many(&mut self, index: u32, count: u64) {
        if self.count < SPARSE_COUNT_LIMIT {
            match self.sparse.binary_search_by_key(&index, |&(index, _)| index) {
                Ok(place) => self.sparse[place].1 += count,
                Err(place) => self.sparse.insert(place, (index, count)),
            }
        } else {
            if self.dense.len() <= index as usize {
                self.dense.resize(index as usize + 1, 0);
            }
            self.dense[index as usize] += count;
        }
        self.count += count;
    }

    /// Returns the lowest value and the count of each bucket in use, in ascending order. A bucket appears twice if it
    /// has both a sparse and a dense count.
    fn buckets(&self) -> Vec<(u64, u64)> {
        let dense = (0..).zip(self.dense.iter().copied()).filter(|&(_, count)| count > 0);
        let mut buckets: Vec<_> = dense
            .chain(self.sparse.iter().copied())
            .map(|(index, count)| (lowest_ns(index), count))
            .collect();
        buckets.sort();
        buckets
    }

    pub fn merge(&mut self, other: &Self) {
        other
            .buckets()
            .into_iter()
            .for_each(|(lowest_ns, count)| self.add_many(index_of(lowest_ns), count));
        self.max_ns = self.max_ns.max(other.max_ns);
    }

    /// Returns the duration at a percentile, or zero if the histogram is empty.
    pub fn percentile_ns(&self, percent: u64) -> u64 {
        self.at_rank_ns((self.count * percent).div_ceil(100))
    }

    /// Returns the standard deviation of the durations.
    pub fn deviation_ns(&self) -> f64 {
        let buckets = self.buckets();
        let mean_of = |power| {
            let sum: f64 =
                buckets.iter().map(|&(ns, count)| (ns as f64).powi(power) * count as f64).sum();
            sum / self.count.max(1) as f64
        };
        (mean_of(2) - mean_of(1).powi(2)).max(0.0).sqrt()
    }

    /// Returns the duration that has this rank, where the shortest duration has rank one.
    pub fn at_rank_ns(&self, mut rank: u64) -> u64 {
        let reached = self.buckets().into_iter().find(|&(_, count)| {
            rank = rank.saturating_sub(count);
            rank == 0
        });
        reached.map_or(0, |(lowest_ns, _)| {
            (lowest_ns + (1 << slack_bits(lowest_ns)) / 2).min(self.max_ns)
        })
    }

    /// Counts the durations in rows whose upper bounds are 1 µs, 2 µs, 4 µs and so on. Returns each row's bound and
    /// count. A duration is counted only in the first row that it fits.
    pub fn doublings(&self) -> Vec<(u64, u64)> {
        let mut rows: Vec<(u64, u64)> = Vec::new();
        for (lowest_ns, count) in self.buckets() {
            let row = (lowest_ns / 1000).checked_ilog2().map_or(0, |log| log as usize + 1);
            rows.extend((rows.len()..=row).map(|row| (1000_u64.saturating_mul(1 << row), 0)));
            rows[row].1 += count;
        }
        rows
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, proptest};

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn percentiles_are_within_one_percent(mut values in prop::collection::vec(0..1_u64 << 40, 1..5000), percent in 1..=100_u64) {
            let mut histogram = Histogram::default();
            values.iter().for_each(|&ns| histogram.add(ns));
            values.sort_unstable();
            let exact = values[(values.len() * percent as usize).div_ceil(100) - 1];
            assert!(histogram.percentile_ns(percent).abs_diff(exact) <= exact / 100);
            assert_eq!(histogram.doublings().iter().map(|(_, count)| count).sum::<u64>(), values.len() as u64);
        }
    }
}
