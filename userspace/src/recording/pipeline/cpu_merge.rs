//! Merges the CPUs' own streams by time, for the events that come by the million.
//!
//! [`CpuMerge`] works like [`super::sorter`], except that events with equal times on two CPUs come out in the order of
//! the CPUs. It is quicker because each CPU has its own queue, and a sort key is one word: the time in the high bits
//! and the CPU's number in the low bits.

use std::collections::VecDeque;

use crate::events::cpus::CPU_LIMIT;

/// The number of low bits of a sort key that hold the CPU. It is one more than the CPUs need, which leaves room for
/// events that belong to no CPU.
const CPU_BITS: u32 = CPU_LIMIT.ilog2() + 1;
/// The longest span of time that fits in the remaining bits of a sort key, about 13 days.
const SPAN_LIMIT_NS: u64 = u64::MAX >> CPU_BITS;

pub trait Timed {
    fn time_ns(&self) -> u64;
}

struct Queue<T> {
    items: VecDeque<T>,
    /// The number of `items` that the release in progress has copied out.
    taken: usize,
    newest_ns: u64,
    /// Whether `items` is out of order. That happens when an interrupt writes its event ahead of the event of the code
    /// that it interrupted.
    is_disordered: bool,
}

pub struct CpuMerge<T> {
    queues: Vec<Queue<T>>,
    keys: Vec<u64>,
}

impl<T> Default for CpuMerge<T> {
    fn default() -> Self {
        Self { queues: Vec::new(), keys: Vec::new() }
    }
}

impl<T: Timed + Copy> CpuMerge<T> {
    #[inline(always)]
    fn queue(&mut self, cpu: u32) -> &mut Queue<T> {
        let index = cpu.min(CPU_LIMIT) as usize;
        if self.queues.len() <= index {
            self.queues.resize_with(index + 1, || Queue {
                items: VecDeque::new(),
                taken: 0,
                newest_ns: 0,
                is_disordered: false,
            });
        }
        &mut self.queues[index]
    }

    #[inline(always)]
    pub fn extend(&mut self, cpu: u32, items: impl IntoIterator<Item = T>) {
        let queue = self.queue(cpu);
        let (mut newest_ns, mut is_disordered) = (queue.newest_ns, queue.is_disordered);
        queue.items.extend(items.into_iter().inspect(|item| {
            is_disordered |= item.time_ns() < std::mem::replace(&mut newest_ns, item.time_ns())
        }));
        (queue.newest_ns, queue.is_disordered) = (newest_ns, is_disordered);
    }

    /// Appends every item up to `until_ns` to `out` in order of time, each with its CPU.
    pub fn release(&mut self, until_ns: u64, out: &mut Vec<(T, u32)>) {
        while self.sort_keys(until_ns) {
            let queues = &mut self.queues[..];
            out.extend(self.keys.iter().map(|key| {
                let cpu = key & ((1 << CPU_BITS) - 1);
                let queue = &mut queues[cpu as usize];
                queue.taken += 1;
                (queue.items[queue.taken - 1], cpu as u32)
            }));
            for queue in queues {
                queue.items.drain(..std::mem::take(&mut queue.taken));
            }
        }
    }

    /// Frees the spare capacity that a burst of events has left.
    pub fn shrink(&mut self) {
        self.queues.iter_mut().for_each(|queue| queue.items.shrink_to_fit());
        self.keys = Vec::new();
    }

    /// Fills `keys` with the sorted keys of the items up to `until_ns`, covering at most [`SPAN_LIMIT_NS`]. Returns
    /// whether there are any such items.
    fn sort_keys(&mut self, until_ns: u64) -> bool {
        for queue in self.queues.iter_mut().filter(|queue| queue.is_disordered) {
            queue.items.make_contiguous().sort_by_key(T::time_ns);
            (queue.newest_ns, queue.is_disordered) =
                (queue.items.back().map_or(0, T::time_ns), false);
        }
        let first_ns = self
            .queues
            .iter()
            .filter_map(|queue| queue.items.front())
            .map(T::time_ns)
            .min()
            .unwrap_or(0);
        let until_ns = until_ns.min(first_ns.saturating_add(SPAN_LIMIT_NS));
        self.keys.clear();
        for (cpu, queue) in (0..).zip(&self.queues) {
            let (front, back) = queue.items.as_slices();
            for part in [front, back] {
                let ready = &part[..part.partition_point(|item| item.time_ns() <= until_ns)];
                self.keys
                    .extend(ready.iter().map(|item| (item.time_ns() - first_ns) << CPU_BITS | cpu));
            }
        }
        // Each queue's keys are already in order. The stable sort finds those runs, and only has to merge them.
        self.keys.sort();
        !self.keys.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{any, prop_assert_eq, prop_oneof, proptest};

    use super::*;

    impl Timed for (u64, usize) {
        fn time_ns(&self) -> u64 {
            self.0
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn output_is_by_time_then_cpu_then_arrival(
            items in proptest::collection::vec((prop_oneof![0..40_u64, any::<u64>()], 0..5_u32), 0..200),
            pause_ns in 0..40_u64,
        ) {
            let (mut merge, mut merged) = (CpuMerge::default(), Vec::new());
            let mut expected: Vec<_> = (0..).zip(items).map(|(index, (time_ns, cpu))| (time_ns, cpu, index)).collect();
            expected.iter().for_each(|&(time_ns, cpu, index)| merge.extend(cpu, [(time_ns, index)]));
            merge.release(pause_ns, &mut merged);
            prop_assert_eq!(merged.len(), expected.iter().filter(|item| item.0 <= pause_ns).count());
            merge.release(u64::MAX, &mut merged);
            expected.sort();
            let merged = merged.into_iter().map(|((time_ns, index), cpu)| (time_ns, cpu, index));
            prop_assert_eq!(merged.collect::<Vec<_>>(), expected);
        }
    }
}
