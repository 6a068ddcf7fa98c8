//! Tests of how stalls rank, and of waits that are begun again, spans, reclaim and steal.

use perfweave_abi::block::{HAS_TIMEOUT, IS_REPEAT, kind, purpose};

use super::{ASLEEP, HOG, HOLDER, IDLE, Trace, US, VICTIM, outline, victim};
use crate::analysis::Filter;
use crate::analysis::explain::{Blocks, Subject};
use crate::analysis::findings::Finding;
use crate::analysis::groups::Grouping;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{DiskUse, Fact, KnownLock, Reclaim, ResourceName, Steal};
use crate::events::{BlockClass, Context, ResourceKind, TaskState};
use crate::views::text::findings;

pub(super) const CONDITION: u8 = kind::FUTEX | purpose::EVENT;
pub(super) const MUTEX: u8 = kind::FUTEX | purpose::RESOURCE;
pub(super) const SLEEP: u8 = kind::TIMER | purpose::IDLE;

impl Trace {
    /// Starts a trace in which the victim has CPU 0 and the holder has CPU 1.
    pub(super) fn of_two() -> Self {
        Self { end_us: 100_000, ..Self::starting_with([VICTIM, HOLDER]) }
    }

    /// Blocks the thread on `cpu` for the span, and runs it again 10 µs later. If `context` is `Task`, the thread on
    /// the other CPU wakes it. Otherwise a timer or an interrupt on its own CPU does.
    pub(super) fn block(
        &mut self,
        cpu: u32,
        span_us: std::ops::Range<u64>,
        class: u8,
        context: Context,
    ) {
        let tid = self.running[cpu as usize];
        self.switch(span_us.start, cpu, ASLEEP, IDLE).block_class = BlockClass(class);
        self.wake(span_us.end, if context == Context::Task { 1 - cpu } else { cpu }, tid, context);
        self.switch(span_us.end + 10, cpu, TaskState::RUNNABLE, tid);
        self.events.sort_by_key(|event| event.time_ns);
    }

    /// Notes that the stack of a blocked thread has the `function` of a known lock.
    pub(super) fn show_lock(&mut self, time_us: u64, tid: u32, function: &str) {
        self.fact(
            time_us,
            Fact::KnownLock(KnownLock { function: function.as_bytes().into(), tid }),
        );
    }

    pub(super) fn stalled_us(&mut self) -> u64 {
        self.events.sort_by_key(|event| event.time_ns);
        self.victims_row().stalled_ns / US
    }

    fn span(&self, span_us: std::ops::Range<u64>) -> String {
        let filter = Filter { window: span_us.start * US..span_us.end * US, ..victim() };
        outline(&self.explain(filter, Blocks::WholeSpan)[0].parts)
    }
}

#[test]
fn idle_blocks_are_left_out_or_come_after_the_stalls() {
    let mut trace = Trace::of_two();
    trace.block(1, 200..49_000, SLEEP, Context::Timer);
    trace.block(0, 1000..50_000, CONDITION, Context::Task);
    trace.block(0, 60_000..62_000, MUTEX, Context::Task);
    let worst = |filter, blocks| {
        let delays = trace.explain(filter, blocks);
        Vec::from_iter(delays.iter().take(2).map(|delay| (delay.subject, delay.duration_ns() / US)))
    };
    let (stall, idle) = ((Subject::Stall, 2010), (Subject::Idle, 49_010));
    assert_eq!(worst(Filter::default(), Blocks::Stalls), [stall, (Subject::Wait, 10)]);
    assert_eq!(worst(victim(), Blocks::Stalls), [stall, idle]);
    assert_eq!(worst(Filter::default(), Blocks::StallsAndIdle), [idle, stall]);
    let row = trace.victims_row();
    assert_eq!((row.stalled_ns, row.idle_ns()), (2000 * US, 49_000 * US));
    assert_eq!(Vec::from_iter(row.blocked.iter()), [(ResourceKind::Futex, row.blocked_ns)]);
}

/// Returns a trace with three tries of 5000 µs, each `pause_us` after the one before. The first two time out, and a
/// wake-up in the context `last` ends the third.
fn tries(class: u8, pause_us: u64, last: Context) -> Trace {
    let mut trace = Trace::of_two();
    for (turn, context) in (0..).zip([Context::Timer, Context::Timer, last]) {
        let start_us = 1000 + turn * (5000 + pause_us);
        trace.block(0, start_us..start_us + 5000, class | HAS_TIMEOUT, context);
    }
    trace
}

#[test]
fn a_wait_that_is_begun_again_is_one_stall_and_a_periodic_sleeper_is_none() {
    let in_request = |mut trace: Trace| {
        trace.serve(VICTIM, 500..20_000, "");
        trace
    };
    let mut retried = tries(MUTEX | IS_REPEAT, 100, Context::Task);
    let delay = retried.victims_delays(true).remove(0);
    assert_eq!(delay.span, 1000 * US..16_210 * US);
    assert_eq!(
        outline(&delay.parts),
        "15000 Waker holder (15000 Task holder), 180 Task victim, 30 Idle on 0"
    );
    assert_eq!((retried.stalled_us(), retried.victims_row().max_stall_ns), (15_000, 15_200 * US));
    let first_try = Filter { window: 2000 * US..4000 * US, ..victim() };
    assert_eq!(retried.rows(Grouping::Thread, first_try)[0].stalled_ns, 2000 * US);

    assert_eq!(tries(CONDITION | IS_REPEAT, 100, Context::Timer).stalled_us(), 0);
    let longest_us = |class, pause_us| {
        in_request(tries(class, pause_us, Context::Task)).victims_row().max_stall_ns / US
    };
    assert_eq!(longest_us(CONDITION | IS_REPEAT, 100), 15_200);
    assert_eq!(longest_us(CONDITION, 100), 5000, "each is on another futex");
    assert_eq!(longest_us(CONDITION | IS_REPEAT, 600), 5000, "it works in between");
}

#[test]
fn a_thread_that_sends_something_after_a_timeout_begins_a_new_wait() {
    let (mut trace, poll) = (Trace::of_two(), kind::POLL | HAS_TIMEOUT | IS_REPEAT);
    trace.block(1, 500..9050, kind::SOCKET, Context::Task);
    trace.block(0, 1000..9000, poll, Context::Timer);
    trace.block(0, 9100..9900, poll, Context::Task);
    assert_eq!(trace.victims_delays(true)[0].span, 9100 * US..9910 * US);
}

#[test]
fn a_wait_for_a_lock_that_gives_up_is_listed_once() {
    let delays = tries(MUTEX | IS_REPEAT, 100, Context::Timer).victims_delays(true);
    let stalls = delays.iter().filter(|delay| delay.subject == Subject::Stall);
    assert_eq!(Vec::from_iter(stalls.map(|delay| delay.duration_ns())), [15_210 * US]);
}

#[test]
fn a_span_has_running_reclaim_and_steal_and_sums_the_blocks_of_one_waker() {
    let mut trace = Trace::of_two();
    for (time_us, is_end) in [(1000, false), (3000, true)] {
        let reclaim = Reclaim {
            path: b"/small".into(),
            tid: VICTIM,
            is_end,
            cgroup_id: 7,
            limit_bytes: 0,
            is_refaulting: false,
        };
        trace.fact(time_us, Fact::Reclaim(reclaim.into()));
    }
    trace.block(0, 2000..2300, kind::RECLAIM | purpose::RESOURCE, Context::Timer);
    trace.fact(4000, Fact::Steal(Steal { stolen_ns: 400 * US }));
    (0..50).for_each(|turn| {
        trace.block(0, 5000 + turn * 100..5070 + turn * 100, MUTEX, Context::Task)
    });
    assert_eq!(
        trace.span(50..10_000),
        "3500 Waker holder (3500 Running holder), 3500 Running victim, 1690 Reclaim victim, 510 Idle on 0, \
         400 Steal victim, 300 Sleep, 50 Unknown"
    );
    let row = trace.victims_row();
    assert_eq!((row.reclaim_ns, row.steal_ns), (1690 * US, 400 * US));
}

#[test]
fn a_disk_is_named_with_all_who_used_it_much_and_the_victim_is_among_them() {
    let (mut trace, name) = (Trace::of_two(), |text: &str| Comm::new(text.as_bytes()));
    for (pid, comm, disk, mebibytes) in [
        (VICTIM, "victim", "sda", 90),
        (8, "dd", "sda", 30),
        (10, "cron", "sda", 1),
        (9, "cp", "sdb", 70),
        (8, "dd", "sda", 20),
    ] {
        let usage = DiskUse { comm: name(comm), disk: name(disk), pid, bytes: mebibytes << 20 };
        trace.fact(500, Fact::DiskUse(usage.into()));
    }
    let named = ResourceName {
        name: b"/log\x1b".into(),
        call: name("fsync"),
        disk: name("sda"),
        holder_comm: Comm::default(),
        tid: VICTIM,
        holder_tid: 0,
        kind: ResourceKind::Disk,
        is_ongoing: false,
        address: 0,
    };
    trace.fact(8999, Fact::Resource(named.into()));
    trace.block(0, 1000..9000, kind::DISK | purpose::RESOURCE, Context::HardIrq);
    assert_eq!(
        findings::summary(&Finding::of_delay(&trace.victims_delays(true)[0])),
        r"victim/1 (real-time 20) was blocked on disk: fsync of /log\x1b (sda) for 8.00 ms, while sda was used most by victim/1 (90.00 MiB), dd/8 (50.00 MiB)"
    );
}

#[test]
fn a_chain_leads_through_a_thread_that_is_first_met_as_it_is_woken() {
    let mut trace = Trace::of_two();
    trace.switch(1000, 0, ASLEEP, IDLE).block_class = BlockClass(MUTEX);
    trace.wake(8000, 1, HOG, Context::Task);
    trace.switch(8000, 0, TaskState::RUNNABLE, HOG);
    trace.wake(9000, 0, VICTIM, Context::Task);
    assert_eq!(
        trace.span(1000..9000),
        "8000 Waker hog (7000 Waker holder (7000 Running holder), 1000 Running hog)"
    );
}

#[test]
fn a_damaged_time_makes_the_sums_over_threads_stop_at_their_limit() {
    let mut trace = Trace { end_us: u64::MAX / US / 4 * 3, ..Trace::of_two() };
    for cpu in [0, 1] {
        trace.switch(1000, cpu, ASLEEP, IDLE).block_class = BlockClass(MUTEX);
    }
    assert!(trace.explain(Filter::default(), Blocks::Stalls)[0].duration_ns() > u64::MAX / 2);
    assert!(trace.rows(Grouping::Thread, Filter::default())[0].blocked_ns > u64::MAX / 2);
}
