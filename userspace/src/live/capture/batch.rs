//! One pass over all the rings, not yet decoded.

use std::sync::Arc;

use bytes::BytesMut;
use perfweave_abi::slot::Slot;
use rustc_hash::FxHashMap;

use crate::events::{Body, Event, Gap, Lane};

/// Reused from pass to pass, so that nothing is allocated for an event.
#[derive(Default)]
pub struct Batch {
    /// Every event up to this time is in this batch or an earlier one.
    pub complete_ns: u64,
    /// The scheduler's events up to then, each with its CPU, in order of time.
    pub slots: Vec<(Slot, u32)>,
    /// Records of that ring and of the requests', each after its length as a `u32`.
    pub lifecycle: Vec<u8>,
    pub perf_records: BytesMut,
    pub perf_runs: Vec<PerfRun>,
    /// Gaps and triggers.
    pub notes: Vec<Event>,
    /// Whether each stage is to give back its spare memory after this batch.
    pub asks_to_shrink: bool,
}

/// What a perf ring holds.
#[derive(Clone, Debug)]
pub enum Role {
    /// Names, forks, exits and mappings.
    SideBand,
    /// Wakes the recorder when code is mapped. Its records are never read.
    Doorbell,
    /// The user halves of deferred call chains, which come on whichever CPU the thread resumes.
    DeferredChains,
    /// The events of `--switch-output-event`. They are not recorded.
    Trigger,
    /// The samples that the probes take of long blocks, when stacks are unwound.
    OffCpu,
    /// With the event's index.
    Sampler(u32),
    /// With each event's index, by its tracepoint's id.
    Tracepoints(Arc<FxHashMap<u16, u32>>),
}

/// The records of one perf ring.
pub struct PerfRun {
    pub role: Role,
    pub cpu: u32,
    pub bytes: usize,
    /// If the ring may have overflowed after these, when it had room again.
    pub full_until_ns: Option<u64>,
}

impl Batch {
    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..]) + self.lifecycle.len() + self.perf_records.len()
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
        self.perf_records.clear();
        self.perf_runs.clear();
        self.notes.clear();
    }
}
