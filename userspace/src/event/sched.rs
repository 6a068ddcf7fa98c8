//! Switches, wake-ups and migrations. They come by the million, so they hold ids and no names.

use crate::format::record::TaskId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Switch {
    pub prev: TaskId,
    pub next_tid: u32,
    pub prev_prio: i16,
    pub next_prio: i16,
    pub prev_state: TaskState,
    pub is_preemption: bool,
    /// Whether the outgoing task has spent its cgroup's quota.
    pub is_throttled: bool,
    /// Whether it blocks for a device.
    pub is_in_io: bool,
    /// Set for a task whose other events `--only-target` drops.
    pub prev_is_bystander: bool,
    pub next_is_bystander: bool,
    /// How long the incoming task was on run queues by the kernel's own count, if it counts.
    pub kernel_wait_ns: Option<u64>,
}

/// A state as `sched_switch` reports it: no bit for runnable, else one of `S D T t X Z P I`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskState(pub u8);

impl TaskState {
    pub const RUNNABLE: Self = Self(0);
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

/// What the CPU was doing. Unless it is `Task`, the current task had no part in the event.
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
