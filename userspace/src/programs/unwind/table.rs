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
use gimli::{RegisterRule, UnwindContext};
use rustc_hash::FxHashMap;

use super::class::Class;
use super::debug_frame::DebugFrame;
use super::eh_frame::EhFrame;
use super::expression::{Frame, StepError};
use super::registers::{CODE_BEFORE_BYTES, CodeAround, OtherRegisters, Processor, Registers};
use super::rules::Rules;
use crate::programs::binaries::layout::Layout;
use crate::programs::runtimes::native_code;

/// A table forgets its addresses' classes when it has this many.
const CLASSES_LIMIT: usize = 7000;
/// How many of framehop's rule caches a table has. One cache has only 509 places, and PostgreSQL's samples have
/// thousands of addresses.
const RULE_CACHES: usize = 8;
/// The memory that a table takes besides its sections, for its classes and its rule caches.
pub const OVERHEAD_BYTES: u64 = 224 << 10;
/// An address this near after the entry point counts as outermost. The `_start` of the loader and that of musl have no
/// unwind entry, and make their calls within this distance.
const START_CODE_BYTES: u64 = 96;

enum Framehop {
    X86_64(UnwinderX86_64<Bytes>, [CacheX86_64; RULE_CACHES]),
    Arm64(UnwinderAarch64<Bytes>, [CacheAarch64; RULE_CACHES]),
}

pub struct Table {
    pub layout: Layout,
    processor: Processor,
    /// The lowest address of the binary's segments. framehop can reach only 4 GiB from it.
    start_address: u64,
    rules: Rules,
    /// framehop's unwinder, if the binary has an `.eh_frame`.
    framehop: Option<Framehop>,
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
        let framehop = eh_frame.as_ref().map(|eh_frame| {
            let module = eh_frame.to_module(start_address);
            match processor {
                Processor::X86_64 => Framehop::X86_64(with(module), Default::default()),
                Processor::Arm64 => Framehop::Arm64(with(module), Default::default()),
            }
        });
        let rules = Rules { eh_frame, debug_frame: None };
        Self { layout, processor, start_address, rules, framehop, classes: FxHashMap::default() }
    }

    pub fn add_debug_frame(&mut self, debug_frame: DebugFrame) {
        self.rules.debug_frame = Some(debug_frame);
        self.classes.clear();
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
        let (processor, mut context) = (self.processor, UnwindContext::new());
        let row = self.rules.row_at(&mut context, address);
        let entry = row.as_ref().ok().map(|row| &row.entry);
        let is_trampoline = entry.is_some_and(|entry| entry.is_signal_trampoline());
        let is_ordinary = entry.is_some() && !is_trampoline;
        let is_last_byte = entry.is_some_and(|entry| !entry.contains(address.wrapping_add(1)));
        // musl, some runtimes and arm64's vdso have no unwind entries for a signal's return or a task's start, so those
        // places are recognised by their instructions.
        let code =
            (!is_ordinary || is_last_byte).then(|| self.code_around(address, open)).flatten();
        match code.filter(|_| !is_ordinary) {
            Some(code) if processor.is_signal_return(&code) => return Class::SignalReturn,
            Some(code) if native_code().any(|of| (of.is_task_start)(processor, &code)) => {
                return Class::Outermost;
            }
            _ => {}
        }
        let entry_address = self.layout.entry_address;
        let class = match row {
            Ok(row) => {
                let eh_frame = self.rules.eh_frame.as_ref();
                Class::of(
                    row.rules,
                    processor,
                    eh_frame.is_some_and(|it| it.is_for_framehop(address)),
                )
            }
            Err(gimli::Error::NoUnwindInfoForAddress) => {
                match entry_address != 0 && address.wrapping_sub(entry_address) < START_CODE_BYTES {
                    true => Class::NearEntry,
                    false => Class::Undescribed,
                }
            }
            Err(_) => Class::Damaged,
        };
        match (class, code) {
            (Class::Outermost | Class::NearEntry | Class::Damaged, _) | (_, None) => class,
            // The return of a signal's handler is written by hand too.
            (_, Some(code)) if is_trampoline || processor.is_signal_return(&code) => class,
            (_, Some(code)) if processor.may_end_call(&code) => class,
            _ => Class::NoCall { is_described: class != Class::Undescribed },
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
        let (Some(at), Some(framehop), 8..) = (at, &mut self.framehop, sp) else {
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
            Ok(None) => Ok(self.step_unusually(address, frame, &Default::default())?.0),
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
        let mut context = UnwindContext::new();
        let row = self.rules.row_at(&mut context, address).ok()?.rules;
        let [_, fp, return_address] = self.processor.dwarf_numbers();
        let RegisterRule::Offset(fp_at @ ..=-16) = row.register(fp)? else { return None };
        (row.register(return_address)? == RegisterRule::Offset(fp_at + 8))
            .then_some(fp_at.unsigned_abs())
    }

    /// Returns the caller's registers without framehop, as an address of [`Class::Unusual`] requires. `others` is what
    /// is known of the frame's other registers.
    pub fn step_unusually(
        &self,
        address: u64,
        frame: &Frame,
        others: &OtherRegisters,
    ) -> Result<(Registers, OtherRegisters), StepError> {
        frame.caller(&self.rules.row_at(&mut UnwindContext::new(), address)?, others)
    }
}
