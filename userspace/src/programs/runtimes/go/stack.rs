//! Walks the stack of a goroutine that is on no thread.
//!
//! Go keeps frame pointers, and they give every frame but one: the caller of a function that was stopped without a frame of
//! its own. That happens in the check for preemption with which a function begins, and wherever a signal preempts a small
//! function. The table of functions has the size of the frame at each address, which shows both cases.

use std::ops::Range;

use super::function_table::{Field, Table};
use super::goroutine::Goroutine;
use super::landmarks::Landmarks;
use crate::programs::runtimes::memory::Memory;
use crate::programs::unwind::registers::{Processor, Registers, Stack};

/// Most goroutines leave their threads in one of these, which have frames.
const YIELDS: [&str; 2] = ["runtime.gopark", "runtime.asyncPreempt2"];
/// A signal's handler makes it look as if the interrupted instruction had called this function.
const PREEMPT: &str = "runtime.asyncPreempt";
/// Every goroutine's first function returns to this one.
const EXIT: &str = "runtime.goexit";

pub const LANDMARKS: [&str; 4] = [YIELDS[0], YIELDS[1], PREEMPT, EXIT];

const FRAMES_LIMIT: usize = 128;
/// How much of a stack is read at once. Most stacks are shorter.
const PIECE_BYTES: u64 = 16 << 10;

pub struct Walker<'a> {
    /// The process's memory, by its own addresses.
    pub memory: &'a dyn Memory,
    /// The same memory, by the linker's addresses.
    pub binary: &'a dyn Memory,
    pub bias: u64,
    pub processor: Processor,
    /// Whether the runtime leaves the saved frame pointers as they are when it moves a stack.
    pub has_stale_pointers: bool,
    pub table: &'a Table,
    pub landmarks: &'a Landmarks,
}

impl Walker<'_> {
    /// Returns the goroutine's return addresses, innermost first, and whether they reach its entry point.
    pub fn walk(&self, goroutine: &Goroutine) -> Option<(Vec<u64>, bool)> {
        let (bounds, mut frame) = (&goroutine.stack, goroutine.saved);
        bounds.contains(&frame.sp).then_some(())?;
        let mut stack = Pieces { memory: self.memory, bounds, start: 0, bytes: Vec::new() };
        let mut frames = vec![frame.ip];
        let mut may_lack_frame = !YIELDS.iter().any(|function| self.is_in(function, frame.ip));
        while frames.len() < FRAMES_LIMIT && !self.is_in(EXIT, frame.ip) {
            let is_preemption = self.is_in(PREEMPT, frame.ip);
            let needs_size = may_lack_frame
                || self.has_stale_pointers
                || (is_preemption && self.processor == Processor::Arm64);
            let caller = if needs_size {
                self.step_by_size(frame, &mut stack)
            } else {
                self.step_by_pointer(frame, &mut stack)
            };
            let Some(caller) = caller else { break };
            // Readers look a return address up one byte earlier, but an interrupted instruction has yet to run.
            frames.push(caller.ip.wrapping_add(is_preemption.into()));
            (frame, may_lack_frame) = (caller, is_preemption);
        }
        Some((frames, self.is_in(EXIT, frame.ip)))
    }

    pub fn is_in(&self, function: &str, return_address: u64) -> bool {
        self.landmarks.has_return(function, return_address.wrapping_sub(self.bias))
    }

    /// Returns how far the function at `ip` has moved the stack pointer by then.
    fn frame_bytes(&self, ip: u64) -> Option<u64> {
        let address = ip.wrapping_sub(self.bias);
        let entry = self.table.entry_at(self.binary, address)?;
        let sizes = entry.field(self.binary, Field::FrameSizes)?;
        self.table.value_at(self.binary, &entry, sizes, address)?.try_into().ok()
    }

    fn step_by_pointer(
        &self,
        Registers { sp, fp, .. }: Registers,
        stack: &mut Pieces,
    ) -> Option<Registers> {
        (fp.checked_add(8)? >= sp).then_some(())?;
        let caller = self.processor.step_by_frame_pointer(fp, stack.at(fp)?)?;
        Some(match self.processor {
            Processor::X86_64 => caller,
            // Go saves the frame pointer in the word below the frame.
            Processor::Arm64 => {
                Registers { sp: caller.fp.checked_add(8)?.max(caller.sp), ..caller }
            }
        })
    }

    fn step_by_size(
        &self,
        Registers { ip, sp, fp, lr }: Registers,
        stack: &mut Pieces,
    ) -> Option<Registers> {
        let end = sp.checked_add(self.frame_bytes(ip)?)?;
        if self.processor == Processor::X86_64 {
            let fp = if fp.checked_add(8) == Some(end) { stack.word_at(fp)? } else { fp };
            return Some(Registers::of_caller(stack.word_at(end)?, end.checked_add(8)?, fp));
        }
        let return_address = if end == sp { lr } else { stack.word_at(sp)? };
        // The signal's handler has pushed two words, of which the first is the link register.
        let (lr, sp) = if self.is_in(PREEMPT, ip) {
            (stack.word_at(end)?, end.checked_add(16)?)
        } else {
            (0, end)
        };
        (return_address != 0).then_some(Registers {
            ip: return_address,
            sp,
            fp: sp.checked_sub(8)?,
            lr,
        })
    }
}

/// A goroutine's stack, of which one piece at a time has been read.
struct Pieces<'a> {
    memory: &'a dyn Memory,
    bounds: &'a Range<u64>,
    start: u64,
    bytes: Vec<u8>,
}

impl Pieces<'_> {
    /// Returns a piece that has the two words at `address`, as far as the stack has them.
    fn at(&mut self, address: u64) -> Option<Stack<'_>> {
        self.bounds.contains(&address).then_some(())?;
        if address < self.start
            || (address - self.start).saturating_add(16) > self.bytes.len() as u64
        {
            let bytes = (self.bounds.end - address).min(PIECE_BYTES);
            (self.start, self.bytes) = (address, self.memory.bytes(address, bytes as usize)?);
        }
        Some(Stack { start: self.start, bytes: &self.bytes })
    }

    fn word_at(&mut self, address: u64) -> Option<u64> {
        self.at(address)?.word_at(address)
    }
}
