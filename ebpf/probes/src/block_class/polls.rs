//! Tells what a `poll` or a `select` waits for: time to pass, room to write, or input.
//!
//! Either call returns at once if it asks for room on a descriptor that has some. So a task that blocks in one while it
//! asks for room has none. That holds the task up only if it watches few descriptors, and so is not an event loop.

use perfweave_abi::block::{kind, purpose};

use super::blocking::{Blocking, Sight};
use crate::kernel::UserAddress;
use crate::syscall::Syscall;

const FEW_DESCRIPTORS: u32 = 4;
const POLLOUT: u64 = 4;

const FOR_TIME: Blocking = Blocking { class: kind::TIMER | purpose::IDLE, object: 0 };
const FOR_INPUT: Blocking = Blocking { class: kind::POLL | purpose::EVENT, object: 0 };

#[inline(always)]
fn for_room(descriptor: u32) -> Blocking {
    Blocking { class: kind::POLL | purpose::RESOURCE, object: descriptor.into() }
}

#[inline(always)]
pub fn of_poll(syscall: Syscall, sight: Sight) -> Blocking {
    let count = syscall.second_argument() as u32;
    if count == 0 {
        return FOR_TIME;
    }
    if sight == Sight::Memory && count <= FEW_DESCRIPTORS {
        for index in (0..FEW_DESCRIPTORS).take_while(|&index| index < count) {
            // A `struct pollfd` has the descriptor, which is ignored if it is negative, and then the events.
            let entry =
                UserAddress(syscall.first_argument() + 8 * u64::from(index)).read_integer(8);
            if entry as i32 >= 0 && entry >> 32 & POLLOUT != 0 {
                return for_room(entry as u32);
            }
        }
    }
    FOR_INPUT
}

/// Only the set's last word is read. It has the highest descriptor, which is the one that a task with one socket names.
#[inline(always)]
pub fn of_select(syscall: Syscall, sight: Sight) -> Blocking {
    let Some(highest) = (syscall.first_argument() as u32).checked_sub(1) else { return FOR_TIME };
    let (readers, writers) = (syscall.second_argument(), syscall.third_argument());
    if writers == 0 {
        return FOR_INPUT;
    }
    if sight != Sight::Memory {
        return if readers == 0 { for_room(highest) } else { FOR_INPUT };
    }
    let word_of = |set: u64| match set {
        0 => 0,
        _ => UserAddress(set + u64::from(highest / 64 * 8)).read_integer(8),
    };
    let (reading, writing) = (word_of(readers), word_of(writers));
    if writing == 0 || (reading | writing).count_ones() > FEW_DESCRIPTORS {
        return FOR_INPUT;
    }
    // The count of the ones below the lowest set bit is that bit's number.
    for_room(highest / 64 * 64 + (!writing & (writing - 1)).count_ones())
}
