//! Defines what a thread remembers of its last wait for a lock, for the waiter to which it passes the lock on.

use std::ops::Range;
use std::sync::Arc;

use super::resource::{Resource, Transaction};
use super::thread::Thread;

/// A stretch in which one thread held a lock. It begins at zero if nothing shows an earlier holder.
#[derive(Clone)]
pub struct Holding {
    pub thread: Arc<Thread>,
    pub span: Range<u64>,
    pub transaction: Option<Arc<Transaction>>,
}

/// A thread's last wait for a lock that has a name.
pub struct LockWait {
    pub lock: Resource,
    pub end_ns: u64,
    pub holdings: Vec<Holding>,
}
