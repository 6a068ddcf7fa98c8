//! Reads from the runtime's instructions what a stripped binary has no symbols for: the addresses of variables and of type
//! descriptors, and the place of `g` in thread-local storage.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpKind, Register};

use super::landmarks::Landmarks;
use crate::programs::runtimes::memory::Memory;
use crate::programs::unwind::registers::Processor;

const FUNCTION_BYTES_LIMIT: u64 = 16 << 10;
const REFERENCES_LIMIT: usize = 512;

pub struct Code<'a> {
    pub memory: &'a dyn Memory,
    pub processor: Processor,
    pub landmarks: &'a Landmarks,
}

impl Code<'_> {
    /// Returns the addresses of the data that the function's instructions name, in their order.
    pub fn references(&self, function: &str) -> Vec<u64> {
        let of_body = |(start, bytes): (u64, Vec<u8>)| match self.processor {
            Processor::X86_64 => x86_instructions(start, &bytes)
                .filter(Instruction::is_ip_rel_memory_operand)
                .map(|instruction| instruction.ip_rel_memory_address())
                .collect(),
            Processor::Arm64 => arm64_references(start, &bytes),
        };
        self.bodies(function).flat_map(of_body).take(REFERENCES_LIMIT).collect()
    }

    /// Returns the distance from the thread pointer of the first thread-local variable that the function uses, on x86-64.
    pub fn thread_local(&self, function: &str) -> Option<i32> {
        self.bodies(function).find_map(|(start, bytes)| x86_thread_local(start, &bytes))
    }

    fn bodies(&self, function: &str) -> impl Iterator<Item = (u64, Vec<u8>)> {
        self.landmarks.code_of(function).iter().filter_map(|&Range { start, end }| {
            let bytes = (end - start).min(FUNCTION_BYTES_LIMIT);
            Some((start, self.memory.bytes(start, bytes as usize)?))
        })
    }
}

fn x86_instructions(start: u64, bytes: &[u8]) -> impl Iterator<Item = Instruction> {
    Decoder::with_ip(64, bytes, start, DecoderOptions::NONE).into_iter()
}

/// The distance is in the instruction itself, or in position-independent code, in a register that the instruction before
/// has set. A shared library loads that register from a word that only the dynamic linker knows.
fn x86_thread_local(start: u64, bytes: &[u8]) -> Option<i32> {
    let mut previous = Instruction::default();
    for instruction in x86_instructions(start, bytes) {
        if instruction.segment_prefix() == Register::FS {
            let base = match instruction.memory_base() {
                Register::None => 0,
                register => constant_in(register, &previous)?,
            };
            let distance = base.wrapping_add(instruction.memory_displacement64()) as i64;
            return distance.try_into().ok().filter(|&distance| distance < 0);
        }
        previous = instruction;
    }
    None
}

fn constant_in(register: Register, instruction: &Instruction) -> Option<u64> {
    let is_set = instruction.mnemonic() == Mnemonic::Mov
        && instruction.op0_register() == register
        && instruction.op1_kind() == OpKind::Immediate32to64;
    is_set.then(|| instruction.immediate32to64() as u64)
}

/// Go names an address with two instructions in a row: an `adrp` for its page, and then an `add`, a load or a store.
fn arm64_references(start: u64, bytes: &[u8]) -> Vec<u64> {
    let words: Vec<_> = bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes).collect();
    let reference = |(index, pair): (usize, &[u32])| {
        let (first, second) = (pair[0], pair[1]);
        (first & 0x9f00_0000 == 0x9000_0000 && first & 31 == second >> 5 & 31).then_some(())?;
        let pages = ((first >> 5 << 2 | first >> 29 & 3) << 11) as i32 >> 11;
        let page = start.wrapping_add(4 * index as u64) & !0xfff;
        let scale = match second {
            _ if second & 0xffc0_0000 == 0x9100_0000 => 0,
            _ if second & 0x3f00_0000 == 0x3900_0000 => second >> 30,
            _ => return None,
        };
        let offset = i64::from((second >> 10 & 0xfff) << scale);
        page.checked_add_signed((i64::from(pages) << 12) + offset)
    };
    words.windows(2).enumerate().filter_map(reference).collect()
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn a_thread_local_is_found_in_programs_and_not_in_libraries() {
        let direct = b"\x64\x4c\x8b\x34\x25\xf8\xff\xff\xff";
        let through_register = b"\x48\xc7\xc1\xc0\xff\xff\xff\x64\x48\x8b\x19";
        let from_linker = b"\x48\x8b\x0d\x00\x10\x00\x00\x64\x48\x8b\x19";
        let found = [&direct[..], through_register, from_linker].map(|it| x86_thread_local(0, it));
        assert_eq!(found, [Some(-8), Some(-64), None]);
    }

    #[test]
    fn arm64_addresses_are_put_together_from_page_and_offset() {
        // adrp x0, +1; add x0, x0, #16; adrp x27, -1; ldr w1, [x27, #8]; adrp x0, +1; add x1, x1, #16
        let words: [u32; 6] =
            [0xb000_0000, 0x9100_4000, 0xf0ff_fffb, 0xb940_0b61, 0xb000_0000, 0x9100_4021];
        assert_eq!(arm64_references(0x5010, words.as_bytes()), [0x6010, 0x4008]);
    }
}
