//! Follows each request from thread to thread, and joins it to the segments of those threads.
//!
//! A request ends while its thread is running, and the model describes a run only when the thread leaves the CPU. So an
//! activation stays *unjoined* until the intervals of its thread have covered it, and a request's time is complete once
//! the request has ended and has no unjoined activation. Time that no segment covers is unknown.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::past::Past;
use super::request::{Activation, Request, RequestSpan};
use super::time::{RequestTime, TimeClass};
use crate::events::{Ending, RequestId};
use crate::timeline::segments::Segment;
use crate::timeline::thread::Thread;

/// A request with more activations than this lists only its first ones and its last, and the same goes for its waits.
/// The request's time still covers them all.
const LIST_LIMIT: usize = 1 << 15;
/// The limit in a live session, which explains a request from its saved incident and not from these lists.
const LIVE_LIST_LIMIT: usize = 4;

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
    /// Whether the last of `unjoined` is only presumed. Observers are shown it, but no time is joined to it.
    is_presuming: bool,
    /// The segments that may yet be given to a request. Only the threads of a server on sockets have any.
    past: Past,
}

impl ThreadRequests {
    #[inline]
    fn stop_presuming(&mut self) {
        if std::mem::take(&mut self.is_presuming) {
            self.unjoined.pop();
        }
    }
}

#[derive(Default)]
pub struct RequestTracker {
    /// Whether requests are joined to segments. If not, the tracker only follows requests, and forgets each when it
    /// ends.
    pub joins_segments: bool,
    pub is_live: bool,
    requests: FxHashMap<RequestId, Tracked>,
    /// The processes that have served requests on sockets.
    servers: FxHashSet<u32>,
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
            .map(|(&tid, of)| (tid, ThreadRequests { serving: of.serving, ..Default::default() }));
        Self {
            requests: requests.collect(),
            threads: threads.collect(),
            servers: self.servers.clone(),
            ..Self::default()
        }
    }

    /// Returns about how much memory the open requests take.
    pub fn bytes(&self) -> usize {
        self.open()
            .map(|request| {
                let socket = request
                    .socket
                    .as_ref()
                    .map_or(0, |socket| size_of_val(&**socket) + size_of_val(&socket.waits[..]));
                2 * size_of::<Tracked>() + size_of_val(&request.activations[..]) + socket
            })
            .sum()
    }

    /// Returns whether any thread that the model knows has worked on a request.
    #[inline(always)]
    pub fn has_threads(&self) -> bool {
        !self.threads.is_empty() || !self.servers.is_empty()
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
        tracked.request.activations.truncate(LIST_LIMIT - 1);
        tracked.request.activations.push(activation);
        former_tid
    }

    /// Returns the most activations, and the most waits, that a request lists.
    pub fn list_limit(&self) -> usize {
        if self.is_live { LIVE_LIST_LIMIT } else { LIST_LIMIT }
    }

    /// Returns an open request.
    #[inline]
    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Request> {
        self.requests
            .get_mut(&id)
            .filter(|tracked| !tracked.has_ended)
            .map(|tracked| &mut tracked.request)
    }

    /// Makes the tracker keep the past of the process's threads, for [`Self::add_activation`].
    pub fn note_server(&mut self, pid: u32) {
        self.servers.insert(pid);
    }

    pub fn is_server(&self, pid: u32) -> bool {
        self.servers.contains(&pid)
    }

    /// Gives a request an activation that is over already. It must lie after the thread's last [`Self::restart`], and
    /// after any other activation that the thread has been given.
    pub fn add_activation(&mut self, id: RequestId, activation: Activation) {
        let limit = self.list_limit();
        let Some(tracked) = self.requests.get_mut(&id) else { return };
        if self.joins_segments {
            let (thread, span) =
                (self.threads.entry(activation.thread.tid).or_default(), activation.span.clone());
            thread.stop_presuming();
            if span.start < thread.past.end_ns() {
                thread.past.add_to(&span, tracked.time.get_or_insert_default());
            }
            if span.end > thread.past.end_ns() {
                thread.unjoined.push(RequestSpan {
                    id,
                    label: tracked.request.label.clone(),
                    span,
                });
                tracked.unjoined += 1;
            }
        }
        tracked.request.list_activation(activation, limit);
    }

    /// Forgets the thread's past, none of which can be given to a request any more. Until the next call, observers are
    /// told that the thread works on the request `presumed`.
    pub fn restart(&mut self, tid: u32, now_ns: u64, presumed: Option<RequestId>) {
        if self.joins_segments {
            let thread = self.threads.entry(tid).or_default();
            thread.stop_presuming();
            thread.past.clear();
            if let Some(Tracked { request, .. }) = presumed.and_then(|id| self.requests.get(&id)) {
                thread.unjoined.push(RequestSpan {
                    id: request.id,
                    label: request.label.clone(),
                    span: now_ns..u64::MAX,
                });
                thread.is_presuming = true;
            }
        }
    }

    /// Forgets a request without reporting it, and returns it.
    pub fn discard(&mut self, id: RequestId) -> Option<Request> {
        self.requests.remove(&id).map(|tracked| tracked.request)
    }

    /// Moves the activations of the request `from`, all of which are on the thread `tid`, to the request `to`. Then
    /// forgets `from`, and returns it.
    pub fn move_activations(
        &mut self,
        from: RequestId,
        to: RequestId,
        tid: u32,
    ) -> Option<Request> {
        let (limit, mut former) = (self.list_limit(), self.requests.remove(&from)?);
        let tracked = self.requests.get_mut(&to)?;
        former.time.inspect(|time| tracked.time.get_or_insert_default().add_all(time));
        tracked.unjoined += former.unjoined;
        if let Some(thread) = self.threads.get_mut(&tid) {
            thread.stop_presuming();
            for of in thread.unjoined.iter_mut().filter(|of| of.id == from) {
                (of.id, of.label) = (to, tracked.request.label.clone());
            }
        }
        former
            .request
            .activations
            .drain(..)
            .for_each(|activation| tracked.request.list_activation(activation, limit));
        Some(former.request)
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
    /// `first_try_ns` is when that wait began. `is_idle` says whether the thread was waiting for work.
    /// Returns the thread's unjoined activations.
    pub fn join<'s>(
        &mut self,
        (of, interval): (&Thread, &Range<u64>),
        segments_in: impl Fn(&Range<u64>) -> &'s [Segment],
        (first_try_ns, is_idle): (Option<u64>, bool),
    ) -> &[RequestSpan] {
        if of.pid.is_some_and(|pid| self.servers.contains(&pid)) {
            let past = &mut self.threads.entry(of.tid).or_default().past;
            segments_in(interval).iter().for_each(|segment| past.push(segment, is_idle));
        }
        let Some(thread) = self.threads.get(&of.tid) else { return &[] };
        let certain = &thread.unjoined[..thread.unjoined.len() - usize::from(thread.is_presuming)];
        for RequestSpan { id, span, .. } in
            certain.iter().take_while(|of| of.span.start < interval.end)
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
        self.servers.retain(|&pid| gone.binary_search(&pid).is_err());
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
            if let Some(socket) = &request.socket {
                time.add_class(TimeClass::QUEUED, request.queued_ns);
                time.add_class(TimeClass::IN_CALLS, socket.call_ns());
                for parking in &socket.parkings {
                    time.add_class(TimeClass::of_parking(parking.kind), parking.ns);
                }
            }
            time.fill_to(request.duration_ns());
            self.completed.push((request, time));
        }
    }
}
