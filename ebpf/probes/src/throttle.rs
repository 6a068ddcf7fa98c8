//! CPU quotas. No tracepoint reports throttling, so its traces are read at the switches.

use perfweave_abi::lifecycle::{self, Throttle};
use perfweave_abi::settings::ABSENT;

use crate::identity::Known;
use crate::kernel::{Typed, offset};
use crate::output::{Cpu, send_if_roomy};
use crate::target::cgroup_id;

/// A shorter wait is not worth a look at the quotas.
pub const WORTH_A_LOOK_NS: u64 = 200_000;
const DEPTH_LIMIT: u32 = 16;
const UNLIMITED: u64 = u64::MAX;

/// Whether a task that leaves the CPU runnable does so because its quota is spent. Newer kernels
/// mark each task, and older ones take its whole queue away.
#[inline(always)]
pub fn is_throttled(task: Typed) -> bool {
    if offset!(task_throttled) != ABSENT {
        task.read::<u8>(offset!(task_throttled)) != 0
    } else if offset!(cfs_rq_throttle_count) != ABSENT {
        task.follow(offset!(task_cfs_rq)).read::<u32>(offset!(cfs_rq_throttle_count)) != 0
    } else {
        false
    }
}

/// Sends what the nearest quota that has ever run out says about the wait that is now ending.
#[inline(always)]
pub fn report(cpu: Cpu, known: Known, task: Typed, wait_ns: u64) {
    if offset!(group_quota) == ABSENT {
        return;
    }
    let left_throttled = known.memo.left_throttled.get();
    if left_throttled == 0 && offset!(task_throttled) != ABSENT {
        return;
    }
    let queue = task.address().follow(offset!(task_cfs_rq));
    let mut group = queue.follow(offset!(cfs_rq_group));
    for _ in 0..DEPTH_LIMIT {
        let has_run_out = || group.read::<u32>(offset!(group_times_throttled)) != 0;
        if group.is_null()
            || (group.read::<u64>(offset!(group_quota)) != UNLIMITED
                && (left_throttled != 0 || has_run_out()))
        {
            break;
        }
        group = group.follow(offset!(group_parent));
    }
    if group.is_null() {
        return;
    }
    let run_queue = queue.follow(offset!(cfs_rq_rq));
    let mut clock_ns: u64 = run_queue.read(offset!(rq_throttle_clock));
    if offset!(rq_lost_idle_time) != ABSENT {
        clock_ns = clock_ns.wrapping_sub(run_queue.read(offset!(rq_lost_idle_time)));
    }
    // A task group begins with its state in the cgroup.
    let cgroup = group.follow(offset!(css_cgroup));
    let record = Throttle {
        header: cpu.header(lifecycle::THROTTLE),
        tid: known.ids.tid,
        left_throttled: left_throttled as u32,
        wait_ns,
        since_throttle_ns: clock_ns.saturating_sub(queue.read(offset!(cfs_rq_throttled_at))),
        next_refill_ns: group.read(offset!(group_next_refill)),
        cgroup_id: cgroup_id(cgroup),
        quota_ns: group.read(offset!(group_quota)),
        period_ns: group.read(offset!(group_period)),
    };
    if !send_if_roomy(&record) {
        cpu.control.lost_lifecycle.increment();
    }
}
