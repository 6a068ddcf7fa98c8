//! The maps, and safe access to their memory. The recorder sets the sizes that depend on the
//! machine or the options.

use core::cell::UnsafeCell;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::helpers::generated::bpf_ringbuf_output;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerfEventArray, ProgramArray, RingBuf};
use perfweave_abi::block::look;
use perfweave_abi::lifecycle::{Frames, LongBlock};
use perfweave_abi::runtime::{self, Description, Frame, Recipe, Serving, Step, Walk};
use perfweave_abi::{PROGRAM_START_ENTRIES, marks, ring};
use zerocopy::FromBytes;

/// Map memory, which other CPUs and the recorder may change at any time.
#[repr(transparent)]
pub struct Shared<T>(UnsafeCell<T>);

// SAFETY: every access is one volatile load or store of at most eight aligned bytes.
unsafe impl<T> Sync for Shared<T> {}

impl<T: Copy> Shared<T> {
    #[inline(always)]
    pub fn get(&self) -> T {
        // SAFETY: the cell is valid map memory.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: T) {
        // SAFETY: the cell is valid map memory.
        unsafe { self.0.get().write_volatile(value) }
    }
}

impl Shared<Frames> {
    /// For helpers to read and write. Only the CPU that holds the task's run queue does.
    #[inline(always)]
    pub fn as_ptr(&self) -> *mut Frames {
        self.0.get()
    }
}

impl Shared<u64> {
    /// Counts one, even if interrupted by a probe that counts too.
    #[inline(always)]
    pub fn increment(&self) {
        #[cfg(target_arch = "bpf")]
        // SAFETY: the cell is valid and aligned. This is the one atomic that Linux 5.10 has.
        unsafe {
            core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) self.0.get(), in(reg) 1_u64);
        }
    }
}

pub type Control = ring::Control<Shared<u64>>;

/// What the probes remember of a task. Tasks whose global tids collide evict each other, which
/// costs a second description and nothing else.
#[repr(C)]
pub struct Memo {
    /// The task's ids and the rest of its global tid, in one word so that they cannot tear.
    pub ids: Shared<u64>,
    /// A digest of the task as last described, or zero if it has not been.
    pub digest: Shared<u64>,
    /// The kernel's total of the task's waits at its last switch-in plus one, or zero.
    pub run_delay_ns: Shared<u64>,
    /// The [`perfweave_abi::limit`] that last took the CPU from it.
    pub left_throttled: Shared<u16>,
    /// Its policy and its priority as last described, a byte each.
    pub scheduling: Shared<u16>,
    /// When it was woken, if the kernel was counting its sleep as a wait, or zero. It wraps.
    pub miscounted_until_us: Shared<u32>,
    /// When it began to wait for a kernel lock, if that was since its last block, or zero.
    pub contended_us: Shared<u32>,
    /// A digest of the system call of its last block. The low bit is set if that was on a kernel lock.
    pub last_call: Shared<u16>,
    /// A digest of the last futex that it waited on and that was no lock.
    pub event_futex: Shared<u16>,
}

/// What is needed to name a task's block, should it turn out long.
#[repr(C)]
pub struct Naming {
    /// Zero once the block has been named for the last time.
    pub tid: Shared<u32>,
    pub class: Shared<u8>,
    pub has_timed_out: Shared<u8>,
    /// The last [`perfweave_abi::block::look::ROUND`] in which the wait was reported, or zero.
    pub round: Shared<u8>,
    /// Of [`perfweave_abi::resource::lock`], if `object` is a kernel lock.
    pub lock: Shared<u8>,
    pub since_ns: Shared<u64>,
    /// Earlier than `since_ns` if the wait has timed out and been begun again.
    pub first_try_ns: Shared<u64>,
    /// The descriptor that the task waits for, or the address of its futex or kernel lock.
    pub object: Shared<u64>,
    /// The `address_space` of its last fault on a file, and how many faults it had had before.
    pub fault_mapping: Shared<u64>,
    pub faults: Shared<u64>,
    /// The disk that a task last sent a request to, and that task's tid.
    pub disk: Shared<u64>,
    pub disk_tid: Shared<u32>,
    /// Whether it has sent that request since its last block, and whether the present block may be for it.
    pub has_new_request: Shared<u8>,
    pub awaits_request: Shared<u8>,
    /// The inode whose dirty pages it is writing back, or zero.
    pub writeback_inode: Shared<u64>,
}

/// One task's requests to one disk that have yet to be reported.
#[repr(C)]
pub struct DiskTally {
    pub key: Shared<u64>,
    pub bytes: Shared<u64>,
    pub reported_ns: Shared<u64>,
}

/// The task that last dirtied a file.
#[repr(C)]
pub struct Dirtier {
    pub inode: Shared<u64>,
    pub pid: Shared<u32>,
    pub tid: Shared<u32>,
    pub comm: [Shared<u64>; 2],
}

/// A task that is blocked, under `--off-cpu`.
#[repr(C)]
pub struct Block {
    /// Zero once it runs again.
    pub tid: Shared<u64>,
    pub since_ns: Shared<u64>,
    pub user_frames: Shared<Frames>,
}

/// A thread's outermost call of the function that `--request` names. Threads whose tids collide evict each other.
#[repr(C)]
pub struct OpenCall {
    /// Zero once it has returned.
    pub tid: Shared<u64>,
    pub stack_pointer: Shared<u64>,
    pub return_address: Shared<u64>,
}

/// The recorder's pid namespace, learnt from one of its own threads.
#[repr(C)]
pub struct Namespace {
    pub address: Shared<u64>,
    pub level: Shared<u64>,
}

/// The room in which one walk of an interpreter's frames builds its records.
#[derive(FromBytes)]
#[repr(C)]
pub struct WalkRoom {
    pub is_taken: u64,
    /// How many frames the stack has so far, and how many threads have been looked at.
    pub frames: u64,
    pub threads: u64,
    pub step: Step,
    pub stack: WithTail<Walk, [Frame; runtime::FRAMES_LIMIT]>,
    pub function: WithTail<Description, [u8; runtime::TABLE_BYTES]>,
}

/// A record, and room for the part of variable length that follows it.
#[derive(FromBytes)]
#[repr(C)]
pub struct WithTail<Head, Tail> {
    pub head: Head,
    pub tail: Tail,
}

pub const MEMO_ENTRIES_LOG2: u32 = 16;

#[map]
pub static SLOTS: Array<[Shared<u64>; 4]> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static CONTROLS: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static LIFECYCLE: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
#[map]
pub static REQUESTS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
#[map]
pub static OPEN_CALLS: Array<OpenCall> = Array::with_max_entries(1, 0);
#[map]
pub static KNOWN_SOCKETS: Array<Shared<u64>> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static MEMOS: Array<Memo> = Array::with_max_entries(1 << MEMO_ENTRIES_LOG2, 0);
#[map]
pub static NAMESPACE: Array<Namespace> = Array::with_max_entries(1, 0);
#[map]
pub static PROGRAM_STARTS: Array<Shared<u64>> =
    Array::with_max_entries(PROGRAM_START_ENTRIES, BPF_F_MMAPABLE);
#[map]
pub static MARKS: Array<[Shared<u8>; marks::PAGE_BYTES as usize]> =
    Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static BLOCKS: Array<Block> = Array::with_max_entries(1, 0);
#[map]
pub static NAMINGS: Array<Naming> = Array::with_max_entries(1, 0);
#[map]
pub static LOOK: Array<Shared<u64>> = Array::with_max_entries(look::WORDS, BPF_F_MMAPABLE);
#[map]
pub static DISK_TALLIES: Array<DiskTally> = Array::with_max_entries(1, 0);
#[map]
pub static DIRTIERS: Array<Dirtier> = Array::with_max_entries(1, 0);
#[map]
pub static STACK_EVENTS: PerfEventArray<LongBlock> = PerfEventArray::new(0);
#[map]
pub static RUNTIME_RECORDS: RingBuf = RingBuf::with_byte_size(1 << 16, 0);
/// Only the recorder and the probes of forks, execs and exits change this table, because an update from a switch or an NMI
/// can freeze a wide machine.
#[map]
pub static RECIPES: HashMap<u32, Recipe> = HashMap::with_max_entries(1, 0);
#[map]
pub static DESCRIBED: Array<Shared<u64>> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static THREAD_STATES: Array<Shared<u64>> = Array::with_max_entries(1, 0);
#[map]
pub static SERVING: Array<Serving<Shared<u64>>> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
static WALK_ROOMS: Array<WalkRoom> = Array::with_max_entries(1, 0);
/// Each of these has one program, which does a part of a walk. A table can hold programs for only one kind of hook.
#[map]
pub static WALKER_OF_SAMPLES: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
pub static WALKER_OF_WAKERS: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
pub static WALKER_OF_BLOCKS: ProgramArray = ProgramArray::with_max_entries(1, 0);
#[map]
pub static WALKER_OF_KPROBES: ProgramArray = ProgramArray::with_max_entries(1, 0);

/// Goes on in the table's program. It returns only if the kernel allows no further such jump.
#[inline(always)]
pub fn jump_to(walker: &ProgramArray, context: &impl EbpfContext) {
    // SAFETY: nothing on the caller's stack needs to be dropped.
    unsafe { walker.tail_call(context, 0) };
}

#[inline(always)]
pub fn recipe_of(pid: u32) -> Option<&'static Recipe> {
    // SAFETY: an entry that is removed meanwhile stays valid memory, and any bytes make a valid recipe.
    unsafe { RECIPES.get(pid) }
}

/// Returns a room. `index` must be this CPU's alone, and only the probe that has set `is_taken` may use the rest.
#[inline(always)]
pub fn walk_room(index: u32) -> Option<&'static mut WalkRoom> {
    // SAFETY: only this CPU uses the room, and a probe that interrupts another ends before the other goes on.
    WALK_ROOMS.get_ptr_mut(index).map(|room| unsafe { &mut *room })
}

impl<Head, Tail> WithTail<Head, Tail> {
    /// Sends the record with the first `tail_bytes` of its tail, which must be no more than there are.
    #[inline(always)]
    pub fn send(&self, ring: &RingBuf, tail_bytes: usize, wakeup: u32) -> bool {
        let (ring, record) =
            (core::ptr::from_ref(ring).cast_mut(), core::ptr::from_ref(self).cast_mut());
        let bytes = (size_of::<Head>() + tail_bytes) as u64;
        // SAFETY: a `RingBuf` is its map's definition, and the verifier checks that the bytes lie in the record.
        unsafe { bpf_ringbuf_output(ring.cast(), record.cast(), bytes, wakeup.into()) == 0 }
    }
}

/// Sends a record too large for the stack. `fill` sets every field.
#[inline(always)]
pub fn send_in_place<T: FromBytes + 'static>(
    ring: &RingBuf,
    wakeup: u32,
    fill: impl FnOnce(&mut T),
) -> bool {
    let Some(mut entry) = ring.reserve::<T>(0) else { return false };
    // SAFETY: the memory holds earlier records or zeroes, and any bytes make a valid `T`.
    fill(unsafe { entry.assume_init_mut() });
    entry.submit(wakeup.into());
    true
}
