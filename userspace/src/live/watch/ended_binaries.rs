//! Closes the binaries that only the history still refers to.
//!
//! The history keeps a dead process's binaries open until the process's events are dropped, which by default takes a
//! few seconds. Under a long `--threshold` or `--before`, the open files would block an unmount or a container's
//! removal for that long.

use std::sync::Arc;

use crate::programs::binaries::Binaries;
use crate::programs::binaries::copier::BinaryCopier;
use crate::recording::pipeline::task_table::TaskTable;

/// A history that is shorter than this closes binaries soon enough by itself.
const SHORT_HISTORY_NS: u64 = 5_000_000_000;
/// The time between two searches for binaries to close. A binary that was mapped more recently than this is left open,
/// because its mapping may not have reached the task table.
const LOOK_GAP_NS: u64 = 2_000_000_000;

pub struct EndedBinaries {
    binaries: Arc<Binaries>,
    copier: BinaryCopier,
    next_look_ns: u64,
}

impl EndedBinaries {
    pub fn new(binaries: Arc<Binaries>, copier: BinaryCopier) -> Self {
        Self { binaries, copier, next_look_ns: 0 }
    }

    /// Closes the binaries that no live process maps, if the history is long and a search is due. `history_ns` is how
    /// far the history reaches back, and `tasks` has the processes that are alive.
    pub fn close_if_due(&mut self, now_ns: u64, history_ns: u64, tasks: &TaskTable) {
        if history_ns > SHORT_HISTORY_NS && now_ns >= self.next_look_ns {
            self.next_look_ns = now_ns + LOOK_GAP_NS;
            let unmapped =
                self.binaries.take_unmapped(tasks.mappings(), now_ns.saturating_sub(LOOK_GAP_NS));
            unmapped.into_iter().for_each(|held| self.copier.close(held));
        }
    }
}
