//! Records of the lifecycle lane: one BPF ring buffer that a flood of switches cannot reach.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::slot::Slot;

/// A bare header, sent only to wake the recorder.
pub const DOORBELL: u32 = 0;
/// A [`Spill`].
pub const SPILL: u32 = 1;
/// A [`Seen`], sent when a task is first met and when it no longer looks as last described.
pub const SEEN: u32 = 2;
/// A [`Task`]; `other` is the parent.
pub const FORK: u32 = 3;
/// A [`Task`] with its new name.
pub const RENAME: u32 = 4;
/// A [`Task`] with its new name, at the point of an exec where the old program is gone.
pub const PROGRAM_START: u32 = 5;
/// An [`Exec`], once the new program is mapped; `other` is the thread that called it.
pub const EXEC: u32 = 6;
/// A [`Task`].
pub const EXIT: u32 = 7;
/// A bare header: a kernel module has been loaded, which the side-band never says.
pub const MODULE: u32 = 8;
/// A [`Throttle`].
pub const THROTTLE: u32 = 9;
/// The [`Stacks`] of a task that is switched in after a long block.
pub const BLOCK_STACKS: u32 = 10;
/// The [`Stacks`] of whoever ends such a block.
pub const WAKER_STACKS: u32 = 11;
/// The [`Task`] that has the CPU, as the `current_task` program finds it.
pub const PRESENT: u32 = 12;
/// A [`Waiting`] task, as the `waiting_tasks` program finds it.
pub const WAITING: u32 = 13;
/// An [`Unreported`].
pub const UNREPORTED: u32 = 14;
// Those of `crate::resource`.
pub const BLOCKED_ON: u32 = 15;
pub const BLOCKED_ON_SOCKET: u32 = 16;
pub const BLOCKED_ON_FILE: u32 = 17;
pub const RECLAIM_BEGIN: u32 = 18;
pub const RECLAIM_END: u32 = 19;
pub const STEAL: u32 = 20;
pub const DISK_USE: u32 = 21;
/// A [`crate::request::Hit`], which comes through a ring of its own.
pub const REQUEST_HIT: u32 = 22;
/// A [`NewCgroup`].
pub const NEW_CGROUP: u32 = 23;
/// A [`Priority`].
pub const PRIORITY: u32 = 24;
// Those of `crate::socket`, which come through the requests ring.
pub const SOCKET_DESCRIPTION: u32 = 25;
pub const SOCKET_TRANSFER: u32 = 26;
// Two more of `crate::resource`.
pub const BLOCKED: u32 = 27;
pub const BLOCKED_STACK: u32 = 28;
// Those of `crate::runtime`, which come through a ring of their own.
pub const WALK_AT_SAMPLE: u32 = 29;
pub const WALK_AT_BLOCK: u32 = 30;
pub const FUNCTION: u32 = 31;
pub const RUNNING_TASK: u32 = 32;

#[derive(Clone, Copy, Default, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Header {
    pub kind: u32,
    pub cpu: u32,
    pub time_ns: u64,
}

/// A scheduler record whose probe interrupted another on the same CPU.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Spill {
    pub header: Header,
    pub slot: Slot,
}

/// Ids as the recorder's pid namespace has them.
#[derive(Clone, Copy, Default, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Ids {
    pub pid: u32,
    pub tid: u32,
}

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Task {
    pub header: Header,
    pub ids: Ids,
    pub other: Ids,
    pub comm: [u8; 16],
    pub prio: i32,
    pub padding: u32,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Exec {
    pub task: Task,
    /// Ends at its first NUL; a longer path is cut.
    pub filename: [u8; 200],
}

pub const AFFINITY_WORDS: usize = 8;

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Seen {
    pub task: Task,
    pub policy: u64,
    pub cgroup_id: u64,
    /// Bits past the machine's last CPU mean nothing.
    pub affinity: [u64; AFFINITY_WORDS],
}

/// A cgroup has been made in the hierarchy that has the cpu controller.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct NewCgroup {
    pub header: Header,
    pub id: u64,
    /// It ends at its first NUL. A path that fills it may have been cut.
    pub path: [u8; 512],
}

/// The task on the header's CPU has another policy or priority than when it was last described.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Priority {
    pub header: Header,
    pub ids: Ids,
    pub policy: u32,
    pub prio: i32,
}

/// A task that is runnable and off its CPU, which the header names.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Waiting {
    pub task: Task,
    /// Of [`crate::limit`].
    pub limit: u64,
}

/// The header's CPU has made switches that no probe saw, and this task has it now.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Unreported {
    pub task: Task,
    pub switches: u64,
    /// They all came after this time.
    pub after_ns: u64,
    /// The task's wait before it came in, as [`crate::slot::switch::WAIT_NS`] stores it.
    pub stored_wait: u64,
}

/// The state of a limit as a long wait under it ends.
#[derive(Default, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Throttle {
    pub header: Header,
    pub tid: u32,
    /// Of [`crate::limit`].
    pub limit: u32,
    /// Nonzero if the task was throttled when it left the CPU.
    pub left_throttled: u64,
    pub wait_ns: u64,
    /// When the task's queue on this CPU last became throttled, or zero if the kernel does not say.
    pub start_ns: u64,
    /// When that ended. For a cgroup's quota, it is the next refill instead.
    pub end_ns: u64,
    /// For all the time that the queue has been throttled with tasks in it, where the kernel has
    /// that in place of `start_ns`.
    pub total_ns: u64,
    /// The task's own cgroup, which tells that queue from the CPU's others.
    pub queue_cgroup_id: u64,
    /// The one that has the limit, or zero.
    pub cgroup_id: u64,
    pub quota_ns: u64,
    /// Zero where only a sysctl has the figures.
    pub period_ns: u64,
}

/// Innermost first, up to the first zero.
pub type Frames = [u64; 48];

/// The end of a long block. Where stacks are unwound, it is the raw payload of a perf sample.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct LongBlock {
    pub header: Header,
    /// Whose stack it is.
    pub ids: Ids,
    pub blocked_tid: u64,
    pub blocked_ns: u64,
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Stacks {
    pub block: LongBlock,
    pub kernel_frames: Frames,
    pub user_frames: Frames,
}

const _: () =
    assert!(size_of::<Seen>() == 136 && size_of::<Throttle>() == 96 && size_of::<Stacks>() == 808);
const _: () = assert!(size_of::<Spill>() == 48 && size_of::<Task>() == 56);
const _: () = assert!(size_of::<Exec>() == 256);
