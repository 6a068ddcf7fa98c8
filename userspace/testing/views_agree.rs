//! Tests that every command gives the same figures for the same time, however the file is read.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;

use perfweave_abi::block::kind;
use proptest::prelude::{any, prop, proptest};
use proptest::test_runner::Config;

use crate::analysis::Filter;
use crate::analysis::blame::{Blame, Counted};
use crate::analysis::explain::{Blocks, Explanation, Query};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{LatencyReport, Row};
use crate::analysis::requests::RequestReport;
use crate::events::perf_data::writer::{Style, Writer};
use crate::events::perfweave_events::{End, Fact};
use crate::events::{
    BlockClass, Body, Context, EnqueueKind, Event, HitKind, RequestHit, TaskState,
};
use crate::fuzzing::{in_memory, no_symbols, open, repaired};
use crate::live::top;
use crate::live::watch::blame_metrics::BlameMetrics;
use crate::live::watch::wait_metrics::WaitMetrics;
use crate::recording::read::SavedFile;
use crate::testing::{export_options, page_data, recording_of, seeded};
use crate::timeline::replay::Replay;
use crate::timeline::simulation::{ACTIONS, CPUS, STEP_NS, Scheduler, THREADS};
use crate::timeline::{CauseName, Model};
use crate::views::export::Format;
use crate::views::{export, json};

type CausesNs = BTreeMap<CauseName, u64>;

/// Returns the events of a simulation, and the time at which it ends. A wake-up takes `waking_ns` to reach a run queue.
fn simulate(
    steps: impl IntoIterator<Item = (u8, usize, u32, u64)>,
    waking_ns: u64,
) -> (Vec<Event>, u64) {
    let mut scheduler = Scheduler::default();
    scheduler.show_idle_cpus();
    steps.into_iter().for_each(|step| scheduler.step(step));
    let mut queued_ns = HashMap::new();
    for Event { time_ns, cpu, body } in &mut scheduler.events {
        // In a file, a time of zero means no time. The offset also keeps the events of different CPUs at different
        // times.
        *time_ns += 1 + u64::from(*cpu);
        match body {
            Body::Enqueue(enqueue) if enqueue.kind == EnqueueKind::Waking => {
                queued_ns.insert(enqueue.tid, *time_ns + waking_ns);
            }
            Body::Switch(switch) => {
                switch.kernel_wait_ns =
                    queued_ns.remove(&switch.next_tid).map(|ns| time_ns.saturating_sub(ns));
                let is_preempted = switch.prev_state == TaskState::RUNNABLE && switch.prev.tid != 0;
                queued_ns.extend(is_preempted.then_some((switch.prev.tid, *time_ns)));
            }
            _ => {}
        }
    }
    scheduler.events.sort_by_key(|event| event.time_ns);
    (scheduler.events, (scheduler.truth.len() as u64 + 1) * STEP_NS)
}

fn rows(file: &SavedFile, grouping: Grouping, filter: &Filter) -> Vec<Row> {
    LatencyReport::read(&file.opened(), grouping, filter, false).unwrap().rows
}

/// Returns each thread's time in each state, and its number of waits.
fn figures(file: &File) -> Vec<(u32, [u64; 5])> {
    let rows = rows(&open(file).unwrap(), Grouping::Thread, &Filter::default());
    rows.iter()
        .map(|row| {
            (
                row.thread.tid,
                [row.run_ns, row.wait_ns, row.blocked_ns, row.unknown_ns, row.waits.count],
            )
        })
        .collect()
}

fn sum<K: Ord>(parts: impl IntoIterator<Item = (K, u64)>) -> BTreeMap<K, u64> {
    let mut sums = BTreeMap::new();
    parts
        .into_iter()
        .filter(|&(_, ns)| ns > 0)
        .for_each(|(cause, ns)| *sums.entry(cause).or_default() += ns);
    sums
}

fn causes(rows: &[Row]) -> CausesNs {
    sum(rows.iter().flat_map(Row::by_cause_ns))
}

fn exported(file: &SavedFile, format: Format, filter: &Filter) -> String {
    let mut out = Vec::new();
    export::write(&export_options(file, format, filter), &mut no_symbols(), &mut out).unwrap();
    String::from_utf8(out).unwrap()
}

/// Returns a file with the same records as `file`, newest first and without round markers.
fn reversed(file: &SavedFile) -> File {
    let (output, contents) = (in_memory(&[]), file.index.contents.clone());
    let mut writer = Writer::start(
        output.try_clone().unwrap(),
        Style::default(),
        &contents.events,
        contents.features,
    )
    .unwrap();
    for same_time in file.sorted_records().chunk_by(|a, b| a.0 == b.0).rev() {
        same_time.iter().for_each(|(_, record)| writer.records().extend(record));
    }
    writer.flush(false, &());
    writer.finish(|()| Default::default()).unwrap();
    output
}

fn steps(is_lossy: bool) -> impl proptest::strategy::Strategy<Value = Vec<(u8, usize, u32, u64)>> {
    let lost_steps = prop::sample::select([vec![0; 60], vec![3; is_lossy.into()]].concat());
    prop::collection::vec((0..ACTIONS, 0..CPUS, 1..=THREADS, lost_steps), 20..150)
}

proptest! {
    #![proptest_config(Config { cases: 32, ..seeded() })]

    #[test]
    fn latency_and_the_exports_agree_for_any_filter(
        steps in steps(true),
        waking_ns in 0..STEP_NS / 2,
        (start_ns, length_ns) in (0..20 * STEP_NS, 1..60 * STEP_NS),
        tids in prop::collection::vec(1..=THREADS, 0..3),
        has_one_cpu in any::<bool>(),
    ) {
        let (events, end_ns) = simulate(steps, waking_ns);
        let memory = recording_of(&events, end_ns);
        let file = open(&memory).unwrap();
        let cpus = has_one_cpu.then(|| "1".parse().unwrap());
        let filter = Filter { tids, cpus, window: start_ns..start_ns + length_ns, ..Filter::default() };
        let threads = rows(&file, Grouping::Thread, &filter);
        let wait_ns: u64 = threads.iter().map(|row| row.wait_ns).sum();
        assert_eq!(causes(&threads).values().sum::<u64>(), wait_ns);
        for grouping in [Grouping::Process, Grouping::Cgroup, Grouping::Cpu] {
            assert_eq!(causes(&rows(&file, grouping, &filter)), causes(&threads));
        }

        let folded = exported(&file, Format::Folded, &filter);
        let widths = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        assert_eq!(widths.sum::<u64>(), wait_ns);

        let data = page_data(&exported(&file, Format::Html, &filter));
        let stalled_ns: u64 = threads.iter().map(|row| row.stalled_ns).sum();
        let of_waits = causes(&threads).into_iter().map(|(cause, ns)| (cause.as_str(), ns));
        let lost = Vec::from_iter(of_waits.chain((stalled_ns > 0).then_some(("stall", stalled_ns))));
        assert_eq!(data["threads"]["causes"], serde_json::json!(lost));
        let waits = data["heat"].as_array().unwrap().iter().filter(|heat| heat["kind"] == "wait");
        let cells = Vec::from_iter(waits.flat_map(|heat| heat["cells"].as_array().unwrap()));
        let [rows, counts] = [1, 2].map(|at| Vec::from_iter(cells.iter().map(|cell| cell[at].as_u64().unwrap())));
        assert_eq!(counts.iter().sum::<u64>(), threads.iter().map(|row| row.waits.count).sum::<u64>());
        // Row 0 of the heat map ends at 1 µs, and four rows make a power of ten.
        let max_ns = threads.iter().map(|row| row.waits.max_ns).max().unwrap_or(0);
        assert_eq!(rows.into_iter().max().unwrap_or(0), (4.0 * (max_ns as f64 / 1e3).log10() + 1.0) as u64);
    }

    #[test]
    fn latency_blame_and_parquet_agree_for_any_filter(
        steps in steps(true),
        waking_ns in 0..STEP_NS / 2,
        (start_ns, length_ns) in (0..20 * STEP_NS, 1..60 * STEP_NS),
        tids in prop::collection::vec(1..=THREADS, 0..3),
        has_one_cpu in any::<bool>(),
        totals_limit in prop::sample::select(vec![2, 100_000]),
    ) {
        let (events, end_ns) = simulate(steps, waking_ns);
        let memory = recording_of(&events, end_ns);
        let file = open(&memory).unwrap();
        let cpus = has_one_cpu.then(|| "1".parse().unwrap());
        let filter = Filter { tids, cpus, window: start_ns..start_ns + length_ns, ..Filter::default() };
        let threads = rows(&file, Grouping::Thread, &filter);
        let by_tid = |ns: &dyn Fn(&Row) -> u64| sum(threads.iter().map(|row| (row.thread.tid, ns(row))));
        for (counted, expected) in [
            (Counted::Waits, by_tid(&|row| row.wait_ns)),
            (Counted::WaitsAndStalls, by_tid(&|row| row.wait_ns + row.stalled_ns)),
            (Counted::WaitsAndBlocks, by_tid(&|row| row.wait_ns + row.blocked_ns)),
        ] {
            let mut blame = Blame::new(Grouping::Thread, filter.clone(), counted);
            blame.totals_limit = totals_limit;
            let victims = Replay::new(&file).play("", blame).unwrap().into_victims();
            assert_eq!(sum(victims.iter().map(|victim| (victim.thread.tid, victim.ns))), expected);
            for victims in [Blame::regroup(&victims, Grouping::Cgroup, Clone::clone), victims] {
                let waits = victims.iter().flat_map(|victim| &victim.edges).filter(|edge| edge.is_wait());
                assert_eq!(sum(waits.map(|edge| (edge.longest.cause.name(), edge.ns))), causes(&threads));
            }
        }

        let segments = export::parquet::rows(&Replay::new(&file), &filter);
        let in_state = |name| sum(segments.iter().filter(|(_, row, _)| row.state.name() == name).map(|(tid, row, _)| (*tid, row.ns)));
        assert_eq!(in_state("running"), by_tid(&|row| row.run_ns));
        assert_eq!(in_state("waiting"), by_tid(&|row| row.wait_ns));
        assert_eq!(in_state("blocked"), by_tid(&|row| row.blocked_ns));
        assert_eq!(in_state("unknown"), by_tid(&|row| row.unknown_ns));
        assert_eq!(sum(segments.iter().map(|(tid, row, _)| (*tid, row.stalled_ns))), by_tid(&|row| row.stalled_ns));
    }

    #[test]
    fn each_period_of_top_is_what_latency_gives_for_that_time(steps in steps(false), interval_ns in STEP_NS..20 * STEP_NS) {
        let (events, end_ns) = simulate(steps, 0);
        let memory = recording_of(&events, end_ns);
        let file = open(&memory).unwrap();
        for output in [top::Output::Screen, top::Output::Json] {
            let periods = top::periods_of(&events, interval_ns, output);
            assert_eq!(periods.len() as u64, events.last().unwrap().time_ns / interval_ns);
            for (window, live) in periods {
                let saved = rows(&file, Grouping::Thread, &Filter { window, ..Filter::default() });
                let saved = saved.iter().map(|row| [row.thread.tid.into(), row.run_ns, row.wait_ns]).collect();
                let [live, saved] = [live, saved].map(|rows| {
                    sum(rows.into_iter().flat_map(|[tid, run_ns, wait_ns]| [((tid, "ran"), run_ns), ((tid, "waited"), wait_ns)]))
                });
                assert_eq!(live, saved);
            }
        }
    }

    #[test]
    fn latency_explain_and_watch_agree(steps in steps(true), waking_ns in 0..50_000_u64) {
        let (mut events, end_ns) = simulate(steps, waking_ns);
        let memory = recording_of(&events, end_ns);
        let file = open(&memory).unwrap();
        let expected = causes(&rows(&file, Grouping::Thread, &Filter::default()));

        let query = Query { filter: Filter::default(), worst: usize::MAX, per_thread: None, blocks: Blocks::None };
        let delays = Explanation::read(&Replay::new(&file), &query, &mut no_symbols()).unwrap().delays;
        let parts = delays.iter().flat_map(|delay| &delay.parts).filter(|part| part.cause != CauseName::Wakeup);
        assert_eq!(sum(parts.map(|part| (part.cause, part.ns))), expected);

        let mut model = Model::new((WaitMetrics::default(), BlameMetrics::default()));
        events.push(Event { time_ns: end_ns, cpu: 0, body: Body::Fact(Fact::End(End { end_ns })) });
        events.iter().for_each(|event| model.push(event));
        let (waits, mut blame) = model.finish();
        let totals = waits.totals;
        blame.settle(end_ns);
        assert_eq!(sum(CauseName::ALL.into_iter().zip(blame.totals.other_ns)), expected);
        assert_eq!(sum(CauseName::OF_WAITS.map(|cause| (cause, totals.by_cause_ns[cause as usize]))), expected);
        assert_eq!(totals.machine.sum_ns, expected.values().sum::<u64>());
    }

    #[test]
    fn explain_gives_latencys_total_for_any_filter(
        steps in steps(true),
        waking_ns in 0..STEP_NS / 2,
        (start_ns, length_ns) in (0..20 * STEP_NS, 1..60 * STEP_NS),
        has_one_cpu in any::<bool>(),
        includes_blocks in any::<bool>(),
    ) {
        let (events, end_ns) = simulate(steps, waking_ns);
        let memory = recording_of(&events, end_ns);
        let file = open(&memory).unwrap();
        let cpus = has_one_cpu.then(|| "1".parse().unwrap());
        let filter = Filter { cpus, window: start_ns..start_ns + length_ns, ..Filter::default() };
        let wait_ns: u64 = rows(&file, Grouping::Thread, &filter).iter().map(|row| row.wait_ns).sum();
        let query = Query { filter, worst: usize::MAX, per_thread: None, blocks: if includes_blocks { Blocks::Stalls } else { Blocks::None } };
        let delays = Explanation::read(&Replay::new(&file), &query, &mut no_symbols()).unwrap().delays;
        assert_eq!(delays.iter().map(|delay| delay.wait_ns).sum::<u64>(), wait_ns);
    }

    #[test]
    fn a_file_reads_the_same_in_one_pass_out_of_order_and_repaired(steps in steps(true)) {
        let (events, end_ns) = simulate(steps, 1000);
        let memory = recording_of(&events, end_ns);
        let file = open(&memory).unwrap();
        assert_eq!(figures(&reversed(&file)), figures(&memory));
        assert_eq!(figures(&repaired(&file, &[])), figures(&memory));
    }
}

#[test]
fn a_file_too_far_out_of_order_for_memory_reads_the_same() {
    let (events, end_ns) = simulate((0..300_000).map(scrambled_step), 1000);
    assert!(events.len() * size_of::<Event>() * 3 / 2 > 18 << 20, "{}", events.len());
    let memory = recording_of(&events, end_ns);
    assert_eq!(figures(&reversed(&open(&memory).unwrap())), figures(&memory));
}

/// Makes the tasks wake each other, and serve requests, so that delays have chains of wakers with labels.
fn with_wakers_and_requests(events: Vec<Event>) -> Vec<Event> {
    let mut all = Vec::new();
    for (number, mut event) in events.into_iter().enumerate() {
        match &mut event.body {
            Body::Enqueue(enqueue) if number % 4 > 0 => enqueue.context = Context::Task,
            Body::Switch(switch) => {
                switch.block_class = BlockClass([kind::FUTEX, kind::POLL, kind::DISK][number % 3]);
                if switch.prev.tid != 0 && number % 5 < 2 {
                    let (kind, label) = (
                        [HitKind::Entry, HitKind::Return][number % 5],
                        number.to_string().as_bytes().into(),
                    );
                    let hit = RequestHit { task: switch.prev, kind, stack_pointer: 0, label };
                    all.push(Event { body: Body::RequestHit(hit), ..event });
                }
            }
            _ => {}
        }
        all.push(event);
    }
    all
}

/// Asserts that the reports are the same whether later passes resume from checkpoints or read the whole file.
fn assert_parts_give_what_the_whole_file_does(events: Vec<Event>, end_ns: u64, spacing: u64) {
    let file = open(&recording_of(&with_wakers_and_requests(events), end_ns)).unwrap();
    let [whole, in_parts] = [u64::MAX, spacing].map(|spacing| {
        let (mut replay, mut symbols) = (Replay::new(&file), no_symbols());
        (replay.checkpoint_spacing, replay.checkpoints_bytes_limit) = (spacing, usize::MAX);
        let span = Filter {
            tids: vec![1],
            window: end_ns / 3..end_ns / 3 + 9 * STEP_NS,
            ..Filter::default()
        };
        let queries = [(Filter::default(), Blocks::StallsAndIdle), (span, Blocks::WholeSpan)];
        let mut delays =
            RequestReport::new(&replay, &Filter::default(), Default::default(), 3, &mut symbols)
                .unwrap()
                .worst;
        for (filter, blocks) in queries {
            let query = Query { filter, worst: 3, per_thread: None, blocks };
            delays.extend(
                Explanation::read(&replay, &query, &mut symbols)
                    .into_iter()
                    .flat_map(|of| of.delays),
            );
        }
        assert!(!delays.is_empty());
        serde_json::to_value(json::explain::Delays { all: &delays, depth: None }).unwrap()
    });
    assert_eq!(in_parts, whole);
}

proptest! {
    #![proptest_config(Config { cases: 48, ..seeded() })]

    #[test]
    fn resuming_from_checkpoints_changes_no_report(steps in steps(true), spacing in 1..20_u64) {
        let (events, end_ns) = simulate(steps, 1000);
        assert_parts_give_what_the_whole_file_does(events, end_ns, spacing);
    }
}

#[test]
fn nor_does_starting_to_read_in_the_middle_of_the_file() {
    let (events, end_ns) = simulate((0..20_000).map(scrambled_step), 1000);
    assert_parts_give_what_the_whole_file_does(events, end_ns, 500);
}

/// Returns a step that looks random, and that loses no events.
fn scrambled_step(index: u64) -> (u8, usize, u32, u64) {
    let bits = index.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    ((bits % 5) as u8, (bits / 5 % 2) as usize, 1 + (bits / 10 % 5) as u32, 0)
}
