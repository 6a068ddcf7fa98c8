//! Synthesizes the COMM and MMAP2 records that a sample needs and the output lacks.
//!
//! Each record is written just before the first event that needs it, and gets that event's time. Its contents come from
//! the task table, or failing that from a [`TaskInfoSource`].

mod mappings;
mod names;
mod stacks;

use super::deferred_callchains::{CallchainMerger, MergeCounts};
use super::runtimes::{RuntimeCounts, Runtimes};
use super::sink::Sink;
use super::task_info::TaskInfoSource;
use super::task_table::TaskTable;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, Repair};
use crate::events::{Body, Event, Provenance, RepairSubject};
use crate::programs::unwind::{StackCounts, Unwinder};

/// Which frames a chain is to have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Frames {
    Native,
    /// The functions of the program that a runtime runs are wanted too.
    All,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repairs {
    pub names: u64,
    pub mappings: u64,
    /// Inferred and corrected repairs are also counted in `names` and `mappings`.
    pub inferred_names: u64,
    pub inferred_mappings: u64,
    pub corrected_names: u64,
    pub unnamed_samples: u64,
    pub unmapped_samples: u64,
    pub dropped_mappings: u64,
}

/// What is left of a pipeline when its stream has ended.
pub struct Finished<K> {
    pub sink: K,
    pub tasks: TaskTable,
    pub repairs: Repairs,
    pub merges: MergeCounts,
    pub stacks: StackCounts,
    pub runtimes: RuntimeCounts,
}

/// The next stage of the pipeline, with the time and CPU of the current event. Added records get the same time and CPU.
pub struct Output<K> {
    pub merger: CallchainMerger<K>,
    pub now_ns: u64,
    pub cpu: u32,
}

impl<K: Sink> Output<K> {
    #[inline]
    pub fn emit(&mut self, body: Body, tasks: &TaskTable) {
        self.merger.accept(Event { time_ns: self.now_ns, cpu: self.cpu, body }, tasks);
    }
}

pub struct Synthesizer<S, K> {
    pub source: S,
    pub tasks: TaskTable,
    pub out: Output<K>,
    pub repairs: Repairs,
    /// Mappings made before this time may be missing from the side-band.
    pub side_band_whole_since_ns: u64,
    /// The user addresses in the last record that no mapping covers.
    pub unmapped_addresses: Vec<u64>,
    pub unwinder: Option<Unwinder>,
    pub runtimes: Option<Runtimes>,
    pub stacks: StackCounts,
}

impl<S: TaskInfoSource, K: Sink> Synthesizer<S, K> {
    /// Creates a synthesizer. `attrs` describe the recording's events, in the order in which records refer to them.
    pub fn new(attrs: Vec<Attr>, source: S, sink: K) -> Self {
        let out = Output { merger: CallchainMerger::new(attrs, sink), now_ns: 0, cpu: 0 };
        let (tasks, repairs, side_band_whole_since_ns, unmapped_addresses) = Default::default();
        let (unwinder, stacks) = Default::default();
        Self {
            source,
            tasks,
            out,
            repairs,
            side_band_whole_since_ns,
            unmapped_addresses,
            unwinder,
            runtimes: None,
            stacks,
        }
    }

    #[inline]
    pub fn emit(&mut self, body: Body) {
        self.out.emit(body, &self.tasks);
    }

    /// Notes in the file that a name or mappings were added for the task, or that they could not be found.
    pub fn report(&mut self, task: TaskId, subject: RepairSubject, provenance: Provenance) {
        self.emit(Body::Fact(Fact::Repair(Repair { tid: task.tid, subject, provenance })));
    }

    pub fn finish(self) -> Finished<K> {
        let (sink, merges) = self.out.merger.finish(&self.tasks);
        let runtimes = self.runtimes.map(|runtimes| runtimes.counts).unwrap_or_default();
        Finished {
            runtimes,
            sink,
            tasks: self.tasks,
            repairs: self.repairs,
            merges,
            stacks: self.stacks,
        }
    }
}
