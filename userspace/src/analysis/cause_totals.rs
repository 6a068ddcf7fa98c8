//! Sums segments by cause and culprit.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::events::Limit;
use crate::events::perf_data::side_band::Comm;
use crate::timeline::{Cause, CauseName, Resource, Segment};

/// The identity of a total, which tells apart two culprits of the same kind.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Key {
    /// A task is identified by its serial and its digest, and also by the CPU if the totals are by CPU.
    Task(u64, u64, Option<u32>),
    Limit(u64, Limit),
    Number(CauseName, u64),
    Name(CauseName, Comm),
}

/// Only one field is hashed, because a key is looked up for every waiting segment.
impl Hash for Key {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match *self {
            Self::Task(number, ..) | Self::Limit(number, _) | Self::Number(_, number) => {
                state.write_u64(number)
            }
            Self::Name(_, name) => name.hash(state),
        }
    }
}

#[derive(Clone)]
pub struct CauseTotal {
    /// A segment that has the culprit and the CPU of the last segment that was added.
    pub last: Segment,
    pub ns: u64,
    pub is_on_one_cpu: bool,
}

#[derive(Clone, Default)]
pub struct CauseTotals {
    /// A total is boxed because each thread has such a map, and most of its slots are empty.
    by_key: FxHashMap<Key, Box<CauseTotal>>,
    /// Whether a task gets a separate total for each CPU that it held.
    is_by_cpu: bool,
}

impl CauseTotals {
    pub fn by_cpu() -> Self {
        Self { is_by_cpu: true, ..Self::default() }
    }

    #[inline(always)]
    pub fn add(&mut self, segment: &Segment, ns: u64) {
        let name = segment.cause.name();
        let key = match &segment.cause {
            Cause::Task(task) => {
                Key::Task(task.serial, task.digest, segment.cpu.filter(|_| self.is_by_cpu))
            }
            Cause::Running => Key::Task(u64::MAX, 0, None),
            Cause::Reclaim => {
                let cgroup = segment.resource.as_ref().map(Resource::name_and_disk);
                Key::Number(name, FxBuildHasher.hash_one(cgroup))
            }
            Cause::Interrupt { name: which, .. } => Key::Name(name, *which),
            Cause::Throttled { limit, cgroup, .. } => {
                Key::Limit(cgroup.as_ref().map_or(0, |cgroup| cgroup.id), *limit)
            }
            cause => Key::Number(name, cause.culprit().map_or(0, |thread| thread.serial)),
        };
        let Some(total) = self.by_key.get_mut(&key) else {
            let first = CauseTotal { last: segment.clone(), ns, is_on_one_cpu: true };
            self.by_key.insert(key, Box::new(first));
            return;
        };
        total.is_on_one_cpu &= total.last.cpu == segment.cpu;
        // In the usual cases only the CPU can have changed, which saves cloning the segment.
        match (&total.last.cause, &segment.cause) {
            (Cause::Idle, Cause::Idle) => total.last.cpu = segment.cpu,
            (Cause::Task(a), Cause::Task(b)) if Arc::ptr_eq(a, b) => total.last.cpu = segment.cpu,
            _ => total.last = segment.clone(),
        }
        total.ns = total.ns.saturating_add(ns);
    }

    /// If there are more than twice `kept` totals, drops all but the largest `kept`.
    #[inline]
    pub fn trim(&mut self, kept: usize) {
        if self.by_key.len() > 2 * kept {
            let mut totals = Vec::from_iter(std::mem::take(&mut self.by_key));
            totals.select_nth_unstable_by_key(kept, |(key, total)| {
                (std::cmp::Reverse(total.ns), *key)
            });
            self.by_key = totals.into_iter().take(kept).collect();
        }
    }

    pub fn largest_first(&self) -> Vec<&CauseTotal> {
        let mut totals: Vec<_> = self.by_key.iter().collect();
        totals.sort_by_key(|&(key, total)| (std::cmp::Reverse(total.ns), key));
        totals.into_iter().map(|(_, total)| &**total).collect()
    }
}
