//! Finds who holds the one lock under which an interpreter runs, while a thread waits for it.
//!
//! The waker is no guide. A waiter asks again every few milliseconds, so its wait can end in a timeout, and the thread that
//! does wake it is often another waiter that had the lock for a moment. The holder is the thread of the process that ran for
//! most of the wait, less what its samples show it to have run without the lock. Only a waker that has not slept since the
//! wait began, nor is known to run without the lock, is taken to have held it even if it was on a disk.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::cpu_history::CpuHistories;
use super::thread::Thread;
use super::thread_state::{Entry, Status};
use super::thread_table::ThreadTable;
use crate::events::perfweave_events::InterpreterLock;

/// A waiter's own runs, between its tries, are shorter than this.
const LEAST_RUN_NS: u64 = 100_000;
const RUNS_LIMIT: usize = 64;
/// A process is forgotten once no wait for its lock has had a name for this long.
const MEMORY_NS: u64 = 10_000_000_000;

#[derive(Clone, Default)]
struct AwaitedLock {
    named_ns: u64,
    /// The latest runs of the process's threads.
    runs: VecDeque<(Arc<Thread>, Range<u64>)>,
}

/// The locks that threads have waited for, keyed by pid.
#[derive(Clone, Default)]
pub struct InterpreterLocks(FxHashMap<u32, AwaitedLock>);

/// Returns the part of the thread's present run, until `end_ns`, that samples do not show to have been without the lock.
fn run_with_lock(entry: &Entry, end_ns: u64) -> Range<u64> {
    match entry.interpreter_lock {
        Some((true, since_ns)) => entry.since_ns.max(since_ns)..end_ns,
        Some((false, _)) => end_ns..end_ns,
        None => entry.since_ns..end_ns,
    }
}

impl InterpreterLocks {
    pub fn note_named_wait(&mut self, pid: u32, now_ns: u64) {
        self.0.entry(pid).or_default().named_ns = now_ns;
    }

    #[inline(always)]
    pub fn note_run(&mut self, entry: &Entry, end_ns: u64) {
        if !self.0.is_empty()
            && let (thread, span) = (&entry.thread, run_with_lock(entry, end_ns))
            && span.end.saturating_sub(span.start) >= LEAST_RUN_NS
            && let Some(AwaitedLock { runs, .. }) = thread.pid.and_then(|pid| self.0.get_mut(&pid))
        {
            if runs.len() == RUNS_LIMIT {
                runs.pop_front();
            }
            runs.push_back((thread.clone(), span));
        }
    }

    /// Notes that a sample has found a thread with the lock where the last did not, or the reverse.
    pub fn on_sample(
        &mut self,
        lock: &InterpreterLock,
        threads: &mut ThreadTable,
        now_ns: u64,
    ) -> Option<()> {
        let entry = threads.entries.get_mut(lock.tid)?;
        if entry.is_running() && entry.interpreter_lock.is_some_and(|(was_held, _)| was_held) {
            self.note_run(entry, now_ns);
        }
        entry.interpreter_lock = Some((lock.is_held, now_ns));
        Some(())
    }

    #[inline(always)]
    pub fn is_awaited_by(&self, threads: &ThreadTable, tid: u32) -> bool {
        let awaits = |entry: &Entry| {
            matches!(entry.status, Status::Blocked(_)) && entry.blocks.awaits_interpreter_lock()
        };
        !self.0.is_empty() && threads.entries.get(tid).is_some_and(awaits)
    }

    /// Gives the try of the thread `tid`, which is ending, the holder of its wait so far. The holder stays as it was if no
    /// thread has run.
    #[cold]
    pub fn name_holder(
        &self,
        (threads, cpus): (&mut ThreadTable, &CpuHistories),
        tid: u32,
        waker_tid: Option<u32>,
        now_ns: u64,
    ) -> Option<()> {
        let waiter = threads.entries.get(tid)?;
        let (pid, since_ns) = (waiter.thread.pid?, waiter.blocks.first_try_ns(waiter.since_ns));
        let waker = waker_tid.and_then(|tid| threads.entries.get(tid));
        let holder = if let Some(waker) = waker.filter(|waker| {
            waker.blocks.slept_until_ns <= since_ns
                && waker.interpreter_lock.is_none_or(|(is_held, _)| is_held)
        }) {
            // Without a holder, all the tries count for the waker.
            waiter.blocks.evidence.details.as_ref()?.holder.as_ref()?;
            &waker.thread
        } else {
            let running = cpus.current_tids().filter_map(|tid| threads.entries.get(tid));
            let running = running.filter(|of| of.thread.pid == Some(pid) && of.is_running());
            let ended = self.0.get(&pid)?.runs.iter().map(|(thread, span)| (thread, span.clone()));
            let mut totals = FxHashMap::<u32, (u64, &Arc<Thread>)>::default();
            for (thread, span) in
                ended.chain(running.map(|of| (&of.thread, run_with_lock(of, now_ns))))
            {
                totals.entry(thread.tid).or_insert((0, thread)).0 +=
                    span.end.saturating_sub(span.start.max(since_ns));
            }
            let others = totals
                .into_values()
                .filter(|&(ns, thread)| ns >= LEAST_RUN_NS && thread.tid != tid);
            others.max_by_key(|&(ns, thread)| (ns, thread.tid))?.1
        };
        let holder = Some(holder.clone());
        threads.entries.get_mut(tid)?.blocks.evidence.details_mut().holder = holder;
        Some(())
    }

    pub fn forget_unused(&mut self, now_ns: u64) {
        self.0.retain(|_, lock| now_ns.saturating_sub(lock.named_ns) < MEMORY_NS);
    }

    /// Returns about how much memory a copy takes.
    pub fn bytes(&self) -> usize {
        self.0.values().map(|lock| lock.runs.len() * size_of::<(Arc<Thread>, Range<u64>)>()).sum()
    }
}
