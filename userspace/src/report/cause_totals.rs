//! Adds segments up by cause.

use rustc_hash::FxHashMap;

use super::CauseName;
use crate::format::side_band::Comm;
use crate::sched::{Cause, Segment};

/// What tells two culprits of one kind apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Number(CauseName, u64),
    Name(CauseName, Comm),
}

#[derive(Clone)]
pub struct CauseTotal {
    pub name: CauseName,
    /// As last seen, and where.
    pub cause: Cause,
    pub cpu: u32,
    pub ns: u64,
}

#[derive(Clone, Default)]
pub struct CauseTotals(FxHashMap<Key, CauseTotal>);

impl CauseTotals {
    #[inline]
    pub fn add(&mut self, Segment { cause, cpu, .. }: &Segment, ns: u64) {
        let name = name_of(cause);
        let key = match cause {
            Cause::Task(thread) => Key::Number(name, thread.serial),
            Cause::Interrupt { name: which, .. } => Key::Name(name, *which),
            Cause::Throttled { cgroup, .. } => {
                Key::Number(name, cgroup.as_ref().map_or(0, |cgroup| cgroup.id))
            }
            _ => Key::Number(name, 0),
        };
        if ns > 0 {
            let share = self.0.entry(key).or_insert_with(|| CauseTotal {
                name,
                cause: cause.clone(),
                cpu: *cpu,
                ns: 0,
            });
            if !matches!((&share.cause, cause), (Cause::Task(a), Cause::Task(b)) if std::sync::Arc::ptr_eq(a, b))
            {
                share.cause = cause.clone();
            }
            (share.cpu, share.ns) = (*cpu, share.ns + ns);
        }
    }

    /// Once it has over twice `kept` shares, drops all but about that many of the largest.
    #[inline]
    pub fn trim(&mut self, kept: usize) {
        if self.0.len() > 2 * kept {
            let least_ns = self.shares()[kept].ns;
            self.0.retain(|_, share| share.ns > least_ns);
        }
    }

    /// The largest first.
    pub fn shares(&self) -> Vec<&CauseTotal> {
        let mut shares: Vec<_> = self.0.iter().collect();
        shares.sort_by_key(|&(key, share)| (std::cmp::Reverse(share.ns), key));
        shares.into_iter().map(|(_, share)| share).collect()
    }
}

#[inline]
pub fn name_of(cause: &Cause) -> CauseName {
    match cause {
        Cause::Task(_) => CauseName::Task,
        Cause::Interrupt { is_soft: false, .. } => CauseName::Irq,
        Cause::Interrupt { is_soft: true, .. } => CauseName::Softirq,
        Cause::Throttled { .. } => CauseName::Throttled,
        Cause::Idle => CauseName::Idle,
        Cause::Wakeup => CauseName::Wakeup,
        Cause::Unknown => CauseName::Unknown,
    }
}
