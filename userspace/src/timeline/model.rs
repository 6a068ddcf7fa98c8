//! The model's state, from the first event to the last. It hands each event to the file that has the rules for its kind.

use std::sync::Arc;

use super::causes::{DelaySplitter, Outcome, close};
use super::cpu_history::CpuHistories;
use super::disk_uses::DiskUses;
use super::interpreter_locks::InterpreterLocks;
use super::loss_spans::Losses;
use super::observer::Observer;
use super::open_turns::OpenTurns;
use super::outlet::Outlet;
use super::requests::RequestTracker;
use super::segments::Cut;
use super::shortages::Shortages;
use super::sockets::SocketRequests;
use super::thread::Thread;
use super::thread_state::{Entry, Status};
use super::thread_table::ThreadTable;
use crate::events::cpus::CPU_LIMIT;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, TaskFacts};
use crate::events::{Body, Change, Enqueue, Event, Lane, NO_REQUEST, RequestId, Switch};

/// A wake-up this soon before a thread goes to sleep may be the one that ends the sleep.
pub(super) const EARLY_WAKE_NS: u64 = 100_000;
const SWITCHES_BETWEEN_PRUNINGS: usize = 1 << 11;

pub struct Model<O> {
    pub(super) outlet: Outlet<O>,
    /// Whether the probes find unreported switches. The probes date such switches better than other events can.
    pub counts_switches: bool,
    /// Whether the model's requests are those on sockets. Otherwise they are the marked ones, and sockets give only their
    /// queueing.
    pub follows_sockets: bool,
    pub(super) sockets: SocketRequests,
    pub(super) turns: OpenTurns,
    pub(super) shortages: Shortages,
    pub(super) interpreter_locks: InterpreterLocks,
    pub(super) threads: ThreadTable,
    pub(super) cpus: CpuHistories,
    pub(super) splitter: DelaySplitter,
    pub(super) losses: Losses,
    pub(super) disk_uses: DiskUses,
    /// The last id that the model gave a request itself, because the file had none.
    pub(super) last_request_id: RequestId,
    pub(super) start_ns: Option<u64>,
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
            turns: OpenTurns::default(),
            shortages: Shortages::default(),
            interpreter_locks: InterpreterLocks::default(),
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
            turns: self.turns.clone(),
            shortages: self.shortages.clone(),
            interpreter_locks: self.interpreter_locks.clone(),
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
            + self.turns.bytes()
            + self.interpreter_locks.bytes()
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

    #[inline(always)]
    pub(super) fn count_switch(&mut self) {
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
        self.turns.forget_gone_threads(&mut self.threads);
        self.shortages.forget_ended(self.now_ns);
        self.interpreter_locks.forget_unused(self.now_ns);
        self.forget_old_turns();
    }

    /// Forgets the turns on the CPUs that no open wait reaches back to.
    pub(super) fn forget_old_turns(&mut self) {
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
                self.identify(task, None);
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
            Fact::Reclaim(reclaim) => _ = self.on_reclaim(reclaim, cpu),
            Fact::Blocked(found) if found.tid != 0 => self.on_blocked(found),
            Fact::KnownLock(lock) => self.on_known_lock(lock),
            Fact::InterpreterLock(lock) => {
                _ = self.interpreter_locks.on_sample(lock, &mut self.threads, self.now_ns)
            }
            Fact::Stalled(stalled) => self.on_stalled(stalled),
            Fact::TurnStart(_)
            | Fact::TurnProgress(_)
            | Fact::TurnEnd(_)
            | Fact::RunningTask(_)
            | Fact::ParkedTask(_) => self.on_turn(fact, cpu),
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
