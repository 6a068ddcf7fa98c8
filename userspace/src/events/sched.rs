//! Defines switches, wake-ups and migrations. These events come by the million, so they hold ids and no names.

use perfweave_abi::limit;
use serde::Serialize;
use zerocopy::IntoBytes;

use super::block::BlockClass;
use super::perf_data::record::TaskId;
use super::perf_data::side_band::Comm;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub prev: TaskId,
    pub next_tid: u32,
    pub prev_prio: i16,
    pub next_prio: i16,
    pub prev_state: TaskState,
    pub is_preemption: bool,
    /// The limit that the outgoing task has reached.
    pub limit: Option<Limit>,
    /// Whether the outgoing task blocks to wait for a device.
    pub is_in_io: bool,
    pub block_class: BlockClass,
    /// Whether `--only-target` drops the outgoing task's other events. `next_is_bystander` says so of the incoming
    /// task.
    pub prev_is_bystander: bool,
    pub next_is_bystander: bool,
    /// How long the incoming task was on run queues by the kernel's own count, or `None` if the kernel does not count.
    pub kernel_wait_ns: Option<u64>,
    /// Whether `kernel_wait_ns` includes some of the sleep before the wait.
    pub wait_has_sleep: bool,
}

impl Switch {
    /// Returns a switch between two tasks of normal priority, about which nothing else is known.
    pub fn plain(prev: TaskId, prev_state: TaskState, next_tid: u32) -> Self {
        Self {
            prev,
            next_tid,
            prev_prio: NORMAL_PRIO,
            next_prio: NORMAL_PRIO,
            prev_state,
            is_preemption: false,
            limit: None,
            is_in_io: false,
            block_class: BlockClass::NONE,
            prev_is_bystander: false,
            next_is_bystander: false,
            kernel_wait_ns: None,
            wait_has_sleep: false,
        }
    }
}

/// One side of a switch, from a recording of some tasks only. The event may have no CPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskSwitch {
    pub task: TaskId,
    /// The state in which the task leaves the CPU, or `None` if the task is being switched in.
    pub leaves_in: Option<TaskState>,
}

/// The kernel's priority for a nice value of zero.
pub const NORMAL_PRIO: i16 = 120;
/// The first priority of the fair scheduler. Lower values belong to real-time or deadline tasks.
pub const FIRST_FAIR_PRIO: i16 = 100;

/// What keeps a runnable task off an available CPU. The constants in [`limit`] describe each variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[repr(u8)]
pub enum Limit {
    Cgroup = limit::CGROUP as u8,
    Deadline = limit::DEADLINE as u8,
    RealTime = limit::REAL_TIME as u8,
    FairServer = limit::FAIR_SERVER as u8,
}

impl Limit {
    #[inline(always)]
    pub fn numbered(number: u64) -> Option<Self> {
        match u32::try_from(number).ok()? {
            limit::CGROUP => Some(Self::Cgroup),
            limit::DEADLINE => Some(Self::Deadline),
            limit::REAL_TIME => Some(Self::RealTime),
            limit::FAIR_SERVER => Some(Self::FairServer),
            _ => None,
        }
    }
}

/// A task's state as `sched_switch` reports it. A runnable task has no bit set, and any other task has one of the bits
/// for `S D T t X Z P I`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskState(pub u8);

impl TaskState {
    pub const RUNNABLE: Self = Self(0);
    pub const INTERRUPTIBLE: Self = Self(0x01);
    pub const UNINTERRUPTIBLE: Self = Self(0x02);
    pub const DEAD: Self = Self(0x10);
    pub const IDLE: Self = Self(0x80);

    pub fn is_dead(self) -> bool {
        self.0 & 0x30 != 0
    }
}

/// A task being put on a run queue: woken, newly forked or migrated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Enqueue {
    pub kind: EnqueueKind,
    /// The task that was on the CPU: the waker, or the one that an interrupt cut into.
    pub current: TaskId,
    pub tid: u32,
    pub prio: i16,
    /// The CPU that the task belonged to until now.
    pub cpu: u16,
    pub context: Context,
}

impl Enqueue {
    /// Corrects the context of a wake-up if the woken task, whose name is `comm`, is a thread that serves interrupts.
    /// The kernel wakes such threads after the handler has returned, when neither our probes nor ftrace's flags show an
    /// interrupt.
    #[inline(always)]
    pub fn with_context_for(mut self, comm: &Comm) -> Self {
        if (self.kind, self.context) == (EnqueueKind::Waking, Context::Task) {
            let is = |start: &[u8]| comm.as_bytes().starts_with(start);
            if is(b"irq/") {
                self.context = Context::HardIrq;
            } else if is(b"ksoftirqd/") {
                self.context = Context::SoftIrq;
            } else if is(b"ktimers/") {
                self.context = Context::Timer;
            }
        }
        self
    }
}

/// What the CPU was doing when an event occurred. In any context but `Task`, the current task had no part in the event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Task,
    Timer,
    HardIrq,
    SoftIrq,
    /// An interrupt, in a file that does not say whether it was a timer's.
    SomeInterrupt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnqueueKind {
    Waking,
    NewTask,
    Migration { destination_cpu: u16 },
}
