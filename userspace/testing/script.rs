//! Made-up scheduler events, written one thread at a time. Times are in microseconds, and a tid is also its pid.

use std::sync::Arc;

use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{Fact, Presence, TaskFacts};
use crate::events::{
    BlockClass, Body, Change, Context, Enqueue, EnqueueKind, Event, NORMAL_PRIO, Switch, TaskState,
};
use crate::timeline::{Model, Observer};

pub const US: u64 = 1000;

/// A thread, which always runs on the same CPU. Threads that share a CPU must take turns.
#[derive(Clone, Copy)]
pub struct Actor {
    pub task: TaskId,
    pub cpu: u32,
    pub prio: i16,
}

impl Actor {
    pub const fn new(tid: u32, cpu: u32) -> Self {
        Self { task: TaskId { pid: tid, tid }, cpu, prio: NORMAL_PRIO }
    }
}

#[derive(Clone, Copy)]
pub enum By {
    Interrupt(Context),
    Thread(Actor),
}

pub const TIMER: By = By::Interrupt(Context::Timer);

#[derive(Clone)]
pub struct Script(Vec<Event>);

impl Script {
    /// Starts with idle CPUs.
    pub fn new(cpus: u32) -> Self {
        let mut script = Self(Vec::new());
        let idle = Presence { tid: 0, prio: NORMAL_PRIO, is_waiting: false, limit: None };
        (0..cpus).for_each(|cpu| script.add(0, cpu, Body::Fact(Fact::Presence(idle.clone()))));
        script
    }

    pub fn add(&mut self, time_us: u64, cpu: u32, body: Body) {
        self.0.push(Event { time_ns: time_us * US, cpu, body });
    }

    pub fn switch_in(&mut self, time_us: u64, Actor { task, cpu, prio }: Actor) {
        let switch = Switch::plain(TaskId::IDLE, TaskState::RUNNABLE, task.tid);
        self.add(
            time_us,
            cpu,
            Body::Switch(Switch { next_prio: prio, kernel_wait_ns: None, ..switch }),
        );
    }

    pub fn switch_out(&mut self, time_us: u64, actor: Actor, change: impl FnOnce(&mut Switch)) {
        let mut switch = Switch::plain(actor.task, TaskState::INTERRUPTIBLE, 0);
        switch.prev_prio = actor.prio;
        change(&mut switch);
        self.add(time_us, actor.cpu, Body::Switch(switch));
    }

    pub fn block(&mut self, time_us: u64, actor: Actor, class: u8) {
        self.switch_out(time_us, actor, |switch| switch.block_class = BlockClass(class));
    }

    pub fn exit(&mut self, time_us: u64, actor: Actor) {
        self.switch_out(time_us, actor, |switch| switch.prev_state = TaskState::DEAD);
    }

    fn enqueue(&mut self, time_us: u64, actor: Actor, by: By, kind: EnqueueKind) {
        let (current, on_cpu, context) = match by {
            By::Interrupt(context) => (TaskId::IDLE, actor.cpu, context),
            By::Thread(waker) => (waker.task, waker.cpu, Context::Task),
        };
        let (tid, prio, cpu) = (actor.task.tid, actor.prio, actor.cpu as u16);
        self.add(
            time_us,
            on_cpu,
            Body::Enqueue(Enqueue { kind, current, tid, prio, cpu, context }),
        );
    }

    pub fn wake(&mut self, time_us: u64, actor: Actor, by: By) {
        self.enqueue(time_us, actor, by, EnqueueKind::Waking);
    }

    /// Wakes a thread, which runs at once.
    pub fn resume(&mut self, time_us: u64, actor: Actor, by: By) {
        self.wake(time_us, actor, by);
        self.switch_in(time_us, actor);
    }

    /// Forks a thread, which has yet to be switched in.
    pub fn fork(&mut self, time_us: u64, parent: Actor, child: Actor) {
        let fork = Change::Fork { task: child.task, parent: parent.task, inherits: true };
        self.add(time_us, parent.cpu, Body::Change(fork));
        self.enqueue(time_us, child, By::Thread(parent), EnqueueKind::NewTask);
    }

    pub fn exec(&mut self, time_us: u64, Actor { task, cpu, .. }: Actor, name: &str) {
        let comm = Comm::new(name.as_bytes());
        self.add(time_us, cpu, Body::Change(Change::Comm { task, comm, is_exec: true }));
    }

    pub fn pin(&mut self, time_us: u64, Actor { task, cpu, .. }: Actor, affinity: &str) {
        let facts =
            TaskFacts { tid: task.tid, policy: 0, cgroup_id: 0, affinity: affinity.parse().ok() };
        self.add(time_us, cpu, Body::Fact(Fact::Task(Arc::new(facts))));
    }

    /// Plays the events in order of time. Those of one moment keep the order in which they were added.
    pub fn play<O: Observer>(&self, observer: O) -> O {
        let mut events = self.0.clone();
        events.sort_by_key(|event| event.time_ns);
        let mut model = Model::new(observer);
        for event in &events {
            model.push(event);
            model.observer_mut().event(event);
        }
        model.finish()
    }
}
