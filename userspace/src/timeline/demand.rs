//! Tracks the requests and the calls that depend on each thread, and decides whether a block holds one of them up.
//!
//! A *pause* is a block in which a thread may wait for work: a poll, a read, an accept or a condition variable.
//!
//! | The thread | Its block is a stall |
//! |---|---|
//! | Is in a marked request | Always |
//! | Has read a request and not answered it | Unless it is a pause of a thread whose requests others answer |
//! | Has unread requests that no other thread takes | If it is no pause, or they were there for half of it |
//! | Has made a call and read no reply | If it is on a socket or in a poll |
//! | Is woken by a server whose request arrived just before the block | If it is on a socket or in a poll |
//!
//! The poll of an event loop that has had several requests at once waits for anything, and so holds nothing up.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::stalls::Waker;
use super::thread_state::{Entry, Status};
use super::thread_table::ThreadTable;
use crate::events::perfweave_events::{Fact, TurnProgress, TurnStart};
use crate::events::{
    BlockClass, NO_REQUEST, Purpose, RequestId, ResourceKind, SocketId, TurnEnding, TurnKind,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Queued,
    Serving,
    Calling,
}

/// How sure it is that a message will get a reply. Without one, its reader and its writer go back to their sockets with
/// nothing waiting for them, so only a sure message makes a stall of a wait for a socket.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    Sure,
    /// The message seemed sure of a reply, but has gone on after a pause, as a stream does.
    AfterMoreParts,
    Unproven,
    /// The message was unproven, and has gone on after a pause.
    None,
}

#[derive(Clone, Copy, Default)]
struct Count {
    all: u32,
    sure: u32,
}

/// What depends on one thread.
#[derive(Clone, Default)]
pub struct Demand {
    pub is_in_marked_request: bool,
    /// The thread's open turns, indexed by role.
    counts: [Count; 3],
    queued_since_ns: u64,
    /// When the last request that the thread read had arrived.
    request_ns: u64,
    pub has_served: bool,
    /// Whether the thread has made a call since it last answered a request.
    has_called: bool,
    /// Whether the thread has had several requests at once.
    interleaves: bool,
    /// Whether another thread has gone on with a request that this one read.
    hands_over: bool,
    /// Whether another thread has read a request that was expected to go to this one.
    shares_queue: bool,
}

impl Demand {
    /// Returns when the thread's latest request arrived, if the thread has a request to answer.
    #[inline(always)]
    pub fn serving_since_ns(&self) -> Option<u64> {
        (self.counts[Role::Serving as usize].all > 0).then_some(self.request_ns)
    }

    /// Returns whether a `wait` of `class` holds up a request or a call. The thread had been active since `active_ns`.
    #[inline(always)]
    pub fn is_held_up_by(
        &self,
        class: BlockClass,
        wait: &Range<u64>,
        active_ns: u64,
        waker: Option<&Waker>,
    ) -> bool {
        let peers_request_ns = waker.and_then(|waker| waker.request_ns);
        let has_turns = self.counts.iter().any(|count| count.all > 0);
        self.is_in_marked_request
            || ((has_turns || peers_request_ns.is_some())
                && self.is_turn_held_up(class, wait, active_ns, peers_request_ns))
    }

    fn is_turn_held_up(
        &self,
        class: BlockClass,
        wait: &Range<u64>,
        active_ns: u64,
        peers_request_ns: Option<u64>,
    ) -> bool {
        let (is_poll, is_socket) =
            (class.kind() == Some(ResourceKind::Poll), class.kind() == Some(ResourceKind::Socket));
        if (is_poll && self.interleaves) || (is_socket && class.purpose() == Purpose::Idle) {
            return false;
        }
        let (is_pause, awaits_socket) = (class.may_be_for_work(), is_poll || is_socket);
        let [queued, serving, calling] = self.counts;
        let has = |count: Count| if awaits_socket { count.sure > 0 } else { count.all > 0 };
        let is_serving = has(serving) && !(is_pause && self.hands_over);
        let has_queue = has(queued)
            && !self.shares_queue
            && (!is_pause || self.queued_since_ns <= wait.start.midpoint(wait.end));
        let is_reply_likely = peers_request_ns.is_some() || (is_socket && !self.has_served);
        let is_calling =
            self.has_called && (calling.sure > 0 || (calling.all > 0 && is_reply_likely));
        let is_served = !self.has_served
            && peers_request_ns.is_some_and(|ns| (active_ns..=wait.start).contains(&ns));
        is_serving || has_queue || (awaits_socket && (is_calling || is_served))
    }

    fn count(&mut self, turn: &OpenTurn, change: i32) {
        let Count { all, sure } = &mut self.counts[turn.role as usize];
        *all = all.saturating_add_signed(if turn.reply == Reply::None { 0 } else { change });
        *sure = sure.saturating_add_signed(if turn.reply == Reply::Sure { change } else { 0 });
    }
}

#[derive(Clone, Copy)]
struct OpenTurn {
    tid: u32,
    serial: u64,
    socket: SocketId,
    role: Role,
    reply: Reply,
    start_ns: u64,
    /// When the thread last used the turn's socket.
    used_ns: u64,
}

/// The turns that have had no reply.
#[derive(Clone, Default)]
pub struct OpenTurns(FxHashMap<RequestId, OpenTurn>);

impl OpenTurns {
    /// Takes a fact about a turn. The thread that the fact names must be in the table.
    #[inline]
    pub fn push(&mut self, fact: &Fact, now_ns: u64, threads: &mut ThreadTable) -> Option<()> {
        match fact {
            Fact::TurnStart(start) => self.begin(start, now_ns, threads),
            Fact::TurnProgress(progress) => self.progress(progress, now_ns, threads),
            Fact::TurnEnd(end) => {
                // A stall stays one if the other end gives up on it.
                if end.ending == TurnEnding::Unanswered
                    && let Some(entry) =
                        self.0.get(&end.id).and_then(|turn| thread_of(turn, threads))
                    && let Status::Blocked(sleep) = entry.status
                {
                    entry.blocks.evidence.is_stall =
                        entry.blocks.is_stall(sleep.class, &(entry.since_ns..now_ns), None);
                }
                self.remove(end.id, 0, threads).map(drop)
            }
            _ => None,
        }
    }

    fn begin(&mut self, start: &TurnStart, now_ns: u64, threads: &mut ThreadTable) -> Option<()> {
        let role = match start.kind {
            TurnKind::Request if start.is_unread => Role::Queued,
            TurnKind::Request => Role::Serving,
            TurnKind::Call | TurnKind::Connect => Role::Calling,
        };
        let reply = if start.may_be_one_way && start.label.is_empty() {
            Reply::Unproven
        } else {
            Reply::Sure
        };
        let (entry, start_ns) =
            (threads.entries.get_mut(start.tid)?, now_ns.saturating_sub(start.elapsed_ns));
        self.insert((start.id, start.socket), entry, (role, reply), start_ns..now_ns);
        Some(())
    }

    fn progress(
        &mut self,
        io: &TurnProgress,
        now_ns: u64,
        threads: &mut ThreadTable,
    ) -> Option<()> {
        let former = self.remove(io.id, io.tid, threads);
        let entry = threads.entries.get_mut(io.tid)?;
        if io.is_reply() || io.id == NO_REQUEST {
            entry.blocks.demand.has_called &= !io.is_write;
            entry.blocks.forget_tries();
            return None;
        }
        let has_paused = |turn: &OpenTurn| {
            turn.role != Role::Queued && entry.blocks.paused_until_ns > turn.used_ns
        };
        let reply = match former {
            _ if !io.label.is_empty() => Reply::Sure,
            Some(turn @ OpenTurn { reply: Reply::Sure, .. }) if has_paused(&turn) => {
                Reply::AfterMoreParts
            }
            Some(turn @ OpenTurn { reply: Reply::Unproven, .. }) if has_paused(&turn) => {
                Reply::None
            }
            _ => former.map_or(Reply::Unproven, |turn| turn.reply),
        };
        let role = if io.kind == TurnKind::Request { Role::Serving } else { Role::Calling };
        self.insert(
            (io.id, 0),
            entry,
            (role, reply),
            former.map_or(now_ns, |turn| turn.start_ns)..now_ns,
        );
        Some(())
    }

    /// Gives the thread a turn that has lasted for `span`.
    fn insert(
        &mut self,
        (id, socket): (RequestId, SocketId),
        entry: &mut Entry,
        (role, reply): (Role, Reply),
        span: Range<u64>,
    ) {
        let (tid, serial, demand) =
            (entry.thread.tid, entry.thread.serial, &mut entry.blocks.demand);
        let has_others = demand.counts[role as usize].all > 0;
        match role {
            Role::Queued if has_others => {}
            Role::Queued => demand.queued_since_ns = span.start,
            Role::Serving => {
                demand.interleaves |= has_others;
                (demand.request_ns, demand.has_served) = (span.start, true);
            }
            Role::Calling => demand.has_called = true,
        }
        let turn =
            OpenTurn { tid, serial, socket, role, reply, start_ns: span.start, used_ns: span.end };
        demand.count(&turn, 1);
        if role != Role::Queued {
            entry.blocks.forget_tries();
        }
        self.0.insert(id, turn);
    }

    /// Takes a turn from its thread, because the thread `by_tid` goes on with it, or because it is over if that is zero.
    fn remove(
        &mut self,
        id: RequestId,
        by_tid: u32,
        threads: &mut ThreadTable,
    ) -> Option<OpenTurn> {
        let turn = self.0.remove(&id)?;
        if let Some(Entry { blocks, .. }) = thread_of(&turn, threads) {
            let is_taken = by_tid != 0 && by_tid != turn.tid;
            blocks.demand.count(&turn, -1);
            blocks.demand.shares_queue |= is_taken && turn.role == Role::Queued;
            blocks.demand.hands_over |= is_taken && turn.role == Role::Serving;
        }
        Some(turn)
    }

    /// Returns the socket of a request that has been announced and not read.
    pub fn socket_if_unread(&self, id: RequestId) -> Option<SocketId> {
        self.0.get(&id).filter(|turn| turn.role == Role::Queued).map(|turn| turn.socket)
    }

    pub fn forget_gone_threads(&mut self, threads: &mut ThreadTable) {
        self.0.retain(|_, turn| thread_of(turn, threads).is_some());
    }

    /// Returns about how much memory a copy takes.
    pub fn bytes(&self) -> usize {
        2 * self.0.len() * size_of::<OpenTurn>()
    }
}

fn thread_of<'a>(turn: &OpenTurn, threads: &'a mut ThreadTable) -> Option<&'a mut Entry> {
    threads.entries.get_mut(turn.tid).filter(|entry| entry.thread.serial == turn.serial)
}
