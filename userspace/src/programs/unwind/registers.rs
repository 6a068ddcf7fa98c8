//! What unwinding needs to know of each processor, and the steps that need no table.

use gimli::{AArch64, Register, X86_64};

use crate::events::perf_data::cursor::Cursor;
use crate::events::perf_data::user_stack::UserStack;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Processor {
    X86_64,
    Arm64,
}

/// The numbers of bits that an address can have on arm64, depending on the kernel's configuration. A signed return
/// address has its signature above those bits.
const ARM64_ADDRESS_BITS: [u32; 4] = [48, 47, 42, 39];

pub const CODE_BEFORE_BYTES: usize = 9;
/// The code on both sides of an address.
pub type CodeAround = [u8; 2 * CODE_BEFORE_BYTES + 1];

/// The registers that lead from a frame to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// arm64's link register. Only an interrupted function can still have its return address in it.
    pub lr: u64,
}

impl Registers {
    #[inline]
    pub fn of_caller(return_address: u64, sp: u64, fp: u64) -> Self {
        Self { ip: return_address, sp, fp, lr: return_address }
    }
}

/// What is known of a frame's general registers, by their DWARF numbers. [`Registers`] overrides it.
#[derive(Clone, Copy, Default)]
pub struct OtherRegisters([Option<u64>; 31]);

impl OtherRegisters {
    pub fn from_fn(mut value_of: impl FnMut(Register) -> Option<u64>) -> Self {
        Self(std::array::from_fn(|number| value_of(Register(number as u16))))
    }

    pub fn get(&self, Register(number): Register) -> Option<u64> {
        *self.0.get(usize::from(number))?
    }
}

/// A thread's stack, as far as it was copied.
#[derive(Clone, Copy)]
pub struct Stack<'a> {
    pub start: u64,
    pub bytes: &'a [u8],
}

impl Stack<'_> {
    #[inline]
    pub fn word_at(&self, address: u64) -> Option<u64> {
        Cursor::new(self.bytes.get(address.checked_sub(self.start)? as usize..)?).u64()
    }
}

impl Processor {
    pub const THIS: Option<Self> = if cfg!(target_arch = "x86_64") {
        Some(Self::X86_64)
    } else if cfg!(target_arch = "aarch64") {
        Some(Self::Arm64)
    } else {
        None
    };

    /// Returns the processor that `uname -m` calls `name`.
    pub fn named(name: &[u8]) -> Option<Self> {
        match name {
            b"x86_64" => Some(Self::X86_64),
            b"aarch64" | b"arm64" => Some(Self::Arm64),
            _ => None,
        }
    }

    /// Returns the general registers as bits of `sample_regs_user`. perf's unwinders read them all.
    pub fn register_mask(self) -> u64 {
        match self {
            Self::X86_64 => 0xff_0fff,
            Self::Arm64 => (1 << 33) - 1,
        }
    }

    /// Returns the registers of [`Self::register_mask`] as a sample lists them, given the kernel's `pt_regs`.
    pub fn in_sampled_order(self, saved: &[u64; 33]) -> Vec<u64> {
        const X86_64_PLACES: [usize; 20] =
            [10, 5, 11, 12, 13, 14, 4, 19, 16, 18, 17, 20, 9, 8, 7, 6, 3, 2, 1, 0];
        match self {
            Self::X86_64 => X86_64_PLACES.map(|place| saved[place]).into(),
            Self::Arm64 => saved.into(),
        }
    }

    /// Returns DWARF's numbers for the stack pointer, the frame pointer and the return address.
    pub fn dwarf_numbers(self) -> [Register; 3] {
        match self {
            Self::X86_64 => [X86_64::RSP, X86_64::RBP, X86_64::RA],
            Self::Arm64 => [AArch64::SP, AArch64::X29, AArch64::X30],
        }
    }

    /// Returns the sampled value of the register that has the given DWARF number.
    pub fn sampled(self, sampled: &UserStack, Register(number): Register) -> Option<u64> {
        const X86_64_NUMBERS: [u32; 17] =
            [0, 3, 2, 1, 4, 5, 6, 7, 16, 17, 18, 19, 20, 21, 22, 23, 8];
        sampled.register(match self {
            Self::X86_64 => *X86_64_NUMBERS.get(usize::from(number))?,
            Self::Arm64 => number.into(),
        })
    }

    pub fn first_registers(self, sampled: &UserStack) -> Option<Registers> {
        let [sp, fp, lr] = self.dwarf_numbers().map(|number| self.sampled(sampled, number));
        let ip = if self == Self::X86_64 { lr } else { self.sampled(sampled, AArch64::PC) };
        Some(Registers { ip: ip?, sp: sp?, fp: fp?, lr: lr? })
    }

    /// Returns the addresses that a return address may stand for once its signature is removed, the likeliest first.
    #[inline]
    pub fn without_signature(self, return_address: u64) -> impl Iterator<Item = u64> {
        let widths: &[u32] = if self == Self::Arm64 { &ARM64_ADDRESS_BITS } else { &[64] };
        widths.iter().map(move |bits| return_address & u64::MAX >> (64 - bits))
    }

    /// Returns the caller's registers by following the frame pointer. Both processors keep the caller's frame pointer
    /// at `fp`, and the return address after it. The returned stack pointer is exact only on x86-64, where the caller's
    /// stack begins just above those two words.
    pub fn step_by_frame_pointer(self, fp: u64, stack: Stack) -> Option<Registers> {
        let (caller_fp, return_address) = (stack.word_at(fp)?, stack.word_at(fp.checked_add(8)?)?);
        Some(Registers::of_caller(return_address, fp.checked_add(16)?, caller_fp))
    }

    /// Returns the caller's registers, assuming that the function has put nothing on the stack.
    pub fn step_out_of_leaf(self, registers: Registers, stack: Stack) -> Option<Registers> {
        let Registers { sp, fp, lr, .. } = registers;
        Some(match self {
            Self::X86_64 => Registers::of_caller(stack.word_at(sp)?, sp.checked_add(8)?, fp),
            Self::Arm64 => Registers::of_caller(lr, sp, fp),
        })
    }

    /// Whether the address in the middle of `code` is at the code that calls `rt_sigreturn`, to which a signal's
    /// handler returns. The address may also lie one byte before that code, where a return to it is looked up, or just
    /// past its end, where a thread is during the system call.
    pub fn is_signal_return(self, code: &CodeAround) -> bool {
        let calls: &[&[u8]] = match self {
            Self::X86_64 => &[
                &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
                &[0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05],
            ],
            Self::Arm64 => &[&[0x68, 0x11, 0x80, 0xd2, 0x01, 0, 0, 0xd4]],
        };
        calls.iter().any(|&call| {
            let near = &code[CODE_BEFORE_BYTES - call.len()..=CODE_BEFORE_BYTES + call.len()];
            near.windows(call.len()).any(|window| window == call)
        })
    }

    /// Whether the address in the middle of `code` could be the last byte of a call.
    pub fn may_end_call(self, code: &CodeAround) -> bool {
        let last = |bytes: usize| &code[CODE_BEFORE_BYTES + 1 - bytes..=CODE_BEFORE_BYTES];
        match self {
            // A call is direct, or has an operand of one to six bytes that begins with the opcode's extension, 2.
            Self::X86_64 => {
                let is_indirect =
                    |bytes| matches!(last(bytes), [0xff, next, ..] if next >> 3 & 7 == 2);
                last(5)[0] == 0xe8 || [2, 3, 4, 6, 7].into_iter().any(is_indirect)
            }
            // These are `bl`, and `blr` with its forms that check a signature.
            Self::Arm64 => matches!(last(4), [.., 0x94..=0x97] | [.., 0x3f, 0xd6 | 0xd7]),
        }
    }

    /// Returns the registers of the code that a signal interrupted. `sp` is the stack pointer at the call
    /// of `rt_sigreturn`.
    pub fn step_out_of_signal(self, sp: u64, stack: Stack) -> Option<Registers> {
        // These are offsets from `sp` into the kernel's `rt_sigframe`, which on x86-64 begins 8 bytes below `sp`.
        let offsets = match self {
            Self::X86_64 => [168, 160, 120, 168],
            Self::Arm64 => [568, 560, 544, 552],
        };
        let [ip, sp, fp, lr] = offsets.map(|offset| stack.word_at(sp.checked_add(offset)?));
        Some(Registers { ip: ip?, sp: sp?, fp: fp?, lr: lr? })
    }

    /// Returns the rest of the registers that [`Self::step_out_of_signal`] finds.
    pub fn others_in_signal_frame(self, sp: u64, stack: Stack) -> OtherRegisters {
        const X86_64_PLACES: [u64; 16] = [13, 12, 14, 11, 9, 8, 10, 15, 0, 1, 2, 3, 4, 5, 6, 7];
        OtherRegisters::from_fn(|Register(number)| {
            stack.word_at(sp.checked_add(match self {
                Self::X86_64 => 40 + 8 * X86_64_PLACES.get(usize::from(number))?,
                Self::Arm64 => 312 + 8 * u64::from(number),
            })?)
        })
    }
}
