//! Reads a function's instructions: where it is left, and where its entry is cheapest to probe.

use iced_x86::{
    Code, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind,
    Register,
};
use object::elf::EM_X86_64;

use super::arguments::x86_register;

/// How far past a function's entry its probe may be moved.
const ENTRY_INSTRUCTIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Branch {
    Return,
    Jump {
        target: u64,
        is_conditional: bool,
    },
    /// To the address that a slot of the GOT holds.
    JumpThrough {
        slot: u64,
    },
    /// Through a table of addresses, of a `switch` or of functions.
    JumpByTable {
        table: u64,
    },
    /// Through a pointer.
    JumpAway,
}

/// Each with its address, without calls and the jumps through a table of offsets. `None` if some of it is no code.
pub fn branches(machine: u16, code: &[u8], address: u64) -> Option<Vec<(u64, Branch)>> {
    if machine == EM_X86_64 {
        Some(x86_branches(&x86_instructions(code, address)?))
    } else {
        Some(arm64_branches(code, address))
    }
}

fn x86_instructions(code: &[u8], address: u64) -> Option<Vec<Instruction>> {
    let decoded = Decoder::with_ip(64, code, address, 0).into_iter();
    decoded.map(|instruction| (!instruction.is_invalid()).then_some(instruction)).collect()
}

fn x86_branches(all: &[Instruction]) -> Vec<(u64, Branch)> {
    let branch = |(place, it): (usize, &Instruction)| {
        // An offset is added to its table's address just before.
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

fn arm64_branches(code: &[u8], address: u64) -> Vec<(u64, Branch)> {
    let words: Vec<_> = code.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word)).collect();
    let branch = |(place, &word): (usize, &u32)| {
        let at = address.wrapping_add(4 * place as u64);
        let jump = |shift: u32, bits: u32, is_conditional| {
            let words = (word << (32 - shift - bits)) as i32 >> (32 - bits);
            Branch::Jump { target: at.wrapping_add_signed(4 * i64::from(words)), is_conditional }
        };
        // `add` of a register, into the one that is jumped to.
        let adds_offset = |before: &u32| before >> 24 == 0x8b && before & 31 == word >> 5 & 31;
        let branch = match word {
            _ if word & 0xffff_fc1f == 0xd65f_0000 => Branch::Return,
            _ if word & 0xffff_fc1f == 0xd61f_0000
                && !words[place.saturating_sub(3)..place].iter().any(adds_offset) =>
            {
                Branch::JumpAway
            }
            // `b`, then `b.cond` and `cbz`, then `tbz`.
            _ if word >> 26 == 0b00_0101 => jump(0, 26, false),
            _ if word >> 24 == 0x54 || word >> 25 & 0x3f == 0b01_1010 => jump(5, 19, true),
            _ if word >> 25 & 0x3f == 0b01_1011 => jump(5, 14, true),
            _ => return None,
        };
        Some((at, branch))
    };
    words.iter().enumerate().filter_map(branch).collect()
}

/// The kernel emulates these where a probe has replaced them. It must single-step most others, which can cost
/// fifteen times as much under a hypervisor.
fn is_emulated(it: &Instruction) -> bool {
    matches!(it.code(), Code::Push_r64 | Code::Nopd)
        || it.is_jmp_short_or_near()
        || it.is_jcc_short_or_near()
}

/// Whether a probe on the first instruction may have to be single-stepped.
pub fn may_be_stepped(machine: u16, code: &[u8]) -> bool {
    machine != EM_X86_64 || !is_emulated(&Decoder::new(64, code, 0).decode())
}

/// The first instruction that is emulated, if each call passes it once, and before the stack pointer or the
/// register at `kept_offset` of `pt_regs` has changed. Otherwise the first of all.
pub fn cheapest_entry(machine: u16, code: &[u8], address: u64, kept_offset: u32) -> u64 {
    let find = || {
        let (all, mut infos) = (x86_instructions(code, address)?, InstructionInfoFactory::new());
        let place = all.iter().take(ENTRY_INSTRUCTIONS).position(is_emulated)?;
        let is_kept = |register: Register| {
            register == Register::RSP || pt_regs_offset(register) == Some(kept_offset)
        };
        let is_harmless = |it: &Instruction| {
            let mut written = infos
                .info(it)
                .used_registers()
                .iter()
                .filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
            it.flow_control() == FlowControl::Next
                && !written.any(|used| is_kept(used.register().full_register()))
        };
        let passed = address..=all[place].ip();
        let is_loop = |(_, branch): &(_, Branch)| matches!(branch, Branch::Jump { target, .. } if passed.contains(target));
        (all[..place].iter().all(is_harmless) && !x86_branches(&all).iter().any(is_loop))
            .then_some(all[place].ip())
    };
    (machine == EM_X86_64).then(find).flatten().unwrap_or(address)
}

fn pt_regs_offset(register: Register) -> Option<u32> {
    x86_register(&format!("{register:?}").to_lowercase())
}

#[cfg(test)]
mod tests {
    use object::elf::EM_AARCH64;
    use zerocopy::IntoBytes;

    use super::*;

    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBX: &[u8] = &[0x53];

    #[test]
    fn an_entry_moves_to_an_emulated_instruction_only_if_nothing_has_changed() {
        let (mov_esi_to_edi, sub_rsp, jump_to_push): (&[u8], &[u8], &[u8]) =
            (&[0x89, 0xf7], &[0x48, 0x83, 0xec, 8], &[0xeb, 0xfd]);
        let entry = |code: &[&[u8]], kept| {
            cheapest_entry(EM_X86_64, &code.concat(), 100, x86_register(kept).unwrap())
        };
        assert_eq!(entry(&[ENDBR64, PUSH_RBX], "di"), 104);
        assert_eq!(
            ["si", "di"].map(|kept| entry(&[ENDBR64, mov_esi_to_edi, PUSH_RBX], kept)),
            [106, 100]
        );
        assert_eq!(entry(&[sub_rsp, PUSH_RBX], "di"), 100);
        assert_eq!(entry(&[ENDBR64, PUSH_RBX, jump_to_push], "di"), 100);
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
