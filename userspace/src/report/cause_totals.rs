//! Sums segments by cause and culprit.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::format::side_band::Comm;
use crate::sched::{Cause, CauseName, Segment};

/// What tells two culprits of one kind apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Key {
    Number(CauseName, u64),
    Name(CauseName, Comm),
}

#[derive(Clone)]
pub struct CauseTotal {
    /// Has the culprit and the CPU of the last segment that was added.
    pub last: Segment,
    pub ns: u64,
}

#[derive(Clone, Default)]
pub struct CauseTotals(FxHashMap<Key, CauseTotal>);

impl CauseTotals {
    #[inline(always)]
    pub fn add(&mut self, segment: &Segment, ns: u64) {
        let name = segment.cause.name();
        let key = match &segment.cause {
            Cause::Running => Key::Number(name, u64::MAX),
            Cause::Interrupt { name: which, .. } => Key::Name(name, *which),
            Cause::Throttled { cgroup, .. } => {
                Key::Number(name, cgroup.as_ref().map_or(0, |cgroup| cgroup.id))
            }
            cause => Key::Number(name, cause.culprit().map_or(0, |thread| thread.serial)),
        };
        let Some(total) = self.0.get_mut(&key) else {
            self.0.insert(key, CauseTotal { last: segment.clone(), ns });
            return;
        };
        // Saves the clone in the usual cases.
        match (&total.last.cause, &segment.cause) {
            (Cause::Idle, Cause::Idle) => total.last.cpu = segment.cpu,
            (Cause::Task(a), Cause::Task(b)) if Arc::ptr_eq(a, b) => total.last.cpu = segment.cpu,
            _ => total.last = segment.clone(),
        }
        total.ns += ns;
    }

    /// Once it has over twice `kept` totals, drops all but about that many of the largest.
    #[inline]
    pub fn trim(&mut self, kept: usize) {
        if self.0.len() > 2 * kept {
            let least_ns = self.largest_first()[kept].ns;
            self.0.retain(|_, total| total.ns > least_ns);
        }
    }

    pub fn largest_first(&self) -> Vec<&CauseTotal> {
        let mut totals: Vec<_> = self.0.iter().collect();
        totals.sort_by_key(|&(key, total)| (std::cmp::Reverse(total.ns), key));
        totals.into_iter().map(|(_, total)| total).collect()
    }
}
