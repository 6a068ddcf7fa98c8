//! Finds who held a lock for most of a stall, and whether that holder was idle in a transaction.
//!
//! The thread that ends a stall is only the lock's last holder. If it had itself been waiting for the same lock, it took
//! the lock over when its own wait ended, and the holders before that are those of its own wait. An interpreter's lock has
//! a rule of its own, in `gil.rs`.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::holdings::{Holding, LockWait};
use super::resource::{Resource, Transaction};
use super::thread_state::{Entry, Status};
use super::thread_table::ThreadTable;
use crate::events::{Purpose, ResourceKind};

/// How many of the holders of one wait are remembered for the next waiter.
const HOLDINGS_LIMIT: usize = 4;

/// Gives the block of the thread `tid` its holder, as the thread `waker_tid` ends it.
#[cold]
pub fn note_release(
    threads: &mut ThreadTable,
    tid: u32,
    waker_tid: u32,
    now_ns: u64,
) -> Option<()> {
    let (waiter, waker) = (threads.entries.get(tid)?, threads.entries.get(waker_tid)?);
    let (Status::Blocked(sleep), false) = (waiter.status, waiter.blocks.awaits_interpreter_lock())
    else {
        return None;
    };
    let lock =
        Resource { kind: sleep.class.kind()?, details: waiter.blocks.evidence.details.clone() };
    let is_lock = lock.known_wait().is_some()
        || (sleep.class.purpose() == Purpose::Resource
            && matches!(
                lock.kind,
                ResourceKind::Futex | ResourceKind::FileLock | ResourceKind::KernelLock
            ));
    let may_be_lock = waiter.session.is_some() && sleep.class.may_be_known_wait();
    (is_lock
        || (may_be_lock && waiter.blocks.is_stall(sleep.class, &(waiter.since_ns..now_ns), None)))
    .then_some(())?;

    let wait = waiter.blocks.first_try_ns(waiter.since_ns)..now_ns;
    let (taken_ns, mut holdings) =
        earlier_holdings((waiter, waker), &lock, &wait).filter(|_| is_lock).unwrap_or_default();
    let transaction = transaction_of(waker, &lock, &wait).map(Arc::new);
    holdings.push(Holding { thread: waker.thread.clone(), span: taken_ns..now_ns, transaction });
    let held_ns = |of: &Holding| of.span.end.saturating_sub(of.span.start.max(wait.start));
    let mut totals_ns = FxHashMap::<u64, u64>::default();
    holdings.iter().for_each(|of| *totals_ns.entry(of.thread.serial).or_default() += held_ns(of));
    holdings.sort_by_key(|of| Reverse((totals_ns[&of.thread.serial], held_ns(of))));
    holdings.truncate(HOLDINGS_LIMIT);
    let longest = holdings.first()?;
    let (holder, transaction) = (
        Some(longest.thread.clone()).filter(|holder| holder.tid != waker_tid),
        longest.transaction.clone(),
    );

    let waiter = threads.entries.get_mut(tid)?;
    if lock.details.is_some() || transaction.is_some() {
        let details = waiter.blocks.evidence.details_mut();
        (details.holder, details.transaction, details.deadlock) = (holder, transaction, Vec::new());
        waiter.last_lock_wait =
            is_lock.then(|| Arc::new(LockWait { lock, end_ns: now_ns, holdings }));
    }
    Some(())
}

/// Returns when the waker took the lock and who held it before, if it took the lock during `wait`.
fn earlier_holdings(
    (waiter, waker): (&Entry, &Entry),
    lock: &Resource,
    wait: &Range<u64>,
) -> Option<(u64, Vec<Holding>)> {
    let (name, known) = (lock.name_and_disk(), lock.known_wait());
    // A futex's name is its address, which means something only in its process.
    let is_comparable = known.map_or(
        lock.kind != ResourceKind::Futex || waiter.thread.pid == waker.thread.pid,
        |known| known.is_passed_on,
    );
    (is_comparable && !name.0.is_empty()).then_some(())?;
    let is_same = |own: &&LockWait| own.end_ns > wait.start && own.lock.name_and_disk() == name;
    waker.last_lock_wait.as_deref().filter(is_same).map(|own| (own.end_ns, own.holdings.clone()))
}

fn transaction_of(holder: &Entry, lock: &Resource, wait: &Range<u64>) -> Option<Transaction> {
    let session = holder.session.as_ref()?;
    // A database's thread also polls for what is no lock, such as a standby's confirmation.
    let is_of_transaction = lock
        .known_wait()
        .map_or(lock.kind == ResourceKind::Futex, |known| !known.outlasts_transactions());
    let demand = &holder.blocks.demand;
    let is_serving = demand.is_in_marked_request || demand.serving_since_ns().is_some();
    session
        .idle_in(wait, &holder.blocks.last_idle, is_serving)
        .filter(|_| is_of_transaction || session.shows_transaction())
}
