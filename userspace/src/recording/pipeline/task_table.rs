//! The task table: every live thread's name and every live process's mappings, beside how much of
//! that has been written.
//!
//! The table depends on nothing but the events it was fed, and clones cheaply. A clone taken at
//! one instant and fed the events that follow is the table of any later instant.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::events::address_space::AddressSpace;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Mapping, Provenance, TidMap};

/// Ranges of earlier programs that are remembered for each process.
const FORMER_RANGES_LIMIT: usize = 1024;

#[derive(Clone, Debug, Default)]
pub struct TaskTable {
    threads: TidMap<Thread>,
    processes: TidMap<Process>,
}

#[derive(Clone, Debug)]
pub struct Thread {
    pub pid: u32,
    pub comm: Option<Comm>,
    pub name_status: NameStatus,
    /// When the side-band reported its fork. Cleared when the probes report the same fork.
    pub unconfirmed_fork_ns: Option<u64>,
    pub life: Life,
}

/// Whether the output has a thread's present name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameStatus {
    Written,
    /// Not yet, and nothing went wrong: the task predates the recording, or has its parent's name.
    Pending,
    /// Not yet, because the record that had it was lost.
    Missed {
        is_exec: bool,
        provenance: Provenance,
    },
    /// Not yet, because a probe or another source contradicts the name that the output has.
    Stale,
    /// No source has the name, and there is no use in asking again before this time.
    Unknown {
        retry_ns: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// It has called exit and may still run.
    Exiting {
        since_ns: u64,
        parent: TaskId,
    },
    /// A main thread that is over. It stays while its process does, or perf would drop the maps.
    Gone {
        parent: TaskId,
    },
}

impl Life {
    /// The parent that its exit named, if one did.
    pub fn parent(self) -> TaskId {
        match self {
            Self::Alive => TaskId::IDLE,
            Self::Exiting { parent, .. } | Self::Gone { parent } => parent,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Process {
    pub maps: AddressSpace,
    pub tids: FxHashSet<u32>,
    /// The [`Mapping::weight`] of those `maps` that came from records, and so may be long gone.
    pub announced: usize,
    /// Whether the output has all of `maps`.
    pub are_maps_written: bool,
    pub is_sampled: bool,
    /// When it forked or last called exec, or zero if that was before the recording.
    pub program_start_ns: u64,
    /// Between the loss of the old program and the mapping of the new.
    pub is_in_exec: bool,
    /// The last time that `maps` was known to be complete, or zero if it never was.
    pub complete_ns: u64,
    /// There is no use in asking for mappings again before this time.
    pub retry_ns: u64,
    pub empty_lookups: u32,
    pub is_reported_unmapped: bool,
    /// Set when the source is known to have newer `maps`.
    pub is_outdated: bool,
    /// The process that `maps` descend from by forks alone, and when the first of those was.
    pub ancestor: Option<(TaskId, u64)>,
    /// Where earlier programs had code. perf goes on using their symbols there.
    pub former_ranges: Arc<[Range<u64>]>,
}

impl TaskTable {
    #[inline(always)]
    pub fn thread(&self, tid: u32) -> Option<&Thread> {
        self.threads.get(tid)
    }

    #[inline(always)]
    pub fn thread_mut(&mut self, tid: u32) -> Option<&mut Thread> {
        self.threads.get_mut(tid)
    }

    #[inline(always)]
    pub fn comm(&self, tid: u32) -> Option<Comm> {
        self.thread(tid)?.comm
    }

    /// Those of every process.
    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.processes.values().flat_map(|process| process.maps.iter())
    }

    pub fn process(&self, pid: u32) -> Option<&Process> {
        self.processes.get(pid)
    }

    /// The process, new and empty if it was not known.
    pub fn process_entry(&mut self, pid: u32) -> &mut Process {
        self.processes.get_or_insert_with(pid, Process::default)
    }

    /// The thread, new and nameless if it was not known or its tid was another process's.
    pub fn thread_entry(&mut self, task: TaskId) -> &mut Thread {
        if self.thread(task.tid).is_none_or(|thread| thread.pid != task.pid) {
            self.remove(task.tid);
            self.process_entry(task.pid).tids.insert(task.tid);
        }
        self.threads.get_or_insert_with(task.tid, || Thread {
            pid: task.pid,
            comm: None,
            name_status: NameStatus::Pending,
            unconfirmed_fork_ns: None,
            life: Life::Alive,
        })
    }

    /// The output has this name for the thread.
    pub fn set_written_name(&mut self, task: TaskId, comm: Comm) {
        let thread = self.thread_entry(task);
        (thread.comm, thread.name_status) = (Some(comm), NameStatus::Written);
    }

    /// The thread has this name, which the side-band has not reported, or not yet.
    pub fn learn_name(&mut self, task: TaskId, comm: Comm) {
        let thread = self.thread_entry(task);
        // perf takes a kernel worker's name from /proc, which adds its present work.
        let is_worker = comm.bytes().starts_with(b"kworker/");
        let is_same =
            |known: Comm| known == comm || (is_worker && known.bytes().starts_with(comm.bytes()));
        if !thread.comm.is_some_and(is_same) {
            thread.comm = Some(comm);
            if thread.name_status == NameStatus::Written {
                thread.name_status = NameStatus::Stale;
            }
        }
    }

    /// See [`AddressSpace::is_moving_text`].
    pub fn is_moving_text(&self, pid: u32, new: &Mapping) -> bool {
        self.process(pid).is_some_and(|process| process.maps.is_moving_text(new))
    }

    pub fn add_mapping(&mut self, task: TaskId, mapping: Mapping) -> &mut Process {
        self.thread_entry(task);
        let process = self.process_entry(task.pid);
        let (before, weight) = (process.maps.count(), mapping.weight());
        process.maps.insert(mapping);
        process.announced += weight * process.maps.count().saturating_sub(before);
        process
    }

    /// Empties the address space, to be looked up again when a sample needs it. Returns how many it had.
    pub fn drop_mappings(&mut self, pid: u32) -> usize {
        let Some(process) = self.processes.get_mut(pid) else { return 0 };
        (process.announced, process.is_outdated) = (0, true);
        std::mem::take(&mut process.maps).count()
    }

    /// The pid of each process that has announced over `least` mappings, with their number.
    pub fn with_announced_over(&self, least: usize) -> Vec<(u32, usize)> {
        let counts =
            self.processes.tids().zip(self.processes.values().map(|process| process.announced));
        counts.filter(|&(_, count)| count > least).collect()
    }

    /// Adds a child with its parent's name and, if it is a process, its parent's mappings.
    /// Whatever had its ids before is forgotten.
    pub fn fork(&mut self, child: TaskId, parent: Option<TaskId>, time_ns: u64) -> &mut Thread {
        let comm = parent.and_then(|parent| self.comm(parent.tid));
        self.remove(child.tid);
        if child.pid == child.tid {
            let process = match parent.and_then(|parent| self.process(parent.pid)) {
                Some(parent) => Process {
                    maps: parent.maps.clone(),
                    announced: parent.announced,
                    are_maps_written: parent.are_maps_written,
                    complete_ns: parent.complete_ns,
                    former_ranges: parent.former_ranges.clone(),
                    ..Process::default()
                },
                None => Process::default(),
            };
            for tid in self.processes.remove(child.pid).into_iter().flat_map(|old| old.tids) {
                self.threads.remove(tid);
            }
            self.processes
                .get_or_insert_with(child.pid, || Process { program_start_ns: time_ns, ..process });
        }
        let thread = self.thread_entry(child);
        thread.comm = comm;
        thread
    }

    /// Empties the address space for a new program. Its thread is now the main one, and alive.
    pub fn exec(&mut self, task: TaskId, time_ns: u64) {
        self.thread_entry(task).life = Life::Alive;
        let process = self.process_entry(task.pid);
        let old = std::mem::take(process);
        let ranges = old.maps.iter().map(|mapping| mapping.span.start..mapping.span.end);
        let ranges = ranges.chain(old.former_ranges.iter().cloned()).take(FORMER_RANGES_LIMIT);
        *process = Process {
            tids: old.tids,
            are_maps_written: true,
            is_sampled: old.is_sampled,
            program_start_ns: time_ns,
            is_in_exec: true,
            complete_ns: time_ns,
            former_ranges: if old.maps.count() == 0 {
                old.former_ranges.clone()
            } else {
                ranges.collect()
            },
            ..Process::default()
        };
    }

    /// For a new output, to which nothing has been written.
    pub fn mark_unwritten(&mut self) {
        self.threads.values_mut().for_each(|thread| thread.name_status = NameStatus::Pending);
        self.processes.values_mut().for_each(|process| process.are_maps_written = false);
    }

    /// Forgets a thread, and its process with the last one.
    pub fn remove(&mut self, tid: u32) {
        let Some(thread) = self.threads.remove(tid) else { return };
        let process = self.process_entry(thread.pid);
        process.tids.remove(&tid);
        if process.tids.is_empty() {
            self.processes.remove(thread.pid);
        }
    }
}
