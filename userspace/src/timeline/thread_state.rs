//! Holds what the model knows of one thread between two of the thread's events.

use std::ops::Range;
use std::sync::Arc;

use super::holdings::LockWait;
use super::loss_spans::Losses;
use super::resource::ResourceDetails;
use super::stalls::{BlockHistory, Sleep, Wakeup};
use super::thread::Thread;
use super::transactions::Session;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{TaskFacts, Throttle};
use crate::events::{Limit, NORMAL_PRIO};

/// The thread's state as its last event left it.
#[derive(Clone, Copy)]
pub enum Status {
    Running {
        cpu: u32,
    },
    Blocked(Sleep),
    Runnable {
        is_woken: bool,
        /// The limit that took the CPU from the thread, if one did.
        limit: Option<Limit>,
    },
    Unknown,
    /// The thread has had no switch or wake-up yet, or `--only-target` drops its events.
    Unfollowed,
}

/// A CPU that a thread has been queued on.
#[derive(Clone, Copy)]
pub struct Queue {
    pub since_ns: u64,
    pub cpu: u32,
    /// Whether the thread was certainly on this CPU's queue. If it may have been on another, nothing is blamed.
    pub is_sure: bool,
}

#[derive(Clone)]
pub struct Entry {
    pub thread: Arc<Thread>,
    pub status: Status,
    pub since_ns: u64,
    /// The queues that the thread has been on while runnable, in order.
    pub queues: Vec<Queue>,
    pub throttle: Option<Arc<Throttle>>,
    /// The limit that was found to hold the thread back in the course of its present wait.
    pub found_under: Option<Limit>,
    /// A wake-up that came while the thread was still on its CPU, and the time of that wake-up.
    pub early_wakeup: Option<(u64, Wakeup)>,
    pub is_bystander: bool,
    pub has_switched: bool,
    /// Whether the thread's last switch-in went unreported, so that the kernel's next count includes the earlier wait.
    pub has_unreported_wait: bool,
    /// Whether the thread is in a wait that began before the file.
    pub has_older_wait: bool,
    /// When the thread's affinity was last found to have changed, and the thread's facts until then.
    pub affinity_change: Option<(u64, Arc<TaskFacts>)>,
    pub blocks: BlockHistory,
    /// How often the thread has taken up a request.
    pub activations: u32,
    /// Where the thread's run will be cut if it goes on through many more requests.
    pub next_piece_end_ns: u64,
    /// How long the request that the thread has just read from a socket was queued, for the marked request that follows.
    pub read_after_ns: u64,
    /// When the owner of the lock that the thread waits for was last read.
    pub holder_read_ns: u64,
    pub last_lock_wait: Option<Arc<LockWait>>,
    /// This is set once the thread has served a request of a database.
    pub session: Option<Arc<Session>>,
    /// Whether the thread held its interpreter's lock at its last sample, and since when its samples have said so.
    pub interpreter_lock: Option<(bool, u64)>,
    pub is_reclaiming: bool,
    /// The details of the thread's latest direct reclaim, which name the cgroup.
    pub last_reclaim: Option<Arc<ResourceDetails>>,
}

impl Entry {
    #[cold]
    pub fn new(serial: u64, tid: u32) -> Self {
        let (pid, comm, facts, cgroup) = <(_, Comm, _, _)>::default();
        let prio = NORMAL_PRIO;
        Self {
            thread: Arc::new(Thread {
                serial,
                pid,
                tid,
                comm,
                prio,
                facts,
                cgroup,
                digest: 0,
                is_several: false,
            }),
            status: Status::Unfollowed,
            since_ns: 0,
            queues: Vec::new(),
            throttle: None,
            found_under: None,
            early_wakeup: None,
            is_bystander: false,
            has_switched: false,
            has_unreported_wait: false,
            has_older_wait: false,
            affinity_change: None,
            blocks: BlockHistory::default(),
            activations: 0,
            next_piece_end_ns: 0,
            read_after_ns: 0,
            holder_read_ns: 0,
            last_lock_wait: None,
            session: None,
            interpreter_lock: None,
            is_reclaiming: false,
            last_reclaim: None,
        }
    }

    #[inline(always)]
    pub fn is_running(&self) -> bool {
        matches!(self.status, Status::Running { .. })
    }

    #[inline(always)]
    pub fn is_running_on(&self, cpu: u32) -> bool {
        matches!(self.status, Status::Running { cpu: on } if on == cpu)
    }

    #[inline(always)]
    pub fn may_be_queued(&self) -> bool {
        match self.status {
            Status::Runnable { .. } => true,
            Status::Blocked(_) => self.early_wakeup.is_some(),
            _ => false,
        }
    }

    /// Returns the kernel's count of the wait at a switch-in, or `None` if the count includes an earlier wait.
    #[inline(always)]
    pub fn own_count_ns(&self, kernel_wait_ns: Option<u64>) -> Option<u64> {
        kernel_wait_ns.filter(|_| !self.has_unreported_wait)
    }

    #[inline(always)]
    pub fn begin(&mut self, status: Status, cpu: u32) {
        self.found_under = None;
        self.status = status;
        self.queues.clear();
        self.queues.push(Queue { since_ns: self.since_ns, cpu, is_sure: true });
    }

    /// Notes that the thread has come onto the CPU. During a loss on that CPU the thread's status is unknown instead,
    /// because the switch that ends the run may be missing.
    #[inline(always)]
    pub fn begin_run(&mut self, cpu: u32, lossy_until_ns: u64) {
        (self.status, self.early_wakeup) = (Status::Running { cpu }, None);
        if self.since_ns < lossy_until_ns {
            self.begin(Status::Unknown, cpu);
        }
    }

    /// Returns the facts that the thread had at its last event, if its affinity has been found to have changed since.
    #[inline(always)]
    pub fn former_facts(&self) -> Option<&Arc<TaskFacts>> {
        let (changed_ns, facts) = self.affinity_change.as_ref()?;
        (*changed_ns > self.since_ns).then_some(facts)
    }

    /// Notes that an event shows the thread on the queue of `cpu`. If the thread was last seen on another CPU, it is
    /// taken to have moved during a loss.
    pub fn note_queued_on(&mut self, cpu: u32, losses: &Losses, now_ns: u64) {
        let last = self.queues.last().filter(|last| last.cpu != cpu);
        if let Some(loss) = last.and_then(|last| losses.within(last.since_ns..now_ns)) {
            self.queues.push(Queue { since_ns: loss.start, cpu, is_sure: false });
            self.queues.push(Queue { since_ns: loss.end, cpu, is_sure: true });
        }
    }

    /// Marks the thread's queues during `span` as unsure, because the thread may have been on any queue then.
    pub fn doubt_queues(&mut self, span: Range<u64>) {
        let [first, after] = [span.start, span.end].map(|since_ns| {
            let before = self.queues.partition_point(|queue| queue.since_ns < since_ns);
            if let Some(&last) = self.queues[..before].last() {
                self.queues.insert(before, Queue { since_ns, ..last });
            }
            before
        });
        self.queues[first..after].iter_mut().for_each(|queue| queue.is_sure = false);
    }
}
