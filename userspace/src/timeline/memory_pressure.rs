//! Handles direct reclaim, and charges a memory limit with the reads of what it has evicted.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::causes::{Outcome, close};
use super::model::Model;
use super::observer::Observer;
use super::resource::{MemoryLimit, ResourceDetails};
use super::stalls::Sleep;
use crate::events::ResourceKind;
use crate::events::perfweave_events::Reclaim;

/// A process is short of memory for this long after it has reclaimed under a limit whose evictions are being read back.
const SHORTAGE_NS: u64 = 1_000_000_000;

/// For each process that is short of memory, until when it is, and the details that name the limit.
#[derive(Clone, Default)]
pub struct Shortages(FxHashMap<u32, (u64, Arc<ResourceDetails>)>);

impl Shortages {
    /// Returns the details for a block of the process `pid`, if the block reads back what a limit has evicted.
    #[inline(always)]
    pub fn behind(&self, sleep: Sleep, pid: u32, now_ns: u64) -> Option<&Arc<ResourceDetails>> {
        let is_read = || {
            sleep.class.is_cache_miss()
                || (sleep.is_in_io && sleep.class.kind() == Some(ResourceKind::PageFault))
        };
        if self.0.is_empty() || !is_read() {
            return None;
        }
        self.0.get(&pid).filter(|(until_ns, _)| now_ns < *until_ns).map(|(_, details)| details)
    }

    pub fn forget_ended(&mut self, now_ns: u64) {
        self.0.retain(|_, (until_ns, _)| now_ns < *until_ns);
    }
}

impl<O: Observer> Model<O> {
    pub(super) fn on_reclaim(&mut self, reclaim: &Reclaim, cpu: u32) -> Option<()> {
        let (now_ns, lossy_until_ns) = (self.now_ns, self.cpus.lossy_until_ns(cpu));
        let entry = self.threads.entries.get_mut(reclaim.tid)?;
        if entry.is_running_on(cpu) && entry.since_ns >= lossy_until_ns {
            close(entry, now_ns, Outcome::Ran { cpu }, None, &mut self.outlet);
        }
        entry.is_reclaiming = !reclaim.is_end;
        entry.is_reclaiming.then_some(())?;
        let (cgroup, bytes) =
            ((reclaim.cgroup_id != 0).then_some(&reclaim.path), reclaim.limit_bytes);
        let is_same =
            |limit: &Arc<MemoryLimit>| (limit.cgroup.as_ref(), limit.bytes) == (cgroup, bytes);
        if entry
            .last_reclaim
            .as_ref()
            .and_then(|last| last.memory_limit.as_ref())
            .is_none_or(|last| !is_same(last))
        {
            let limit = MemoryLimit { cgroup: cgroup.cloned(), bytes };
            let (name, memory_limit) = (limit.name().into(), Some(Arc::new(limit)));
            entry.last_reclaim =
                Some(Arc::new(ResourceDetails { name, memory_limit, ..Default::default() }));
        }
        if reclaim.is_refaulting {
            let (until_ns, details) = self.shortages.0.entry(entry.thread.pid?).or_default();
            *until_ns = now_ns.saturating_add(SHORTAGE_NS);
            if !details.memory_limit.as_ref().is_some_and(is_same) {
                Arc::make_mut(details)
                    .memory_limit
                    .clone_from(&entry.last_reclaim.as_ref()?.memory_limit);
            }
        }
        Some(())
    }
}
