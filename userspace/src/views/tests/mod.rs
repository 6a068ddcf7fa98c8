//! Tests of the reports on made-up events, for which each answer is exact. The events pass through a file, as real ones
//! do. Times are in microseconds.

mod blame;
mod crowds;
mod diff;
mod findings;
mod holders;
mod noise;
mod page;
mod report;
mod requests;
mod sockets;
mod stall_rule;
mod stalls;
mod tasks;

use std::sync::Arc;

use super::text::{delay_tree as text, rows};
use crate::analysis::Filter;
use crate::analysis::explain::{Blocks, ExplainedDelay, Explanation, Part, Query, Subject};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{LatencyReport, Row};
use crate::events::name_pattern::CommPattern;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{
    CgroupFacts, Fact, Interrupt, Presence, Quota, TaskFacts, Throttle, Unreported,
};
use crate::events::{
    Body, Change, Context, Enqueue, EnqueueKind, Event, Gap, Lane, Limit, Switch, TaskState,
};
use crate::fuzzing::{no_symbols, open};
use crate::testing;
use crate::timeline::replay::Replay;
use crate::timeline::{Cause, CauseName};

const US: u64 = 1000;
const IDLE: u32 = 0;
const VICTIM: u32 = 1;
const HOG: u32 = 2;
const HOLDER: u32 = 3;
/// The name and the kernel's priority of each thread, indexed by tid.
const THREADS: [(&str, i16); 4] = [("idle", 120), ("victim", 79), ("hog", 89), ("holder", 120)];
const ASLEEP: TaskState = TaskState(1);
const QUOTA: Quota = Quota { quota_ns: 20_000_000, period_ns: 100_000_000 };

/// The made-up events of a machine with two CPUs.
struct Trace {
    events: Vec<Event>,
    running: [u32; 2],
    end_us: u64,
}

impl Trace {
    /// Starts a trace in which the two threads take the two CPUs at time 100.
    fn starting_with(tids: [u32; 2]) -> Self {
        let mut trace = Self { events: Vec::new(), running: [IDLE; 2], end_us: 10_000 };
        for tid in [VICTIM, HOG, HOLDER] {
            trace.rename(1, tid, THREADS[tid as usize].0);
        }
        trace.switch(100, 0, TaskState::RUNNABLE, tids[0]);
        trace.switch(100, 1, TaskState::RUNNABLE, tids[1]);
        trace
    }

    fn add(&mut self, time_us: u64, cpu: u32, body: Body) -> &mut Body {
        &mut self.events.push_mut(Event { time_ns: time_us * US, cpu, body }).body
    }

    fn switch(&mut self, time_us: u64, cpu: u32, state: TaskState, next_tid: u32) -> &mut Switch {
        let prev_tid = std::mem::replace(&mut self.running[cpu as usize], next_tid);
        let Body::Switch(switch) =
            self.add(time_us, cpu, testing::switch(0, prev_tid, next_tid).body)
        else {
            unreachable!()
        };
        [switch.prev_prio, switch.next_prio] =
            [prev_tid, next_tid].map(|tid| THREADS[tid as usize].1);
        (switch.prev_state, switch.kernel_wait_ns) = (state, None);
        switch
    }

    fn place(&mut self, time_us: u64, cpu: u32, tid: u32, kind: EnqueueKind, context: Context) {
        let (current, prio) =
            (TaskId::main_thread(self.running[cpu as usize]), THREADS[tid as usize].1);
        let enqueue = Enqueue { kind, current, tid, prio, cpu: 0, context };
        self.add(time_us, cpu, Body::Enqueue(enqueue));
    }

    /// Wakes a thread from `cpu`, which is the waker's CPU. The woken thread is queued on CPU 0.
    fn wake(&mut self, time_us: u64, cpu: u32, tid: u32, context: Context) {
        self.place(time_us, cpu, tid, EnqueueKind::Waking, context);
    }

    fn fact(&mut self, time_us: u64, fact: Fact) {
        self.add(time_us, 0, Body::Fact(fact));
    }

    fn lose(&mut self, cpu: u32, span_us: std::ops::Range<u64>) {
        let gap = Gap { lane: Lane::Scheduler, lost: 9, until_ns: span_us.end * US };
        self.add(span_us.start, cpu, Body::Gap(gap));
    }

    fn describe(&mut self, time_us: u64, tid: u32, policy: u32, affinity: &str) {
        let facts = TaskFacts { tid, policy, cgroup_id: 0, affinity: affinity.parse().ok() };
        self.fact(time_us, Fact::Task(Arc::new(facts)));
    }

    fn rename(&mut self, time_us: u64, tid: u32, name: &str) {
        let (task, comm) = (TaskId::main_thread(tid), Comm::new(name.as_bytes()));
        self.add(time_us, 0, Body::Change(Change::Comm { task, comm, is_exec: false }));
    }

    /// Gives CPU 0 to the thread in a switch that is not reported, and that the probes find at the end of `span_us`.
    /// The kernel has counted 50 µs of waiting for the thread.
    fn switch_unseen(&mut self, span_us: std::ops::Range<u64>, tid: u32) {
        let (prio, after_ns) = (THREADS[tid as usize].1, span_us.start * US);
        self.running[0] = tid;
        let found = Unreported { tid, prio, switches: 1, after_ns, wait_ns: 50 * US as i64 };
        self.fact(span_us.end, Fact::Unreported(found));
    }

    fn file(&self) -> std::fs::File {
        testing::recording_of(&self.events, self.end_us * US)
    }

    fn rows(&self, grouping: Grouping, filter: Filter) -> Vec<Row> {
        let file = self.file();
        LatencyReport::read(&open(&file).unwrap().opened(), grouping, &filter, true).unwrap().rows
    }

    fn victims_row(&self) -> Row {
        self.rows(Grouping::Thread, victim()).remove(0)
    }

    fn victims_delays(&self, includes_blocks: bool) -> Vec<ExplainedDelay> {
        self.explain(victim(), if includes_blocks { Blocks::Stalls } else { Blocks::None })
    }

    fn explain(&self, filter: Filter, blocks: Blocks) -> Vec<ExplainedDelay> {
        let query = Query { filter, worst: 5, per_thread: None, blocks };
        let mut symbols = no_symbols();
        let file = self.file();
        Explanation::read(&Replay::new(&open(&file).unwrap()), &query, &mut symbols).unwrap().delays
    }
}

fn victim() -> Filter {
    Filter { comms: vec![CommPattern::new(b"victim")], ..Filter::default() }
}

/// Returns the row's running, waiting, blocked and unknown time, in that order.
fn states_us(row: &Row) -> [u64; 4] {
    [row.run_ns, row.wait_ns, row.blocked_ns, row.unknown_ns].map(|ns| ns / US)
}

fn causes_us(row: &Row) -> Vec<(CauseName, u64)> {
    row.by_cause_ns().map(|(name, ns)| (name, ns / US)).collect()
}

/// Describes the parts on one line, as in `700 Waker holder (700 Task hog on 0), 10 Idle on 0`.
fn outline(parts: &[Part]) -> String {
    let describe = |part: &Part| {
        let mut text = format!("{} {:?}", part.ns / US, part.cause);
        if let Some(thread) = part.thread() {
            text += &format!(" {}", str::from_utf8(thread.comm.bytes()).unwrap());
        }
        if let Some((_, cpu)) = part.wait() {
            text += &format!(" on {cpu}");
        }
        if !part.parts.is_empty() {
            text += &format!(" ({})", outline(&part.parts));
        }
        text
    };
    parts.iter().map(describe).collect::<Vec<_>>().join(", ")
}

/// The victim sleeps from 200 to 1000, and waits behind the hog and then the holder until 4000.
fn a_wait_behind_two_tasks() -> Trace {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.switch(200, 0, ASLEEP, HOG);
    trace.wake(1000, 0, VICTIM, Context::Timer);
    for (time_us, is_soft, duration_us) in [(1500, false, 100), (2000, true, 300)] {
        let (name, duration_ns) = (Comm::new(b"device"), duration_us * US);
        trace.fact(time_us, Fact::Interrupt(Interrupt { is_soft, name, duration_ns }));
    }
    trace.switch(3000, 0, ASLEEP, HOLDER);
    trace.switch(4000, 0, ASLEEP, VICTIM).kernel_wait_ns = Some(2990 * US);
    trace
}

#[test]
fn a_delay_is_split_among_the_wake_up_the_tasks_and_the_interrupts() {
    let trace = a_wait_behind_two_tasks();
    let [delay] = &trace.victims_delays(false)[..] else { panic!() };
    assert_eq!(delay.span, 1000 * US..4000 * US);
    assert_eq!(
        outline(&delay.parts),
        "1590 Task hog on 0, 1000 Task holder on 0, 300 Softirq on 0, 100 Irq on 0, 10 Wakeup on 0"
    );
    let row = trace.victims_row();
    assert_eq!(states_us(&row), [6100, 2990, 810, 0]);
    assert_eq!((row.kernel_wait_ns, row.switches, row.max_at_ns), (Some(2990 * US), 2, 1010 * US));
    assert_eq!(
        causes_us(&row),
        [(CauseName::Task, 2590), (CauseName::Irq, 100), (CauseName::Softirq, 300)]
    );
}

#[test]
fn a_window_and_a_cpu_take_their_part_of_each_state() {
    let trace = a_wait_behind_two_tasks();
    let row = trace.rows(Grouping::Thread, Filter { window: 150 * US..3500 * US, ..victim() });
    assert_eq!(states_us(&row[0]), [50, 2490, 810, 0]);
    let count = |window| trace.rows(Grouping::Thread, Filter { window, ..victim() })[0].waits.count;
    assert_eq!(
        [count(3500 * US..4000 * US), count(4000 * US..4500 * US)],
        [1, 0],
        "it ends at 4000"
    );
    let [cpu] = &trace.rows(Grouping::Cpu, Filter::default())[..] else { panic!() };
    assert_eq!((cpu.cpu, states_us(cpu)), (0, [9900, 2990, 10, 0]));
    let elsewhere = trace.rows(Grouping::Thread, Filter { cpus: "1".parse().ok(), ..victim() });
    assert_eq!(states_us(&elsewhere[0])[..2], [0, 0]);
}

#[test]
fn a_quota_has_the_wait_until_its_refill_and_whoever_runs_has_the_rest() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    let Quota { quota_ns, period_ns } = QUOTA;
    let shop = CgroupFacts { quota_ns, period_ns, ..testing::cgroup(7, "/shop") };
    trace.fact(100, Fact::Cgroup(Arc::new(shop)));
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG).limit = Some(Limit::Cgroup);
    let (start_ns, end_ns) = (1100 * US, 8000 * US);
    let throttle = Throttle {
        tid: VICTIM,
        cgroup_id: 7,
        quota_ns,
        period_ns,
        start_ns,
        end_ns,
        limit: Limit::Cgroup,
    };
    trace.fact(9000, Fact::Throttle(Arc::new(throttle)));
    trace.switch(9000, 0, ASLEEP, VICTIM);

    let parts = trace.victims_delays(false).remove(0).parts;
    assert_eq!(outline(&parts), "7000 Throttled on 0, 1000 Task hog on 0");
    let Some((Cause::Throttled { cgroup, quota, .. }, _)) = parts[0].wait() else { panic!() };
    assert_eq!((&cgroup.as_ref().unwrap().path[..], *quota), (&b"/shop"[..], Some(QUOTA)));
    assert_eq!(
        causes_us(&trace.victims_row()),
        [(CauseName::Task, 1000), (CauseName::Throttled, 7000)]
    );
}

#[test]
fn a_thread_that_migrates_waits_behind_whoever_has_each_cpu() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
    trace.place(3000, 1, VICTIM, EnqueueKind::Migration { destination_cpu: 1 }, Context::Task);
    trace.switch(3500, 1, ASLEEP, IDLE);
    trace.switch(3600, 1, TaskState::RUNNABLE, VICTIM);
    assert_eq!(
        outline(&trace.victims_delays(false)[0].parts),
        "2000 Task hog on 0, 500 Task holder on 1, 100 Idle on 1"
    );
}

#[test]
fn an_idle_cpu_is_pointed_out_with_whether_affinity_ruled_it_out() {
    for (affinity, is_allowed) in [("0", false), ("0-1", true)] {
        let mut trace = Trace::starting_with([VICTIM, HOLDER]);
        trace.describe(100, VICTIM, 1, affinity);
        trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
        trace.switch(2000, 1, ASLEEP, IDLE);
        trace.switch(5000, 0, ASLEEP, VICTIM);
        // A later change to the victim's affinity has no bearing on the wait that has ended.
        trace.describe(6000, VICTIM, 1, "1");
        let idle = trace.victims_delays(false)[0].idle_cpu.clone().unwrap();
        assert_eq!(
            (idle.cpu, idle.idle_ns, idle.affinity.is_allowed()),
            (1, 3000 * US, Some(is_allowed))
        );
        let cause = rows::main_cause(&trace.victims_row(), Grouping::Thread);
        assert_eq!(cause.contains("pinned to CPU 0 while CPU 1"), !is_allowed, "{cause}");
    }
}

#[test]
fn a_block_is_split_into_what_its_waker_did_and_shows_an_inversion() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.switch(1000, 0, ASLEEP, IDLE);
    trace.switch(1200, 1, TaskState::RUNNABLE, HOG);
    trace.switch(5200, 1, ASLEEP, HOLDER);
    trace.switch(5300, 1, ASLEEP, IDLE);
    trace.wake(5900, 1, HOLDER, Context::Timer);
    trace.switch(5920, 1, TaskState::RUNNABLE, HOLDER);
    trace.wake(6000, 1, VICTIM, Context::Task);
    trace.switch(6010, 0, TaskState::RUNNABLE, VICTIM);

    assert_eq!(outline(&trace.victims_delays(false)[0].parts), "10 Idle on 0");
    let [stall] = &trace.victims_delays(true)[..] else { panic!() };
    assert_eq!(
        outline(&stall.parts),
        "5000 Waker holder (4000 Task hog on 1, 600 Sleep, 380 Task holder, 20 Idle on 1), 10 Idle on 0"
    );
    let inversion = stall.inversion().unwrap();
    assert_eq!(
        (inversion.holder.tid, inversion.culprit.tid, inversion.ns),
        (HOLDER, HOG, 4000 * US)
    );
}

#[test]
fn a_block_counts_unless_a_timer_ends_it_and_an_interrupted_task_is_no_waker() {
    for (context, is_in_io, expected) in [
        (Context::Timer, false, "10 Task hog on 0"),
        (Context::Timer, true, "800 Io, 10 Task hog on 0"),
        (Context::HardIrq, false, "800 Io, 10 Task hog on 0"),
        (Context::SoftIrq, false, "800 Io, 10 Task hog on 0"),
        (Context::Task, false, "800 Waker hog (800 Task hog), 10 Task hog on 0"),
    ] {
        let mut trace = Trace::starting_with([VICTIM, IDLE]);
        trace.switch(200, 0, ASLEEP, HOG).is_in_io = is_in_io;
        trace.wake(1000, 0, VICTIM, context);
        trace.switch(1010, 0, ASLEEP, VICTIM);
        assert_eq!(outline(&trace.victims_delays(true)[0].parts), expected, "{context:?}");
    }
}

#[test]
fn a_wait_through_a_loss_on_its_cpu_is_unknown_only_during_that() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.wake(500, 0, HOG, Context::Timer);
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
    trace.lose(0, 2000..2800);
    trace.switch(4000, 0, ASLEEP, VICTIM);
    assert_eq!(states_us(&trace.victims_row()), [6900, 2200, 0, 800]);
    let outlines = trace.victims_delays(false).into_iter().map(|delay| outline(&delay.parts));
    assert_eq!(Vec::from_iter(outlines), ["1200 Task hog on 0", "1000 Task hog on 0"]);
    assert_eq!(open(&trace.file()).unwrap().index.lost, 9);
}

#[test]
fn a_loss_on_another_cpu_takes_nothing_from_a_thread_that_cannot_have_run_there() {
    for (affinity, count_us, unknown_us) in [("0", None, 0), ("", Some(2000), 0), ("", None, 500)] {
        let mut trace = Trace::starting_with([VICTIM, HOLDER]);
        trace.describe(100, VICTIM, 1, affinity);
        trace.switch(200, 0, ASLEEP, HOG);
        trace.lose(1, 500..1500);
        trace.wake(1000, 0, VICTIM, Context::Task);
        trace.switch(3000, 0, ASLEEP, VICTIM).kernel_wait_ns = count_us.map(|us| us * US);
        assert_eq!(states_us(&trace.victims_row()), [7100, 2000 - unknown_us, 800, unknown_us]);
        let stalls = trace.victims_delays(true);
        let block = stalls.iter().find(|delay| delay.subject == Subject::Stall).unwrap();
        assert!(outline(&block.parts).starts_with("800 Waker hog"));
    }
}

#[test]
fn a_task_that_left_unseen_is_blamed_only_until_it_was_last_known_to_be_there() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
    trace.switch_unseen(3000..3500, HOLDER);
    let outline = outline(&trace.victims_delays(false)[0].parts);
    assert_eq!(outline, "6500 Task holder on 0, 2000 Task hog on 0, 500 Unknown on 0");
}

#[test]
fn a_block_is_kept_though_the_switch_in_after_it_is_not_reported() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.switch(200, 0, ASLEEP, HOG);
    trace.wake(1000, 0, VICTIM, Context::Task);
    trace.switch_unseen(900..1500, VICTIM);
    assert_eq!(
        outline(&trace.victims_delays(true)[0].parts),
        "800 Waker hog (700 Task hog, 100 Unknown)"
    );
    assert_eq!(states_us(&trace.victims_row()), [8600, 0, 800, 500]);
}

#[test]
fn a_block_is_kept_though_its_wake_up_is_not_reported_either() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.switch(200, 0, ASLEEP, HOG);
    trace.switch_unseen(5000..5500, VICTIM);
    assert_eq!(states_us(&trace.victims_row()), [4600, 0, 4750, 550]);
}

#[test]
fn a_culprit_has_the_name_and_the_rank_of_that_moment() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.describe(100, HOG, 1, "");
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
    trace.rename(4000, HOG, "renamed");
    // The hog gives up its real-time priority, and so loses the CPU.
    trace.describe(5000, HOG, 0, "");
    trace.switch(5000, 0, TaskState::RUNNABLE, VICTIM).prev_prio = 120;
    let lines =
        text::lines(&trace.victims_delays(false)[0], Default::default(), Default::default());
    let expected = [
        "  3.00 ms  on CPU 0 behind hog/2 (FIFO 10)",
        "  1.00 ms  on CPU 0 behind renamed/2 (FIFO 10)",
    ];
    assert_eq!(lines[1..3], expected);
}

#[test]
fn the_task_that_an_interrupt_cut_into_does_not_wake_the_thread_that_serves_it() {
    for (name, cause) in [("irq/9-acpi", "Io"), ("ksoftirqd/0", "Io"), ("ktimers/0", "Sleep")] {
        let mut trace = Trace::starting_with([VICTIM, HOLDER]);
        trace.rename(100, HOLDER, name);
        trace.switch(200, 0, ASLEEP, IDLE);
        trace.switch(200, 1, ASLEEP, HOG);
        trace.wake(900, 1, HOLDER, Context::Task);
        trace.switch(900, 0, TaskState::RUNNABLE, HOLDER);
        trace.wake(1000, 0, VICTIM, Context::Task);
        trace.switch(1000, 0, ASLEEP, VICTIM);
        let expected = format!("800 Waker {name} (700 {cause}, 100 Task {name})");
        assert_eq!(outline(&trace.victims_delays(true)[0].parts), expected);
    }
}

#[test]
fn each_limit_is_named_with_or_without_its_figures() {
    let Quota { quota_ns, period_ns } = QUOTA;
    for (limit, name, verb) in [
        (Limit::Deadline, "its deadline budget", "is"),
        (Limit::RealTime, "the real-time limit", "is"),
        (Limit::FairServer, "the fair server", "leaves real-time threads"),
    ] {
        let mut trace = Trace::starting_with([VICTIM, IDLE]);
        trace.switch(1000, 0, TaskState::RUNNABLE, IDLE).limit = Some(limit);
        let cause = |trace: &Trace| rows::main_cause(&trace.victims_row(), Grouping::Thread);
        assert_eq!(cause(&trace), format!("100% throttled by {name}"));
        let (start_ns, end_ns) = (0, 2000 * US);
        let throttle =
            Throttle { tid: VICTIM, cgroup_id: 0, quota_ns, period_ns, start_ns, end_ns, limit };
        trace.fact(2000, Fact::Throttle(Arc::new(throttle)));
        trace.switch(2000, 0, TaskState::RUNNABLE, VICTIM);
        assert_eq!(cause(&trace), format!("100% throttled: {name} {verb} 20 ms per 100 ms"));
    }
}

#[test]
fn a_starved_real_time_thread_is_throttled_whenever_the_one_before_it_is() {
    for has_ended in [false, true] {
        let mut trace = Trace::starting_with([HOG, IDLE]);
        trace.fact(100, Fact::Presence(Presence::waiting(VICTIM, 94, None)));
        for at_us in [950_000, 1_950_000] {
            trace.switch(at_us, 0, TaskState::RUNNABLE, HOLDER).limit = Some(Limit::RealTime);
            trace.switch(at_us + 100, 0, ASLEEP, IDLE);
            trace.switch(at_us + 50_000, 0, TaskState::RUNNABLE, HOG);
        }
        if has_ended {
            trace.switch(2_000_100, 0, ASLEEP, VICTIM).kernel_wait_ns = Some(2_000_000 * US);
        }
        trace.end_us = 2_000_100;
        assert_eq!(
            causes_us(&trace.victims_row()),
            [(CauseName::Task, 1_900_000), (CauseName::Throttled, 100_000)]
        );
    }
}

#[test]
fn a_wait_that_began_before_the_file_counts_from_its_start() {
    let mut trace = Trace::starting_with([HOG, IDLE]);
    trace.fact(100, Fact::Presence(Presence::waiting(VICTIM, 79, None)));
    assert_eq!(states_us(&trace.victims_row()), [0, 9900, 0, 0]);
    trace.switch(4000, 0, ASLEEP, VICTIM).kernel_wait_ns = Some(50_000 * US);
    let row = trace.victims_row();
    assert_eq!((row.wait_ns, row.kernel_wait_ns), (3900 * US, Some(3900 * US)));
}

#[test]
fn a_wait_that_never_ends_lasts_as_long_as_the_recording() {
    let mut trace = Trace::starting_with([VICTIM, IDLE]);
    trace.switch(1000, 0, TaskState::RUNNABLE, HOG);
    let (row, delays) = (trace.victims_row(), trace.victims_delays(false));
    assert_eq!((states_us(&row), row.is_cut_short), ([900, 9000, 0, 0], true));
    assert_eq!(outline(&delays[0].parts), "9000 Task hog on 0");
}
