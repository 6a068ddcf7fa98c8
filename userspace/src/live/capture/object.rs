//! The probes' object, with the placeholders in its instructions filled in.
//!
//! Rust emits no CO-RE relocations and Aya calls no kernel functions, so both are done here.

use anyhow::{Context, Result};
use object::{Object, ObjectSection, SectionKind};
use perfweave_abi::settings::{Settings, placeholder};
use zerocopy::{FromBytes, IntoBytes, KnownLayout, Unaligned, little_endian};

static OBJECT: &[u8] = include_bytes!(concat!(env!("CARGO_MANIFEST_DIR"), "/probes.bpf.o"));

const MOVE_32: u8 = 0xb4;
const MOVE_64: u8 = 0xb7;
const CALL: u8 = 0x85;
/// As the source register of a call, which is in the upper half of `registers`.
const KERNEL_FUNCTION: u8 = 2 << 4;

#[derive(FromBytes, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
struct Instruction {
    opcode: u8,
    registers: u8,
    offset: [u8; 2],
    immediate: little_endian::U32,
}

/// `cast_id` is the BTF id of `bpf_rdonly_cast`. Without it, `settings` must rule its calls out.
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
        _ => {}
    }
}
