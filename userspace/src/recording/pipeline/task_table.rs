//! The task table: every live thread's name and every live process's mappings, with notes on which of them the output
//! already has.
//!
//! The table depends on nothing but the events that it was fed, and is cheap to clone. A clone that is taken at one
//! instant and fed the events that follow gives the table of any later instant.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::events::address_space::AddressSpace;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Mapping, Provenance, TidMap};

/// The most address ranges of earlier programs that are remembered for each process.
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
    /// When the side-band reported the thread's fork. This is cleared when the probes report the same fork.
    pub unconfirmed_fork_ns: Option<u64>,
    pub life: Life,
    /// Whether the thread held its interpreter's lock at its last sample, if that is known.
    pub holds_interpreter_lock: Option<bool>,
}

/// Whether the output has a thread's present name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameStatus {
    Written,
    /// The name is not written yet, and nothing went wrong: the task predates the recording, or has its parent's name.
    Pending,
    /// The name is not written yet, because the record that carried it was lost.
    Missed {
        is_exec: bool,
        provenance: Provenance,
    },
    /// The output has another name, which a probe or another source contradicts.
    Stale,
    /// No source has the name, and there is no use in asking again before `retry_ns`.
    Unknown {
        retry_ns: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Life {
    Alive,
    /// The thread has called exit, and may still run.
    Exiting {
        since_ns: u64,
        parent: TaskId,
    },
    /// The thread is a main thread that has ended. It stays as long as its process does, because perf would drop the
    /// process's mappings at its EXIT record.
    Gone {
        parent: TaskId,
    },
}

impl Life {
    /// Returns the parent that the thread's exit named, or [`TaskId::IDLE`] if no exit named one.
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
    /// The total [`Mapping::weight`] of the mappings in `maps` that came from records, and so may have been unmapped
    /// long ago.
    pub announced: usize,
    /// Whether the output has all of `maps`.
    pub are_maps_written: bool,
    pub is_sampled: bool,
    /// When the process was forked or last called exec, or zero if that was before the recording.
    pub program_start_ns: u64,
    /// Whether the process is in an exec: it has lost the old program, and has yet to map the new one.
    pub is_in_exec: bool,
    /// The last time that `maps` was known to be complete, or zero if it never was.
    pub complete_ns: u64,
    /// There is no use in asking the source for mappings again before this time.
    pub retry_ns: u64,
    pub empty_lookups: u32,
    pub is_reported_unmapped: bool,
    /// Whether the source is known to have newer mappings than `maps`.
    pub is_outdated: bool,
    /// The task from whose process `maps` descend by forks alone, and the time of the first of those forks.
    pub ancestor: Option<(TaskId, u64)>,
    /// The address ranges where the process's earlier programs had code. perf goes on using those programs' symbols
    /// there.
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

    /// Returns the mappings of every process.
    pub fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.processes.values().flat_map(|process| process.maps.iter())
    }

    pub fn process(&self, pid: u32) -> Option<&Process> {
        self.processes.get(pid)
    }

    /// Returns the process, after adding an empty one if it was not known.
    pub fn process_entry(&mut self, pid: u32) -> &mut Process {
        self.processes.get_or_insert_with(pid, Process::default)
    }

    /// Returns the thread. A nameless one is added first if the tid was not known or belonged to another process.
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
            holds_interpreter_lock: None,
        })
    }

    /// Sets the thread's name, and notes that the output already has it.
    pub fn set_written_name(&mut self, task: TaskId, comm: Comm) {
        let thread = self.thread_entry(task);
        (thread.comm, thread.name_status) = (Some(comm), NameStatus::Written);
    }

    /// Notes a name that the side-band has not reported, or not yet. If the output has another name, that becomes
    /// stale.
    pub fn learn_name(&mut self, task: TaskId, comm: Comm) {
        let thread = self.thread_entry(task);
        // perf takes a kernel worker's name from /proc, which appends the worker's present work to it.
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

    /// Forgets the process's mappings, which are looked up again when a sample needs them. Returns how many there were.
    pub fn drop_mappings(&mut self, pid: u32) -> usize {
        let Some(process) = self.processes.get_mut(pid) else { return 0 };
        (process.announced, process.is_outdated) = (0, true);
        std::mem::take(&mut process.maps).count()
    }

    /// Returns the pid of each process that has announced more than `least` mappings, with the number that it
    /// announced.
    pub fn with_announced_over(&self, least: usize) -> Vec<(u32, usize)> {
        let counts =
            self.processes.tids().zip(self.processes.values().map(|process| process.announced));
        counts.filter(|&(_, count)| count > least).collect()
    }

    /// Adds a child with its parent's name and, if the child is a process, its parent's mappings. Any thread or process
    /// that had the child's ids before is forgotten.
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

    /// Empties the process's address space for a new program. `task` is now the main thread, and is marked as alive.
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

    /// Marks every name and mapping as unwritten, for a new output that has none of them.
    pub fn mark_unwritten(&mut self) {
        self.threads.values_mut().for_each(|thread| thread.name_status = NameStatus::Pending);
        self.processes.values_mut().for_each(|process| process.are_maps_written = false);
    }

    /// Forgets a thread, and also its process if this was the process's last thread.
    pub fn remove(&mut self, tid: u32) {
        let Some(thread) = self.threads.remove(tid) else { return };
        let process = self.process_entry(thread.pid);
        process.tids.remove(&tid);
        if process.tids.is_empty() {
            self.processes.remove(thread.pid);
        }
    }
}
