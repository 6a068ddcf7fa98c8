//! The class of a block: one byte that says what a task is blocked on. It is stored in recordings as it
//! is, so no value may change.

/// The low four bits.
pub mod kind {
    pub const MASK: u8 = 15;

    /// The task is not blocking, or the file does not say.
    pub const NONE: u8 = 0;
    pub const FUTEX: u8 = 1;
    pub const FILE_LOCK: u8 = 2;
    pub const KERNEL_LOCK: u8 = 3;
    pub const DISK: u8 = 4;
    pub const SOCKET: u8 = 5;
    pub const PIPE: u8 = 6;
    pub const POLL: u8 = 7;
    pub const CHILD: u8 = 8;
    pub const TIMER: u8 = 9;
    pub const PAGE_FAULT: u8 = 10;
    pub const RECLAIM: u8 = 11;
    pub const STOPPED: u8 = 12;
    pub const OTHER: u8 = 13;
}

/// The next two bits: what the task waits for.
pub mod purpose {
    pub const MASK: u8 = 3 << 4;

    /// Input or a notification, which may be new work or the answer to a request of its own.
    pub const EVENT: u8 = 0;
    /// Something that its work needs: a lock, a disk, memory, or room to write.
    pub const RESOURCE: u8 = 1 << 4;
    /// Time to pass, or new work.
    pub const IDLE: u8 = 2 << 4;
}

/// A wait on a futex that has a timeout.
pub const HAS_TIMEOUT: u8 = 1 << 6;
/// The task's last block was in the same system call, with the same first argument.
pub const IS_REPEAT: u8 = 1 << 7;

/// An entry of [`crate::settings::Settings::syscalls`] has a kind, a purpose and these flags.
pub mod syscall {
    pub const ENTRIES: usize = 512;
    pub const CLASS_MASK: u8 = super::kind::MASK | super::purpose::MASK;

    /// The first argument is a descriptor. With no kind in the entry, its file gives one.
    pub const HAS_DESCRIPTOR: u8 = 1 << 6;
    /// The arguments refine the class: those of `futex`, and `select`'s count of descriptors.
    pub const HAS_TELLING_ARGUMENTS: u8 = 1 << 7;
}
