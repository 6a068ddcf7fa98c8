//! The kernel's own count of a task's waits, which is the one in its schedstat.

use perfweave_abi::settings::ABSENT;

use crate::identity::Known;
use crate::kernel::{Address, Typed, now_us, offset};

/// How far the run queue's clock and ours may differ over a short wait.
const CLOCK_SLACK_US: u64 = 50;

#[inline(always)]
fn is_counted() -> bool {
    offset!(task_run_delay) != ABSENT && offset!(cfs_rq_rq) != ABSENT
}

/// What this switch-in and any migrations before it add to the count, as
/// [`perfweave_abi::slot::switch::WAIT_NS`] stores it.
///
/// The kernel adds `rq->clock - last_queued` just after this tracepoint, and added the time spent
/// on other run queues as the task left them.
#[inline(always)]
pub fn take(known: Known, task: Typed) -> u64 {
    if !is_counted() {
        return 0;
    }
    let queued_here_ns = match task.read::<u64>(offset!(task_last_queued)) {
        0 => 0,
        since_ns => task.run_queue().read::<u64>(offset!(rq_clock)).saturating_sub(since_ns),
    };
    let total_ns = task.read::<u64>(offset!(task_run_delay)) + queued_here_ns + 1;
    let previous_ns = known.memo.run_delay_ns.get();
    known.memo.run_delay_ns.set(total_ns);
    let is_continuous = previous_ns != 0 && previous_ns <= total_ns;
    1 + if is_continuous { total_ns - previous_ns } else { queued_here_ns }
}

/// The same for a task that came in unseen, whose wait the kernel has already added.
#[inline(always)]
pub fn take_late(known: Known, task: Address) -> u64 {
    if !is_counted() || known.is_idle() {
        return 0;
    }
    let total_ns = task.read::<u64>(offset!(task_run_delay)) + 1;
    let previous_ns = known.memo.run_delay_ns.get();
    known.memo.run_delay_ns.set(total_ns);
    known.memo.miscounted_until_us.set(0);
    if previous_ns != 0 && previous_ns <= total_ns { 1 + total_ns - previous_ns } else { 0 }
}

/// From Linux 6.12 a sleeping task can stay on its run queue for a while. If it is moved meanwhile,
/// the kernel starts counting. This notes the wake-up of such a task, whose record may get lost.
#[inline(always)]
pub fn note_wakeup(known: Known, task: Typed) {
    if is_counted() && task.read::<u64>(offset!(task_last_queued)) != 0 {
        known.memo.miscounted_until_us.set(now_us());
    }
}

/// Whether the wait that is ending was counted from before its wake-up.
#[inline(always)]
pub fn take_has_sleep(known: Known, wait_ns: u64) -> bool {
    let woken_us = known.memo.miscounted_until_us.get();
    if woken_us == 0 {
        return false;
    }
    known.memo.miscounted_until_us.set(0);
    wait_ns >> 10 > u64::from(now_us().wrapping_sub(woken_us)) + CLOCK_SLACK_US
}
