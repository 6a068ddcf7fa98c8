//! Names a process after its main thread, which often sleeps through a period and so has no row.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::analysis::groups::Grouping;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::host::process::Proc;
use crate::timeline::Thread;

/// By pid, for the processes of which some other thread was active.
#[derive(Clone, Default)]
pub struct ProcessNames(FxHashMap<u32, Option<Comm>>);

impl ProcessNames {
    /// Keeps those of `threads`. /proc is asked once, for a main thread that is not `known`.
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

    /// The thread that its group is to be named after.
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
