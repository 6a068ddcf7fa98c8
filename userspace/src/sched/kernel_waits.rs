//! Who waited longest, for the summary. It adds up the kernel's own count at each switch-in, which
//! costs the recorder far less than the scheduler model would.

use rustc_hash::FxHashMap;

use crate::format::side_band::Comm;

const KEPT: usize = 3;
const WAKEUPS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub tid: u32,
    pub comm: Comm,
    pub wait_ns: u64,
}

pub struct Waits {
    /// The tid and time of recent wake-ups, by the tid's low bits.
    wakeups: Box<[(u32, u64); WAKEUPS]>,
    living: FxHashMap<u32, Waiter>,
    longest: Vec<Waiter>,
}

impl Default for Waits {
    fn default() -> Self {
        Self { wakeups: Box::new([(0, 0); _]), living: FxHashMap::default(), longest: Vec::new() }
    }
}

impl Waits {
    #[inline(always)]
    pub fn note_wakeup(&mut self, tid: u32, time_ns: u64) {
        self.wakeups[tid as usize % WAKEUPS] = (tid, time_ns);
    }

    /// Linux 6.12 sometimes counts a sleep as waiting, so no wait begins before its wake-up.
    #[inline(always)]
    pub fn add(&mut self, tid: u32, comm: Comm, mut wait_ns: u64, time_ns: u64) {
        let wakeup = &mut self.wakeups[tid as usize % WAKEUPS];
        if wakeup.0 == tid {
            wait_ns = wait_ns.min(time_ns.saturating_sub(std::mem::take(wakeup).1));
        }
        if wait_ns == 0 {
            return;
        }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_count_is_believed_only_back_to_the_wakeup() {
        let mut waits = Waits::default();
        waits.note_wakeup(7, 990);
        waits.add(7, Comm::UNKNOWN, 900, 1000);
        waits.add(7, Comm::UNKNOWN, 500, 1500);
        assert_eq!(waits.take_longest()[0].wait_ns, 510);
    }
}
