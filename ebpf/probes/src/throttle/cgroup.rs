//! The CPU quotas of cgroups, which apply to normal tasks only.

use perfweave_abi::lifecycle::Throttle;
use perfweave_abi::limit;
use perfweave_abi::settings::ABSENT;

use crate::kernel::{Address, Typed, offset};
use crate::target::group_cgroup_id;

const DEPTH_LIMIT: u32 = 16;
const UNLIMITED: u64 = u64::MAX;

/// Newer kernels mark each task, and older ones take its whole queue away.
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

/// Fills in the nearest quota that has ever run out, if there is one.
#[inline(always)]
pub fn describe(task: Address, record: &mut Throttle) {
    let left_throttled = record.left_throttled == limit::CGROUP.into();
    let marks_tasks = offset!(task_throttled) != ABSENT;
    if offset!(group_quota) == ABSENT || (marks_tasks && !left_throttled) {
        return;
    }
    let queue = task.follow(offset!(task_cfs_rq));
    let own_group = queue.follow(offset!(cfs_rq_group));
    let mut group = own_group;
    for _ in 0..DEPTH_LIMIT {
        let has_run_out = || group.read::<u32>(offset!(group_times_throttled)) != 0;
        if group.is_null()
            || (group.read::<u64>(offset!(group_quota)) != UNLIMITED
                && (left_throttled || has_run_out()))
        {
            break;
        }
        group = group.follow(offset!(group_parent));
    }
    if group.is_null() {
        return;
    }
    (record.limit, record.cgroup_id) = (limit::CGROUP, group_cgroup_id(group));
    record.end_ns = group.read(offset!(group_next_refill));
    record.quota_ns = group.read(offset!(group_quota));
    record.period_ns = group.read(offset!(group_period));
    if marks_tasks {
        return;
    }
    // These are on the run queue's clock, which keeps wall time. The clock of load tracking has a
    // time for every queue, but slows down with the CPU.
    if offset!(cfs_rq_throttled_total) != ABSENT {
        record.total_ns = queue.read(offset!(cfs_rq_throttled_total));
        record.queue_cgroup_id = group_cgroup_id(own_group);
    } else {
        let limited = group.follow(offset!(group_queues)).follow(8 * record.header.cpu);
        let clock_ns: u64 = queue.follow(offset!(cfs_rq_rq)).read(offset!(rq_clock));
        let elapsed_ns = clock_ns.saturating_sub(limited.read(offset!(cfs_rq_throttled_at)));
        record.start_ns = record.header.time_ns.saturating_sub(elapsed_ns);
    }
}
