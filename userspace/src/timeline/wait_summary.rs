//! Finds the threads that waited longest, for `record`'s summary. Running the model would cost the recorder too much,
//! so this module sums the kernel's count at each switch-in, and uses the model's rule for the start of a wait.

use super::causes::enqueued_ns;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Body, Change, Enqueue, EnqueueKind, Event, Switch, TidMap};

const KEPT: usize = 3;
const WAKEUPS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    pub tid: u32,
    pub comm: Comm,
    pub wait_ns: u64,
}

pub struct WaitSummary {
    /// The tid and time of recent wake-ups, indexed by the tid's low bits.
    wakeups: Box<[(u32, u64); WAKEUPS]>,
    living: TidMap<Waiter>,
    longest: Vec<Waiter>,
}

impl Default for WaitSummary {
    fn default() -> Self {
        Self { wakeups: Box::new([(0, 0); _]), living: TidMap::default(), longest: Vec::new() }
    }
}

impl WaitSummary {
    pub fn push(&mut self, event: &Event, comm_of: impl Fn(u32) -> Comm) {
        match &event.body {
            Body::Switch(switch) => {
                self.push_switch(event.time_ns, switch, comm_of(switch.next_tid))
            }
            Body::Enqueue(enqueue) => self.push_enqueue(event.time_ns, enqueue),
            Body::Change(Change::Exit { task, .. }) => self.retire(task.tid),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn push_enqueue(&mut self, time_ns: u64, &Enqueue { kind, tid, .. }: &Enqueue) {
        if kind == EnqueueKind::Waking {
            self.wakeups[tid as usize % WAKEUPS] = (tid, time_ns);
        }
    }

    /// Adds the wait that the switch ends. `comm` is the name of the incoming task.
    #[inline(always)]
    pub fn push_switch(&mut self, time_ns: u64, switch: &Switch, comm: Comm) {
        let (tid, Some(_)) = (switch.next_tid, switch.kernel_wait_ns) else { return };
        let wakeup = &mut self.wakeups[tid as usize % WAKEUPS];
        let woken_ns = if wakeup.0 == tid { std::mem::take(wakeup).1 } else { 0 };
        let wait_ns = time_ns.saturating_sub(enqueued_ns(woken_ns, time_ns, switch.kernel_wait_ns));
        if wait_ns == 0 {
            return;
        }
        let waiter = self.living.get_or_insert_with(tid, move || Waiter { tid, comm, wait_ns: 0 });
        (waiter.comm, waiter.wait_ns) = (comm, waiter.wait_ns + wait_ns);
    }

    fn retire(&mut self, tid: u32) {
        self.longest.extend(self.living.remove(tid).filter(|waiter| !waiter.comm.is_perfweave()));
        self.longest.sort_by_key(|waiter| std::cmp::Reverse(waiter.wait_ns));
        self.longest.truncate(KEPT);
    }

    /// Returns the threads that waited longest, the longest first. Perfweave's own threads are left out.
    pub fn take_longest(&mut self) -> Vec<Waiter> {
        self.living.tids().collect::<Vec<_>>().into_iter().for_each(|tid| self.retire(tid));
        std::mem::take(&mut self.longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{switch_after_wait, waking};

    #[test]
    fn the_kernels_count_reaches_only_back_to_the_wakeup() {
        let mut waits = WaitSummary::default();
        waits.push(&waking(990, 7), |_| Comm::UNKNOWN);
        for (time_ns, wait_ns) in [(1000, 900), (1500, 500)] {
            waits.push(&switch_after_wait(time_ns, 0, 7, wait_ns), |_| Comm::UNKNOWN);
        }
        assert_eq!(waits.take_longest()[0].wait_ns, 510);
    }
}
