//! One live thread of the command, with the path that leads to it.

use std::sync::Arc;

use super::cpu_use::{CpuUse, Reading, share};
use super::path::{Execution, Path, Piece};
use crate::analysis::Filter;
use crate::events::perf_data::record::TaskId;
use crate::timeline::{Activity, Thread};

/// A sleep counts as a poll for a child if it outlasts the child by at most the child's life divided by this.
const POLL_DIVISOR: u64 = 4;

pub struct Member {
    pub task: TaskId,
    pub parent_tid: Option<u32>,
    /// How many of the command's threads this one descends from.
    pub ancestors: usize,
    pub execution: Execution,
    pub is_runnable: bool,
    pub ran_ns: u64,
    pub sleeps: u64,
    pub path: Path,
    /// Where `path` ends.
    pub reading: Reading,
    pub born_ns: u64,
    /// The child that has exited since this thread's last interval.
    pub exited_child: Option<Box<Member>>,
    pub thread: Option<Arc<Thread>>,
    pub cpus: u32,
}

impl Member {
    pub fn root(task: TaskId, execution: Execution, reading: Reading) -> Self {
        Self {
            task,
            parent_tid: None,
            ancestors: 0,
            execution,
            is_runnable: false,
            ran_ns: 0,
            sleeps: 0,
            path: Path::default(),
            reading,
            born_ns: reading.time_ns,
            exited_child: None,
            thread: None,
            cpus: 1,
        }
    }

    pub fn fork(&self, task: TaskId) -> Self {
        Self {
            parent_tid: Some(self.task.tid),
            ancestors: self.ancestors + 1,
            path: self.path.clone(),
            ..Self::root(task, self.execution, self.reading)
        }
    }

    /// Notes an exec, and gives the thread its new name before the model next describes it.
    pub fn exec(&mut self, execution: Execution) {
        self.execution = execution;
        self.thread.iter_mut().for_each(|thread| Arc::make_mut(thread).comm = execution.program);
    }

    /// Notes the model's present description of the thread.
    #[inline]
    pub fn describe(&mut self, thread: &Arc<Thread>, cpu_use: &mut CpuUse) {
        if self.thread.as_ref().is_none_or(|known| !Arc::ptr_eq(known, thread)) {
            (self.thread, self.cpus) = (Some(thread.clone()), cpu_use.adopt_limits(thread));
        }
    }

    /// Extends the path until `end_ns`, and returns how much longer that made it. Only time that `filter` admits counts,
    /// and none does without a filter.
    #[inline]
    pub fn extend(
        &mut self,
        end_ns: u64,
        activity: Activity,
        cpu_use: &mut CpuUse,
        filter: Option<&Filter>,
    ) -> u64 {
        let start = self.reading;
        if end_ns <= start.time_ns {
            return 0;
        }
        let end = cpu_use.read(start, end_ns);
        self.reading = end;
        let whole_ns = end_ns - start.time_ns;
        let Some((filter, thread)) = filter.zip(self.thread.as_ref()) else { return 0 };
        let span = filter.clip(start.time_ns..end_ns);
        let ns = span.end - span.start;
        if ns == 0 || !filter.admits(thread) {
            return 0;
        }
        let wanted_cpu_ns = share(end.wanted_cpu_ns - start.wanted_cpu_ns, ns, whole_ns);
        let (execution, cpus) = (self.execution, self.cpus.min(cpu_use.machine_cpus).max(1));
        let spare_cpu_ns = ns.saturating_mul(cpus.into()).saturating_sub(wanted_cpu_ns);
        let idle_cpu_ns =
            share(end.idle_cpu_ns - start.idle_cpu_ns, ns, whole_ns).min(spare_cpu_ns);
        self.path.add(&Piece {
            execution,
            thread,
            span,
            activity,
            cpus,
            spare_cpu_ns,
            idle_cpu_ns,
        });
        ns
    }

    /// Takes the path of a child that exited shortly before a sleep ended at `woken_ns`. A parent that polls for its
    /// child is never woken by it, and has waited for it all the same.
    pub fn join_polled_child(&mut self, child: Self, woken_ns: u64) {
        let exit_ns = child.reading.time_ns;
        if (self.reading.time_ns..=woken_ns).contains(&exit_ns)
            && woken_ns - exit_ns <= (exit_ns - child.born_ns) / POLL_DIVISOR
        {
            (self.path, self.reading) = (child.path, child.reading);
        }
    }
}
