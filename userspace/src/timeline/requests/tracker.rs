//! Follows each request from thread to thread, and joins it to the segments of those threads.
//!
//! A request ends while its thread is running, and the model describes a run only when the thread leaves the CPU. So an
//! activation stays *unjoined* until the intervals of its thread have covered it, and a request's time is complete once
//! the request has ended and has no unjoined activation. Time that no segment covers is unknown.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::request::{Activation, Request, RequestSpan};
use super::time::RequestTime;
use crate::events::{Ending, RequestId};
use crate::timeline::segments::Segment;

/// A request with more activations than this lists only its first ones and its last. The request's time still covers
/// all of its activations.
const ACTIVATIONS_LIMIT: usize = 1024;

#[derive(Clone)]
struct Tracked {
    /// The request, whose ending is [`Ending::Ongoing`] until the request has ended.
    request: Request,
    has_ended: bool,
    /// The tid of the thread that works on the request now.
    active_on: Option<u32>,
    unjoined: u32,
    /// The request's time so far. It is `None` until a segment has been joined to the request.
    time: Option<Box<RequestTime>>,
}

#[derive(Clone, Default)]
struct ThreadRequests {
    serving: Option<RequestId>,
    /// The activations that the thread's intervals have not covered yet, in order of time.
    unjoined: Vec<RequestSpan>,
}

#[derive(Default)]
pub struct RequestTracker {
    /// Whether requests are joined to segments. If not, the tracker only follows requests, and forgets each when it
    /// ends.
    pub joins_segments: bool,
    requests: FxHashMap<RequestId, Tracked>,
    /// The requests of each thread, keyed by tid.
    threads: FxHashMap<u32, ThreadRequests>,
    /// The requests whose time is complete, for the model to hand on.
    pub completed: Vec<(Request, Box<RequestTime>)>,
}

impl RequestTracker {
    /// Returns a copy that knows the open requests and their threads, but nothing of the requests' time.
    pub fn without_time(&self) -> Self {
        let open = self.requests.iter().filter(|(_, tracked)| !tracked.has_ended);
        let requests =
            open.map(|(&id, tracked)| (id, Tracked { unjoined: 0, time: None, ..tracked.clone() }));
        let serving = self.threads.iter().filter(|(_, thread)| thread.serving.is_some());
        let threads = serving
            .map(|(&tid, of)| (tid, ThreadRequests { serving: of.serving, unjoined: Vec::new() }));
        Self { requests: requests.collect(), threads: threads.collect(), ..Self::default() }
    }

    /// Returns about how much memory the open requests take.
    pub fn bytes(&self) -> usize {
        self.open()
            .map(|request| 2 * size_of::<Tracked>() + size_of_val(&request.activations[..]))
            .sum()
    }

    /// Returns whether any thread that the model knows has worked on a request.
    #[inline(always)]
    pub fn has_threads(&self) -> bool {
        !self.threads.is_empty()
    }

    pub fn is_open(&self, id: RequestId) -> bool {
        self.requests.get(&id).is_some_and(|tracked| !tracked.has_ended)
    }

    /// Returns whether the id belongs to a request that is open, or whose time is not complete yet.
    pub fn is_taken(&self, id: RequestId) -> bool {
        self.requests.contains_key(&id)
    }

    /// Returns the request that the thread works on now.
    pub fn served_by(&self, tid: u32) -> Option<&Request> {
        Some(&self.requests.get(&self.threads.get(&tid)?.serving?)?.request)
    }

    /// Returns the requests that have not ended, in no particular order.
    pub fn open(&self) -> impl Iterator<Item = &Request> {
        self.requests.values().filter(|tracked| !tracked.has_ended).map(|tracked| &tracked.request)
    }

    /// Returns a copy of an open request as it would be if it ended at `time_ns`.
    pub fn until(&self, id: RequestId, time_ns: u64) -> Option<Request> {
        let Tracked { request, active_on, .. } = self.requests.get(&id)?;
        let mut request = request.clone();
        request.span.end = time_ns;
        if let Some(last) = request.activations.last_mut().filter(|_| active_on.is_some()) {
            last.span.end = time_ns;
        }
        Some(request)
    }

    /// Starts to track a request. The request's id must not be taken, and the caller must then give the request its
    /// first activation with [`Self::activate`].
    pub fn begin(&mut self, request: Request) {
        let tracked =
            Tracked { request, has_ended: false, active_on: None, unjoined: 0, time: None };
        self.requests.insert(tracked.request.id, tracked);
    }

    /// Makes the activation's thread take up the request `id`, and leave any request that the thread worked on before.
    /// Returns the tid of another thread that worked on the request `id` until now, if there is one.
    pub fn activate(&mut self, id: RequestId, activation: Activation) -> Option<u32> {
        let (tid, Range { start, end: now_ns }) = (activation.thread.tid, activation.span.clone());
        self.deactivate(tid, now_ns);
        let former_tid = self.requests.get(&id)?.active_on;
        former_tid.inspect(|&former_tid| self.deactivate(former_tid, now_ns));
        let (tracked, thread) = (self.requests.get_mut(&id)?, self.threads.entry(tid).or_default());
        (tracked.active_on, thread.serving) = (Some(tid), Some(id));
        if self.joins_segments {
            // A request that began before the file may reach back past the thread's previous request.
            let start = thread.unjoined.last().map_or(start, |last| start.max(last.span.end));
            let label = tracked.request.label.clone();
            thread.unjoined.push(RequestSpan { id, label, span: start..u64::MAX });
            tracked.unjoined += 1;
        }
        tracked.request.activations.truncate(ACTIVATIONS_LIMIT - 1);
        tracked.request.activations.push(activation);
        former_tid
    }

    /// Makes the thread stop working on its request, if it has one.
    pub fn deactivate(&mut self, tid: u32, now_ns: u64) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        if let Some(tracked) = thread.serving.take().and_then(|id| self.requests.get_mut(&id)) {
            tracked.active_on = None;
            tracked
                .request
                .activations
                .last_mut()
                .into_iter()
                .for_each(|last| last.span.end = now_ns);
            thread.unjoined.last_mut().into_iter().for_each(|last| last.span.end = now_ns);
        }
    }

    /// Ends an open request, and shows the request to `announce`. Returns the tid of the thread that worked on the
    /// request until now.
    pub fn end(
        &mut self,
        id: RequestId,
        (ending, now_ns): (Ending, u64),
        lossy_until_ns: u64,
        announce: impl FnOnce(&Request),
    ) -> Option<u32> {
        let tid = self.requests.get(&id).filter(|tracked| !tracked.has_ended)?.active_on;
        tid.inspect(|&tid| self.deactivate(tid, now_ns));
        let Tracked { request, has_ended, unjoined, .. } = self.requests.get_mut(&id)?;
        (request.ending, request.span.end, *has_ended) = (ending, now_ns, true);
        request.overlaps_loss = lossy_until_ns > request.span.start;
        announce(request);
        if *unjoined == 0 {
            self.complete(id);
        }
        tid
    }

    /// Adds the segments of one interval of a thread to the time of that thread's requests. `segments_in` lists the
    /// interval's segments that reach into a span. If the interval ends a wait that had timed out before,
    /// `first_try_ns` is when that wait began. Returns the thread's unjoined activations.
    pub fn join<'s>(
        &mut self,
        (tid, interval): (u32, &Range<u64>),
        segments_in: impl Fn(&Range<u64>) -> &'s [Segment],
        first_try_ns: Option<u64>,
    ) -> &[RequestSpan] {
        let Some(thread) = self.threads.get(&tid) else { return &[] };
        for RequestSpan { id, span, .. } in
            thread.unjoined.iter().take_while(|of| of.span.start < interval.end)
        {
            let Some(tracked) = self.requests.get_mut(id) else { continue };
            let time = tracked.time.get_or_insert_default();
            for segment in segments_in(span) {
                let ns = segment.within_ns(span);
                time.add(segment, ns);
                if let Some(first_try_ns) = first_try_ns.filter(|_| ns > 0) {
                    time.join_tries(
                        segment,
                        interval.start.saturating_sub(first_try_ns.max(span.start)),
                    );
                }
            }
        }
        &thread.unjoined
    }

    /// Drops the thread's unjoined activations that ended by `time_ns`, because no further interval will cover them. A
    /// request that has ended is completed when its last unjoined activation is dropped.
    pub fn release(&mut self, tid: u32, time_ns: u64) {
        let Some(thread) = self.threads.get_mut(&tid) else { return };
        let mut unjoined = std::mem::take(&mut thread.unjoined);
        let is_over = |of: &&RequestSpan| of.span.end <= time_ns && of.span.end != u64::MAX;
        for RequestSpan { id, .. } in unjoined.drain(..unjoined.iter().take_while(is_over).count())
        {
            if let Some(tracked) = self.requests.get_mut(&id) {
                tracked.unjoined -= 1;
                if tracked.unjoined == 0 && tracked.has_ended {
                    self.complete(id);
                }
            }
        }
        self.threads.entry(tid).or_default().unjoined = unjoined;
    }

    /// Forgets each thread that is gone, unless the thread is still recorded as working on a request.
    pub fn forget_threads(&mut self, is_gone: impl Fn(u32) -> bool) {
        let mut gone = Vec::from_iter(self.threads.keys().copied().filter(|&tid| is_gone(tid)));
        gone.sort_unstable();
        for tid in gone {
            self.release(tid, u64::MAX);
            if self.served_by(tid).is_none() {
                self.threads.remove(&tid);
            }
        }
    }

    fn complete(&mut self, id: RequestId) {
        if let Some(Tracked { request, time, .. }) = self.requests.remove(&id)
            && self.joins_segments
        {
            let mut time = time.unwrap_or_default();
            time.count = 1;
            time.fill_to(request.duration_ns());
            self.completed.push((request, time));
        }
    }
}
