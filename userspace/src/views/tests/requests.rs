//! Tests of the reports on requests. The uprobe hits that mark the requests go through the recorder's pipeline.

use std::collections::BTreeMap;

use perfweave_abi::block::kind;

use super::{HOG, HOLDER, Trace, US, VICTIM, outline};
use crate::analysis::Filter;
use crate::analysis::profiles::ProfileKind;
use crate::analysis::profiles::wall::WallProfiler;
use crate::analysis::requests::RequestReport;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::{Fact, RequestActivation, RequestEnd, RequestStart};
use crate::events::{
    Body, Change, Context, Ending, HitKind, NO_REQUEST, RequestHit, RequestId, TaskState,
};
use crate::fuzzing::{no_symbols, open};
use crate::testing::{mapping, sample};
use crate::text::for_json;
use crate::timeline::CauseName;
use crate::timeline::replay::Replay;
use crate::views::export::parquet;
use crate::views::json::requests as json;
use crate::views::text::delay_tree::{Style, lines};
use crate::views::text::requests as text;

impl Trace {
    pub(super) fn hit(&mut self, time_us: u64, tid: u32, kind: HitKind, label: &str) {
        let (task, label) = (TaskId::main_thread(tid), label.as_bytes().into());
        self.add(time_us, 0, Body::RequestHit(RequestHit { task, kind, stack_pointer: 0, label }));
        self.events.sort_by_key(|event| event.time_ns);
    }

    pub(super) fn serve(&mut self, tid: u32, span_us: std::ops::Range<u64>, label: &str) {
        self.hit(span_us.start, tid, HitKind::Entry, label);
        self.hit(span_us.end, tid, HitKind::Return, "");
    }

    /// Adds a fact about a request that no uprobe marked.
    fn note(&mut self, time_us: u64, fact: Fact) {
        self.fact(time_us, fact);
        self.events.sort_by_key(|event| event.time_ns);
    }

    fn begin(&mut self, time_us: u64, tid: u32, [id, parent_id]: [RequestId; 2], label: &str) {
        let label = label.as_bytes().into();
        self.note(
            time_us,
            Fact::RequestStart(RequestStart { label, pid: tid, tid, elapsed_ns: 0, id, parent_id }),
        );
    }

    fn activate(&mut self, time_us: u64, tid: u32, id: RequestId) {
        self.note(time_us, Fact::Activation(RequestActivation { pid: tid, tid, id }));
    }

    fn end(&mut self, time_us: u64, tid: u32, id: RequestId) {
        self.note(
            time_us,
            Fact::RequestEnd(RequestEnd {
                pid: tid,
                tid,
                ending: Ending::Finished,
                id,
                duration_ns: 0,
            }),
        );
    }

    /// Returns the time that the Parquet export's rows have for each label and state.
    fn labelled_rows_us(&self) -> BTreeMap<(String, &'static str), u64> {
        let mut sums_ns = BTreeMap::new();
        for (_, row, label) in
            parquet::rows(&Replay::new(&open(&self.file()).unwrap()), &Filter::default())
        {
            label.inspect(|label| {
                *sums_ns.entry((for_json(label), row.state.name())).or_default() += row.ns
            });
        }
        sums_ns.into_iter().map(|(key, ns): (_, u64)| (key, ns / US)).collect()
    }

    pub(super) fn requests(&self, filter: &Filter) -> RequestReport {
        let file = self.file();
        RequestReport::new(
            &Replay::new(&open(&file).unwrap()),
            filter,
            Default::default(),
            2,
            &mut no_symbols(),
        )
        .unwrap()
    }
}

#[test]
fn the_slowest_hundredth_is_set_beside_the_middle_half_and_every_part_adds_up() {
    let mut trace = Trace::of_two();
    trace.block(0, 10_100..18_090, kind::FUTEX, Context::Task);
    trace.switch(20_500, 0, TaskState::RUNNABLE, HOG);
    trace.switch(21_500, 0, TaskState::RUNNABLE, VICTIM);
    trace.serve(VICTIM, 10_000..18_200, "pay\n  now");
    trace.serve(VICTIM, 20_000..21_800, "browse");
    // These short requests all lie within one run of the victim.
    (0..197).for_each(|index| trace.serve(VICTIM, 30_000 + 100 * index..30_050 + 100 * index, ""));
    trace.serve(HOLDER, 17_000..17_050, "restock");

    let report = trace.requests(&Filter::default());
    assert_eq!(
        text::summary(&report, false),
        [
            "200 requests: p50 49.9 µs, p99 49.9 µs, max 8.20 ms",
            "The slowest 1% took 5.00 ms on average: 80% blocked on other tasks, 10% waiting for a CPU and 10% running.",
            "The middle half took 50.0 µs on average: 100% running."
        ]
    );
    let json = serde_json::to_value(json::report(
        &report,
        &Default::default(),
        None,
        Vec::new(),
        &Default::default(),
    ))
    .unwrap();
    let causes_us = [("task", 1000), ("idle", 10), ("waker", 7990), ("running", 1000 + 198 * 50)];
    assert_eq!(
        json["causes"],
        serde_json::Value::from_iter(causes_us.map(|(cause, us)| (cause, us * US)))
    );
    assert_eq!(json["slowest"]["blocked"], serde_json::json!({"futex": 7990 * US}));
    assert_eq!(outline(&report.worst[1].parts), "1000 Task hog on 0, 800 Running victim");
    assert_eq!(
        lines(&report.worst[0], Default::default(), Style::default()),
        [
            "victim/1 (real-time 20) took 8.20 ms at 0.010000: pay now",
            "  7.99 ms  blocked on a futex, woken by holder/3",
            "             holder/3 was serving: restock",
            "    7.99 ms  holder/3 ran",
            "  0.20 ms  ran",
        ]
    );
    let count = |filter| trace.requests(&filter).whole.durations.count;
    assert_eq!(count(Filter { tids: vec![HOLDER], ..Filter::default() }), 1);
    assert_eq!(count(Filter { window: 18_100 * US..20_100 * US, ..Filter::default() }), 2);
}

#[test]
fn a_request_is_marked_if_it_overlaps_a_loss_and_is_not_ranked_if_its_end_is_unknown() {
    let mut trace = Trace::of_two();
    trace.lose(0, 1200..1300);
    trace.serve(VICTIM, 1000..1500, "lossy");
    trace.hit(2000, VICTIM, HitKind::Entry, "left");
    trace.hit(99_900, VICTIM, HitKind::Entry, "last");
    let report = trace.requests(&Filter::default());
    assert_eq!(
        text::summary(&report, false)[2..],
        [
            "Not counted: 1 that never returned and 1 that had not ended.",
            "Scheduler events were lost during 1 request, whose time is partly unknown."
        ]
    );
    let heading = |request| lines(request, Default::default(), Style::default()).remove(0);
    assert_eq!(
        Vec::from_iter(report.worst.iter().map(heading)),
        [
            "victim/1 (real-time 20) took 500.0 µs at 0.001000, during a loss of events: lossy",
            "victim/1 (real-time 20) took 100.0 µs at 0.099900, and had not ended: last"
        ]
    );
    assert_eq!(report.whole.all.total_ns(), 500 * US);
}

#[test]
fn parquet_cuts_a_run_at_each_request_however_many_lie_in_it() {
    let mut trace = Trace::of_two();
    trace.block(0, 1100..1890, kind::FUTEX, Context::Task);
    trace.serve(VICTIM, 1000..2000, "pay");
    for (start_us, label) in (3000..).step_by(10).zip(["a", "b"].repeat(3000)) {
        let task = TaskId::main_thread(VICTIM);
        for (time_us, kind) in [(start_us, HitKind::Entry), (start_us + 4, HitKind::Return)] {
            let (stack_pointer, label) = (0, label.as_bytes().into());
            trace.add(
                time_us,
                0,
                Body::RequestHit(RequestHit { task, kind, stack_pointer, label }),
            );
        }
    }
    let file = trace.file();
    let rows = parquet::rows(&Replay::new(&open(&file).unwrap()), &super::victim());
    let total_us = |wanted: Option<&str>| {
        let own = rows.iter().filter(|(.., label)| label.as_deref() == wanted.map(str::as_bytes));
        own.map(|(_, row, _)| row.ns).sum::<u64>() / US
    };
    assert_eq!(
        [Some("pay"), Some("a"), Some("b"), None].map(total_us),
        [1000, 12_000, 12_000, 74_900]
    );
    let mut spans: Vec<_> =
        rows.iter().map(|(_, row, _)| (row.start_ns, row.start_ns + row.ns)).collect();
    spans.sort_unstable();
    assert!(spans.windows(2).all(|pair| pair[0].1 == pair[1].0), "a hole or an overlap");
}

#[test]
fn the_samples_of_a_run_have_equal_weights_however_many_requests_lie_in_it() {
    let (mut trace, task) = (Trace::of_two(), TaskId::main_thread(VICTIM));
    for (id, start_us) in (1..=6000).zip((3000..).step_by(10)) {
        trace.begin(start_us, VICTIM, [id, NO_REQUEST], "");
        trace.end(start_us + 4, VICTIM, id);
    }
    let mapping = mapping(0x1000, 0x10_000, "/server").into();
    trace.add(200, 0, Body::Change(Change::Map { task, mapping, is_wanted: true }));
    trace.events.extend((1..10).map(|step| sample(step * 10_000 * US, task, step << 12, &[])));
    trace.events.sort_by_key(|event| event.time_ns);
    let (file, filter, mut symbols) = (open(&trace.file()).unwrap(), super::victim(), no_symbols());
    let profiler = WallProfiler::new(ProfileKind::Wall, &filter, &mut symbols);
    let profile =
        Replay::new(&file).play_with_samples("", Some(0), profiler).unwrap().into_profile();
    let weights_us = Vec::from_iter(profile.stacks.iter().map(|(_, weight)| weight.amount / US));
    assert_eq!(weights_us, [11_100; 9]);
}

#[test]
fn requests_that_share_a_thread_and_move_to_another_each_get_their_own_time() {
    let mut trace = Trace::of_two();
    trace.block(0, 2100..2890, kind::FUTEX, Context::Task);
    trace.begin(1000, VICTIM, [1, NO_REQUEST], "moves");
    trace.begin(2000, VICTIM, [2, 1], "stays");
    trace.activate(3000, VICTIM, 1);
    trace.activate(3500, HOLDER, 1);
    trace.activate(3600, VICTIM, 2);
    trace.end(3700, VICTIM, 2);
    trace.end(5000, HOLDER, 1);

    let report = trace.requests(&Filter::default());
    assert_eq!(
        lines(&report.worst[0], Default::default(), Style::default())[1..],
        [
            "  1.50 ms  ran",
            "  1.50 ms  holder/3 ran",
            "  1.00 ms  unknown: no thread was seen to work on it, as when it waits inside its program"
        ]
    );
    let stays = &report.worst[1];
    assert_eq!(
        stays.request.as_ref().map(|of| (of.id, of.parent_id, of.activations.len())),
        Some((2, Some(1), 2))
    );
    assert_eq!(stays.parts.iter().map(|part| part.ns).sum::<u64>(), 1700 * US);
    let causes_us = [CauseName::Running, CauseName::Waker, CauseName::Idle, CauseName::Unknown];
    assert_eq!(
        causes_us.map(|cause| report.whole.all.by_cause_ns[cause as usize] / US),
        [3000 + 300, 790, 10, 1000 + 600]
    );
    let rows_us = [
        ("moves", "running", 3000),
        ("stays", "blocked", 790),
        ("stays", "running", 300),
        ("stays", "waiting", 10),
    ];
    assert_eq!(
        trace.labelled_rows_us(),
        rows_us.map(|(label, state, us)| ((label.to_owned(), state), us)).into()
    );
    assert_eq!(
        trace.requests(&Filter { tids: vec![HOLDER], ..Filter::default() }).whole.durations.count,
        1
    );
}

#[test]
fn requests_without_ids_are_told_apart_by_their_threads() {
    let mut trace = Trace::of_two();
    for (time_us, tid) in [(1000, VICTIM), (1100, HOLDER), (2000, VICTIM)] {
        trace.begin(time_us, tid, [NO_REQUEST; 2], "");
    }
    trace.end(2200, HOLDER, NO_REQUEST);
    trace.end(2500, VICTIM, NO_REQUEST);
    let report = trace.requests(&Filter::default());
    let found = report
        .worst
        .iter()
        .flat_map(|delay| &delay.request)
        .map(|of| (of.id, of.duration_ns() / US, of.activations.len()));
    assert_eq!(Vec::from_iter(found), [(2, 1100, 1), (3, 500, 1)]);
    assert_eq!(Vec::from_iter(report.whole.unfinished()), [(Ending::Abandoned, 1)]);
}

#[test]
fn no_running_time_is_invented_for_a_thread_that_the_timeline_has_lost_track_of() {
    let mut trace = Trace::of_two();
    // The victim leaves its CPU unseen, and nothing shows it come back.
    trace.switch_unseen(500..600, HOG);
    for (id, start_us) in (1..=5000).zip((1000..).step_by(10)) {
        let (pid, tid, label) = (VICTIM, VICTIM, b"a"[..].into());
        trace.fact(
            start_us,
            Fact::RequestStart(RequestStart {
                label,
                pid,
                tid,
                elapsed_ns: 0,
                id,
                parent_id: NO_REQUEST,
            }),
        );
        trace.fact(
            start_us + 4,
            Fact::RequestEnd(RequestEnd { pid, tid, ending: Ending::Finished, id, duration_ns: 0 }),
        );
    }
    let all = trace.requests(&Filter::default()).whole.all;
    assert_eq!([all.total_ns(), all.by_cause_ns[CauseName::Unknown as usize]], [20_000 * US; 2]);
    assert!(Vec::from_iter(trace.labelled_rows_us().into_keys()) == [("a".to_owned(), "unknown")]);
}

#[test]
fn the_worst_request_of_a_long_run_is_explained_from_the_part_of_the_file_that_it_lies_in() {
    let mut trace = Trace::of_two();
    let (pid, tid) = (VICTIM, VICTIM);
    for (id, start_us) in (1..=8000).zip((1000..).step_by(10)) {
        let (label, parent_id, ending) = (Default::default(), NO_REQUEST, Ending::Finished);
        trace.fact(
            start_us,
            Fact::RequestStart(RequestStart { label, pid, tid, elapsed_ns: 0, id, parent_id }),
        );
        let end = RequestEnd { pid, tid, ending, id, duration_ns: 0 };
        trace.fact(start_us + if id == 700 { 8 } else { 4 }, Fact::RequestEnd(end));
    }
    let file = open(&trace.file()).unwrap();
    let mut replay = Replay::new(&file);
    (replay.checkpoint_spacing, replay.checkpoints_bytes_limit) = (1000, usize::MAX);
    let report =
        RequestReport::new(&replay, &Filter::default(), Default::default(), 1, &mut no_symbols())
            .unwrap();
    assert_eq!(outline(&report.worst[0].parts), "8 Running victim");
}
