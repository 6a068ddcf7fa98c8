//! A scheduler or socket event in 32 bytes: four words of 63 bits (see [`crate::ring`] for the 64th).

use zerocopy::{FromBytes, Immutable, KnownLayout};

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Slot(pub [u64; 4]);

/// Where a value lies in a slot.
#[derive(Clone, Copy)]
pub struct Field {
    word: usize,
    shift: u32,
    mask: u64,
}

const fn field(word: usize, shift: u32, bits: u32) -> Field {
    assert!(shift + bits <= 63);
    Field { word, shift, mask: (1 << bits) - 1 }
}

impl Slot {
    #[inline(always)]
    pub const fn new(kind: u64, time_ns: u64) -> Self {
        Self([0; 4]).with(KIND, kind).with(TIME_NS, time_ns)
    }

    #[inline(always)]
    pub const fn with(mut self, field: Field, value: u64) -> Self {
        self.0[field.word] |= (value & field.mask) << field.shift;
        self
    }

    #[inline(always)]
    pub const fn get(&self, field: Field) -> u64 {
        self.0[field.word] >> field.shift & field.mask
    }
}

pub const SWITCH: u64 = 1;
pub const WAKING: u64 = 2;
pub const WAKEUP_NEW: u64 = 3;
pub const MIGRATE: u64 = 4;
pub const HARD_IRQ: u64 = 5;
pub const SOFT_IRQ: u64 = 6;
pub const SOCKET_ARRIVAL: u64 = 7;
pub const SOCKET_READ: u64 = 8;
pub const SOCKET_WRITE: u64 = 9;
pub const SOCKET_STEP: u64 = 10;

pub const TIME_NS: Field = field(0, 0, 63);
pub const KIND: Field = field(1, 0, 4);
/// The task on the CPU: the outgoing one, the waker, or the one that moves another.
pub const CURRENT_TID: Field = field(1, 4, 23);
pub const CURRENT_PID: Field = field(2, 0, 23);
/// The task acted on: the incoming one, the woken one, or the one that is moved.
pub const SUBJECT_TID: Field = field(1, 27, 23);
/// Kernel priorities run from -1 (deadline) to 139, and are stored plus one.
pub const SUBJECT_PRIO: Field = field(2, 23, 8);

pub mod switch {
    use super::{Field, field};

    pub const PREEMPTED: Field = field(1, 50, 1);
    /// `task->exit_state`, which uses bits 4 and 5 only, shifted down.
    pub const EXIT_STATE: Field = field(1, 51, 2);
    /// Set for a task whose other events `--only-target` drops.
    pub const CURRENT_IS_BYSTANDER: Field = field(1, 53, 1);
    pub const SUBJECT_IS_BYSTANDER: Field = field(1, 54, 1);
    /// Set if [`WAIT_NS`] reaches back before the incoming task's wake-up.
    pub const WAIT_HAS_SLEEP: Field = field(1, 55, 1);
    pub const IS_IN_IO: Field = field(1, 56, 1);
    /// The [`crate::limit`] that takes the CPU from the outgoing task.
    pub const LIMIT: Field = field(1, 57, 3);
    pub const CURRENT_PRIO: Field = field(2, 31, 8);
    /// The outgoing task's state, as the kernel holds it.
    pub const STATE: Field = field(2, 39, 16);
    /// What the outgoing task blocks on: see [`crate::block`].
    pub const BLOCK_CLASS: Field = field(2, 55, 8);
    /// How long the incoming task was on run queues, by the kernel's clock, plus one. Zero where
    /// the kernel does not count.
    pub const WAIT_NS: Field = field(3, 0, 63);
}

/// Fields of wake-ups and migrations.
pub mod enqueue {
    use super::{Field, field};

    /// The CPU that the subject belongs to.
    pub const CPU: Field = field(3, 0, 16);
    pub const DESTINATION_CPU: Field = field(3, 16, 16);
    /// Bits of [`crate::ring::context`].
    pub const CONTEXT: Field = field(3, 32, 6);
}

/// Fields of an interrupt, whose time is its end.
pub mod interrupt {
    use super::{Field, field};

    /// A soft interrupt's vector, a device's irq, or one of the five below.
    pub const NUMBER: Field = field(2, 0, 33);
    pub const DURATION_NS: Field = field(3, 0, 63);

    pub const LOCAL_TIMER: u64 = 1 << 32;
    pub const FUNCTION_CALL: u64 = LOCAL_TIMER + 1;
    pub const IRQ_WORK: u64 = LOCAL_TIMER + 2;
    /// The sum of short interrupts that came close together.
    pub const BURST: u64 = LOCAL_TIMER + 3;
    /// The soft interrupts that followed a hard one, whichever they were.
    pub const AFTER_HARD: u64 = LOCAL_TIMER + 4;

    pub const TIMER_SOFTIRQ: u32 = 1;
    pub const NET_RX_SOFTIRQ: u32 = 3;
    pub const HRTIMER_SOFTIRQ: u32 = 8;
}

/// Fields of a socket's events. Only reads, writes and connects have a current task.
pub mod socket {
    use super::{Field, field};

    /// The low half of the socket's cookie.
    pub const ID: Field = field(1, 27, 32);
    pub const IS_UNIX: Field = field(1, 59, 1);
    pub const HAS_UNREAD: Field = field(1, 60, 1);
    /// Set in an arrival on a connection that is still in the accept queue.
    pub const IS_UNACCEPTED: Field = field(1, 61, 1);
    /// TCP's sequence numbers of the next byte to be read, and of the next to be written. The steps that
    /// end a connection have the second.
    pub const READ_SEQUENCE: Field = field(2, 23, 32);
    pub const WRITE_SEQUENCE: Field = field(3, 0, 32);
    /// In place of those two, in a Unix socket's events and in a step that begins a connection. See [`crate::socket::Description::listener`].
    pub const LISTENER: Field = READ_SEQUENCE;
    pub const PEER_ID: Field = WRITE_SEQUENCE;
    /// How many bytes were read or written. In a TCP socket's arrival, it is how many are unread.
    pub const BYTES: Field = field(3, 32, 31);
    /// Of [`crate::socket::step`].
    pub const STEP: Field = BYTES;

    /// In place of the bytes of a read by `splice`, which only the sequence number shows.
    pub const UNCOUNTED: u32 = (1 << 31) - 1;
}
