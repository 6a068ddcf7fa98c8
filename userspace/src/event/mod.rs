//! What flows from capture or a file, through the weave, to whatever consumes it.
//!
//! Scheduler events stay small and typed all the way; only the output expands them. Times are
//! CLOCK_MONOTONIC in a live recording, and the file's own clock otherwise.

pub mod catalog;
pub mod perfweave_events;
pub mod tracepoint;

use std::any::Any;
use std::sync::Arc;

use bytes::Bytes;

use crate::event::perfweave_events::Fact;
use crate::format::record::{Record, TaskId};
use crate::format::side_band::{ANONYMOUS, Comm, FileId, Mmap, SideBand, Span};

#[derive(Clone, Debug)]
pub struct Event {
    pub time_ns: u64,
    pub cpu: u32,
    pub body: Body,
}

const _: () = assert!(size_of::<Event>() <= 64);

#[derive(Clone, Debug)]
pub enum Body {
    Switch(Switch),
    Enqueue(Enqueue),
    /// A sample, or any record of a saved file.
    Record(Record),
    /// Side-band: what a reader of the file is to be told.
    Change(Change),
    /// What the probes saw of a task. It reaches the file only where the side-band fell short.
    TaskEvent(TaskEvent),
    /// A process as /proc showed it.
    Snapshot(Arc<Snapshot>),
    Fact(Fact),
    Gap(Gap),
    Repair(Repair),
    /// Asks for a new file, or for an incident, at this point of the stream.
    Trigger(Trigger),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    Signal,
    /// The event of `--switch-output-event`.
    Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub prev: TaskId,
    pub next_tid: u32,
    pub prev_prio: i16,
    pub next_prio: i16,
    pub prev_state: TaskState,
    pub is_preemption: bool,
    /// Whether the outgoing task has spent its cgroup's quota.
    pub is_throttled: bool,
    /// Whether it blocks for a device.
    pub is_in_io: bool,
    /// Set for a task whose other events `--only-target` drops.
    pub prev_is_bystander: bool,
    pub next_is_bystander: bool,
    /// How long the incoming task was on run queues by the kernel's own count, if it counts.
    pub kernel_wait_ns: Option<u64>,
}

/// A state as `sched_switch` reports it: no bit for runnable, else one of `S D T t X Z P I`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskState(pub u8);

impl TaskState {
    pub const RUNNABLE: Self = Self(0);
    pub const UNINTERRUPTIBLE: Self = Self(0x02);
    pub const DEAD: Self = Self(0x10);
    pub const IDLE: Self = Self(0x80);

    pub fn is_dead(self) -> bool {
        self.0 & 0x30 != 0
    }
}

/// One task, or an interrupt that it suffered, putting another on a run queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enqueue {
    pub kind: EnqueueKind,
    pub current: TaskId,
    pub tid: u32,
    pub prio: i16,
    /// The CPU that the task belonged to until now.
    pub cpu: u16,
    pub context: Context,
}

/// What the CPU was doing. Unless it is `Task`, the current task had no part in the event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Task,
    Timer,
    HardIrq,
    SoftIrq,
    /// An interrupt, in a file that does not say whether it was a timer's.
    SomeInterrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnqueueKind {
    Waking,
    NewTask,
    Migration { destination_cpu: u16 },
}

#[derive(Clone, Debug)]
pub enum Change {
    Comm {
        task: TaskId,
        comm: Comm,
        is_exec: bool,
    },
    Fork {
        task: TaskId,
        parent: TaskId,
        inherits: bool,
    },
    Exit {
        task: TaskId,
        parent: TaskId,
    },
    /// Unless `is_wanted`, the mapping stays out of the file until a sample needs its process.
    Map {
        task: TaskId,
        mapping: Arc<Mapping>,
        is_wanted: bool,
    },
}

impl Change {
    pub fn from_record(record: SideBand) -> Self {
        match record {
            SideBand::Comm { task, comm, is_exec } => Self::Comm { task, comm, is_exec },
            SideBand::Fork { task, parent, inherits } => Self::Fork { task, parent, inherits },
            SideBand::Exit { task, parent } => Self::Exit { task, parent },
            SideBand::Mmap(mmap) => {
                let mapping = Arc::new(Mapping::from_record(&mmap));
                Self::Map { task: mmap.task, mapping, is_wanted: true }
            }
        }
    }

    pub fn to_record(&self) -> SideBand<'_> {
        match *self {
            Self::Comm { task, comm, is_exec } => SideBand::Comm { task, comm, is_exec },
            Self::Fork { task, parent, inherits } => SideBand::Fork { task, parent, inherits },
            Self::Exit { task, parent } => SideBand::Exit { task, parent },
            Self::Map { task, ref mapping, .. } => SideBand::Mmap(mapping.to_record(task)),
        }
    }
}

#[derive(Clone, Debug)]
pub struct TaskEvent {
    pub task: TaskId,
    pub comm: Comm,
    pub kind: TaskEventKind,
}

#[derive(Clone, Debug)]
pub enum TaskEventKind {
    /// The task exists, and has this name.
    Seen,
    Fork {
        parent: TaskId,
    },
    Rename,
    /// The point of an exec where the old program is gone.
    ProgramStart,
    /// The end of an exec.
    Exec(Arc<Exec>),
    Exit {
        prio: i16,
    },
}

#[derive(Debug)]
pub struct Exec {
    pub former_tid: u32,
    pub filename: Bytes,
}

#[derive(Debug)]
pub struct Snapshot {
    pub pid: u32,
    pub threads: Vec<(u32, Comm)>,
    pub maps: MapListing,
}

/// All the executable mappings of one program.
#[derive(Clone, Debug, Default)]
pub struct MapListing {
    pub mappings: Vec<Mapping>,
    /// Mappings made before this time are all listed.
    pub read_ns: u64,
}

#[derive(Clone, Debug)]
pub struct Mapping {
    pub span: Span,
    pub file: Arc<MappedFile>,
}

#[derive(Debug)]
pub struct MappedFile {
    pub path: Box<[u8]>,
    pub id: FileId,
    /// Whatever keeps the file's contents within reach for as long as it is mapped.
    pub hold: Option<Arc<dyn Any + Send + Sync>>,
}

impl Mapping {
    pub fn from_record(mmap: &Mmap) -> Self {
        let file = MappedFile { path: mmap.path.into(), id: mmap.file, hold: None };
        Self { span: mmap.span, file: Arc::new(file) }
    }

    pub fn to_record(&self, task: TaskId) -> Mmap<'_> {
        Mmap { task, is_user: true, span: self.span, file: self.file.id, path: &self.file.path }
    }

    pub fn is_anonymous(&self) -> bool {
        *self.file.path == *ANONYMOUS
    }

    /// The part that lies in `start..end`.
    pub fn clipped(&self, start: u64, end: u64) -> Self {
        let (start, end) = (start.max(self.span.start), end.min(self.span.end));
        let file_offset = self.span.file_offset.wrapping_add(start - self.span.start);
        Self { span: Span { start, end, file_offset, ..self.span }, file: self.file.clone() }
    }
}

/// A stretch, from the event's time on, in which a lane dropped records or may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub lane: Lane,
    /// Zero where the count comes later, or where nobody can count.
    pub lost: u64,
    pub until_ns: u64,
}

impl Lane {
    /// Of the lanes that can lose records.
    pub const NAMES: [&str; 5] = ["scheduler", "lifecycle", "side-band", "sample", "off-CPU"];

    /// As a file has it, and its place in [`Self::NAMES`].
    pub fn number(self) -> usize {
        match self {
            Self::Scheduler => 0,
            Self::Lifecycle => 1,
            Self::SideBand => 2,
            Self::Samples(_) => 3,
            Self::OffCpu => 4,
            Self::Shed => 5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Scheduler,
    Lifecycle,
    SideBand,
    /// With the index of the ring's first event.
    Samples(u32),
    OffCpu,
    /// No ring, but wake-ups that `watch` left out to save memory.
    Shed,
}

/// Notes in the file itself that the mend stage added something, or could not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Repair {
    pub task: TaskId,
    pub subject: RepairSubject,
    pub provenance: Provenance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairSubject {
    Name,
    Mappings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// Seen by a probe, in /proc or in a recording.
    Observed,
    /// Taken from a relative, or from another moment.
    Inferred,
    Unknown,
}
