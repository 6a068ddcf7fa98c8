//! Gives each request of the stream its thread.

use std::ops::Range;
use std::sync::Arc;

use super::interval::Request;
use super::model::Model;
use super::observer::Observer;
use crate::events::Ending;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::RequestStart;

impl<O: Observer> Model<O> {
    pub(super) fn on_request_start(&mut self, start: &RequestStart, cpu: u32) {
        self.end_request(start.tid, Ending::Abandoned);
        let entry = self.identify(TaskId { pid: start.pid, tid: start.tid }, None);
        entry.blocks.is_in_request = true;
        let thread = entry.thread.clone();
        let span = Range { start: self.now_ns.saturating_sub(start.elapsed_ns), end: self.now_ns };
        let request = Request {
            thread,
            span,
            cpu,
            label: Arc::from(&start.label[..]),
            ending: Ending::Ongoing,
            overlaps_loss: false,
        };
        self.outlet.observer.request_start(&request);
        self.requests.insert(start.tid, request);
    }

    pub(super) fn end_request(&mut self, tid: u32, ending: Ending) {
        if let Some(open) = self.requests.remove(&tid) {
            if let Some(entry) = self.threads.entries.get_mut(tid) {
                // The block that a request is stuck in at the end is closed after it.
                entry.blocks.is_in_request = ending == Ending::Ongoing;
            }
            let request = Request { ending, ..self.as_of(open, self.now_ns) };
            self.outlet.observer.request(&request);
        }
    }

    pub fn is_in_request(&self, tid: u32) -> bool {
        self.requests.contains_key(&tid)
    }

    /// Those that have lasted `least_ns` at `time_ns`, and go on.
    pub fn ongoing_requests(&self, time_ns: u64, least_ns: u64) -> Vec<Request> {
        let long = self
            .requests
            .values()
            .filter(|open| time_ns.saturating_sub(open.span.start) >= least_ns);
        long.map(|open| self.as_of(open.clone(), time_ns)).collect()
    }

    fn as_of(&self, open: Request, time_ns: u64) -> Request {
        let span = open.span.start..time_ns;
        Request { overlaps_loss: self.losses.until_ns > span.start, span, ..open }
    }
}
