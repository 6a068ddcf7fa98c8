//! Finds which of its two descriptors a call such as `splice` or `sendfile` is waiting for.

use perfweave_abi::block::purpose;
use perfweave_abi::block::syscall::shape;

use super::blocking::Blocking;
use crate::kernel::{Address, block_offset};
use crate::syscall::{Syscall, file_type, type_of};

/// Returns the source with the purpose of a read, or the destination with that of a write. The kind is left to the file.
#[inline(always)]
pub fn side_waited_for(syscall: Syscall, shape: u16, is_uninterruptible: bool) -> Blocking {
    let (first, second) = (syscall.first_argument(), syscall.second_argument());
    let (source, destination) = match shape {
        shape::SPLICE => (first, syscall.third_argument()),
        shape::TEE => (first, second),
        shape::SENDFILE => (second, first),
        _ => (first, first),
    };
    let (from, to) = (syscall.file_of(source as u32), syscall.file_of(destination as u32));
    let awaits_source = if type_of(from) == file_type::FIFO {
        used_slots(from) == 0
    } else if type_of(to) == file_type::FIFO {
        used_slots(to) < pipe_of(to).read::<u32>(block_offset!(pipe_slots))
    } else {
        // The source is a file. A wait for room in a socket can be interrupted, and a wait for a disk cannot.
        is_uninterruptible || type_of(to) != file_type::SOCKET
    };
    match awaits_source {
        true => Blocking { class: purpose::EVENT, object: source },
        false => Blocking { class: purpose::RESOURCE, object: destination },
    }
}

#[inline(always)]
fn pipe_of(file: Address) -> Address {
    file.follow(block_offset!(file_private))
}

#[inline(always)]
fn used_slots(file: Address) -> u32 {
    let pipe = pipe_of(file);
    pipe.read::<u32>(block_offset!(pipe_head)).wrapping_sub(pipe.read(block_offset!(pipe_tail)))
}
