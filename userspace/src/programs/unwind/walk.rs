//! Walks one stack, from the innermost frame to the thread's entry point.

use super::expression::{Frame, StepError};
use super::outcome::{FRAMES_LIMIT, Outcome};
use super::registers::{Processor, Registers, Stack};
use super::table::Class;
use super::table_cache::{Lookup, TableCache};
use crate::events::Mapping;
use crate::events::perf_data::user_stack::UserStack;

/// A frame pointer that is further than this from the stack pointer is taken for data.
const FRAME_BYTES_LIMIT: u64 = 8 << 20;

/// A callback that returns the process's mapping of code at an address.
pub type FindCode<'a> = &'a dyn Fn(u64) -> Option<&'a Mapping>;

/// Takes part in the walk of a stack whose process has a language's runtime.
pub trait Guide {
    /// Is shown each frame that has registers, from the innermost, with the mapping of its code. Returns the caller's
    /// registers, or `None` to leave the step to the usual rules.
    fn step(&mut self, frame: &Frame, code: &Mapping) -> Option<Result<Registers, StepError>>;

    /// Adds the program's own functions to the user frames, which begin at `first` in `chain`. Returns the outcome for
    /// the chain as it then is.
    fn complete(&mut self, chain: &mut Vec<u64>, first: usize, outcome: Outcome) -> Outcome;
}

pub struct Walk<'a> {
    tables: &'a mut TableCache,
    find_code: FindCode<'a>,
    guide: Option<&'a mut dyn Guide>,
    frame: Frame<'a>,
    /// Whether the last step followed a frame pointer.
    came_by_frame_pointer: bool,
    /// Whether the last step followed a frame pointer within one mapping, whose code therefore keeps frame pointers.
    has_followed_own_frame_pointer: bool,
    /// Whether the walk needed a table that the cache had no room for.
    lacked_room: bool,
}

impl<'a> Walk<'a> {
    pub fn new(
        tables: &'a mut TableCache,
        find_code: FindCode<'a>,
        guide: Option<&'a mut dyn Guide>,
        sampled: &'a UserStack<'a>,
        registers: Registers,
    ) -> Self {
        let stack = Stack { start: registers.sp, bytes: sampled.bytes.unwrap_or_default() };
        let (processor, sampled) = (tables.processor, Some(sampled));
        let frame = Frame { processor, registers, stack, is_interrupted: true, sampled };
        Self {
            tables,
            find_code,
            guide,
            frame,
            came_by_frame_pointer: false,
            has_followed_own_frame_pointer: false,
            lacked_room: false,
        }
    }

    /// Appends the frames to `chain`. `kernel_frames` are the user frames that the kernel found by
    /// frame pointers.
    pub fn run(
        mut self,
        mut kernel_frames: impl Iterator<Item = u64>,
        chain: &mut Vec<u64>,
    ) -> Outcome {
        let (first_fp, end) = (self.frame.registers.fp, chain.len() + FRAMES_LIMIT);
        let outcome = loop {
            chain.push(self.frame.registers.ip);
            match self.step() {
                Ok(()) if chain.len() < end => {}
                Ok(()) => break Outcome::TooDeep,
                Err(outcome) => break outcome,
            }
        };
        // A goroutine's frame pointers can lead to another stack, anywhere in memory.
        if (outcome == Outcome::OutOfStack
            || (outcome == Outcome::NoTable && self.came_by_frame_pointer))
            && let Some(passed) = self.frame_records_between(first_fp, self.frame.registers.fp)
            // The kernel's chain can continue ours only if it too has come to this frame.
            && kernel_frames.nth(passed) == Some(self.frame.registers.ip)
            && self.go_on_with(kernel_frames.take(end - chain.len()), chain)
        {
            return Outcome::Whole;
        }
        if outcome != Outcome::Whole && self.lacked_room { Outcome::NoRoom } else { outcome }
    }

    /// Appends the frames that the kernel found. Returns whether they reach the entry point with none missing. The
    /// kernel skips a frame where a function keeps no frame pointer, which any function with an unwind entry may do.
    fn go_on_with(
        &mut self,
        kernel_frames: impl Iterator<Item = u64>,
        chain: &mut Vec<u64>,
    ) -> bool {
        let mut is_complete =
            self.class_of_caller(self.frame.registers.ip) == Some(Class::Undescribed);
        for address in kernel_frames {
            let Some(class) = self.class_of_caller(address) else { break };
            chain.push(address);
            if class == Class::Outermost {
                return is_complete;
            }
            is_complete &= class == Class::Undescribed;
        }
        false
    }

    /// Returns the class of the call before `return_address`, or `None` if that address is not in code.
    fn class_of_caller(&mut self, return_address: u64) -> Option<Class> {
        let address = return_address.checked_sub(1)?;
        Some(match self.tables.look_up((self.find_code)(address)?, address) {
            Lookup::Found(.., class) => class,
            Lookup::NoTable => Class::Undescribed,
            Lookup::NoRoom => Class::Damaged,
        })
    }

    /// Returns how many steps along the saved frame pointers lead from `fp` to `last_fp`, or `None` if they miss it.
    fn frame_records_between(&self, fp: u64, last_fp: u64) -> Option<usize> {
        let next = |&fp: &u64| self.frame.stack.word_at(fp).filter(|&next| next > fp);
        std::iter::successors(Some(fp), next).position(|fp| fp == last_fp)
    }

    /// Moves to the caller's frame. If there is none to move to, the error is the walk's outcome.
    #[inline]
    fn step(&mut self) -> Result<(), Outcome> {
        let Frame { processor, registers, stack, is_interrupted, .. } = self.frame;
        // A return address may lie in the next function, so the byte before it is looked up.
        let address = registers.ip.wrapping_sub((!is_interrupted).into());
        let mapping = (self.find_code)(address).ok_or(Outcome::NoTable)?;
        let (mut is_signal, mut is_by_frame_pointer) = (false, false);
        // On arm64 a frame pointer does not tell where its frame ends.
        let is_sp_known = !self.came_by_frame_pointer || processor == Processor::X86_64;
        let guided = self.guide.as_mut().and_then(|guide| guide.step(&self.frame, mapping));
        let stepped = match self.tables.look_up(mapping, address) {
            _ if let Some(stepped) = guided => stepped,
            Lookup::Found(.., Class::Outermost) => return Err(Outcome::Whole),
            Lookup::Found(.., Class::Damaged) => return Err(Outcome::NoTable),
            Lookup::Found(table, address, Class::Usual) if is_sp_known => {
                table.step(address, &self.frame)
            }
            Lookup::Found(.., Class::Signed(offsets)) if is_sp_known => {
                self.frame.caller_at(offsets)
            }
            Lookup::Found(table, address, Class::Unusual) if is_sp_known => {
                table.step_unusually(address, &self.frame)
            }
            Lookup::Found(.., Class::SignalReturn) if is_sp_known => {
                is_signal = true;
                processor.step_out_of_signal(registers.sp, stack).ok_or(StepError::OutOfStack)
            }
            Lookup::Found(table, address, Class::Usual | Class::Signed(_) | Class::Unusual) => {
                let bytes = table.bytes_from_frame_record(address).ok_or(Outcome::NoTable)?;
                let sp = registers.fp.wrapping_add(bytes);
                Ok(Registers { sp, ..self.caller_by_frame_pointer()? })
            }
            lookup => {
                self.lacked_room |= matches!(lookup, Lookup::NoRoom);
                let is_in_binary = matches!(lookup, Lookup::Found(..));
                let from_leaf = self.caller_of_leaf(is_in_binary);
                is_by_frame_pointer = from_leaf.is_none();
                Ok(from_leaf.map_or_else(|| self.caller_by_frame_pointer(), Ok)?)
            }
        };
        let caller = stepped.map_err(|error| match error {
            StepError::OutOfStack => Outcome::OutOfStack,
            StepError::BadRule => Outcome::NoTable,
        })?;
        let (caller, callers_code) = self.in_code(caller, is_signal).ok_or(Outcome::NoTable)?;
        self.has_followed_own_frame_pointer =
            is_by_frame_pointer && std::ptr::eq(mapping, callers_code);
        self.came_by_frame_pointer = is_by_frame_pointer;
        (self.frame.registers, self.frame.is_interrupted, self.frame.sampled) =
            (caller, is_signal, None);
        Ok(())
    }

    /// Returns the caller, with any signature removed from its address, and the mapping of its code. Returns `None` if
    /// the address is not in code.
    #[inline]
    fn in_code(&self, caller: Registers, is_interrupted: bool) -> Option<(Registers, &'a Mapping)> {
        let mut addresses = self.frame.processor.without_signature(caller.ip);
        addresses.find_map(|ip| {
            Some((
                Registers { ip, ..caller },
                (self.find_code)(ip.wrapping_sub((!is_interrupted).into()))?,
            ))
        })
    }

    /// Returns the caller, if the interrupted code appears to have made no frame. Code without a table may have made
    /// none, but the place where its return address would then be may also hold a stale address. So the address is
    /// believed in only two cases: in a binary's assembly that returns to code with a table, and on x86-64 when the
    /// frame pointer leads nowhere.
    fn caller_of_leaf(&mut self, is_in_binary: bool) -> Option<Registers> {
        let Frame { processor, registers, stack, is_interrupted, .. } = self.frame;
        let (caller, _) = self.in_code(
            is_interrupted.then(|| processor.step_out_of_leaf(registers, stack))??,
            false,
        )?;
        let has_table = matches!(self.class_of_caller(caller.ip)?, Class::Usual | Class::Signed(_));
        let by_frame_pointer =
            self.caller_by_frame_pointer().ok().and_then(|caller| self.in_code(caller, false));
        // On arm64 the link register keeps the return address after a frame is made.
        let has_made_frame = by_frame_pointer.is_some_and(|(other, _)| other.ip == caller.ip);
        ((is_in_binary && has_table && !has_made_frame)
            || (processor == Processor::X86_64 && by_frame_pointer.is_none()))
        .then_some(caller)
    }

    fn caller_by_frame_pointer(&self) -> Result<Registers, Outcome> {
        let Frame { processor, registers: Registers { sp, fp, .. }, stack, .. } = self.frame;
        match fp {
            // The ABI marks the outermost frame with a zero. In code that keeps no frame pointer, a zero is just data.
            0 if self.has_followed_own_frame_pointer && !self.lacked_room => Err(Outcome::Whole),
            _ if fp % 8 != 0 || fp.wrapping_sub(sp) > FRAME_BYTES_LIMIT => Err(Outcome::NoTable),
            _ => processor.step_by_frame_pointer(fp, stack).ok_or(Outcome::OutOfStack),
        }
    }
}
