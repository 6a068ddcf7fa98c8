//! Following the side-band of a saved file, whose records pass through untouched.

use super::{Synthesizer, TaskInfoSource};
use crate::event::{Mapping, Provenance};
use crate::format::record::TaskId;
use crate::format::side_band::{Comm, SideBand};
use crate::pipeline::Sink;
use crate::pipeline::address_space::AddressSpace;
use crate::pipeline::task_table::NameStatus;

impl<W: TaskInfoSource, S: Sink> Synthesizer<W, S> {
    pub(super) fn follow(&mut self, record: SideBand) {
        if record.task().pid == TaskId::NO_ID || record.task().tid == TaskId::NO_ID {
            return;
        }
        match record {
            SideBand::Comm { task, comm, is_exec } => self.note_comm(task, comm, is_exec),
            SideBand::Fork { task, parent, inherits } if task.tid != parent.tid => {
                self.follow_fork(task, parent, inherits)
            }
            SideBand::Exit { task, parent } => self.begin_exit(task, parent),
            SideBand::Mmap(mmap) if mmap.is_user => {
                self.tasks.thread_entry(mmap.task);
                self.tasks.process_entry(mmap.task.pid).maps.insert(Mapping::from_record(&mmap));
            }
            SideBand::Fork { .. } | SideBand::Mmap(_) => {}
        }
    }

    fn follow_fork(&mut self, task: TaskId, parent: TaskId, inherits: bool) {
        let is_parent_written = self
            .tasks
            .thread(parent.tid)
            .is_some_and(|parent| parent.name_status == NameStatus::Written);
        let ancestor = self.tasks.process(parent.pid).and_then(|parent| parent.ancestor);
        let donated = (!is_parent_written)
            .then(|| self.task_info.name(parent, self.now_ns, &self.tasks))
            .flatten();
        let child = self.tasks.fork(task, Some(parent), self.now_ns);
        if is_parent_written {
            child.name_status = NameStatus::Written;
        } else {
            child.comm = child.comm.or(donated.map(|(_, comm, _)| comm));
            child.name_status =
                NameStatus::Missed { is_exec: false, provenance: Provenance::Inferred };
        }
        if task.pid == task.tid {
            let process = self.tasks.process_entry(task.pid);
            process.complete_ns = 0;
            if inherits {
                process.ancestor = ancestor.or(Some((parent, self.now_ns)));
            } else {
                process.maps = AddressSpace::default();
            }
        }
    }

    /// Other evidence gives the thread this name now.
    pub fn correct_name(&mut self, tid: u32, comm: Comm) {
        if let Some(thread) = self.tasks.thread(tid).filter(|thread| thread.comm.is_some()) {
            self.learn_name(TaskId { pid: thread.pid, tid }, comm);
        }
    }

    /// Other evidence says that the process's mappings have changed, and the task_info knows how.
    pub fn doubt_mappings(&mut self, pid: u32) {
        if self.tasks.process(pid).is_some() {
            self.tasks.process_entry(pid).is_doubted = true;
        }
    }

    /// The name of the thread's main thread, or else of its oldest named sibling.
    pub(super) fn sibling_name(&self, task: TaskId) -> Option<Comm> {
        let eldest = || {
            self.tasks
                .process(task.pid)?
                .tids
                .iter()
                .filter_map(|&tid| Some((tid, self.tasks.comm(tid)?)))
                .min_by_key(|(tid, _)| *tid)
        };
        self.tasks.comm(task.pid).or_else(|| Some(eldest()?.1))
    }
}
