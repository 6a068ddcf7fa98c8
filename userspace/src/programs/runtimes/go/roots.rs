//! Recognises the outermost frames of Go's stacks by their instructions, since a stripped binary has no unwind table.

use crate::programs::unwind::registers::{CodeAround, Processor};

/// Whether the address in the middle of `code` is the byte before a return address that ends a stack. The frame pointer
/// of such a frame is null, or has been left by another stack.
pub fn is_root(processor: Processor, code: &CodeAround) -> bool {
    match (processor, code) {
        // Every goroutine returns to `runtime.goexit`, between its first no-op and its one call.
        (Processor::X86_64, [.., 0x90, 0xe8, _, _, _, _, 0x90, 0xcc, _, _]) => true,
        (Processor::Arm64, [_, _, _, _, _, _, 0xe0, 0x03, 0, 0xaa, _, _, _, 0x94..=0x97, ..]) => {
            true
        }
        // A thread begins in `runtime.mstart`, which is one call. Later releases clear the frame pointer before it.
        (Processor::X86_64, [_, _, _, _, 0xcc, 0xe8, _, _, _, _, 0xc3, 0xcc, ..]) => true,
        (Processor::X86_64, [0xc5, 0, 0, 0, 0, 0xe8, _, _, _, _, 0xc3, 0xcc, ..]) => true,
        // `runtime.mcall` leaves a goroutine, and calls the scheduler afresh on the thread's own stack.
        (Processor::X86_64, [_, _, _, 0x50, 0x4c, 0x8b, 0x22, 0x41, 0xff, 0xd4, ..]) => true,
        (
            Processor::Arm64,
            [_, 0xd1, 0x44, 0x03, 0x40, 0xf9, 0x80, 0, 0x3f, 0xd6, _, _, _, 0x14..=0x17, ..],
        ) => true,
        _ => false,
    }
}
