//! Writes a thread's COMM before the first event that needs it.

use super::Synthesizer;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Body, Change, Provenance, RepairSubject};
use crate::recording::pipeline::sink::Sink;
use crate::recording::pipeline::task_info::TaskInfoSource;
use crate::recording::pipeline::task_table::{NameStatus, TaskTable, Thread};

impl<S: TaskInfoSource, K: Sink> Synthesizer<S, K> {
    /// Writes the task's COMM record if the output lacks it. Returns whether the output now has the task's name.
    #[inline(always)]
    pub fn need_name(&mut self, task: TaskId) -> bool {
        let is_written = |tasks: &TaskTable| {
            tasks
                .thread(task.tid)
                .is_some_and(|t| matches!(t.name_status, NameStatus::Written) && t.pid == task.pid)
        };
        // Readers name the idle task themselves.
        task.tid == 0 || is_written(&self.tasks) || self.write_name(task)
    }

    /// Works like [`Self::need_name`], but returns the name. The task's pid may be [`TaskId::NO_ID`].
    #[inline(always)]
    pub fn written_name(&mut self, task: TaskId) -> Comm {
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
            None => self.source.name(task, self.out.now_ns, &self.tasks).map(|(found, ..)| found),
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
        let is_undescribed = |main: &Thread| {
            main.pid == task.pid
                && main.comm.is_some()
                && matches!(main.name_status, NameStatus::Pending | NameStatus::Unknown { .. })
        };
        if task.tid != task.pid && self.tasks.thread(task.pid).is_some_and(is_undescribed) {
            self.need_name(TaskId::main_thread(task.pid));
        }
        let name_status =
            std::mem::replace(&mut self.tasks.thread_entry(task).name_status, NameStatus::Written);
        let (is_exec, repair) = match name_status {
            NameStatus::Missed { is_exec, provenance } => (is_exec, Some(provenance)),
            NameStatus::Stale => (false, Some(Provenance::Observed)),
            _ => (false, None),
        };
        self.emit(Body::Change(Change::Comm { task, comm, is_exec }));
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
        if matches!(name_status, NameStatus::Unknown { retry_ns } if self.out.now_ns < retry_ns) {
            return None;
        }
        let answer = self
            .source
            .name(task, self.out.now_ns, &self.tasks)
            .filter(|(found, ..)| *found == task);
        let guess =
            || Some((task, self.source.guess_name(task, &self.tasks)?, Provenance::Inferred));
        let answer = answer.or_else(guess);
        let thread = self.tasks.thread_entry(task);
        let Some((_, comm, provenance)) = answer else {
            thread.name_status = NameStatus::Unknown {
                retry_ns: S::RETRY_NS.map_or(0, |ns| self.out.now_ns.saturating_add(ns)),
            };
            if !matches!(name_status, NameStatus::Unknown { .. }) {
                self.report(task, RepairSubject::Name, Provenance::Unknown);
            }
            return None;
        };
        thread.comm = Some(comm);
        if !S::DESCRIBES_OLDER_TASKS {
            thread.name_status = NameStatus::Missed { is_exec: false, provenance };
        }
        Some(comm)
    }
}
