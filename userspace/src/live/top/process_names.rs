//! Names a process after its main thread, which often sleeps through a period and so has no row.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::groups::Grouping;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::host::process::Proc;
use crate::timeline::Thread;

/// The name of each process that had an active thread other than its main thread, keyed by pid.
#[derive(Clone, Default)]
pub struct ProcessNames(FxHashMap<u32, Option<Comm>>);

impl ProcessNames {
    /// Replaces the names with those of the processes of `threads`. If `known` has no name for a main thread, /proc is
    /// asked once, and its answer is kept.
    pub fn renew<'a>(
        &mut self,
        threads: impl Iterator<Item = &'a Thread>,
        known: impl Fn(u32) -> Option<Comm>,
    ) {
        let former = std::mem::take(&mut self.0);
        for pid in threads.filter_map(|thread| thread.pid.filter(|&pid| pid != thread.tid)) {
            let unknown = || {
                former
                    .get(&pid)
                    .copied()
                    .unwrap_or_else(|| Proc::mounted().comm(TaskId::main_thread(pid)))
            };
            self.0.entry(pid).or_insert_with(|| known(pid).or_else(unknown));
        }
    }

    /// Returns the thread that `thread`'s group is named after. When grouping by process, that is a copy of `thread`
    /// with the process's name.
    pub fn naming_thread(&self, thread: &Arc<Thread>, grouping: Grouping) -> Arc<Thread> {
        let name = thread
            .pid
            .filter(|_| grouping == Grouping::Process)
            .and_then(|pid| *self.0.get(&pid)?);
        name.map_or_else(
            || thread.clone(),
            |comm| Arc::new(Thread { comm, ..Thread::clone(thread) }),
        )
    }
}
