//! What the probes and the recorder exchange, each structure defined once.
//!
//! This crate is an implementation detail of `perfweave`, which pins its exact version.
//! Nothing in it is an interface for other programs.

#![no_std]
#![doc(hidden)]

pub mod block;
pub mod lifecycle;
pub mod request;
pub mod resource;
pub mod ring;
pub mod runtime;
pub mod settings;
pub mod slot;
pub mod socket;

/// One more than the highest pid that Linux hands out (`PID_MAX_LIMIT`).
pub const PID_LIMIT: u32 = 1 << 22;

/// Set in the ids of a task that our pid namespace cannot name. The rest is its global id, so
/// outsiders stay distinct from each other, from every real pid and from the idle task.
pub const OUTSIDER: u32 = PID_LIMIT;

/// Entries in the table of when each process last began a program, indexed by pid modulo this.
pub const PROGRAM_START_ENTRIES: u32 = 1 << 16;

/// Entries in the tables of blocked tasks under `--off-cpu`, indexed by tid modulo this.
pub const BLOCK_ENTRIES: u32 = 1 << 15;

/// Entries in the tables of who uses each disk and who dirtied each file, indexed by a hash.
pub const DISK_ENTRIES: u32 = 1 << 13;

/// What keeps a runnable task off an available CPU.
pub mod limit {
    pub const NONE: u32 = 0;
    /// The quota of its cgroup, or of an ancestor.
    pub const CGROUP: u32 = 1;
    /// Its own budget under SCHED_DEADLINE.
    pub const DEADLINE: u32 = 2;
    /// `sched_rt_runtime_us`, or a cgroup's `cpu.rt_runtime_us`.
    pub const REAL_TIME: u32 = 3;
    /// The time that Linux 6.12 and later reserve for normal tasks.
    pub const FAIR_SERVER: u32 = 4;
}

/// The table of targets has a byte for each pid, in pages because array values are 8-aligned.
pub mod marks {
    pub const PAGE_BYTES: u32 = 4096;
    pub const PAGES: u32 = crate::PID_LIMIT / PAGE_BYTES;

    /// Every thread of this process is a target, and so are its children.
    pub const PROCESS: u8 = 1;
    /// This thread alone is a target.
    pub const THREAD: u8 = 2;
    /// This thread is no target, but the processes it starts are.
    pub const LAUNCHER: u8 = 4;
}
