//! Follows the calls that threads make, and gives each to the request that it is for.
//!
//! A thread of a pool is handed its request by another thread, so nothing shows which request it has until it answers
//! one. Its calls meanwhile go to a *stand-in*, which that request then adopts.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ledger::{Account, Ledger, Scene, new_request};
use super::stretches::{Caller, Use};
use crate::events::perfweave_events::{TurnEnd, TurnProgress, TurnStart};
use crate::events::{Ending, RequestId, SocketId, TurnEnding, TurnKind};
use crate::timeline::requests::{Activation, Call, CallGroup, Server, Wait, WaitReason};
use crate::timeline::thread::Thread;

/// A request is known to await at most this many calls at once.
const AWAITED_LIMIT: usize = 256;

#[derive(Clone)]
struct OpenCall {
    /// The call's parent may be a stand-in, and its span ends at its last use.
    call: Call,
    socket: SocketId,
    /// The index of the call's group in its parent.
    group: usize,
    has_reply: bool,
    is_connect: bool,
}

#[derive(Clone, Default)]
pub struct Calls {
    open: FxHashMap<RequestId, OpenCall>,
    /// The id of each open call that has a parent, keyed by the call's key.
    by_key: FxHashMap<u64, RequestId>,
    /// The request that set up each connection that has had no call yet. An event loop may do much else before it makes
    /// that call.
    connectors: FxHashMap<SocketId, RequestId>,
}

impl OpenCall {
    fn group<'a>(&self, scene: &'a mut Scene) -> Option<&'a mut CallGroup> {
        scene.tracker.get_mut(self.call.parent_id?)?.socket.as_mut()?.calls.get_mut(self.group)
    }

    /// Counts the call in its parent's group for its peer and its label.
    fn join_group(&mut self, count: u64, scene: &mut Scene) -> Option<()> {
        let socket = scene.tracker.get_mut(self.call.parent_id?)?.socket.as_mut()?;
        self.group = socket.call_group(&self.call.peer, &self.call.label);
        socket.calls[self.group].count += count;
        Some(())
    }

    fn extend_to(&mut self, end_ns: u64, scene: &mut Scene) -> Option<()> {
        let more_ns = end_ns.checked_sub(self.call.span.end)?;
        self.call.span.end = end_ns;
        self.group(scene)?.extend(self.call.key, self.call.span.clone(), more_ns);
        Some(())
    }
}

impl Calls {
    pub fn has(&self, id: RequestId) -> bool {
        self.open.contains_key(&id)
    }

    pub fn bytes(&self) -> usize {
        2 * self.open.len() * size_of::<OpenCall>()
    }

    /// Returns the request that made the call with this key.
    #[inline]
    pub fn caller_of(&self, key: u64, ledger: &Ledger) -> Option<RequestId> {
        self.open.get(self.by_key.get(&key)?)?.call.parent_id.filter(|&id| ledger.is_request(id))
    }

    /// Returns the group of the request's oldest call that has had no reply.
    #[inline]
    pub fn awaited_by(&self, id: RequestId, ledger: &Ledger) -> Option<usize> {
        Some(self.open.get(ledger.accounts.get(&id)?.awaited.first()?)?.group)
    }

    pub fn begin(
        &mut self,
        start: &TurnStart,
        thread: Arc<Thread>,
        ledger: &mut Ledger,
        scene: &mut Scene,
    ) -> Option<()> {
        let parent_id = self.parent_for(start, &thread, ledger, scene);
        let awaited = parent_id.and_then(|id| self.awaited_by(id, ledger));
        ledger.on_use(&thread, parent_id, Use::Call, awaited, scene);
        let start_ns = scene.now_ns.saturating_sub(start.elapsed_ns);
        let call = Call {
            id: start.id,
            parent_id,
            thread,
            is_by_server: scene.tracker.is_server(start.pid),
            peer: start.address.clone(),
            label: start.label.clone(),
            span: start_ns..start_ns,
            key: start.key,
            ending: Ending::Ongoing,
            request_bytes: 0,
            reply_bytes: 0,
        };
        let mut open = OpenCall {
            call,
            socket: start.socket,
            group: 0,
            has_reply: false,
            is_connect: start.kind == TurnKind::Connect,
        };
        open.join_group(u64::from(start.kind == TurnKind::Call), scene);
        self.open.insert(start.id, open);
        let account = ledger.accounts.get_mut(&parent_id?)?;
        account.has_connected = false;
        if account.awaited.len() < AWAITED_LIMIT {
            account.awaited.push(start.id);
        }
        if let Some(stand_in) = &mut account.stand_in {
            stand_in.open.insert(start.id);
        }
        if start.key != 0 {
            self.by_key.insert(start.key, start.id);
        }
        Some(())
    }

    fn parent_for(
        &mut self,
        start: &TurnStart,
        thread: &Arc<Thread>,
        ledger: &mut Ledger,
        scene: &mut Scene,
    ) -> Option<RequestId> {
        let connector =
            self.connectors.remove(&start.socket).filter(|&id| ledger.is_unanswered(id));
        if connector.is_some() || !scene.tracker.is_server(start.pid) {
            return connector;
        }
        let (has_paused, start_ns) = ledger.work_began_ns(thread, scene);
        if has_paused {
            self.drop_stand_in(thread, ledger, scene);
        }
        match ledger.caller_by_task(thread).unwrap_or_else(|| ledger.caller(thread, scene)) {
            Caller::Request(id) => Some(id),
            Caller::InDoubt => None,
            Caller::None => {
                self.drop_stand_in(thread, ledger, scene);
                let server = Server { process: thread.comm, address: Default::default() };
                let first = Activation { thread: thread.clone(), span: 0..0, cpu: scene.cpu };
                scene.tracker.begin(new_request(start.id, server, start_ns, first));
                let account = Account {
                    settled_ns: start_ns,
                    tid: thread.tid,
                    stand_in: Some(Box::default()),
                    ..Account::default()
                };
                ledger.accounts.insert(start.id, account);
                ledger.worker(thread).stand_in = Some(start.id);
                Some(start.id)
            }
        }
    }

    pub fn progress(
        &mut self,
        io: &TurnProgress,
        thread: Arc<Thread>,
        ledger: &mut Ledger,
        scene: &mut Scene,
    ) -> Option<()> {
        let open = self.open.get_mut(&io.id)?;
        if !io.label.is_empty() && open.call.label.is_empty() {
            open.group(scene)
                .into_iter()
                .for_each(|group| group.count = group.count.saturating_sub(1));
            open.call.label = io.label.clone();
            open.join_group(1, scene);
        }
        let (parent_id, mut usage) = (open.call.parent_id, Use::Call);
        if io.is_reply() {
            usage = Use::ReadReply {
                group: open.group,
                arrival_ns: scene.now_ns.saturating_sub(io.unread_ns),
            };
            open.has_reply = true;
            open.extend_to(scene.now_ns, scene);
            stop_awaiting(io.id, parent_id, ledger);
        }
        if ledger.worker(&thread).stand_in != parent_id {
            self.drop_stand_in(&thread, ledger, scene);
        }
        ledger.on_use(&thread, parent_id, usage, None, scene);
        Some(())
    }

    pub fn end(&mut self, end: &TurnEnd, ledger: &mut Ledger, scene: &mut Scene) -> Option<()> {
        let mut open = self.open.remove(&end.id)?;
        self.by_key.remove(&open.call.key);
        let (parent_id, end_ns) = (
            open.call.parent_id,
            open.call.span.start.saturating_add(end.duration_ns).min(scene.now_ns),
        );
        let is_call = end.kind == TurnKind::Call && end.ending.as_ending().is_some();
        if !open.has_reply || is_call {
            open.extend_to(end_ns, scene);
        }
        if let Some(id) = parent_id.filter(|_| !open.has_reply) {
            ledger.wait(id, WaitReason::Call(open.group), open.call.span.clone(), scene);
            stop_awaiting(end.id, parent_id, ledger);
        }
        if let Some(id) = parent_id.filter(|_| end.ending == TurnEnding::Handshake) {
            if self.connectors.len() > 2 * ledger.accounts.len() {
                self.connectors.retain(|_, id| ledger.is_unanswered(*id));
            }
            self.connectors.insert(open.socket, id);
            ledger.accounts.entry(id).and_modify(|account| account.has_connected = true);
        }
        let mut stand_in = parent_id.and_then(|id| ledger.accounts.get_mut(&id)?.stand_in.as_mut());
        stand_in.iter_mut().for_each(|stand_in| _ = stand_in.open.remove(&end.id));
        if !is_call {
            let group = open.group(scene).filter(|_| end.kind == TurnKind::Call)?;
            group.count = group.count.saturating_sub(1);
            return None;
        }
        let call = Call {
            ending: end.ending.as_ending()?,
            request_bytes: end.request_bytes,
            reply_bytes: end.reply_bytes,
            ..open.call
        };
        match stand_in {
            Some(stand_in) if stand_in.ended.len() < scene.tracker.list_limit() => {
                stand_in.ended.push(call)
            }
            Some(_) => scene.observer.call_ended(&Call { parent_id: None, ..call }),
            None => scene.observer.call_ended(&call),
        }
        Some(())
    }

    /// Counts the time of calls that have had no reply in their request, which ends at `end_ns`.
    pub fn count_until(&mut self, ids: &[RequestId], end_ns: u64, scene: &mut Scene) {
        for id in ids {
            self.open.get_mut(id).and_then(|open| open.extend_to(end_ns, scene));
        }
    }

    /// Forgets the thread's stand-in, whose calls are then nobody's.
    #[inline]
    pub fn drop_stand_in(
        &mut self,
        thread: &Thread,
        ledger: &mut Ledger,
        scene: &mut Scene,
    ) -> Option<()> {
        self.release(ledger.worker(thread).stand_in.take()?, None, ledger, scene)
    }

    /// Gives the thread's stand-in to the request that the thread answers now, if the stand-in's work has led straight to
    /// this answer.
    #[inline]
    pub fn adopt_stand_in(
        &mut self,
        id: RequestId,
        thread: &Arc<Thread>,
        ledger: &mut Ledger,
        scene: &mut Scene,
    ) -> Option<()> {
        let stand_in = ledger.worker(thread).stand_in.take()?;
        let (has_paused, _) = ledger.work_began_ns(thread, scene);
        let start_ns = scene.tracker.get_mut(stand_in)?.span.start;
        let is_last = ledger.worker(thread).last.is_some_and(|(last, _)| last == stand_in);
        if !is_last || has_paused || ledger.accounts.get(&id)?.settled_ns > start_ns {
            return self.release(stand_in, None, ledger, scene);
        }
        ledger.reopen(id, scene);
        ledger.resume(id, thread, start_ns, None, scene);
        let settled_ns = ledger.accounts.get(&stand_in)?.settled_ns;
        let former = scene.tracker.move_activations(stand_in, id, thread.tid)?;
        let (limit, request) = (scene.tracker.list_limit(), scene.tracker.get_mut(id)?);
        let (socket, more) = (request.socket.as_mut()?, former.socket?);
        request.queued_ns += former.queued_ns;
        let groups = Vec::from_iter(more.calls.iter().map(|group| socket.add_calls(group)));
        let regrouped = more.waits.into_iter().map(|Wait { span, reason }| match reason {
            WaitReason::Call(group) => Wait { span, reason: WaitReason::Call(groups[group]) },
            reason => Wait { span, reason },
        });
        socket.waits.extend(regrouped.take(limit.saturating_sub(socket.waits.len())));
        let account = ledger.accounts.get_mut(&id)?;
        (account.settled_ns, account.tid) = (account.settled_ns.max(settled_ns), thread.tid);
        ledger.worker(thread).last.iter_mut().for_each(|(last, _)| *last = id);
        self.release(stand_in, Some((id, &groups)), ledger, scene)
    }

    /// Forgets a stand-in. `heir` is the request that gets its calls, with that request's index for each of its groups.
    pub fn release(
        &mut self,
        stand_in: RequestId,
        heir: Option<(RequestId, &[usize])>,
        ledger: &mut Ledger,
        scene: &mut Scene,
    ) -> Option<()> {
        scene.tracker.discard(stand_in);
        let (calls, parent_id) =
            (ledger.accounts.remove(&stand_in)?.stand_in?, heir.map(|(id, _)| id));
        for id in calls.open {
            if let Some(open) = self.open.get_mut(&id) {
                open.call.parent_id = parent_id;
                open.group =
                    heir.and_then(|(_, groups)| groups.get(open.group).copied()).unwrap_or(0);
            }
        }
        calls
            .ended
            .into_iter()
            .for_each(|call| scene.observer.call_ended(&Call { parent_id, ..call }));
        Some(())
    }

    /// Reports the calls that outlast the recording. A call that has had a reply counts as answered.
    pub fn finish(&mut self, scene: &mut Scene) {
        let mut open =
            Vec::from_iter(self.open.drain().map(|(_, open)| open).filter(|open| !open.is_connect));
        open.sort_unstable_by_key(|open| open.call.id);
        for OpenCall { mut call, has_reply, .. } in open {
            match has_reply {
                true => call.ending = Ending::Finished,
                false => call.span.end = scene.now_ns.max(call.span.start),
            }
            scene.observer.call_ended(&call);
        }
    }
}

fn stop_awaiting(call: RequestId, parent_id: Option<RequestId>, ledger: &mut Ledger) {
    if let Some(account) = parent_id.and_then(|id| ledger.accounts.get_mut(&id)) {
        account.awaited.retain(|awaited| *awaited != call);
    }
}
