//! Reads a function's instructions to find where control leaves the function, and where it calls another.

use iced_x86::{Code, Decoder, FlowControl, Instruction, Mnemonic, OpKind, Register};
use object::elf::EM_X86_64;

const RETAA: u32 = 0xd65f_0bff;
const RETAB: u32 = 0xd65f_0fff;
/// The top six bits of arm64's direct call.
const BL: u32 = 0b10_0101;
/// The opcode of x86's direct call, which is the first of its five bytes.
const CALL: u8 = 0xe8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Return,
    /// arm64's `retaa` or `retab`, which the kernel cannot probe, so the instruction before it is probed instead.
    /// `popped_bytes` is what that instruction takes off the stack, or `None` if it cannot stand in for the return.
    SignedReturn {
        popped_bytes: Option<u32>,
    },
    Call {
        target: u64,
        return_address: u64,
    },
    Jump {
        target: u64,
        is_conditional: bool,
    },
    /// A jump to the address that a slot of the GOT holds.
    JumpThrough {
        slot: u64,
    },
    /// A jump through a table of addresses, which are the cases of a `switch` or are functions.
    JumpByTable {
        table: u64,
    },
    /// A jump through a pointer.
    JumpAway,
}

/// Returns the branches in `code`, each with its address. Indirect calls and jumps through a table of offsets are left
/// out. Returns `None` if x86 code has bytes that are not valid instructions.
pub fn branches(machine: u16, code: &[u8], address: u64) -> Option<Vec<(u64, Branch)>> {
    if machine == EM_X86_64 {
        Some(x86_branches(&x86_instructions(code, address)?))
    } else {
        Some(arm64_branches(code, address))
    }
}

pub fn x86_instructions(code: &[u8], address: u64) -> Option<Vec<Instruction>> {
    let decoded = Decoder::with_ip(64, code, address, 0).into_iter();
    decoded.map(|instruction| (!instruction.is_invalid()).then_some(instruction)).collect()
}

pub fn x86_branches(all: &[Instruction]) -> Vec<(u64, Branch)> {
    let branch = |(place, it): (usize, &Instruction)| {
        // A `switch` through a table of offsets adds the offset to the table's address just before it jumps.
        let adds_offset = |before: &Instruction| {
            before.mnemonic() == Mnemonic::Add && before.op0_register() == it.op0_register()
        };
        let is_switch = || match it.op0_kind() {
            OpKind::Register => {
                it.segment_prefix() == Register::DS
                    || all[place.saturating_sub(3)..place].iter().any(adds_offset)
            }
            _ => false,
        };
        let branch = match it.flow_control() {
            FlowControl::Return => Branch::Return,
            FlowControl::Call if it.is_call_near() => {
                Branch::Call { target: it.near_branch_target(), return_address: it.next_ip() }
            }
            flow @ (FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch) => {
                Branch::Jump {
                    target: it.near_branch_target(),
                    is_conditional: flow == FlowControl::ConditionalBranch,
                }
            }
            FlowControl::IndirectBranch if it.is_ip_rel_memory_operand() => {
                Branch::JumpThrough { slot: it.ip_rel_memory_address() }
            }
            FlowControl::IndirectBranch
                if it.memory_index() != Register::None && it.memory_base() == Register::None =>
            {
                Branch::JumpByTable { table: it.memory_displacement64() }
            }
            FlowControl::IndirectBranch if !is_switch() => Branch::JumpAway,
            _ => return None,
        };
        Some((it.ip(), branch))
    };
    all.iter().enumerate().filter_map(branch).collect()
}

/// Finds the jump of the stack protector's check that leads straight into the x86-64 return at `address`. Returns the
/// jump's address, and the number of bytes that leave the stack between the jump and the return. The kernel emulates a
/// probed jump, which costs far less than single-stepping a return.
pub fn canary_check_before(all: &[Instruction], address: u64) -> Option<(u64, i64)> {
    let before = &all[..all.iter().position(|it| it.ip() == address)?];
    let jump = before.iter().rposition(|it| it.flow_control() != FlowControl::Next)?;
    let reads_canary = |it: &Instruction| {
        it.segment_prefix() == Register::FS && it.memory_displacement64() == 0x28
    };
    let epilogue = before[jump].next_ip()..=address;
    let is_entered = |it: &Instruction| epilogue.contains(&it.near_branch_target());
    let is_check = before[jump].mnemonic() == Mnemonic::Jne && reads_canary(before[..jump].last()?);
    let popped_bytes = |it: &Instruction| match (it.code(), it.op0_register()) {
        (Code::Add_rm64_imm8 | Code::Add_rm64_imm32 | Code::Sub_rm64_imm8, Register::RSP) => {
            Some(it.immediate(1) as i64 * if it.mnemonic() == Mnemonic::Add { 1 } else { -1 })
        }
        (_, Register::RSP) => None,
        (Code::Pop_r64, _) => Some(8),
        _ => matches!(it.mnemonic(), Mnemonic::Mov | Mnemonic::Xor).then_some(0),
    };
    let popped_bytes = before[jump + 1..].iter().map(popped_bytes).sum::<Option<_>>()?;
    (is_check && !all.iter().any(is_entered)).then_some((before[jump].ip(), popped_bytes))
}

fn arm64_branches(code: &[u8], address: u64) -> Vec<(u64, Branch)> {
    let words: Vec<_> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let branch = |(place, &word): (usize, &u32)| {
        let at = address.wrapping_add(4 * place as u64);
        let jump = |shift, bits, is_conditional| Branch::Jump {
            target: arm64_target(at, word, shift, bits),
            is_conditional,
        };
        // A `switch` is recognised by an `add` of a register into the register that the jump goes through.
        let adds_offset = |before: &u32| before >> 24 == 0x8b && before & 31 == word >> 5 & 31;
        let branch = match word {
            _ if word & 0xffff_fc1f == 0xd65f_0000 => Branch::Return,
            RETAA | RETAB => Branch::SignedReturn {
                popped_bytes: words[..place].last().and_then(|&before| arm64_popped_bytes(before)),
            },
            _ if word >> 26 == BL => Branch::Call {
                target: arm64_target(at, word, 0, 26),
                return_address: at.wrapping_add(4),
            },
            _ if word & 0xffff_fc1f == 0xd61f_0000
                && !words[place.saturating_sub(3)..place].iter().any(adds_offset) =>
            {
                Branch::JumpAway
            }
            // The next three arms match `b`, then `b.cond` and `cbz`, and then `tbz`.
            _ if word >> 26 == 0b00_0101 => jump(0, 26, false),
            _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0b01_1010 => jump(5, 19, true),
            _ if word >> 25 & 0x3f == 0b01_1011 => jump(5, 14, true),
            _ => return None,
        };
        Some((at, branch))
    };
    words.iter().enumerate().filter_map(branch).collect()
}

/// Returns the target of the branch `word` at `address`, whose offset has `bits` bits and begins at bit `shift`.
fn arm64_target(address: u64, word: u32, shift: u32, bits: u32) -> u64 {
    let words = (word << (32 - shift - bits)) as i32 >> (32 - bits);
    address.wrapping_add_signed(4 * i64::from(words))
}

/// Returns what an instruction of an epilogue adds to the stack pointer. Returns `None` for a branch, and for any other
/// instruction that may change the stack pointer.
fn arm64_popped_bytes(word: u32) -> Option<u32> {
    const SP: u32 = 31;
    const PACIASP_OR_PACIBSP: [u32; 2] = [0xd503_233f, 0xd503_237f];
    let is_branch = word >> 26 & 7 == 0b101;
    match word {
        // The first three arms match `ldp` and `ldr` with a positive post-index, and `add sp, sp, #N`.
        _ if word & 0xffe0_03e0 == 0xa8c0_03e0 => Some(8 * (word >> 15 & 0x3f)),
        _ if word & 0xfff0_0fe0 == 0xf840_07e0 => Some(word >> 12 & 0xff),
        _ if word & 0xff80_03ff == 0x9100_03ff => {
            Some((word >> 10 & 0xfff) << (12 * (word >> 22 & 1)))
        }
        _ if PACIASP_OR_PACIBSP.contains(&word) => Some(0),
        _ if is_branch || word & 31 == SP => None,
        // A load or a store that is based on the stack pointer may write a new value back to it.
        _ if word >> 25 & 0b101 == 0b100 && word >> 5 & 31 == SP => None,
        _ => Some(0),
    }
}

/// Returns the addresses that x86 code refers to by their distance from the instruction.
pub fn rip_relative_addresses(code: &[u8], address: u64) -> Vec<u64> {
    let all = Decoder::with_ip(64, code, address, 0).into_iter();
    all.filter(Instruction::is_ip_rel_memory_operand).map(|it| it.ip_rel_memory_address()).collect()
}

/// Returns the addresses of the bytes that look like a direct call of `target`. On x86 some of them may lie inside
/// other instructions.
pub fn possible_calls(machine: u16, code: &[u8], address: u64, target: u64) -> Vec<u64> {
    if machine == EM_X86_64 {
        let is_call = |&(at, &[opcode, ref offset @ ..]): &(u64, &[u8; 5])| {
            opcode == CALL
                && at.wrapping_add(5).wrapping_add_signed(i32::from_le_bytes(*offset).into())
                    == target
        };
        let windows = code
            .array_windows()
            .enumerate()
            .map(|(place, bytes)| (address.wrapping_add(place as u64), bytes));
        windows.filter(is_call).map(|(at, _)| at).collect()
    } else {
        let words = code.as_chunks().0.iter().enumerate();
        let words = words.map(|(place, &word)| {
            (address.wrapping_add(4 * place as u64), u32::from_le_bytes(word))
        });
        words
            .filter(|&(at, word)| word >> 26 == BL && arm64_target(at, word, 0, 26) == target)
            .map(|(at, _)| at)
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use object::elf::EM_AARCH64;
    use zerocopy::IntoBytes;

    use super::*;

    #[test]
    fn a_canary_check_stands_in_for_a_return_only_if_every_path_there_passes_it() {
        const SUB_CANARY: &[u8] = &[0x64, 0x48, 0x2b, 0x04, 0x25, 0x28, 0, 0, 0];
        const JNE_FAIL: &[u8] = &[0x75, 0x70];
        const ADD_RSP_24: &[u8] = &[0x48, 0x83, 0xc4, 24];
        const POP_RBX: &[u8] = &[0x5b];
        const LEAVE: &[u8] = &[0xc9];
        const TEST_EAX: &[u8] = &[0x85, 0xc0];
        const JE_TO_POP: &[u8] = &[0x74, 15];
        let found = |steps: &[&[u8]]| {
            let code = [&steps.concat()[..], &[0xc3]].concat();
            canary_check_before(&x86_instructions(&code, 100).unwrap(), 99 + code.len() as u64)
        };
        assert_eq!(found(&[SUB_CANARY, JNE_FAIL, ADD_RSP_24, POP_RBX]), Some((109, 32)));
        assert_eq!(found(&[SUB_CANARY, JNE_FAIL, LEAVE]), None);
        assert_eq!(found(&[TEST_EAX, JNE_FAIL, ADD_RSP_24]), None);
        assert_eq!(found(&[JE_TO_POP, SUB_CANARY, JNE_FAIL, ADD_RSP_24, POP_RBX]), None);
    }

    #[test]
    fn a_signed_return_is_a_return_and_knows_what_its_epilogue_pops() {
        for (before, popped_bytes) in [
            (0xa8c2_7bfd_u32, Some(32)), // ldp x29, x30, [sp], #32
            (0xf841_07fe, Some(16)),     // ldr x30, [sp], #16
            (0x9101_03ff, Some(64)),     // add sp, sp, #64
            (0x9140_0bff, Some(8192)),   // add sp, sp, #2, lsl #12
            (0x5280_0000, Some(0)),      // mov w0, #0
            (0x8b2c_63ff, None),         // add sp, sp, x12
            (0x6cc1_27e8, None),         // ldp d8, d9, [sp], #16
            (0x3400_0040, None),         // cbz w0, +8
        ] {
            for signed_return in [RETAA, RETAB] {
                let found = branches(EM_AARCH64, [before, signed_return].as_bytes(), 100).unwrap();
                assert_eq!(
                    found.last(),
                    Some(&(104, Branch::SignedReturn { popped_bytes })),
                    "{before:#x}"
                );
            }
        }
    }

    #[test]
    fn direct_calls_are_found_on_both_processors() {
        // nop; call +10; call +0
        let x86 = [0x90, CALL, 10, 0, 0, 0, CALL, 0, 0, 0, 0];
        assert_eq!(possible_calls(EM_X86_64, &x86, 100, 116), [101]);
        assert_eq!(
            branches(EM_X86_64, &x86, 100).unwrap()[0],
            (101, Branch::Call { target: 116, return_address: 106 })
        );
        // b +16; bl +12
        let arm64 = [0x1400_0004_u32, 0x9400_0003];
        assert_eq!(possible_calls(EM_AARCH64, arm64.as_bytes(), 100, 116), [104]);
    }

    #[test]
    fn a_switch_is_no_way_out_of_a_function() {
        // add %rdx,%rax; jmp *%rax; ret; jne -16; jmp *0x10(%rip); jmp *%rcx
        let x86 =
            [0x48, 1, 0xd0, 0xff, 0xe0, 0xc3, 0x75, 0xf0, 0xff, 0x25, 0x10, 0, 0, 0, 0xff, 0xe1];
        let jump = |target, is_conditional| Branch::Jump { target, is_conditional };
        assert_eq!(
            branches(EM_X86_64, &x86, 100).unwrap(),
            [
                (105, Branch::Return),
                (106, jump(92, true)),
                (108, Branch::JumpThrough { slot: 130 }),
                (114, Branch::JumpAway)
            ]
        );
        assert_eq!(branches(EM_X86_64, &x86[..2], 100), None);
        // add x0, x1, w0, sxtb #2; br x0; ret; b -4; cbz x0, +8; tbz w0, #0, -8; br x16
        let arm64 = [
            0x8b20_8820_u32,
            0xd61f_0000,
            0xd65f_03c0,
            0x17ff_ffff,
            0xb400_0040,
            0x3607_ffc0,
            0xd61f_0200,
        ];
        assert_eq!(
            branches(EM_AARCH64, arm64.as_bytes(), 100).unwrap(),
            [
                (108, Branch::Return),
                (112, jump(108, false)),
                (116, jump(124, true)),
                (120, jump(112, true)),
                (124, Branch::JumpAway)
            ]
        );
    }
}
