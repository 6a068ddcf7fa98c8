//! Sums what a memory limit has cost: its reclaim, and the reading back of what it evicted.

use serde::Serialize;

use crate::events::ResourceKind;

#[derive(Clone, Copy, Default, Serialize)]
pub struct MemoryCost {
    /// The time in which threads ran or were blocked in reclaim.
    pub reclaim_ns: u64,
    /// The time in page faults that read from a disk.
    pub refault_ns: u64,
    /// The time in system calls that read from a disk.
    pub read_ns: u64,
}

impl MemoryCost {
    pub fn add(&mut self, kind: ResourceKind, ns: u64) {
        let part = match kind {
            ResourceKind::Reclaim => &mut self.reclaim_ns,
            ResourceKind::PageFault => &mut self.refault_ns,
            _ => &mut self.read_ns,
        };
        *part = part.saturating_add(ns);
    }

    pub fn total_ns(&self) -> u64 {
        self.reclaim_ns.saturating_add(self.refault_ns).saturating_add(self.read_ns)
    }
}
