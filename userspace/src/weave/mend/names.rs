//! Telling the output a thread's name before the first event that needs it.

use super::{Mender, Witness};
use crate::event::{Change, Provenance, RepairSubject};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::weave::Sink;
use crate::weave::tasks::{Filing, TaskTable};

/// How long a name that nobody knows goes without being asked for again.
const RETRY_NS: u64 = 100_000_000;

impl<W: Witness, S: Sink> Mender<W, S> {
    /// Returns whether the output now has the name.
    #[inline]
    pub(super) fn need_name(&mut self, task: TaskId) -> bool {
        let is_filed = |tasks: &TaskTable| {
            tasks.thread(task.tid).is_some_and(|t| t.filing == Filing::Filed && t.pid == task.pid)
        };
        // Readers name the idle task themselves.
        task.tid == 0 || is_filed(&self.tasks) || self.file_name(task)
    }

    /// The same, for a thread whose process the event does not state.
    #[inline]
    pub(super) fn need_name_of(&mut self, tid: u32) {
        match self.tasks.thread(tid) {
            _ if tid == 0 => {}
            Some(thread) if thread.filing == Filing::Filed => {}
            Some(thread) => _ = self.file_name(TaskId { pid: thread.pid, tid }),
            None => {
                if let Some((task, ..)) = self.witness.name(tid, self.now_ns) {
                    self.file_name(task);
                }
            }
        }
    }

    #[cold]
    fn file_name(&mut self, task: TaskId) -> bool {
        if task.tid == TaskId::NO_ID || task.pid == TaskId::NO_ID {
            return false;
        }
        let Some(comm) = self.tasks.thread_entry(task).comm.or_else(|| self.ask_name(task)) else {
            return false;
        };
        // Some readers name a process after its main thread, and only when they first meet it.
        let main = self.tasks.thread(task.pid).filter(|main| main.comm.is_some());
        if task.tid != task.pid && main.is_some_and(|main| main.pid == task.pid) {
            self.need_name(TaskId::main_thread(task.pid));
        }
        match std::mem::replace(&mut self.tasks.thread_entry(task).filing, Filing::Filed) {
            Filing::Missed { is_exec, provenance } => {
                self.mended.names += 1;
                self.tell(Change::Comm { task, comm, is_exec });
                self.report(task, RepairSubject::Name, provenance);
            }
            _ => self.tell(Change::Comm { task, comm, is_exec: false }),
        }
        true
    }

    fn ask_name(&mut self, task: TaskId) -> Option<Comm> {
        let thread = self.tasks.thread_entry(task);
        if matches!(thread.filing, Filing::Unknown { retry_ns } if self.now_ns < retry_ns) {
            return None;
        }
        let answer = self.witness.name(task.tid, self.now_ns).filter(|(found, ..)| *found == task);
        thread.comm = answer.map(|(_, comm, _)| comm);
        if answer.is_none() {
            let unknown = Filing::Unknown { retry_ns: self.now_ns.saturating_add(RETRY_NS) };
            if !matches!(std::mem::replace(&mut thread.filing, unknown), Filing::Unknown { .. }) {
                self.report(task, RepairSubject::Name, Provenance::Unknown);
            }
        }
        answer.map(|(_, comm, _)| comm)
    }

    /// Takes note of a name that the side-band has not reported, or not yet.
    pub(super) fn learn_name(&mut self, task: TaskId, comm: Comm) {
        let thread = self.tasks.thread_entry(task);
        let former = thread.comm.replace(comm);
        if former.is_some_and(|former| former != comm)
            && !matches!(thread.filing, Filing::Missed { .. })
        {
            thread.filing = Filing::Missed { is_exec: false, provenance: Provenance::Observed };
        }
    }
}
