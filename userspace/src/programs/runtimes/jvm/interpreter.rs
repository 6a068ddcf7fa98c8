//! The frames of HotSpot's interpreter, whose layout the JVM's tables do not give.
//!
//! ```text
//! fp + 8          the return address
//! fp              the caller's frame pointer
//! fp - 8          the caller's stack pointer, as it was before the arguments were extended to locals
//! fp - 16         the stack pointer at the call of another method, or zero between such calls
//! fp - 24         the Method
//! fp - 56 to 72   the address of the current bytecode, in a slot that depends on the release and the processor
//! ```

use gimli::{AArch64, Register, X86_64};

use super::clock::Moment;
use super::methods::Methods;
use super::way_out::word_at;
use crate::programs::runtimes::function::Call;
use crate::programs::runtimes::memory::Memory;
use crate::programs::unwind::expression::{Frame, StepError};
use crate::programs::unwind::registers::{Processor, Registers};

const BYTECODE_SLOTS: [u64; 3] = [56, 64, 72];
/// The least that a complete frame has below its frame pointer.
const FIXED_BYTES: u64 = 64;
/// A method has up to 65,535 locals.
const LOCALS_BYTES_LIMIT: u64 = 8 << 16;

pub struct InterpretedFrame {
    pub caller: Registers,
    /// If the method is calling another, how far the stack has grown since the call.
    pub bytes_since_call: Option<u64>,
    method: u64,
    bytecode_slots: [u64; 3],
}

impl InterpretedFrame {
    pub fn at(frame: &Frame) -> Result<Self, StepError> {
        let Registers { sp, fp, .. } = frame.registers;
        if fp % 8 != 0 || fp < sp.saturating_add(FIXED_BYTES) {
            return Err(StepError::BadRule);
        }
        let below = |bytes| word_at(frame.stack, fp - bytes);
        let return_address = word_at(frame.stack, fp.wrapping_add(8))?;
        let caller = Registers::of_caller(return_address, below(8)?, below(0)?);
        if caller.sp.wrapping_sub(fp) > LOCALS_BYTES_LIMIT {
            return Err(StepError::BadRule);
        }
        let bytecode_slots = BYTECODE_SLOTS
            .map(|slot| fp.checked_sub(slot).and_then(|it| frame.stack.word_at(it)).unwrap_or(0));
        let sp_at_call = match below(16)? as i64 {
            0 => None,
            // Newer releases count words from the frame pointer.
            words @ ..0 => Some(fp.wrapping_add_signed(words.wrapping_mul(8))),
            address => Some(address as u64),
        };
        let bytes_since_call = sp_at_call.map(|at_call| at_call.wrapping_sub(sp));
        Ok(Self { caller, bytes_since_call, method: below(24)?, bytecode_slots })
    }

    /// Returns `None` unless the frame's bytecode is one of the method that is now at the frame's address.
    pub fn call(
        &self,
        frame: &Frame,
        methods: &mut Methods,
        memory: &dyn Memory,
        moment: Moment,
    ) -> Option<Call> {
        let method = methods.at(memory, self.method, moment)?;
        if method.bytecodes.is_empty() {
            return Some(method.call(None));
        }
        let saved = self.bytecode_slots.iter().find_map(|&address| method.index_of(address))?;
        // The slot is written only before a call. In between, a register has the address.
        let current = sampled(frame, X86_64::R13, AArch64::X22).and_then(|it| method.index_of(it));
        Some(method.call(current.or(Some(saved))))
    }
}

fn sampled(frame: &Frame, on_x86: Register, on_arm64: Register) -> Option<u64> {
    let register = if frame.processor == Processor::X86_64 { on_x86 } else { on_arm64 };
    frame.processor.sampled(frame.sampled?, register)
}

/// Returns the address of the `Method` that the interpreter is entering, if it is entering one.
pub fn entered_method(frame: &Frame) -> Option<u64> {
    sampled(frame, X86_64::RBX, AArch64::X12)
}

/// Returns what the caller may be while the interpreter or an adapter enters a method, and has no complete frame. The
/// return address and the caller's stack pointer are then in registers, or on their way to the frame.
pub fn callers_on_entry(frame: &Frame) -> impl Iterator<Item = Registers> {
    let Registers { sp, fp, lr, .. } = frame.registers;
    let word = |address: u64, offset| frame.stack.word_at(address.wrapping_add_signed(offset));
    // arm64 passed the caller's stack pointer in x13 before JDK 20.
    let [callers_sp, former] =
        [AArch64::X19, AArch64::X13].map(|it| sampled(frame, X86_64::R13, it));
    let has_begun_frame = fp.wrapping_sub(sp) <= FIXED_BYTES;
    let candidates = match frame.processor {
        Processor::X86_64 if has_begun_frame => {
            vec![(word(fp, 8), word(fp, -8).or(callers_sp), word(fp, 0))]
        }
        Processor::X86_64 => [word(sp, 0), sampled(frame, X86_64::RAX, AArch64::X0), word(sp, 8)]
            .map(|return_address| (return_address, callers_sp, Some(fp)))
            .into(),
        Processor::Arm64 => [callers_sp, former].map(|sp| (Some(lr), sp, Some(fp))).into(),
    };
    near(sp, candidates)
}

/// Returns what the caller may be once the interpreter has dropped a method's frame, and has yet to return.
pub fn callers_on_exit(frame: &Frame) -> impl Iterator<Item = Registers> {
    let Registers { sp, fp, lr, .. } = frame.registers;
    let return_addresses = match frame.processor {
        Processor::X86_64 => [frame.stack.word_at(sp), sampled(frame, X86_64::R13, AArch64::X30)],
        Processor::Arm64 => [Some(lr), None],
    };
    let callers_sp = sampled(frame, X86_64::RBX, AArch64::X20);
    near(sp, return_addresses.map(|address| (address, callers_sp, Some(fp))).into())
}

/// Keeps the candidates that are complete, and whose stack pointer lies a little above `own_sp`.
fn near(
    own_sp: u64,
    candidates: Vec<(Option<u64>, Option<u64>, Option<u64>)>,
) -> impl Iterator<Item = Registers> {
    let callers =
        candidates.into_iter().filter_map(|(ip, sp, fp)| Some(Registers::of_caller(ip?, sp?, fp?)));
    callers.filter(move |caller| caller.sp.wrapping_sub(own_sp) <= LOCALS_BYTES_LIMIT)
}
