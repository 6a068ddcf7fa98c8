//! Records of the lifecycle lane: one BPF ring buffer that a flood of switches cannot reach.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::slot::Slot;

/// A bare header, sent only to wake the recorder.
pub const DOORBELL: u32 = 0;
/// A [`Spill`].
pub const SPILL: u32 = 1;
/// A [`Task`], sent when a task is first met and when it no longer looks as last described.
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

#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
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

const _: () = assert!(size_of::<Spill>() == 48 && size_of::<Task>() == 56);
const _: () = assert!(size_of::<Exec>() == 256);
