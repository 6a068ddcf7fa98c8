//! The one way by which a closed interval leaves the model. The interval passes the request tracker on its way to the
//! observer.

use super::interval::Interval;
use super::observer::{Needs, Observer};
use super::requests::RequestTracker;

pub struct Outlet<O> {
    pub observer: O,
    pub needs: Needs,
    pub requests: RequestTracker,
}

impl<O: Observer> Outlet<O> {
    pub fn new(mut observer: O, mut requests: RequestTracker) -> Self {
        let needs = observer.needs();
        requests.joins_segments = needs.joins_requests;
        Self { observer, needs, requests }
    }

    #[inline(always)]
    pub fn interval(&mut self, interval: Interval) {
        if self.needs.joins_requests && self.requests.has_threads() {
            self.join(interval)
        } else {
            self.observer.interval(&interval)
        }
    }

    #[inline(never)]
    fn join(&mut self, interval: Interval) {
        let (tid, end_ns) = (interval.thread.tid, interval.span.end);
        let first_try_ns = interval.block().and_then(|(block, _)| block.retried_since_ns());
        let requests = self.requests.join(
            (interval.thread, &interval.span),
            |span| interval.segments_in(span),
            (first_try_ns, interval.block().is_some_and(|(block, _)| block.may_be_for_work)),
        );
        let mut interval = interval;
        interval.requests = requests;
        self.observer.interval(&interval);
        if requests.first().is_some_and(|oldest| oldest.span.end <= end_ns) {
            self.requests.release(tid, end_ns);
            self.pass_on_completed();
        }
    }

    #[inline]
    pub fn pass_on_completed(&mut self) {
        for (request, time) in self.requests.completed.drain(..) {
            self.observer.request_completed(&request, &time);
        }
    }
}
