//! Classes each block as its task leaves the CPU, from the task's state and its system call.
//!
//! This runs for every block, so it takes no stack. See [`perfweave_abi::block`] for the result.

mod blocking;
mod futex;
mod polls;
mod transfers;

pub use blocking::{Blocking, Sight};
pub use futex::may_be_lock;
use perfweave_abi::block::syscall::shape;
use perfweave_abi::block::{self, kind, purpose, syscall};
use perfweave_abi::settings::ABSENT;

use crate::identity::{Known, mix};
use crate::kernel::{Address, PF_KTHREAD, Typed, block_offset, now_ns, now_us, offset, setting};
use crate::output::Cpu;
use crate::syscall::{Syscall, file_type, has_own_registers, type_of, type_of_inode};

// Bits of a task's state.
pub const UNINTERRUPTIBLE: u32 = 2;
const STOPPED_TRACED_OR_FROZEN: u32 = 0x800c;
/// With `UNINTERRUPTIBLE`, a sleep that does not count as load.
const NO_LOAD: u32 = 0x400;
const ON_RT_LOCK: u32 = 0x1000;

/// Of `task->flags`, during direct reclaim.
const PF_MEMALLOC: u32 = 0x800;

/// A task that waits for a kernel lock sleeps this soon after saying so, or after a wake-up in vain.
const LOCK_SLEEP_US: u32 = 100;

const FUSE_MAGIC: u32 = 0x6573_5546;

#[inline(always)]
pub fn of(cpu: Cpu, known: Known, task: Typed, state: u32, sight: Sight) -> Blocking {
    let flags: u32 = task.read(block_offset!(task_flags));
    let is_uninterruptible =
        state & (UNINTERRUPTIBLE | NO_LOAD) == UNINTERRUPTIBLE || state & ON_RT_LOCK != 0;
    let is_in_io = is_uninterruptible && task.bit(offset!(task_in_iowait_bit));
    let (mut call, mut class, mut object) = (0, kind::OTHER | purpose::IDLE, 0);
    if has_own_registers(flags) {
        let syscall = Syscall::of(task);
        let number = syscall.number();
        Blocking { class, object } = of_syscall(known, syscall, number, is_uninterruptible, sight);
        // glibc's condition variables alternate between the halves of one word.
        let argument = syscall.first_argument();
        let argument = if class & kind::MASK == kind::FUTEX { argument >> 3 } else { argument };
        call = (mix(number as u64, argument) as u16) << 1;
    }
    if flags & PF_KTHREAD == 0 && !has_own_registers(flags) && is_uninterruptible {
        // It does a request of its process, and is held up as the process itself would be.
        class = kind::OTHER | purpose::RESOURCE;
    }
    let last_call = known.memo.last_call.get();
    let is_on_lock =
        is_uninterruptible && !is_in_io && is_on_kernel_lock(cpu, known, last_call == call | 1);
    known.memo.last_call.set(call | u16::from(is_on_lock));

    // A parent in vfork counts as frozen too.
    let is_frozen = !is_uninterruptible && task.bit(block_offset!(task_frozen_bit));
    if state & STOPPED_TRACED_OR_FROZEN != 0 || is_frozen {
        class = kind::STOPPED | purpose::RESOURCE;
    } else if is_on_lock {
        class = kind::KERNEL_LOCK | purpose::RESOURCE;
    } else if is_uninterruptible && flags & PF_KTHREAD == 0 && is_reclaiming(task, flags, is_in_io)
    {
        class = kind::RECLAIM | purpose::RESOURCE;
    } else if is_in_io
        && class & kind::MASK != kind::PAGE_FAULT
        && class != kind::DISK | purpose::CACHE_MISS
    {
        class = kind::DISK | purpose::RESOURCE;
    }
    Blocking {
        class: if last_call & !1 == call { class | block::IS_REPEAT } else { class },
        object,
    }
}

/// A memory stall without I/O is the sleep that `memory.high` imposes.
#[inline(always)]
fn is_reclaiming(task: Typed, flags: u32, is_in_io: bool) -> bool {
    flags & PF_MEMALLOC != 0 || (!is_in_io && task.bit(block_offset!(task_in_memstall_bit)))
}

/// The kernel announces only the first sleep on an rwsem. `was_on_lock` is of the task's last block in
/// this same call.
#[inline(always)]
fn is_on_kernel_lock(cpu: Cpu, known: Known, was_on_lock: bool) -> bool {
    let contended_us = known.memo.contended_us.get();
    if contended_us != 0 {
        known.memo.contended_us.set(0);
        return now_us().wrapping_sub(contended_us) < LOCK_SLEEP_US;
    }
    was_on_lock && now_ns().wrapping_sub(cpu.control.checked_ns.get()) >> 10 < LOCK_SLEEP_US.into()
}

#[inline(always)]
fn of_syscall(
    known: Known,
    syscall: Syscall,
    number: i32,
    is_uninterruptible: bool,
    sight: Sight,
) -> Blocking {
    if number == -1 {
        return Blocking { class: kind::PAGE_FAULT | purpose::RESOURCE, object: 0 };
    }
    let entry = syscall.entry(number);
    let shape = entry & shape::MASK;
    let Blocking { mut class, object } = match shape {
        shape::SPLICE.. => transfers::side_waited_for(syscall, shape, is_uninterruptible),
        _ => Blocking {
            class: (entry & syscall::CLASS_MASK) as u8,
            object: syscall.first_argument(),
        },
    };
    let may_be_on_lock = is_uninterruptible && setting!(has_lock_tracepoint) == 0;
    if class & kind::MASK == kind::NONE {
        class = of_file(syscall.file_of(object as u32), class, is_uninterruptible, may_be_on_lock);
    }
    let class = match (class & kind::MASK, shape) {
        // The parent in vfork cannot be interrupted, and still waits for its child.
        (kind::CHILD, _) => class,
        (_, shape::PATH) if may_be_on_lock => kind::KERNEL_LOCK | purpose::RESOURCE,
        (kind::DISK, _) if is_uninterruptible => class | purpose::RESOURCE,
        (kind::SOCKET, _) if is_uninterruptible => kind::SOCKET | purpose::RESOURCE,
        _ if may_be_on_lock => kind::KERNEL_LOCK | purpose::RESOURCE,
        _ if is_uninterruptible => kind::OTHER | purpose::RESOURCE,
        (_, shape::PLAIN) => class,
        (kind::FUTEX, _) => return futex::of(known, syscall, shape, sight),
        (_, shape::SELECT) => return polls::of_select(syscall, sight),
        (_, shape::POLL) => return polls::of_poll(syscall, sight),
        (_, shape::PATH) => of_path(syscall),
        _ => class,
    };
    Blocking { class, object }
}

/// Classes a block on a descriptor. `wanted` is the purpose of the call: input, or anything else.
#[inline(always)]
fn of_file(file: Address, wanted: u8, is_uninterruptible: bool, may_be_on_lock: bool) -> u8 {
    let is_on_fuse = || {
        let inode = Address(file.load(block_offset!(file_inode)));
        Address(inode.load(block_offset!(inode_super))).load::<u32>(block_offset!(super_magic))
            == FUSE_MAGIC
    };
    let is_cached = || file.load::<u32>(block_offset!(file_flags)) & setting!(direct_io_flag) == 0;
    match type_of(file) {
        file_type::FIFO => kind::PIPE | wanted,
        file_type::SOCKET => kind::SOCKET | wanted,
        _ if may_be_on_lock => kind::KERNEL_LOCK,
        file_type::REGULAR | file_type::DIRECTORY | file_type::BLOCK_DEVICE
            if is_uninterruptible =>
        {
            kind::DISK
                | if wanted == purpose::EVENT && is_cached() {
                    purpose::CACHE_MISS
                } else {
                    purpose::RESOURCE
                }
        }
        // An eventfd and some files of /proc pass for regular, and their reads can be interrupted. So can a wait for FUSE.
        file_type::REGULAR | file_type::DIRECTORY if is_on_fuse() => kind::DISK | purpose::RESOURCE,
        _ => kind::OTHER | wanted,
    }
}

/// Classes an interruptible block in a call that takes a path. It is on the file system, unless the call is opening a
/// FIFO or a terminal that has nobody at its other end.
#[inline(always)]
fn of_path(syscall: Syscall) -> u8 {
    let lookup = syscall.path_lookup();
    if lookup.is_null() || block_offset!(lookup_dentry) == ABSENT {
        return kind::DISK | purpose::RESOURCE;
    }
    match type_of_inode(
        lookup.follow(block_offset!(lookup_dentry)).follow(block_offset!(dentry_inode)),
    ) {
        file_type::FIFO => kind::PIPE | purpose::EVENT,
        file_type::CHARACTER_DEVICE => kind::OTHER | purpose::EVENT,
        _ => kind::DISK | purpose::RESOURCE,
    }
}
