//! Sums a set of requests: their durations, their endings, and where the slow and the typical ones spent their time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::histogram::{self, Histogram};
use crate::events::Ending;
use crate::timeline::{Request, RequestTime};

/// A summary while requests are still being added.
#[derive(Default)]
pub struct Sums {
    durations: Histogram,
    /// The time of the requests that finished, keyed by the histogram bucket of their durations, less its low bits.
    by_duration: FxHashMap<u32, RequestTime>,
    endings: [u64; Ending::ALL.len()],
    overlapping_loss: u64,
}

pub struct Summary {
    /// The durations of the requests that finished. `all`, `slowest` and `typical` also cover only those requests.
    pub durations: Histogram,
    pub all: RequestTime,
    /// The time of the slowest hundredth of the requests.
    pub slowest: RequestTime,
    /// The time of the middle half of the requests, ranked by duration.
    pub typical: RequestTime,
    /// The number of requests that ended in each way, indexed by [`Ending`].
    pub endings: [u64; Ending::ALL.len()],
    /// The number of finished requests that overlap a loss of scheduler events.
    pub overlapping_loss: u64,
}

impl Sums {
    /// Adds a request. Each further one of the `ignored_bits` halves the memory, and the precision of the ranks.
    #[inline]
    pub fn add(&mut self, request: &Request, time: &RequestTime, ignored_bits: u32) {
        self.endings[request.ending as usize] += 1;
        if request.ending == Ending::Finished {
            self.durations.add(request.duration_ns());
            let bucket = histogram::index_of(request.duration_ns()) >> ignored_bits;
            self.by_duration.entry(bucket).or_default().add_all(time);
            self.overlapping_loss += u64::from(request.overlaps_loss);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.durations.merge(&other.durations);
        other
            .by_duration
            .iter()
            .for_each(|(&bucket, time)| self.by_duration.entry(bucket).or_default().add_all(time));
        self.endings.iter_mut().zip(other.endings).for_each(|(own, more)| *own += more);
        self.overlapping_loss += other.overlapping_loss;
    }

    pub fn finish(self) -> Summary {
        let (count, by_duration) = (self.durations.count, BTreeMap::from_iter(self.by_duration));
        let ranked = |ranks| RequestTime::of_ranks(by_duration.values(), ranks);
        Summary {
            all: ranked(0..count),
            slowest: ranked(count - count.div_ceil(100)..count),
            typical: ranked(count / 4..count - count / 4),
            durations: self.durations,
            endings: self.endings,
            overlapping_loss: self.overlapping_loss,
        }
    }
}

impl Summary {
    /// Returns each ending other than `Finished` that some request had, with the number of such requests.
    pub fn unfinished(&self) -> impl Iterator<Item = (Ending, u64)> {
        let all = Ending::ALL.into_iter().map(|(ending, _)| ending).zip(self.endings);
        all.filter(|&(ending, count)| ending != Ending::Finished && count > 0)
    }
}
