//! Divides memory among the CPUs' rings.
//!
//! A virtual machine may report 128 possible CPUs and have only two, so the memory is divided among the online CPUs.

use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;

use crate::events::cpus::CpuSet;
use crate::host::checks::has_capability;

/// The smallest share of a budget that a ring gets. It has room for a few of the largest records that hold no user
/// stack.
pub const LEAST_RING_BYTES: usize = 32 << 10;
/// A few rings of this size fit in the 516 KiB that perf_event lets anyone lock for each CPU.
const ALWAYS_LOCKABLE_BYTES: usize = 128 << 10;

/// Returns the least size of a ring whose samples each have room for `stack_bytes` of user stack. Such a ring holds a
/// few samples.
pub fn least_stacks_ring_bytes(stack_bytes: u32) -> usize {
    (4 * stack_bytes as usize).next_power_of_two().max(LEAST_RING_BYTES)
}

/// Returns the size of each CPU's ring: `wanted_bytes`, or less if the rings together would exceed `budget_bytes`.
pub fn ring_share(budget_bytes: usize, cpus: usize, wanted_bytes: usize) -> usize {
    let share = (budget_bytes / cpus.max(1)).max(LEAST_RING_BYTES);
    wanted_bytes.min(1 << share.ilog2()).max(page_size())
}

/// Returns the size of each possible CPU's ring of scheduler events. All these rings are made at the start, so the CPUs
/// that are offline then share a further quarter of the budget.
pub fn scheduler_rings(
    possible: &CpuSet,
    online: &CpuSet,
    online_bytes: usize,
    budget_bytes: usize,
) -> Vec<usize> {
    let offline = (possible.span() as usize).saturating_sub(online.0.len());
    let offline_bytes = ring_share(budget_bytes / 4, offline, online_bytes);
    let bytes = |cpu| if online.0.contains(&cpu) { online_bytes } else { offline_bytes };
    (0..possible.span()).map(bytes).collect()
}

/// Returns how much memory this process may lock, or `None` if there is no limit.
pub fn lockable_bytes() -> Option<usize> {
    let limit = getrlimit(Resource::Memlock).current;
    limit.filter(|_| !has_capability(CapabilitySet::IPC_LOCK)).map(|bytes| bytes as usize)
}

/// Returns the largest size to allow a perf ring, so that all the rings fit in `lockable_bytes`. `wanted_bytes` has the
/// size that each of a CPU's rings asks for. The result is never less than [`ALWAYS_LOCKABLE_BYTES`].
pub fn largest_lockable(
    lockable_bytes: Option<usize>,
    cpus: usize,
    wanted_bytes: &[usize],
) -> usize {
    let fits = |largest: usize| {
        let each: usize = wanted_bytes.iter().map(|bytes| largest.min(*bytes) + page_size()).sum();
        lockable_bytes.is_none_or(|lockable_bytes| cpus * each <= lockable_bytes)
    };
    let mut sizes = (ALWAYS_LOCKABLE_BYTES.ilog2()..=30).rev().map(|log2| 1 << log2);
    sizes.find(|&largest| fits(largest)).unwrap_or(ALWAYS_LOCKABLE_BYTES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_that_are_only_possible_take_nothing_from_those_online() {
        let [online, possible]: [CpuSet; 2] = ["0-1", "0-127"].map(|list| list.parse().unwrap());
        let online_bytes = ring_share(4 << 20, online.0.len(), 4 << 20);
        let rings = scheduler_rings(&possible, &online, online_bytes, 4 << 20);
        assert_eq!((rings.len(), &rings[..2]), (128, &[2 << 20; 2][..]));
        assert!(rings[2..].iter().all(|&bytes| bytes == LEAST_RING_BYTES.max(page_size())));
    }

    #[test]
    fn rings_are_as_large_as_the_limit_on_locked_memory_allows() {
        let wanted = [512 << 10, 4 << 20];
        let largest = |limit, cpus| largest_lockable(limit, cpus, &wanted).min(4 << 20) >> 10;
        assert_eq!([largest(None, 64), largest(Some(16 << 20), 2)], [4096; 2]);
        assert_eq!([2, 64].map(|cpus| largest(Some(8 << 20), cpus)), [2048, 128]);
    }
}
