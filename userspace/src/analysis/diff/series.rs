//! Spreads an amount over a recording's time, in 16 to 32 slices. The differences between the slices show how far the
//! amount's rate can be trusted.

use std::ops::Range;

const SLICES: usize = 32;
/// The narrowest slice is 2 to this power nanoseconds wide, which is about a millisecond.
const LEAST_WIDTH_BITS: u32 = 20;

/// An amount for each slice of time. Times count from the recording's start, and the slices double in width whenever
/// the recording outgrows them.
#[derive(Clone)]
pub struct Series {
    width_bits: u32,
    slices: [u64; SLICES],
}

impl Default for Series {
    fn default() -> Self {
        Self { width_bits: LEAST_WIDTH_BITS, slices: [0; _] }
    }
}

impl Series {
    /// Spreads `amount` evenly over `span`.
    #[inline(always)]
    pub fn add(&mut self, span: Range<u64>, mut amount: u64) {
        self.widen_to(span.end);
        let (first, last) = (span.start >> self.width_bits, span.end >> self.width_bits);
        let mut start_ns = span.start;
        for slice in first..last {
            let end_ns = (slice + 1) << self.width_bits;
            let part = u128::from(amount) * u128::from(end_ns - start_ns)
                / u128::from(span.end - start_ns);
            self.slices[slice as usize] = self.slices[slice as usize].saturating_add(part as u64);
            (start_ns, amount) = (end_ns, amount - part as u64);
        }
        self.slices[last as usize] = self.slices[last as usize].saturating_add(amount);
    }

    #[inline(always)]
    fn widen_to(&mut self, time_ns: u64) {
        while time_ns >> self.width_bits >= SLICES as u64 {
            let pairs = self.slices.as_chunks::<2>().0;
            let pair = |at: usize| pairs.get(at).map_or(0, |[a, b]| a.saturating_add(*b));
            (self.slices, self.width_bits) = (std::array::from_fn(pair), self.width_bits + 1);
        }
    }

    /// Estimates the combined rate per second of all the series, in a recording that lasted `duration_ns`.
    pub fn rate<'a>(all: impl IntoIterator<Item = &'a Self>, duration_ns: u64) -> Estimate {
        let mut sum = Self::default();
        sum.widen_to(duration_ns);
        for mut series in all.into_iter().cloned() {
            series.widen_to(duration_ns);
            (sum.slices.iter_mut().zip(series.slices))
                .for_each(|(sum, own)| *sum = sum.saturating_add(own));
        }
        let per_second = |amount: f64, ns: u64| amount * 1e9 / ns.max(1) as f64;
        let whole = &sum.slices[..((duration_ns >> sum.width_bits) as usize).max(2)];
        let rates = || whole.iter().map(|&amount| per_second(amount as f64, 1 << sum.width_bits));
        let count = whole.len() as f64;
        let mean = rates().sum::<f64>() / count;
        let variance = rates().map(|rate| (rate - mean).powi(2)).sum::<f64>() / (count - 1.0);
        let total = sum.slices.iter().map(|&amount| amount as f64).sum();
        Estimate { value: per_second(total, duration_ns), error: (variance / count).sqrt() }
    }
}

/// A figure with its standard error.
#[derive(Clone, Copy, Debug, Default)]
pub struct Estimate {
    pub value: f64,
    pub error: f64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_steady_rate_is_certain_and_a_single_event_is_not() {
        const MS: u64 = 1_000_000;
        let (mut steady, mut once) = (Series::default(), Series::default());
        (0..10_000).for_each(|ms| steady.add(ms * MS..ms * MS + MS / 4, MS / 4));
        once.add(0..10 * MS, 10 * MS);
        let [steady, once] = [steady, once].map(|series| Series::rate([&series], 10_000 * MS));
        assert_eq!([steady.value, once.value], [250e6, 1e6]);
        assert!(steady.error < steady.value / 1000.0 && once.error > once.value * 0.9);
    }
}
