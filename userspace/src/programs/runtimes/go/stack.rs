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

const PARK: &str = "runtime.gopark";
/// A signal's handler makes it look as if the interrupted instruction had called this function.
const PREEMPT: &str = "runtime.asyncPreempt";
/// Every goroutine's first function returns to this one.
const EXIT: &str = "runtime.goexit";

pub const LANDMARKS: [&str; 3] = [PARK, PREEMPT, EXIT];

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
    pub table: &'a Table,
    pub landmarks: &'a Landmarks,
}

impl Walker<'_> {
    /// Returns the goroutine's return addresses, innermost first, and whether they reach its entry point.
    pub fn walk(&self, goroutine: &Goroutine) -> Option<(Vec<u64>, bool)> {
        let mut stack =
            Pieces { memory: self.memory, bounds: &goroutine.stack, start: 0, bytes: Vec::new() };
        let Registers { ip, sp, mut fp, lr } = goroutine.saved;
        goroutine.stack.contains(&sp).then_some(())?;
        let mut frames = vec![ip];
        if !self.is_in(PARK, ip) {
            frames.extend(self.hidden_caller(Registers { ip, sp, fp, lr }, &mut stack));
        }
        while frames.len() < FRAMES_LIMIT
            && let Some(caller) =
                stack.at(fp).and_then(|it| self.processor.step_by_frame_pointer(fp, it))
        {
            match frames.last().copied().filter(|&last| self.is_in(PREEMPT, last)) {
                Some(last) => {
                    // Readers look a return address up one byte earlier, but this instruction has yet to run.
                    frames.push(caller.ip.checked_add(1)?);
                    let interrupted = self.interrupted(last, caller, &mut stack);
                    frames.extend(interrupted.and_then(|it| self.hidden_caller(it, &mut stack)));
                }
                None => frames.push(caller.ip),
            }
            if caller.fp <= fp || self.is_in(EXIT, caller.ip) {
                break;
            }
            fp = caller.fp;
        }
        let is_whole = frames.last().is_some_and(|&last| self.is_in(EXIT, last));
        Some((frames, is_whole))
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

    /// Returns the registers of the code that a signal preempted. `caller` is what the frame pointer gave for it, and
    /// `preempt_ip` is the address in [`PREEMPT`].
    fn interrupted(
        &self,
        preempt_ip: u64,
        caller: Registers,
        stack: &mut Pieces,
    ) -> Option<Registers> {
        if self.processor == Processor::X86_64 {
            return Some(caller);
        }
        // The frame pointer lay one word below the frame, and the handler put two above it, the first for the link register.
        let pushed = (caller.sp - 8).checked_add(self.frame_bytes(preempt_ip)?)?;
        Some(Registers { sp: pushed.checked_add(16)?, lr: stack.word_at(pushed)?, ..caller })
    }

    /// Returns the return address of a stopped function, if the frame pointer is still its caller's.
    fn hidden_caller(&self, stopped: Registers, stack: &mut Pieces) -> Option<u64> {
        let place = match (self.processor, self.frame_bytes(stopped.ip)?) {
            (Processor::X86_64, frame_bytes) => stopped.sp.checked_add(frame_bytes)?,
            (Processor::Arm64, 0) => return Some(stopped.lr),
            (Processor::Arm64, _) => stopped.sp,
        };
        (stopped.fp.wrapping_add(8) != place).then(|| stack.word_at(place))?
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
