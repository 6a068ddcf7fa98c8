//! Tells stalls from idleness, and joins the tries of a wait that times out and is begun again.
//!
//! A block is a stall only if the recording shows that something was waiting for the thread:
//!
//! - the block is on a lock, a disk or file system, memory, or room to write;
//! - a request or a call depends on the thread, by the rules in `demand.rs`; or
//! - the block is on a known lock that is built on an event.

use std::ops::Range;
use std::sync::Arc;

use super::demand::Demand;
use super::resource::ResourceDetails;
use super::segments::{Block, Cause, Verdict};
use super::thread::Thread;
use crate::events::{BlockClass, Context, Purpose, ResourceKind, TaskState};
use crate::programs::known::KnownWait;

/// A thread that runs for longer than this between two blocks is doing periodic work, and is not retrying one wait.
const RETRY_RUN_LIMIT_NS: u64 = 500_000;
/// A long stall may be interrupted for its length divided by this number, as by a database's search for deadlocks.
const STALL_RUN_DIVISOR: u64 = 100;
/// A block without a recorded wake-up can count as timed out only if it is at least this long.
const LEAST_TIMEOUT_NS: u64 = 1_000_000;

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
    /// When the request that the waker is serving arrived, if it is serving one.
    pub request_ns: Option<u64>,
}

/// The tries so far of a wait whose latest try timed out.
#[derive(Clone, Copy)]
struct Tries {
    first_ns: u64,
    count: u32,
    /// The start and the blocked time of the latest tries, if those have had no verdict but `Sleep`.
    unjudged: Option<(u64, u64)>,
    run_limit_ns: u64,
}

/// What the recording has said about the present wait, in any of its tries.
#[derive(Clone, Default)]
pub struct Evidence {
    pub details: Option<Arc<ResourceDetails>>,
    /// Whether the wait is a stall for a reason that the model no longer has, or never had.
    pub is_stall: bool,
    /// Whether the probes have found the thread in this wait.
    pub is_found: bool,
    pub began_earlier: bool,
}

/// What the model keeps of a thread's earlier blocks, in order to judge the next block.
#[derive(Clone, Default)]
pub struct BlockHistory {
    pub last_kind: Option<ResourceKind>,
    /// How long the thread has run since its last block.
    pub ran_ns: u64,
    pub demand: Demand,
    pub evidence: Evidence,
    /// Of the blocks in which the thread may have waited for work: when the first since it last used a socket began, and
    /// when the last ended.
    pub first_pause_ns: Option<u64>,
    pub paused_until_ns: u64,
    /// The thread's last idle wait for a socket.
    pub last_idle: Range<u64>,
    /// When the thread last came out of a block that could be interrupted.
    pub slept_until_ns: u64,
    tries: Option<Tries>,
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

impl Evidence {
    pub fn details_mut(&mut self) -> &mut ResourceDetails {
        Arc::make_mut(self.details.get_or_insert_default())
    }

    #[inline(always)]
    pub fn known_wait(&self) -> Option<&'static KnownWait> {
        self.details.as_ref()?.known_wait
    }
}

impl BlockHistory {
    /// Notes that the thread begins a block, which may be a further try of its last wait.
    #[inline(always)]
    pub fn begin(&mut self, class: BlockClass) {
        let is_further_try = |tries: &Tries| {
            class.is_repeat() && class.kind() == self.last_kind && self.ran_ns <= tries.run_limit_ns
        };
        if self.tries.as_ref().is_some_and(|tries| !is_further_try(tries)) {
            self.forget_tries();
        }
    }

    /// Notes that this thread wakes another thread, which is in a block of `class`.
    #[inline(always)]
    pub fn note_waking(&mut self, class: BlockClass) {
        // This thread has sent something since its timeout, so its next block is a new wait.
        if let Some(ResourceKind::Socket | ResourceKind::Pipe | ResourceKind::Poll) = class.kind() {
            self.forget_tries();
        }
    }

    /// Notes the wake-up of a thread that has had no earlier event.
    pub fn note_first_wakeup(&mut self, now_ns: u64) {
        (self.first_pause_ns, self.paused_until_ns, self.last_idle) = (Some(0), now_ns, 0..now_ns);
    }

    /// Returns when the present wait began, given that its current try began at `start_ns`.
    #[inline(always)]
    pub fn first_try_ns(&self, start_ns: u64) -> u64 {
        self.tries.map_or(start_ns, |tries| tries.first_ns)
    }

    /// Returns whether the present wait, whose current try has lasted for `span`, is a stall.
    #[inline(always)]
    pub fn is_stall(&self, class: BlockClass, span: &Range<u64>, waker: Option<&Waker>) -> bool {
        let wait = self.first_try_ns(span.start)..span.end;
        class.kind().is_some()
            && (class.purpose() == Purpose::Resource
                || self.evidence.is_stall
                || self.evidence.known_wait().is_some()
                || self.demand.is_held_up_by(
                    class,
                    &wait,
                    self.paused_until_ns,
                    waker.and_then(|waker| waker.request_ns),
                ))
    }

    /// Describes the present block as it is at the end of `span`.
    #[inline(always)]
    pub fn describe(
        &self,
        span: &Range<u64>,
        sleep: Sleep,
        verdict: Verdict,
        has_timed_out: bool,
    ) -> Block {
        let (judged_since_ns, earlier_ns) =
            self.tries.and_then(|tries| tries.unjudged).unwrap_or((span.start, 0));
        Block {
            may_be_for_work: sleep.class.may_be_for_work(),
            verdict,
            is_uninterruptible: sleep.state == TaskState::UNINTERRUPTIBLE,
            is_for_event: sleep.class.purpose() == Purpose::Event
                && self.evidence.known_wait().is_none(),
            has_timed_out,
            retries: self.tries.map_or(0, |tries| tries.count),
            first_try_ns: self.first_try_ns(span.start),
            began_earlier: self.evidence.began_earlier,
            judged: judged_since_ns..span.end,
            judged_ns: earlier_ns + (span.end - span.start),
        }
    }

    /// Judges a block of the thread and adds it to the history. Returns the block, its cause and its details.
    #[inline(always)]
    pub fn close(
        &mut self,
        span: Range<u64>,
        sleep: Sleep,
        wakeup: Option<Wakeup>,
        is_cut: bool,
    ) -> (Block, Cause, Option<Arc<ResourceDetails>>) {
        let class = sleep.class;
        let has_timed_out = !is_cut && has_timed_out(class, wakeup.as_ref(), span.end - span.start);
        let waker = wakeup.as_ref().and_then(|wakeup| wakeup.waker.as_ref());
        let is_stall = self.is_stall(class, &span, waker);
        if sleep.state != TaskState::UNINTERRUPTIBLE {
            self.slept_until_ns = span.end;
        }
        let cause = cause_of(sleep, wakeup);
        let verdict = match (class.kind(), &cause) {
            // A block without a class can be judged only by whether a task or a device ended it.
            (None, _) if sleep.state == TaskState::IDLE || class == BlockClass::LOST => {
                Verdict::Sleep
            }
            (None, Cause::Waker(_) | Cause::Io { .. }) => Verdict::Stall,
            (None, _) => Verdict::Sleep,
            _ if is_stall => Verdict::Stall,
            _ if class.purpose() == Purpose::Event && !has_timed_out => Verdict::Idle,
            _ => Verdict::Sleep,
        };
        let block = self.describe(&span, sleep, verdict, has_timed_out);

        let waited_ns = span.end - block.first_try_ns;
        self.tries = has_timed_out.then(|| Tries {
            first_ns: block.first_try_ns,
            count: block.retries.saturating_add(1),
            unjudged: (verdict == Verdict::Sleep).then_some((block.judged.start, block.judged_ns)),
            run_limit_ns: RETRY_RUN_LIMIT_NS.max(if verdict == Verdict::Stall {
                waited_ns / STALL_RUN_DIVISOR
            } else {
                0
            }),
        });
        (self.last_kind, self.ran_ns) = (class.kind(), 0);
        if block.may_be_for_work {
            (self.first_pause_ns, self.paused_until_ns) =
                (self.first_pause_ns.or(Some(span.start)), span.end);
            if !is_stall && matches!(class.kind(), Some(ResourceKind::Socket | ResourceKind::Poll))
            {
                self.last_idle = block.first_try_ns..span.end;
            }
        }
        let details = if has_timed_out {
            self.evidence.details.clone()
        } else {
            std::mem::take(&mut self.evidence).details
        };
        (block, cause, details)
    }

    #[inline(always)]
    pub fn awaits_interpreter_lock(&self) -> bool {
        self.evidence.details.as_ref().is_some_and(|details| details.is_interpreter_lock())
    }

    /// Returns when the first try of the thread's last wait began, if the thread's last block timed out.
    pub fn tried_since_ns(&self) -> Option<u64> {
        self.tries.map(|tries| tries.first_ns)
    }

    /// Makes the thread's next block count as a new wait, and not as a further try.
    #[inline(always)]
    pub fn forget_tries(&mut self) {
        if self.tries.take().is_some() {
            self.evidence = Evidence::default();
        }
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
            blocked_ns >= LEAST_TIMEOUT_NS && (class.has_timeout() || kind == ResourceKind::Poll)
        }
    }
}
