//! What happens to tasks, as the side-band, the probes and /proc each report it.

use std::sync::Arc;

use bytes::Bytes;

use super::mapping::{MapListing, Mapping};
use super::perf_data::record::TaskId;
use super::perf_data::side_band::{Comm, SideBand};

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
    /// A new mapping. Unless `is_wanted` is set, the mapping stays out of the file until a sample needs its process.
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

/// What a `perfweave:target` event stands for. Files store the numbers of the variants, so their order must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetKind {
    /// A process, with the processes that it starts.
    Process,
    Thread,
    /// A cgroup, with the cgroups below it.
    Cgroup,
    /// The command that the event's process, which is the recorder, starts.
    Command,
}

/// A task's name, taken from a scheduler tracepoint in a saved file. The event comes before the first switch or wake-up
/// that has the name. A tid of 0 means the idle task of the event's CPU.
#[derive(Clone, Copy, Debug)]
pub struct TaskName {
    pub tid: u32,
    pub comm: Comm,
    /// Whether the file has shown so far that it was recorded in a pid namespace. Its tracepoints then have global ids,
    /// while its samples and side-band records have the namespace's ids.
    pub has_foreign_ids: bool,
}

impl TaskName {
    /// Returns a key that identifies a task. The key is the tid, except that the idle tasks, which all have tid 0, get
    /// a different number for each CPU.
    #[inline(always)]
    pub fn key(tid: u32, cpu: u32) -> u32 {
        if tid == 0 { !cpu } else { tid }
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

/// What the pipeline added to a file, or could not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RepairSubject {
    Name,
    Mappings,
}

/// Where a name or a mapping that the pipeline added came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Provenance {
    /// The name or mapping was seen by a probe, in /proc or in a recording.
    Observed,
    /// The name or mapping was taken from a related task, or from another moment.
    Inferred,
    Unknown,
}
