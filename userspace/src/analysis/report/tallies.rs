//! Sums the time that was lost by what the first pass can tell of its cause, and keeps a few examples of each sum.

use std::hash::Hash;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::explain::ExplainedDelay;
use crate::timeline::Thread;

/// A single loss is long if it lasts this long.
pub const LONG_NS: u64 = 20_000_000;
/// The most sums that are kept. Past it, the cheaper half is dropped.
const TALLIES_LIMIT: usize = 512;
/// A sum counts up to this many different threads.
const THREADS_LIMIT: usize = 1000;

/// The length of a loss, in steps of a factor of four. Losses of very different lengths seldom have one cause.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Size(u32);

impl Size {
    /// The size of the losses that are at least a sixteenth of [`LONG_NS`]. All shorter ones have one size.
    pub const SHORT: Self = Self(1);
    pub const MEDIUM: Self = Self(2);
    pub const LONG: Self = Self(3);
    pub const VERY_LONG: Self = Self(4);

    #[inline]
    pub fn of(ns: u64) -> Self {
        Self((ns / (LONG_NS / 64)).max(1).ilog2() / 2)
    }
}

/// One loss.
pub struct Loss<'a> {
    pub ns: u64,
    /// How long the wait or the request has lasted.
    pub length_ns: u64,
    /// Whether the loss only continues an earlier one.
    pub is_continued: bool,
    thread_serial: u64,
    pub label: Option<&'a Arc<[u8]>>,
}

impl Loss<'_> {
    #[inline]
    pub fn of(thread: &Thread, ns: u64) -> Self {
        Self { ns, length_ns: ns, is_continued: false, thread_serial: thread.serial, label: None }
    }
}

#[derive(Default)]
pub struct Tally {
    pub times: u64,
    pub lost_ns: u64,
    pub threads: FxHashSet<u64>,
    label: Option<Arc<[u8]>>,
    pub has_several_labels: bool,
    longest: Option<(u64, ExplainedDelay)>,
    /// The last two losses whose numbers were powers of two. The longest loss often has a cause of its own.
    ordinary: Vec<ExplainedDelay>,
}

impl Tally {
    #[inline]
    fn add(&mut self, loss: Loss, example: impl Fn() -> ExplainedDelay) {
        self.times += u64::from(!loss.is_continued || self.times == 0);
        self.lost_ns = self.lost_ns.saturating_add(loss.ns);
        if self.threads.len() < THREADS_LIMIT {
            self.threads.insert(loss.thread_serial);
        }
        if let Some(label) = loss.label {
            self.has_several_labels |= self.label.get_or_insert_with(|| label.clone()) != label;
        }
        if self.longest.as_ref().is_none_or(|&(longest_ns, _)| loss.length_ns > longest_ns) {
            self.longest = Some((loss.length_ns, example()));
        } else if self.times.is_power_of_two() && !loss.is_continued {
            self.ordinary.insert(0, example());
            self.ordinary.truncate(2);
        }
    }

    pub fn longest_ns(&self) -> u64 {
        self.longest.as_ref().map_or(0, |&(ns, _)| ns)
    }

    pub fn ordinary_ns(&self) -> u64 {
        self.ordinary.iter().map(ExplainedDelay::duration_ns).fold(0, u64::saturating_add)
    }

    /// Returns the longest example. If there is to be a vote, two ordinary ones follow it, which can outvote it.
    pub fn take_examples(&mut self, has_vote: bool) -> Vec<ExplainedDelay> {
        let ordinary =
            Some(std::mem::take(&mut self.ordinary)).filter(|all| has_vote && all.len() == 2);
        let longest = self.longest.take().map(|(_, example)| example);
        longest.into_iter().chain(ordinary.into_iter().flatten()).collect()
    }
}

pub struct Tallies<K>(FxHashMap<(K, Size), Tally>);

impl<K> Default for Tallies<K> {
    fn default() -> Self {
        Self(FxHashMap::default())
    }
}

impl<K: Eq + Hash> Tallies<K> {
    #[inline]
    pub fn add(&mut self, key: K, size: Size, loss: Loss, example: impl Fn() -> ExplainedDelay) {
        if self.0.len() >= TALLIES_LIMIT {
            self.drop_cheaper_half();
        }
        self.0.entry((key, size)).or_default().add(loss, example);
    }

    #[cold]
    fn drop_cheaper_half(&mut self) {
        let mut costs_ns = Vec::from_iter(self.0.values().map(|tally| tally.lost_ns));
        let (_, &mut median_ns, _) = costs_ns.select_nth_unstable(self.0.len() / 2);
        self.0.retain(|_, tally| tally.lost_ns > median_ns);
    }

    pub fn into_all(self) -> Vec<(K, Size, Tally)> {
        self.0.into_iter().map(|((key, size), tally)| (key, size, tally)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::explain::Subject;
    use crate::events::perf_data::record::TaskId;
    use crate::events::perf_data::side_band::Comm;

    #[test]
    fn a_size_begins_exactly_at_its_bound() {
        let sizes = [0, 1_249_999, 1_250_000, LONG_NS - 1, LONG_NS, 4 * LONG_NS].map(Size::of);
        assert!(
            sizes == [Size(0), Size(0), Size::SHORT, Size::MEDIUM, Size::LONG, Size::VERY_LONG]
        );
    }

    #[test]
    fn a_costly_sum_stays_whole_among_countless_cheap_ones() {
        let thread = Arc::new(Thread::of_sample(TaskId::main_thread(1), Comm::UNKNOWN));
        let example = || ExplainedDelay::unsplit(thread.clone(), 0..1, Subject::Wait);
        let mut tallies = Tallies::default();
        for key in 1..=100_000 {
            tallies.add(0, Size::SHORT, Loss::of(&thread, 10), example);
            tallies.add(key, Size::SHORT, Loss::of(&thread, 20), example);
        }
        let all = tallies.into_all();
        assert!(all.len() <= TALLIES_LIMIT);
        assert_eq!(all.iter().find(|(key, ..)| *key == 0).unwrap().2.lost_ns, 1_000_000);
    }
}
