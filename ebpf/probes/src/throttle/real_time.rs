//! The limits on real-time tasks. They hold back all such tasks of a CPU, or of one cgroup there,
//! so the start and the end are kept for the CPU.

use perfweave_abi::lifecycle::Throttle;
use perfweave_abi::limit;
use perfweave_abi::settings::ABSENT;

use crate::kernel::{Address, Typed, now_ns, offset};
use crate::output::Cpu;
use crate::target::group_cgroup_id;

const DEPTH_LIMIT: u32 = 8;

/// The nearest of the task's real-time queues that `is_wanted`, or null.
#[inline(always)]
fn find_queue(task: Typed, is_wanted: impl Fn(Address) -> bool) -> Address {
    if offset!(rt_rq_throttled) == ABSENT {
        return Address(0);
    }
    if offset!(rt_queue) == ABSENT {
        let queue = task.address().follow(offset!(task_cfs_rq));
        let only = queue.follow(offset!(cfs_rq_rq)).inner(offset!(rq_rt));
        return if is_wanted(only) { only } else { Address(0) };
    }
    let mut entity = task.address().inner(offset!(task_rt));
    for _ in 0..DEPTH_LIMIT {
        let queue = entity.follow(offset!(rt_queue));
        if queue.is_null() || is_wanted(queue) {
            return queue;
        }
        entity = entity.follow(offset!(rt_parent));
    }
    Address(0)
}

#[inline(always)]
fn is_throttled(queue: Address) -> bool {
    queue.read::<u32>(offset!(rt_rq_throttled)) != 0
}

/// The server that chose the task ahead of the real-time ones, or null.
#[inline(always)]
fn server_of(task: Address) -> Address {
    if offset!(task_dl_server) == ABSENT {
        Address(0)
    } else {
        task.follow(offset!(task_dl_server))
    }
}

/// Notes and returns the limit that is in force as a real-time task leaves the CPU.
#[inline(always)]
pub fn begin(cpu: Cpu, prev: Typed, next: Typed) -> u32 {
    let (limit, limiter) = match find_queue(prev, is_throttled) {
        Address(0) => (limit::FAIR_SERVER, server_of(next.address())),
        queue => (limit::REAL_TIME, queue),
    };
    if limiter.is_null() {
        return limit::NONE;
    }
    if !is_in_force(cpu) || cpu.control.real_time_limiter.get() != limiter.0 {
        cpu.control.real_time_limit.set(limit.into());
        cpu.control.real_time_limiter.set(limiter.0);
        cpu.control.real_time_resumed_ns.set(0);
        cpu.control.real_time_throttled_ns.set(now_ns());
    }
    limit
}

#[inline(always)]
fn is_in_force(cpu: Cpu) -> bool {
    cpu.control.real_time_throttled_ns.get() > cpu.control.real_time_resumed_ns.get()
}

/// Notes the end of a limit. It is asked at each switch and timer, with the task that has the CPU.
#[inline(always)]
pub fn check_end(cpu: Cpu, holder: impl FnOnce() -> Address) {
    if !is_in_force(cpu) {
        return;
    }
    let goes_on = match cpu.control.real_time_limit.get() as u32 {
        limit::REAL_TIME => is_throttled(Address(cpu.control.real_time_limiter.get())),
        _ => !server_of(holder()).is_null(),
    };
    if !goes_on {
        cpu.control.real_time_resumed_ns.set(now_ns());
    }
}

/// Fills in the CPU's last limit, if that applied to this task and ended during its wait.
#[inline(always)]
pub fn describe(cpu: Cpu, task: Typed, record: &mut Throttle) {
    let (control, limiter) = (cpu.control, Address(cpu.control.real_time_limiter.get()));
    (record.start_ns, record.end_ns) =
        (control.real_time_throttled_ns.get(), control.real_time_resumed_ns.get());
    if record.end_ns + record.wait_ns <= record.header.time_ns {
        return;
    }
    if control.real_time_limit.get() == limit::FAIR_SERVER.into() {
        (record.limit, record.period_ns) = (limit::FAIR_SERVER, limiter.read(offset!(dl_period)));
        record.quota_ns = record.period_ns.saturating_sub(limiter.read(offset!(dl_runtime)));
    } else if !find_queue(task, |queue| queue.0 == limiter.0).is_null() {
        record.limit = limit::REAL_TIME;
        if offset!(group_rt_period) != ABSENT {
            let group = limiter.follow(offset!(rt_rq_group));
            record.cgroup_id = group_cgroup_id(group);
            record.quota_ns = group.read(offset!(group_rt_runtime));
            record.period_ns = group.read(offset!(group_rt_period));
        }
    }
}
