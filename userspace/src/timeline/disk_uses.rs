//! Remembers which processes have recently used each disk.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::resource::DiskUser;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::DiskUse;

/// Disk requests that were sent this long before a block may still be in the disk's queue.
const QUEUED_NS: u64 = 250_000_000;
const DISK_USES_LIMIT: usize = 1 << 13;
const DISK_USERS_NAMED: usize = 3;

/// The latest uses of all disks, in order of time.
#[derive(Clone, Default)]
pub struct DiskUses(VecDeque<(u64, Arc<DiskUse>)>);

impl DiskUses {
    pub fn bytes(&self) -> usize {
        self.0.len() * size_of::<(u64, Arc<DiskUse>)>()
    }

    pub fn add(&mut self, time_ns: u64, usage: Arc<DiskUse>) {
        if self.0.len() == DISK_USES_LIMIT {
            self.0.pop_front();
        }
        self.0.push_back((time_ns, usage));
    }

    /// Returns the processes that used `disk` most during, or just before, a block that began at `since_ns`. The
    /// blocked process may be among them.
    pub fn largest_users(&self, disk: Comm, since_ns: u64) -> Vec<DiskUser> {
        let since_ns = since_ns.saturating_sub(QUEUED_NS);
        let mut by_pid = FxHashMap::default();
        for (_, usage) in self.0.range(self.0.partition_point(|(ns, _)| *ns < since_ns)..) {
            if usage.disk == disk {
                let DiskUse { pid, comm, bytes, .. } = **usage;
                let user = by_pid.entry(pid).or_insert(DiskUser { pid, comm, bytes: 0 });
                user.bytes = user.bytes.saturating_add(bytes);
            }
        }
        let mut users: Vec<_> = by_pid.into_values().filter(|user| user.bytes > 0).collect();
        users.sort_by_key(|user| (std::cmp::Reverse(user.bytes), user.pid));
        users.truncate(DISK_USERS_NAMED);
        users
    }
}
