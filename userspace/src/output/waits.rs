//! Who waited longest, for the summary. It adds up the kernel's own count at each switch-in, which
//! costs the recorder far less than the scheduler model would.

use rustc_hash::FxHashMap;

use crate::format::side_band::Comm;

const KEPT: usize = 3;

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub tid: u32,
    pub comm: Comm,
    pub wait_ns: u64,
}

#[derive(Default)]
pub struct Waits {
    living: FxHashMap<u32, Waiter>,
    longest: Vec<Waiter>,
}

impl Waits {
    #[inline(always)]
    pub fn add(&mut self, tid: u32, comm: Comm, wait_ns: u64) {
        let waiter = self.living.entry(tid).or_insert(Waiter { tid, comm, wait_ns: 0 });
        (waiter.comm, waiter.wait_ns) = (comm, waiter.wait_ns + wait_ns);
    }

    pub fn retire(&mut self, tid: u32) {
        self.longest.extend(self.living.remove(&tid));
        self.longest.sort_by_key(|waiter| std::cmp::Reverse(waiter.wait_ns));
        self.longest.truncate(KEPT);
    }

    /// The longest first.
    pub fn take_longest(&mut self) -> Vec<Waiter> {
        self.living
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|tid| self.retire(tid));
        std::mem::take(&mut self.longest)
    }
}
