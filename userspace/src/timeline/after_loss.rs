//! Decides what is still known of a thread whose open interval overlaps a loss of events.
//!
//! The events that a CPU loses are its own switches, and the wake-ups and migrations that the CPU made of any thread.
//! So a thread on another CPU may have been taken to the lossy CPU, have run there, and have been sent back. The
//! thread's affinity, the kernel's count of its wait, or the CPU that it wakes from can rule out such a run. If none of
//! them does, the thread's time is unknown during the loss, and only then. A CPU takes a thread in order to run it, so
//! the model assumes that a thread that did not run stayed where it was.

use super::causes::{Outcome, WAKEUP_LIMIT_NS, close};
use super::model::Model;
use super::observer::Observer;
use super::segments::{Cause, Cut};
use super::stalls::Sleep;
use super::thread_state::{Queue, Status};
use crate::events::BlockClass;
use crate::events::cpus::CPU_LIMIT;

impl<O: Observer> Model<O> {
    pub(super) fn on_loss(&mut self, cpu: u32, until_ns: u64) {
        // A loss that is reported after its end may have begun at any time.
        self.losses.add(if until_ns > self.now_ns { self.now_ns } else { 0 }..until_ns);
        if cpu < CPU_LIMIT && until_ns > self.now_ns {
            self.end_run_unseen(cpu, self.now_ns);
            self.cpus.of(cpu).hand_to(self.now_ns, Cause::Unknown);
        }
        let history = self.cpus.of(cpu);
        history.lossy_until_ns = history.lossy_until_ns.max(until_ns);
    }

    /// Handles the first switch on a CPU since a loss there. The outgoing task, `tid`, has had the CPU since the loss
    /// ended.
    #[cold]
    pub(super) fn on_holder_after_loss(&mut self, tid: u32, cpu: u32, is_bystander: bool) {
        self.end_run_unseen(cpu, 0);
        let (holder, history) = (self.threads.as_holder(tid), self.cpus.of(cpu));
        let until_ns = history.lossy_until_ns;
        if until_ns > self.now_ns || is_bystander {
            return;
        }
        history.hand_to(until_ns, holder);
        history.current_tid = Some(tid);
        if self.threads.entries.get(tid).is_some_and(|entry| entry.since_ns <= until_ns) {
            self.close_through_loss(tid, until_ns, Status::Running { cpu });
        }
    }

    /// Returns whether affinity has kept the thread off every CPU that has lost events since the thread's last event.
    pub(super) fn is_kept_from_losses(&self, tid: u32) -> bool {
        self.threads.entries.get(tid).is_some_and(|entry| {
            let is_whole = |cpu| self.cpus.lossy_until_ns(cpu) <= entry.since_ns;
            let allowed = entry.thread.facts.as_ref().and_then(|facts| facts.affinity.as_ref());
            allowed.is_some_and(|allowed| allowed.0.iter().copied().all(is_whole))
                && entry.former_facts().is_none()
                && entry.queues.iter().all(|queue| is_whole(queue.cpu))
        })
    }

    /// Prepares a thread that is being switched in on `cpu` now. If a loss puts the thread's status in doubt, this
    /// closes the doubtful time, and leaves the thread in a status that holds until the switch-in.
    #[cold]
    pub(super) fn settle_before_switch_in(&mut self, tid: u32, cpu: u32, counted_ns: Option<u64>) {
        let (now_ns, is_kept) = (self.now_ns, self.is_kept_from_losses(tid));
        let Some(entry) = self.threads.entries.get_mut(tid) else { return };
        let Some(loss) = self.losses.within(entry.since_ns..now_ns) else { return };
        let elapsed_ns = now_ns - entry.since_ns;
        let holds = match entry.status {
            Status::Runnable { is_woken: true, .. } if elapsed_ns < WAKEUP_LIMIT_NS => true,
            // The kernel's count begins anew whenever the thread runs, so a count that reaches back to the start of the
            // loss rules out an unseen run.
            Status::Runnable { .. } => {
                let reaches_loss =
                    |ns: u64| ns.saturating_add(WAKEUP_LIMIT_NS) >= now_ns - loss.start;
                is_kept || counted_ns.is_some_and(reaches_loss)
            }
            Status::Blocked(_) => is_kept && counted_ns.is_some(),
            Status::Unknown => false,
            Status::Running { .. } | Status::Unfollowed => return,
        };
        entry.note_queued_on(cpu, &self.losses, now_ns);
        let is_lossy = |queue: &Queue| self.cpus.lossy_until_ns(queue.cpu) > entry.since_ns;
        if !holds || entry.queues.iter().any(is_lossy) {
            entry.doubt_queues(loss.clone());
        }
        if !holds {
            // No wake-up has come since the loss, so the thread has been waiting at least since the loss ended.
            let seen_ns =
                if self.has_wakeups { loss.end.max(self.last_unreported_ns) } else { now_ns };
            let since_ns = counted_ns.map_or(seen_ns, |ns| now_ns.saturating_sub(ns));
            let waiting = Status::Runnable { is_woken: false, limit: None };
            let status = if since_ns < now_ns { waiting } else { Status::Unknown };
            self.close_through_loss(tid, since_ns.max(loss.start), status);
        }
    }

    /// Prepares a thread that is being woken now. If a loss puts the thread's status in doubt, this closes the doubtful
    /// time, and leaves the thread in a status that holds until the wake-up. The thread last ran on `last_cpu`.
    #[cold]
    pub(super) fn settle_before_wakeup(&mut self, tid: u32, last_cpu: u32) {
        let Some(entry) = self.threads.entries.get(tid) else { return };
        let Some(loss) = self.losses.within(entry.since_ns..self.now_ns) else { return };
        let holds = match entry.status {
            Status::Running { .. } | Status::Unfollowed => true,
            Status::Blocked(_) if self.cpus.lossy_until_ns(last_cpu) <= entry.since_ns => {
                entry.queues.iter().all(|queue| queue.cpu == last_cpu)
                    || self.is_kept_from_losses(tid)
            }
            _ => self.is_kept_from_losses(tid),
        };
        if !holds {
            // The thread has been asleep since the loss, unless it is the task that still has `last_cpu`.
            let since_ns = loss.end.max(self.last_unreported_ns);
            let is_off_cpu = !self.cpus.of(last_cpu).is_after_loss() && since_ns < self.now_ns;
            let class = if self.has_block_classes { BlockClass::LOST } else { BlockClass::NONE };
            let sleep = Sleep::of_class(class);
            let status = if is_off_cpu { Status::Blocked(sleep) } else { Status::Unknown };
            self.close_through_loss(tid, since_ns, status);
        }
    }

    /// Closes the thread's open interval in two parts. The time until the first loss keeps the thread's status, and the
    /// rest, until `until_ns`, is unknown. The thread's new status is `then`.
    #[cold]
    pub(super) fn close_through_loss(&mut self, tid: u32, until_ns: u64, then: Status) {
        let Some(entry) = self.threads.entries.get_mut(tid) else { return };
        let loss = self.losses.within(entry.since_ns..self.now_ns);
        let whole_until_ns = loss.map_or(entry.since_ns, |loss| loss.start.min(until_ns));
        match entry.status {
            _ if whole_until_ns <= entry.since_ns => {}
            Status::Blocked(sleep) if entry.early_wakeup.is_none() => {
                let outcome = Outcome::Blocked(sleep, None);
                close(entry, whole_until_ns, outcome, None, &mut self.outlet);
            }
            _ => {
                let (end, cut) = ((whole_until_ns, None), Some(Cut::BrokenChain));
                self.splitter.close(entry, end, cut, &mut self.cpus, &mut self.outlet);
            }
        }
        if until_ns > entry.since_ns {
            close(entry, until_ns, Outcome::Unknown, None, &mut self.outlet);
        }
        entry.blocks.forget_tries();
        (entry.status, entry.early_wakeup) = (then, None);
    }
}
