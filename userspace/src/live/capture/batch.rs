//! The raw records that one pass over all the rings has collected, before they are decoded.

use std::sync::Arc;

use bytes::BytesMut;
use perfweave_abi::slot::Slot;
use rustc_hash::FxHashMap;

use crate::events::perf_data::cursor::Cursor;
use crate::events::{Body, Event, Gap, Lane};

/// The records of one pass. Batches are reused from pass to pass, so that nothing is allocated for an event.
#[derive(Default)]
pub struct Batch {
    /// Every event up to this time is in this batch or an earlier one.
    pub complete_ns: u64,
    /// The scheduler's events up to `complete_ns`, each with its CPU, in order of time.
    pub slots: Vec<(Slot, u32)>,
    /// The records of the lifecycle ring and the requests ring. Each is preceded by its length as a `u32`.
    pub lifecycle: Vec<u8>,
    /// The records of the ring of `--runtimes`, in the same form.
    pub runtimes: Vec<u8>,
    pub perf_records: BytesMut,
    pub perf_runs: Vec<PerfRun>,
    /// Events that the recorder makes itself: gaps and triggers.
    pub notes: Vec<Event>,
    /// Whether each stage should give back its spare memory after this batch.
    pub asks_to_shrink: bool,
}

/// What a perf ring holds.
#[derive(Clone, Debug)]
pub enum Role {
    /// The records of names, forks, exits and mappings.
    SideBand,
    /// A ring that only wakes the recorder when code is mapped. Its records are never read.
    Doorbell,
    /// The user halves of deferred call chains, which arrive on whichever CPU the thread resumes on.
    DeferredChains,
    /// The events of `--switch-output-event`, which are not written to the file.
    Trigger,
    /// The samples that the probes take of long blocks, when stacks are unwound.
    OffCpu,
    /// The samples of one hardware or software event. The number is that event's index in the catalog.
    Sampler(u32),
    /// The samples of tracepoints. The map gives each event's index in the catalog, by its tracepoint's id.
    Tracepoints(Arc<FxHashMap<u16, u32>>),
}

/// A run of records in [`Batch::perf_records`] that all came from one perf ring.
pub struct PerfRun {
    pub role: Role,
    pub cpu: u32,
    pub bytes: usize,
    /// The time at which the ring had room again. It is set only if the ring may have overflowed after this run.
    pub full_until_ns: Option<u64>,
}

/// Returns the records in `bytes`, each of which is preceded by its length.
pub fn records_in(bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut records = Cursor::new(bytes);
    std::iter::from_fn(move || records.u32().and_then(|length| records.take(length as usize)))
}

impl Batch {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
            + self.lifecycle.len()
            + self.runtimes.len()
            + self.perf_records.len()
    }

    pub fn note_gap(&mut self, lane: Lane, cpu: u32, lost: u64, from_ns: u64, until_ns: u64) {
        self.notes.push(Event {
            time_ns: from_ns,
            cpu,
            body: Body::Gap(Gap { lane, lost, until_ns }),
        });
    }

    pub fn clear(&mut self) {
        self.slots.clear();
        self.lifecycle.clear();
        self.runtimes.clear();
        self.perf_records.clear();
        self.perf_runs.clear();
        self.notes.clear();
    }
}
