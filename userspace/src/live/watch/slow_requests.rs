//! Counts requests for the metrics, and remembers which slow ones have been raised.

use rustc_hash::FxHashMap;

use super::wait_metrics::Buckets;
use crate::events::{Ending, RequestId};
use crate::timeline::Request;

#[derive(Clone, Default)]
pub struct RequestTotals {
    /// Of those that finished.
    pub durations: Buckets,
    /// By [`Ending`].
    pub endings: [u64; Ending::ALL.len()],
    /// Those that passed `--slow-request`.
    pub slow: u64,
}

#[derive(Default)]
pub struct SlowRequests {
    pub totals: RequestTotals,
    /// For each slow request that has not ended, whether an incident has it.
    pub is_saved: FxHashMap<RequestId, bool>,
}

impl SlowRequests {
    pub fn count(&mut self, request: &Request) {
        self.totals.endings[request.ending as usize] += 1;
        if request.ending == Ending::Finished {
            self.totals
                .durations
                .add(Buckets::index_of(request.duration_ns()), request.duration_ns());
        }
    }
}
