//! Reading kernel structures at offsets that the recorder found in the kernel's BTF.

use aya_ebpf::bindings::BPF_F_USER_STACK;
use aya_ebpf::{EbpfContext, helpers};
use perfweave_abi::lifecycle::Frames;
use perfweave_abi::request::{PROGRAMS, Reading};
use perfweave_abi::runtime::Source;
use perfweave_abi::settings::{ABSENT, Settings, avoid, placeholder};

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[unsafe(no_mangle)]
// SAFETY: the structure holds only integers.
pub static SETTINGS: Settings = unsafe { core::mem::zeroed() };

#[unsafe(no_mangle)]
// SAFETY: as above.
pub static READINGS: [Reading; PROGRAMS] = unsafe { core::mem::zeroed() };

/// Reads a value that the compiler must not take from its initialiser.
#[inline(always)]
pub fn patched<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { core::ptr::read_volatile(value) }
}

/// Returns `value` in a form of which the verifier knows nothing. `unknown` is any word that it knows nothing of.
///
/// The verifier follows a program anew for each state that it can tell apart, so the ways through one part multiply those
/// through the next. A result that passes through here makes all the ways to it one.
#[inline(always)]
pub fn opaque(value: u64, unknown: u64) -> u64 {
    core::hint::black_box(value ^ unknown) ^ unknown
}

/// The type of a field of [`Settings`].
pub trait Setting: Copy {
    #[inline(always)]
    fn at<const OFFSET: usize>(field: &Self) -> Self {
        patched(field)
    }
}

impl Setting for u64 {}

impl Setting for u32 {
    /// The recorder writes the value into the instruction, which saves a switch some seventy loads.
    #[cfg(target_arch = "bpf")]
    #[inline(always)]
    fn at<const OFFSET: usize>(_: &Self) -> Self {
        let value;
        // SAFETY: it only sets the register.
        unsafe {
            core::arch::asm!(
                "{} = {}",
                out(wreg) value,
                const placeholder::SETTING as usize + OFFSET,
                options(nomem, nostack),
            );
        }
        value
    }
}

macro_rules! setting {
    ($($name:ident).+) => {
        $crate::kernel::Setting::at::<
            { core::mem::offset_of!(perfweave_abi::settings::Settings, $($name).+) },
        >(&$crate::kernel::SETTINGS.$($name).+)
    };
}

macro_rules! offset {
    ($name:ident) => {
        $crate::kernel::setting!(offsets.$name)
    };
}

macro_rules! block_offset {
    ($name:ident) => {
        $crate::kernel::setting!(blocks.$name)
    };
}

macro_rules! socket_offset {
    ($name:ident) => {
        $crate::kernel::setting!(sockets.$name)
    };
}

pub(crate) use {block_offset, offset, setting, socket_offset};

/// Of `task->flags`.
pub const PF_KTHREAD: u32 = 0x20_0000;

/// A pointer whose type the verifier knows: a tracepoint argument, or a pointer field of one.
/// Reading through it is a plain load.
#[derive(Clone, Copy)]
pub struct Typed(pub *const u8);

impl Typed {
    /// Linux 5.11 added the helper.
    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { helpers::generated::bpf_get_current_task_btf() } as _)
    }

    /// Of a socket: a number that no other socket ever has. Linux 5.12 let tracing programs ask for it.
    #[inline(always)]
    pub fn socket_cookie(self) -> u64 {
        // SAFETY: the verifier knows the pointer for a socket.
        unsafe { helpers::generated::bpf_get_socket_cookie(self.0.cast_mut().cast()) }
    }

    #[inline(always)]
    pub fn read<T: Copy>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the offset against the type, and a fault reads as zero.
        unsafe { self.0.wrapping_add(offset as usize).cast::<T>().read_volatile() }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }

    /// Some kernels crash on a load through a null pointer, so test each that can be null before reading through it.
    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// False if the kernel lacks the field.
    #[inline(always)]
    pub fn bit(self, bit_offset: u32) -> bool {
        bit_offset != ABSENT && self.read::<u8>(bit_offset / 8) >> (bit_offset % 8) & 1 == 1
    }

    /// Of a task. Linux 5.15 added the helper.
    #[inline(always)]
    pub fn user_registers(self) -> Self {
        // SAFETY: the verifier knows the pointer for a task.
        Self(unsafe { helpers::generated::bpf_task_pt_regs(self.0.cast_mut().cast()) } as _)
    }

    /// Of a task. Its queue belongs to its CPU, whatever its scheduling class.
    #[inline(always)]
    pub fn run_queue(self) -> Self {
        self.follow(offset!(task_cfs_rq)).follow(offset!(cfs_rq_rq))
    }

    /// The verifier allows a pointer no arithmetic but addition. The difference of two is a number.
    #[inline(always)]
    pub fn distance_from(self, other: Self) -> u64 {
        core::hint::black_box(self.0 as u64).wrapping_sub(other.0 as u64)
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address(self.0 as u64)
    }
}

/// Any kernel address. Reading through it costs a helper call, so it stays off the hot path.
#[derive(Clone, Copy)]
pub struct Address(pub u64);

impl Address {
    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { helpers::generated::bpf_get_current_task() })
    }

    /// Reads plain data, which is zero if the address is bad.
    #[inline(always)]
    pub fn read<T: Copy>(self, offset: u32) -> T {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        let source = self.0.wrapping_add(offset.into());
        // SAFETY: the helper fills the whole destination, with zeroes if it fails, and callers
        // ask only for integers and arrays of them.
        unsafe {
            let size = size_of::<T>() as u32;
            helpers::generated::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size, source as _);
            value.assume_init()
        }
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }

    /// Like [`Self::read`], for one integer, and without a helper call where the kernel allows. Only for
    /// tracepoint programs and iterators.
    #[inline(always)]
    pub fn load<T: Copy>(self, offset: u32) -> T {
        const { assert!(size_of::<T>() <= 8) };
        let word_type = setting!(word_type);
        if word_type == 0 {
            return self.read(offset);
        }
        // SAFETY: the recorder makes this a call of `bpf_rdonly_cast`, which has that signature. The
        // verifier turns it into a move.
        let cast: extern "C" fn(u64, u32) -> *const u8 =
            unsafe { core::mem::transmute(placeholder::CAST as usize) };
        Typed(cast(self.inner(offset).0, word_type)).read(0)
    }

    /// Of a task. Its thread-local storage lies around that address.
    #[inline(always)]
    pub fn thread_pointer(self) -> u64 {
        self.read(offset!(task_thread_pointer))
    }

    /// The structure that is embedded at `offset`.
    #[inline(always)]
    pub fn inner(self, offset: u32) -> Self {
        Self(self.0.wrapping_add(offset.into()))
    }

    #[inline(always)]
    pub fn bit(self, bit_offset: u32) -> bool {
        self.read::<u8>(bit_offset / 8) >> (bit_offset % 8) & 1 == 1
    }

    #[inline(always)]
    pub fn copy_to<T: Copy, const N: usize>(self, to: &mut [T; N]) {
        let (to, size) = (to.as_mut_ptr().cast(), size_of::<[T; N]>() as u32);
        // SAFETY: the helper writes exactly the destination, and survives a bad source.
        unsafe { helpers::generated::bpf_probe_read_kernel(to, size, self.0 as _) };
    }

    /// Copies the string at this address, cut to fit and always ended by a NUL. Returns its length
    /// with the NUL, or a negative error.
    #[inline(always)]
    pub fn copy_string<const N: usize>(self, to: &mut [u8; N]) -> i64 {
        let (to, from) = (to.as_mut_ptr().cast(), self.0 as _);
        // SAFETY: the helper writes at most N bytes and survives a bad source.
        unsafe { helpers::generated::bpf_probe_read_kernel_str(to, N as u32, from) }
    }

    /// The verifier allows no hashing of what it knows for a pointer, but does of a copy made by a helper.
    #[inline(always)]
    pub fn to_number(self) -> u64 {
        Self(core::hint::black_box(&raw const self.0) as u64).read(0)
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }
}

/// Of a uprobe's context, which the verifier lets be loaded from only at a fixed offset.
#[inline(always)]
pub fn stack_pointer(registers: Address) -> u64 {
    const ON_X86_64: u32 = 8 * 19;
    const ON_ARM64: u32 = 8 * 31;
    let registers = Typed(registers.0 as _);
    match block_offset!(registers_stack_pointer) {
        // Or the compiler would make one load of the two.
        ON_X86_64 => core::hint::black_box(registers.read(ON_X86_64)),
        _ => registers.read(ON_ARM64),
    }
}

/// An address in the current task's memory. What is not in memory at present reads as zero.
#[derive(Clone, Copy)]
pub struct UserAddress(pub u64);

impl UserAddress {
    /// Of eight bytes at most.
    #[inline(always)]
    pub fn read_integer(self, bytes: u32) -> u64 {
        let mut value = 0_u64;
        // SAFETY: the helper writes at most the eight bytes, and survives a bad source.
        unsafe {
            let to = (&raw mut value).cast();
            helpers::generated::bpf_probe_read_user(to, bytes.min(8), self.0 as _)
        };
        value
    }

    /// Copies as many of `bytes` as fit. Returns how many that was, or zero if they cannot be read.
    #[inline(always)]
    pub fn copy_to<const N: usize>(self, to: &mut [u8; N], bytes: u32) -> u32 {
        let bytes = core::hint::black_box(u64::from(bytes)).min(N as u64);
        let (to, from) = (to.as_mut_ptr().cast(), self.0 as _);
        // SAFETY: the helper writes at most N bytes and survives a bad source.
        let error = unsafe { helpers::generated::bpf_probe_read_user(to, bytes as u32, from) };
        if error == 0 { bytes as u32 } else { 0 }
    }

    /// Cuts the string to fit, and ends it with a NUL.
    #[inline(always)]
    pub fn copy_string<const N: usize>(self, to: &mut [u8; N]) {
        let (to, from) = (to.as_mut_ptr().cast(), self.0 as _);
        // SAFETY: the helper writes at most N bytes and survives a bad source.
        unsafe { helpers::generated::bpf_probe_read_user_str(to, N as u32, from) };
    }

    /// Brings its page in, as a read by the task would. Only a sleepable program may.
    #[inline(always)]
    pub fn fault_in(self) {
        let mut byte = 0_u8;
        // SAFETY: the helper writes one byte, and survives a bad source.
        unsafe { helpers::generated::bpf_copy_from_user((&raw mut byte).cast(), 1, self.0 as _) };
    }
}

/// No process has anything up to this address.
const NULL_BYTES: u64 = 4095;

/// The current task's memory.
pub struct UserMemory;

impl Source for UserMemory {
    #[inline(always)]
    fn copy<const N: usize>(&self, address: u64, bytes: u16, words: &mut [u64; N]) -> bool {
        const { assert!(N.is_power_of_two()) };
        // A mask bounds the length without a branch, which would double the verifier's work in a loop.
        let bytes =
            (core::hint::black_box(u64::from(bytes)).wrapping_sub(1) & (8 * N as u64 - 1)) + 1;
        let (to, from) = (words.as_mut_ptr().cast(), address as _);
        // SAFETY: the helper writes at most the N words, and survives a bad source.
        address > NULL_BYTES
            && unsafe { helpers::generated::bpf_probe_read_user(to, bytes as u32, from) == 0 }
    }

    #[inline(always)]
    fn words<const N: usize>(&self, address: u64) -> [u64; N] {
        // A null pointer is common, and a read that faults is dear. So nothing is read there, again with no branch.
        let is_beyond_null =
            core::hint::black_box((NULL_BYTES.wrapping_sub(address) as i64 >> 63) as u32);
        let mut words = [0; N];
        let (to, bytes) = (words.as_mut_ptr().cast(), (8 * N as u32) & is_beyond_null);
        // SAFETY: the helper writes at most the N words, with zeroes if it fails.
        unsafe { helpers::generated::bpf_probe_read_user(to, bytes, address as _) };
        words
    }
}

/// CLOCK_MONOTONIC.
#[inline(always)]
pub fn now_ns() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::generated::bpf_ktime_get_ns() }
}

/// In steps of 1.024 µs, and never zero. It wraps.
#[inline(always)]
pub fn now_us() -> u32 {
    (now_ns() >> 10) as u32 | 1
}

#[inline(always)]
pub fn this_cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { helpers::generated::bpf_get_smp_processor_id() }
}

#[inline(always)]
pub fn current_global_tid() -> u32 {
    helpers::bpf_get_current_pid_tgid() as u32
}

/// The current task's kernel or user frames. The verifier checks `to`.
#[inline(always)]
pub fn own_stack(context: &impl EbpfContext, to: *mut Frames, is_user: bool) {
    if is_user && setting!(avoided) & avoid::USER_STACK_WALK != 0 {
        return clear_frames(to);
    }
    let flags = if is_user { BPF_F_USER_STACK.into() } else { 0 };
    // SAFETY: the helper fills exactly the destination, with zeroes after the last frame.
    unsafe {
        helpers::generated::bpf_get_stack(
            context.as_ptr(),
            to.cast(),
            size_of::<Frames>() as u32,
            flags,
        )
    };
}

/// Makes the list empty. The verifier checks `frames`.
#[inline(always)]
pub fn clear_frames(frames: *mut Frames) {
    // SAFETY: the destination is valid for a whole list of frames.
    unsafe { frames.cast::<u64>().write_volatile(0) }
}

/// Whether perf_event may copy the current task's user stack, if it has one.
#[inline(always)]
pub fn may_copy_own_stack() -> bool {
    let is_intact = |task: Address| {
        !task.follow(block_offset!(task_mm)).is_null()
            || task.read::<u32>(block_offset!(task_flags)) & PF_KTHREAD != 0
    };
    setting!(avoided) & avoid::STACK_COPY_AT_EXIT == 0 || is_intact(Address::current_task())
}

/// The kernel frames of a task that is not running.
#[inline(always)]
pub fn parked_stack(task: Typed, to: &mut Frames) {
    let (task, to) = (task.0.cast_mut().cast(), to.as_mut_ptr().cast());
    // SAFETY: as above, and the verifier knows the task for one.
    unsafe { helpers::generated::bpf_get_task_stack(task, to, size_of::<Frames>() as u32, 0) };
}
