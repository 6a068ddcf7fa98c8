//! Decides which instructions a uprobe may replace, and on which of them it costs least.
//!
//! The kernel runs the replaced instruction itself, by emulating it or by stepping a copy. It refuses some
//! instructions, and it runs others wrongly, which can kill the program. Neither kind ever gets a probe.

use iced_x86::{
    Code, Decoder, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, Register,
};
use object::elf::EM_X86_64;

use super::code::{Branch, x86_branches, x86_instructions};
use super::registers::x86_register;

/// How far past a function's entry its probe may be moved.
const ENTRY_INSTRUCTIONS: usize = 8;
/// In 64-bit code, these bytes begin a VEX or an EVEX prefix.
const VECTOR_PREFIXES: [u8; 3] = [0xc4, 0xc5, 0x62];

/// The facts about a file that decide whether one of its instructions can be probed.
#[derive(Clone, Copy)]
pub struct Placement {
    pub machine: u16,
    /// Whether the file lets its processes have a shadow stack.
    pub allows_shadow_stack: bool,
}

impl Placement {
    /// Returns the reason why the first instruction of `code` must not be probed, or `None` if it may be.
    pub fn hazard(self, code: &[u8]) -> Option<&'static str> {
        if self.machine != EM_X86_64 {
            let word = u32::from_le_bytes(*code.first_chunk()?);
            // These patterns match `ldr` and `ldrsw` of a literal.
            let loads_literal = word & 0xbf00_0000 == 0x1800_0000 || word >> 24 == 0x98;
            return loads_literal
                .then_some("some kernels crash as they emulate a load of a literal");
        }
        let instruction = Decoder::new(64, code, 0).decode();
        let has_refused_segment = matches!(
            instruction.segment_prefix(),
            Register::CS | Register::DS | Register::ES | Register::SS
        );
        if code.first().is_some_and(|first| VECTOR_PREFIXES.contains(first)) {
            Some("the kernel takes some vector instructions for jumps, and skips them")
        } else if self.allows_shadow_stack && instruction.is_call_near() {
            Some("the kernel may emulate a call without the shadow stack, which kills the program")
        } else if instruction.mnemonic() == Mnemonic::Nop && matches!(instruction.len(), 5 | 10) {
            Some("the kernel may turn a long nop into a call, which can crash a forked child")
        } else if instruction.has_lock_prefix() || has_refused_segment {
            Some("the kernel refuses an instruction with that prefix")
        } else {
            None
        }
    }

    /// Whether the kernel may have to single-step the first instruction of `code` if it is probed.
    pub fn may_be_stepped(self, code: &[u8]) -> bool {
        self.machine != EM_X86_64 || !is_emulated(&Decoder::new(64, code, 0).decode())
    }

    /// Returns the address at which to probe the entry of the function at `address`. That is its first emulated
    /// instruction, or else its first instruction without a hazard. Each call must pass the instruction exactly once,
    /// and before the stack pointer or the register at `kept_offset` of `pt_regs` has changed. If no instruction
    /// qualifies, the result is `address` itself.
    pub fn entry(self, code: &[u8], address: u64, kept_offset: u32) -> u64 {
        let Some(all) =
            (self.machine == EM_X86_64).then(|| x86_instructions(code, address)).flatten()
        else {
            return address;
        };
        let (branches, mut infos) = (x86_branches(&all), InstructionInfoFactory::new());
        let is_kept = |register: Register| {
            register == Register::RSP || pt_regs_offset(register) == Some(kept_offset)
        };
        let is_jumped_to = |it: &Instruction| {
            branches.iter().any(
                |(_, branch)| matches!(branch, Branch::Jump { target, .. } if *target == it.ip()),
            )
        };
        let mut candidates = Vec::new();
        for it in all.iter().take(ENTRY_INSTRUCTIONS).take_while(|it| !is_jumped_to(it)) {
            if self.hazard(&code[it.ip().wrapping_sub(address) as usize..]).is_none() {
                candidates.push(it);
            }
            let used = infos.info(it).used_registers().iter();
            let mut written =
                used.filter(|used| !matches!(used.access(), OpAccess::Read | OpAccess::CondRead));
            if it.flow_control() != FlowControl::Next
                || written.any(|used| is_kept(used.register().full_register()))
            {
                break;
            }
        }
        let best = candidates.iter().find(|it| is_emulated(it)).or(candidates.first());
        best.map_or(address, |it| it.ip())
    }
}

/// Whether the kernel emulates the instruction when a probe has replaced it. The kernel must single-step most others,
/// which can cost fifteen times as much under a hypervisor.
fn is_emulated(it: &Instruction) -> bool {
    matches!(it.code(), Code::Push_r64 | Code::Nopd)
        || it.is_jmp_short_or_near()
        || it.is_jcc_short_or_near()
}

fn pt_regs_offset(register: Register) -> Option<u32> {
    x86_register(&format!("{register:?}").to_lowercase())
}

#[cfg(test)]
mod tests {
    use super::*;

    const X86: Placement = Placement { machine: EM_X86_64, allows_shadow_stack: true };
    const ENDBR64: &[u8] = &[0xf3, 0x0f, 0x1e, 0xfa];
    const PUSH_RBX: &[u8] = &[0x53];
    const SUB_RSP: &[u8] = &[0x48, 0x83, 0xec, 8];
    const VZEROUPPER: &[u8] = &[0xc5, 0xf8, 0x77];

    #[test]
    fn an_entry_moves_to_a_better_instruction_only_if_nothing_has_changed() {
        let (mov_esi_to_edi, jump_to_push): (&[u8], &[u8]) = (&[0x89, 0xf7], &[0xeb, 0xfd]);
        let entry =
            |code: &[&[u8]], kept| X86.entry(&code.concat(), 100, x86_register(kept).unwrap());
        assert_eq!(entry(&[ENDBR64, PUSH_RBX], "di"), 104);
        assert_eq!(
            ["si", "di"].map(|kept| entry(&[ENDBR64, mov_esi_to_edi, PUSH_RBX], kept)),
            [106, 100]
        );
        assert_eq!(entry(&[SUB_RSP, PUSH_RBX], "di"), 100);
        assert_eq!(entry(&[ENDBR64, PUSH_RBX, jump_to_push], "di"), 100);
        assert_eq!(entry(&[VZEROUPPER, SUB_RSP], "di"), 103);
    }

    #[test]
    fn what_the_kernel_would_run_wrongly_or_refuse_is_a_hazard() {
        let (call, lock_inc): (&[u8], &[u8]) = (&[0xe8, 0, 0, 0, 0], &[0xf0, 0xff, 0x07]);
        let has_hazard = |code| X86.hazard(code).is_some();
        assert_eq!(
            [VZEROUPPER, call, lock_inc, SUB_RSP, &[0xc3]].map(has_hazard),
            [true, true, true, false, false]
        );
        assert!(has_hazard(&[0x0f, 0x1f, 0x44, 0, 0]) && !has_hazard(&[0x90]));
        let arm64 = Placement { machine: object::elf::EM_AARCH64, ..X86 };
        let [ldr_literal, ldr] =
            [0x5800_0040_u32, 0xf940_0020].map(|word| arm64.hazard(&word.to_le_bytes()));
        assert!(ldr_literal.is_some() && ldr.is_none());
        assert_eq!(Placement { allows_shadow_stack: false, ..X86 }.hazard(call), None);
    }
}
