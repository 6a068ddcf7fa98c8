//! A simulated scheduler, which knows the truth of every instant.

use std::collections::{BTreeMap, VecDeque};

use crate::event::{Body, Context, Enqueue, EnqueueKind, Event, Gap, Lane, Switch, TaskState};
use crate::format::record::TaskId;

pub const CPUS: usize = 2;
pub const THREADS: u32 = 5;
/// Some kernels report no switch away from certain threads, and no loss.
pub const UNREPORTED_TID: u32 = THREADS;
/// Each step of the simulation takes this long, and all its events come at its start.
pub const STEP_NS: u64 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Truth {
    Running(u32),
    /// Behind this thread, or the idle task.
    Queued(u32),
    Blocked,
}

#[derive(Default)]
pub struct Scheduler {
    pub running: [u32; CPUS],
    pub queues: [VecDeque<u32>; CPUS],
    pub events: Vec<Event>,
    /// For each step, each thread's state during it.
    pub truth: Vec<BTreeMap<u32, Truth>>,
    /// The steps for which each CPU still drops its records.
    pub dropping: [u64; CPUS],
    pub has_unreported_switches: bool,
}

pub fn switch(prev: u32, state: u8, next_tid: u32) -> Body {
    Body::Switch(Switch {
        prev: TaskId::main_thread(prev),
        next_tid,
        prev_prio: 120,
        next_prio: 120,
        prev_state: TaskState(state),
        is_preemption: false,
        is_throttled: false,
        is_in_io: false,
        prev_is_bystander: false,
        next_is_bystander: false,
        kernel_wait_ns: None,
    })
}

pub fn enqueue(kind: EnqueueKind, tid: u32, cpu: usize) -> Body {
    Body::Enqueue(Enqueue {
        kind,
        current: TaskId::IDLE,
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

    /// Each CPU shows that it is being recorded, and idle.
    pub fn show_idle_cpus(&mut self) {
        let time_ns = self.truth.len() as u64 * STEP_NS;
        self.events.extend((0..CPUS as u32).map(|cpu| Event {
            time_ns,
            cpu,
            body: switch(0, 0, 0),
        }));
    }

    pub fn step(&mut self, (action, cpu, tid, lost_steps): (u8, usize, u32, u64)) {
        let (time_ns, other) = (self.truth.len() as u64 * STEP_NS, (cpu + 1) % CPUS);
        let event = |body| Event { time_ns, cpu: cpu as u32, body };
        if lost_steps > 0 && self.dropping[cpu] == 0 {
            self.dropping[cpu] = lost_steps;
            let until_ns = time_ns + lost_steps * STEP_NS - 1;
            self.events.push(event(Body::Gap(Gap { lane: Lane::Scheduler, lost: 1, until_ns })));
        }
        let body = match action {
            0 | 1 if self.state_of(tid) == Truth::Blocked => {
                let target = if action == 0 { cpu } else { other };
                self.queues[target].push_back(tid);
                Some(enqueue(EnqueueKind::Waking, tid, target))
            }
            2 => self.queues[cpu].pop_back().map(|moved| {
                self.queues[other].push_back(moved);
                enqueue(EnqueueKind::Migration { destination_cpu: other as u16 }, moved, cpu)
            }),
            _ if self.running[cpu] == 0 && self.queues[cpu].is_empty() => None,
            _ => {
                let next = self.queues[cpu].pop_front().unwrap_or(0);
                let prev = std::mem::replace(&mut self.running[cpu], next);
                let is_preempted = action == 3 && next != 0;
                self.queues[cpu].extend((is_preempted && prev != 0).then_some(prev));
                let is_reported = !self.has_unreported_switches || prev != UNREPORTED_TID;
                is_reported.then(|| switch(prev, (!is_preempted).into(), next))
            }
        };
        self.events.extend(body.filter(|_| self.dropping[cpu] == 0).map(event));
        self.dropping = self.dropping.map(|steps| steps.saturating_sub(1));
        self.truth.push((1..=THREADS).map(|tid| (tid, self.state_of(tid))).collect());
    }
}
