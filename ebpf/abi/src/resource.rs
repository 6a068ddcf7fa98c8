//! Lifecycle records about what tasks are blocked on, and who else uses it.

use zerocopy::{FromBytes, Immutable, KnownLayout};

use crate::lifecycle::{Frames, Header, Ids, LongBlock};

/// A task that is found blocked.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Blocked {
    pub header: Header,
    pub ids: Ids,
    /// See [`crate::block`].
    pub class: u16,
    pub is_in_io: u16,
    pub state: u32,
    /// How long ago the task left its CPU, or `u64::MAX` if the probes did not see that.
    pub elapsed_ns: u64,
}

/// Enough of the kernel's `pt_regs` for the general registers of x86-64 or arm64.
pub type SavedRegisters = [u64; 33];

/// The kernel frames of a task that is found blocked, and the registers from which the recorder unwinds the rest.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BlockedStack {
    pub block: LongBlock,
    /// Zero for a worker and a 32-bit program.
    pub has_registers: u32,
    /// Nonzero for a futex that only the stack can show to be a lock.
    pub may_be_lock: u32,
    pub thread_pointer: u64,
    pub registers: SavedRegisters,
    pub kernel_frames: Frames,
}

/// A long block that is ending, or is found still going on. The records below begin with it.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BlockedOn {
    pub header: Header,
    pub ids: Ids,
    /// See [`crate::block`].
    pub class: u16,
    /// Nonzero unless the task is being woken.
    pub is_ongoing: u16,
    /// -1 outside a system call.
    pub syscall: i32,
    /// Of a futex or a kernel lock, or zero.
    pub address: u64,
    /// Of [`lock`].
    pub lock: u32,
    /// A child's pid, the tid of a kernel lock's owner, or zero.
    pub holder: u32,
    /// The name of that child, or of a disk.
    pub name: [u8; 16],
}

/// Kinds of kernel lock.
pub mod lock {
    pub const NONE: u32 = 0;
    pub const MUTEX: u32 = 1;
    pub const RWSEM: u32 = 2;
    pub const OTHER: u32 = 3;
    /// The rwsem of the task's own address space.
    pub const MMAP: u32 = 4;
}

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BlockedOnSocket {
    pub block: BlockedOn,
    pub inode: u64,
    /// `AF_*`
    pub family: u16,
    /// `SOCK_*`
    pub kind: u16,
    pub local_port: u16,
    /// In the network's byte order.
    pub peer_port: [u8; 2],
    /// An IPv4 address takes the first four bytes.
    pub local_address: [u8; 16],
    pub peer_address: [u8; 16],
    /// Of a Unix socket's `sun_path`, or of its peer's if it has none.
    pub path_bytes: u32,
    pub path: [u8; 108],
}

/// No name begins past this many bytes of a path, or after this many steps towards the root.
pub const PATH_BYTES_LIMIT: usize = 512;
pub const PATH_STEPS_LIMIT: usize = 32;
pub const NAME_BYTES: usize = 256;

#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct BlockedOnFile {
    pub block: BlockedOn,
    pub inode: u64,
    /// How much of `names` is filled.
    pub names_bytes: u32,
    /// Of [`path`].
    pub path: u32,
    /// The parts of the path, innermost first, each with its NUL.
    pub names: [u8; PATH_BYTES_LIMIT + NAME_BYTES],
}

/// How far the walk up a path went.
pub mod path {
    pub const CUT: u32 = 0;
    pub const WHOLE: u32 = 1;
    /// The file is in no folder, as a pipe or an eventfd is not.
    pub const DETACHED: u32 = 2;
    /// There was no walk. The one name is the path that the task gave to its system call.
    pub const GIVEN: u32 = 3;
}

/// The header's kind says whether the task begins or ends direct reclaim.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Reclaim {
    pub header: Header,
    pub ids: Ids,
    /// The one whose limit was reached, in the memory controller's hierarchy, or zero for the machine.
    pub cgroup_id: u64,
}

/// The hypervisor has kept the header's CPU from its task.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Steal {
    pub header: Header,
    pub stolen_ns: u64,
}

/// What a task has sent to a disk since its last such record, or had written back there.
#[derive(FromBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct DiskUse {
    pub header: Header,
    pub ids: Ids,
    pub comm: [u8; 16],
    pub disk: [u8; 16],
    pub bytes: u64,
}

const _: () = assert!(size_of::<BlockedOn>() == 64 && size_of::<BlockedOnSocket>() == 224);
const _: () = assert!(size_of::<BlockedOnFile>() == 848 && size_of::<DiskUse>() == 64);
