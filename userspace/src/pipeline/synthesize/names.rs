//! Telling the output a thread's name before the first event that needs it.

use super::{Mender, Witness};
use crate::event::{Change, Provenance, RepairSubject};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::pipeline::Sink;
use crate::pipeline::task_table::{Filing, TaskTable, Thread};

/// How long a name that nobody knows goes without being asked for again.
const RETRY_NS: u64 = 100_000_000;

impl<W: Witness, S: Sink> Mender<W, S> {
    /// Returns whether the output now has the name.
    #[inline(always)]
    pub(super) fn need_name(&mut self, task: TaskId) -> bool {
        let is_filed = |tasks: &TaskTable| {
            tasks
                .thread(task.tid)
                .is_some_and(|t| matches!(t.filing, Filing::Filed) && t.pid == task.pid)
        };
        // Readers name the idle task themselves.
        task.tid == 0 || is_filed(&self.tasks) || self.file_name(task)
    }

    /// The same, and returns the name. The task's pid may be [`TaskId::NO_ID`].
    #[inline(always)]
    pub(super) fn filed_name(&mut self, task: TaskId) -> Comm {
        if task.tid == 0 {
            return Comm::UNKNOWN;
        }
        match self.tasks.thread(task.tid) {
            Some(&Thread { filing: Filing::Filed, comm: Some(comm), pid, .. })
                if task.pid == pid || task.pid == TaskId::NO_ID =>
            {
                comm
            }
            _ => self.file_and_return_name(task),
        }
    }

    #[cold]
    fn file_and_return_name(&mut self, task: TaskId) -> Comm {
        let whole = match self.tasks.thread(task.tid) {
            _ if task.pid != TaskId::NO_ID => Some(task),
            Some(thread) => Some(TaskId { pid: thread.pid, ..task }),
            None => self.witness.name(task, self.now_ns, &self.tasks).map(|(found, ..)| found),
        };
        if let Some(task) = whole {
            self.need_name(task);
        }
        self.tasks.comm(task.tid).unwrap_or(Comm::UNKNOWN)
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
        if !self.is_saved && task.tid != task.pid && main.is_some_and(|main| main.pid == task.pid) {
            self.need_name(TaskId::main_thread(task.pid));
        }
        let filing = std::mem::replace(&mut self.tasks.thread_entry(task).filing, Filing::Filed);
        let (is_exec, repair) = match filing {
            Filing::Missed { is_exec, provenance } => (is_exec, Some(provenance)),
            Filing::Stale => (false, Some(Provenance::Observed)),
            _ => (false, None),
        };
        self.tell(Change::Comm { task, comm, is_exec });
        if let Some(provenance) = repair {
            self.mended.names += 1;
            self.mended.inferred_names += u64::from(provenance == Provenance::Inferred);
            self.mended.corrected_names += u64::from(filing == Filing::Stale);
            self.report(task, RepairSubject::Name, provenance);
        }
        true
    }

    fn ask_name(&mut self, task: TaskId) -> Option<Comm> {
        let filing = self.tasks.thread_entry(task).filing;
        // A saved file's witnesses are cheap to ask, and learn as it goes on.
        if !self.is_saved
            && matches!(filing, Filing::Unknown { retry_ns } if self.now_ns < retry_ns)
        {
            return None;
        }
        let answer =
            self.witness.name(task, self.now_ns, &self.tasks).filter(|(found, ..)| *found == task);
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
            thread.filing = Filing::Unknown { retry_ns: self.now_ns.saturating_add(RETRY_NS) };
            if !matches!(filing, Filing::Unknown { .. }) {
                self.report(task, RepairSubject::Name, Provenance::Unknown);
            }
            return None;
        };
        thread.comm = Some(comm);
        if self.is_saved {
            thread.filing = Filing::Missed { is_exec: false, provenance };
        }
        Some(comm)
    }

    pub(super) fn note_comm(&mut self, task: TaskId, comm: Comm, is_exec: bool) {
        if is_exec {
            self.start_program(task);
        }
        let thread = self.tasks.thread_entry(task);
        (thread.comm, thread.filing) = (Some(comm), Filing::Filed);
    }

    /// Takes note of a name that the side-band has not reported, or not yet.
    pub(super) fn learn_name(&mut self, task: TaskId, comm: Comm) {
        let thread = self.tasks.thread_entry(task);
        if thread.comm.is_some_and(|known| is_same_name(known, comm)) {
            return;
        }
        thread.comm = Some(comm);
        if thread.filing == Filing::Filed {
            thread.filing = Filing::Stale;
        }
    }
}

/// perf takes a kernel worker's name from /proc, which adds its present work.
fn is_same_name(known: Comm, seen: Comm) -> bool {
    known == seen
        || (seen.bytes().starts_with(b"kworker/") && known.bytes().starts_with(seen.bytes()))
}
