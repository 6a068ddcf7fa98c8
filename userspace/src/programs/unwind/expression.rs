//! Follows any rule of an unwind table, DWARF expressions included. This is needed for PLT stubs, functions that
//! realign their stack, and hand-written assembly.

use gimli::{CfaRule, EvaluationResult, Location, Register, RegisterRule, UnwindExpression, Value};

use super::registers::{OtherRegisters, Processor, Registers, Stack};
use super::rules::Row;
use crate::events::perf_data::user_stack::UserStack;

/// The most operations that an expression may run, since an expression can loop. Real ones have about ten.
const OPERATIONS_LIMIT: u32 = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StepError {
    /// The caller's frame lies beyond the copied part of the stack.
    OutOfStack,
    /// The rule is damaged, or needs a register that is no longer known.
    BadRule,
}

/// An unwind rule of the usual kind, with its offsets in words of eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WordOffsets {
    pub is_from_fp: bool,
    /// The offset of the caller's stack pointer (the CFA) from the frame pointer or the stack pointer.
    pub cfa: i16,
    /// The offset from the CFA at which the frame pointer is saved, or zero if the register keeps its value.
    pub saved_fp: i16,
    /// The offset from the CFA at which the return address is saved, or zero if it stays in its register.
    pub saved_return: i16,
}

/// A frame whose caller is wanted.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub processor: Processor,
    pub registers: Registers,
    pub stack: Stack<'a>,
    /// Whether a sample or a signal interrupted the frame's code. Otherwise the frame is waiting for a call to return.
    pub is_interrupted: bool,
    /// All the sampled registers, if this is the innermost frame.
    pub sampled: Option<&'a UserStack<'a>>,
}

impl From<gimli::Error> for StepError {
    fn from(_: gimli::Error) -> Self {
        Self::BadRule
    }
}

impl Frame<'_> {
    /// Returns the address whose rules apply. A return address may lie in the next function, so it is the byte before.
    #[inline]
    pub(super) fn code_address(&self) -> u64 {
        self.registers.ip.wrapping_sub((!self.is_interrupted).into())
    }

    #[inline]
    pub(super) fn move_to(&mut self, caller: Registers, is_interrupted: bool) {
        (self.registers, self.is_interrupted, self.sampled) = (caller, is_interrupted, None);
    }

    pub(super) fn sampled_registers(&self) -> OtherRegisters {
        OtherRegisters::from_fn(|register| self.processor.sampled(self.sampled?, register))
    }

    /// Returns all that can be known of the caller's registers. `others` is what is known of this frame's.
    pub(super) fn caller(
        &self,
        row: &Row,
        others: &OtherRegisters,
    ) -> Result<(Registers, OtherRegisters), StepError> {
        let value_of =
            |register| self.register(register).or_else(|error| others.get(register).ok_or(error));
        let evaluate = |expression, cfa| self.evaluate(row, expression, cfa, &value_of);
        let cfa = match *row.rules.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => {
                value_of(register)?.wrapping_add_signed(offset)
            }
            CfaRule::Expression(expression) => evaluate(expression, None)?,
        };
        let [_, fp, return_address] = self.processor.dwarf_numbers();
        let restored = |register| match row.rules.register(register) {
            None | Some(RegisterRule::SameValue) => value_of(register),
            Some(RegisterRule::Undefined) if register == fp => value_of(register),
            Some(RegisterRule::Offset(offset)) => {
                self.saved(cfa.wrapping_add_signed(offset), || value_of(register))
            }
            Some(RegisterRule::ValOffset(offset)) => Ok(cfa.wrapping_add_signed(offset)),
            Some(RegisterRule::Register(other)) => value_of(other),
            Some(RegisterRule::Expression(place)) => {
                self.saved(evaluate(place, Some(cfa))?, || value_of(register))
            }
            Some(RegisterRule::ValExpression(value)) => evaluate(value, Some(cfa)),
            Some(_) => Err(StepError::BadRule),
        };
        let caller = Registers::of_caller(restored(return_address)?, cfa, restored(fp)?);
        Ok((self.if_advancing(caller)?, OtherRegisters::from_fn(|other| restored(other).ok())))
    }

    pub fn caller_at(&self, offsets: WordOffsets) -> Result<Registers, StepError> {
        let (Registers { sp, fp, .. }, [_, fp_number, return_number]) =
            (self.registers, self.processor.dwarf_numbers());
        let moved = |address: u64, words: i16| address.wrapping_add_signed(8 * i64::from(words));
        let cfa = moved(if offsets.is_from_fp { fp } else { sp }, offsets.cfa);
        let restored = |register, words| match words {
            0 => self.register(register),
            _ => self.saved(moved(cfa, words), || self.register(register)),
        };
        let (return_address, fp) = (
            restored(return_number, offsets.saved_return)?,
            restored(fp_number, offsets.saved_fp)?,
        );
        self.if_advancing(Registers::of_caller(return_address, cfa, fp))
    }

    fn if_advancing(&self, caller: Registers) -> Result<Registers, StepError> {
        let advances = caller.sp > self.registers.sp
            || (caller.sp == self.registers.sp && self.is_interrupted);
        if advances { Ok(caller) } else { Err(StepError::BadRule) }
    }

    fn register(&self, register: Register) -> Result<u64, StepError> {
        let Registers { sp, fp, lr, .. } = self.registers;
        let mut followed = self.processor.dwarf_numbers().into_iter().zip([sp, fp, lr]);
        let value = followed.find(|&(number, _)| number == register).map(|(_, value)| value);
        value.or_else(|| self.processor.sampled(self.sampled?, register)).ok_or(StepError::BadRule)
    }

    /// Returns the value of a register that a rule says is saved at `address`. An epilogue's rules still name the
    /// places of the registers that it has already restored, so a place below the stack pointer of an interrupted frame
    /// means the register's `present` value.
    fn saved(
        &self,
        address: u64,
        present: impl FnOnce() -> Result<u64, StepError>,
    ) -> Result<u64, StepError> {
        match self.is_interrupted && address < self.registers.sp {
            true => present(),
            false => self.word_at(address),
        }
    }

    fn word_at(&self, address: u64) -> Result<u64, StepError> {
        let error =
            if address < self.stack.start { StepError::BadRule } else { StepError::OutOfStack };
        self.stack.word_at(address).ok_or(error)
    }

    fn evaluate(
        &self,
        row: &Row,
        expression: UnwindExpression<usize>,
        cfa: Option<u64>,
        value_of: &dyn Fn(Register) -> Result<u64, StepError>,
    ) -> Result<u64, StepError> {
        let (expression, encoding) = row.expression(expression).ok_or(StepError::BadRule)?;
        let mut evaluation = expression.evaluation(encoding);
        evaluation.set_max_iterations(OPERATIONS_LIMIT);
        cfa.inspect(|&cfa| evaluation.set_initial_value(cfa));
        let mut state = evaluation.evaluate()?;
        loop {
            state = match state {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(value_of(register)?))?
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic(self.word_at(address)?))?
                }
                _ => return Err(StepError::BadRule),
            };
        }
        match evaluation.as_result().last().map(|piece| &piece.location) {
            Some(&Location::Address { address }) => Ok(address),
            _ => Err(StepError::BadRule),
        }
    }
}
