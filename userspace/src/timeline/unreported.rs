//! Handles switches that the kernel did not report.
//!
//! Our probes find such switches within a tick, by the kernel's count of switches. In a file from another recorder, an
//! unreported switch shows when a later switch, wake-up or migration has a different task on the CPU than the task that
//! was last switched in.

use super::causes::{Outcome, close};
use super::interval::SwitchIn;
use super::model::Model;
use super::observer::Observer;
use super::segments::{Cause, Cut};
use super::thread_state::Status;
use crate::events::perf_data::record::TaskId;
use crate::events::perfweave_events::Unreported;

impl<O: Observer> Model<O> {
    pub(super) fn on_counted_switches(&mut self, found: &Unreported, cpu: u32) {
        if found.tid != 0 {
            self.identify(TaskId { pid: TaskId::NO_ID, tid: found.tid }, Some(found.prio));
        }
        let (kernel_wait_ns, is_single) = (u64::try_from(found.wait_ns).ok(), found.switches == 1);
        // The thread's wake-up went unreported too, and came no earlier than the kernel's count of the wait says.
        if let Some(entry) = self.threads.entries.get_mut(found.tid)
            && let (Status::Blocked(sleep), Some(wait_ns)) = (entry.status, kernel_wait_ns)
            && let woken_ns = found.after_ns.min(self.now_ns).saturating_sub(wait_ns)
            && (self.losses.until_ns..woken_ns).contains(&entry.since_ns)
            && is_single
        {
            close(entry, woken_ns, Outcome::Blocked(sleep, None), None, &mut self.outlet);
        }
        self.on_unreported(cpu, Some(found.tid), found.after_ns, is_single);
        if let Some(entry) = self.threads.entries.get_mut(found.tid) {
            // The probes have taken this wait out of the count that the thread's next switch-in will carry.
            entry.has_unreported_wait = false;
            let (thread, time_ns) = (&entry.thread, self.now_ns);
            self.outlet.observer.switch_in(&SwitchIn { thread, cpu, time_ns, kernel_wait_ns });
        }
    }

    /// Notes that the task was on the CPU when a wake-up or a migration happened there.
    #[inline(always)]
    pub(super) fn on_seen_running(&mut self, task: TaskId, cpu: u32) {
        let history = self.cpus.of(cpu);
        match history.current_tid {
            Some(tid) if tid == task.tid => history.confirmed_ns = self.now_ns,
            Some(_) if !self.counts_switches && !self.is_filtered && !history.is_after_loss() => {
                self.on_broken_chain(cpu, Some(task))
            }
            _ => {}
        }
    }

    /// Handles evidence that the task that was last switched in has left the CPU. `holder` is the task that has the CPU
    /// now, if that is known.
    #[cold]
    pub(super) fn on_broken_chain(&mut self, cpu: u32, holder: Option<TaskId>) {
        if let Some(task) = holder.filter(|task| task.tid != 0) {
            self.identify(task, None);
        }
        let confirmed_ns = self.cpus.of(cpu).confirmed_ns;
        self.on_unreported(cpu, holder.map(|task| task.tid), confirmed_ns, false);
    }

    /// Handles unreported switches that came after `after_ns`, and that left `holder` on the CPU. `is_single` says that
    /// there was only one switch, and so no other waiting thread ran.
    fn on_unreported(&mut self, cpu: u32, holder: Option<u32>, after_ns: u64, is_single: bool) {
        let (now_ns, history) = (self.now_ns, self.cpus.of(cpu));
        self.last_unreported_ns = now_ns;
        let whole_until_ns = after_ns.clamp(history.turns.last_handed_ns().min(now_ns), now_ns);
        history.hand_to(whole_until_ns, Cause::Unknown);
        self.end_run_unseen(cpu, whole_until_ns);
        if let Some(tid) = holder {
            self.begin_run_unseen(tid, cpu, whole_until_ns);
            let holder = self.threads.as_holder(tid);
            self.cpus.of(cpu).hand_to(now_ns, holder);
        }
        let history = self.cpus.of(cpu);
        (history.current_tid, history.has_switched) = (holder, true);
        if !is_single {
            history.broken_ns = now_ns;
        }
    }

    /// Ends the run of the task that last came onto the CPU. The task is known to have run until `until_ns`, and its
    /// status is unknown from then on.
    pub(super) fn end_run_unseen(&mut self, cpu: u32, until_ns: u64) {
        let history = self.cpus.of(cpu);
        let entry = history.current_tid.take().and_then(|tid| self.threads.entries.get_mut(tid));
        if let Some(entry) = entry.filter(|entry| entry.is_running_on(cpu)) {
            if until_ns > entry.since_ns && entry.since_ns >= history.lossy_until_ns {
                close(entry, until_ns, Outcome::Ran { cpu }, None, &mut self.outlet);
            }
            entry.early_wakeup = None;
            entry.begin(Status::Unknown, cpu);
        }
    }

    /// Begins the run of a thread that came onto the CPU at some unknown time after `after_ns`. If the thread was
    /// queued on that CPU, it waited until `after_ns`. The time from then until now is unknown.
    fn begin_run_unseen(&mut self, tid: u32, cpu: u32, after_ns: u64) {
        let Some(entry) = self.threads.entries.get_mut(tid).filter(|entry| !entry.is_bystander)
        else {
            return;
        };
        let last = entry.queues.last();
        let was_queued_here = last.is_some_and(|last| last.cpu == cpu && last.since_ns < after_ns);
        if was_queued_here && entry.since_ns >= self.losses.until_ns {
            let (end, cut) = ((after_ns, None), Some(Cut::BrokenChain));
            self.splitter.close(entry, end, cut, &mut self.cpus, &mut self.outlet);
        }
        close(entry, self.now_ns, Outcome::Unknown, None, &mut self.outlet);
        (entry.throttle, entry.has_unreported_wait) = (None, true);
        entry.begin_run(cpu, self.cpus.lossy_until_ns(cpu));
    }
}
