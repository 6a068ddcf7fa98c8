//! Makes the facts for which a probe's record is not enough: looks up cgroups' paths and
//! interrupts' names, and works out when a wait was throttled.

use std::collections::BTreeSet;
use std::sync::Arc;

use perfweave_abi::lifecycle;
use perfweave_abi::slot::{self, Slot, interrupt};
use rustc_hash::FxHashMap;

use crate::event::perfweave_events::{
    AFFINITY_CPUS, CgroupFacts, Fact, Interrupt, TaskFacts, Throttle,
};
use crate::format::side_band::Comm;
use crate::host::cgroup_paths::CgroupPaths;
use crate::host::cpus::CpuSet;
use crate::host::read_text;

const SOFTIRQ_NAMES: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];
/// A switch-in this soon after a refill is taken to be caused by it.
const PROMPT_NS: u64 = 1_000_000;

pub struct FactLookup {
    possible: CpuSet,
    cgroups: CgroupPaths,
    irq_names: FxHashMap<u64, Comm>,
}

impl FactLookup {
    pub fn new(possible: CpuSet) -> Self {
        Self { possible, cgroups: CgroupPaths::new(), irq_names: FxHashMap::default() }
    }

    pub fn task(&mut self, seen: &lifecycle::Seen, mut emit: impl FnMut(Fact)) {
        let tid = seen.task.ids.tid;
        self.introduce_cgroup(seen.cgroup_id, tid, &mut emit);
        let is_allowed = |&cpu: &u32| seen.affinity[cpu as usize / 64] >> (cpu % 64) & 1 == 1;
        let known = self.possible.0.range(..AFFINITY_CPUS).copied();
        let allowed: BTreeSet<_> = known.clone().filter(is_allowed).collect();
        let affinity = (allowed.len() < known.count()).then_some(CpuSet(allowed));
        emit(Fact::Task(Arc::new(TaskFacts {
            tid,
            policy: seen.policy as u32,
            cgroup_id: seen.cgroup_id,
            affinity,
        })));
    }

    fn introduce_cgroup(&mut self, id: u64, tid: u32, emit: &mut impl FnMut(Fact)) {
        for found in self.cgroups.newly_found(id, tid) {
            let (quota_ns, period_ns) = found.quota_and_period_ns.unwrap_or_default();
            emit(Fact::Cgroup(Arc::new(CgroupFacts {
                id: found.id,
                path: found.path,
                quota_ns,
                period_ns,
            })));
        }
    }

    pub fn throttle(&mut self, record: &lifecycle::Throttle, mut emit: impl FnMut(Fact)) {
        if let Some((start_ns, end_ns)) = throttled_span(record) {
            self.introduce_cgroup(record.cgroup_id, record.tid, &mut emit);
            let &lifecycle::Throttle { tid, cgroup_id, quota_ns, period_ns, .. } = record;
            emit(Fact::Throttle(Arc::new(Throttle {
                tid,
                cgroup_id,
                quota_ns,
                period_ns,
                start_ns,
                end_ns,
            })));
        }
    }

    pub fn interrupt(&mut self, slot: &Slot) -> Fact {
        let (number, is_soft) =
            (slot.get(interrupt::NUMBER), slot.get(slot::KIND) == slot::SOFT_IRQ);
        let name = match number {
            _ if is_soft => {
                Comm::new(SOFTIRQ_NAMES.get(number as usize).unwrap_or(&"?").as_bytes())
            }
            interrupt::LOCAL_TIMER => Comm::new(b"local_timer"),
            interrupt::FUNCTION_CALL => Comm::new(b"call_function"),
            interrupt::IRQ_WORK => Comm::new(b"irq_work"),
            _ => *self.irq_names.entry(number).or_insert_with(|| {
                let actions = read_text(format!("/sys/kernel/irq/{number}/actions"))
                    .filter(|actions| !actions.is_empty());
                Comm::new(actions.unwrap_or_else(|| format!("irq {number}")).as_bytes())
            }),
        };
        Fact::Interrupt(Interrupt { is_soft, name, duration_ns: slot.get(interrupt::DURATION_NS) })
    }
}

/// The part of a wait that was throttled. It ends at a refill of the quota, or at the switch-in
/// if runtime came back from another CPU first.
fn throttled_span(record: &lifecycle::Throttle) -> Option<(u64, u64)> {
    let (now_ns, period_ns) = (record.header.time_ns, record.period_ns.max(1));
    let queued_ns = now_ns.saturating_sub(record.wait_ns);
    let periods_ahead = record.next_refill_ns.saturating_sub(now_ns).div_ceil(period_ns);
    let refill_ns = record.next_refill_ns.saturating_sub(periods_ahead * period_ns);
    let left_throttled = record.left_throttled != 0;
    let start_ns =
        if left_throttled { queued_ns } else { now_ns.saturating_sub(record.since_throttle_ns) };
    let is_within_wait = start_ns + PROMPT_NS >= queued_ns;
    let end_ns = match refill_ns.checked_sub(start_ns) {
        // A cgroup that overran its quota can need several refills.
        Some(_) if left_throttled || (is_within_wait && now_ns - refill_ns < PROMPT_NS) => {
            refill_ns
        }
        Some(since_ns) => refill_ns - since_ns / period_ns * period_ns,
        None if is_within_wait => now_ns,
        None => return None,
    };
    Some((start_ns.max(queued_ns), end_ns)).filter(|(start_ns, end_ns)| start_ns < end_ns)
}

#[cfg(test)]
mod tests {
    use zerocopy::FromZeros;

    use super::*;

    /// In milliseconds, for a switch-in at 1050 with refills at each hundred.
    fn span(wait: u64, since_throttle: Option<u64>) -> Option<(u64, u64)> {
        const MS: u64 = 1_000_000;
        let mut record = lifecycle::Throttle::new_zeroed();
        (record.header.time_ns, record.next_refill_ns, record.period_ns) =
            (1050 * MS, 1100 * MS, 100 * MS);
        (record.wait_ns, record.since_throttle_ns) = (wait * MS, since_throttle.unwrap_or(0) * MS);
        record.left_throttled = since_throttle.is_none().into();
        throttled_span(&record).map(|(start_ns, end_ns)| (start_ns / MS, end_ns / MS))
    }

    #[test]
    fn throttling_ends_at_the_refill_and_an_old_one_is_not_blamed() {
        assert_eq!(span(80, None), Some((970, 1000)));
        assert_eq!(span(20, None), Some((1030, 1050)), "runtime came back early");
        assert_eq!(
            span(80, Some(60)),
            Some((990, 1000)),
            "queued when another task spent the quota"
        );
        assert_eq!(span(60, Some(120)), Some((990, 1000)), "woken into a throttled queue");
        assert_eq!(span(80, Some(500)), None);
    }
}
