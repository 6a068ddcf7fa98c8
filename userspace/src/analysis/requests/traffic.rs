//! Sums the traffic on sockets that belongs to no request: streams, and calls whose request is not known.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::events::perfweave_events::SocketNote;
use crate::events::{Address, NoteKind};
use crate::timeline::Call;

/// The most rows of either kind. Further ones are summed under an empty address.
const ROWS_LIMIT: usize = 1000;

/// The traffic of one kind to one address, as seen at one end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NoteKey {
    pub kind: NoteKind,
    pub address: Address,
    pub is_server: bool,
}

#[derive(Clone, Copy, Default)]
pub struct CallTotal {
    pub count: u64,
    pub total_ns: u64,
    pub max_ns: u64,
}

#[derive(Default)]
pub struct OtherTraffic {
    /// The number of connections or turns of each kind.
    notes: BTreeMap<NoteKey, u64>,
    /// The calls whose request is not known, by their peer and their label.
    calls: BTreeMap<(Address, Arc<[u8]>), CallTotal>,
}

impl OtherTraffic {
    pub fn add_note(&mut self, note: &SocketNote) {
        let mut key =
            NoteKey { kind: note.kind, address: note.address.clone(), is_server: note.is_server };
        if self.notes.len() >= ROWS_LIMIT && !self.notes.contains_key(&key) {
            key.address = Address::default();
        }
        let count = self.notes.entry(key).or_default();
        *count = count.saturating_add(note.count);
    }

    pub fn add_call(&mut self, call: &Call) {
        let mut key = (call.peer.clone(), call.label.clone());
        if self.calls.len() >= ROWS_LIMIT && !self.calls.contains_key(&key) {
            key = Default::default();
        }
        let (total, ns) = (self.calls.entry(key).or_default(), call.span.end - call.span.start);
        *total = CallTotal {
            count: total.count + 1,
            total_ns: total.total_ns.saturating_add(ns),
            max_ns: total.max_ns.max(ns),
        };
    }

    /// A stream that was recognised before the file began counts as one connection.
    pub fn notes(&self) -> impl Iterator<Item = (&NoteKey, u64)> {
        self.notes.iter().map(|(key, &count)| (key, count.max(1)))
    }

    /// Returns the peer, the label and the total of each group of calls, with the longest total first.
    pub fn calls(&self) -> Vec<(&[u8], &[u8], CallTotal)> {
        let mut all = Vec::from_iter(
            self.calls.iter().map(|((peer, label), &total)| (&peer[..], &label[..], total)),
        );
        all.sort_by_key(|(.., total)| Reverse(total.total_ns));
        all
    }
}
