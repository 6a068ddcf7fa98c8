//! Follows each request and call from thread to thread until its reply, and keeps each thread's [`Demand`] up to date.
//!
//! [`Demand`]: super::demand::Demand

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::demand::{Reply, Role};
use super::thread_state::{Entry, Status};
use super::thread_table::ThreadTable;
use crate::events::perfweave_events::{Fact, TurnProgress, TurnStart};
use crate::events::{NO_REQUEST, RequestId, SocketId, TurnEnding, TurnKind};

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
            if io.is_write {
                entry.blocks.demand.note_answer();
            }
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
        demand.add(role, reply, span.start);
        let turn =
            OpenTurn { tid, serial, socket, role, reply, start_ns: span.start, used_ns: span.end };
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
            blocks.demand.remove(turn.role, turn.reply, by_tid != 0 && by_tid != turn.tid);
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
