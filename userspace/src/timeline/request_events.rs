//! Handles the model's request events. The handlers give each activation its thread, and tell the thread's block
//! history whether the thread is serving a request.

use std::sync::Arc;

use super::causes::{Outcome, close};
use super::model::Model;
use super::observer::Observer;
use super::outlet::Outlet;
use super::requests::{Activation, Request, Server};
use super::sockets::{Scene, SocketRequests};
use super::thread_state::Status;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, RequestActivation, RequestEnd, RequestStart};
use crate::events::{Ending, NO_REQUEST, RequestId, SocketId, TurnKind, next_request_id};
use crate::programs::known::{begins_transaction, has_transactions};

/// A run is cut after this many activations, so that few requests await their time. The cut is made this many
/// activations late, since stolen time and unreported switches are found up to a tick late. Every pass makes the same
/// cuts.
const ACTIVATIONS_PER_PIECE: u32 = 512;

impl<O: Observer> Model<O> {
    pub(super) fn on_request_start(&mut self, start: &RequestStart, cpu: u32) {
        let mut id = start.id;
        if id == NO_REQUEST {
            // In a file without ids, a thread that starts a request has left its last one for good.
            self.end_request_of(start.tid, Ending::Abandoned);
            self.last_request_id = next_request_id(self.last_request_id);
            id = self.last_request_id;
        }
        // Only a damaged file starts one request twice.
        if self.outlet.requests.is_taken(id) {
            return;
        }
        let (start_ns, task) = (
            self.now_ns.saturating_sub(start.elapsed_ns),
            TaskId { pid: start.pid, tid: start.tid },
        );
        let queued_ns = std::mem::take(&mut self.identify(task, None).read_after_ns);
        let server =
            Server { process: self.threads.process_name(task), address: Default::default() };
        self.note_statement(task, (0, &[]), &start.label);
        self.outlet.requests.begin(Request {
            id,
            parent_id: Some(start.parent_id).filter(|&id| id != NO_REQUEST),
            span: start_ns..self.now_ns,
            label: start.label.clone(),
            server,
            queued_ns,
            socket: None,
            ending: Ending::Ongoing,
            overlaps_loss: false,
            activations: Default::default(),
        });
        self.activate(id, task, start_ns, cpu);
    }

    pub(super) fn on_activation(
        &mut self,
        &RequestActivation { pid, tid, id }: &RequestActivation,
        cpu: u32,
    ) {
        if self.outlet.requests.is_open(id) {
            self.activate(id, TaskId { pid, tid }, self.now_ns, cpu);
        } else {
            self.outlet.requests.deactivate(tid, self.now_ns);
            self.note_out_of_request(Some(tid));
        }
    }

    pub(super) fn on_request_end(&mut self, end: &RequestEnd) {
        match end.id {
            NO_REQUEST => self.end_request_of(end.tid, end.ending),
            id => self.end_request(id, end.ending),
        }
    }

    fn activate(&mut self, id: RequestId, task: TaskId, start_ns: u64, cpu: u32) {
        let (now_ns, entry) = (self.now_ns, self.identify(task, None));
        entry.blocks.demand.is_in_marked_request = true;
        entry.blocks.forget_tries();
        let (thread, span) = (entry.thread.clone(), start_ns..now_ns);
        let former_tid = self.outlet.requests.activate(id, Activation { thread, span, cpu });
        self.note_out_of_request(former_tid);
        self.count_activation(task.tid);
    }

    /// Counts an activation of the thread, and cuts its run if enough have come since the last cut.
    #[inline]
    pub(super) fn count_activation(&mut self, tid: u32) {
        let Some(entry) = self.threads.entries.get_mut(tid) else { return };
        entry.activations = entry.activations.wrapping_add(1);
        if entry.activations.is_multiple_of(ACTIVATIONS_PER_PIECE) {
            let until_ns = std::mem::replace(&mut entry.next_piece_end_ns, self.now_ns);
            self.describe_run_until(tid, until_ns);
        }
    }

    /// Closes the thread's run up to `until_ns`, and releases the activations that ended by then. A thread can serve
    /// any number of requests without leaving its CPU, so its run must be given in pieces. If the thread is not known
    /// to have been running, the time of those requests is unknown.
    #[cold]
    fn describe_run_until(&mut self, tid: u32, until_ns: u64) {
        if let Some(entry) = self.threads.entries.get_mut(tid)
            && let Status::Running { cpu } = entry.status
            && (self.cpus.lossy_until_ns(cpu)..until_ns).contains(&entry.since_ns)
        {
            close(entry, until_ns, Outcome::RunsOn { cpu }, None, &mut self.outlet);
        }
        self.outlet.requests.release(tid, until_ns);
        self.outlet.pass_on_completed();
    }

    fn note_out_of_request(&mut self, tid: Option<u32>) {
        if let Some(entry) = tid.and_then(|tid| self.threads.entries.get_mut(tid)) {
            entry.blocks.demand.is_in_marked_request = false;
        }
    }

    fn end_request_of(&mut self, tid: u32, ending: Ending) {
        if let Some(&Request { id, .. }) = self.outlet.requests.served_by(tid) {
            self.end_request(id, ending);
        }
    }

    fn end_request(&mut self, id: RequestId, ending: Ending) {
        let announce = |request: &Request| self.outlet.observer.request_ended(request);
        let tid =
            self.outlet.requests.end(id, (ending, self.now_ns), self.losses.until_ns, announce);
        // At the end of the recording, the block that a request is stuck in is closed after the request. The thread
        // stays marked as serving a request, so that the block is judged as part of the request.
        self.note_out_of_request(tid.filter(|_| ending != Ending::Ongoing));
        self.outlet.pass_on_completed();
    }

    fn sockets_in_scene(&mut self, cpu: u32) -> (&mut SocketRequests, Scene<'_>) {
        let Outlet { observer, requests: tracker, .. } = &mut self.outlet;
        let (now_ns, lossy_until_ns) = (self.now_ns, self.losses.until_ns);
        (
            &mut self.sockets,
            Scene { now_ns, cpu, lossy_until_ns, threads: &mut self.threads, tracker, observer },
        )
    }

    /// Handles a fact about a turn on a socket, or about a runtime's task, which may own one.
    pub(super) fn on_turn(&mut self, fact: &Fact, cpu: u32) {
        let (follows_sockets, task) =
            (self.follows_sockets, Some(fact.task()).filter(|task| task.tid != 0));
        if let Some(task) = task {
            let entry = self.identify(task, None);
            if follows_sockets {
                self.note_statement_on_socket(fact, task);
            } else {
                note_queueing(fact, &mut entry.read_after_ns);
            }
        }
        self.turns.push(fact, self.now_ns, &mut self.threads);
        if follows_sockets {
            let (sockets, mut scene) = self.sockets_in_scene(cpu);
            sockets.push(fact, &mut scene);
            task.inspect(|task| self.count_activation(task.tid));
            self.outlet.pass_on_completed();
        }
    }

    fn note_statement_on_socket(&mut self, fact: &Fact, task: TaskId) -> Option<()> {
        match fact {
            Fact::TurnStart(start) if start.kind == TurnKind::Request && !start.is_unread => {
                self.note_statement(task, (start.socket, &start.address), &start.label)
            }
            Fact::TurnProgress(io) if io.kind == TurnKind::Request && !io.is_write => {
                match self.turns.socket_if_unread(io.id) {
                    Some(socket) => self.note_statement(task, (socket, &[]), &io.label),
                    None => {
                        let session = self.threads.entries.get_mut(task.tid)?.session.as_mut();
                        session
                            .filter(|_| !io.label.is_empty())
                            .map(|session| Arc::make_mut(session).label_last(&io.label))
                    }
                }
            }
            _ => None,
        }
    }

    /// Adds a request to the session of its thread, if the thread is a database's.
    fn note_statement(
        &mut self,
        task: TaskId,
        (socket, address): (SocketId, &[u8]),
        label: &Arc<[u8]>,
    ) -> Option<()> {
        let entry = self.threads.entries.get(task.tid)?;
        let is_first = if self.follows_sockets {
            !entry.blocks.demand.has_served
        } else {
            entry.activations == 0
        };
        (entry.session.is_some()
            || begins_transaction(label)
            || (is_first && has_transactions(self.threads.process_name(task).bytes(), address)))
        .then_some(())?;
        let entry = self.threads.entries.get_mut(task.tid)?;
        let awaited = std::mem::take(&mut entry.blocks.last_idle);
        Arc::make_mut(entry.session.get_or_insert_default()).add(socket, label.clone(), awaited);
        Some(())
    }

    /// Ends the requests that outlast the recording.
    pub(super) fn end_open_requests(&mut self) {
        let (sockets, mut scene) = self.sockets_in_scene(0);
        sockets.finish(&mut scene);
        let open = self.outlet.requests.open().map(|open| (open.first_thread().tid, open.id));
        let mut open = Vec::from_iter(open);
        open.sort_unstable();
        open.into_iter().for_each(|(_, id)| self.end_request(id, Ending::Ongoing));
    }

    pub(super) fn forget_requests_of_gone_threads(&mut self) {
        let (sockets, mut scene) = self.sockets_in_scene(0);
        sockets.forget_gone_threads(&mut scene);
        self.outlet.requests.forget_threads(|tid| self.threads.entries.get(tid).is_none());
        self.outlet.pass_on_completed();
    }

    pub fn is_request_open(&self, id: RequestId) -> bool {
        self.outlet.requests.is_open(id)
    }

    /// Returns the requests that have lasted `least_ns` at `time_ns` and may still go on, the oldest first. A request on a
    /// socket that has had a reply lasts until its last write so far.
    pub fn ongoing_requests(&self, time_ns: u64, least_ns: u64) -> Vec<Request> {
        let requests = &self.outlet.requests;
        let long = requests
            .open()
            .filter(|open| time_ns.saturating_sub(open.span.start) >= least_ns)
            .filter_map(|open| {
                let end_ns = if open.socket.is_some() {
                    self.sockets.known_end_ns(open.id, time_ns)?
                } else {
                    time_ns
                };
                (end_ns.saturating_sub(open.span.start) >= least_ns)
                    .then(|| requests.until(open.id, end_ns))?
            });
        let mut long = Vec::from_iter(long);
        long.iter_mut()
            .for_each(|open| open.overlaps_loss = self.losses.until_ns > open.span.start);
        long.sort_by_key(|open| (open.span.start, open.id));
        long
    }
}

/// Keeps in `read_after_ns` how long the request that a thread has read was queued, until the thread answers it.
fn note_queueing(fact: &Fact, read_after_ns: &mut u64) {
    match fact {
        Fact::TurnStart(start) if start.kind == TurnKind::Request && !start.is_unread => {
            *read_after_ns = start.queued_ns
        }
        Fact::TurnProgress(progress) if progress.kind == TurnKind::Request => {
            *read_after_ns =
                if progress.is_write { 0 } else { progress.unread_ns.max(*read_after_ns) }
        }
        _ => {}
    }
}
