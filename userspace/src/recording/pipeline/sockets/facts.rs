//! Gives turns their ids, and collects the facts that the pipeline is to write about them.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::shape::Sizes;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, SocketNote, TurnEnd, TurnProgress, TurnStart};
use crate::events::{
    Address, NO_REQUEST, NoteKind, RequestId, TurnEnding, TurnKind, next_request_id,
};

const SERVING_ENTRIES: usize = 1 << 12;
const REPLYING_ADDRESSES_LIMIT: usize = 1 << 10;

pub struct Facts {
    /// The time of the event that is being handled, which the facts get too.
    pub now_ns: u64,
    pub pending: Vec<Fact>,
    last_id: RequestId,
    /// The threads that have served a request, indexed by tid modulo the length. Threads whose tids collide evict each other.
    serving: Box<[u32; SERVING_ENTRIES]>,
    /// The addresses of the servers that have been seen to reply.
    replying: FxHashSet<Address>,
}

impl Default for Facts {
    fn default() -> Self {
        Self {
            now_ns: 0,
            pending: Vec::new(),
            last_id: NO_REQUEST,
            serving: Box::new([0; _]),
            replying: FxHashSet::default(),
        }
    }
}

impl Facts {
    pub fn note_reply_at(&mut self, address: &Address) {
        if self.replying.len() > REPLYING_ADDRESSES_LIMIT {
            self.replying.clear();
        }
        self.replying.insert(address.clone());
    }

    pub fn has_replied_at(&self, address: &Address) -> bool {
        self.replying.contains(address)
    }

    /// Gives `start` a new id, and returns that id.
    pub fn start(&mut self, start: TurnStart) -> RequestId {
        self.last_id = next_request_id(self.last_id);
        if start.kind == TurnKind::Request {
            self.serving[start.tid as usize % SERVING_ENTRIES] = start.tid;
        }
        self.pending.push(Fact::TurnStart(Arc::new(TurnStart { id: self.last_id, ..start })));
        self.last_id
    }

    /// Reports a read or a write. [`NO_REQUEST`] stands for bytes that are in no request. Those are reported only for a
    /// thread that serves requests too, whose requests would otherwise get the time that it spent on them.
    pub fn progress(
        &mut self,
        (id, kind): (RequestId, TurnKind),
        task: TaskId,
        is_write: bool,
        unread_ns: u64,
        label: Arc<[u8]>,
    ) {
        let serving = &mut self.serving[task.tid as usize % SERVING_ENTRIES];
        if id != NO_REQUEST || (kind == TurnKind::Request && *serving == task.tid) {
            if kind == TurnKind::Request {
                *serving = task.tid;
            }
            let TaskId { pid, tid } = task;
            self.pending.push(Fact::TurnProgress(TurnProgress {
                label,
                pid,
                tid,
                id,
                kind,
                is_write,
                unread_ns,
            }));
        }
    }

    /// Does nothing for [`NO_REQUEST`], which stands for a turn that was never announced.
    pub fn end(
        &mut self,
        (id, kind): (RequestId, TurnKind),
        ending: TurnEnding,
        duration_ns: u64,
        sizes: Sizes,
    ) {
        if id != NO_REQUEST {
            let (request_bytes, reply_bytes) = (sizes.request, sizes.reply);
            self.pending.push(Fact::TurnEnd(TurnEnd {
                id,
                kind,
                ending,
                duration_ns,
                request_bytes,
                reply_bytes,
            }));
        }
    }

    pub fn note(
        &mut self,
        kind: NoteKind,
        (address, is_server): (Address, bool),
        task: TaskId,
        count: u64,
    ) {
        let TaskId { pid, tid } = task;
        self.pending.push(Fact::SocketNote(Arc::new(SocketNote {
            address,
            pid,
            tid,
            kind,
            is_server,
            count,
        })));
    }
}
