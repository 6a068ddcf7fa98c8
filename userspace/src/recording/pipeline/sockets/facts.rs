//! Gives turns their ids, and collects the facts that the pipeline is to write about them.

use std::sync::Arc;

use super::shape::Sizes;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, SocketNote, TurnEnd, TurnProgress, TurnStart};
use crate::events::{
    Address, NO_REQUEST, NoteKind, RequestId, TurnEnding, TurnKind, next_request_id,
};

#[derive(Default)]
pub struct Facts {
    /// The time of the event that is being handled, which the facts get too.
    pub now_ns: u64,
    pub pending: Vec<Fact>,
    last_id: RequestId,
}

impl Facts {
    /// Gives `start` a new id, and returns that id.
    pub fn start(&mut self, start: TurnStart) -> RequestId {
        self.last_id = next_request_id(self.last_id);
        self.pending.push(Fact::TurnStart(Arc::new(TurnStart { id: self.last_id, ..start })));
        self.last_id
    }

    /// This method and the next do nothing for [`NO_REQUEST`], which stands for a turn that was never announced.
    pub fn progress(
        &mut self,
        (id, kind): (RequestId, TurnKind),
        task: TaskId,
        is_write: bool,
        unread_ns: u64,
        label: Arc<[u8]>,
    ) {
        if id != NO_REQUEST {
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
