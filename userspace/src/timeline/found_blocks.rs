//! Handles the facts that the probes find out about a block while it lasts: that it goes on, and what it is on.

use std::sync::Arc;

use super::deadlocks;
use super::model::Model;
use super::observer::Observer;
use super::resource::Resource;
use super::segments::{Cause, Segment, State};
use super::stalls::Sleep;
use super::thread::Thread;
use super::thread_state::{Entry, Status};
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{Blocked, KnownLock, ResourceName, Stalled};
use crate::events::{BlockClass, Purpose, ResourceKind};
use crate::programs::known::lock_of_function;
use crate::programs::runtimes::interpreter_lock;

impl<O: Observer> Model<O> {
    pub(super) fn on_blocked(
        &mut self,
        &Blocked { pid, tid, class, state, is_in_io, elapsed_ns }: &Blocked,
    ) {
        let (now_ns, found, lossy_until_ns) =
            (self.now_ns, Sleep { state, is_in_io, class }, self.losses.until_ns);
        let whole_since_ns = (*self.start_ns.get_or_insert(now_ns)).max(lossy_until_ns).min(now_ns);
        let began_ns =
            u64::try_from(elapsed_ns).map_or(0, |elapsed_ns| now_ns.saturating_sub(elapsed_ns));
        let entry = self.identify(TaskId { pid, tid }, None);
        if matches!(entry.status, Status::Unfollowed) {
            (entry.status, entry.since_ns) = (Status::Blocked(found), began_ns.max(whole_since_ns));
            (entry.is_bystander, entry.has_switched) = (false, true);
            entry.blocks.evidence.began_earlier = began_ns < whole_since_ns;
        } else if entry.since_ns < lossy_until_ns && lossy_until_ns <= now_ns {
            // The thread's events may be among the lost ones, but the probes have seen when it last left its CPU.
            self.close_through_loss(tid, began_ns.max(lossy_until_ns), Status::Blocked(found));
        }
        if let Some(Entry { status: Status::Blocked(sleep), blocks, .. }) =
            self.threads.entries.get_mut(tid)
        {
            blocks.evidence.is_found = true;
            if class.purpose() == Purpose::Resource
                && class.kind() == sleep.class.kind()
                && sleep.class.purpose() != Purpose::Resource
            {
                sleep.class = sleep.class.as_lock();
            }
        }
    }

    pub(super) fn on_stalled(&mut self, &Stalled { tid, kind }: &Stalled) {
        let (now_ns, entry) =
            (self.now_ns, self.identify(TaskId { pid: TaskId::NO_ID, tid }, None));
        if matches!(entry.status, Status::Unfollowed) {
            let sleep = Sleep::of_class(BlockClass::of_stall(kind));
            (entry.status, entry.since_ns, entry.blocks.evidence.began_earlier) =
                (Status::Blocked(sleep), now_ns, true);
        }
    }

    pub(super) fn on_known_lock(&mut self, KnownLock { function, tid }: &KnownLock) {
        if let Some(Entry { status: Status::Blocked(sleep), blocks, .. }) =
            self.threads.entries.get_mut(*tid)
            && sleep.class.may_be_known_wait()
        {
            blocks.evidence.details_mut().known_wait = lock_of_function(function);
        }
    }

    pub(super) fn on_resource_name(&mut self, named: &ResourceName) {
        let &ResourceName { tid, call, disk, holder_tid, holder_comm, .. } = named;
        let holder = (holder_tid != 0).then(|| {
            if holder_comm != Comm::default() {
                self.threads.set_name(holder_tid, holder_comm, &mut self.cpus);
            }
            self.identify(TaskId { pid: TaskId::NO_ID, tid: holder_tid }, None).thread.clone()
        });
        let Some(entry @ Entry { status: Status::Blocked(_), .. }) =
            self.threads.entries.get_mut(tid)
        else {
            return;
        };
        let details = entry.blocks.evidence.details_mut();
        (details.name, details.call, details.disk) = (named.name.clone(), call, disk);
        if !disk.bytes().is_empty() {
            details.disk_users = self.disk_uses.largest_users(disk, entry.since_ns);
        }
        if named.kind == ResourceKind::Futex
            && let Some(lock) = interpreter_lock(&named.name)
        {
            // The mutex inside an interpreter's lock is held only for moments, and its owner does not hold the lock.
            details.known_wait = Some(lock);
            entry
                .thread
                .pid
                .inspect(|&pid| self.interpreter_locks.note_named_wait(pid, self.now_ns));
        } else if holder.is_some() {
            (details.holder, entry.holder_read_ns) = (holder, self.now_ns);
            deadlocks::mark_cycle(&mut self.threads, tid);
        }
    }

    /// Returns whether the probes have found the thread in a stall that still goes on.
    pub fn is_stalled(&self, tid: u32) -> bool {
        self.threads
            .entries
            .get(tid)
            .is_some_and(|entry| self.ongoing_stall(entry, self.now_ns).is_some())
    }

    /// Returns the stalls that the probes have found in progress, and that have not ended by `time_ns`. Each segment spans
    /// all the tries of its wait.
    pub fn ongoing_stalls(&self, time_ns: u64) -> impl Iterator<Item = (&Arc<Thread>, Segment)> {
        self.threads
            .entries
            .values()
            .filter_map(move |entry| Some((&entry.thread, self.ongoing_stall(entry, time_ns)?)))
    }

    fn ongoing_stall(&self, entry: &Entry, time_ns: u64) -> Option<Segment> {
        let (Status::Blocked(Sleep { class, .. }), blocks) = (entry.status, &entry.blocks) else {
            return None;
        };
        let span = entry.since_ns..time_ns.max(entry.since_ns);
        (blocks.evidence.is_found && blocks.is_stall(class, &span, None) && self.is_whole(entry))
            .then_some(())?;
        let resource =
            Some(Resource { kind: class.kind()?, details: blocks.evidence.details.clone() });
        let span = blocks.first_try_ns(span.start)..span.end;
        Some(Segment { resource, ..Segment::new(span, State::Blocked, Cause::Unknown, None) })
    }
}
