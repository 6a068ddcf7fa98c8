//! Simulates a scheduler for tests. The simulation knows each thread's true state at every instant.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, Unreported};
use crate::events::{Body, Context, Enqueue, EnqueueKind, Event, Gap, Lane, Switch, TaskState};

pub const CPUS: usize = 2;
/// How many kinds of step there are.
pub const ACTIONS: u8 = 6;
pub const THREADS: u32 = 5;
/// The thread whose switch-outs can go unreported. Some kernels report no switch away from certain threads, and report
/// no loss either.
pub const UNREPORTED_TID: u32 = THREADS;
/// Each step of the simulation takes this long, and all its events come at its start.
pub const STEP_NS: u64 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Truth {
    Running(u32),
    /// The thread is queued behind the thread with this tid, or behind the idle task if the tid is 0.
    Queued(u32),
    Blocked,
}

#[derive(Default)]
pub struct Scheduler {
    pub running: [u32; CPUS],
    pub queues: [VecDeque<u32>; CPUS],
    pub events: Vec<Event>,
    /// Each thread's true state during each step.
    pub truth: Vec<BTreeMap<u32, Truth>>,
    /// For how many more steps each CPU drops its records.
    pub dropping: [u64; CPUS],
    pub has_unreported_switches: bool,
    /// Whether the events have what our probes add: the kernel's counts of waits and of switches.
    pub has_counts: bool,
    /// For each CPU, how many switches went unreported since the CPU was last checked, and the time of that check.
    pub unreported: [(u64, u64); CPUS],
    /// How long each thread has waited since the last of its switch-ins that a probe saw.
    pub waited_ns: BTreeMap<u32, u64>,
    /// The threads that a CPU has taken, and has yet to run.
    pub pulled: BTreeSet<u32>,
    pub last_cpus: BTreeMap<u32, usize>,
}

pub fn switch(prev: u32, state: u8, next_tid: u32) -> Body {
    Body::Switch(Switch::plain(TaskId::main_thread(prev), TaskState(state), next_tid))
}

/// Returns an enqueue event that comes from a timer, which interrupts `current_tid`.
pub fn enqueue(kind: EnqueueKind, tid: u32, cpu: usize, current_tid: u32) -> Body {
    Body::Enqueue(Enqueue {
        kind,
        current: TaskId::main_thread(current_tid),
        tid,
        prio: 120,
        cpu: cpu as u16,
        context: Context::Timer,
    })
}

impl Scheduler {
    pub fn state_of(&self, tid: u32) -> Truth {
        let running =
            (0..CPUS).find(|&cpu| self.running[cpu] == tid).map(|cpu| Truth::Running(cpu as u32));
        let queued = (0..CPUS)
            .find(|&cpu| self.queues[cpu].contains(&tid))
            .map(|cpu| Truth::Queued(self.running[cpu]));
        running.or(queued).unwrap_or(Truth::Blocked)
    }

    /// Adds a switch on each CPU, which shows that the CPU is idle and is being recorded.
    pub fn show_idle_cpus(&mut self) {
        let time_ns = self.truth.len() as u64 * STEP_NS;
        self.events.extend((0..CPUS as u32).map(|cpu| Event {
            time_ns,
            cpu,
            body: switch(0, 0, 0),
        }));
    }

    /// Reports the CPU's unreported switches, as the probes do at a switch, a tick or a migration.
    pub fn check(&mut self, cpu: usize) {
        let time_ns = self.truth.len() as u64 * STEP_NS;
        let (switches, after_ns) = std::mem::replace(&mut self.unreported[cpu], (0, time_ns));
        if self.has_counts && switches > 0 {
            let tid = self.running[cpu];
            let wait_ns = self.waited_ns.remove(&tid).map_or(-1, |wait_ns| wait_ns as i64);
            let found = Unreported { tid, prio: 120, switches, after_ns, wait_ns };
            let body = Body::Fact(Fact::Unreported(found));
            self.events.push(Event { time_ns, cpu: cpu as u32, body });
        }
    }

    fn migrate(&mut self, from: usize, to: usize, by: usize) -> Option<Body> {
        let moved = self.queues[from].pop_back_if(|tid| by == to || !self.pulled.contains(tid))?;
        self.queues[to].push_back(moved);
        self.pulled.extend((by == to).then_some(moved));
        self.check(from);
        let kind = EnqueueKind::Migration { destination_cpu: to as u16 };
        Some(enqueue(kind, moved, from, self.running[by]))
    }

    fn switch(&mut self, cpu: usize, may_preempt: bool) -> Option<Body> {
        let is_reported = !self.has_unreported_switches || self.running[cpu] != UNREPORTED_TID;
        if is_reported {
            self.check(cpu);
        }
        let next = self.queues[cpu].pop_front().unwrap_or(0);
        let prev = std::mem::replace(&mut self.running[cpu], next);
        let is_preempted = may_preempt && next != 0;
        self.queues[cpu].extend((is_preempted && prev != 0).then_some(prev));
        self.pulled.remove(&next);
        self.last_cpus.insert(prev, cpu);
        self.unreported[cpu].0 += u64::from(!is_reported);
        is_reported.then(|| {
            let state = TaskState((!is_preempted).into());
            let kernel_wait_ns = self.waited_ns.remove(&next).filter(|_| self.has_counts);
            Body::Switch(Switch {
                kernel_wait_ns,
                ..Switch::plain(TaskId::main_thread(prev), state, next)
            })
        })
    }

    pub fn step(&mut self, (action, cpu, tid, lost_steps): (u8, usize, u32, u64)) {
        let (time_ns, other) = (self.truth.len() as u64 * STEP_NS, (cpu + 1) % CPUS);
        let event = |body| Event { time_ns, cpu: cpu as u32, body };
        if lost_steps > 0 && self.dropping[cpu] == 0 {
            // A tick has come since any unreported switch.
            self.check(cpu);
            self.dropping[cpu] = lost_steps;
            let until_ns = time_ns + lost_steps * STEP_NS - 1;
            self.events.push(event(Body::Gap(Gap { lane: Lane::Scheduler, lost: 1, until_ns })));
        }
        let bodies = match action {
            // A wake-up names the CPU that the thread last ran on. If the thread goes to another CPU, a migration
            // follows.
            0 | 1 if self.state_of(tid) == Truth::Blocked => {
                let target = if action == 0 { cpu } else { other };
                let last = self.last_cpus.get(&tid).copied().unwrap_or(target);
                let moved = EnqueueKind::Migration { destination_cpu: target as u16 };
                self.queues[target].push_back(tid);
                [Some(EnqueueKind::Waking), (last != target).then_some(moved)]
                    .map(|kind| Some(enqueue(kind?, tid, last, self.running[cpu])))
            }
            2 => [self.migrate(cpu, other, cpu), None],
            5 => [self.migrate(other, cpu, cpu), None],
            _ if self.running[cpu] == 0 && self.queues[cpu].is_empty() => [None, None],
            _ => [self.switch(cpu, action == 3), None],
        };
        let kept = bodies.into_iter().flatten().filter(|_| self.dropping[cpu] == 0);
        self.events.extend(kept.map(event));
        self.dropping = self.dropping.map(|steps| steps.saturating_sub(1));
        for &tid in self.queues.iter().flatten() {
            *self.waited_ns.entry(tid).or_default() += STEP_NS;
        }
        self.truth.push((1..=THREADS).map(|tid| (tid, self.state_of(tid))).collect());
    }
}
