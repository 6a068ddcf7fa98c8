//! The events that flow from the kernel or a file, through the pipeline, to a sink.
//!
//! Times are CLOCK_MONOTONIC in a live recording, and the file's own clock otherwise.

pub mod address_space;
mod block;
pub mod catalog;
pub mod cgroup_pattern;
mod cgroups;
pub mod container_ids;
pub mod cpus;
mod field_types;
mod loss;
mod mapping;
pub mod name_pattern;
pub mod perf_data;
pub mod perfweave_events;
mod request;
mod runtime_task;
mod sampled;
mod sched;
pub mod sched_tracepoints;
mod socket;
mod task;
mod tid_map;
pub mod tracepoint;

use std::sync::Arc;

pub use block::{BlockClass, Purpose, ResourceKind, TimeByKind};
pub use cgroups::{Cgroups, REMEMBERED_CGROUPS};
pub use loss::{Gap, Lane};
pub use mapping::{MapListing, MappedFile, Mapping};
use perf_data::record::{Record, TaskId};
use perfweave_events::Fact;
pub use request::{Ending, HitKind, NO_REQUEST, RequestHit, RequestId, next_request_id};
pub use runtime_task::TaskWaitKind;
pub use sampled::{Sampled, Source};
pub use sched::{
    Context, Enqueue, EnqueueKind, FIRST_FAIR_PRIO, Limit, NORMAL_PRIO, Switch, TaskState,
    TaskSwitch,
};
pub use socket::{
    Address, NoteKind, SocketActivity, SocketDescription, SocketEvent, SocketId, StreamKind,
    TurnEnding, TurnKind, port_of,
};
pub use task::{
    Change, Exec, Provenance, RepairSubject, Snapshot, TargetKind, TaskEvent, TaskEventKind,
    TaskName,
};
pub use tid_map::TidMap;

#[derive(Clone, Debug)]
pub struct Event {
    pub time_ns: u64,
    pub cpu: u32,
    pub body: Body,
}

const _: () = assert!(size_of::<Event>() <= 64, "hold a larger body in an Arc");

impl Event {
    #[inline]
    pub fn record(&self) -> Option<&Record> {
        if let Body::Record(record) = &self.body { Some(record) } else { None }
    }
}

#[derive(Clone, Debug)]
pub enum Body {
    Switch(Switch),
    TaskSwitch(TaskSwitch),
    Enqueue(Enqueue),
    /// A sample, or any record of a saved file.
    Record(Record),
    /// A copy of the sample of a block that has ended, at a time within the block. It goes no further than the pipeline.
    BlockPreview(Record),
    /// The sample of a block that goes on, which has registers and lacks the stack until the pipeline has read that.
    OngoingBlock {
        sample: Arc<Record>,
        /// Whether the block is on a futex that only its stack can show to be a lock.
        may_be_lock: bool,
        thread_pointer: u64,
    },
    /// A saved sample of which only the task matters, because it has no user address and no call chain.
    BareSample(TaskId),
    /// A side-band record: COMM, FORK, EXIT or MMAP2.
    Change(Change),
    /// A task's fork, exec, rename or exit, as the probes report it.
    TaskEvent(TaskEvent),
    TaskName(TaskName),
    /// A process as /proc showed it.
    Snapshot(Arc<Snapshot>),
    /// A hit of a `--request` probe. The pipeline pairs these hits, and turns them into facts.
    RequestHit(RequestHit),
    /// A report of the probes of `--sockets`. The pipeline finds the turns in these reports, and turns those into facts.
    Socket(SocketEvent),
    Fact(Fact),
    Gap(Gap),
    /// A demand for a new file, or for an incident, at this point of the stream.
    Trigger(Trigger),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// perfweave received SIGUSR2.
    Signal,
    /// The event that `--switch-output-event` names has occurred.
    Event,
}
