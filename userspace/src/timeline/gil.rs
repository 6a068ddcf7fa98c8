//! Keeps the latest releases of each Python process's GIL, which show who held it when.
//!
//! The GIL changes hands too often for each wait to get a name, and the thread that passes it on may have had it for only
//! a moment. But each release wakes a waiter if there is one, so the releaser has held it since the release before.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::holdings::Holding;
use super::thread::Thread;
use crate::events::{BlockClass, ResourceKind};

/// The waiters are woken in turn, so one wait sees about one release for each of the others.
const RELEASES_LIMIT: usize = 256;
/// A process is forgotten once no wait for its GIL has had a name for this long.
const MEMORY_NS: u64 = 10_000_000_000;

#[derive(Clone, Default)]
struct Gil {
    named_ns: u64,
    releases: VecDeque<(u64, Arc<Thread>)>,
}

/// The GILs that threads have waited for, keyed by pid.
#[derive(Clone, Default)]
pub struct Gils(FxHashMap<u32, Gil>);

impl Gils {
    pub fn note_named_wait(&mut self, pid: u32, now_ns: u64) {
        self.0.entry(pid).or_default().named_ns = now_ns;
    }

    /// Notes that `waker` ends a block of `class`. A wait for the GIL has a timeout, and one for its mutex has none.
    #[inline(always)]
    pub fn note_waking(&mut self, waker: &Arc<Thread>, class: BlockClass, now_ns: u64) {
        if !self.0.is_empty()
            && class.kind() == Some(ResourceKind::Futex)
            && class.has_timeout()
            && let Some(Gil { releases, .. }) = waker.pid.and_then(|pid| self.0.get_mut(&pid))
        {
            if releases.len() == RELEASES_LIMIT {
                releases.pop_front();
            }
            releases.push_back((now_ns, waker.clone()));
        }
    }

    /// Returns who has held the GIL of the process `pid` since `since_ns`, the earliest first.
    pub fn holdings(&self, pid: u32, since_ns: u64) -> Option<Vec<Holding>> {
        let (releases, mut taken_ns) = (&self.0.get(&pid)?.releases, since_ns);
        let first = releases.partition_point(|&(time_ns, _)| time_ns <= since_ns);
        let holding = |(time_ns, thread): &(u64, Arc<Thread>)| {
            let span = std::mem::replace(&mut taken_ns, *time_ns)..*time_ns;
            Holding { thread: thread.clone(), span, transaction: None }
        };
        Some(releases.range(first..).map(holding).collect())
    }

    pub fn forget_unused(&mut self, now_ns: u64) {
        self.0.retain(|_, gil| now_ns.saturating_sub(gil.named_ns) < MEMORY_NS);
    }

    /// Returns about how much memory a copy takes.
    pub fn bytes(&self) -> usize {
        self.0.values().map(|gil| 16 * gil.releases.len()).sum()
    }
}
