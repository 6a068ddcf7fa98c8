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
    /// A part of a file that is not in the page cache. This has the bit of `RESOURCE` too.
    pub const CACHE_MISS: u8 = 3 << 4;
}

/// A wait on a futex that has a timeout.
pub const HAS_TIMEOUT: u8 = 1 << 6;
/// The task's last block was in the same system call, with the same first argument.
pub const IS_REPEAT: u8 = 1 << 7;

/// An entry of [`crate::settings::Settings::syscalls`] has a kind, a purpose, a flag and a shape.
pub mod syscall {
    pub const ENTRIES: usize = 512;
    pub const CLASS_MASK: u16 = (super::kind::MASK | super::purpose::MASK) as u16;

    /// The call has a descriptor, which is its first argument unless its shape says otherwise. With no kind in the
    /// entry, the descriptor's file gives one.
    pub const HAS_DESCRIPTOR: u16 = 1 << 6;

    /// How the call's arguments refine its class.
    pub mod shape {
        pub const MASK: u16 = 0xff00;

        pub const PLAIN: u16 = 0;
        pub const FUTEX: u16 = 1 << 8;
        pub const FUTEX_WAIT: u16 = 2 << 8;
        pub const FUTEX_WAITV: u16 = 3 << 8;
        pub const SELECT: u16 = 4 << 8;
        pub const POLL: u16 = 5 << 8;
        /// The call looks a path up.
        pub const PATH: u16 = 6 << 8;
        // The calls from here on move bytes from one descriptor to another.
        pub const SPLICE: u16 = 7 << 8;
        pub const TEE: u16 = 8 << 8;
        pub const SENDFILE: u16 = 9 << 8;
        /// The call's one pipe is its source or its destination.
        pub const VMSPLICE: u16 = 10 << 8;
    }
}

/// The words of the table through which the recorder steers its looks at the blocks that go on.
pub mod look {
    pub const WORDS: u32 = 3;

    /// A number from 1 to 255. Each block is reported once in a round.
    pub const ROUND: u32 = 0;
    /// How long a block must have lasted to be reported.
    pub const LEAST_NS: u32 = 1;
    /// The probe sets this when it leaves tasks for the next look, because the ring is filling.
    pub const IS_UNFINISHED: u32 = 2;
}
