//! Handles context switches, which end one thread's run and another's wait, and the tasks that a CPU is found to have.

use super::causes::{Outcome, close, enqueued_ns};
use super::interval::{LongWait, SwitchIn};
use super::model::{EARLY_WAKE_NS, Model};
use super::observer::Observer;
use super::segments::{Cause, Cut};
use super::stalls::Sleep;
use super::thread_state::{Entry, Queue, Status};
use crate::events::cpus::CPU_LIMIT;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::Presence;
use crate::events::{BlockClass, Limit, Switch, TaskState, TaskSwitch};

impl<O: Observer> Model<O> {
    /// Handles one side of a switch. The other task of the switch is not recorded, so the CPU's holder is unknown from
    /// a switch-out until the next switch-in.
    pub(super) fn push_task_switch(&mut self, time_ns: u64, cpu: u32, switch: &TaskSwitch) {
        self.now_ns = self.now_ns.max(time_ns);
        let (tid, thread) = (switch.task.tid, self.identify(switch.task, None).thread.clone());
        self.cpus.of(cpu).has_switched = true;
        if self.cpus.of(cpu).current_tid != Some(tid) {
            self.end_run_unseen(cpu, 0);
        }
        match switch.leaves_in {
            None => self.end_wait(tid, Some(cpu), None, false),
            Some(prev_state) => self.leave_cpu(&Switch::plain(switch.task, prev_state, 0), cpu),
        }
        if cpu < CPU_LIMIT {
            let (history, is_in) = (self.cpus.of(cpu), switch.leaves_in.is_none());
            history.hand_to(self.now_ns, if is_in { Cause::Task(thread) } else { Cause::Unknown });
            history.current_tid = is_in.then_some(tid);
        }
        self.count_switch();
    }

    pub(super) fn on_presence(
        &mut self,
        &Presence { tid, prio, is_waiting, limit }: &Presence,
        cpu: u32,
    ) {
        let now_ns = self.now_ns;
        self.start_ns.get_or_insert(now_ns);
        if tid != 0 {
            let entry = self.identify(TaskId { pid: TaskId::NO_ID, tid }, Some(prio));
            if is_waiting && matches!(entry.status, Status::Unfollowed) {
                (entry.since_ns, entry.has_switched, entry.has_older_wait) = (now_ns, true, true);
                entry.begin(Status::Runnable { is_woken: false, limit }, cpu);
            } else if is_waiting && matches!(entry.status, Status::Runnable { .. }) {
                entry.found_under = limit;
            }
        }
        let (holder, history) = (self.threads.as_holder(tid), self.cpus.of(cpu));
        if !is_waiting && !std::mem::replace(&mut history.has_switched, true) {
            history.current_tid = Some(tid);
            history.hand_to(now_ns, holder);
            self.assume_running(tid, cpu, now_ns);
        }
    }

    #[inline]
    pub(super) fn on_switch(&mut self, switch: &Switch, cpu: u32) {
        let (now_ns, prev_tid) = (self.now_ns, switch.prev.tid);
        let start_ns = *self.start_ns.get_or_insert(now_ns);
        self.is_filtered |= switch.prev_is_bystander || switch.next_is_bystander;
        self.has_block_classes |= switch.block_class != BlockClass::NONE;
        let is_followed = prev_tid == 0
            || self
                .note_switch(switch.prev, switch.prev_prio, switch.prev_is_bystander)
                .is_running_on(cpu);
        let history = self.cpus.of(cpu);
        let is_first =
            !std::mem::replace(&mut history.has_switched, true) && history.lossy_until_ns == 0;
        if is_first {
            let prev = self.threads.as_holder(prev_tid);
            self.cpus.of(cpu).hand_to(start_ns, prev);
            self.assume_running(prev_tid, cpu, start_ns);
        } else if history.is_after_loss() {
            self.on_holder_after_loss(prev_tid, cpu, switch.prev_is_bystander);
        } else if history.current_tid != Some(prev_tid) {
            self.on_broken_chain(cpu, Some(switch.prev));
        } else if !is_followed && switch.prev_is_bystander {
            // The bystander may have taken another name or policy while it ran.
            let prev = self.threads.as_holder(prev_tid);
            self.cpus.of(cpu).turns.revise(|last| matches!(last, Cause::Task(_)).then_some(prev));
        }
        let history = self.cpus.of(cpu);
        history.current_tid = Some(switch.next_tid);
        if let Some(limit @ (Limit::RealTime | Limit::FairServer)) = switch.limit {
            history.real_time_limit = Some((now_ns, limit));
        }

        if prev_tid != 0 {
            self.leave_cpu(switch, cpu);
        }
        if switch.next_tid == 0 {
            return self.cpus.of(cpu).hand_to(now_ns, Cause::Idle);
        }
        let task = TaskId { pid: TaskId::NO_ID, tid: switch.next_tid };
        let next =
            self.note_switch(task, switch.next_prio, switch.next_is_bystander).thread.clone();
        if !switch.next_is_bystander {
            self.end_wait(switch.next_tid, Some(cpu), switch.kernel_wait_ns, switch.wait_has_sleep);
        }
        self.cpus.of(cpu).hand_to(now_ns, Cause::Task(next));
    }

    #[inline(always)]
    fn note_switch(&mut self, task: TaskId, prio: i16, is_bystander: bool) -> &Entry {
        let entry = self.identify(task, Some(prio));
        (entry.is_bystander, entry.has_switched) = (is_bystander, true);
        if is_bystander {
            entry.status = Status::Unfollowed;
        }
        entry
    }

    /// Assumes that a CPU's first known task has run there since `since_ns`, unless the task has had an event
    /// elsewhere.
    fn assume_running(&mut self, tid: u32, cpu: u32, since_ns: u64) {
        if let Some(entry @ Entry { status: Status::Unfollowed, is_bystander: false, .. }) =
            self.threads.entries.get_mut(tid)
        {
            (entry.status, entry.since_ns) = (Status::Running { cpu }, since_ns);
        }
    }

    /// Ends the run of the switch's outgoing task.
    #[inline(always)]
    fn leave_cpu(&mut self, switch: &Switch, cpu: u32) {
        let (now_ns, lossy_until_ns) = (self.now_ns, self.cpus.of(cpu).lossy_until_ns);
        let entry = self.threads.entries.get_mut(switch.prev.tid);
        if let Some(entry) = entry.filter(|entry| !entry.is_bystander) {
            let is_sure = entry.is_running_on(cpu) && entry.since_ns >= lossy_until_ns;
            let outcome = if is_sure { Outcome::Ran { cpu } } else { Outcome::Unknown };
            if is_sure {
                self.interpreter_locks.note_run(entry, now_ns);
            }
            close(entry, now_ns, outcome, None, &mut self.outlet);
            entry.early_wakeup.take_if(|(wake_ns, _)| now_ns - *wake_ns > EARLY_WAKE_NS);
            let status = match switch.prev_state {
                TaskState::RUNNABLE => Status::Runnable { is_woken: false, limit: switch.limit },
                state => {
                    let sleep =
                        Sleep { state, is_in_io: switch.is_in_io, class: switch.block_class };
                    entry.blocks.begin(sleep.class);
                    if let Some(details) = self.shortages.behind(sleep, switch.prev.pid, now_ns) {
                        entry.blocks.evidence.details = Some(details.clone());
                    }
                    Status::Blocked(sleep)
                }
            };
            entry.begin(status, cpu);
        }
        if switch.prev_state.is_dead() {
            self.threads.entries.remove(switch.prev.tid);
        }
    }

    /// Closes the thread's open interval as a delay if it is one, and otherwise as unknown. The thread then begins to
    /// run on `onto_cpu`. If `onto_cpu` is `None`, the interval is marked as cut short instead.
    #[inline]
    pub(super) fn end_wait(
        &mut self,
        tid: u32,
        onto_cpu: Option<u32>,
        mut kernel_wait_ns: Option<u64>,
        wait_has_sleep: bool,
    ) {
        let now_ns = self.now_ns;
        let Some(mut entry) = self.threads.entries.get_mut(tid) else { return };
        let counted_ns = entry.own_count_ns(kernel_wait_ns).filter(|_| !wait_has_sleep);
        if let Some(cpu) = onto_cpu
            && (entry.since_ns < self.losses.until_ns || entry.is_running())
        {
            self.on_switch_in_after_gap(tid, cpu, counted_ns);
            let Some(settled) = self.threads.entries.get_mut(tid) else { return };
            entry = settled;
        }
        if std::mem::take(&mut entry.has_older_wait) {
            kernel_wait_ns = kernel_wait_ns.min(Some(now_ns - self.start_ns.unwrap_or(0)));
        }
        // No wake-up was seen since the thread went to sleep. Either the wake-up came before the switch-out, or the
        // kernel's count of the wait dates the wake-up.
        if let Status::Blocked(sleep) = entry.status
            && (entry.early_wakeup.is_some() || counted_ns.is_some())
        {
            let woken_ns = enqueued_ns(entry.since_ns, now_ns, counted_ns);
            let outcome =
                Outcome::Blocked(sleep, entry.early_wakeup.take().map(|(_, wakeup)| wakeup));
            close(entry, woken_ns, outcome, None, &mut self.outlet);
            // The thread keeps the queues that it has been on since it left the CPU.
            entry.status = Status::Runnable { is_woken: true, limit: None };
        }
        // A file without migrations does not say when the thread moved to this CPU. A woken thread moves at once, so
        // only a woken thread's queue is sure.
        if let Some((cpu, last)) = onto_cpu.zip(entry.queues.last_mut())
            && last.cpu != cpu
        {
            let is_sure = matches!(entry.status, Status::Runnable { is_woken: true, .. });
            *last = Queue { cpu, is_sure, ..*last };
        }
        let (end, cut) = ((now_ns, counted_ns), onto_cpu.is_none().then_some(Cut::End));
        let is_delay = self.splitter.close(entry, end, cut, &mut self.cpus, &mut self.outlet);
        if !is_delay {
            close(entry, now_ns, Outcome::Unknown, cut, &mut self.outlet);
        }
        (entry.throttle, entry.has_unreported_wait) = (None, false);
        if let Some(cpu) = onto_cpu {
            let thread = &entry.thread;
            if !is_delay && counted_ns >= Some(self.outlet.needs.long_wait_ns) {
                let since_ns = enqueued_ns(0, now_ns, counted_ns);
                let (thread, wait) = (thread.clone(), since_ns..now_ns);
                self.outlet.observer.long_wait(&LongWait { thread, cpu, since_ns, wait });
            }
            self.outlet.observer.switch_in(&SwitchIn {
                thread,
                cpu,
                time_ns: now_ns,
                kernel_wait_ns,
            });
            entry.begin_run(cpu, self.cpus.lossy_until_ns(cpu));
        }
    }

    /// Handles the switch-in of a thread that may have had unrecorded events since its last recorded one.
    #[cold]
    fn on_switch_in_after_gap(&mut self, tid: u32, cpu: u32, counted_ns: Option<u64>) {
        if let Some(&Entry { status: Status::Running { cpu: left }, .. }) =
            self.threads.entries.get(tid)
            && !self.counts_switches
            && left != cpu
            && self.cpus.of(left).current_tid == Some(tid)
        {
            self.on_broken_chain(left, None);
        }
        self.settle_before_switch_in(tid, cpu, counted_ns);
    }
}
