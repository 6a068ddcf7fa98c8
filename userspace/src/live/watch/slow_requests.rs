//! Counts requests for the metrics, and remembers which slow requests have already raised an incident.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::wait_metrics::Buckets;
use crate::events::perfweave_events::SocketNote;
use crate::events::{Ending, NoteKind, RequestId};
use crate::timeline::{Request, Server};

/// The most servers that have their own series. The requests of all further servers are counted together.
const SERVERS_LIMIT: usize = 100;
/// A server that has had no request for this long loses its series.
const IDLE_LIMIT_NS: u64 = 600_000_000_000;

#[derive(Clone, Default)]
pub struct ServerTotals {
    /// The durations of the requests that finished.
    pub durations: Buckets,
    pub queued_ns: u64,
    /// The number of requests that passed `--slow-request`.
    pub slow: u64,
    last_ns: u64,
}

#[derive(Clone, Default)]
pub struct RequestTotals {
    pub all: ServerTotals,
    /// `None` stands for the servers that have no series of their own.
    pub by_server: BTreeMap<Option<Server>, ServerTotals>,
    /// The number of requests that ended in each way, indexed by [`Ending`].
    pub endings: [u64; Ending::ALL.len()],
    /// The number of connections or turns that were not reported as requests, by the reason.
    pub notes: BTreeMap<NoteKind, u64>,
}

#[derive(Default)]
pub struct SlowRequests {
    pub totals: RequestTotals,
    /// For each slow request that has not ended, whether an incident covers it.
    pub is_saved: FxHashMap<RequestId, bool>,
}

impl RequestTotals {
    /// Applies `change` to the totals of all requests, and to those of the request's server.
    fn update(&mut self, request: &Request, change: impl Fn(&mut ServerTotals)) {
        let mut key = Some(request.server.clone());
        if self.by_server.len() >= SERVERS_LIMIT && !self.by_server.contains_key(&key) {
            key = None;
        }
        let own = self.by_server.entry(key).or_default();
        own.last_ns = own.last_ns.max(request.span.end);
        [own, &mut self.all].into_iter().for_each(change);
    }

    pub fn count(&mut self, request: &Request) {
        self.endings[request.ending as usize] += 1;
        if request.ending == Ending::Finished {
            let bucket = Buckets::index_of(request.duration_ns());
            self.update(request, |totals| {
                totals.durations.add(bucket, request.duration_ns());
                totals.queued_ns += request.queued_ns;
            });
        }
    }

    pub fn count_as_slow(&mut self, request: &Request) {
        self.update(request, |totals| totals.slow += 1);
    }

    pub fn count_note(&mut self, note: &SocketNote) {
        *self.notes.entry(note.kind).or_default() += note.count;
    }

    pub fn forget_idle_servers(&mut self, now_ns: u64) {
        self.by_server
            .retain(|server, totals| server.is_none() || totals.last_ns + IDLE_LIMIT_NS > now_ns);
    }
}
