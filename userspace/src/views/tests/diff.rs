//! Tests of what `diff` counts as a change between two recordings.

use perfweave_abi::block::{kind, purpose};

use super::blame::container;
use super::{ASLEEP, HOG, HOLDER, IDLE, Trace, VICTIM};
use crate::analysis::Filter;
use crate::analysis::diff::change::Verdict;
use crate::analysis::diff::{DiffReport, Side};
use crate::analysis::groups::Grouping;
use crate::events::{Context, HitKind, TaskState};
use crate::fuzzing::open;
use crate::views::text::diff as text;

/// Returns a trace in which, every 2 ms, the victim waits behind the hog for a random time that averages `mean_us`, and
/// then runs for 200 µs.
fn load(length_ms: u64, mean_us: u64, seed: u64) -> Trace {
    let mut trace = Trace { end_us: 1000 * length_ms + 1000, ..Trace::starting_with([HOG, IDLE]) };
    let mut state = seed;
    for start_us in (1000..1000 * length_ms).step_by(2000) {
        state = state.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(0x1405_7b7e_f767_814f);
        let wait_us = 1 + (state >> 33) % (2 * mean_us);
        trace.wake(start_us, 1, VICTIM, Context::Timer);
        trace.switch(start_us + wait_us, 0, TaskState::RUNNABLE, VICTIM);
        trace.switch(start_us + wait_us + 200, 0, ASLEEP, HOG);
    }
    trace
}

fn compare(traces: [&Trace; 2], grouping: Grouping) -> anyhow::Result<DiffReport> {
    let [before, after] = traces.map(|trace| {
        let file = trace.file();
        Side::read(&open(&file).unwrap().opened(), grouping, &Filter::default())
    });
    DiffReport::new([before?, after?])
}

fn verdicts(report: &DiffReport) -> Vec<Verdict> {
    report.rows.iter().map(|row| row.verdict).collect()
}

#[test]
fn one_load_is_no_change_at_any_two_lengths_and_twice_the_wait_is_one() {
    for (seed, length_ms) in [(1, 300), (2, 500), (3, 1000), (4, 3000)] {
        let before = load(1000, 400, 100 + seed);
        let same = compare([&before, &load(length_ms, 400, seed)], Grouping::Comm).unwrap();
        assert_eq!(verdicts(&same), [Verdict::Same; 2], "{length_ms} ms");
        let worse = compare([&before, &load(length_ms, 800, seed)], Grouping::Comm).unwrap();
        assert_eq!(verdicts(&worse), [Verdict::Changed, Verdict::Same], "{length_ms} ms");
        let waited = &worse.rows[0].changes[0];
        assert!((waited.before - 200e6).abs() < 20e6 && (waited.after - 400e6).abs() < 50e6);
        let lines = text::row(&worse, &worse.rows[0]);
        assert_eq!(
            [&lines[0], lines.last().unwrap()],
            ["victim", "    after: 100% hog (real-time 10 against real-time 20)"]
        );
    }
}

#[test]
fn one_long_wait_is_shown_and_marked_as_uncertain() {
    let (before, mut after) = (load(2000, 5, 1), load(1900, 5, 2));
    after.wake(1_910_000, 1, VICTIM, Context::Timer);
    after.switch(1_970_000, 0, TaskState::RUNNABLE, VICTIM);
    after.switch(1_970_200, 0, ASLEEP, HOG);
    after.end_us = 2_100_000;
    let report = compare([&before, &after], Grouping::Comm).unwrap();
    assert_eq!(verdicts(&report), [Verdict::Uncertain, Verdict::Same]);
    assert!(text::row(&report, &report.rows[0])[1].ends_with(" ms  cannot tell"));
}

#[test]
fn a_pod_is_matched_with_the_one_that_replaced_it() {
    let [before, after] =
        [(800, "7d9c5b6f4d-x2k9p"), (10, "5f6d8c7b9-q7w4z")].map(|(mean_us, end)| {
            let mut trace = load(1000, mean_us, 1);
            trace.join(
                50,
                VICTIM,
                container(mean_us, &format!("/{end}"), &[1], &format!("shop/api-{end}/web")),
            );
            trace.without_priorities()
        });
    let report = compare([&before, &after], Grouping::Cgroup).unwrap();
    assert_eq!(verdicts(&report), [Verdict::Changed, Verdict::Same]);
    assert_eq!(
        text::row(&report, &report.rows[0])[0],
        "shop/api-5f6d8c7b9-q7w4z/web (was shop/api-7d9c5b6f4d-x2k9p/web)"
    );
}

#[test]
fn slower_requests_are_a_change_and_a_file_of_no_length_is_refused() {
    let [before, after] = [100, 1500].map(|length_us| {
        let mut trace = load(500, 10, 1);
        (0..200).for_each(|turn| {
            trace.serve(HOG, 1300 + 2000 * turn..1300 + 2000 * turn + length_us, "")
        });
        trace
    });
    let changes = compare([&before, &after], Grouping::Comm).unwrap().requests.unwrap();
    let changed = changes.iter().filter(|change| change.verdict == Verdict::Changed);
    assert_eq!(
        changed.map(|change| &*change.key).collect::<Vec<_>>(),
        ["p50_ns", "p99_ns", "mean_ns", "mean_ns.running"]
    );
    let refusal = compare([&before, &load(5, 10, 1)], Grouping::Comm).err().unwrap().to_string();
    assert!(
        refusal.contains("too little to compare (5.90 ms of it, and 10.0 ms is the least)"),
        "{refusal}"
    );
}

#[test]
fn the_same_wait_behind_a_neighbour_in_place_of_its_own_threads_is_a_change() {
    let (mut before, after) = (load(1000, 400, 1), load(1000, 400, 1));
    before.rename(50, HOG, "victim");
    before.events.sort_by_key(|event| event.time_ns);
    let report = compare([&before, &after], Grouping::Comm).unwrap();
    let changes = report.rows[0].changes.iter().map(|change| (&*change.key, change.verdict));
    assert_eq!(
        Vec::from_iter(changes),
        [
            ("wait_ns", Verdict::Same),
            ("causes.task.own", Verdict::Changed),
            ("causes.task.neighbour", Verdict::Changed)
        ]
    );
}

/// Returns the verdict on one figure of the requests, and the figure's line of text with its padding removed.
fn request_figure(report: &DiffReport, key: &str) -> (Verdict, String) {
    let change = report.requests.iter().flatten().find(|change| change.key == key).expect(key);
    (change.verdict, Vec::from_iter(text::change(change, "").split_whitespace()).join(" "))
}

#[test]
fn a_percentile_of_too_few_requests_is_never_called_the_same() {
    let served = |requests: u64, slowest_us: u64| {
        let mut trace = load(500, 10, 1);
        for turn in 0..requests {
            let length_us = if turn == 7 { slowest_us } else { 290 };
            trace.serve(HOG, 1300 + 2000 * turn..1300 + 2000 * turn + length_us, "");
        }
        trace
    };
    let p99 = |requests, slowest_us| {
        let traces = [&served(requests, 293), &served(requests, slowest_us)];
        request_figure(&compare(traces, Grouping::Comm).unwrap(), "p99_ns")
    };
    assert_eq!(p99(40, 1320), (Verdict::Uncertain, "p99 293 µs 1.32 ms cannot tell".to_owned()));
    assert_eq!([p99(40, 293).0, p99(240, 293).0], [Verdict::Uncertain, Verdict::Same]);
}

#[test]
fn a_server_that_froze_has_stuck_requests_and_stalls_more() {
    let served = |freezes: bool, ending: Option<HitKind>| {
        let mut trace = Trace { end_us: 1_000_000, ..Trace::of_two() };
        for start_us in (1000..if freezes { 200_000 } else { 998_000 }).step_by(1000) {
            let lock = kind::FUTEX | purpose::RESOURCE;
            trace.block(0, start_us + 100..start_us + 200, lock, Context::Task);
            trace.serve(VICTIM, start_us..start_us + 400, "");
        }
        if freezes {
            for (cpu, tid) in [(0, VICTIM), (1, HOLDER)] {
                trace.hit(200_000, tid, HitKind::Entry, "");
                trace.switch(200_100, cpu, ASLEEP, IDLE).block_class.0 =
                    kind::POLL | purpose::EVENT;
                ending.into_iter().for_each(|kind| trace.hit(999_000, tid, kind, ""));
            }
        }
        trace
    };
    let [report, timed_out] = [None, Some(HitKind::Error)].map(|ending| {
        compare([&served(false, None), &served(true, ending)], Grouping::Comm).unwrap()
    });
    let stuck = (Verdict::Changed, "got stuck 0 2 +2".to_owned());
    assert_eq!(
        [&report, &timed_out].map(|report| request_figure(report, "stuck")),
        [stuck.clone(), stuck]
    );
    assert_eq!(request_figure(&report, "p99_ns").0, Verdict::Uncertain);
    let row = report.rows.iter().find(|row| text::row(&report, row)[0] == "victim").unwrap();
    let stalled = row.changes.iter().find(|change| change.key == "stalled_ns").unwrap();
    // Before, the victim stalls for a tenth of each second. After, it also stalls for all of the last eight tenths.
    assert_eq!([stalled.before, stalled.after].map(|ns| (ns / 1e7).round()), [10.0, 82.0]);
}
