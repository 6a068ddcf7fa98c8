//! Telling the output a thread's name before the first event that needs it.

use super::{Synthesizer, TaskInfoSource};
use crate::event::{Change, Provenance, RepairSubject};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::pipeline::Sink;
use crate::pipeline::task_table::{NameStatus, TaskTable, Thread};

/// How long a name that nobody knows goes without being asked for again.
const RETRY_NS: u64 = 100_000_000;

impl<W: TaskInfoSource, S: Sink> Synthesizer<W, S> {
    /// Returns whether the output now has the name.
    #[inline(always)]
    pub(super) fn need_name(&mut self, task: TaskId) -> bool {
        let is_written = |tasks: &TaskTable| {
            tasks
                .thread(task.tid)
                .is_some_and(|t| matches!(t.name_status, NameStatus::Written) && t.pid == task.pid)
        };
        // Readers name the idle task themselves.
        task.tid == 0 || is_written(&self.tasks) || self.write_name(task)
    }

    /// The same, and returns the name. The task's pid may be [`TaskId::NO_ID`].
    #[inline(always)]
    pub(super) fn written_name(&mut self, task: TaskId) -> Comm {
        if task.tid == 0 {
            return Comm::UNKNOWN;
        }
        match self.tasks.thread(task.tid) {
            Some(&Thread { name_status: NameStatus::Written, comm: Some(comm), pid, .. })
                if task.pid == pid || task.pid == TaskId::NO_ID =>
            {
                comm
            }
            _ => self.write_and_return_name(task),
        }
    }

    #[cold]
    fn write_and_return_name(&mut self, task: TaskId) -> Comm {
        let whole = match self.tasks.thread(task.tid) {
            _ if task.pid != TaskId::NO_ID => Some(task),
            Some(thread) => Some(TaskId { pid: thread.pid, ..task }),
            None => self.task_info.name(task, self.now_ns, &self.tasks).map(|(found, ..)| found),
        };
        if let Some(task) = whole {
            self.need_name(task);
        }
        self.tasks.comm(task.tid).unwrap_or(Comm::UNKNOWN)
    }

    #[cold]
    fn write_name(&mut self, task: TaskId) -> bool {
        if task.tid == TaskId::NO_ID || task.pid == TaskId::NO_ID {
            return false;
        }
        let Some(comm) = self.tasks.thread_entry(task).comm.or_else(|| self.ask_name(task)) else {
            return false;
        };
        // Some readers name a process after its main thread, and only when they first meet it.
        let main = self.tasks.thread(task.pid).filter(|main| main.comm.is_some());
        if !self.is_saved && task.tid != task.pid && main.is_some_and(|main| main.pid == task.pid) {
            self.need_name(TaskId::main_thread(task.pid));
        }
        let name_status =
            std::mem::replace(&mut self.tasks.thread_entry(task).name_status, NameStatus::Written);
        let (is_exec, repair) = match name_status {
            NameStatus::Missed { is_exec, provenance } => (is_exec, Some(provenance)),
            NameStatus::Stale => (false, Some(Provenance::Observed)),
            _ => (false, None),
        };
        self.tell(Change::Comm { task, comm, is_exec });
        if let Some(provenance) = repair {
            self.repairs.names += 1;
            self.repairs.inferred_names += u64::from(provenance == Provenance::Inferred);
            self.repairs.corrected_names += u64::from(name_status == NameStatus::Stale);
            self.report(task, RepairSubject::Name, provenance);
        }
        true
    }

    fn ask_name(&mut self, task: TaskId) -> Option<Comm> {
        let name_status = self.tasks.thread_entry(task).name_status;
        // A saved file's witnesses are cheap to ask, and learn as it goes on.
        if !self.is_saved
            && matches!(name_status, NameStatus::Unknown { retry_ns } if self.now_ns < retry_ns)
        {
            return None;
        }
        let answer = self
            .task_info
            .name(task, self.now_ns, &self.tasks)
            .filter(|(found, ..)| *found == task);
        let inferred = || {
            Some((
                task,
                W::INVITES_INFERENCE.then(|| self.sibling_name(task))??,
                Provenance::Inferred,
            ))
        };
        let answer = answer.or_else(inferred);
        let thread = self.tasks.thread_entry(task);
        let Some((_, comm, provenance)) = answer else {
            thread.name_status =
                NameStatus::Unknown { retry_ns: self.now_ns.saturating_add(RETRY_NS) };
            if !matches!(name_status, NameStatus::Unknown { .. }) {
                self.report(task, RepairSubject::Name, Provenance::Unknown);
            }
            return None;
        };
        thread.comm = Some(comm);
        if self.is_saved {
            thread.name_status = NameStatus::Missed { is_exec: false, provenance };
        }
        Some(comm)
    }

    pub(super) fn note_comm(&mut self, task: TaskId, comm: Comm, is_exec: bool) {
        if is_exec {
            self.start_program(task);
        }
        let thread = self.tasks.thread_entry(task);
        (thread.comm, thread.name_status) = (Some(comm), NameStatus::Written);
    }

    /// Takes note of a name that the side-band has not reported, or not yet.
    pub(super) fn learn_name(&mut self, task: TaskId, comm: Comm) {
        let thread = self.tasks.thread_entry(task);
        if thread.comm.is_some_and(|known| is_same_name(known, comm)) {
            return;
        }
        thread.comm = Some(comm);
        if thread.name_status == NameStatus::Written {
            thread.name_status = NameStatus::Stale;
        }
    }
}

/// perf takes a kernel worker's name from /proc, which adds its present work.
fn is_same_name(known: Comm, seen: Comm) -> bool {
    known == seen
        || (seen.bytes().starts_with(b"kworker/") && known.bytes().starts_with(seen.bytes()))
}
