//! Tests of the requests whose tasks a runtime moves between threads. The victim and the holder are threads of one process,
//! on CPUs 0 and 1.

use std::sync::Arc;

use perfweave_abi::block::{kind, purpose};
use proptest::prelude::*;

use super::sockets::{CALLS, parts, request};
use super::{HOLDER, Trace, US, VICTIM};
use crate::analysis::findings::{Finding, Kind};
use crate::events::perfweave_events::{Fact, ParkedTask, RunningTask, TurnProgress};
use crate::events::{RequestId, TaskWaitKind, TurnKind};
use crate::views::text::findings::summary;

const PID: u32 = VICTIM;

impl Trace {
    fn see(&mut self, time_us: u64, tid: u32, task: u64, is_at_socket: bool) {
        self.fact(time_us, Fact::RunningTask(RunningTask { pid: PID, tid, is_at_socket, task }));
    }

    fn park(&mut self, time_us: u64, task: u64, kind: TaskWaitKind, reason: &str) {
        let parked = ParkedTask { reason: reason.as_bytes().into(), pid: PID, kind, task };
        self.fact(time_us, Fact::ParkedTask(Arc::new(parked)));
    }

    /// A task begins a turn. The task of a request has the request's id.
    fn start_by_task(&mut self, time_us: u64, (tid, task): (u32, u64), id: RequestId, label: &str) {
        self.see(time_us, tid, task, true);
        self.start(time_us..time_us, tid, id, label).pid = PID;
    }

    fn reply_by_task(&mut self, time_us: u64, (tid, task): (u32, u64), id: RequestId) {
        self.see(time_us, tid, task, true);
        let (kind, is_write) =
            if id < CALLS { (TurnKind::Request, true) } else { (TurnKind::Call, false) };
        let io =
            TurnProgress { label: Arc::default(), pid: PID, tid, id, kind, is_write, unread_ns: 0 };
        self.fact(time_us, Fact::TurnProgress(io));
    }
}

#[test]
fn a_parked_request_has_its_runtimes_reason_and_the_requests_of_that_time() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.start_by_task(1000, (VICTIM, 1), 1, "GET /slow");
    trace.start_by_task(1200, (VICTIM, 2), 2, "GET /fast");
    trace.pause(1300..20_000, kind::FUTEX | purpose::IDLE);
    for time_us in [6000, 12_000] {
        trace.park(time_us, 1, TaskWaitKind::Sleep, "sleep");
        trace.park(time_us, 2, TaskWaitKind::Lock, "sync.Mutex.Lock");
    }
    trace.reply_by_task(20_100, (VICTIM, 1), 1);
    trace.see(20_200, HOLDER, 0, false);
    trace.reply_by_task(20_300, (HOLDER, 2), 2);
    let report = trace.served();
    assert_eq!(parts(&report, 1), "18900 Parked, 190 Running victim, 10 Idle on 0");
    assert_eq!(parts(&report, 2), "18900 Parked, 100 Running victim, 100 Running holder");
    let finding = Finding::of_delay(request(&report, 2));
    assert_eq!(finding.kind, Kind::Lock);
    assert_eq!(
        summary(&finding),
        "GET /slow to victim :80 slept for 18.9 ms, while 1 other request (GET /fast) was parked on sync.Mutex.Lock for 19.1 ms"
    );
}

#[test]
fn a_request_has_the_time_of_whichever_thread_runs_its_task() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.start_by_task(1000, (VICTIM, 1), 1, "");
    for (time_us, on_victim, on_holder) in [(2000, 1, 9), (3000, 9, 9), (4000, 9, 1), (5000, 9, 1)]
    {
        trace.see(time_us, VICTIM, on_victim, false);
        trace.see(time_us, HOLDER, on_holder, false);
    }
    trace.reply_by_task(5500, (HOLDER, 1), 1);
    let report = trace.served();
    let activations = &request(&report, 1).request.as_ref().unwrap().activations;
    let spans = Vec::from_iter(
        activations.iter().map(|it| (it.thread.tid, it.span.start / US, it.span.end / US)),
    );
    assert_eq!(spans, [(VICTIM, 1000, 2500), (HOLDER, 3000, 5500)]);
}

#[test]
fn a_call_belongs_to_the_task_that_makes_it_or_that_woke_its_writer() {
    let mut trace = Trace::starting_with([VICTIM, HOLDER]);
    trace.start_by_task(1000, (VICTIM, 1), 1, "");
    trace.start_by_task(1100, (VICTIM, 2), 2, "");
    trace.start_by_task(1200, (VICTIM, 77), CALLS + 2, "by a pool's task");
    trace.start_by_task(1300, (HOLDER, 1), CALLS + 1, "by its own task");
    trace.reply_by_task(5000, (VICTIM, 1), CALLS + 1);
    trace.reply_by_task(5100, (VICTIM, 1), 1);
    trace.reply_by_task(7000, (HOLDER, 78), CALLS + 2);
    trace.reply_by_task(7100, (HOLDER, 2), 2);
    let report = trace.served();
    let call = |id| {
        let group = &request(&report, id).request.as_ref().unwrap().calls()[0];
        (String::from_utf8_lossy(&group.label).into_owned(), group.waited_ns / US)
    };
    assert_eq!(
        [call(1), call(2)],
        [("by its own task".into(), 3700), ("by a pool's task".into(), 5850)]
    );
}

proptest! {
    #![proptest_config(crate::testing::seeded())]

    #[test]
    fn the_parts_add_up_whatever_is_seen(steps in prop::collection::vec((0..6, any::<bool>(), 0..4_u32), 0..40)) {
        let mut trace = Trace::starting_with([VICTIM, HOLDER]);
        for (time_us, (step, is_on_victim, id)) in (1000..).step_by(100).zip(steps) {
            let task = (if is_on_victim { VICTIM } else { HOLDER }, u64::from(id));
            match step {
                0 => trace.start_by_task(time_us, task, id + 1, ""),
                1 => trace.reply_by_task(time_us, task, id + 1),
                2 => trace.see(time_us, task.0, task.1, false),
                3 => trace.park(time_us, task.1, TaskWaitKind::Task, ["select", "chan send"][usize::from(is_on_victim)]),
                4 => trace.start_by_task(time_us, task, CALLS + id, ""),
                _ => trace.reply_by_task(time_us, task, CALLS + id),
            }
        }
        trace.start_by_task(9000, (VICTIM, 9), 9, "");
        trace.reply_by_task(9100, (VICTIM, 9), 9);
        for delay in trace.served().worst {
            prop_assert_eq!(delay.parts.iter().map(|part| part.ns).sum::<u64>(), delay.duration_ns());
        }
    }
}
