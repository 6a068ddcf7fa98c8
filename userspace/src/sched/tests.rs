//! The model against a simulated scheduler, which knows the truth of every instant.

use std::collections::{BTreeMap, VecDeque};

use proptest::prelude::{prop, proptest};

use super::*;
use crate::event::perfweave_events::{Fact, Interrupt};
use crate::event::{Body, Enqueue, EnqueueKind, Event, Gap, Lane, Switch};
use crate::format::record::TaskId;
use crate::testing::seeded;

const CPUS: usize = 2;
const THREADS: u32 = 5;
/// Some kernels report no switch away from certain threads, and no loss.
const SHY_TID: u32 = THREADS;
/// Each step of the simulation takes this long, and all its events come at its start.
const STEP_NS: u64 = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Truth {
    Running(u32),
    /// Behind this thread, or the idle task.
    Queued(u32),
    Blocked,
}

#[derive(Default)]
struct Scheduler {
    running: [u32; CPUS],
    queues: [VecDeque<u32>; CPUS],
    events: Vec<Event>,
    /// For each step, each thread's state during it.
    truth: Vec<BTreeMap<u32, Truth>>,
    /// The steps for which each CPU still drops its records.
    dropping: [u64; CPUS],
    has_shy_thread: bool,
}

fn switch(prev: u32, state: u8, next_tid: u32) -> Body {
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

fn enqueue(kind: EnqueueKind, tid: u32, cpu: usize) -> Body {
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
    fn state_of(&self, tid: u32) -> Truth {
        let running =
            (0..CPUS).find(|&cpu| self.running[cpu] == tid).map(|cpu| Truth::Running(cpu as u32));
        let queued = (0..CPUS)
            .find(|&cpu| self.queues[cpu].contains(&tid))
            .map(|cpu| Truth::Queued(self.running[cpu]));
        running.or(queued).unwrap_or(Truth::Blocked)
    }

    /// Each CPU shows that it is being recorded, and idle.
    fn show_idle_cpus(&mut self) {
        let time_ns = self.truth.len() as u64 * STEP_NS;
        self.events.extend((0..CPUS as u32).map(|cpu| Event {
            time_ns,
            cpu,
            body: switch(0, 0, 0),
        }));
    }

    fn step(&mut self, (action, cpu, tid, lost_steps): (u8, usize, u32, u64)) {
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
                let is_reported = !self.has_shy_thread || prev != SHY_TID;
                is_reported.then(|| switch(prev, (!is_preempted).into(), next))
            }
        };
        self.events.extend(body.filter(|_| self.dropping[cpu] == 0).map(event));
        self.dropping = self.dropping.map(|steps| steps.saturating_sub(1));
        self.truth.push((1..=THREADS).map(|tid| (tid, self.state_of(tid))).collect());
    }
}

/// Holds every interval against the truth.
struct Judge {
    truth: Vec<BTreeMap<u32, Truth>>,
    ends_ns: BTreeMap<u32, u64>,
    unknown_ns: u64,
    has_shy_thread: bool,
}

impl Observer for Judge {
    fn interval(&mut self, interval: &Interval) {
        let tid = interval.thread.tid;
        assert!(
            self.ends_ns
                .insert(tid, interval.end_ns)
                .is_none_or(|end_ns| end_ns == interval.start_ns),
            "a hole"
        );
        let during = |start_ns: u64, end_ns: u64| {
            (start_ns / STEP_NS..end_ns / STEP_NS)
                .map(|step| self.truth[step as usize][&tid])
                .collect::<Vec<_>>()
        };
        let states = during(interval.start_ns, interval.end_ns);
        match &interval.kind {
            Kind::Running { cpu } => {
                assert!(states.iter().all(|state| *state == Truth::Running(*cpu)), "{states:?}")
            }
            Kind::Blocked(_) => {
                assert!(states.iter().all(|state| *state == Truth::Blocked), "{states:?}")
            }
            Kind::Unknown => self.unknown_ns += interval.end_ns - interval.start_ns,
            Kind::Delay(delay) => {
                assert!(
                    states.iter().all(|state| matches!(state, Truth::Queued(_))),
                    "an invented delay: {states:?}"
                );
                let mut at_ns = interval.start_ns;
                for Segment { span, cause, .. } in delay.segments {
                    assert_eq!(std::mem::replace(&mut at_ns, span.end), span.start);
                    let blamed = match cause {
                        // The wait may end on another CPU before this one shows that it has left.
                        Cause::Task(thread) if self.has_shy_thread && thread.tid == SHY_TID => {
                            continue;
                        }
                        Cause::Task(thread) => thread.tid,
                        Cause::Idle => 0,
                        _ => continue,
                    };
                    assert!(
                        during(span.start, span.end)
                            .iter()
                            .all(|state| *state == Truth::Queued(blamed)),
                        "the wrong culprit"
                    );
                }
                assert_eq!(at_ns, interval.end_ns, "the parts do not add up");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn parts_add_up_and_no_delay_is_invented(
        steps in prop::collection::vec((0..5_u8, 0..CPUS, 1..=THREADS, 0..100_u64), 0..300),
        // Not both: a loss takes away the switch that would show the broken chain.
        (is_lossy, has_shy_thread) in prop::sample::select(&[(false, false), (true, false), (false, true)]),
    ) {
        let mut scheduler = Scheduler { has_shy_thread, ..Scheduler::default() };
        scheduler.show_idle_cpus();
        for (action, cpu, tid, luck) in steps {
            scheduler.step((action, cpu, tid, if is_lossy && luck < 5 { luck } else { 0 }));
        }
        // A broken chain shows only at the CPU's next switch.
        if has_shy_thread {
            (0..4 * THREADS as usize).for_each(|turn| scheduler.step((4, turn % CPUS, 1, 0)));
            scheduler.show_idle_cpus();
        }
        let mut model = Model::new(Judge { truth: scheduler.truth, ends_ns: BTreeMap::new(), unknown_ns: 0, has_shy_thread });
        scheduler.events.iter().for_each(|event| model.push(event));
        assert!(model.finish().unknown_ns == 0 || is_lossy || has_shy_thread);
    }
}

/// Thread 1's intervals, in words.
#[derive(Default)]
struct Story(Vec<String>);

impl Observer for Story {
    fn interval(&mut self, interval: &Interval) {
        let part = |segment: &Segment| match &segment.cause {
            Cause::Task(thread) => format!(" {}:{:?}", thread.tid, segment.span),
            Cause::Interrupt { is_soft, .. } => {
                format!(" {}:{:?}", if *is_soft { "soft" } else { "hard" }, segment.span)
            }
            cause => format!(" {cause:?}:{:?}", segment.span),
        };
        let text = match &interval.kind {
            Kind::Running { .. } => "ran".to_owned(),
            Kind::Blocked(_) => "blocked".to_owned(),
            Kind::Unknown => "unknown".to_owned(),
            Kind::Delay(delay) => {
                format!("waited{}", delay.segments.iter().map(part).collect::<String>())
            }
        };
        if interval.thread.tid == 1 {
            self.0.push(format!(
                "{text} to {}{}",
                interval.end_ns,
                if interval.cut.is_some() { ", cut" } else { "" }
            ));
        }
    }
}

fn story(events: impl IntoIterator<Item = (u64, Body)>) -> Vec<String> {
    let mut model = Model::new(Story::default());
    events.into_iter().for_each(|(time_ns, body)| model.push(&Event { time_ns, cpu: 0, body }));
    model.finish().0
}

#[test]
fn a_wake_up_before_the_switch_out_ends_the_sleep_at_once() {
    let events = [
        (0, switch(0, 0, 1)),
        (9, enqueue(EnqueueKind::Waking, 1, 0)),
        (10, switch(1, 1, 2)),
        (30, switch(2, 1, 1)),
    ];
    assert_eq!(
        story(events),
        ["ran to 10", "blocked to 10", "waited 2:10..30 to 30", "ran to 30, cut"]
    );
}

#[test]
fn a_broken_chain_is_nobodys_delay() {
    let events =
        [(0, switch(0, 0, 1)), (10, switch(1, 0, 2)), (30, switch(3, 1, 1)), (40, switch(4, 1, 0))];
    assert_eq!(
        story(events),
        ["ran to 10", "unknown to 30", "unknown to 40", "unknown to 40, cut"]
    );
}

#[test]
fn a_wait_that_ends_in_an_unreported_switch_holds_until_the_last_reported_one() {
    let mut after_sleep = switch(0, 0, 1);
    if let Body::Switch(switch) = &mut after_sleep {
        switch.kernel_wait_ns = Some(25);
    }
    let events = [
        (0, switch(0, 0, 1)),
        (10, switch(1, 0, 2)),
        (30, switch(2, 0, 3)),
        (40, switch(1, 1, 0)),
        (90, after_sleep),
    ];
    // The count has the first wait in it, and so does not say when the sleep ended.
    assert_eq!(
        story(events)[1..4],
        ["waited 2:10..30 to 30, cut", "unknown to 40", "unknown to 90"]
    );
}

#[test]
fn interrupts_are_taken_out_of_the_task_that_suffered_them() {
    let interrupt = |is_soft, duration_ns| {
        Body::Fact(Fact::Interrupt(Interrupt { is_soft, name: Comm::default(), duration_ns }))
    };
    let events = [
        (0, switch(1, 0, 2)),
        (15, interrupt(false, 2)),
        (20, interrupt(true, 10)),
        (30, enqueue(EnqueueKind::Waking, 3, 0)),
    ];
    assert_eq!(
        story(events)[1],
        "waited 2:0..10 soft:10..13 hard:13..15 soft:15..20 2:20..30 to 30, cut"
    );
}

#[test]
fn a_thread_that_went_where_the_recording_does_not_reach_did_not_wait() {
    let events = [(0, switch(1, 0, 2)), (10, switch(2, 1, 0)), (900_000_000, switch(0, 0, 1))];
    assert_eq!(story(events)[1], "unknown to 900000000");
    let exit = Body::Change(crate::event::Change::Exit {
        task: TaskId::main_thread(1),
        parent: TaskId::IDLE,
    });
    assert_eq!(
        story([(0, switch(1, 0, 2)), (10, exit), (20, switch(2, 1, 3))])[1..],
        ["unknown to 0, cut"]
    );
}
