//! Tests the model against a simulated scheduler, and against short sequences of events.

use std::collections::BTreeMap;

use proptest::prelude::{prop, proptest};

use super::simulation::{
    ACTIONS, CPUS, STEP_NS, Scheduler, THREADS, Truth, UNREPORTED_TID, enqueue, switch,
};
use super::*;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{End, Fact, Interrupt, TaskFacts};
use crate::events::{Body, EnqueueKind, Event};
use crate::testing::seeded;

/// An observer that checks every interval against the simulation's truth.
struct Judge {
    truth: Vec<BTreeMap<u32, Truth>>,
    ends_ns: BTreeMap<u32, u64>,
    unknown_ns: u64,
    /// Whether a wait may be blamed on a thread that has left its CPU, because no event showed the unreported switch in
    /// time.
    may_blame_absent: bool,
}

impl Observer for Judge {
    fn interval(&mut self, interval: &Interval) {
        let tid = interval.thread.tid;
        assert!(
            self.ends_ns
                .insert(tid, interval.span.end)
                .is_none_or(|end_ns| end_ns == interval.span.start),
            "a hole"
        );
        // A loss ends a nanosecond before its step does.
        let during = |start_ns: u64, end_ns: u64| {
            ((start_ns + 1) / STEP_NS..(end_ns + 1) / STEP_NS)
                .map(|step| self.truth[step as usize][&tid])
                .collect::<Vec<_>>()
        };
        let states = during(interval.span.start, interval.span.end);
        match &interval.kind {
            Kind::Run { cpu, .. } => {
                assert!(states.iter().all(|state| *state == Truth::Running(*cpu)), "{states:?}")
            }
            Kind::Block(_) => {
                assert!(states.iter().all(|state| *state == Truth::Blocked), "{states:?}")
            }
            Kind::Unknown => self.unknown_ns += interval.span.end - interval.span.start,
            Kind::Delay(_) => {
                assert!(
                    states.iter().all(|state| matches!(state, Truth::Queued(_))),
                    "an invented delay: {states:?}"
                );
                let mut at_ns = interval.span.start;
                for Segment { span, cause, .. } in interval.segments() {
                    assert_eq!(std::mem::replace(&mut at_ns, span.end), span.start);
                    let blamed = match cause {
                        // The wait may end on another CPU before this CPU shows that the culprit has left.
                        Cause::Task(thread)
                            if self.may_blame_absent && thread.tid == UNREPORTED_TID =>
                        {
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
                assert_eq!(at_ns, interval.span.end, "the parts do not add up");
            }
        }
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn parts_add_up_and_no_delay_is_invented(
        steps in prop::collection::vec((0..ACTIONS, 0..CPUS, 1..=THREADS, 0..100_u64), 0..300),
        // A case without the counts never has both losses and unreported switches, because a loss can take away the
        // switch that would show the broken chain.
        (is_lossy, has_unreported_switches, has_counts) in prop::sample::select(&[
            (false, false, false), (true, false, false), (false, true, false),
            (true, false, true), (false, true, true), (true, true, true),
        ]),
    ) {
        let mut scheduler = Scheduler { has_unreported_switches, has_counts, ..Scheduler::default() };
        scheduler.show_idle_cpus();
        for (action, cpu, tid, luck) in steps {
            scheduler.step((action, cpu, tid, if is_lossy && luck < 5 { luck } else { 0 }));
        }
        (0..CPUS).for_each(|cpu| scheduler.check(cpu));
        // Without the counts, a broken chain shows only at the CPU's next event.
        let may_blame_absent = has_unreported_switches && !has_counts;
        if may_blame_absent {
            (0..4 * THREADS as usize).for_each(|turn| scheduler.step((4, turn % CPUS, 1, 0)));
            scheduler.show_idle_cpus();
        }
        let mut model = Model::new(Judge { truth: scheduler.truth, ends_ns: BTreeMap::new(), unknown_ns: 0, may_blame_absent });
        model.counts_switches = has_counts;
        scheduler.events.iter().for_each(|event| model.push(event));
        assert!(model.finish().unknown_ns == 0 || is_lossy || has_unreported_switches);
    }
}

/// An observer that puts thread 1's intervals into words.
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
            Kind::Run { .. } => "ran".to_owned(),
            Kind::Block(_) => "blocked".to_owned(),
            Kind::Unknown => "unknown".to_owned(),
            Kind::Delay(_) => {
                format!("waited{}", interval.segments().iter().map(part).collect::<String>())
            }
        };
        if interval.thread.tid == 1 {
            self.0.push(format!(
                "{text} to {}{}",
                interval.span.end,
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
        (9, enqueue(EnqueueKind::Waking, 1, 0, 1)),
        (10, switch(1, 1, 2)),
        (30, switch(2, 1, 1)),
    ];
    assert_eq!(
        story(events),
        ["ran to 10", "blocked to 10", "waited 2:10..30 to 30", "ran to 30, cut"]
    );
}

#[test]
fn a_task_that_is_described_after_the_end_lengthens_nothing() {
    let facts = TaskFacts { tid: 2, policy: 0, cgroup_id: 0, affinity: None };
    let events = [
        (0, switch(0, 0, 1)),
        (10, switch(1, 1, 0)),
        (50, Body::Fact(Fact::Task(facts.into()))),
        (60, Body::Fact(Fact::End(End { end_ns: 40 }))),
    ];
    assert_eq!(story(events), ["ran to 10", "blocked to 40, cut"]);
}

#[test]
fn a_broken_chain_is_nobodys_delay() {
    let events =
        [(0, switch(0, 0, 1)), (10, switch(1, 0, 2)), (30, switch(3, 1, 1)), (40, switch(4, 1, 0))];
    assert_eq!(story(events), ["ran to 10", "unknown to 30", "unknown to 40, cut"]);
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
    // The kernel's count includes the first wait, and so does not say when the sleep ended.
    assert_eq!(
        story(events)[1..5],
        ["waited 2:10..30 to 30, cut", "unknown to 40", "ran to 40", "unknown to 90"]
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
        (30, enqueue(EnqueueKind::Waking, 3, 0, 2)),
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
    let exit = Body::Change(crate::events::Change::Exit {
        task: TaskId::main_thread(1),
        parent: TaskId::IDLE,
    });
    assert_eq!(
        story([(0, switch(1, 0, 2)), (10, exit), (20, switch(2, 1, 3))])[1..],
        ["unknown to 0, cut"]
    );
}
