//! Charges a memory limit with the reads of what it has evicted.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::resource::{MemoryLimit, ResourceDetails};
use super::stalls::Sleep;
use crate::events::ResourceKind;

/// A process is short of memory for this long after it has reclaimed under a limit whose evictions are being read back.
const SHORTAGE_NS: u64 = 1_000_000_000;

/// For each process that is short of memory, until when it is, and the details that name the limit.
#[derive(Clone, Default)]
pub struct Shortages(FxHashMap<u32, (u64, Arc<ResourceDetails>)>);

impl Shortages {
    /// Notes that the process `pid` reclaims under a limit whose evictions are being read back.
    pub fn note(&mut self, pid: u32, limit: &Arc<MemoryLimit>, now_ns: u64) {
        let (until_ns, details) = self.0.entry(pid).or_default();
        *until_ns = now_ns.saturating_add(SHORTAGE_NS);
        if details.memory_limit.as_ref() != Some(limit) {
            Arc::make_mut(details).memory_limit = Some(limit.clone());
        }
    }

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
