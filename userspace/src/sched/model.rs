//! The state machine. It takes events in order of time.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::thread_state::{Entry, State};
use super::wait_causes::{Splitter, WAKEUP_LIMIT_NS};
use super::{Block, Cause, Cut, Histories, Kind, Observer, Thread, Wait, Wake};
use crate::event::perfweave_events::{Fact, Presence};
use crate::event::{Body, Change, Context, Enqueue, EnqueueKind, Event, Lane, Switch, TaskState};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::host::cpus::CPU_LIMIT;

/// A wake-up this soon before a thread goes to sleep may be the one that ends the sleep.
const EARLY_WAKE_NS: u64 = 100_000;
const SWITCHES_BETWEEN_PRUNINGS: usize = 1 << 11;

pub struct Model<O> {
    pub observer: O,
    threads: FxHashMap<u32, Entry>,
    cpus: Histories,
    splitter: Splitter,
    start_ns: Option<u64>,
    now_ns: u64,
    /// A loss on any CPU may hide the wake-up or a run of any thread that is not running.
    lossy_until_ns: u64,
    /// Set once it shows that only some threads' switches were recorded.
    is_filtered: bool,
    serials: u64,
    switches_since_pruning: usize,
}

impl<O: Observer> Model<O> {
    pub fn new(observer: O) -> Self {
        let (threads, cpus, splitter) = Default::default();
        Self {
            observer,
            threads,
            cpus,
            splitter,
            start_ns: None,
            now_ns: 0,
            lossy_until_ns: 0,
            is_filtered: false,
            serials: 0,
            switches_since_pruning: 0,
        }
    }

    pub fn push(&mut self, event: &Event) {
        let &Event { time_ns, cpu, .. } = event;
        match &event.body {
            Body::Switch(switch) => self.push_switch(time_ns, cpu, switch),
            Body::Enqueue(enqueue) => self.push_enqueue(time_ns, cpu, enqueue),
            // The side-band goes on for a little after the scheduler's events have stopped.
            Body::Change(change) => self.on_change(change),
            Body::Fact(Fact::End(end)) => self.now_ns = self.now_ns.max(end.end_ns.min(time_ns)),
            body => {
                self.now_ns = self.now_ns.max(time_ns);
                match body {
                    Body::Gap(gap) if gap.lane == Lane::Scheduler => {
                        self.on_loss(cpu, gap.until_ns)
                    }
                    Body::Fact(fact) if cpu < CPU_LIMIT => self.on_fact(fact, cpu),
                    _ => {}
                }
            }
        }
    }

    #[inline(always)]
    pub fn push_switch(&mut self, time_ns: u64, cpu: u32, switch: &Switch) {
        self.now_ns = self.now_ns.max(time_ns);
        if cpu < CPU_LIMIT {
            self.on_switch(switch, cpu);
        }
        self.switches_since_pruning += 1;
        if self.switches_since_pruning > SWITCHES_BETWEEN_PRUNINGS.max(self.threads.len()) {
            self.prune();
        }
    }

    #[inline(always)]
    pub fn push_enqueue(&mut self, time_ns: u64, cpu: u32, enqueue: &Enqueue) {
        self.now_ns = self.now_ns.max(time_ns);
        if cpu < CPU_LIMIT {
            self.on_enqueue(enqueue);
        }
    }

    fn prune(&mut self) {
        self.switches_since_pruning = 0;
        let waiting = self.threads.values().filter(|entry| entry.may_be_queued());
        // A wake-up that was not seen is placed by the kernel's count, a little in the past.
        let oldest_ns = waiting.map(|entry| entry.since_ns).min().unwrap_or(self.now_ns);
        self.cpus.forget_before(oldest_ns.min(self.now_ns.saturating_sub(100 * EARLY_WAKE_NS)));
    }

    /// Keeps about `bytes` of each CPU's past. A wait that reaches further back is partly unknown.
    pub fn limit_history(&mut self, bytes: usize) {
        self.cpus.limit_each_to(bytes);
    }

    /// The waits that have lasted `least_ns` at `time_ns` and go on. No event before `time_ns` may
    /// be still to come.
    pub fn starving(&mut self, time_ns: u64, least_ns: u64) -> Vec<Wait> {
        let began = self.lossy_until_ns..time_ns.saturating_sub(least_ns);
        let wait = |entry: &Entry| {
            let cpu = self.splitter.split(entry, time_ns, None, &mut self.cpus)?.cpu;
            Some(Wait { thread: entry.thread.clone(), cpu, since_ns: entry.since_ns })
        };
        self.threads
            .values()
            .filter(|entry| began.contains(&entry.since_ns))
            .filter_map(wait)
            .collect()
    }

    /// Gives out every interval that is still open, as cut short.
    pub fn finish(mut self) -> O {
        let mut tids: Vec<_> = self.threads.keys().copied().collect();
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.retire(tid));
        self.observer
    }

    #[inline]
    pub fn name(&mut self, tid: u32, comm: Comm) {
        if tid != 0 {
            self.update(tid, |thread| thread.comm != comm, |thread| thread.comm = comm);
        }
    }

    /// Those who hold the thread as it was keep it so.
    #[inline(always)]
    fn update(
        &mut self,
        tid: u32,
        is_needed: impl FnOnce(&Thread) -> bool,
        change: impl FnOnce(&mut Thread),
    ) -> &mut Entry {
        let entry = self.threads.entry(tid).or_insert_with(|| Entry::new(&mut self.serials, tid));
        if is_needed(&entry.thread) {
            change(Arc::make_mut(&mut entry.thread));
            // A program that hogs the CPU from its exec on may never leave it under its new name.
            if let State::Running { cpu } = entry.state {
                self.cpus.of(cpu).revise(|last| {
                    matches!(last, Cause::Task(holder) if holder.tid == tid)
                        .then(|| Cause::Task(entry.thread.clone()))
                });
            }
        }
        entry
    }

    #[inline(always)]
    fn identify(&mut self, task: TaskId, prio: Option<i16>) -> &mut Entry {
        let pid = Some(task.pid).filter(|&pid| pid != TaskId::NO_ID);
        let is_needed = |thread: &Thread| {
            pid.or(thread.pid) != thread.pid || prio.is_some_and(|prio| prio != thread.prio)
        };
        self.update(task.tid, is_needed, |thread| {
            (thread.pid, thread.prio) = (pid.or(thread.pid), prio.unwrap_or(thread.prio))
        })
    }

    fn on_change(&mut self, change: &Change) {
        match *change {
            Change::Comm { task, comm, .. } if task.tid != 0 => {
                self.identify(task, None);
                self.name(task.tid, comm);
            }
            Change::Fork { task, parent, .. } if task.tid != 0 => {
                let comm = self.threads.get(&parent.tid).map(|parent| parent.thread.comm);
                self.retire(task.tid);
                self.identify(task, None);
                self.name(task.tid, comm.unwrap_or_default());
            }
            // One that is running ends at its last switch. Any other has run unseen.
            Change::Exit { task, .. } => {
                let entry = self.threads.get_mut(&task.tid);
                if let Some(entry) =
                    entry.filter(|entry| !matches!(entry.state, State::Running { .. }))
                {
                    entry.close(self.now_ns, Kind::Unknown, Some(Cut::End), &mut self.observer);
                    self.threads.remove(&task.tid);
                }
            }
            _ => {}
        }
    }

    fn on_fact(&mut self, fact: &Fact, cpu: u32) {
        match fact {
            Fact::Task(facts) => {
                let cgroup = self.splitter.cgroups.get(facts.cgroup_id);
                self.update(
                    facts.tid,
                    |_| true,
                    |thread| (thread.facts, thread.cgroup) = (Some(facts.clone()), cgroup),
                );
            }
            Fact::Presence(presence) => self.on_presence(presence.clone(), cpu),
            Fact::Cgroup(cgroup) => self.splitter.cgroups.insert(cgroup.clone()),
            Fact::Throttle(throttle) => {
                self.update(throttle.tid, |_| false, |_| {}).throttle = Some(throttle.clone())
            }
            Fact::Interrupt(interrupt) => self.cpus.of(cpu).note_interrupt(self.now_ns, interrupt),
            _ => {}
        }
    }

    fn on_presence(&mut self, Presence { tid, prio, is_waiting }: Presence, cpu: u32) {
        let now_ns = self.now_ns;
        self.start_ns.get_or_insert(now_ns);
        if tid != 0 {
            let entry = self.identify(TaskId { pid: TaskId::NO_ID, tid }, Some(prio));
            if is_waiting && matches!(entry.state, State::Unfollowed) {
                entry.since_ns = now_ns;
                entry.begin(State::Runnable { is_woken: false, is_throttled: false }, cpu);
            }
        }
        let (holder, history) = (self.holder(tid), self.cpus.of(cpu));
        if !is_waiting && !std::mem::replace(&mut history.has_switched, true) {
            history.current_tid = Some(tid);
            history.hand_to(now_ns, holder);
            self.assume_running(tid, cpu, now_ns);
        }
    }

    fn on_loss(&mut self, cpu: u32, until_ns: u64) {
        self.lossy_until_ns = self.lossy_until_ns.max(until_ns);
        if cpu < CPU_LIMIT && until_ns > self.now_ns {
            let history = self.cpus.of(cpu);
            history.lossy_until_ns = history.lossy_until_ns.max(until_ns);
            history.hand_to(self.now_ns, Cause::Unknown);
            if let Some(tid) = history.current_tid.take() {
                self.leave_cpu(tid, cpu, true, State::Unknown);
            }
        }
    }

    #[inline]
    fn on_switch(&mut self, switch: &Switch, cpu: u32) {
        let (now_ns, prev_tid) = (self.now_ns, switch.prev.tid);
        let start_ns = *self.start_ns.get_or_insert(now_ns);
        self.is_filtered |= switch.prev_is_bystander || switch.next_is_bystander;
        let prev = (prev_tid != 0)
            .then(|| self.meet(switch.prev, switch.prev_prio, switch.prev_is_bystander));
        let is_followed =
            prev.is_none_or(|entry| matches!(entry.state, State::Running { cpu: on } if on == cpu));
        let history = self.cpus.of(cpu);
        let is_first =
            !std::mem::replace(&mut history.has_switched, true) && history.lossy_until_ns == 0;
        let expected_tid = history.current_tid.replace(switch.next_tid);
        if is_first {
            let prev = self.holder(prev_tid);
            self.cpus.of(cpu).hand_to(start_ns, prev);
            self.assume_running(prev_tid, cpu, start_ns);
        } else if expected_tid == Some(prev_tid) {
            // It may have taken another name or policy while it ran.
            if !is_followed {
                let prev = self.holder(prev_tid);
                self.cpus.of(cpu).revise(|_| Some(prev));
            }
        } else {
            if !is_followed && expected_tid.is_some() {
                self.on_unreported_switch_in(prev_tid, cpu);
            }
            let history = self.cpus.of(cpu);
            history.revise(|_| Some(Cause::Unknown));
            history.broken_ns = now_ns;
            expected_tid
                .into_iter()
                .for_each(|tid| self.leave_cpu(tid, cpu, false, State::Unknown));
        }

        if prev_tid != 0 {
            let state = match switch.prev_state {
                TaskState::RUNNABLE => {
                    State::Runnable { is_woken: false, is_throttled: switch.is_throttled }
                }
                state => State::Blocked { state, is_in_io: switch.is_in_io },
            };
            self.leave_cpu(prev_tid, cpu, true, state);
            if switch.prev_state.is_dead() {
                self.threads.remove(&prev_tid);
            }
        }
        if switch.next_tid == 0 {
            return self.cpus.of(cpu).hand_to(now_ns, Cause::Idle);
        }
        let task = TaskId { pid: TaskId::NO_ID, tid: switch.next_tid };
        let next = self.meet(task, switch.next_prio, switch.next_is_bystander).thread.clone();
        if !switch.next_is_bystander {
            self.enter_cpu(switch.next_tid, cpu, switch.kernel_wait_ns);
        }
        self.cpus.of(cpu).hand_to(now_ns, Cause::Task(next));
    }

    /// The thread came in some time after the CPU's last recorded switch, so it waited until then.
    #[cold]
    fn on_unreported_switch_in(&mut self, tid: u32, cpu: u32) {
        let Some(entry) = self.threads.get_mut(&tid) else { return };
        entry.has_unreported_wait = true;
        let intact_until_ns = self.cpus.of(cpu).last_handed_ns();
        let was_queued_here = entry
            .queues
            .last()
            .is_some_and(|&(since_ns, on)| on == cpu && since_ns < intact_until_ns);
        if was_queued_here
            && entry.since_ns >= self.lossy_until_ns
            && let Some(delay) = self.splitter.split(entry, intact_until_ns, None, &mut self.cpus)
        {
            entry.close(
                intact_until_ns,
                Kind::Delay(delay),
                Some(Cut::BrokenChain),
                &mut self.observer,
            );
        }
    }

    #[inline(always)]
    fn meet(&mut self, task: TaskId, prio: i16, is_bystander: bool) -> &Entry {
        let entry = self.identify(task, Some(prio));
        (entry.is_bystander, entry.has_switched) = (is_bystander, true);
        if is_bystander {
            entry.state = State::Unfollowed;
        }
        entry
    }

    fn holder(&self, tid: u32) -> Cause {
        self.threads
            .get(&tid)
            .filter(|_| tid != 0)
            .map_or(Cause::Idle, |entry| Cause::Task(entry.thread.clone()))
    }

    /// Whoever first leaves a CPU has been there all along, unless it has been seen elsewhere.
    fn assume_running(&mut self, tid: u32, cpu: u32, since_ns: u64) {
        if let Some(entry @ Entry { state: State::Unfollowed, is_bystander: false, .. }) =
            self.threads.get_mut(&tid)
        {
            (entry.state, entry.since_ns) = (State::Running { cpu }, since_ns);
        }
    }

    /// `is_seen` is false for a thread that turns out to have left at some unknown time.
    #[inline(always)]
    fn leave_cpu(&mut self, tid: u32, cpu: u32, is_seen: bool, state: State) {
        let (now_ns, lossy_until_ns) = (self.now_ns, self.cpus.of(cpu).lossy_until_ns);
        let Some(entry) = self.threads.get_mut(&tid).filter(|entry| !entry.is_bystander) else {
            return;
        };
        let was_here = matches!(entry.state, State::Running { cpu: on } if on == cpu);
        if !was_here && matches!(state, State::Unknown) {
            // It has been met elsewhere since.
            return;
        }
        let is_sure = was_here
            && is_seen
            && (entry.since_ns >= lossy_until_ns || matches!(state, State::Unknown));
        entry.close(
            now_ns,
            if is_sure { Kind::Running { cpu } } else { Kind::Unknown },
            None,
            &mut self.observer,
        );
        entry.early_wake.take_if(|(wake_ns, _)| now_ns - *wake_ns > EARLY_WAKE_NS);
        entry.begin(state, cpu);
    }

    #[inline]
    fn enter_cpu(&mut self, tid: u32, cpu: u32, kernel_wait_ns: Option<u64>) {
        let (now_ns, lossy_until_ns) = (self.now_ns, self.lossy_until_ns);
        let Some(entry) = self.threads.get_mut(&tid) else { return };
        let counted_ns = entry.own_count_ns(kernel_wait_ns);
        // No wake-up was seen since it slept. Either one came early, or the kernel's count tells.
        if let State::Blocked { state, is_in_io } = entry.state
            && entry.since_ns >= lossy_until_ns
            && (entry.early_wake.is_some() || counted_ns.is_some())
        {
            let woken_ns =
                counted_ns.map_or(0, |wait_ns| now_ns.saturating_sub(wait_ns)).max(entry.since_ns);
            let wake = entry.early_wake.take().map(|(_, wake)| wake);
            entry.close(
                woken_ns,
                Kind::Blocked(Block { state, is_in_io, wake }),
                None,
                &mut self.observer,
            );
            // It keeps the queues that it has been on since it left the CPU.
            entry.state = State::Runnable { is_woken: true, is_throttled: false };
        }
        self.end_wait(tid, Some(cpu), kernel_wait_ns);
    }

    /// Closes the thread's interval as a delay if it is one, and otherwise as unknown. Without
    /// `onto_cpu`, it is cut short.
    #[inline]
    fn end_wait(&mut self, tid: u32, onto_cpu: Option<u32>, kernel_wait_ns: Option<u64>) {
        let Some(entry) = self.threads.get_mut(&tid) else { return };
        if let Some((cpu, (_, last))) = onto_cpu.zip(entry.queues.last_mut()) {
            // A file without migrations does not say when it moved.
            *last = cpu;
        }
        let counted_ns = entry.own_count_ns(kernel_wait_ns);
        let delay = match entry.since_ns >= self.lossy_until_ns {
            true => self.splitter.split(entry, self.now_ns, counted_ns, &mut self.cpus),
            false => None,
        };
        (entry.throttle, entry.has_unreported_wait) = (None, false);
        let (now_ns, cut) = (self.now_ns, onto_cpu.is_none().then_some(Cut::End));
        match delay {
            Some(delay) => entry.close(now_ns, Kind::Delay(delay), cut, &mut self.observer),
            None => entry.close(now_ns, Kind::Unknown, cut, &mut self.observer),
        }
        if let Some(cpu) = onto_cpu {
            self.observer.switch_in(&entry.thread, cpu, now_ns, kernel_wait_ns);
            (entry.state, entry.early_wake) = (State::Running { cpu }, None);
        }
    }

    #[inline]
    fn on_enqueue(&mut self, enqueue: &Enqueue) {
        let (now_ns, lossy_until_ns, cpu) =
            (self.now_ns, self.lossy_until_ns, u32::from(enqueue.cpu));
        self.start_ns.get_or_insert(now_ns);
        if enqueue.tid == 0 || cpu >= CPU_LIMIT {
            return;
        }
        if let EnqueueKind::Migration { destination_cpu } = enqueue.kind {
            let entry = self.threads.get_mut(&enqueue.tid).filter(|entry| entry.may_be_queued());
            if let Some(entry) = entry.filter(|_| u32::from(destination_cpu) < CPU_LIMIT) {
                // A wake-up names the CPU that the thread last ran on, and then chooses another.
                let is_choice = matches!(entry.state, State::Runnable { is_woken: true, .. })
                    && now_ns - entry.since_ns < WAKEUP_LIMIT_NS;
                let since_ns =
                    entry.queues.pop_if(|_| is_choice).map_or(now_ns, |(since_ns, _)| since_ns);
                entry.queues.push((since_ns, destination_cpu.into()));
            }
            return;
        }
        let is_by_task = enqueue.context == Context::Task && enqueue.current.tid != 0;
        let waker = is_by_task.then(|| self.identify(enqueue.current, None).thread.clone());
        let context = if enqueue.context == Context::Task && !is_by_task {
            Context::SomeInterrupt
        } else {
            enqueue.context
        };
        let wake = Wake { context, waker };
        self.identify(TaskId { pid: TaskId::NO_ID, tid: enqueue.tid }, Some(enqueue.prio));
        let Some(entry) = self.threads.get_mut(&enqueue.tid).filter(|entry| !entry.is_bystander)
        else {
            return;
        };
        let is_sure = entry.since_ns >= lossy_until_ns;
        let kind = match entry.state {
            State::Running { .. } => return entry.early_wake = Some((now_ns, wake)),
            // It was preempted on its way to sleep.
            State::Runnable { is_woken: false, .. } if is_sure => return,
            State::Blocked { state, is_in_io } if is_sure => {
                Kind::Blocked(Block { state, is_in_io, wake: Some(wake) })
            }
            _ => Kind::Unknown,
        };
        entry.close(now_ns, kind, None, &mut self.observer);
        entry.early_wake = None;
        entry.begin(State::Runnable { is_woken: true, is_throttled: false }, cpu);
    }

    /// Ends what is known of the thread.
    fn retire(&mut self, tid: u32) {
        let Some(entry) = self.threads.get_mut(&tid) else { return };
        let kind = match entry.state {
            State::Running { cpu } if entry.since_ns >= self.cpus.of(cpu).lossy_until_ns => {
                Some(Kind::Running { cpu })
            }
            State::Blocked { state, is_in_io } if entry.since_ns >= self.lossy_until_ns => {
                Some(Kind::Blocked(Block { state, is_in_io, wake: None }))
            }
            // A filtered recording shows a target's wake-ups of threads that it does not follow.
            State::Runnable { .. } if entry.has_switched || !self.is_filtered => None,
            _ => Some(Kind::Unknown),
        };
        match kind {
            Some(kind) => entry.close(self.now_ns, kind, Some(Cut::End), &mut self.observer),
            None => self.end_wait(tid, None, None),
        }
        self.threads.remove(&tid);
    }
}
