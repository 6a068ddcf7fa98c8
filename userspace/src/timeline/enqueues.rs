//! Handles wake-ups and migrations, which put a thread on a CPU's queue.

use super::causes::{Outcome, WAKEUP_LIMIT_NS, close};
use super::holders;
use super::model::Model;
use super::observer::Observer;
use super::segments::{Segment, State};
use super::stalls::{Sleep, Waker, Wakeup, cause_of};
use super::thread_state::{Entry, Queue, Status};
use crate::events::cpus::CPU_LIMIT;
use crate::events::perf_data::record::TaskId;
use crate::events::{BlockClass, Context, Enqueue, EnqueueKind};

impl<O: Observer> Model<O> {
    #[inline]
    fn on_migration(&mut self, tid: u32, from_cpu: u32, cpu: u32) {
        let (now_ns, Some(entry)) = (self.now_ns, self.threads.entries.get_mut(tid)) else {
            return;
        };
        if entry.since_ns < self.losses.until_ns && !entry.is_running() {
            entry.note_queued_on(from_cpu, &self.losses, now_ns);
        } else if !entry.may_be_queued() {
            return;
        }
        // A wake-up names the CPU that the thread last ran on, and then chooses another.
        let is_choice = matches!(entry.status, Status::Runnable { is_woken: true, .. })
            && now_ns - entry.since_ns < WAKEUP_LIMIT_NS;
        let since_ns = entry.queues.pop_if(|_| is_choice).map_or(now_ns, |queue| queue.since_ns);
        entry.queues.push(Queue { since_ns, cpu, is_sure: true });
    }

    #[inline]
    pub(super) fn on_enqueue(&mut self, enqueue: &Enqueue) {
        let (now_ns, cpu) = (self.now_ns, u32::from(enqueue.cpu));
        self.start_ns.get_or_insert(now_ns);
        if enqueue.tid == 0 || cpu >= CPU_LIMIT {
            return;
        }
        if let EnqueueKind::Migration { destination_cpu } = enqueue.kind {
            if u32::from(destination_cpu) < CPU_LIMIT {
                self.on_migration(enqueue.tid, cpu, destination_cpu.into());
            }
            return;
        }
        self.has_wakeups = true;
        if self.losses.until_ns != 0 {
            self.settle_before_wakeup(enqueue.tid, cpu);
        }
        let is_by_task = enqueue.context == Context::Task && enqueue.current.tid != 0;
        if self.interpreter_locks.is_awaited_by(&self.threads, enqueue.tid) {
            let waker_tid = is_by_task.then_some(enqueue.current.tid);
            self.interpreter_locks.name_holder(
                (&mut self.threads, &self.cpus),
                enqueue.tid,
                waker_tid,
                now_ns,
            );
        }
        let waker = is_by_task.then(|| self.waker_of(enqueue));
        let wakeup = Wakeup { context: enqueue.context, waker };
        let woken = TaskId { pid: TaskId::NO_ID, tid: enqueue.tid };
        let entry = self.threads.identify(woken, Some(enqueue.prio), &mut self.cpus);
        if entry.is_bystander {
            return;
        }
        let outcome = match entry.status {
            Status::Running { .. } => return entry.early_wakeup = Some((now_ns, wakeup)),
            // The thread was preempted on its way to sleep, so the wake-up changes nothing.
            Status::Runnable { is_woken: false, .. } => return,
            Status::Blocked(sleep) => Outcome::Blocked(sleep, Some(wakeup)),
            Status::Unfollowed if enqueue.kind == EnqueueKind::Waking => {
                entry.blocks.note_first_wakeup(now_ns);
                if self.has_block_classes && !self.is_filtered && self.cpus.of(cpu).has_switched {
                    let since_ns = self.start_ns.unwrap_or(now_ns).max(self.losses.until_ns);
                    let cause = cause_of(Sleep::of_class(BlockClass::NONE), Some(wakeup));
                    let block =
                        Segment::new(since_ns.min(now_ns)..now_ns, State::Blocked, cause, None);
                    self.outlet.observer.block_from_start(&entry.thread, &block);
                }
                Outcome::Unknown
            }
            _ => Outcome::Unknown,
        };
        close(entry, now_ns, outcome, None, &mut self.outlet);
        entry.early_wakeup = None;
        entry.begin(Status::Runnable { is_woken: true, limit: None }, cpu);
    }

    #[inline(always)]
    fn waker_of(&mut self, wakeup: &Enqueue) -> Waker {
        let (class, may_have_holder) = match self.threads.entries.get(wakeup.tid) {
            Some(woken @ Entry { status: Status::Blocked(sleep), .. }) => {
                (sleep.class, woken.blocks.evidence.details.is_some() || woken.session.is_some())
            }
            _ => (BlockClass::NONE, false),
        };
        let entry = self.identify(wakeup.current, None);
        entry.blocks.note_waking(class);
        let waker = Waker {
            thread: entry.thread.clone(),
            request_ns: entry.blocks.demand.serving_since_ns(),
        };
        if may_have_holder {
            holders::note_release(&mut self.threads, wakeup.tid, wakeup.current.tid, self.now_ns);
        }
        waker
    }
}
