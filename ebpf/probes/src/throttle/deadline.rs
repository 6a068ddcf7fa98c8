//! The budget of a SCHED_DEADLINE task. It also gives up the rest of it by yielding.

use perfweave_abi::lifecycle::Throttle;
use perfweave_abi::limit;

use crate::kernel::{Address, Typed, offset};

#[inline(always)]
pub fn is_throttled(task: Typed) -> bool {
    task.address().inner(offset!(task_dl)).bit(offset!(dl_throttled_bit))
}

/// Its timer is set only to end a throttle, so one that fell due during the wait marks that end.
#[inline(always)]
pub fn describe(task: Address, record: &mut Throttle) {
    let entity = task.inner(offset!(task_dl));
    record.end_ns = entity.read(offset!(dl_replenished_at));
    if record.end_ns + record.wait_ns > record.header.time_ns {
        record.limit = limit::DEADLINE;
        record.quota_ns = entity.read(offset!(dl_runtime));
        record.period_ns = entity.read(offset!(dl_period));
    }
}
