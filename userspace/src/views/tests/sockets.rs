//! Tests of the reports on requests that came over sockets. The victim is the server's thread, and the holder a second
//! server's.

use std::sync::Arc;

use perfweave_abi::block::{kind, purpose};
use proptest::prelude::*;

use super::{ASLEEP, HOG, HOLDER, IDLE, Trace, US, VICTIM, outline};
use crate::analysis::Filter;
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::findings::{Finding, Kind};
use crate::analysis::requests::{Choice, RequestReport};
use crate::events::perfweave_events::{Fact, TurnEnd, TurnProgress, TurnStart};
use crate::events::{
    BlockClass, Body, Context, NO_REQUEST, RequestId, TaskState, TurnEnding, TurnKind,
};
use crate::fuzzing::{no_symbols, open};
use crate::timeline::CauseName;
use crate::timeline::replay::Replay;
use crate::views::text::{findings, requests as text};

const SERVER: &str = "192.0.2.1:80";
const DATABASE: &str = "192.0.2.2:5432";
/// The ids from this one on are those of calls.
pub(super) const CALLS: RequestId = 1000;

fn kind_of(id: RequestId) -> TurnKind {
    if id >= CALLS { TurnKind::Call } else { TurnKind::Request }
}

impl Trace {
    /// The thread reads a request that arrived at the span's start, or writes a call. A turn's key is its id.
    pub(super) fn start(
        &mut self,
        span_us: std::ops::Range<u64>,
        tid: u32,
        id: RequestId,
        label: &str,
    ) -> &mut TurnStart {
        let (address, ns) = (
            if id >= CALLS || tid == HOLDER { DATABASE } else { SERVER },
            (span_us.end - span_us.start) * US,
        );
        let (pid, address, label) = (tid, address.as_bytes().into(), label.as_bytes().into());
        let start = TurnStart {
            address,
            label,
            pid,
            tid,
            id,
            socket: id,
            kind: kind_of(id),
            is_unread: false,
            elapsed_ns: ns,
            queued_ns: ns,
            key: id.into(),
            may_be_one_way: false,
        };
        let Body::Fact(Fact::TurnStart(start)) =
            self.add(span_us.end, 0, Body::Fact(Fact::TurnStart(Arc::new(start))))
        else {
            unreachable!()
        };
        Arc::make_mut(start)
    }

    /// The thread writes the reply to a request, or reads the reply to a call that arrived at the span's start.
    pub(super) fn reply(&mut self, span_us: std::ops::Range<u64>, tid: u32, id: RequestId) {
        let (kind, unread_ns) = (kind_of(id), (span_us.end - span_us.start) * US);
        let io = TurnProgress {
            label: Arc::default(),
            pid: tid,
            tid,
            id,
            kind,
            is_write: id < CALLS,
            unread_ns,
        };
        self.fact(span_us.end, Fact::TurnProgress(io));
    }

    /// The thread reads a request that has been announced as unread.
    pub(super) fn read_queued(&mut self, time_us: u64, tid: u32, id: RequestId) {
        let (label, kind) = (Arc::default(), TurnKind::Request);
        let io = TurnProgress { label, pid: tid, tid, id, kind, is_write: false, unread_ns: 0 };
        self.fact(time_us, Fact::TurnProgress(io));
    }

    pub(super) fn answer(&mut self, time_us: u64, tid: u32, id: RequestId) {
        self.reply(time_us..time_us, tid, id);
    }

    /// The victim blocks on CPU 0 for the span, and runs again 10 µs later.
    pub(super) fn pause(&mut self, span_us: std::ops::Range<u64>, class: u8) {
        self.switch(span_us.start, 0, ASLEEP, IDLE).block_class = BlockClass(class);
        self.wake(
            span_us.end,
            0,
            VICTIM,
            if class & kind::MASK == kind::TIMER { Context::Timer } else { Context::SoftIrq },
        );
        self.switch(span_us.end + 10, 0, TaskState::RUNNABLE, VICTIM);
    }

    pub(super) fn served(&mut self) -> RequestReport {
        self.events.sort_by_key(|event| event.time_ns);
        let file = self.file();
        let file = open(&file).unwrap();
        let mut replay = Replay::new(&file);
        replay.follows_sockets = true;
        RequestReport::new(&replay, &Filter::default(), Choice::All, 99, &mut no_symbols()).unwrap()
    }
}

pub(super) fn request(report: &RequestReport, id: RequestId) -> &ExplainedDelay {
    report.worst.iter().find(|delay| delay.request.as_ref().unwrap().id == id).unwrap()
}

pub(super) fn parts(report: &RequestReport, id: RequestId) -> String {
    outline(&request(report, id).parts)
}

#[test]
fn a_handler_that_sleeps_in_the_loop_is_the_cause_for_all_that_queued_behind_it() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.start(900..1000, VICTIM, 1, "GET /slow");
    trace.pause(1100..6090, kind::TIMER | purpose::IDLE);
    trace.answer(6200, VICTIM, 1);
    for (id, arrival_us, read_us) in [(2, 2000, 6300), (3, 3000, 6500)] {
        trace.start(arrival_us..read_us, VICTIM, id, "GET /fast");
        trace.answer(read_us + 100, VICTIM, id);
    }
    let report = trace.served();
    assert_eq!(
        parts(&report, 1),
        "4990 Sleep, 200 Running victim, 100 Queued (100 Running victim), 10 Idle on 0"
    );
    assert_eq!(
        parts(&report, 2),
        "4300 Queued (4090 Sleep, 200 Running victim, 10 Idle on 0), 100 Running victim"
    );
    let finding = Finding::of_delay(request(&report, 2));
    assert_eq!(finding.kind, Kind::Queueing);
    assert_eq!(
        findings::summary(&finding),
        "GET /slow to victim :80 slept for 4.09 ms, and 1 other request (GET /fast) queued behind it for 4.40 ms"
    );
    assert!(!findings::summary(&finding.without_labels()).contains("GET"));
    assert_eq!(
        text::summary(&report, true).last().unwrap(),
        "2 requests to victim 192.0.2.1:80 were queued behind GET /slow, which had their thread for up to 5.20 ms. They lost 7.40 ms."
    );
}

#[test]
fn a_request_that_waits_for_its_workers_cpu_names_who_had_it() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
    trace.switch(5000, 0, TaskState::RUNNABLE, VICTIM);
    trace.start(2000..5100, VICTIM, 1, "");
    trace.answer(5200, VICTIM, 1);
    assert_eq!(
        parts(&trace.served(), 1),
        "3100 Queued (3000 Task hog on 0, 100 Running victim), 100 Running victim"
    );
}

#[test]
fn requests_that_interleave_get_their_own_time_and_a_doubt_is_unknown() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    (1..=3).for_each(|id| {
        _ = trace.start(u64::from(id) * 100 + 900..u64::from(id) * 100 + 900, VICTIM, id, "")
    });
    [(1500, 1), (3500, 2), (3600, 3)]
        .into_iter()
        .for_each(|(time_us, id)| trace.answer(time_us, VICTIM, id));
    let report = trace.served();
    assert_eq!(
        parts(&report, 1),
        "300 Unknown (300 Running victim), 100 Running victim, 100 Queued (100 Running victim)"
    );
    assert_eq!(parts(&report, 2), "2100 Running victim, 300 Queued (300 Running victim)");
    assert_eq!(
        parts(&report, 3),
        "2000 Queued (2000 Running victim), 300 Unknown (300 Running victim), 100 Running victim"
    );
}

#[test]
fn work_on_a_stream_is_not_given_to_the_request_beside_it() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.start(1000..1000, VICTIM, 1, "");
    let io = TurnProgress {
        label: Arc::default(),
        pid: VICTIM,
        tid: VICTIM,
        id: NO_REQUEST,
        kind: TurnKind::Request,
        is_write: false,
        unread_ns: 0,
    };
    trace.fact(1100, Fact::TurnProgress(io));
    trace.answer(6100, VICTIM, 1);
    assert_eq!(parts(&trace.served(), 1), "5000 Unknown (5000 Running victim), 100 Running victim");
}

#[test]
fn calls_are_counted_by_peer_and_label_and_lead_to_the_peers_request() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.start(1000..1000, VICTIM, 1, "GET /orders");
    for index in 0..12 {
        let (id, time_us, ns) =
            (CALLS + index, 1100 + 500 * u64::from(index), if index == 7 { 400 } else { 300 });
        trace.start(time_us..time_us, VICTIM, id, "select ?");
        trace.pause(time_us + 5..time_us + ns, kind::POLL);
        trace.reply(time_us + ns..time_us + ns + 20, VICTIM, id);
        trace.start(time_us + 10..time_us + 10, HOLDER, 10 + index, "select ?").key = id.into();
        trace.answer(time_us + ns, HOLDER, 10 + index);
    }
    trace.answer(7100, VICTIM, 1);
    let report = trace.served();
    let caller = request(&report, 1);
    assert_eq!(parts(&report, 1), "3700 Call, 2280 Running victim, 120 Idle on 0");
    let [group] = caller.request.as_ref().unwrap().calls() else { panic!() };
    assert_eq!(
        (&group.peer[..], group.count, group.total_ns / US),
        (DATABASE.as_bytes(), 12, 3940)
    );
    assert_eq!(Finding::of_delay(caller).kind, Kind::RepeatedCalls);
    let callee = caller.callee(0).unwrap();
    assert_eq!(callee.request.as_ref().map(|of| (of.id, of.parent_id)), Some((17, Some(1))));
    assert_eq!(outline(&callee.parts), "390 Running holder");
}

#[test]
fn a_call_has_no_owner_if_its_thread_has_two_requests_to_work_on() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.start(1000..1000, VICTIM, 1, "");
    trace.start(1100..1100, VICTIM, 2, "");
    trace.start(1200..1200, VICTIM, CALLS, "");
    trace.reply(2000..2000, VICTIM, CALLS);
    [1, 2].into_iter().for_each(|id| trace.answer(2100 + u64::from(id), VICTIM, id));
    let report = trace.served();
    assert!(report.worst.iter().all(|delay| delay.request.as_ref().unwrap().calls().is_empty()));
    assert_eq!(
        text::summary(&report, true).last().unwrap(),
        "No request is known for 1 call to 192.0.2.2:5432: 800 µs in all, the longest 800 µs."
    );
}

#[test]
fn time_after_the_last_write_is_the_requests_only_if_another_write_follows() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.start(1000..1000, VICTIM, 1, "");
    trace.answer(1100, VICTIM, 1);
    trace.pause(1200..3190, kind::SOCKET | purpose::RESOURCE);
    trace.answer(3300, VICTIM, 1);
    trace.pause(3400..8000, kind::POLL);
    let end = TurnEnd {
        id: 1,
        kind: TurnKind::Request,
        ending: TurnEnding::Answered,
        duration_ns: 2300 * US,
        request_bytes: 1,
        reply_bytes: 1,
    };
    trace.fact(9000, Fact::TurnEnd(end));
    let report = trace.served();
    assert_eq!(parts(&report, 1), "1990 Io, 300 Running victim, 10 Idle on 0");
    assert_eq!(report.whole.all.by_cause_ns[CauseName::Io as usize], 1990 * US);
}

#[test]
fn a_marked_request_gains_the_queueing_of_its_socket() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.start(1000..4770, VICTIM, 1, "");
    trace.serve(VICTIM, 4800..4900, "");
    trace.serve(VICTIM, 5000..5050, "");
    let worst = trace.requests(&Filter::default()).worst;
    let figures = worst
        .iter()
        .map(|delay| (delay.duration_ns() / US, delay.request.as_ref().unwrap().queued_ns / US));
    assert_eq!(Vec::from_iter(figures), [(100, 3770), (50, 0)]);
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn whatever_the_threads_do_each_requests_parts_add_up_and_agree_with_the_totals(
        steps in prop::collection::vec((0..7_u8, any::<bool>(), 0..6_usize, 0..300_u64), 1..90),
    ) {
        let mut trace = Trace::starting_with([VICTIM, HOG]);
        // Each process begins with a request, since the past of one that is no server yet is not kept.
        let mut requests = Vec::from([VICTIM, HOG].map(|tid| trace.start(200..200, tid, 100 + tid, "").id));
        let mut calls = Vec::new();
        for (index, (step, is_victim, choice, ago_us)) in (1..).zip(steps) {
            let (now_us, tid) = (400 + 100 * u64::from(index), if is_victim { VICTIM } else { HOG });
            let chosen = |ids: &[RequestId]| ids.iter().rev().nth(choice).or(ids.last()).copied();
            match step {
                0 | 1 => requests.push(trace.start(now_us - ago_us..now_us, tid, index, "").id),
                2 => calls.push(trace.start(now_us..now_us, tid, CALLS + index, "").id),
                3 => chosen(&calls).into_iter().for_each(|id| trace.reply(now_us - ago_us..now_us, tid, id)),
                4 | 5 => chosen(&requests).into_iter().for_each(|id| trace.answer(now_us, tid, id)),
                _ => trace.pause(now_us..now_us + 50, if is_victim { kind::POLL } else { kind::TIMER }),
            }
        }
        let report = trace.served();
        prop_assert_eq!(report.worst.len(), requests.len());
        let mut by_cause_ns = [0; CauseName::COUNT];
        for delay in &report.worst {
            prop_assert_eq!(delay.parts.iter().map(|part| part.ns).sum::<u64>(), delay.duration_ns());
            delay.parts.iter().filter(|_| delay.cut.is_none()).for_each(|part| by_cause_ns[part.cause as usize] += part.ns);
        }
        prop_assert_eq!(by_cause_ns, report.whole.all.by_cause_ns);
    }
}
