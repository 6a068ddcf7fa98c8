//! Tests of the rule that a block is a stall only if something was waiting for the thread.

use perfweave_abi::block::{HAS_TIMEOUT, IS_REPEAT, kind, purpose};

use super::sockets::CALLS;
use super::stalls::{CONDITION, MUTEX, SLEEP};
use super::{ASLEEP, HOLDER, IDLE, Trace, US, VICTIM};
use crate::analysis::explain::Subject;
use crate::events::perfweave_events::{Blocked, Fact};
use crate::events::{BlockClass, Context};
use crate::timeline::Cut;

const ACCEPT: u8 = kind::SOCKET | purpose::IDLE;

/// Returns for how long the victim stalls in a block from 1000 to 10,000, which the running holder ends.
fn stalled_us(class: u8, stage: impl FnOnce(&mut Trace)) -> u64 {
    let mut trace = Trace::of_two();
    stage(&mut trace);
    trace.block(0, 1000..10_000, class, Context::Task);
    trace.stalled_us()
}

#[test]
fn a_resource_is_a_stall_and_an_event_is_none_however_busy_its_waker_was() {
    for class in [MUTEX, kind::POLL | purpose::RESOURCE, kind::DISK | purpose::CACHE_MISS] {
        assert_eq!(stalled_us(class, |_| {}), 9000, "{class:#x}");
    }
    for class in [CONDITION, kind::POLL, kind::SOCKET, kind::PIPE, kind::CHILD, SLEEP] {
        assert_eq!(stalled_us(class, |_| {}), 0, "{class:#x}");
    }
}

#[test]
fn any_block_is_a_stall_from_the_read_of_a_request_until_its_reply() {
    for class in [CONDITION, kind::POLL, kind::CHILD, SLEEP] {
        let answered_at = |time_us| {
            stalled_us(class, |trace| {
                trace.start(400..500, VICTIM, 1, "");
                trace.answer(time_us, VICTIM, 1);
            })
        };
        let marked_until =
            |time_us| stalled_us(class, |trace| trace.serve(VICTIM, 500..time_us, ""));
        assert_eq!([11_000, 900].map(answered_at), [9000, 0], "{class:#x}");
        assert_eq!([11_000, 900].map(marked_until), [9000, 0], "{class:#x}");
    }
}

#[test]
fn a_thread_that_waits_for_the_next_message_or_connection_is_idle_though_it_has_not_replied() {
    let after_message = |class, may_be_one_way| {
        stalled_us(class, |trace| {
            trace.start(400..500, VICTIM, 1, "").may_be_one_way = may_be_one_way
        })
    };
    assert_eq!([after_message(kind::SOCKET, true), after_message(ACCEPT, false)], [0, 0]);
    assert_eq!([after_message(kind::SOCKET, false), after_message(SLEEP, true)], [9000, 9000]);
}

#[test]
fn a_sleep_is_a_stall_while_requests_are_queued_that_only_that_thread_reads() {
    let read_by = |tid| {
        stalled_us(SLEEP, |trace| {
            trace.start(2000..7000, VICTIM, 1, "").is_unread = true;
            trace.read_queued(if tid == VICTIM { 10_100 } else { 8000 }, tid, 1);
        })
    };
    assert_eq!([VICTIM, HOLDER].map(read_by), [9000, 0]);
}

#[test]
fn a_wait_for_the_reply_to_a_call_is_a_stall_though_the_peer_is_remote() {
    let replied_at = |time_us| {
        let mut trace = Trace::of_two();
        trace.start(500..500, VICTIM, CALLS, "");
        trace.reply(time_us..time_us, VICTIM, CALLS);
        trace.pause(1000..10_000, kind::SOCKET);
        trace.stalled_us()
    };
    assert_eq!([10_100, 900].map(replied_at), [9000, 0]);
}

#[test]
fn a_client_whose_sockets_are_not_recorded_is_stalled_by_a_server_that_is_serving_it() {
    let arrived_at = |time_us| {
        stalled_us(kind::SOCKET, |trace| {
            trace.start(time_us..time_us + 100, HOLDER, 1, "");
            trace.answer(10_005, HOLDER, 1);
        })
    };
    assert_eq!(arrived_at(950), 9000);
    assert_eq!(arrived_at(5000), 0, "that is another client's request");
}

#[test]
fn the_poll_of_a_loop_that_interleaves_requests_is_idle_and_its_sleep_is_not() {
    let with_two_open = |class| {
        stalled_us(class, |trace| {
            trace.start(400..500, VICTIM, 1, "");
            trace.start(600..700, VICTIM, 2, "");
        })
    };
    assert_eq!([kind::POLL, SLEEP].map(with_two_open), [0, 9000]);
}

#[test]
fn a_known_lock_is_a_stall_in_every_try_and_a_sleep_inside_its_function_is_none() {
    assert_eq!(stalled_us(CONDITION, |trace| trace.show_lock(1020, VICTIM, "lock_wait")), 9000);
    assert_eq!(stalled_us(SLEEP, |trace| trace.show_lock(1020, VICTIM, "lock_wait")), 0);

    let (mut trace, poll) = (Trace::of_two(), kind::POLL | HAS_TIMEOUT | IS_REPEAT);
    trace.show_lock(1020, VICTIM, "XactLockTableWait");
    trace.block(0, 1000..5000, poll, Context::Timer);
    trace.block(0, 5100..9000, poll, Context::Task);
    trace.block(0, 9100..20_000, poll, Context::Task);
    assert_eq!((trace.stalled_us(), trace.victims_row().max_stall_ns), (7900, 8000 * US));
}

#[test]
fn a_stall_need_not_end_nor_begin_within_the_recording() {
    let mut unended = Trace::of_two();
    unended.start(400..500, VICTIM, 1, "");
    unended.switch(1000, 0, ASLEEP, IDLE).block_class = BlockClass(CONDITION);
    assert_eq!(unended.stalled_us(), 99_000);

    let found_in = |class| {
        let mut trace = Trace::starting_with([IDLE, HOLDER]);
        let class = BlockClass(class);
        let found = Blocked {
            pid: VICTIM,
            tid: VICTIM,
            class,
            state: ASLEEP,
            is_in_io: false,
            elapsed_ns: -1,
        };
        trace.fact(200, Fact::Blocked(found));
        let delay = trace.victims_delays(true).pop()?;
        Some((delay.subject, delay.span, delay.began_earlier, delay.cut))
    };
    assert_eq!(
        found_in(MUTEX),
        Some((Subject::Stall, 100 * US..10_000 * US, true, Some(Cut::End)))
    );
    assert_eq!(found_in(CONDITION), None);
}
