//! Decides which request a thread worked on between two of its uses of sockets.
//!
//! A *pause* is a block in which the thread may have waited for work, such as a poll.
//!
//! | The two uses are | The time between them belongs to |
//! |---|---|
//! | For the same request | That request, with any pauses. A pause before the reply to a call is that call's. |
//! | A read for A, a pause, and anything for B | A until the pause |
//! | Anything for A, a pause, and a write for B | B after the pause |
//! | A read for A, and a read for B | A |
//! | A write for A, and a write for B | B |
//! | A read for A, and a write for B | Either. Some loops run a handler as they read, and some just before they write. |

use std::sync::Arc;

use super::ledger::{Ledger, Scene};
use super::worker::LastUse;
use crate::events::RequestId;
use crate::timeline::requests::WaitReason;
use crate::timeline::thread::Thread;
use crate::timeline::thread_state::Status;

/// A thread remembers this many requests that it has read. With more, the owner of its calls is in doubt anyway.
const HELD_LIMIT: usize = 16;

/// What a thread does with a socket, for a request.
#[derive(Clone, Copy)]
pub enum Use {
    /// It reads bytes of the request that arrived at this time.
    Read {
        arrival_ns: u64,
    },
    /// It reads the reply to a call in this group.
    ReadReply {
        group: usize,
        arrival_ns: u64,
    },
    Call,
    Answer,
}

/// A thread's time since its last use of a socket.
pub struct Stretch {
    pub since_ns: u64,
    /// When the first pause began and when the last ended.
    pub pauses: Option<(u64, u64)>,
    /// The request that the thread last used a socket for, unless another thread has used one for it since.
    last: Option<(RequestId, LastUse)>,
}

impl Stretch {
    /// Returns the request that the thread had work to do for at the start.
    pub fn begun(&self) -> Option<RequestId> {
        self.last.filter(|&(_, last_use)| last_use == LastUse::Read).map(|(id, _)| id)
    }
}

impl Ledger {
    pub fn stretch_of(&mut self, thread: &Thread, scene: &Scene) -> Stretch {
        let worker = self.worker(thread);
        let (since_ns, last) = (worker.since_ns, worker.last);
        let pauses = scene.threads.entries.get(thread.tid).and_then(|entry| {
            let ended = entry
                .blocks
                .first_pause_ns
                .map(|first_ns| (first_ns, entry.blocks.paused_until_ns));
            match entry.status {
                Status::Blocked(sleep) if sleep.class.may_be_for_work() => {
                    Some((ended.map_or(entry.since_ns, |(first_ns, _)| first_ns), scene.now_ns))
                }
                _ => ended,
            }
        });
        let is_held = |&(id, _): &(RequestId, _)| {
            self.accounts.get(&id).is_some_and(|of| of.tid == thread.tid)
        };
        Stretch { since_ns, pauses, last: last.filter(is_held) }
    }

    /// Notes that the thread uses a socket now, for the request `id` if one is known. `awaited` is the group of a call
    /// that the request has had no reply to.
    pub fn on_use(
        &mut self,
        thread: &Arc<Thread>,
        id: Option<RequestId>,
        usage: Use,
        awaited: Option<usize>,
        scene: &mut Scene,
    ) {
        let (stretch, now_ns) = (self.stretch_of(thread, scene), scene.now_ns);
        let id = id.filter(|id| self.accounts.contains_key(id));
        if let (Some(id), Use::Answer | Use::Read { .. }) = (id, usage) {
            self.reopen(id, scene);
        }
        match id {
            Some(id) if stretch.last.is_some_and(|(last, _)| last == id) => {
                self.go_on(id, thread, &stretch, usage, awaited, scene)
            }
            _ => self.change_over(id, thread, &stretch, usage, awaited, scene),
        }
        if let Some(entry) = scene.threads.entries.get_mut(thread.tid) {
            entry.blocks.first_pause_ns = None;
        }
        self.note_use(thread, id, usage, now_ns);
        let is_working = !matches!(usage, Use::Answer);
        scene.tracker.restart(
            thread.tid,
            now_ns,
            id.filter(|&id| is_working && self.is_unanswered(id)),
        );
    }

    /// Accounts for a stretch between two uses for the same request.
    fn go_on(
        &mut self,
        id: RequestId,
        thread: &Arc<Thread>,
        stretch: &Stretch,
        usage: Use,
        awaited: Option<usize>,
        scene: &mut Scene,
    ) {
        let (since_ns, now_ns) = (stretch.since_ns, scene.now_ns);
        let group = if let Use::ReadReply { group, .. } = usage { Some(group) } else { awaited };
        match (group.zip(stretch.pauses), usage) {
            (Some((group, (first_ns, until_ns))), _) => {
                if stretch.begun().is_some() {
                    self.work(id, thread, since_ns..first_ns, scene);
                }
                self.wait(id, WaitReason::Call(group), since_ns..until_ns, scene);
                self.occupy(id, thread, since_ns..until_ns, scene);
                self.work(id, thread, until_ns..now_ns, scene);
            }
            // The peer may have taken the thread's CPU, and so have answered before the thread could pause.
            (None, Use::ReadReply { group, arrival_ns }) if stretch.begun().is_none() => {
                self.wait(id, WaitReason::Call(group), since_ns..arrival_ns, scene);
                self.occupy(id, thread, since_ns..arrival_ns.max(since_ns), scene);
                self.work(id, thread, arrival_ns.max(since_ns)..now_ns, scene);
            }
            _ => _ = self.work(id, thread, since_ns..now_ns, scene),
        }
    }

    fn occupy(
        &mut self,
        id: RequestId,
        thread: &Thread,
        span: std::ops::Range<u64>,
        scene: &mut Scene,
    ) {
        if let Some(request) = scene.tracker.get_mut(id).filter(|_| !span.is_empty()) {
            self.worker(thread).occupy(id, &request.label, span);
        }
    }

    /// Accounts for a stretch that ends with a use for another request than it began with.
    fn change_over(
        &mut self,
        id: Option<RequestId>,
        thread: &Arc<Thread>,
        stretch: &Stretch,
        usage: Use,
        awaited: Option<usize>,
        scene: &mut Scene,
    ) {
        let (since_ns, now_ns) = (stretch.since_ns, scene.now_ns);
        let begun = stretch.begun().filter(|&begun| self.is_unanswered(begun));
        let is_write = matches!(usage, Use::Call | Use::Answer);
        let doubted = begun.filter(|_| is_write && stretch.pauses.is_none());
        let start_ns = stretch.pauses.map_or(since_ns, |(_, until_ns)| until_ns);
        if let Some(doubted) = doubted {
            self.wait(doubted, WaitReason::Doubt(thread.clone()), since_ns..now_ns, scene);
        } else if let Some(begun) = begun {
            self.work(
                begun,
                thread,
                since_ns..stretch.pauses.map_or(now_ns, |(first_ns, _)| first_ns),
                scene,
            );
        }
        if let Some(id) = id {
            let queue = WaitReason::Queue(thread.clone());
            match usage {
                Use::Read { arrival_ns } => {
                    self.take_over(id, thread, arrival_ns, scene);
                    self.wait(id, queue, arrival_ns..now_ns, scene);
                }
                Use::ReadReply { group, arrival_ns } => {
                    self.take_over(id, thread, 0, scene);
                    self.end_parking(id, arrival_ns, scene);
                    self.wait(id, WaitReason::Call(group), 0..arrival_ns, scene);
                    self.wait(id, queue, arrival_ns..now_ns, scene);
                }
                Use::Call | Use::Answer => {
                    self.resume(id, thread, start_ns, awaited, scene);
                    let has_other_work =
                        self.worker(thread).has_read_other && stretch.pauses.is_none();
                    match doubted.is_some() || has_other_work {
                        true => self.wait(
                            id,
                            WaitReason::Doubt(thread.clone()),
                            since_ns..now_ns,
                            scene,
                        ),
                        false => self.work(id, thread, start_ns..now_ns, scene),
                    };
                }
            }
        }
        if let Some(doubted) = doubted {
            let mut label_of = |id| {
                scene.tracker.get_mut(id).map(|request| request.label.clone()).unwrap_or_default()
            };
            let (first, second) = (label_of(doubted), id.map(label_of).unwrap_or_default());
            let is_one = first == second || first.is_empty() || second.is_empty();
            let label = if is_one {
                first.min(second)
            } else {
                [&first[..], b" or ", &second].concat().into()
            };
            self.worker(thread).occupy(crate::events::NO_REQUEST, &label, since_ns..now_ns);
        }
    }

    /// Accounts for a request's time until `start_ns`, when the thread goes back to the request without a read.
    pub(super) fn resume(
        &mut self,
        id: RequestId,
        thread: &Arc<Thread>,
        start_ns: u64,
        awaited: Option<usize>,
        scene: &mut Scene,
    ) -> Option<()> {
        self.take_over(id, thread, start_ns, scene);
        self.end_parking(id, start_ns, scene);
        if let Some(group) = awaited {
            return self.wait(id, WaitReason::Call(group), 0..start_ns, scene);
        }
        self.accounts.get(&id)?.task.is_none().then_some(())?;
        // Nothing shows when the request became ready again. It was queued if its thread has not paused since, and has
        // not begun another round, is one of a pool, or has spent most of that time on one other request.
        let (account, worker) = (self.accounts.get(&id)?, self.workers.get(&thread.tid)?);
        let busy =
            account.settled_ns.max(scene.threads.entries.get(thread.tid)?.blocks.paused_until_ns)
                ..start_ns;
        let is_same_round = account.tid == thread.tid && account.round == worker.round;
        let queued_since_ns = match is_same_round || !worker.has_read {
            true => busy.start,
            false => worker.start_of_blocker(id, &busy)?,
        };
        self.wait(id, WaitReason::Queue(thread.clone()), queued_since_ns..start_ns, scene)
    }

    /// Gives a request the work that another thread did for it before `until_ns`, since `thread` has it now.
    fn take_over(
        &mut self,
        id: RequestId,
        thread: &Thread,
        until_ns: u64,
        scene: &mut Scene,
    ) -> Option<()> {
        let account = self
            .accounts
            .get(&id)
            .filter(|account| account.tid != thread.tid && !account.is_unread)?;
        let former = scene.threads.entries.get(account.tid)?.thread.clone();
        let stretch = self.stretch_of(&former, scene);
        self.worker(&former).interleaves = true;
        if stretch.begun() == Some(id) {
            let end_ns = stretch.pauses.map_or(until_ns, |(first_ns, _)| first_ns.min(until_ns));
            self.work(id, &former, stretch.since_ns..end_ns, scene);
            let worker = self.worker(&former);
            (worker.since_ns, worker.last) = (worker.since_ns.max(end_ns), None);
        }
        Some(())
    }

    fn note_use(&mut self, thread: &Thread, id: Option<RequestId>, usage: Use, now_ns: u64) {
        let Some(worker) = self.workers.get_mut(&thread.tid) else { return };
        let last_use = match usage {
            Use::Read { .. } | Use::ReadReply { .. } => LastUse::Read,
            Use::Call => LastUse::Called,
            Use::Answer => LastUse::Answered,
        };
        (worker.since_ns, worker.last) = (now_ns, id.map(|id| (id, last_use)));
        worker.has_read_other = id.is_none() && last_use == LastUse::Read;
        match usage {
            Use::Read { .. } => {
                worker.round =
                    worker.round.wrapping_add(std::mem::take(&mut worker.has_answered).into());
                worker.has_read = true;
            }
            Use::Answer => worker.has_answered = true,
            _ => {}
        }
        if let Some(account) = id.and_then(|id| self.accounts.get_mut(&id)) {
            (account.tid, account.used_ns, account.round, account.is_unread) =
                (thread.tid, now_ns, worker.round, false);
            if last_use == LastUse::Answered {
                account.answered_ns = Some(now_ns);
            }
        }
        if let Some(id) =
            id.filter(|id| last_use == LastUse::Read && worker.held.last() != Some(id))
        {
            worker.held.retain(|held| {
                let account = self.accounts.get(held).filter(|_| *held != id);
                account.is_some_and(|account| {
                    account.tid == thread.tid && account.answered_ns.is_none()
                })
            });
            worker.interleaves |= !worker.held.is_empty();
            if worker.held.len() >= HELD_LIMIT {
                worker.held.remove(0);
            }
            worker.held.push(id);
        }
    }

    /// Accounts for a request's time until now, at which the request ends without a reply.
    pub fn close(
        &mut self,
        id: RequestId,
        awaited: Option<usize>,
        scene: &mut Scene,
    ) -> Option<()> {
        let (account, now_ns) = (self.accounts.get(&id)?, scene.now_ns);
        let first_thread = scene.tracker.get_mut(id)?.first_thread().clone();
        if account.is_unread {
            return self.wait(id, WaitReason::Queue(first_thread), 0..now_ns, scene);
        }
        if account.parking.is_some() {
            return self.end_parking(id, now_ns, scene);
        }
        if let Some(group) = awaited {
            return self.wait(id, WaitReason::Call(group), 0..now_ns, scene);
        }
        let thread = scene.threads.entries.get(account.tid)?.thread.clone();
        let stretch = self.stretch_of(&thread, scene);
        stretch.last.filter(|&(last, _)| last == id)?;
        let is_loop = self.worker(&thread).interleaves;
        let end_ns = stretch.pauses.filter(|_| is_loop).map_or(now_ns, |(first_ns, _)| first_ns);
        self.work(id, &thread, stretch.since_ns..end_ns, scene);
        self.worker(&thread).since_ns = end_ns;
        Some(())
    }

    /// Returns whose call it is if the thread makes one now.
    pub fn caller(&mut self, thread: &Thread, scene: &Scene) -> Caller {
        let stretch = self.stretch_of(thread, scene);
        let paused_until_ns =
            scene.threads.entries.get(thread.tid).map_or(0, |entry| entry.blocks.paused_until_ns);
        let Some(worker) = self.workers.get(&thread.tid) else { return Caller::None };
        let accounts = worker.held.iter().filter_map(|id| Some((*id, self.accounts.get(id)?)));
        let ready = accounts.filter(|(_, of)| {
            of.tid == thread.tid
                && of.answered_ns.is_none()
                && of.awaited.is_empty()
                && !of.has_connected
        });
        // A loop that has paused since it read a request has set that request aside, and may have woken for any reason.
        let mut awake =
            ready.clone().filter(|(_, of)| !worker.interleaves || of.used_ns >= paused_until_ns);
        match (awake.next(), awake.next(), stretch.last) {
            (Some((id, _)), None, _) => Caller::Request(id),
            (Some(_), Some(_), _) => Caller::InDoubt,
            _ if ready.count() > 0 => Caller::InDoubt,
            (_, _, Some((id, LastUse::Called | LastUse::Read)))
                if self.is_unanswered(id) && (stretch.pauses.is_none() || !worker.interleaves) =>
            {
                Caller::Request(id)
            }
            _ => Caller::None,
        }
    }

    /// Returns whether the thread has paused since its last use of a socket, and when its work since then began.
    pub fn work_began_ns(&mut self, thread: &Thread, scene: &Scene) -> (bool, u64) {
        let stretch = self.stretch_of(thread, scene);
        (
            stretch.pauses.is_some(),
            stretch.pauses.map_or(stretch.since_ns, |(_, until_ns)| until_ns),
        )
    }
}

/// Whose a new call is.
pub enum Caller {
    Request(RequestId),
    InDoubt,
    /// The thread has no request that could make a call.
    None,
}
