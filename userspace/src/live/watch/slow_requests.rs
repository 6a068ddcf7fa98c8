//! Counts requests for the metrics, and remembers which slow ones have been raised.

use rustc_hash::FxHashMap;

use super::wait_metrics::Buckets;
use crate::events::Ending;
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
    /// By the serial of each thread that is in a slow request, whether an incident has that.
    pub is_saved: FxHashMap<u64, bool>,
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
