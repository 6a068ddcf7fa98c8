//! Defines what a thread was blocked on, with all that a recording can show about it.

use std::sync::Arc;

use super::thread::Thread;
use crate::events::ResourceKind;
use crate::events::perf_data::side_band::Comm;
use crate::programs::known::KnownWait;

#[derive(Clone, Debug)]
pub struct Resource {
    pub kind: ResourceKind,
    /// Most short blocks have no details, and neither do most blocks in a recording that names none.
    pub details: Option<Arc<ResourceDetails>>,
}

#[derive(Clone, Debug, Default)]
pub struct ResourceDetails {
    /// The resource's name. `name`, `call` and `disk` are each empty if they are not known.
    pub name: Vec<u8>,
    pub call: Comm,
    pub disk: Comm,
    /// The processes that used the disk most during the block, largest first. The blocked process may be among them.
    pub disk_users: Vec<DiskUser>,
    pub known_wait: Option<&'static KnownWait>,
    /// The thread that held the lock for longest, where that need not be the thread that ended the block. While a block goes on,
    /// this is the owner that the lock itself records.
    pub holder: Option<Arc<Thread>>,
    /// The transaction in which the holder was idle for most of the block.
    pub transaction: Option<Arc<Transaction>>,
    /// The cycle of waits that the block is part of, beginning with its own. It is empty if there is no deadlock.
    pub deadlock: Vec<DeadlockLink>,
    /// The limit that made the thread reclaim, or that had evicted what the thread is reading back.
    pub memory_limit: Option<Arc<MemoryLimit>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskUser {
    pub pid: u32,
    pub comm: Comm,
    pub bytes: u64,
}

/// What a database's thread had done when it was found waiting for its client while it held a lock.
#[derive(Clone, Debug)]
pub struct Transaction {
    /// How much of the block the holder spent waiting for its client.
    pub idle_ns: u64,
    /// The labels of the statements, the oldest first. There are none in a recording without labels.
    pub statements: Vec<Arc<[u8]>>,
    /// Whether the statements reach back to the start of the transaction.
    pub is_whole: bool,
}

/// One wait of a deadlock. The next link's thread holds the lock, and the first link's thread holds that of the last.
#[derive(Clone, Debug)]
pub struct DeadlockLink {
    pub thread: Arc<Thread>,
    /// The lock, with only its name.
    pub lock: Resource,
}

#[derive(Debug, PartialEq, Eq)]
pub struct MemoryLimit {
    /// The path of the cgroup, which is empty if the cgroup is gone. It is `None` if the whole machine is short of memory.
    pub cgroup: Option<Vec<u8>>,
    /// The limit's value, or zero if it is not known.
    pub bytes: u64,
}

impl ResourceDetails {
    #[inline(always)]
    pub fn is_interpreter_lock(&self) -> bool {
        self.known_wait.is_some_and(KnownWait::is_interpreter_lock)
    }
}

impl MemoryLimit {
    /// Returns the name of the limit's `reclaim` resource.
    pub fn name(&self) -> &[u8] {
        self.cgroup.as_deref().unwrap_or(b"the whole machine")
    }
}

impl Resource {
    /// Returns the name and the disk, which together tell this resource from others of its kind. A known lock goes by its
    /// description, since each of its waiters has a futex or a poll of its own.
    pub fn name_and_disk(&self) -> (&[u8], Comm) {
        let Some(details) = &self.details else { return Default::default() };
        (
            details.known_wait.map_or(&details.name[..], |lock| lock.description.as_bytes()),
            details.disk,
        )
    }

    pub fn known_wait(&self) -> Option<&'static KnownWait> {
        self.details.as_ref()?.known_wait
    }

    #[inline]
    pub fn memory_limit(&self) -> Option<&Arc<MemoryLimit>> {
        self.details.as_ref()?.memory_limit.as_ref()
    }
}
