//! Tells a lock from a condition variable or a semaphore by the value that the task expects in its futex.
//!
//! A contended mutex holds 2 in glibc, Rust and Go, and glibc's rwlock 2 or 3. A condition variable that counts passes
//! those values too, so a futex that the task has known with another value is no lock.

use perfweave_abi::block::syscall::shape;
use perfweave_abi::block::{self, kind, purpose};

use super::blocking::{Blocking, Sight};
use crate::identity::{Known, mix};
use crate::kernel::{UserAddress, block_offset};
use crate::syscall::Syscall;

const COMMAND: u32 = 0x7f;
const WAIT: u32 = 0;
const LOCK_PI: u32 = 6;
const LOCK_PI2: u32 = 13;
/// In the word of a robust mutex, and of musl's.
const WAITERS: u32 = 1 << 31;
/// A futex this near the stack pointer is the waiter's own, as in musl's condition variables.
const OWN_FRAMES_BYTES: u64 = 1024;

#[inline(always)]
pub fn of(known: Known, syscall: Syscall, shape: u16, sight: Sight) -> Blocking {
    let (first, second) = (syscall.first_argument(), syscall.second_argument());
    let mut timeout: u64 = syscall.register(block_offset!(registers_fourth));
    let (address, expected, command) = match shape {
        shape::FUTEX => (first, syscall.third_argument() as u32, second as u32 & COMMAND),
        shape::FUTEX_WAIT => {
            timeout = syscall.register(block_offset!(registers_fifth));
            (first, second as u32, COMMAND)
        }
        // A `struct futex_waitv` begins with the value and the address.
        _ if sight == Sight::Memory && second as u32 == 1 => (
            UserAddress(first + 8).read_integer(8),
            UserAddress(first).read_integer(4) as u32,
            COMMAND,
        ),
        _ => (0, 0, COMMAND),
    };
    let stack_pointer: u64 = syscall.register(block_offset!(registers_stack_pointer));
    let digest = mix(0, address >> 3) as u16;
    // Without the task's earlier waits, 2 and 3 count only under the command that no counting condition variable uses.
    let is_counted = matches!(expected, 2 | 3) && (sight != Sight::Late || command == WAIT);
    // Rust parks a thread on -1.
    let is_contended = is_counted || (expected & WAITERS != 0 && expected != u32::MAX);
    let is_lock = matches!(command, LOCK_PI | LOCK_PI2)
        || (is_contended
            && known.memo.event_futex.get() != digest
            && address.wrapping_sub(stack_pointer) > OWN_FRAMES_BYTES);
    if !is_lock && sight != Sight::Late {
        known.memo.event_futex.set(digest);
    }
    let class = kind::FUTEX
        | if is_lock { purpose::RESOURCE } else { purpose::EVENT }
        | if timeout != 0 { block::HAS_TIMEOUT } else { 0 };
    Blocking { class, object: address }
}

/// Whether a block of `class` was taken for an event, although the task expects the value of a lock.
#[inline(always)]
pub fn may_be_lock(syscall: Syscall, class: u8) -> bool {
    class & (kind::MASK | purpose::MASK) == kind::FUTEX | purpose::EVENT
        && matches!(syscall.third_argument() as u32, 2 | 3)
}
