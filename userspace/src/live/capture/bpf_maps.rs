//! The probes' tables that any of the recorder's threads may consult.

use std::sync::atomic::{AtomicU8, AtomicU64, Ordering};

use perfweave_abi::{PROGRAM_START_ENTRIES, marks};

use super::looks::Looks;
use crate::events::perf_data::record::TaskId;
use crate::host::sys::memory::SharedMemory;

pub struct BpfMaps {
    pub(super) program_starts: SharedMemory,
    pub(super) marks: SharedMemory,
    pub looks: Looks,
}

impl BpfMaps {
    /// Returns a time that is no earlier than the process's fork or latest exec, or zero if both predate the probes.
    /// The times are kept in a table rather than sent through a ring, so no update is ever lost.
    pub fn program_start_ns(&self, pid: u32) -> u64 {
        self.program_starts.as_slice::<AtomicU64>()[(pid % PROGRAM_START_ENTRIES) as usize]
            .load(Ordering::Acquire)
    }

    pub fn mark(&self, id: u32, mark: u8) {
        if let Some(marks) = self.marks.as_slice::<AtomicU8>().get(id as usize) {
            marks.fetch_or(mark, Ordering::Relaxed);
        }
    }

    pub fn is_marked(&self, task: TaskId) -> bool {
        let all = self.marks.as_slice::<AtomicU8>();
        let has = |id: u32, mark| {
            all.get(id as usize).is_some_and(|marks| marks.load(Ordering::Relaxed) & mark != 0)
        };
        has(task.pid, marks::PROCESS) || has(task.tid, marks::THREAD)
    }
}
