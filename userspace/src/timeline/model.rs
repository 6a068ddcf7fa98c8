//! The model's state machine, which follows each thread and each CPU from event to event.

use std::sync::Arc;

use super::causes::{DelaySplitter, Outcome, WAKEUP_LIMIT_NS, close, enqueued_ns};
use super::cpu_history::CpuHistories;
use super::disk_uses::DiskUses;
use super::interval::{LongWait, SwitchIn};
use super::loss_spans::Losses;
use super::observer::Observer;
use super::outlet::Outlet;
use super::requests::RequestTracker;
use super::segments::{Cause, Cut, Segment, State, Thread};
use super::sockets::SocketRequests;
use super::stalls::{Sleep, Waker, Wakeup, cause_of};
use super::thread_state::{Entry, Queue, Status};
use super::thread_table::ThreadTable;
use crate::events::cpus::CPU_LIMIT;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, Presence, TaskFacts};
use crate::events::{
    BlockClass, Body, Change, Context, Enqueue, EnqueueKind, Event, Lane, Limit, NO_REQUEST,
    RequestId, Switch, TaskState, TaskSwitch,
};

/// A wake-up this soon before a thread goes to sleep may be the one that ends the sleep.
const EARLY_WAKE_NS: u64 = 100_000;
const SWITCHES_BETWEEN_PRUNINGS: usize = 1 << 11;

pub struct Model<O> {
    pub(super) outlet: Outlet<O>,
    /// Whether the probes find unreported switches. The probes date such switches better than other events can.
    pub counts_switches: bool,
    /// Whether the model's requests are those on sockets. Otherwise they are the marked ones, and sockets give only their
    /// queueing.
    pub follows_sockets: bool,
    pub(super) sockets: SocketRequests,
    pub(super) threads: ThreadTable,
    pub(super) cpus: CpuHistories,
    pub(super) splitter: DelaySplitter,
    pub(super) losses: Losses,
    pub(super) disk_uses: DiskUses,
    /// The last id that the model gave a request itself, because the file had none.
    pub(super) last_request_id: RequestId,
    start_ns: Option<u64>,
    pub(super) now_ns: u64,
    /// When a switch was last found to have gone unreported.
    pub(super) last_unreported_ns: u64,
    pub(super) has_wakeups: bool,
    pub(super) has_block_classes: bool,
    /// Whether a switch has shown that the recording was made with `--only-target`.
    pub(super) is_filtered: bool,
    switches_since_pruning: usize,
}

impl<O: Observer> Model<O> {
    pub fn new(observer: O) -> Self {
        let (threads, cpus, splitter, losses) = Default::default();
        Self {
            outlet: Outlet::new(observer, RequestTracker::default()),
            threads,
            cpus,
            splitter,
            start_ns: None,
            now_ns: 0,
            losses,
            counts_switches: false,
            follows_sockets: false,
            sockets: SocketRequests::default(),
            last_unreported_ns: 0,
            has_wakeups: false,
            has_block_classes: false,
            disk_uses: DiskUses::default(),
            last_request_id: NO_REQUEST,
            is_filtered: false,
            switches_since_pruning: 0,
        }
    }

    /// Returns a copy of the model as it is now, for another observer. The copy cannot give the time of requests that
    /// are open already.
    pub(super) fn copy_for<P: Observer>(&self, observer: P) -> Model<P> {
        Model {
            outlet: Outlet::new(observer, self.outlet.requests.without_time()),
            threads: self.threads.clone(),
            cpus: self.cpus.clone(),
            splitter: self.splitter.clone(),
            losses: self.losses.clone(),
            disk_uses: self.disk_uses.clone(),
            counts_switches: self.counts_switches,
            follows_sockets: self.follows_sockets,
            sockets: self.sockets.clone(),
            last_request_id: self.last_request_id,
            start_ns: self.start_ns,
            now_ns: self.now_ns,
            last_unreported_ns: self.last_unreported_ns,
            has_wakeups: self.has_wakeups,
            has_block_classes: self.has_block_classes,
            is_filtered: self.is_filtered,
            switches_since_pruning: self.switches_since_pruning,
        }
    }

    /// Returns about how much memory a copy of the model takes.
    pub(super) fn bytes(&self) -> usize {
        self.threads.entries.count() * (size_of::<Entry>() + 64)
            + self.cpus.bytes()
            + self.losses.bytes()
            + self.splitter.cgroups.count() * 32
            + size_of_val(&self.splitter.segments[..])
            + self.disk_uses.bytes()
            + self.outlet.requests.bytes()
            + self.sockets.bytes()
    }

    pub fn observer(&self) -> &O {
        &self.outlet.observer
    }

    #[inline(always)]
    pub fn observer_mut(&mut self) -> &mut O {
        &mut self.outlet.observer
    }

    pub fn push(&mut self, event: &Event) {
        let &Event { time_ns, cpu, .. } = event;
        match &event.body {
            Body::Switch(switch) => self.push_switch(time_ns, cpu, switch),
            Body::Enqueue(enqueue) => self.push_enqueue(time_ns, cpu, enqueue),
            Body::TaskSwitch(switch) => self.push_task_switch(time_ns, cpu, switch),
            // Changes, task names and facts about tasks and cgroups go on for a little after the scheduler's events
            // have stopped, so none of them moves the clock.
            Body::Change(change) => self.on_change(change, time_ns),
            Body::Fact(Fact::Task(facts)) => self.on_task_facts(facts, time_ns),
            Body::Fact(Fact::Cgroup(cgroup)) => {
                if self.splitter.cgroups.insert(cgroup.clone()) {
                    self.threads.renew_cgroup(cgroup, &mut self.cpus);
                }
            }
            Body::TaskName(name) if name.tid != 0 => {
                self.threads.set_name(name.tid, name.comm, &mut self.cpus)
            }
            Body::TaskName(_) | Body::Fact(Fact::Repair(_)) => {}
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
        self.count_switch();
    }

    /// Handles one side of a switch. The other task of the switch is not recorded, so the CPU's holder is unknown from
    /// a switch-out until the next switch-in.
    fn push_task_switch(&mut self, time_ns: u64, cpu: u32, switch: &TaskSwitch) {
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

    #[inline(always)]
    fn count_switch(&mut self) {
        self.switches_since_pruning += 1;
        if self.switches_since_pruning > SWITCHES_BETWEEN_PRUNINGS.max(self.threads.entries.count())
        {
            self.prune();
        }
    }

    #[inline(always)]
    pub fn push_enqueue(&mut self, time_ns: u64, cpu: u32, enqueue: &Enqueue) {
        self.now_ns = self.now_ns.max(time_ns);
        if cpu < CPU_LIMIT {
            self.on_seen_running(enqueue.current, cpu);
            self.on_enqueue(enqueue);
        }
    }

    fn prune(&mut self) {
        self.switches_since_pruning = 0;
        self.forget_requests_of_gone_threads();
        let waiting = self.threads.entries.values().filter(|entry| entry.may_be_queued());
        // A wake-up that was not seen is placed by the kernel's count, a little in the past.
        let oldest_ns = waiting.map(|entry| entry.since_ns).min().unwrap_or(self.now_ns);
        self.cpus.forget_before(oldest_ns.min(self.now_ns.saturating_sub(100 * EARLY_WAKE_NS)));
    }

    /// Frees the memory that a burst of events has left allocated.
    pub fn shrink(&mut self) {
        self.prune();
        self.cpus.shrink();
    }

    /// Prepares the model for a live session, which must keep up within a memory limit. Every wait of many turns is
    /// summed, and about `bytes` of each CPU's past are kept. A wait that reaches further back is partly unknown.
    pub fn make_live(&mut self, bytes: usize) {
        self.cpus.make_live(bytes);
        self.outlet.requests.is_live = true;
    }

    pub fn thread(&self, tid: u32) -> Option<&Thread> {
        self.threads.entries.get(tid).map(|entry| &*entry.thread)
    }

    /// Returns whether it is certain that no loss has hidden a run of the thread since the thread's last event.
    pub(super) fn is_whole(&self, entry: &Entry) -> bool {
        entry.since_ns >= self.losses.until_ns || self.is_kept_from_losses(entry.thread.tid)
    }

    /// Closes every interval that is still open, marks those intervals as cut short, and returns the observer.
    pub fn finish(mut self) -> O {
        self.end_open_requests();
        let mut tids: Vec<_> = self.threads.entries.tids().collect();
        tids.sort_unstable();
        tids.into_iter().for_each(|tid| self.retire(tid));
        self.forget_requests_of_gone_threads();
        self.outlet.observer
    }

    #[inline(always)]
    pub(super) fn identify(&mut self, task: TaskId, prio: Option<i16>) -> &mut Entry {
        self.threads.identify(task, prio, &mut self.cpus)
    }

    fn on_change(&mut self, change: &Change, time_ns: u64) {
        match *change {
            Change::Comm { task, comm, .. } if task.tid != 0 => {
                self.identify(task, None);
                self.threads.rename(task.tid, comm, time_ns.max(self.now_ns), &mut self.cpus);
            }
            Change::Fork { task, parent, .. } if task.tid != 0 => {
                let comm = self.threads.entries.get(parent.tid).map(|parent| parent.thread.comm);
                self.retire(task.tid);
                self.identify(task, None).blocks.busy_since_ns = time_ns;
                self.threads.set_name(task.tid, comm.unwrap_or_default(), &mut self.cpus);
            }
            // A running thread ends at its last switch. A thread that exits in any other status must have run without a
            // recorded switch.
            Change::Exit { task, .. } => {
                let entry = self.threads.entries.get_mut(task.tid);
                if let Some(entry) =
                    entry.filter(|entry| !matches!(entry.status, Status::Running { .. }))
                {
                    close(entry, self.now_ns, Outcome::Unknown, Some(Cut::End), &mut self.outlet);
                    self.threads.entries.remove(task.tid);
                }
            }
            _ => {}
        }
    }

    fn on_task_facts(&mut self, facts: &Arc<TaskFacts>, time_ns: u64) {
        let cgroup = self.splitter.cgroups.get(facts.cgroup_id);
        if let Some(entry) = self.threads.entries.get_mut(facts.tid)
            && let Some(former) = &entry.thread.facts
            && former.affinity != facts.affinity
        {
            entry.affinity_change = Some((self.now_ns.max(time_ns), former.clone()));
        }
        self.threads.update(
            facts.tid,
            &mut self.cpus,
            |_| true,
            |thread| (thread.facts, thread.cgroup) = (Some(facts.clone()), cgroup),
        );
    }

    fn on_fact(&mut self, fact: &Fact, cpu: u32) {
        match fact {
            Fact::Presence(presence) => self.on_presence(presence, cpu),
            Fact::Unreported(found) => self.on_counted_switches(found, cpu),
            Fact::Throttle(throttle) => {
                let task = TaskId { pid: TaskId::NO_ID, tid: throttle.tid };
                self.identify(task, None).throttle = Some(throttle.clone())
            }
            _ if let Some(interrupt) = fact.interrupt() => {
                self.cpus.of(cpu).note_interrupt(self.now_ns, &interrupt)
            }
            Fact::Priority(changed) => {
                self.threads.reprioritise(changed, self.now_ns, &mut self.cpus)
            }
            Fact::Resource(named) => self.on_resource_name(named),
            Fact::Reclaim(reclaim) => self.on_reclaim(reclaim, cpu),
            Fact::Stalled(stalled) => self.on_stalled(stalled),
            Fact::TurnStart(_) | Fact::TurnProgress(_) | Fact::TurnEnd(_) => {
                self.on_turn(fact, cpu)
            }
            Fact::RequestStart(_) | Fact::Activation(_) | Fact::RequestEnd(_)
                if self.follows_sockets => {}
            Fact::RequestStart(start) => self.on_request_start(start, cpu),
            Fact::Activation(activation) => self.on_activation(activation, cpu),
            Fact::RequestEnd(end) => self.on_request_end(end),
            Fact::Steal(steal) => self.on_steal(steal.stolen_ns, cpu),
            Fact::DiskUse(usage) => self.disk_uses.add(self.now_ns, usage.clone()),
            _ => {}
        }
    }

    fn on_presence(&mut self, &Presence { tid, prio, is_waiting, limit }: &Presence, cpu: u32) {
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
    fn on_switch(&mut self, switch: &Switch, cpu: u32) {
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
            close(entry, now_ns, outcome, None, &mut self.outlet);
            entry.early_wakeup.take_if(|(wake_ns, _)| now_ns - *wake_ns > EARLY_WAKE_NS);
            let status = match switch.prev_state {
                TaskState::RUNNABLE => Status::Runnable { is_woken: false, limit: switch.limit },
                state => Status::Blocked(Sleep {
                    state,
                    is_in_io: switch.is_in_io,
                    class: switch.block_class,
                }),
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
    fn end_wait(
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

    #[inline]
    fn on_migration(&mut self, tid: u32, from_cpu: u32, cpu: u32) {
        let (now_ns, Some(entry)) = (self.now_ns, self.threads.entries.get_mut(tid)) else {
            return;
        };
        if entry.since_ns < self.losses.until_ns && !entry.is_running() {
            entry.note_queued_on(from_cpu, &self.losses, now_ns);
        } else if !entry.may_be_queued() {
            return;
        }
        // A wake-up names the CPU that the thread last ran on, and then chooses another.
        let is_choice = matches!(entry.status, Status::Runnable { is_woken: true, .. })
            && now_ns - entry.since_ns < WAKEUP_LIMIT_NS;
        let since_ns = entry.queues.pop_if(|_| is_choice).map_or(now_ns, |queue| queue.since_ns);
        entry.queues.push(Queue { since_ns, cpu, is_sure: true });
    }

    #[inline]
    fn on_enqueue(&mut self, enqueue: &Enqueue) {
        let (now_ns, cpu) = (self.now_ns, u32::from(enqueue.cpu));
        self.start_ns.get_or_insert(now_ns);
        if enqueue.tid == 0 || cpu >= CPU_LIMIT {
            return;
        }
        if let EnqueueKind::Migration { destination_cpu } = enqueue.kind {
            if u32::from(destination_cpu) < CPU_LIMIT {
                self.on_migration(enqueue.tid, cpu, destination_cpu.into());
            }
            return;
        }
        self.has_wakeups = true;
        if self.losses.until_ns != 0 {
            self.settle_before_wakeup(enqueue.tid, cpu);
        }
        let is_by_task = enqueue.context == Context::Task && enqueue.current.tid != 0;
        let waker = is_by_task.then(|| self.waker_of(enqueue));
        let wakeup = Wakeup { context: enqueue.context, waker };
        let woken = TaskId { pid: TaskId::NO_ID, tid: enqueue.tid };
        let entry = self.threads.identify(woken, Some(enqueue.prio), &mut self.cpus);
        if entry.is_bystander {
            return;
        }
        let outcome = match entry.status {
            Status::Running { .. } => return entry.early_wakeup = Some((now_ns, wakeup)),
            // The thread was preempted on its way to sleep, so the wake-up changes nothing.
            Status::Runnable { is_woken: false, .. } => return,
            Status::Blocked(sleep) => Outcome::Blocked(sleep, Some(wakeup)),
            Status::Unfollowed if enqueue.kind == EnqueueKind::Waking => {
                entry.blocks.note_first_wakeup(&entry.thread, &wakeup, now_ns);
                if self.has_block_classes && !self.is_filtered && self.cpus.of(cpu).has_switched {
                    let since_ns = self.start_ns.unwrap_or(now_ns).max(self.losses.until_ns);
                    let cause = cause_of(Sleep::of_class(BlockClass::NONE), Some(wakeup));
                    let block =
                        Segment::new(since_ns.min(now_ns)..now_ns, State::Blocked, cause, None);
                    self.outlet.observer.block_from_start(&entry.thread, &block);
                }
                Outcome::Unknown
            }
            _ => Outcome::Unknown,
        };
        close(entry, now_ns, outcome, None, &mut self.outlet);
        entry.early_wakeup = None;
        entry.begin(Status::Runnable { is_woken: true, limit: None }, cpu);
    }

    #[inline(always)]
    fn waker_of(&mut self, wakeup: &Enqueue) -> Waker {
        let class = match self.threads.entries.get(wakeup.tid).map(|woken| woken.status) {
            Some(Status::Blocked(sleep)) => sleep.class,
            _ => BlockClass::NONE,
        };
        let (now_ns, entry) = (self.now_ns, self.identify(wakeup.current, None));
        Waker {
            thread: entry.thread.clone(),
            busy_since_ns: entry.blocks.note_waking(class, now_ns),
        }
    }

    /// Closes the thread's last interval, and forgets the thread.
    fn retire(&mut self, tid: u32) {
        // The wake-up of a blocked thread can be among the lost events, whichever CPUs the thread may run on.
        let is_in_doubt = |entry: &Entry| match entry.status {
            Status::Blocked(_) => entry.since_ns < self.losses.until_ns,
            Status::Runnable { .. } => !self.is_whole(entry),
            _ => false,
        };
        if self.threads.entries.get(tid).is_some_and(is_in_doubt) {
            self.close_through_loss(tid, self.losses.until_ns.min(self.now_ns), Status::Unknown);
        }
        let Some(entry) = self.threads.entries.get_mut(tid) else { return };
        let outcome = match entry.status {
            Status::Running { cpu } if entry.since_ns >= self.cpus.of(cpu).lossy_until_ns => {
                Some(Outcome::Ran { cpu })
            }
            Status::Blocked(sleep) => Some(Outcome::Blocked(sleep, None)),
            // A filtered recording also shows a target's wake-ups of threads that the recording does not follow. Such a
            // thread only seems to wait.
            Status::Runnable { .. } if entry.has_switched || !self.is_filtered => None,
            _ => Some(Outcome::Unknown),
        };
        match outcome {
            Some(outcome) => close(entry, self.now_ns, outcome, Some(Cut::End), &mut self.outlet),
            None => self.end_wait(tid, None, None, false),
        }
        self.threads.entries.remove(tid);
    }
}
