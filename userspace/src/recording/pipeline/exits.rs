//! Keeps a thread in the task table from its exit until it can no longer run.
//!
//! A task keeps running after its exit is reported, but perf forgets the task at its EXIT record. So a task's EXIT is
//! due only after its last switch, and a main thread's EXIT only after that of the last other thread of its process.

use std::collections::VecDeque;

use super::task_table::{Life, TaskTable};
use crate::events::Change;
use crate::events::perf_data::record::TaskId;

/// A thread whose last switch is not recorded is removed this long after its exit.
const LINGER_NS: u64 = 2_000_000_000;

/// A callback that receives each EXIT record when it is due, with the task table while that still has the thread.
pub trait OnExit: FnMut(Change, &TaskTable) {}

impl<F: FnMut(Change, &TaskTable)> OnExit for F {}

/// The time and tid of each exit, oldest first.
#[derive(Default)]
pub struct PendingExits(VecDeque<(u64, u32)>);

impl PendingExits {
    pub fn begin(&mut self, tasks: &mut TaskTable, task: TaskId, parent: TaskId, now_ns: u64) {
        let thread = tasks.thread_entry(task);
        let since_ns = if let Life::Exiting { since_ns, .. } = thread.life {
            since_ns
        } else {
            self.0.push_back((now_ns, task.tid));
            now_ns
        };
        thread.life = Life::Exiting { since_ns, parent };
    }

    /// Applies an exec to the table. An exec ends every other thread of the process, and also the caller's former tid
    /// if the caller was not the main thread.
    pub fn exec(&mut self, tasks: &mut TaskTable, task: TaskId, now_ns: u64) {
        tasks.exec(task, now_ns);
        let others = tasks.process_entry(task.pid).tids.iter().filter(|&&tid| tid != task.tid);
        for tid in others.copied().collect::<Vec<_>>() {
            self.begin(tasks, TaskId { pid: task.pid, tid }, task, now_ns);
        }
    }

    #[inline(always)]
    pub fn has_overdue(&self, now_ns: u64) -> bool {
        self.0.front().is_some_and(|&(exit_ns, _)| now_ns.saturating_sub(exit_ns) > LINGER_NS)
    }

    #[cold]
    pub fn end_overdue(&mut self, tasks: &mut TaskTable, now_ns: u64, on_exit: &mut impl OnExit) {
        while self.has_overdue(now_ns)
            && let Some((exit_ns, tid)) = self.0.pop_front()
        {
            let life = tasks.thread(tid).map(|thread| thread.life);
            if matches!(life, Some(Life::Exiting { since_ns, .. }) if since_ns == exit_ns) {
                end_thread(tasks, tid, on_exit);
            }
        }
    }

    pub fn end_all(self, tasks: &mut TaskTable, on_exit: &mut impl OnExit) {
        for (_, tid) in self.0 {
            if tasks.thread(tid).is_some_and(|thread| thread.life != Life::Alive) {
                end_thread(tasks, tid, on_exit);
            }
        }
    }
}

/// Removes a thread that will not run again. A main thread stays in the table until the rest of its process has gone.
pub fn end_thread(tasks: &mut TaskTable, tid: u32, on_exit: &mut impl OnExit) {
    let Some(thread) = tasks.thread_mut(tid) else { return };
    let pid = thread.pid;
    thread.life = Life::Gone { parent: thread.life.parent() };
    if tid != pid {
        remove_thread(tasks, tid, on_exit);
    }
    let is_main_gone = tasks.thread(pid).is_some_and(|main| matches!(main.life, Life::Gone { .. }));
    if is_main_gone && tasks.process(pid).is_some_and(|process| process.tids.len() == 1) {
        remove_thread(tasks, pid, on_exit);
    }
}

pub fn remove_thread(tasks: &mut TaskTable, tid: u32, on_exit: &mut impl OnExit) {
    if let Some(thread) = tasks.thread(tid) {
        let (task, parent) = (TaskId { pid: thread.pid, tid }, thread.life.parent());
        on_exit(Change::Exit { task, parent }, tasks);
    }
    tasks.remove(tid);
}
