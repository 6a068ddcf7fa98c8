//! Walks one stack, from the innermost frame to the thread's entry point.

use super::class::Class;
use super::expression::{Frame, StepError};
use super::kernel_chain;
use super::outcome::{FRAMES_LIMIT, Outcome};
use super::recovery::Recovery;
use super::registers::{Processor, Registers, Stack};
use super::table_cache::{FindCode, Lookup, TableCache};
use crate::events::Mapping;
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::user_stack::UserStack;

/// A frame pointer that is further than this from the stack pointer is taken for data.
const FRAME_BYTES_LIMIT: u64 = 8 << 20;

/// Takes part in the walk of a stack whose process has a language's runtime.
pub trait Guide {
    /// Is shown each frame that has registers, from the innermost, with the mapping of its code. Returns the caller's
    /// registers, or `None` to leave the step to the usual rules.
    fn step(&mut self, frame: &Frame, code: &Mapping) -> Option<Result<Registers, StepError>>;

    /// Adds the program's own functions to the user frames, which begin at `first` in `chain`. Returns the outcome for
    /// the chain as it then is.
    fn complete(&mut self, chain: &mut Vec<u64>, first: usize, outcome: Outcome) -> Outcome;
}

/// How a step finds the caller.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Means {
    Table,
    Guide,
    SignalFrame,
    /// The code has no rules, and appears to have made no frame.
    Leaf,
    FramePointer,
    /// The frame pointer leads to the caller, and the table says where the frame ends.
    FrameRecord,
}

pub struct Walk<'a> {
    tables: &'a mut TableCache,
    find_code: FindCode<'a>,
    guide: Option<&'a mut dyn Guide>,
    sample: &'a Sample<'a>,
    frame: Frame<'a>,
    recovery: Recovery<'a>,
    /// The means of the step that is being taken, or else of the last one.
    means: Means,
    /// Whether the last step followed a frame pointer.
    came_by_frame_pointer: bool,
    /// Whether the last step followed a frame pointer within one mapping, whose code therefore keeps frame pointers.
    has_followed_own_frame_pointer: bool,
    /// Whether the last step surely read a return address, whatever it found there.
    is_return_sure: bool,
    /// Whether the walk needed a table that the cache had no room for.
    lacked_room: bool,
}

impl<'a> Walk<'a> {
    pub fn new(
        tables: &'a mut TableCache,
        find_code: FindCode<'a>,
        guide: Option<&'a mut dyn Guide>,
        sample: &'a Sample<'a>,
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
            sample,
            frame,
            recovery: Recovery::starting_at(frame, 0, None),
            means: Means::Table,
            came_by_frame_pointer: false,
            has_followed_own_frame_pointer: false,
            is_return_sure: false,
            lacked_room: false,
        }
    }

    /// Appends the frames to `chain`.
    pub fn run(mut self, chain: &mut Vec<u64>) -> Outcome {
        let (sampled, first) = (self.frame.registers, chain.len());
        let outcome = loop {
            chain.push(self.frame.registers.ip);
            match self.step(&mut chain[first..]) {
                Ok(()) if chain.len() - first < FRAMES_LIMIT => {}
                Ok(()) => break Outcome::TooDeep,
                Err(outcome) => break outcome,
            }
        };
        if matches!(outcome, Outcome::OutOfStack | Outcome::NoTable)
            && self.go_on_with_kernels(sampled, outcome, chain, first + FRAMES_LIMIT) == Some(true)
        {
            return Outcome::Whole;
        }
        if outcome != Outcome::Whole && self.lacked_room { Outcome::NoRoom } else { outcome }
    }

    /// Appends the kernel's further frames, up to the length `end`, if they fit on. Returns whether the chain is then whole.
    fn go_on_with_kernels(
        &mut self,
        sampled: Registers,
        outcome: Outcome,
        chain: &mut Vec<u64>,
        end: usize,
    ) -> Option<bool> {
        let Frame { processor, registers, .. } = self.frame;
        let (met_ip, frames) = kernel_chain::frames_from(self.sample, sampled, self.frame)?;
        let class = self.class_at(self.frame.code_address())?;
        // They fit if this frame's caller is found by the frame pointer, or if the kernel too has come to this frame.
        let fits = (self.means != Means::Guide && class.keeps_frame_pointer(processor))
            || (met_ip == registers.ip
                && (outcome == Outcome::OutOfStack || self.came_by_frame_pointer));
        let frames = frames.take(end - chain.len());
        let class_of_caller = |address| self.class_of_caller(address);
        fits.then(|| kernel_chain::append(chain, frames, (processor, class), class_of_caller))
    }

    /// Returns the class of the call before `return_address`, or `None` if that address is not in code.
    fn class_of_caller(&mut self, return_address: u64) -> Option<Class> {
        self.class_at(return_address.checked_sub(1)?)
    }

    fn class_at(&mut self, address: u64) -> Option<Class> {
        Some(match self.tables.look_up((self.find_code)(address)?, address) {
            Lookup::Found(.., class) => class,
            Lookup::NoTable => Class::Undescribed,
            Lookup::NoRoom => Class::Damaged,
        })
    }

    /// Moves from the last frame of `chain` to its caller. If there is none to move to, the error is the walk's outcome.
    #[inline]
    fn step(&mut self, chain: &mut [u64]) -> Result<(), Outcome> {
        let mapping = (self.find_code)(self.frame.code_address()).ok_or(Outcome::NoTable)?;
        let caller = self.caller(mapping, chain)?;
        let (left, means) = (self.frame, self.means);
        // Hand-written code often has rules that leave out what it pushes. Such code calls nothing, as a rule, and seems to
        // have no frame.
        self.is_return_sure = means == Means::Table
            && (!left.is_interrupted || caller.sp.wrapping_sub(left.registers.sp) > 8);
        let Some((caller, callers_code)) = self.in_code(caller, means == Means::SignalFrame) else {
            // Some fibers begin with zeros for both.
            let ip = left.processor.without_signature(caller.ip).next();
            let is_start = self.is_return_sure && (ip, caller.fp) == (Some(0), 0);
            return Err(if is_start { Outcome::Whole } else { Outcome::NoTable });
        };
        self.came_by_frame_pointer = means == Means::FramePointer;
        self.has_followed_own_frame_pointer =
            self.came_by_frame_pointer && std::ptr::eq(mapping, callers_code);
        self.frame.move_to(caller, means == Means::SignalFrame);
        let others = match means {
            Means::Table => return Ok(()),
            Means::Leaf => Some(Box::new(left.sampled_registers())),
            Means::SignalFrame => {
                Some(Box::new(left.processor.others_in_signal_frame(left.registers.sp, left.stack)))
            }
            Means::Guide | Means::FramePointer | Means::FrameRecord => None,
        };
        self.recovery = Recovery::starting_at(self.frame, chain.len(), others);
        Ok(())
    }

    /// Returns the registers of the caller of the last frame of `chain`, whose code is in `mapping`, and notes the means.
    #[inline]
    fn caller(&mut self, mapping: &Mapping, chain: &mut [u64]) -> Result<Registers, Outcome> {
        let Frame { processor, registers, stack, .. } = self.frame;
        if let Some(stepped) = self.guide.as_mut().and_then(|it| it.step(&self.frame, mapping)) {
            self.means = Means::Guide;
            return Ok(stepped?);
        }
        let (table, address, class) = match self.tables.look_up(mapping, self.frame.code_address())
        {
            Lookup::Found(table, address, class) => (table, address, class),
            lookup => {
                self.lacked_room |= matches!(lookup, Lookup::NoRoom);
                return self.caller_without_rules(false);
            }
        };
        if let (Class::NoCall { .. }, true, [.., last]) = (class, self.is_return_sure, &mut *chain)
        {
            *last = kernel_chain::inside_fiber_entry(*last);
            return Err(Outcome::Whole);
        }
        self.means = Means::Table;
        // On arm64 a frame pointer does not tell where its frame ends.
        let is_sp_known = !self.came_by_frame_pointer || processor == Processor::X86_64;
        match class.of_code() {
            Class::Outermost => Err(Outcome::Whole),
            Class::Damaged => Err(Outcome::NoTable),
            Class::Usual { .. } if is_sp_known => Ok(table.step(address, &self.frame)?),
            Class::Offsets(offsets) if is_sp_known => Ok(self.frame.caller_at(offsets)?),
            Class::Unusual if is_sp_known => {
                match table.step_unusually(address, &self.frame, &Default::default()) {
                    Err(StepError::BadRule) => self.caller_by_other_registers(mapping, chain),
                    stepped => Ok(stepped?.0),
                }
            }
            Class::SignalReturn if is_sp_known => {
                self.means = Means::SignalFrame;
                processor.step_out_of_signal(registers.sp, stack).ok_or(Outcome::OutOfStack)
            }
            Class::Usual { .. } | Class::Offsets(_) | Class::Unusual => {
                self.means = Means::FrameRecord;
                let bytes = table.bytes_from_frame_record(address).ok_or(Outcome::NoTable)?;
                let sp = registers.fp.wrapping_add(bytes);
                Ok(Registers { sp, ..self.caller_by_frame_pointer()? })
            }
            _ => self.caller_without_rules(true),
        }
    }

    #[cold]
    fn caller_by_other_registers(
        &mut self,
        mapping: &Mapping,
        chain: &[u64],
    ) -> Result<Registers, Outcome> {
        let others = self.recovery.catch_up(chain, self.tables, self.find_code);
        match (others, self.tables.look_up(mapping, self.frame.code_address())) {
            (Some(others), Lookup::Found(table, address, _)) => {
                Ok(table.step_unusually(address, &self.frame, others)?.0)
            }
            _ => Err(Outcome::NoTable),
        }
    }

    fn caller_without_rules(&mut self, is_in_binary: bool) -> Result<Registers, Outcome> {
        let from_leaf = self.caller_of_leaf(is_in_binary);
        self.means = if from_leaf.is_some() { Means::Leaf } else { Means::FramePointer };
        from_leaf.map_or_else(|| self.caller_by_frame_pointer(), Ok)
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
        let has_table =
            matches!(self.class_of_caller(caller.ip)?, Class::Usual { .. } | Class::Offsets(_));
        // The kernel has followed the sample's frame pointer, even if it leads out of the copy.
        let by_kernel = || {
            let ip = self.frame.sampled.and(kernel_chain::user_frames(self.sample).nth(1))?;
            Some(Registers { ip, ..registers }).filter(|_| stack.word_at(registers.fp).is_none())
        };
        let by_frame_pointer = self.caller_by_frame_pointer().ok().or_else(by_kernel);
        let by_frame_pointer = by_frame_pointer.and_then(|caller| self.in_code(caller, false));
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
