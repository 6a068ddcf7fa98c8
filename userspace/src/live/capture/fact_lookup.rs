//! Makes the facts that need more than a probe's record, by looking up cgroups' paths and interrupts' names.

use std::sync::Arc;

use perfweave_abi::slot::{self, Slot, interrupt};
use perfweave_abi::{lifecycle, resource};
use rustc_hash::FxHashMap;

use super::cgroup_facts::CgroupDescriber;
use super::memory_limits::{MemoryLimit, MemoryLimits};
use super::throttles::Throttles;
use crate::events::cpus::CpuSet;
use crate::events::perf_data::cursor::until_nul;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{
    AFFINITY_CPUS, Fact, Interrupt, LongInterrupt, Reclaim, TaskFacts,
};
use crate::host::read_text;

const SOFTIRQ_NAMES: [&str; 10] =
    ["HI", "TIMER", "NET_TX", "NET_RX", "BLOCK", "IRQ_POLL", "TASKLET", "SCHED", "HRTIMER", "RCU"];

pub struct FactLookup {
    possible: CpuSet,
    /// Whether the probes send every interrupt, and not only the long ones.
    has_all_interrupts: bool,
    cgroups: CgroupDescriber,
    memory_limits: MemoryLimits,
    irq_names: FxHashMap<u64, Comm>,
    throttles: Throttles,
}

impl FactLookup {
    pub fn new(possible: CpuSet, has_all_interrupts: bool) -> Self {
        Self {
            possible,
            has_all_interrupts,
            cgroups: CgroupDescriber::new(),
            memory_limits: MemoryLimits::new(),
            irq_names: FxHashMap::default(),
            throttles: Throttles::default(),
        }
    }

    pub fn task(&mut self, seen: &lifecycle::Seen, mut emit: impl FnMut(Fact)) {
        let tid = seen.task.ids.tid;
        self.introduce_cgroup(seen.cgroup_id, tid, seen.task.header.time_ns, &mut emit);
        let is_allowed = |&cpu: &u32| seen.affinity[cpu as usize / 64] >> (cpu % 64) & 1 == 1;
        let known = self.possible.0.range(..AFFINITY_CPUS).copied();
        let affinity = known.clone().any(|cpu| !is_allowed(&cpu)).then(|| {
            // The set is extended rather than collected, because `collect` would first build a vector.
            let mut allowed = CpuSet::default();
            allowed.0.extend(known.filter(is_allowed));
            allowed
        });
        emit(Fact::Task(Arc::new(TaskFacts {
            tid,
            policy: seen.policy as u32,
            cgroup_id: seen.cgroup_id,
            affinity,
        })));
    }

    pub fn note_new_cgroup(&mut self, made: &lifecycle::NewCgroup) {
        let path = until_nul(&made.path);
        if path.len() + 1 < made.path.len() {
            self.cgroups.paths.note_made(made.id, path);
        }
    }

    fn introduce_cgroup(&mut self, id: u64, tid: u32, time_ns: u64, emit: impl FnMut(Fact)) {
        self.cgroups.newly_met(id, tid, time_ns).into_iter().map(Fact::Cgroup).for_each(emit);
    }

    pub fn changed_cgroups(&mut self, time_ns: u64) -> impl Iterator<Item = Fact> {
        self.cgroups.changed(time_ns).into_iter().map(Fact::Cgroup)
    }

    pub fn throttle(&mut self, record: &lifecycle::Throttle, mut emit: impl FnMut(Fact)) {
        if let Some(throttle) = self.throttles.of_wait(record) {
            if throttle.cgroup_id != 0 {
                self.introduce_cgroup(throttle.cgroup_id, throttle.tid, throttle.end_ns, &mut emit);
            }
            emit(Fact::Throttle(Arc::new(throttle)));
        }
    }

    pub fn reclaim(
        &mut self,
        &resource::Reclaim { header, ids, cgroup_id }: &resource::Reclaim,
    ) -> Fact {
        let (tid, is_end) = (ids.tid, header.kind == lifecycle::RECLAIM_END);
        let limit = if is_end {
            &MemoryLimit::default()
        } else {
            self.memory_limits.of(cgroup_id, tid, header.time_ns)
        };
        let (path, limit_bytes, is_refaulting) =
            (limit.path.clone(), limit.bytes, limit.is_refaulting);
        Fact::Reclaim(Arc::new(Reclaim {
            path,
            tid,
            is_end,
            cgroup_id,
            limit_bytes,
            is_refaulting,
        }))
    }

    pub fn interrupt(&mut self, slot: &Slot) -> Fact {
        let (number, is_soft) =
            (slot.get(interrupt::NUMBER), slot.get(slot::KIND) == slot::SOFT_IRQ);
        let name = match number {
            interrupt::BURST => Comm::new(b"(burst)"),
            interrupt::AFTER_HARD => Comm::new(b"(unnamed)"),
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
        let duration_ns = slot.get(interrupt::DURATION_NS);
        match self.has_all_interrupts {
            true => Fact::Interrupt(Interrupt { is_soft, name, duration_ns }),
            false => Fact::LongInterrupt(LongInterrupt { is_soft, name, duration_ns }),
        }
    }
}
