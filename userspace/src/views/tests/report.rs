//! Tests of which findings `report` has, in which order, and in what words.

use std::path::Path;
use std::sync::Arc;

use perfweave_abi::block::kind;

use super::sockets::CALLS;
use super::stalls::{CONDITION, MUTEX, SLEEP};
use super::{ASLEEP, HOG, HOLDER, IDLE, Trace, US, VICTIM, victim};
use crate::analysis::Filter;
use crate::analysis::findings::Kind;
use crate::analysis::report::Report;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, Target};
use crate::events::{Body, Change, Context, RequestId, TargetKind, TaskState};
use crate::fuzzing::{no_symbols, open};
use crate::timeline::replay::Replay;
use crate::views::text::next_command::{self, Source};
use crate::views::text::{findings, report as text};

impl Trace {
    fn of_a_second(tids: [u32; 2]) -> Self {
        Self { end_us: 1_000_000, ..Self::starting_with(tids) }
    }

    fn target(&mut self, pid: u32) {
        let (name, path, kind) = (b"shop".into(), Vec::new(), TargetKind::Process);
        self.fact(2, Fact::Target(Arc::new(Target { name, path, id: pid, kind })));
    }

    /// The victim serves a request of 100 µs every millisecond of the span.
    fn serve_quickly(&mut self, span_us: std::ops::Range<u64>, first_id: RequestId) {
        for (time_us, id) in span_us.step_by(1000).zip(first_id..) {
            self.start(time_us..time_us, VICTIM, id, "GET /fast");
            self.answer(time_us + 100, VICTIM, id);
        }
    }

    fn report(&mut self, filter: &Filter) -> Report {
        self.events.sort_by_key(|event| event.time_ns);
        let file = self.file();
        let file = open(&file).unwrap();
        let mut replay = Replay::new(&file);
        replay.follows_sockets = true;
        Report::read(&replay, filter, &mut no_symbols()).unwrap()
    }

    /// Returns the kind, the lost microseconds and the sentence of each finding.
    fn findings(&mut self, filter: &Filter) -> Vec<(Kind, u64, String)> {
        let all = self.report(filter).findings.into_iter().map(|ranked| ranked.finding);
        all.map(|of| (of.kind, of.lost_ns() / US, findings::summary(&of))).collect()
    }
}

/// Two requests sleep for 100 ms, and two more queue behind each.
fn sleeping_handler() -> Trace {
    let mut trace = Trace::of_a_second([VICTIM, IDLE]);
    trace.serve_quickly(1000..100_000, 100);
    for (time_us, id) in [(200_000, 1), (500_000, 4)] {
        trace.start(time_us..time_us, VICTIM, id, "GET /slow");
        trace.pause(time_us + 100..time_us + 100_100, SLEEP);
        trace.answer(time_us + 100_200, VICTIM, id);
        for (arrival_us, read_us, id) in [(300, 100_300, id + 1), (90_500, 100_500, id + 2)] {
            trace.start(time_us + arrival_us..time_us + read_us, VICTIM, id, "GET /fast");
            trace.answer(time_us + read_us + 100, VICTIM, id);
        }
    }
    trace
}

#[test]
fn a_slow_handler_and_all_that_queued_behind_it_are_one_finding() {
    let sentence = "GET /slow to victim :80 slept for 100 ms, and 4 other requests (GET /fast) queued behind it; \
                    in all, 6 requests lost 420 ms";
    let found = sleeping_handler().findings(&Filter::default());
    assert_eq!(found, [(Kind::Queueing, 420_000, sentence.to_owned())]);
}

#[test]
fn the_text_has_a_heading_an_example_and_a_command_that_selects_the_example() {
    let mut trace = sleeping_handler();
    trace.target(VICTIM);
    let report = trace.report(&Filter::default());
    assert_eq!(
        text::heading(&report),
        "1.00 s of shop: 105 requests to victim :80, p50 99.8 µs, p99 100 ms"
    );
    let source = Source { input: Path::new("-x y"), buildid_dir: None };
    assert_eq!(
        next_command::words(&next_command::for_example(&report.findings[0].example, source)),
        " requests -t 1 --time 0.25,0.26 --worst 2 '-i=-x y'"
    );
}

#[test]
fn quick_requests_with_a_few_hiccups_are_healthy() {
    let mut trace = Trace::of_a_second([VICTIM, IDLE]);
    trace.serve_quickly(1000..300_000, 100);
    for (time_us, id) in [(400_000, 1), (500_000, 2)] {
        trace.start(time_us..time_us, VICTIM, id, "GET /fast");
        trace.answer(time_us + 19_000, VICTIM, id);
    }
    assert_eq!(trace.findings(&Filter::default()), []);
}

#[test]
fn short_losses_are_a_finding_once_they_recur() {
    for (count, expected) in [(19, None), (20, Some((Kind::Code, 20 * 3000)))] {
        let mut trace = Trace::of_a_second([VICTIM, IDLE]);
        for (time_us, id) in (1000..).step_by(5000).zip(1..=count) {
            trace.start(time_us..time_us, VICTIM, id, "GET /nap");
            trace.pause(time_us + 10..time_us + 3010, SLEEP);
            trace.answer(time_us + 3100, VICTIM, id);
        }
        let found = trace.findings(&Filter::default());
        assert_eq!(found.first().map(|&(kind, lost_us, _)| (kind, lost_us)), expected);
    }
}

#[test]
fn a_caller_and_its_server_lose_the_same_time_once() {
    let mut trace = Trace::of_a_second([VICTIM, HOLDER]);
    trace.start(1000..1000, VICTIM, 1, "GET /orders");
    trace.start(1100..1100, VICTIM, CALLS, "select ?");
    trace.pause(1105..201_200, kind::POLL);
    trace.start(1200..1200, HOLDER, 2, "select ?").key = CALLS.into();
    trace.answer(201_200, HOLDER, 2);
    trace.reply(201_200..201_220, VICTIM, CALLS);
    trace.answer(201_300, VICTIM, 1);
    let sentence = "select ? to holder :5432 ran for 200 ms".to_owned();
    assert_eq!(trace.findings(&Filter::default()), [(Kind::Code, 200_000, sentence)]);
}

#[test]
fn a_lock_leads_to_what_its_holder_was_doing() {
    let mut trace = Trace::of_a_second([VICTIM, HOLDER]);
    trace.block(1, 2000..152_000, SLEEP, Context::Timer);
    trace.block(0, 1000..153_000, MUTEX, Context::Task);
    let sentence = "holder/3 slept for 150 ms, and held up victim/1 (real-time 20), which was blocked on a futex for 152 ms";
    assert_eq!(trace.findings(&Filter::default()), [(Kind::Lock, 152_000, sentence.to_owned())]);
}

#[test]
fn a_thread_that_waits_for_work_is_no_finding() {
    let mut trace = Trace::of_a_second([VICTIM, HOLDER]);
    trace.block(0, 1000..900_000, CONDITION, Context::Task);
    assert_eq!(trace.findings(&victim()), []);
}

/// The victim and the hog take turns on one CPU, and the hog has three times as much of it.
fn contest() -> Trace {
    let mut trace = Trace::of_a_second([VICTIM, IDLE]);
    for time_us in (100_000..900_000).step_by(40_000) {
        trace.switch(time_us, 0, TaskState::RUNNABLE, HOG);
        let state = if time_us < 860_000 { TaskState::RUNNABLE } else { ASLEEP };
        trace.switch(time_us + 30_000, 0, state, VICTIM);
    }
    trace
}

#[test]
fn the_aggressors_own_waits_are_no_finding() {
    let sentence = "victim/1 (real-time 20) waited 600 ms for CPU 0 behind hog/2 (real-time 10), over 20 delays";
    assert_eq!(contest().findings(&Filter::default()), [(Kind::Cpu, 600_000, sentence.to_owned())]);
}

#[test]
fn only_the_target_and_what_it_starts_can_be_victims() {
    let victims = |trace: &mut Trace, filter: &Filter| {
        Vec::from_iter(trace.report(filter).findings.iter().map(|ranked| ranked.example.thread.tid))
    };
    let mut trace = contest();
    trace.target(HOLDER);
    assert_eq!(victims(&mut trace, &Filter::default()), [0; 0]);
    assert_eq!(victims(&mut trace, &victim()), [VICTIM]);
    let (task, parent) = (TaskId::main_thread(HOG), TaskId::main_thread(HOLDER));
    trace.add(50_000, 1, Body::Change(Change::Fork { task, parent, inherits: true }));
    assert_eq!(victims(&mut trace, &Filter::default()), [HOG]);
}

#[test]
fn ordinary_examples_outvote_a_longest_one_with_a_cause_of_its_own() {
    let mut trace = Trace::of_a_second([VICTIM, IDLE]);
    for (time_us, id) in (1000..).step_by(50_000).zip(1..=8) {
        let (culprit, wait_us) = if id == 1 { (HOLDER, 40_000) } else { (HOG, 30_000) };
        trace.start(time_us..time_us, VICTIM, id, "GET /");
        trace.switch(time_us + 10, 0, TaskState::RUNNABLE, culprit);
        trace.switch(time_us + 10 + wait_us, 0, ASLEEP, VICTIM);
        trace.answer(time_us + 100 + wait_us, VICTIM, id);
    }
    let sentence = "GET / to victim :80 waited 30.0 ms for CPU 0 behind hog/2 (real-time 10); in all, 8 requests lost 250 ms";
    assert_eq!(trace.findings(&victim()), [(Kind::Cpu, 250_000, sentence.to_owned())]);
}

#[test]
fn a_workers_short_waits_between_its_requests_cost_nothing() {
    let mut trace = Trace::of_a_second([VICTIM, IDLE]);
    trace.serve_quickly(1000..900_000, 1);
    for time_us in (1200..900_000).step_by(1000) {
        trace.switch(time_us, 0, TaskState::RUNNABLE, HOG);
        trace.switch(time_us + 600, 0, ASLEEP, VICTIM);
    }
    assert_eq!(trace.findings(&victim()), []);
}

#[test]
fn a_timed_wait_that_nobody_ends_is_a_sleep_and_no_lock() {
    let mut trace = Trace::of_a_second([VICTIM, IDLE]);
    trace.start(1000..1000, VICTIM, 1, "GET /retry");
    trace.block(0, 1100..251_100, CONDITION, Context::Timer);
    trace.answer(251_200, VICTIM, 1);
    let sentence = "GET /retry to victim :80 slept for 250 ms".to_owned();
    assert_eq!(trace.findings(&Filter::default()), [(Kind::Code, 250_000, sentence)]);
}

#[test]
fn an_async_wait_leads_to_a_call_that_has_no_owner_and_lies_within_it() {
    for (call_us, kind) in [(1300, Kind::Dependency), (500, Kind::Unknown)] {
        let mut trace = Trace::of_a_second([VICTIM, IDLE]);
        trace.start(1000..1000, VICTIM, 1, "GET /a");
        trace.start(1100..1100, VICTIM, 2, "GET /a");
        trace.start(call_us..call_us, VICTIM, CALLS, "GET /rates");
        trace.pause(1400..201_000, kind::POLL);
        trace.reply(201_000..201_020, VICTIM, CALLS);
        trace.answer(201_100, VICTIM, 1);
        trace.answer(201_200, VICTIM, 2);
        let (found, _, sentence) = trace.findings(&Filter::default()).remove(0);
        assert_eq!(
            (found, sentence.contains("GET /rates")),
            (kind, kind == Kind::Dependency),
            "{sentence}"
        );
    }
}
