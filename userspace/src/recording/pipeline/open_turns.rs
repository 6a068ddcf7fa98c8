//! Tracks the turns on sockets that have had no reply at the current point of the stream, so that a file which begins
//! there can be told about them. A turn that has had a reply counts in the file that has its first reply.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::events::perfweave_events::{Fact, TurnProgress, TurnStart};
use crate::events::{RequestId, TurnKind};

#[derive(Clone, Default)]
pub struct OpenTurns {
    /// When each turn began, and its start with all that is known by now.
    by_id: FxHashMap<RequestId, (u64, Arc<TurnStart>)>,
}

impl OpenTurns {
    pub fn begin(&mut self, start: &Arc<TurnStart>, time_ns: u64) {
        self.by_id.insert(start.id, (time_ns.saturating_sub(start.elapsed_ns), start.clone()));
    }

    pub fn progress(&mut self, progress: &TurnProgress) {
        if progress.is_reply() {
            return self.end(progress.id);
        }
        let Some((_, start)) = self.by_id.get_mut(&progress.id) else { return };
        let start = Arc::make_mut(start);
        if std::mem::take(&mut start.is_unread) {
            start.queued_ns = progress.unread_ns;
        }
        if !progress.label.is_empty() {
            start.label = progress.label.clone();
        }
        (start.pid, start.tid) = (progress.pid, progress.tid);
    }

    pub fn end(&mut self, id: RequestId) {
        self.by_id.remove(&id);
    }

    /// Returns the facts that tell a file which begins at `time_ns` about each turn, in the order in which their threads
    /// took them up.
    pub fn repeated(&self, time_ns: u64) -> Vec<Fact> {
        let mut all = Vec::from_iter(
            self.by_id.values().filter(|(_, start)| start.kind != TurnKind::Connect),
        );
        all.sort_by_key(|(start_ns, start)| (start_ns + start.queued_ns, start.id));
        let repeat = |(start_ns, start): &(u64, Arc<TurnStart>)| {
            let elapsed_ns = time_ns.saturating_sub(*start_ns);
            Fact::TurnStart(Arc::new(TurnStart { elapsed_ns, ..TurnStart::clone(start) }))
        };
        all.into_iter().map(repeat).collect()
    }
}
