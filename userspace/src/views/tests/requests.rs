//! Requests, whose hits go through the recorder's pipeline.

use perfweave_abi::block::kind;

use super::{HOG, HOLDER, Trace, US, VICTIM, outline};
use crate::analysis::Filter;
use crate::analysis::requests::RequestReport;
use crate::events::perf_data::record::TaskId;
use crate::events::{Body, Context, HitKind, RequestHit, TaskState};
use crate::fuzzing::{no_symbols, open};
use crate::timeline::replay::Replay;
use crate::views::json::requests as json;
use crate::views::text::delay::{Style, lines};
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

    fn requests(&self, filter: &Filter) -> RequestReport {
        let file = self.file();
        RequestReport::new(&Replay::new(&open(&file).unwrap()), filter, 2, &mut no_symbols())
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
    // They all lie in one run.
    (0..197).for_each(|index| trace.serve(VICTIM, 30_000 + 100 * index..30_050 + 100 * index, ""));
    trace.serve(HOLDER, 17_000..17_050, "restock");

    let report = trace.requests(&Filter::default());
    assert_eq!(
        text::summary(&report),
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
            "  0.01 ms  1 smaller part",
        ]
    );
    let count = |filter| trace.requests(&filter).durations.count;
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
        text::summary(&report)[2..],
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
    assert_eq!(report.all.total_ns(), 500 * US);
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
    let rows =
        crate::views::export::parquet::rows(&Replay::new(&open(&file).unwrap()), &super::victim());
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
