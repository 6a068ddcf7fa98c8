//! Tests of who is named for a stall: the longest holder, a deadlock, a client in a transaction, or a memory limit.

use perfweave_abi::block::{HAS_TIMEOUT, IS_REPEAT, kind, purpose};
use serde_json::{Value, json};

use super::stalls::{CONDITION, MUTEX};
use super::{ASLEEP, HOG, HOLDER, IDLE, Trace, US, VICTIM, victim};
use crate::analysis::explain::{Blocks, Explanation, Query};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::LatencyReport;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{Fact, Reclaim, ResourceName};
use crate::events::{BlockClass, Body, Change, Context, Enqueue, ResourceKind, Switch, TaskState};
use crate::fuzzing::{no_symbols, open};
use crate::timeline::replay::Replay;
use crate::views::json::{explain, latency};

impl Trace {
    /// Names the resource of a blocked thread. `holder_tid` is the owner that the resource records, or zero.
    fn name_block(
        &mut self,
        time_us: u64,
        tid: u32,
        (kind, name): (ResourceKind, &str),
        holder_tid: u32,
    ) {
        let (call, disk, holder_comm) = <(Comm, Comm, Comm)>::default();
        let (name, is_ongoing) = (name.into(), holder_tid != 0);
        let named = ResourceName {
            name,
            call,
            disk,
            holder_comm,
            tid,
            holder_tid,
            kind,
            is_ongoing,
            address: 0,
        };
        self.fact(time_us, Fact::Resource(named.into()));
    }

    /// Makes all the threads those of the victim's process.
    fn make_one_process(&mut self) {
        for event in &mut self.events {
            if let Body::Switch(Switch { prev: task, .. })
            | Body::Enqueue(Enqueue { current: task, .. })
            | Body::Change(Change::Comm { task, .. }) = &mut event.body
                && task.tid != IDLE
            {
                task.pid = VICTIM;
            }
        }
    }

    fn worst_stall(&mut self) -> Value {
        self.events.sort_by_key(|event| event.time_ns);
        let file = self.file();
        let file = open(&file).unwrap();
        let mut replay = Replay::new(&file);
        replay.follows_sockets = true;
        let query = Query { filter: victim(), worst: 1, per_thread: None, blocks: Blocks::Stalls };
        let delays = Explanation::read(&replay, &query, &mut no_symbols()).unwrap().delays;
        serde_json::to_value(explain::delay(&delays[0], None)).unwrap()
    }
}

/// Returns the victim's stall from 1000 to 10,000 on `lock`. The holder has it until `passed_us`, and then the hog,
/// which had been waiting for `hogs_lock`.
fn stall_behind_two(lock: &str, hogs_lock: &str, passed_us: u64) -> Value {
    let mut trace = Trace::of_two();
    for (time_us, next_tid) in [(1000, HOG), (1100, IDLE)] {
        trace.switch(time_us, 0, ASLEEP, next_tid).block_class =
            BlockClass(kind::FILE_LOCK | purpose::RESOURCE);
    }
    trace.name_block(passed_us - 1, HOG, (ResourceKind::FileLock, hogs_lock), 0);
    trace.wake(passed_us, 1, HOG, Context::Task);
    trace.switch(passed_us + 10, 0, TaskState::RUNNABLE, HOG);
    trace.name_block(9999, VICTIM, (ResourceKind::FileLock, lock), 0);
    trace.wake(10_000, 0, VICTIM, Context::Task);
    trace.switch(10_010, 0, ASLEEP, VICTIM);
    trace.worst_stall()
}

#[test]
fn the_holder_is_who_had_the_lock_for_most_of_the_stall() {
    let named = |hogs_lock, passed_us| {
        let part = stall_behind_two("/lock", hogs_lock, passed_us)["parts"][0].take();
        [part["comm"].clone(), part["passed_on_by"]["comm"].clone()]
    };
    assert_eq!(named("/lock", 9000), ["holder", "hog"]);
    assert_eq!(named("/lock", 2000), ["hog".into(), Value::Null]);
    assert_eq!(
        named("/another", 9000),
        ["hog".into(), Value::Null],
        "the hog had the lock all along"
    );
}

#[test]
fn the_gil_is_blamed_on_who_kept_it_and_not_on_the_victim_that_passed_it_on() {
    let (mut trace, wait) = (Trace::of_two(), BlockClass(CONDITION | HAS_TIMEOUT | IS_REPEAT));
    let gil = (ResourceKind::Futex, "_PyRuntime+0x1a8 (0x1a8)");
    trace.switch(1000, 0, ASLEEP, IDLE).block_class = wait;
    trace.name_block(5999, VICTIM, gil, 0);
    trace.wake(6000, 0, VICTIM, Context::Timer);
    trace.switch(6010, 0, TaskState::RUNNABLE, VICTIM);
    trace.switch(6020, 0, ASLEEP, HOG).block_class = wait;
    // The hog is another waiter here.
    trace.switch(6050, 0, ASLEEP, IDLE).block_class = wait;
    trace.wake(9000, 1, HOG, Context::Task);
    trace.switch(9010, 0, TaskState::RUNNABLE, HOG);
    trace.wake(9100, 0, VICTIM, Context::Task);
    trace.switch(9110, 0, ASLEEP, VICTIM);
    trace.make_one_process();
    assert_eq!(
        trace.worst_stall()["finding"]["summary"],
        "holder/3 ran for 8.08 ms, and held up victim/1 (real-time 20), which was blocked on the GIL of Python for 8.11 ms"
    );

    // The same wait, had it found the GIL free after its first timeout.
    trace.events.retain(|event| event.time_ns < 6020 * US);
    let holder = trace.worst_stall()["parts"][0]["comm"].take();
    assert_eq!((holder, trace.stalled_us()), ("holder".into(), 5000));
}

#[test]
fn a_cycle_of_owners_is_a_deadlock_unless_one_of_them_has_run_since() {
    let stall = |holder_blocks_at_us| {
        let mut trace = Trace::of_two();
        trace.switch(1000, 0, ASLEEP, IDLE).block_class = BlockClass(MUTEX);
        trace.switch(holder_blocks_at_us, 1, ASLEEP, IDLE).block_class = BlockClass(MUTEX);
        trace.name_block(5000, VICTIM, (ResourceKind::Futex, "left"), HOLDER);
        trace.name_block(7000, HOLDER, (ResourceKind::Futex, "right"), VICTIM);
        trace.worst_stall()
    };
    let deadlocked = stall(2000);
    assert_eq!(
        deadlocked["finding"]["summary"],
        "A deadlock held victim/1 for 99.0 ms or more: victim/1 waits for futex left, held by holder/3, which waits \
         for futex right, held by victim/1"
    );
    let cycle = &deadlocked["parts"][0]["resource"]["deadlock"];
    assert_eq!([&cycle[1]["comm"], &cycle[1]["waits_for"]["name"]], ["holder", "right"]);
    assert_eq!(
        [&deadlocked["finding"]["kind"], &stall(6000)["finding"]["kind"]],
        ["deadlock", "lock"]
    );
}

/// Returns the victim's stall on a row lock, whose holder runs `statements`, blocks in `class`, and then commits.
fn stall_behind_session(statements: &[&str], class: u8) -> Value {
    let mut trace = Trace::of_two();
    trace.rename(150, HOLDER, "postgres");
    let times_us = (200..).step_by(100).take(statements.len()).chain([9900]);
    for ((id, time_us), label) in (1..).zip(times_us).zip(statements.iter().chain(&["commit"])) {
        trace.start(time_us..time_us, HOLDER, id, label).socket = 1;
        trace.answer(
            if *label == "commit" && time_us > 9000 { 10_020 } else { time_us + 50 },
            HOLDER,
            id,
        );
    }
    trace.block(1, 950..9800, class, Context::SoftIrq);
    trace.show_lock(1020, VICTIM, "XactLockTableWait");
    trace.block(0, 1000..10_000, kind::POLL, Context::Task);
    trace.worst_stall()
}

#[test]
fn a_holder_that_waits_for_its_client_is_idle_in_a_transaction_with_the_statements_of_that() {
    let statements = ["select ?", "commit", "BEGIN", "update items set stock = ?"];
    let stall = stall_behind_session(&statements, kind::POLL);
    assert_eq!(
        stall["parts"][0]["resource"]["idle_in_transaction"],
        json!({"idle_ns": 8800 * US, "statements": statements[2..], "whole": true})
    );
    assert_eq!(
        stall["finding"]["summary"],
        "postgres/3 was idle in a transaction for 8.80 ms (after: BEGIN; update items set stock = ?), and held up \
         victim/1 (real-time 20), which was blocked on a row lock of PostgreSQL for 9.01 ms"
    );
    let on_disk = stall_behind_session(&statements, kind::DISK | purpose::RESOURCE);
    assert_eq!(on_disk["parts"][0]["resource"]["idle_in_transaction"], Value::Null);
}

#[test]
fn a_memory_limit_has_its_reclaim_and_the_reads_of_what_it_evicted() {
    let cost_us = |is_refaulting| {
        let mut trace = Trace::of_two();
        for (time_us, is_end) in [(1000, false), (2000, true)] {
            let (path, limit_bytes) = (b"/small".into(), 48 << 20);
            let reclaim =
                Reclaim { path, tid: VICTIM, is_end, cgroup_id: 7, limit_bytes, is_refaulting };
            trace.fact(time_us, Fact::Reclaim(reclaim.into()));
        }
        for (span_us, class) in [
            (3000..5000, kind::PAGE_FAULT | purpose::RESOURCE),
            (6000..9000, kind::DISK | purpose::CACHE_MISS),
            (10_000..10_500, kind::DISK | purpose::RESOURCE),
        ] {
            let switch = trace.switch(span_us.start, 0, TaskState::UNINTERRUPTIBLE, IDLE);
            (switch.block_class, switch.is_in_io) = (BlockClass(class), true);
            trace.wake(span_us.end, 0, VICTIM, Context::HardIrq);
            trace.switch(span_us.end, 0, TaskState::RUNNABLE, VICTIM);
        }
        let file = trace.file();
        let report =
            LatencyReport::read(&open(&file).unwrap().opened(), Grouping::Thread, &victim(), true)
                .unwrap();
        let report = serde_json::to_value(latency::Report::new(&report)).unwrap();
        let mut resources = report["resources"].as_array().unwrap().iter();
        let limit = resources.find(|resource| resource["name"] == "/small").unwrap();
        assert_eq!(limit["memory_limit"], json!({"cgroup": "/small", "limit_bytes": 48 << 20}));
        ["reclaim_ns", "refault_ns", "read_ns"].map(|key| limit[key].as_u64().unwrap() / US)
    };
    assert_eq!(cost_us(true), [1000, 2000, 3000]);
    assert_eq!(
        cost_us(false),
        [1000, 0, 0],
        "a scan that reads each page once would read as much without the limit"
    );
}
