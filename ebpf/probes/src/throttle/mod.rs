//! Limits on CPU time. No tracepoint reports throttling, so its traces are read at the switches.
//! A task's priority gives its scheduling class, and each class has limits of its own.

mod cgroup;
mod deadline;
pub mod real_time;

use perfweave_abi::lifecycle::{self, Throttle};
use perfweave_abi::limit;

use crate::identity::Known;
use crate::kernel::{Typed, offset};
use crate::output::{Cpu, send_if_roomy};

/// A shorter wait is not worth a look at the limits.
pub const WORTH_A_LOOK_NS: u64 = 200_000;

#[inline(always)]
fn prio(task: Typed) -> i32 {
    task.read(offset!(task_prio))
}

/// The limit that has marked a runnable task itself. A real-time limit marks its CPU instead.
#[inline(always)]
pub fn own_limit(task: Typed) -> u32 {
    match prio(task) {
        100.. if cgroup::is_throttled(task) => limit::CGROUP,
        ..0 if deadline::is_throttled(task) => limit::DEADLINE,
        _ => limit::NONE,
    }
}

/// The limit that takes the CPU from `prev`, which is not the idle task.
#[inline(always)]
pub fn at_switch_out(cpu: Cpu, prev: Typed, next: Typed, is_blocking: bool) -> u32 {
    // A real-time task that blocks may have spent the time of others.
    let shared =
        if let 0..100 = prio(prev) { real_time::begin(cpu, prev, next) } else { limit::NONE };
    match shared {
        _ if is_blocking => limit::NONE,
        limit::NONE => own_limit(prev),
        _ => shared,
    }
}

/// Sends what the task's limit, if it has met one, says about the wait that is now ending.
#[inline(always)]
pub fn report(cpu: Cpu, known: Known, task: Typed, wait_ns: u64) {
    let mut record = Throttle {
        header: cpu.header(lifecycle::THROTTLE),
        tid: known.ids.tid,
        left_throttled: known.memo.left_throttled.get().into(),
        wait_ns,
        ..Throttle::default()
    };
    match prio(task) {
        100.. => cgroup::describe(task.address(), &mut record),
        0..100 => real_time::describe(cpu, task, &mut record),
        ..0 => deadline::describe(task.address(), &mut record),
    }
    if record.limit != limit::NONE && !send_if_roomy(&record) {
        cpu.control.lost_lifecycle.increment();
    }
}
