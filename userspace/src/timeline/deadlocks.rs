//! Finds cycles among the threads that wait for locks whose owners are known.

use std::sync::Arc;

use super::resource::{DeadlockLink, Resource, ResourceDetails};
use super::thread_state::{Entry, Status};
use super::thread_table::ThreadTable;
use crate::events::ResourceKind;

/// A cycle of more threads than this is not found.
const CYCLE_LIMIT: usize = 64;

/// Marks every wait of the cycle that the thread's wait is part of, if it is part of one.
pub fn mark_cycle(threads: &mut ThreadTable, tid: u32) -> Option<()> {
    let (mut waiter, mut cycle) = (threads.entries.get(tid)?, Vec::new());
    while cycle.is_empty() || waiter.thread.tid != tid {
        let (Status::Blocked(sleep), ..CYCLE_LIMIT) = (waiter.status, cycle.len()) else {
            return None;
        };
        let details = waiter.blocks.evidence.details.as_ref()?;
        let holder = threads.entries.get(details.holder.as_ref()?.tid)?;
        // A holder that has run since the lock was read may have released it.
        (holder.blocks.first_try_ns(holder.since_ns) <= waiter.holder_read_ns).then_some(())?;
        cycle.push((waiter, sleep.class.kind()?, details));
        waiter = holder;
    }
    // A file lock belongs to a process, any of whose threads can release it.
    let is_alone = |holder: &Entry| {
        threads.entries.values().filter(|of| of.thread.pid == holder.thread.pid).count() == 1
    };
    let mut holders = cycle.iter().zip(cycle.iter().cycle().skip(1));
    holders
        .all(|(&(_, kind, _), (holder, ..))| kind != ResourceKind::FileLock || is_alone(holder))
        .then_some(())?;

    let mut links = Vec::from_iter(cycle.into_iter().map(|(waiter, kind, details)| {
        let details =
            Some(Arc::new(ResourceDetails { name: details.name.clone(), ..Default::default() }));
        DeadlockLink { thread: waiter.thread.clone(), lock: Resource { kind, details } }
    }));
    for _ in 0..links.len() {
        threads.entries.get_mut(links[0].thread.tid)?.blocks.evidence.details_mut().deadlock =
            links.clone();
        links.rotate_left(1);
    }
    Some(())
}
