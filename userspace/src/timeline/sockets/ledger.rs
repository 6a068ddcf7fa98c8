//! Accounts for each request's time once, in order.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::worker::Worker;
use crate::events::{Ending, RequestId};
use crate::timeline::observer::Observer;
use crate::timeline::requests::{
    Activation, Call, Request, RequestTracker, Server, Wait, WaitReason,
};
use crate::timeline::thread::Thread;
use crate::timeline::thread_table::ThreadTable;

/// The parts of the model that following sockets needs.
pub struct Scene<'a> {
    pub now_ns: u64,
    /// The CPU of the present event.
    pub cpu: u32,
    pub lossy_until_ns: u64,
    pub threads: &'a mut ThreadTable,
    pub tracker: &'a mut RequestTracker,
    pub observer: &'a mut dyn Observer,
}

/// The state of an open request.
#[derive(Clone, Default)]
pub struct Account {
    /// The request's time before this is in an activation, in a wait, or unknown for good.
    pub settled_ns: u64,
    /// The thread that last used one of the request's sockets, when it did, and in which of its rounds.
    pub tid: u32,
    pub used_ns: u64,
    pub round: u32,
    pub is_unread: bool,
    /// The time of the request's last write, unless more of the request has been read since.
    pub answered_ns: Option<u64>,
    /// The waits since that write. They count only if another write follows.
    pub unconfirmed: Vec<Wait>,
    /// The request's calls that have had no reply.
    pub awaited: SmallVec<[RequestId; 2]>,
    /// Whether the request has set up a connection, and has yet to make its call there.
    pub has_connected: bool,
    /// The pid and the id of the task that owns the request, if its runtime has tasks of its own.
    pub task: Option<(u32, u64)>,
    /// The index of the parking in which that task was last seen, unless it has been seen on a thread since.
    pub parking: Option<usize>,
    /// This is set for a stand-in, which collects the calls of a thread whose request is not known yet.
    pub stand_in: Option<Box<StandInCalls>>,
}

#[derive(Clone, Default)]
pub struct StandInCalls {
    pub open: FxHashSet<RequestId>,
    /// The calls that have ended, which are reported once their request is known.
    pub ended: Vec<Call>,
}

#[derive(Clone, Default)]
pub struct Ledger {
    pub accounts: FxHashMap<RequestId, Account>,
    /// The workers, keyed by tid.
    pub workers: FxHashMap<u32, Worker>,
    /// The request that each task of a runtime's has read last, keyed by pid and the task's id.
    pub tasks: BTreeMap<(u32, u64), RequestId>,
}

/// Returns a request that began at `start_ns`, and has only an empty activation to name its thread.
pub fn new_request(id: RequestId, server: Server, start_ns: u64, first: Activation) -> Request {
    Request {
        id,
        parent_id: None,
        span: start_ns..start_ns,
        label: Arc::default(),
        server,
        queued_ns: 0,
        socket: Some(Box::default()),
        ending: Ending::Ongoing,
        overlaps_loss: false,
        activations: [Activation { span: start_ns..start_ns, ..first }].into(),
    }
}

impl Account {
    /// Returns the part of `span` that is not settled, unless that is empty, and settles it.
    fn settle(&mut self, span: Range<u64>) -> Option<Range<u64>> {
        let span =
            Some(span.start.max(self.settled_ns)..span.end).filter(|span| !span.is_empty())?;
        self.settled_ns = span.end;
        Some(span)
    }
}

impl Ledger {
    pub fn worker(&mut self, thread: &Thread) -> &mut Worker {
        let worker = self.workers.entry(thread.tid).or_default();
        if worker.serial != thread.serial {
            *worker = Worker::default();
            worker.serial = thread.serial;
        }
        worker
    }

    /// Notes that the thread worked on a request during `span`. Work after the request's last write is dropped, so the
    /// caller must first mark the request as unanswered if it goes on.
    pub fn work(
        &mut self,
        id: RequestId,
        thread: &Arc<Thread>,
        span: Range<u64>,
        scene: &mut Scene,
    ) -> Option<()> {
        let span = self
            .accounts
            .get_mut(&id)
            .filter(|account| account.answered_ns.is_none())?
            .settle(span)?;
        self.worker(thread).occupy(id, &scene.tracker.get_mut(id)?.label, span.clone());
        scene
            .tracker
            .add_activation(id, Activation { thread: thread.clone(), span, cpu: scene.cpu });
        Some(())
    }

    /// Notes that a request waited during `span`.
    pub fn wait(
        &mut self,
        id: RequestId,
        reason: WaitReason,
        span: Range<u64>,
        scene: &mut Scene,
    ) -> Option<()> {
        let (account, limit) = (self.accounts.get_mut(&id)?, scene.tracker.list_limit());
        if account.answered_ns.is_some() {
            account.unconfirmed.truncate(limit - 1);
            account.unconfirmed.push(Wait { span, reason });
            return None;
        }
        let (span, request) = (account.settle(span)?, scene.tracker.get_mut(id)?);
        let (socket, ns) = (request.socket.as_mut()?, span.end - span.start);
        match &reason {
            WaitReason::Queue(thread) => {
                request.queued_ns += ns;
                socket.note_behind(
                    self.workers.get(&thread.tid).and_then(|worker| worker.blocker(id, &span)),
                );
            }
            &WaitReason::Call(group) => socket.calls.get_mut(group)?.waited_ns += ns,
            &WaitReason::Parked(place) => socket.parkings.get_mut(place)?.ns += ns,
            WaitReason::Doubt(_) => {}
        }
        if let Some(last) = socket.waits.last_mut().filter(|last| last.span.end == span.start)
            && let (WaitReason::Parked(former), WaitReason::Parked(place)) = (&last.reason, &reason)
            && former == place
        {
            last.span.end = span.end;
        } else if socket.waits.len() < limit {
            socket.waits.push(Wait { span, reason });
        }
        Some(())
    }

    /// Gives the reason that a request was last seen parked for to its time until `end_ns`.
    pub fn end_parking(&mut self, id: RequestId, end_ns: u64, scene: &mut Scene) -> Option<()> {
        let parking = self.accounts.get_mut(&id)?.parking.take()?;
        self.wait(id, WaitReason::Parked(parking), 0..end_ns, scene)
    }

    /// Notes that a request which has been answered goes on after all.
    pub fn reopen(&mut self, id: RequestId, scene: &mut Scene) {
        if let Some(account) =
            self.accounts.get_mut(&id).filter(|account| account.answered_ns.is_some())
        {
            account.answered_ns = None;
            for Wait { span, reason } in std::mem::take(&mut account.unconfirmed) {
                self.wait(id, reason, span, scene);
            }
        }
    }

    /// Returns whether the id is that of an open request, and not of a stand-in.
    pub fn is_request(&self, id: RequestId) -> bool {
        self.accounts.get(&id).is_some_and(|account| account.stand_in.is_none())
    }

    pub fn is_unanswered(&self, id: RequestId) -> bool {
        self.accounts.get(&id).is_some_and(|account| account.answered_ns.is_none())
    }
}
