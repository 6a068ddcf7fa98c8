//! Sorts code addresses by how the caller of the code is found.

use gimli::{CfaRule, RegisterRule, UnwindTableRow};

use super::expression::WordOffsets;
use super::registers::Processor;

/// framehop's cached rules have room for frames up to this size.
const USUAL_FRAME_BYTES: i64 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Usual {
        keeps_frame_pointer: bool,
    },
    /// A usual rule that framehop cannot read. It is in `.debug_frame`, or in an arm64 function that signs its return
    /// address.
    Offsets(WordOffsets),
    Unusual,
    SignalReturn,
    /// The address is in a thread's entry point, which has no caller.
    Outermost,
    /// The address has no rules, and is so near after the program's entry point that it counts as outermost.
    NearEntry,
    /// No call ends at the address, and what follows is the start of a function or has no rules. A return to there was
    /// written by hand, as the return of a fiber's first function is.
    NoCall {
        is_described: bool,
    },
    /// The table has no entry for the address.
    Undescribed,
    Damaged,
}

impl Class {
    pub fn of(row: &UnwindTableRow<usize>, processor: Processor, is_for_framehop: bool) -> Self {
        let [sp, fp, return_address] = processor.dwarf_numbers();
        if row.register(return_address) == Some(RegisterRule::Undefined) {
            return Self::Outermost;
        }
        // This gives `Some(None)` for a register that keeps its value, and `None` for an unusual rule.
        let saved_at = |register| match row.register(register) {
            None | Some(RegisterRule::SameValue) => Some(None),
            Some(RegisterRule::Offset(offset)) if (-USUAL_FRAME_BYTES..0).contains(&offset) => {
                (offset % 8 == 0).then_some(Some(offset))
            }
            Some(_) => None,
        };
        let (&CfaRule::RegisterAndOffset { register, offset }, Some(fp_at), Some(return_at)) =
            (row.cfa(), saved_at(fp), saved_at(return_address))
        else {
            return Self::Unusual;
        };
        let is_usual = (0..USUAL_FRAME_BYTES).contains(&offset)
            && match (processor, return_at, fp_at) {
                (Processor::X86_64, Some(-8), _) if register == sp => offset % 8 == 0,
                (Processor::X86_64, Some(-8), Some(-16)) => register == fp && offset == 16,
                (Processor::Arm64, Some(_), Some(_)) if register == fp => offset % 8 == 0,
                (Processor::Arm64, Some(_), _) | (Processor::Arm64, None, None) => {
                    register == sp && offset % 16 == 0
                }
                _ => false,
            };
        let words = |offset: i64| (offset / 8) as i16;
        let by_offsets = Self::Offsets(WordOffsets {
            is_from_fp: register == fp,
            cfa: words(offset),
            saved_fp: fp_at.map_or(0, words),
            saved_return: return_at.map_or(0, words),
        });
        match (is_usual, is_for_framehop) {
            (false, _) => Self::Unusual,
            (true, false) => by_offsets,
            (true, true) => {
                Self::Usual { keeps_frame_pointer: by_offsets.keeps_frame_pointer(processor) }
            }
        }
    }

    /// Returns the class of the code itself, whatever a return to just after it would mean.
    #[inline]
    pub fn of_code(self) -> Self {
        match self {
            Self::NoCall { is_described: true } => Self::Unusual,
            Self::NoCall { is_described: false } => Self::Undescribed,
            Self::NearEntry => Self::Outermost,
            class => class,
        }
    }

    #[inline]
    pub fn lacks_rules(self) -> bool {
        matches!(self, Self::Undescribed | Self::NearEntry | Self::NoCall { is_described: false })
    }

    /// Whether the frame pointer leads from this code to its caller. Code without rules is taken to keep one.
    pub fn keeps_frame_pointer(self, processor: Processor) -> bool {
        match (self.of_code(), processor) {
            (Self::Usual { keeps_frame_pointer }, _) => keeps_frame_pointer,
            (Self::Offsets(offsets), Processor::X86_64) => offsets.is_from_fp,
            // On arm64 the rules may go by the stack pointer even so.
            (Self::Offsets(WordOffsets { saved_fp, saved_return, .. }), Processor::Arm64) => {
                saved_return != 0 && saved_fp + 1 == saved_return
            }
            (class, _) => class == Self::Undescribed,
        }
    }
}
