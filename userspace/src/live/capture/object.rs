//! Prepares the probes' eBPF object for this kernel, by filling in the placeholders in its instructions.
//!
//! Rust emits no CO-RE relocations and Aya cannot link calls to kernel functions, so this module does both jobs.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, SectionKind};
use perfweave_abi::settings::{Settings, placeholder};
use zerocopy::{FromBytes, IntoBytes, KnownLayout, Unaligned, little_endian};

static OBJECT: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/probes.bpf.o"));

const MOVE_32: u8 = 0xb4;
const MOVE_64: u8 = 0xb7;
const CALL: u8 = 0x85;
/// The number of the helper `bpf_tail_call`.
const TAIL_CALL: u32 = 12;
/// The source register that marks a call as one to a kernel function. The source register is the upper half of an
/// instruction's `registers`.
const KERNEL_FUNCTION: u8 = 2 << 4;

#[derive(FromBytes, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
struct Instruction {
    opcode: u8,
    registers: u8,
    offset: [u8; 2],
    immediate: little_endian::U32,
}

/// Returns the object with its placeholders filled in. `cast_id` is the BTF id of `bpf_rdonly_cast`. If it is `None`,
/// `settings` must keep the probes from reaching any call of that function.
pub fn for_kernel(settings: &Settings, cast_id: Option<u32>) -> Result<Vec<u8>> {
    let (file, mut bytes) = (object::File::parse(OBJECT)?, OBJECT.to_vec());
    for section in file.sections().filter(|section| section.kind() == SectionKind::Text) {
        let (start, length) = section.file_range().unwrap_or_default();
        let code = <[Instruction]>::mut_from_bytes(&mut bytes[start as usize..][..length as usize]);
        for instruction in code.ok().context("the probes have a part of an instruction")? {
            fill_in(instruction, settings, cast_id);
        }
    }
    Ok(bytes)
}

fn fill_in(instruction: &mut Instruction, settings: &Settings, cast_id: Option<u32>) {
    let setting_at = |offset: u32| settings.as_bytes().get(offset as usize..)?.first_chunk();
    match (instruction.opcode, instruction.immediate.get(), cast_id) {
        (MOVE_32, number, _) => {
            if let Some(&value) = setting_at(number.wrapping_sub(placeholder::SETTING)) {
                instruction.immediate = value.into();
            }
        }
        (CALL, placeholder::CAST, Some(id)) => {
            (instruction.registers, instruction.immediate) = (KERNEL_FUNCTION, id.into())
        }
        (CALL, placeholder::CAST, None) => instruction.opcode = MOVE_64,
        // Without the JIT, newer kernels refuse a tail call even where it cannot be reached.
        (CALL, TAIL_CALL, _) if instruction.registers == 0 && settings.runtimes_bytes == 0 => {
            instruction.opcode = MOVE_64
        }
        _ => {}
    }
}
