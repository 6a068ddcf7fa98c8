//! Handles direct reclaim.

use std::sync::Arc;

use super::causes::{Outcome, close};
use super::model::Model;
use super::observer::Observer;
use super::resource::{MemoryLimit, ResourceDetails};
use crate::events::perfweave_events::Reclaim;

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
            let limit = entry.last_reclaim.as_ref()?.memory_limit.as_ref()?;
            self.shortages.note(entry.thread.pid?, limit, now_ns);
        }
        Some(())
    }
}
