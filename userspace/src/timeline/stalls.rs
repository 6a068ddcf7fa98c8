//! Tells stalls from idleness, and joins the tries of a wait that times out and is begun again.
//!
//! A block on a lock, a disk, memory or room to write is a stall. A sleep on a timer is not a stall. All other blocks
//! are waits for an event: on a condition variable, a semaphore, input, a poll or a child. In such a wait, a pool
//! thread that waits for work looks the same as a client that waits for its answer. So a wait for an event is a stall
//! only if
//!
//! - the thread is serving a marked request, whether or not the wait ever ends;
//! - the task that ended the wait was busy for most of the wait, and was not handing out work; or
//! - the thread spends most of its blocked time on other kinds of resource, so this is not its usual idle wait.

use std::ops::Range;
use std::sync::Arc;

use super::segments::{Block, Cause, Thread, Verdict};
use crate::events::{BlockClass, Context, Purpose, ResourceKind, TaskState, TimeByKind};

/// A thread that runs for longer than this between two blocks is doing periodic work, and is not retrying one wait.
const RETRY_RUN_LIMIT_NS: u64 = 500_000;
/// A thread has no usual kind of wait until it has blocked this often.
const HABIT_BLOCKS: u64 = 8;
/// Wake-ups within this time count as one hand-off, as those of a broadcast do.
const HAND_OFF_NS: u64 = 1_000_000;
/// A pause that is shorter than this does not end a much longer stretch of work.
const PAUSE_NS: u64 = 1_000_000;

/// How a thread went to sleep.
#[derive(Clone, Copy)]
pub struct Sleep {
    pub state: TaskState,
    pub is_in_io: bool,
    pub class: BlockClass,
}

impl Sleep {
    /// Returns the sleep to assume for a thread whose switch-out is not in the file.
    pub fn of_class(class: BlockClass) -> Self {
        Self { state: TaskState::INTERRUPTIBLE, is_in_io: false, class }
    }
}

#[derive(Clone)]
pub struct Wakeup {
    pub context: Context,
    /// The task that did the waking. It is `None` if an interrupt or the idle task did.
    pub waker: Option<Waker>,
}

#[derive(Clone)]
pub struct Waker {
    pub thread: Arc<Thread>,
    /// The time since which the waker has only run, waited for a CPU or been stalled.
    pub busy_since_ns: u64,
}

/// The tries so far of a wait whose latest try timed out.
#[derive(Clone, Copy)]
struct Tries {
    first_ns: u64,
    count: u32,
    blocked_ns: u64,
    /// The thread's [`BlockHistory::busy_since_ns`] when the first try began.
    busy_since_ns: u64,
}

/// What the model keeps of a thread's earlier blocks, in order to judge the next block.
#[derive(Clone, Default)]
pub struct BlockHistory {
    pub last_kind: Option<ResourceKind>,
    /// How long the thread has run since its last block.
    pub ran_ns: u64,
    pub busy_since_ns: u64,
    pub is_in_request: bool,
    /// Of the blocks in which the thread may have waited for work: when the first since it last used a socket began, and
    /// when the last ended.
    pub first_pause_ns: Option<u64>,
    pub paused_until_ns: u64,
    last_idle_end_ns: u64,
    /// The times at which the thread's last two hand-offs began, the older one first. A hand-off wakes threads that
    /// wait for an event on a futex.
    hand_offs_ns: [u64; 2],
    /// Whether the thread's last block was a stall on a condition variable or a semaphore. When such a thread wakes
    /// another, it is passing a lock on, and is not handing out work.
    has_taken_turn: bool,
    tries: Option<Tries>,
    blocks: u64,
    blocked: TimeByKind,
}

#[inline(always)]
pub fn cause_of(Sleep { state, is_in_io, .. }: Sleep, wakeup: Option<Wakeup>) -> Cause {
    let (context, waker) = wakeup.map_or((None, None), |wakeup| {
        (Some(wakeup.context), wakeup.waker.map(|waker| waker.thread))
    });
    match (context, waker) {
        (_, waker) if is_in_io => Cause::Io { waker },
        (_, Some(waker)) => Cause::Waker(waker),
        (None, _) => Cause::Unknown,
        (Some(Context::Timer), _) => Cause::Sleep,
        (Some(Context::HardIrq | Context::SoftIrq), _) => Cause::Io { waker: None },
        // Some interrupt woke the thread, and the file does not say whether the interrupt was a timer's.
        _ if state == TaskState::UNINTERRUPTIBLE => Cause::Io { waker: None },
        _ => Cause::Sleep,
    }
}

impl BlockHistory {
    /// Notes that this thread wakes another thread, which is in a block of `class`. Returns the time since which this
    /// thread has been busy, as far as that block is concerned. A thread that keeps waking the threads of a pool holds
    /// none of them up, so it counts as busy only since its previous hand-off.
    #[inline(always)]
    pub fn note_waking(&mut self, class: BlockClass, now_ns: u64) -> u64 {
        // This thread has sent something since its timeout, so its next block is a new wait.
        if let Some(ResourceKind::Socket | ResourceKind::Pipe | ResourceKind::Poll) = class.kind() {
            self.forget_tries();
        }
        if class.kind() != Some(ResourceKind::Futex)
            || class.purpose() != Purpose::Event
            || self.has_taken_turn
        {
            return self.busy_since_ns;
        }
        if now_ns - self.hand_offs_ns[1] > HAND_OFF_NS {
            self.hand_offs_ns = [self.hand_offs_ns[1], now_ns];
        }
        self.busy_since_ns.max(self.hand_offs_ns[0])
    }

    /// Notes the wake-up of a thread that has had no earlier event. A kernel worker carries on the work of its waker,
    /// and any other thread is busy from now on.
    pub fn note_first_wakeup(&mut self, thread: &Thread, wakeup: &Wakeup, now_ns: u64) {
        let employer =
            wakeup.waker.as_ref().filter(|_| thread.comm.bytes().starts_with(b"kworker/"));
        self.busy_since_ns = employer.map_or(now_ns, |waker| waker.busy_since_ns);
        (self.first_pause_ns, self.paused_until_ns) = (Some(0), now_ns);
    }

    /// Returns when the wait began, given that its current try is a block of `class` that began at `start_ns`.
    pub fn first_try_ns(&self, class: BlockClass, start_ns: u64) -> u64 {
        self.tries_before(class).map_or(start_ns, |tries| tries.first_ns)
    }

    #[inline(always)]
    fn tries_before(&self, class: BlockClass) -> Option<Tries> {
        self.tries.filter(|_| {
            class.is_repeat() && class.kind() == self.last_kind && self.ran_ns <= RETRY_RUN_LIMIT_NS
        })
    }

    /// Judges a block of the thread, adds the block to the history, and returns the block and its cause.
    #[inline(always)]
    pub fn close(
        &mut self,
        thread: &Thread,
        span: Range<u64>,
        sleep: Sleep,
        wakeup: Option<Wakeup>,
        is_cut: bool,
    ) -> (Block, Cause) {
        let (class, own_ns) = (sleep.class, span.end - span.start);
        let first = Tries {
            first_ns: span.start,
            count: 0,
            blocked_ns: 0,
            busy_since_ns: self.busy_since_ns,
        };
        let mut tries = self.tries_before(class).unwrap_or(first);
        tries.blocked_ns += own_ns;
        let has_timed_out = !is_cut && has_timed_out(class, wakeup.as_ref(), own_ns);
        let waker = wakeup.as_ref().and_then(|wakeup| wakeup.waker.as_ref());
        let waker_busy_since_ns = waker.map(|waker| waker.busy_since_ns);

        let (mut judged, mut judged_ns) = (span.clone(), own_ns);
        let verdict = class.kind().map(|kind| {
            self.blocked.add(kind, own_ns);
            match class.purpose() {
                Purpose::Resource => Verdict::Stall,
                Purpose::Event if !has_timed_out => {
                    (judged.start, judged_ns) = (tries.first_ns, tries.blocked_ns);
                    let is_behind = |waker| is_behind_busy_waker(thread, class, &judged, waker);
                    let is_stall = self.is_in_request
                        || waker.is_some_and(is_behind)
                        || (wakeup.is_some() && self.is_unusual(kind));
                    if is_stall { Verdict::Stall } else { Verdict::Idle }
                }
                _ => Verdict::Sleep,
            }
        });
        let cause = cause_of(sleep, wakeup);
        // A block without a class can be judged only by whether a task or a device ended it.
        let verdict = verdict.unwrap_or(match cause {
            _ if sleep.state == TaskState::IDLE || class == BlockClass::LOST => Verdict::Sleep,
            Cause::Waker(_) | Cause::Io { .. } => Verdict::Stall,
            _ => Verdict::Sleep,
        });

        if verdict == Verdict::Stall {
            self.busy_since_ns = tries.busy_since_ns;
        } else if sleep.state == TaskState::IDLE {
            // A kernel worker carries on the work of the task that woke it.
            self.busy_since_ns = waker_busy_since_ns.unwrap_or(span.end);
        } else {
            self.note_idle(&span);
        }
        self.has_taken_turn = verdict == Verdict::Stall
            && (class.kind(), class.purpose()) == (Some(ResourceKind::Futex), Purpose::Event);
        self.tries =
            has_timed_out.then_some(Tries { count: tries.count.saturating_add(1), ..tries });
        (self.last_kind, self.ran_ns, self.blocks) = (class.kind(), 0, self.blocks + 1);
        let may_be_for_work = class.may_be_for_work();
        if may_be_for_work {
            (self.first_pause_ns, self.paused_until_ns) =
                (self.first_pause_ns.or(Some(span.start)), span.end);
        }
        let block = Block {
            may_be_for_work,
            verdict,
            is_uninterruptible: sleep.state == TaskState::UNINTERRUPTIBLE,
            is_for_event: class.purpose() == Purpose::Event,
            has_timed_out,
            retries: tries.count,
            first_try_ns: tries.first_ns,
            judged,
            judged_ns,
        };
        (block, cause)
    }

    /// Returns when the first try of the thread's last wait began, if the thread's last block timed out.
    pub fn tried_since_ns(&self) -> Option<u64> {
        self.tries.map(|tries| tries.first_ns)
    }

    /// Makes the thread's next block count as a new wait, and not as a further try.
    pub fn forget_tries(&mut self) {
        self.tries = None;
    }

    #[inline(always)]
    fn note_idle(&mut self, span: &Range<u64>) {
        let worked_ns = span.start.saturating_sub(self.last_idle_end_ns.max(self.busy_since_ns));
        if span.end - span.start >= PAUSE_NS.min(worked_ns / 16) {
            self.busy_since_ns = span.end;
        }
        self.last_idle_end_ns = span.end;
    }

    /// Returns whether `kind` accounts for under a third of the thread's blocked time, including the present block.
    #[inline(always)]
    fn is_unusual(&self, kind: ResourceKind) -> bool {
        self.blocks >= HABIT_BLOCKS && self.blocked.ns(kind) < self.blocked.total_ns() / 3
    }
}

/// Returns whether a block ended in a timeout. Some kernels hide a few wake-ups, and a hidden wake-up must not split a
/// long wait into two. So a long block that can time out, and that has no recorded wake-up, counts as timed out.
#[inline(always)]
fn has_timed_out(class: BlockClass, wakeup: Option<&Wakeup>, blocked_ns: u64) -> bool {
    match (class.kind(), wakeup) {
        (None, _) => false,
        (_, Some(wakeup)) => wakeup.context == Context::Timer && class.purpose() != Purpose::Idle,
        (Some(kind), None) => {
            blocked_ns >= PAUSE_NS && (class.has_timeout() || kind == ResourceKind::Poll)
        }
    }
}

/// Returns whether the waker was busy for the last two thirds of the wait. The answer is false for a parent that waits
/// for its child and for a main thread that joins a thread, because both expect the waker to be busy.
#[inline(always)]
fn is_behind_busy_waker(
    thread: &Thread,
    class: BlockClass,
    wait: &Range<u64>,
    waker: &Waker,
) -> bool {
    let is_joining = match class.kind() {
        Some(ResourceKind::Futex) => !class.has_timeout() && waker.thread.pid == Some(thread.tid),
        kind => kind == Some(ResourceKind::Child),
    };
    !is_joining && waker.busy_since_ns <= wait.start + (wait.end - wait.start) / 3
}
