//! Finds a CPU that sat idle while a thread waited for another CPU, and says why the thread did not use the idle one.

use std::sync::Arc;

use super::cpu_history::CpuHistories;
use super::segments::{Cause, Segment};
use crate::events::cpus::CpuSet;
use crate::events::perfweave_events::{AFFINITY_CPUS, TaskFacts};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdleCpu {
    pub cpu: u32,
    pub idle_ns: u64,
    pub affinity: Affinity,
}

/// What the thread's affinity said of the idle CPU during the wait.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Affinity {
    Allowed,
    /// The thread was allowed only these CPUs, which do not include the idle one.
    Pinned(CpuSet),
    /// The affinity changed during the wait or during the sleep before the wait, and nothing says during which.
    Changed,
    Unknown,
}

impl Affinity {
    /// Judges whether the thread was allowed on `idle_cpu`. `facts` holds the thread's facts before and after a change.
    /// An affinity that forbids `queued_on` is ignored, because it did not yet apply or no longer applied.
    fn of(idle_cpu: u32, queued_on: u32, facts: [Option<&Arc<TaskFacts>>; 2]) -> Self {
        if facts == [None; 2] || idle_cpu.max(queued_on) >= AFFINITY_CPUS {
            return Self::Unknown;
        }
        let possible = facts.into_iter().flatten().filter(|facts| facts.allows(queued_on));
        let verdicts = possible.map(|facts| match &facts.affinity {
            Some(allowed) if !facts.allows(idle_cpu) => Self::Pinned(allowed.clone()),
            _ => Self::Allowed,
        });
        verdicts.reduce(|a, b| if a == b { a } else { Self::Changed }).unwrap_or(Self::Changed)
    }

    pub fn is_allowed(&self) -> Option<bool> {
        match self {
            Self::Allowed => Some(true),
            Self::Pinned(_) => Some(false),
            Self::Changed | Self::Unknown => None,
        }
    }
}

/// Returns the other CPU that was idle for longest while the thread waited behind a task or an interrupt. A CPU counts
/// only if it was idle for a quarter of the delay or more. A CPU that the thread could have used is preferred.
pub fn find(
    cpus: &CpuHistories,
    segments: &[Segment],
    facts: [Option<&Arc<TaskFacts>>; 2],
) -> Option<IdleCpu> {
    let length_ns = |segment: &&Segment| segment.span.end - segment.span.start;
    let behind = segments
        .iter()
        .filter(|segment| matches!(segment.cause, Cause::Task(_) | Cause::Interrupt { .. }));
    let span = behind.clone().next()?.span.start..behind.clone().next_back()?.span.end;
    let queued_on = behind.max_by_key(length_ns)?.cpu?;
    let whole_ns = segments.last()?.span.end - segments.first()?.span.start;
    let others = cpus.numbers().filter(|&cpu| segments.iter().all(|of| of.cpu != Some(cpu)));
    others
        .map(|cpu| (cpu, cpus.idle_ns(cpu, span.clone())))
        .filter(|&(_, idle_ns)| idle_ns >= whole_ns.div_ceil(4))
        .map(|(cpu, idle_ns)| IdleCpu {
            cpu,
            idle_ns,
            affinity: Affinity::of(cpu, queued_on, facts),
        })
        .max_by_key(|idle| (idle.affinity.is_allowed() != Some(false), idle.idle_ns))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::timeline::segments::State;
    use crate::timeline::thread_state::Entry;

    fn facts(affinity: &str) -> Arc<TaskFacts> {
        Arc::new(TaskFacts { tid: 7, policy: 0, cgroup_id: 0, affinity: affinity.parse().ok() })
    }

    #[test]
    fn affinity_is_not_blamed_while_an_allowed_cpu_was_idle_too() {
        let cause = Cause::Task(Entry::new(1, 7).thread);
        let behind = [Segment::new(0..100, State::Waiting, cause, Some(2))];
        let idle_cpu = |allowed_since_ns| {
            let mut cpus = CpuHistories::default();
            cpus.of(0).hand_to(0, Cause::Idle);
            cpus.of(3).hand_to(allowed_since_ns, Cause::Idle);
            find(&cpus, &behind, [None, Some(&facts("2-3"))]).map(|idle| idle.cpu)
        };
        assert_eq!([idle_cpu(10), idle_cpu(90)], [Some(3), Some(0)]);
    }

    #[test]
    fn an_affinity_that_changed_counts_only_as_far_as_the_wait_shows_which_held() {
        let beside_cpu_0 =
            |before, after| Affinity::of(0, 1, [Some(&facts(before)), Some(&facts(after))]);
        let pinned = Affinity::Pinned("1".parse().unwrap());
        assert_eq!([beside_cpu_0("1", "0"), beside_cpu_0("0", "1")], [pinned.clone(), pinned]);
        assert_eq!(beside_cpu_0("1", "0-1"), Affinity::Changed);
        assert_eq!(beside_cpu_0("0-1", "0-3"), Affinity::Allowed);
    }
}
