//! Following forks, execs, renames and exits, which the side-band and the probes both report.

use super::{OnCpu, Synthesizer, TaskInfoSource};
use crate::event::{
    Body, Change, Mapping, Provenance, RepairSubject, Snapshot, TaskEvent, TaskEventKind,
};
use crate::format::record::TaskId;
use crate::pipeline::Sink;
use crate::pipeline::task_table::{Life, NameStatus};

/// Two reports of a fork that lie further apart than this are of two tasks.
const TWIN_WINDOW_NS: u64 = 1_000_000_000;
/// A task runs on after its exit is reported, and perf forgets it at the EXIT record. So that is
/// written after the task's last switch, or after this long if none is recorded.
pub const LINGER_NS: u64 = 2_000_000_000;

impl<W: TaskInfoSource, S: Sink> Synthesizer<W, S> {
    pub(super) fn on_change(&mut self, change: Change) {
        match change {
            Change::Comm { task, comm, is_exec } => {
                self.note_comm(task, comm, is_exec);
                self.tell(change);
            }
            Change::Fork { task, parent, .. } => {
                self.fork(task, parent);
                self.tasks.thread_entry(task).unconfirmed_fork_ns = Some(self.now_ns);
            }
            Change::Exit { task, parent } => self.begin_exit(task, parent),
            Change::Map { task, ref mapping, is_wanted } => {
                self.tasks.thread_entry(task);
                let process = self.tasks.process_entry(task.pid);
                process.maps.insert(Mapping::clone(mapping));
                if is_wanted || process.is_sampled {
                    self.need_name(task);
                    self.tell(change);
                } else {
                    process.are_maps_written = false;
                }
            }
        }
    }

    pub(super) fn on_task_event(&mut self, task_event: TaskEvent) {
        let TaskEvent { task, comm, .. } = task_event;
        match task_event.kind {
            TaskEventKind::Seen | TaskEventKind::Rename => self.learn_name(task, comm),
            TaskEventKind::Fork { parent } => {
                let reported_ns = self.tasks.thread_entry(task).unconfirmed_fork_ns.take();
                if reported_ns.is_none_or(|reported_ns| {
                    self.now_ns.saturating_sub(reported_ns) > TWIN_WINDOW_NS
                }) {
                    self.fork(task, parent);
                    self.learn_name(task, comm);
                    self.need_name(task);
                    self.repairs.names += 1;
                    self.report(task, RepairSubject::Name, Provenance::Observed);
                }
                self.learn_name(task, comm);
                self.need_name(parent);
            }
            TaskEventKind::ProgramStart => {
                self.start_program(task);
                let thread = self.tasks.thread_entry(task);
                thread.comm = Some(comm);
                thread.name_status =
                    NameStatus::Missed { is_exec: true, provenance: Provenance::Observed };
            }
            TaskEventKind::Exec(_) => {
                self.learn_name(task, comm);
                self.need_name(task);
                self.tasks.process_entry(task.pid).is_in_exec = false;
            }
            TaskEventKind::Exit { .. } => {
                self.learn_name(task, comm);
                self.need_name(task);
                self.begin_exit(task, TaskId::IDLE);
                if !matches!(self.on_cpu.get(self.cpu as usize), Some(&OnCpu::Switched(tid)) if tid == task.tid)
                {
                    self.note_on_cpu(OnCpu::Exited(task.tid));
                }
            }
        }
        self.emit(Body::TaskEvent(task_event));
    }

    pub(super) fn on_snapshot(&mut self, snapshot: &Snapshot) {
        if self.tasks.process(snapshot.pid).is_some_and(|known| known.program_start_ns != 0) {
            return;
        }
        for &(tid, comm) in &snapshot.threads {
            self.tasks.thread_entry(TaskId { pid: snapshot.pid, tid }).comm.get_or_insert(comm);
        }
        if self.tasks.process(snapshot.pid).is_some_and(|known| known.complete_ns == 0) {
            self.merge_listing(
                TaskId::main_thread(snapshot.pid),
                &snapshot.maps,
                Provenance::Observed,
            );
            self.tasks.process_entry(snapshot.pid).complete_ns = snapshot.maps.read_ns;
        }
    }

    fn fork(&mut self, task: TaskId, parent: TaskId) {
        if self.tasks.thread(task.tid).is_some_and(|thread| thread.life != Life::Alive) {
            self.write_exit(task.tid);
        }
        self.need_name(parent);
        let is_process = task.pid == task.tid;
        if is_process && parent.pid != 0 && self.tasks.process_entry(parent.pid).complete_ns == 0 {
            // The child may be gone before anyone asks what it inherited.
            self.verify_mappings(parent);
        }
        self.tasks.fork(task, Some(parent), self.now_ns);
        if is_process {
            // Not every reader follows FORK records, so a child gets a description of its own.
            self.tasks.process_entry(task.pid).are_maps_written = false;
        }
        self.tell(Change::Fork { task, parent, inherits: true });
    }

    pub(super) fn start_program(&mut self, task: TaskId) {
        self.tasks.exec(task, self.now_ns);
        // Exec ends every other thread, and the caller's own tid if it was not the main thread.
        let others = self.tasks.process_entry(task.pid).tids.iter().filter(|&&tid| tid != task.tid);
        for tid in others.copied().collect::<Vec<_>>() {
            self.begin_exit(TaskId { pid: task.pid, tid }, task);
        }
    }

    pub(super) fn begin_exit(&mut self, task: TaskId, parent: TaskId) {
        let thread = self.tasks.thread_entry(task);
        if !matches!(thread.life, Life::Exiting { .. }) {
            self.exiting.push_back((self.now_ns, task.tid));
        }
        thread.life = match thread.life {
            Life::Exiting { since_ns, .. } => Life::Exiting { since_ns, parent },
            _ => Life::Exiting { since_ns: self.now_ns, parent },
        };
    }

    #[cold]
    pub(super) fn bury_overdue(&mut self) {
        while let Some(&(exit_ns, tid)) = self.exiting.front()
            && self.now_ns.saturating_sub(exit_ns) > LINGER_NS
        {
            self.exiting.pop_front();
            let life = self.tasks.thread(tid).map(|thread| thread.life);
            if matches!(life, Some(Life::Exiting { since_ns, .. }) if since_ns == exit_ns) {
                self.bury(tid);
            }
        }
    }

    /// The thread will not run again.
    pub(super) fn bury(&mut self, tid: u32) {
        let Some(thread) = self.tasks.thread_mut(tid) else { return };
        let pid = thread.pid;
        thread.life = Life::Gone { parent: thread.life.parent() };
        if tid != pid {
            self.write_exit(tid);
        }
        let is_main_gone =
            matches!(self.tasks.thread(pid), Some(main) if matches!(main.life, Life::Gone { .. }));
        if is_main_gone && self.tasks.process(pid).is_some_and(|process| process.tids.len() == 1) {
            self.write_exit(pid);
        }
    }

    pub(super) fn bury_all_exited(&mut self) {
        for (_, tid) in std::mem::take(&mut self.exiting) {
            if self.tasks.thread(tid).is_some_and(|thread| thread.life != Life::Alive) {
                self.bury(tid);
            }
        }
    }

    fn write_exit(&mut self, tid: u32) {
        if let Some(thread) = self.tasks.thread(tid).filter(|_| !self.is_saved) {
            self.tell(Change::Exit {
                task: TaskId { pid: thread.pid, tid },
                parent: thread.life.parent(),
            });
        }
        self.tasks.remove(tid);
    }
}
