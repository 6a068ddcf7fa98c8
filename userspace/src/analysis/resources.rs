//! `latency --blocked`: sums blocks by resource, and notes which tasks ended them.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::memory_cost::MemoryCost;
use crate::events::ResourceKind;
use crate::events::perf_data::side_band::Comm;
use crate::timeline::{Block, Resource, ResourceDetails, Segment, Thread, Verdict};

/// How many holders each resource keeps when its list is trimmed.
const HOLDERS_KEPT: usize = 4;

/// The identity of a resource. It includes the pid for a futex or `mmap_lock`, which means something only within its
/// process. Resources without a name are told apart by the name of the waiting thread.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    kind: Option<ResourceKind>,
    /// An empty name is `None`, because comparing two empty slices is slow on some processors.
    name: Option<Vec<u8>>,
    disk: Comm,
    pid: Option<u32>,
    waiter_comm: Option<Comm>,
}

/// The time spent blocked on a resource. When costs are compared, stalled time outweighs any amount of idle time.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub stalled_ns: u64,
    pub idle_ns: u64,
}

impl Cost {
    fn add(&mut self, other: Self) {
        self.stalled_ns = self.stalled_ns.saturating_add(other.stalled_ns);
        self.idle_ns = self.idle_ns.saturating_add(other.idle_ns);
    }
}

pub struct ResourceTotal {
    /// The resource as its longest block described it. It is `None` in a file that does not record kinds of blocks.
    pub resource: Option<Resource>,
    /// The process that the resource belongs to, if it belongs to one.
    pub pid: Option<u32>,
    /// The thread that had the longest block on the resource.
    pub waiter: Arc<Thread>,
    /// The cost of a memory limit includes the time for which threads ran in its reclaim.
    pub cost: Cost,
    /// The parts of the cost, if the resource is a memory limit.
    pub memory: MemoryCost,
    /// The number of waits on the resource. A wait that timed out and was begun again counts once.
    pub count: u64,
    pub longest: Cost,
    /// Whether the longest block was a wait for an event, such as a condition variable, which nobody holds.
    pub is_for_event: bool,
    /// The tasks that ended blocks on the resource or held its lock. [`ResourceTotals::into_costliest_first`] sorts
    /// them, with the costliest first.
    pub holders: Vec<(Arc<Thread>, Cost)>,
}

impl ResourceTotal {
    fn add_holder(&mut self, thread: &Arc<Thread>, cost: Cost) {
        match self.holders.iter_mut().find(|(known, _)| known.serial == thread.serial) {
            Some((_, total)) => total.add(cost),
            None => self.holders.push((thread.clone(), cost)),
        }
        if self.holders.len() > 4 * HOLDERS_KEPT {
            self.keep_largest_holders();
        }
    }

    fn keep_largest_holders(&mut self) {
        self.holders.sort_by_key(|&(_, cost)| Reverse(cost));
        self.holders.truncate(HOLDERS_KEPT);
    }
}

/// Returns the resource that stands for the memory limit which caused a block, if one did.
#[inline]
fn limit_behind(resource: &Resource) -> Option<Resource> {
    let limit = resource.memory_limit()?;
    let details = ResourceDetails {
        name: limit.name().into(),
        memory_limit: Some(limit.clone()),
        ..Default::default()
    };
    Some(Resource { kind: ResourceKind::Reclaim, details: Some(Arc::new(details)) })
}

/// A total is boxed because each thread has such a map, and most of its slots are empty.
#[derive(Default)]
pub struct ResourceTotals(FxHashMap<Key, Box<ResourceTotal>>);

impl ResourceTotals {
    /// Adds a block to its resource's total, unless the block's verdict is `Sleep`. `ns` is the part of the judged time
    /// that counts. Once there are more than twice `kept` totals, all but the costliest `kept` are dropped.
    pub fn add(
        &mut self,
        thread: &Arc<Thread>,
        segment: &Segment,
        block: &Block,
        ns: u64,
        kept: usize,
    ) {
        let cost = |ns| match block.verdict {
            Verdict::Stall => Some(Cost { stalled_ns: ns, idle_ns: 0 }),
            Verdict::Idle => Some(Cost { stalled_ns: 0, idle_ns: ns }),
            Verdict::Sleep => None,
        };
        let (Some(whole), Some(cost)) = (cost(segment.span.end - block.first_try_ns), cost(ns))
        else {
            return;
        };
        let limit = segment.resource.as_ref().and_then(limit_behind);
        let resource = limit.as_ref().or(segment.resource.as_ref());
        let total = self.total_for(thread, resource);
        total.cost.add(cost);
        if let (Some(_), Some(own)) = (&limit, &segment.resource) {
            total.memory.add(own.kind, ns);
        }
        total.count += u64::from(block.judged.start == block.first_try_ns || total.count == 0);
        if whole > total.longest {
            (total.longest, total.resource, total.waiter) =
                (whole, resource.cloned(), thread.clone());
            total.is_for_event = block.is_for_event;
        }
        // A try that timed out has no waker, so the last try gives its holder the whole wait. Only the holder of an interpreter's lock is
        // known in each try.
        let is_known_in_each_try =
            segment.details().is_some_and(|of| of.is_interpreter_lock() && of.holder.is_some());
        if let Some(holder) = segment.culprit().filter(|_| limit.is_none()) {
            if is_known_in_each_try
                || (block.judged.start == block.first_try_ns && !block.has_timed_out)
            {
                total.add_holder(holder, cost);
            } else if !block.has_timed_out {
                total.add_holder(holder, whole.min(total.cost));
            }
        }
        if self.0.len() > 2 * kept {
            let mut ranks: Vec<_> =
                self.0.iter().map(|(key, total)| (Reverse(total.cost), key.clone())).collect();
            ranks.sort_unstable();
            ranks.iter().skip(kept).for_each(|(_, key)| _ = self.0.remove(key));
        }
    }

    /// Adds time for which the thread ran in direct reclaim.
    pub fn add_reclaim(&mut self, thread: &Arc<Thread>, segment: &Segment, stalled_ns: u64) {
        let total = self.total_for(thread, segment.resource.as_ref());
        total.cost.add(Cost { stalled_ns, idle_ns: 0 });
        total.memory.add(ResourceKind::Reclaim, stalled_ns);
    }

    fn total_for(
        &mut self,
        thread: &Arc<Thread>,
        resource: Option<&Resource>,
    ) -> &mut ResourceTotal {
        let kind = resource.map(|resource| resource.kind);
        let (name, disk) = resource.map(Resource::name_and_disk).unwrap_or_default();
        let waiter_comm = (name.is_empty() && disk.bytes().is_empty()).then_some(thread.comm);
        let is_own = kind == Some(ResourceKind::Futex)
            || (kind, name) == (Some(ResourceKind::KernelLock), b"mmap_lock");
        let pid = (is_own && waiter_comm.is_none()).then(|| thread.pid.unwrap_or(thread.tid));
        self.0
            .entry(Key {
                kind,
                name: (!name.is_empty()).then(|| name.into()),
                disk,
                pid,
                waiter_comm,
            })
            .or_insert_with(|| {
                let (cost, count, longest, holders) = Default::default();
                Box::new(ResourceTotal {
                    resource: resource.cloned(),
                    pid,
                    waiter: thread.clone(),
                    cost,
                    memory: MemoryCost::default(),
                    count,
                    longest,
                    is_for_event: false,
                    holders,
                })
            })
    }

    pub fn into_costliest_first(self) -> Vec<ResourceTotal> {
        let mut totals = Vec::from_iter(self.0);
        totals.sort_by(|a, b| (b.1.cost, &a.0).cmp(&(a.1.cost, &b.0)));
        totals.iter_mut().for_each(|(_, total)| total.keep_largest_holders());
        totals.into_iter().map(|(_, total)| *total).collect()
    }
}
