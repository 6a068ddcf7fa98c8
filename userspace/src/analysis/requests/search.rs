//! Sums the requests and finds the worst, in memory that does not grow with their number.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::analysis::Filter;
use crate::analysis::histogram::{self, Histogram};
use crate::events::{Ending, RequestId};
use crate::timeline::{Needs, Observer, Request, RequestTime};

pub struct Search<'a> {
    filter: &'a Filter,
    pub durations: Histogram,
    /// The time of the requests that finished, keyed by the histogram bucket of their durations.
    pub by_duration: FxHashMap<u32, RequestTime>,
    pub endings: [u64; Ending::ALL.len()],
    pub overlapping_loss: u64,
    /// Whether the recording has any request, including those that the filter leaves out.
    pub has_any: bool,
    /// The worst requests so far. The longest comes first, and among equals the earliest.
    pub worst: BTreeMap<(Reverse<u64>, u64, RequestId), Request>,
    worst_limit: usize,
}

impl<'a> Search<'a> {
    pub fn new(filter: &'a Filter, worst_limit: usize) -> Self {
        let (durations, by_duration, endings, overlapping_loss, has_any, worst) =
            Default::default();
        Self {
            filter,
            durations,
            by_duration,
            endings,
            overlapping_loss,
            has_any,
            worst,
            worst_limit,
        }
    }

    fn offer_as_worst(&mut self, request: &Request) {
        let rank = (Reverse(request.duration_ns()), request.span.start, request.id);
        if self.worst.len() < self.worst_limit
            || self.worst.last_key_value().is_some_and(|(last, _)| rank < *last)
        {
            self.worst.insert(rank, request.clone());
            if self.worst.len() > self.worst_limit {
                self.worst.pop_last();
            }
        }
    }
}

impl Observer for Search<'_> {
    fn needs(&mut self) -> Needs {
        Needs { joins_requests: true, ..Needs::USUAL }
    }

    fn request_completed(&mut self, request: &Request, time: &RequestTime) {
        self.has_any = true;
        if !self.filter.selects_request(request) {
            return;
        }
        self.endings[request.ending as usize] += 1;
        if request.ending == Ending::Finished {
            self.durations.add(request.duration_ns());
            self.by_duration
                .entry(histogram::index_of(request.duration_ns()))
                .or_default()
                .add_all(time);
            self.overlapping_loss += u64::from(request.overlaps_loss);
        }
        if request.ending.has_duration() {
            self.offer_as_worst(request);
        }
    }
}
