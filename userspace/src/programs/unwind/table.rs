//! One binary's unwind table, and the step that it gives from a frame to its caller.
//!
//! framehop takes the usual steps, and caches their rules. Where it cannot follow a rule it uses the frame pointer
//! without saying so, and it runs a table's expressions with no bound. So this module first gives each address a
//! [`Class`], and the few unusual rules go to [`super::expression`].

use std::fs::File;
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use framehop::aarch64::{CacheAarch64, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder};
use gimli::{CfaRule, RegisterRule, UnwindContext, UnwindTableRow};
use rustc_hash::FxHashMap;

use super::eh_frame::EhFrame;
use super::expression::{Frame, StepError, WordOffsets};
use super::registers::{CODE_BEFORE_BYTES, CodeAround, Processor, Registers};
use crate::programs::binaries::layout::Layout;
use crate::programs::runtimes::native_code;

/// A table forgets its addresses' classes when it has this many.
const CLASSES_LIMIT: usize = 7000;
/// How many of framehop's rule caches a table has. One cache has only 509 places, and PostgreSQL's samples have
/// thousands of addresses.
const RULE_CACHES: usize = 8;
/// The memory that a table takes besides its sections, for its classes and its rule caches.
pub const OVERHEAD_BYTES: u64 = 224 << 10;
/// framehop's cached rules have room for frames up to this size.
const USUAL_FRAME_BYTES: i64 = 128 << 10;
/// An address this near after the entry point counts as outermost. The `_start` of the loader and that of musl have no
/// unwind entry, and make their calls within this distance.
const START_CODE_BYTES: u64 = 96;

/// How the caller of the code at an address is found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Usual,
    /// A usual rule, in an arm64 function that signs its return address. framehop cannot read such a function's rules.
    Signed(WordOffsets),
    Unusual,
    SignalReturn,
    /// The address is in a thread's entry point, which has no caller.
    Outermost,
    /// The table has no entry for the address.
    Undescribed,
    Damaged,
}

enum Framehop {
    X86_64(UnwinderX86_64<Bytes>, [CacheX86_64; RULE_CACHES]),
    Arm64(UnwinderAarch64<Bytes>, [CacheAarch64; RULE_CACHES]),
}

pub struct Table {
    pub layout: Layout,
    processor: Processor,
    /// The lowest address of the binary's segments. framehop can reach only 4 GiB from it.
    start_address: u64,
    /// The unwind table and framehop's unwinder for it, or `None` if the binary has no `.eh_frame`.
    rules: Option<(EhFrame, Framehop)>,
    /// The classes of the addresses seen so far, keyed by distance from `start_address`.
    classes: FxHashMap<u32, Class>,
}

impl Table {
    pub fn new(processor: Processor, layout: Layout, eh_frame: Option<EhFrame>) -> Self {
        let addresses = layout.segments.iter().map(|(segment, _)| segment.address);
        let start_address = addresses.min().unwrap_or(0);
        fn with<U: Unwinder + Default>(module: U::Module) -> U {
            let mut unwinder = U::default();
            unwinder.add_module(module);
            unwinder
        }
        let rules = eh_frame.map(|eh_frame| {
            let module = eh_frame.to_module(start_address);
            let framehop = match processor {
                Processor::X86_64 => Framehop::X86_64(with(module), Default::default()),
                Processor::Arm64 => Framehop::Arm64(with(module), Default::default()),
            };
            (eh_frame, framehop)
        });
        Self { layout, processor, start_address, rules, classes: FxHashMap::default() }
    }

    /// Returns the class of `address`. `open` opens the binary, and is called only if its code has to be read.
    #[inline]
    pub fn class_at(&mut self, address: u64, open: impl FnOnce() -> Option<File>) -> Class {
        let Ok(key) = u32::try_from(address.wrapping_sub(self.start_address)) else {
            return Class::Undescribed;
        };
        if let Some(&class) = self.classes.get(&key) {
            return class;
        }
        if self.classes.len() >= CLASSES_LIMIT {
            self.classes.clear();
        }
        let class = self.classify(address, open);
        *self.classes.entry(key).or_insert(class)
    }

    fn classify(&self, address: u64, open: impl FnOnce() -> Option<File>) -> Class {
        let entry = self.rules.as_ref().map(|(eh_frame, _)| (eh_frame, eh_frame.entry_at(address)));
        let is_described = matches!(&entry, Some((_, Ok(entry))) if !entry.is_signal_trampoline());
        // musl, some runtimes and arm64's vdso have no unwind entries for a signal's return or a task's start, so those
        // places are recognised by their instructions.
        match (!is_described).then(|| self.code_around(address, open)).flatten() {
            Some(code) if self.processor.is_signal_return(&code) => return Class::SignalReturn,
            Some(code) if native_code().any(|of| (of.is_task_start)(self.processor, &code)) => {
                return Class::Outermost;
            }
            _ => {}
        }
        match entry {
            Some((eh_frame, Ok(entry))) => {
                let (bases, mut context) = (&eh_frame.bases, UnwindContext::new());
                let plain = eh_frame.section_as_framehop_reads_it();
                let is_signed =
                    entry.unwind_info_for_address(&plain, bases, &mut context, address).is_err();
                let row = eh_frame.row_at(&entry, &mut context, address);
                row.map_or(Class::Damaged, |row| class_of(row, self.processor, is_signed))
            }
            None | Some((_, Err(gimli::Error::NoUnwindInfoForAddress))) => {
                let entry_address = self.layout.entry_address;
                match entry_address != 0 && address.wrapping_sub(entry_address) < START_CODE_BYTES {
                    true => Class::Outermost,
                    false => Class::Undescribed,
                }
            }
            Some((_, Err(_))) => Class::Damaged,
        }
    }

    fn code_around(&self, address: u64, open: impl FnOnce() -> Option<File>) -> Option<CodeAround> {
        let file_offset =
            self.layout.file_offset_of(address)?.checked_sub(CODE_BEFORE_BYTES as u64)?;
        let mut code = [0; _];
        open()?.read_exact_at(&mut code, file_offset).ok().map(|()| code)
    }

    /// Returns the caller's registers, for an address of [`Class::Usual`].
    #[inline]
    pub fn step(&mut self, address: u64, frame: &Frame) -> Result<Registers, StepError> {
        let (Registers { ip, sp, fp, lr }, stack) = (frame.registers, frame.stack);
        let at = match frame.is_interrupted {
            true => Some(FrameAddress::InstructionPointer(address)),
            false => FrameAddress::from_return_address(address.wrapping_add(1)),
        };
        let (Some(at), Some((_, framehop)), 8..) = (at, &mut self.rules, sp) else {
            return Err(StepError::BadRule);
        };
        let mut read = |address| stack.word_at(address).ok_or(());
        let which = (address >> 4) as usize % RULE_CACHES;
        let stepped = match framehop {
            Framehop::X86_64(unwinder, caches) => {
                let mut registers = UnwindRegsX86_64::new(ip, sp, fp);
                let found =
                    unwinder.unwind_frame(at, &mut registers, &mut caches[which], &mut read);
                found.map(|found| Some((found?, registers.sp(), registers.bp())))
            }
            Framehop::Arm64(unwinder, caches) => {
                let mut registers = UnwindRegsAarch64::new(lr, sp, fp);
                let found =
                    unwinder.unwind_frame(at, &mut registers, &mut caches[which], &mut read);
                found.map(|found| Some((found?, registers.sp(), registers.fp())))
            }
        };
        match stepped {
            Ok(Some((return_address, sp, fp))) => Ok(Registers::of_caller(return_address, sp, fp)),
            // On arm64 framehop stops one frame early, at a saved frame pointer of zero.
            Ok(None) => self.step_unusually(address, frame),
            Err(framehop::Error::CouldNotReadStack(address)) if address >= stack.start => {
                Err(StepError::OutOfStack)
            }
            Err(_) => Err(StepError::BadRule),
        }
    }

    /// Returns the distance from the frame record, which is the saved frame pointer and return address, up to
    /// the caller's stack pointer. Returns `None` if the function does not save the two side by side, and so
    /// keeps no frame pointer.
    pub fn bytes_from_frame_record(&self, address: u64) -> Option<u64> {
        let ((eh_frame, _), mut context) = (self.rules.as_ref()?, UnwindContext::new());
        let row = eh_frame.row_at(&eh_frame.entry_at(address).ok()?, &mut context, address).ok()?;
        let [_, fp, return_address] = self.processor.dwarf_numbers();
        let RegisterRule::Offset(fp_at @ ..=-16) = row.register(fp)? else { return None };
        (row.register(return_address)? == RegisterRule::Offset(fp_at + 8))
            .then_some(fp_at.unsigned_abs())
    }

    /// Returns the caller's registers without framehop, as an address of [`Class::Unusual`] requires.
    pub fn step_unusually(&self, address: u64, frame: &Frame) -> Result<Registers, StepError> {
        let (eh_frame, _) = self.rules.as_ref().ok_or(StepError::BadRule)?;
        frame.caller(eh_frame, address)
    }
}

fn class_of(row: &UnwindTableRow<usize>, processor: Processor, is_signed: bool) -> Class {
    let [sp, fp, return_address] = processor.dwarf_numbers();
    if row.register(return_address) == Some(RegisterRule::Undefined) {
        return Class::Outermost;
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
        return Class::Unusual;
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
    match (is_usual, is_signed) {
        (false, _) => Class::Unusual,
        (true, false) => Class::Usual,
        (true, true) => Class::Signed(WordOffsets {
            is_from_fp: register == fp,
            cfa: words(offset),
            saved_fp: fp_at.map_or(0, words),
            saved_return: return_at.map_or(0, words),
        }),
    }
}
