//! Decodes what an instruction does to the flow of control, and to the registers that lead to the caller.

use iced_x86::{Decoder, FlowControl, Mnemonic, OpKind, Register as X86};
use smallvec::{SmallVec, smallvec};

use crate::programs::runtimes::memory::Memory;
use crate::programs::unwind::registers::Processor;

/// The length of the longest instruction of x86-64.
const X86_BYTES_LIMIT: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Register {
    Sp,
    Fp,
    Lr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Sets the first register to the second plus the offset.
    Set(Register, Register, i32),
    /// Loads the first register from the second plus the offset.
    Load(Register, Register, i32),
    /// Stores the register at the stack pointer plus the offset.
    Store(Register, i32),
    /// Pops a word into a register that is not followed.
    Pop,
    /// Masks the stack pointer.
    Align(i32),
    /// Gives the stack pointer a value that depends on other registers.
    LoseSp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    /// Reads memory and discards it, as a safepoint poll does, and goes to the next instruction.
    Touch,
    Call,
    /// Goes to the address or to the next instruction.
    Branch(u64),
    Jump(u64),
    IndirectJump,
    Return,
    /// Is never passed, or is no instruction.
    Stop,
}

type Effects = SmallVec<[Effect; 3]>;

#[derive(Debug, PartialEq, Eq)]
pub struct Instruction {
    pub next: u64,
    pub flow: Flow,
    pub effects: Effects,
}

impl Instruction {
    pub fn read(processor: Processor, memory: &dyn Memory, address: u64) -> Option<Self> {
        Some(match processor {
            Processor::X86_64 => {
                let code: [u8; X86_BYTES_LIMIT] = memory.read(address, 0_u8)?;
                let decoded = Decoder::with_ip(64, &code, address, 0).decode();
                let (flow, next) = (x86_flow(&decoded), decoded.next_ip());
                let effects = if flow == Flow::Next { x86_effects(&decoded) } else { smallvec![] };
                Self { next, flow, effects }
            }
            Processor::Arm64 => {
                let word = memory.read(address, 0_u8)?;
                let (flow, effects) = (arm64_flow(word, address), arm64_effects(word));
                Self { next: address.checked_add(4)?, flow, effects }
            }
        })
    }
}

fn moves_sp(bytes: i32) -> Effect {
    Effect::Set(Register::Sp, Register::Sp, bytes)
}

fn x86_flow(decoded: &iced_x86::Instruction) -> Flow {
    match decoded.flow_control() {
        _ if decoded.mnemonic() == Mnemonic::Hlt => Flow::Stop,
        _ if decoded.mnemonic() == Mnemonic::Test && decoded.op0_kind() == OpKind::Memory => {
            Flow::Touch
        }
        FlowControl::Next | FlowControl::XbeginXabortXend => Flow::Next,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::ConditionalBranch => Flow::Branch(decoded.near_branch_target()),
        FlowControl::UnconditionalBranch => Flow::Jump(decoded.near_branch_target()),
        FlowControl::IndirectBranch => Flow::IndirectJump,
        FlowControl::Return => Flow::Return,
        FlowControl::Interrupt | FlowControl::Exception => Flow::Stop,
    }
}

fn x86_effects(decoded: &iced_x86::Instruction) -> Effects {
    use Register::{Fp, Sp};
    let followed = |register| match register {
        X86::RSP => Some(Sp),
        X86::RBP => Some(Fp),
        _ => None,
    };
    let (first, second) = (followed(decoded.op0_register()), followed(decoded.op1_register()));
    let base = followed(decoded.memory_base()).filter(|_| decoded.memory_index() == X86::None);
    let offset = decoded.memory_displacement32() as i32;
    let number = decoded.try_immediate(1).ok().map(|number| number as i32);
    match (decoded.mnemonic(), first, second.or(base), number) {
        (Mnemonic::Leave, ..) => smallvec![Effect::Set(Sp, Fp, 8), Effect::Load(Fp, Fp, 0)],
        (Mnemonic::Push, Some(Fp), ..) => smallvec![moves_sp(-8), Effect::Store(Fp, 0)],
        (Mnemonic::Pop, Some(to), ..) => smallvec![moves_sp(8), Effect::Load(to, Sp, -8)],
        (Mnemonic::Pop, ..) => smallvec![Effect::Pop],
        _ if decoded.is_stack_instruction() => {
            smallvec![moves_sp(decoded.stack_pointer_increment())]
        }
        (Mnemonic::Add, Some(Sp), _, Some(bytes)) => smallvec![moves_sp(bytes)],
        (Mnemonic::Sub, Some(Sp), _, Some(bytes)) => smallvec![moves_sp(bytes.wrapping_neg())],
        (Mnemonic::And, Some(Sp), _, Some(mask)) => smallvec![Effect::Align(mask)],
        (Mnemonic::Lea, Some(to), Some(from), _) => smallvec![Effect::Set(to, from, offset)],
        (Mnemonic::Mov, Some(to), Some(from), _) => match decoded.op1_kind() {
            OpKind::Memory => smallvec![Effect::Load(to, from, offset)],
            _ => smallvec![Effect::Set(to, from, 0)],
        },
        (Mnemonic::Mov, None, Some(Fp), _) if second.is_some() && base == Some(Sp) => {
            smallvec![Effect::Store(Fp, offset)]
        }
        (Mnemonic::Cmp | Mnemonic::Test, ..) => smallvec![],
        (_, Some(Sp), ..) => smallvec![Effect::LoseSp],
        _ => smallvec![],
    }
}

/// Returns the signed field of `bits` bits that begins at bit `shift`.
fn signed(word: u32, shift: u32, bits: u32) -> i32 {
    (word << (32 - shift - bits)) as i32 >> (32 - bits)
}

fn arm64_flow(word: u32, address: u64) -> Flow {
    let target =
        |shift, bits| address.wrapping_add_signed(4 * i64::from(signed(word, shift, bits)));
    match word >> 24 {
        0x14..=0x17 => Flow::Jump(target(0, 26)),
        0x94..=0x97 => Flow::Call,
        // These are b.cond, cbz and cbnz, and then tbz and tbnz.
        0x54 | 0x34 | 0x35 | 0xb4 | 0xb5 => Flow::Branch(target(5, 19)),
        0x36 | 0x37 | 0xb6 | 0xb7 => Flow::Branch(target(5, 14)),
        0xd6 if word >> 21 & 7 == 0 => Flow::IndirectJump,
        0xd6 if word >> 21 & 7 == 1 => Flow::Call,
        0xd6 if word >> 21 & 7 == 2 => Flow::Return,
        // This is a load to wzr.
        0xb9 if word & 0x00c0_001f == 0x0040_001f => Flow::Touch,
        // These are udf and the instructions that raise exceptions.
        0x00 | 0xd4 => Flow::Stop,
        _ => Flow::Next,
    }
}

fn arm64_effects(word: u32) -> Effects {
    const SP: u32 = 31;
    let saved = |number| match number & 31 {
        29 => Some(Register::Fp),
        30 => Some(Register::Lr),
        _ => None,
    };
    let followed = |number: u32| if number & 31 == SP { Some(Register::Sp) } else { saved(number) };
    let (is_to_sp, is_at_sp) = (word & 31 == SP, word >> 5 & 31 == SP);
    let (is_vector, is_load) = (word >> 26 & 1 == 1, word >> 22 & 1 == 1);
    // The mode is 1 if the offset moves sp after the transfer, and 3 if before it.
    let transfer = |registers: &[u32], offset: i32, mode: u32| {
        let places = (if mode == 1 { 0 } else { offset }..).step_by(8);
        let transfers = registers.iter().zip(places).filter_map(|(&number, place)| {
            let register = saved(number).filter(|_| !is_vector && word >> 31 == 1)?;
            Some(if is_load {
                Effect::Load(register, Register::Sp, place)
            } else {
                Effect::Store(register, place)
            })
        });
        transfers.chain((mode & 1 == 1).then_some(moves_sp(offset))).collect()
    };
    match (followed(word), followed(word >> 5)) {
        // add and sub, with a number.
        (Some(to), Some(from)) if word & 0xbf80_0000 == 0x9100_0000 => {
            let bytes = ((word >> 10 & 0xfff) << (12 * (word >> 22 & 1))) as i32;
            smallvec![Effect::Set(to, from, if word >> 30 & 1 == 1 { -bytes } else { bytes })]
        }
        // ldp and stp.
        _ if is_at_sp && word & 0x3a00_0000 == 0x2800_0000 => {
            let bytes = 4 << if is_vector { word >> 30 } else { word >> 31 };
            transfer(&[word, word >> 10], bytes * signed(word, 15, 7), word >> 23 & 3)
        }
        // ldr and str that move sp.
        _ if is_at_sp && word & 0x3b20_0400 == 0x3800_0400 => {
            transfer(&[word], signed(word, 12, 9), word >> 10 & 3)
        }
        // ld1 and st1 that move sp.
        _ if is_at_sp && word & 0xbe80_0000 == 0x0c80_0000 => smallvec![Effect::LoseSp],
        // The other forms of add, sub and and.
        _ if is_to_sp
            && (matches!(word >> 23, 0x122 | 0x1a2 | 0x124)
                || word & 0xbfe0_0000 == 0x8b20_0000) =>
        {
            smallvec![Effect::LoseSp]
        }
        _ => smallvec![],
    }
}
