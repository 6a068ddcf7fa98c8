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
    /// Whether a server made any of the calls. Otherwise they are a mere client's, and no request was to be expected.
    pub is_by_server: bool,
}

#[derive(Default)]
pub struct OtherTraffic {
    /// The number of connections or turns of each kind.
    notes: BTreeMap<NoteKey, u64>,
    /// The calls whose request is not known, by their peer and their label.
    calls: BTreeMap<(Address, Arc<[u8]>), CallTotal>,
}

impl CallTotal {
    pub fn add(&mut self, more: Self) {
        self.count += more.count;
        self.total_ns = self.total_ns.saturating_add(more.total_ns);
        self.max_ns = self.max_ns.max(more.max_ns);
        self.is_by_server |= more.is_by_server;
    }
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
        let ns = call.span.end - call.span.start;
        self.calls.entry(key).or_default().add(CallTotal {
            count: 1,
            total_ns: ns,
            max_ns: ns,
            is_by_server: call.is_by_server,
        });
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
