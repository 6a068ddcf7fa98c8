//! Counts requests for the metrics, and remembers which slow requests have already raised an incident.

use rustc_hash::FxHashMap;

use super::wait_metrics::Buckets;
use crate::events::{Ending, RequestId};
use crate::timeline::Request;

#[derive(Clone, Default)]
pub struct RequestTotals {
    /// The durations of the requests that finished.
    pub durations: Buckets,
    /// The number of requests that ended in each way, indexed by [`Ending`].
    pub endings: [u64; Ending::ALL.len()],
    /// The number of requests that passed `--slow-request`.
    pub slow: u64,
}

#[derive(Default)]
pub struct SlowRequests {
    pub totals: RequestTotals,
    /// For each slow request that has not ended, whether an incident covers it.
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
