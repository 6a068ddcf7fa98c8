//! Follows the command's threads through their forks, wake-ups and exits.

use std::ops::Range;
use std::sync::Arc;

use super::activity::{activity_of, deciding_waker, may_await_work};
use super::cpu_use::CpuUse;
use super::member::Member;
use super::path::{Execution, Path};
use super::result::{CriticalPath, Work};
use crate::analysis::Filter;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::Fact;
use crate::events::{Body, Change, Event, Lane, Switch, TaskState, TidMap};
use crate::timeline::{Activity, Interval, Observer, Request, Thread};

/// The name that perf gives its command's process until the exec. Once the scheduler's events have begun, a process of
/// that name belongs to some other run of perf.
const PERFS_CHILD: &[u8] = b"perf-exec";

/// A thread that sleeps more often than this is a loop that keeps a pace.
const SLEEPS_OF_A_JOB: u64 = 10;

pub struct CriticalPathFinder<'a> {
    filter: &'a Filter,
    root_pid: Option<u32>,
    /// The command's first thread, as it was before its exec.
    launched: Option<Arc<Thread>>,
    members: TidMap<Member>,
    /// How many threads of the command's first process are alive.
    root_threads: usize,
    executions: u64,
    cpu_use: CpuUse,
    lossy_until_ns: u64,
    /// Whether the recording was made with `--only-target`, so that a CPU can leave idle without an event.
    is_filtered: bool,
    work: Work,
    serving: Option<Range<u64>>,
    /// The path to the command's exit.
    whole: Option<Path>,
}

impl<'a> CriticalPathFinder<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self {
            filter,
            root_pid: None,
            launched: None,
            members: TidMap::default(),
            root_threads: 0,
            executions: 0,
            cpu_use: CpuUse::default(),
            lossy_until_ns: 0,
            is_filtered: false,
            work: Work::default(),
            serving: None,
            whole: None,
        }
    }

    /// Takes the command's process, which must be known before it execs. In a file of perf's, the process shows itself by
    /// its name.
    pub fn follow(&mut self, command_pid: Option<u32>) {
        if self.executions == 0 {
            self.root_pid = command_pid.or(self.root_pid);
        }
    }

    /// Returns `None` unless the recording has both the start and the end of the command.
    pub fn finish(self) -> Option<CriticalPath> {
        let serving = self.filter.clip(self.serving.unwrap_or_default());
        let work = Work { serving_ns: serving.end.saturating_sub(serving.start), ..self.work };
        Some(CriticalPath::new(self.whole?, &work, self.cpu_use.machine_cpus))
    }

    /// Extends a running thread's path to the present. The model describes a run only when the run has ended.
    #[inline]
    fn catch_up(&mut self, tid: u32, now_ns: u64) -> Option<&mut Member> {
        let member = self.members.get_mut(tid)?;
        let is_sure = member.is_runnable && member.reading.time_ns >= self.lossy_until_ns;
        let activity = if is_sure { Activity::Running } else { Activity::Unknown };
        member.extend(now_ns, activity, &mut self.cpu_use, Some(self.filter));
        Some(member)
    }

    /// Gives a woken thread its waker's path. Does nothing if the waker is outside the command, or if the model reports
    /// the wake-up so late that the waker has gone on.
    #[inline]
    fn hand_over(&mut self, waker: &Arc<Thread>, woken_tid: u32, now_ns: u64) -> Option<()> {
        let giver = self.members.get_mut(waker.tid)?;
        if !giver.is_runnable || giver.reading.time_ns > now_ns {
            return None;
        }
        giver.describe(waker, &mut self.cpu_use);
        let mut path = std::mem::take(&mut self.members.get_mut(woken_tid)?.path);
        let giver = self.catch_up(waker.tid, now_ns)?;
        path.take_over(&giver.path);
        let reading = giver.reading;
        let woken = self.members.get_mut(woken_tid)?;
        (woken.path, woken.reading) = (path, reading);
        Some(())
    }

    fn admit(&mut self, mut member: Member, now_ns: u64) {
        self.cpu_use.set_runnable(now_ns, &mut member.is_runnable, true);
        self.root_threads += usize::from(Some(member.task.pid) == self.root_pid);
        self.members.get_or_insert_with(member.task.tid, || member);
    }

    fn on_exec(&mut self, task: TaskId, program: Comm, now_ns: u64) {
        let execution = Execution { program, number: self.executions + 1 };
        // A thread that execs is the last of its process, and takes the main thread's tid.
        if self.members.get(task.tid).is_none() {
            let former =
                self.members.values().map(|member| member.task).find(|of| of.pid == task.pid);
            if let Some(member) = former.and_then(|former| self.members.remove(former.tid)) {
                self.members.get_or_insert_with(task.tid, || Member { task, ..member });
            }
        }
        if let Some(member) = self.catch_up(task.tid, now_ns) {
            member.exec(execution);
        } else if Some(task.pid) == self.root_pid && self.executions == 0 {
            let reading = self.cpu_use.start(now_ns);
            let mut root = Member::root(task, execution, reading);
            self.launched.take().inspect(|thread| root.describe(thread, &mut self.cpu_use));
            root.exec(execution);
            self.admit(root, now_ns);
        } else {
            return;
        }
        self.executions = execution.number;
    }

    fn on_rename(&mut self, pid: u32, program: Comm, now_ns: u64) {
        if self.cpu_use.machine_cpus == 0 && program.bytes() == PERFS_CHILD {
            self.follow(Some(pid));
        } else if self.members.get(pid).is_some_and(|member| member.execution.program != program) {
            self.on_exec(TaskId { pid, tid: pid }, program, now_ns);
        }
    }

    fn on_fork(&mut self, task: TaskId, parent_tid: u32, now_ns: u64) {
        self.on_end(task.tid, now_ns);
        if let Some(child) = self.catch_up(parent_tid, now_ns).map(|parent| parent.fork(task)) {
            self.admit(child, now_ns);
        }
    }

    fn on_end(&mut self, tid: u32, now_ns: u64) {
        let Some(mut member) = self.members.remove(tid) else { return };
        self.cpu_use.set_runnable(now_ns, &mut member.is_runnable, false);
        let is_of_root = Some(member.task.pid) == self.root_pid;
        self.root_threads -= usize::from(is_of_root);
        if is_of_root && self.root_threads == 0 {
            (self.whole, self.members) = (Some(member.path), TidMap::default());
        } else if member.task.pid == tid
            && let Some(parent) = member.parent_tid.and_then(|tid| self.members.get_mut(tid))
        {
            member.exited_child = None;
            parent.exited_child = Some(Box::new(member));
        }
    }

    #[inline]
    fn on_switch(&mut self, switch: &Switch, cpu: u32, now_ns: u64) {
        self.is_filtered |= switch.prev_is_bystander || switch.next_is_bystander;
        self.cpu_use.set_idle(now_ns, cpu, switch.next_tid == 0 && !self.is_filtered);
        if switch.prev_state.is_dead() {
            self.on_end(switch.prev.tid, now_ns);
        } else if switch.prev_state != TaskState::RUNNABLE
            && let Some(member) = self.members.get_mut(switch.prev.tid)
        {
            self.cpu_use.set_runnable(now_ns, &mut member.is_runnable, false);
        }
    }
}

impl Observer for CriticalPathFinder<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let (tid, end_ns) = (interval.thread.tid, interval.span.end);
        if self.members.get(tid).is_none() {
            if Some(tid) == self.root_pid {
                self.launched = Some(interval.thread.clone());
            }
            return;
        }
        let activity = activity_of(interval);
        if let Some(waker) = deciding_waker(interval) {
            self.hand_over(waker, tid, end_ns);
        }
        let live_threads = self.members.count();
        let Some(member) = self.members.get_mut(tid) else { return };
        if let Some(child) = member.exited_child.take().filter(|_| activity == Activity::Asleep) {
            member.join_polled_child(*child, end_ns);
        }
        member.describe(interval.thread, &mut self.cpu_use);
        let is_admitted = interval.cpu().is_none_or(|cpu| self.filter.admits_cpu(cpu));
        let filter = is_admitted.then_some(self.filter);
        let added_ns = member.extend(end_ns, activity, &mut self.cpu_use, filter);
        self.cpu_use.set_runnable(end_ns, &mut member.is_runnable, true);
        match activity {
            Activity::Running => {
                let ran_ns = end_ns.saturating_sub(interval.span.start.max(member.born_ns));
                member.ran_ns += ran_ns;
                self.work.ran_ns = self.work.ran_ns.saturating_add(ran_ns);
                self.work.busiest_thread_ns = self.work.busiest_thread_ns.max(member.ran_ns);
            }
            _ if interval.block().is_some_and(|(block, of)| may_await_work(block, of)) => {
                member.path.standby_ns += added_ns
            }
            Activity::Asleep => {
                member.sleeps += 1;
                // A sleep beside other threads than the sleeper's ancestors sets how long those threads may run.
                if live_threads > member.ancestors + 1 || member.sleeps > SLEEPS_OF_A_JOB {
                    member.path.standby_ns += added_ns;
                }
            }
            _ => {}
        }
    }

    #[inline]
    fn request_ended(&mut self, request: &Request) {
        if self.members.get(request.first_thread().tid).is_some() {
            let serving = self.serving.get_or_insert(request.span.clone());
            serving.end = serving.end.max(request.span.end);
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        let &Event { time_ns, cpu, .. } = event;
        match &event.body {
            Body::Switch(switch) => self.on_switch(switch, cpu, time_ns),
            Body::Fact(Fact::Presence(found)) if !found.is_waiting => {
                self.cpu_use.set_idle(time_ns, cpu, found.tid == 0)
            }
            Body::Fact(Fact::Unreported(found)) => {
                self.cpu_use.set_idle(time_ns, cpu, found.tid == 0)
            }
            Body::Gap(gap) if gap.lane == Lane::Scheduler => {
                self.lossy_until_ns = self.lossy_until_ns.max(gap.until_ns);
                self.cpu_use.set_idle(time_ns, cpu, false);
            }
            &Body::Change(Change::Comm { task, comm, is_exec: true }) => {
                self.on_exec(task, comm, time_ns)
            }
            &Body::Change(Change::Comm { task, comm, .. }) if task.pid == task.tid => {
                self.on_rename(task.pid, comm, time_ns)
            }
            &Body::Change(Change::Fork { task, parent, .. }) => {
                self.on_fork(task, parent.tid, time_ns)
            }
            // A running thread has yet to wake its parent. Any other has lost its last switch.
            Body::Change(Change::Exit { task, .. })
                if self.members.get(task.tid).is_some_and(|member| !member.is_runnable) =>
            {
                self.on_end(task.tid, time_ns)
            }
            _ => {}
        }
    }
}
