//! Reads the words of one frame, and says how far its closure can be believed.

use std::time::Instant;

use super::heap::{Heap, Object, small_integer};
use super::known::Occasion;
use crate::programs::unwind::expression::Frame;

/// How far below the frame pointer a frame has each of its words.
pub mod slot {
    /// A frame that is not a function's has a number for its type here.
    pub const CONTEXT: u16 = 8;
    pub const CLOSURE: u16 = 16;
    pub const BYTECODE: u16 = 32;
    pub const BYTECODE_OFFSET: u16 = 40;
}

/// A frame of V8's, and the heap that it points into.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub frame: &'a Frame<'a>,
    /// Whether the frame pointer is the frame's own.
    pub has_frame: bool,
    /// The bytecode and the offset in it, if the sample interrupted a handler that this frame called.
    pub handler_registers: Option<[u64; 2]>,
    pub heap: Heap<'a>,
    pub now: Instant,
}

impl<'a> Visit<'a> {
    pub fn word(self, slot: u16) -> Option<u64> {
        let address = self.frame.registers.fp.checked_sub(slot.into())?;
        (self.has_frame && address >= self.frame.registers.sp).then_some(())?;
        self.frame.stack.word_at(address)
    }

    pub fn object(self, slot: u16) -> Option<Object> {
        Object::from_word(self.word(slot)?)
    }

    pub fn occasion(self) -> Occasion<'a> {
        Occasion { memory: self.heap.memory, now: self.now, closure: self.word(slot::CLOSURE) }
    }

    /// Returns the offset that an interpreted frame has reached in its bytecode, if the frame has called a handler.
    pub fn interpreted_offset(self) -> Option<u32> {
        let saved = small_integer(self.word(slot::BYTECODE_OFFSET)?);
        let saved = saved.filter(|_| !self.frame.is_interrupted)?;
        // The interpreter counts from the tagged pointer, and is one short of the first bytecode at the function's entry.
        let from_pointer = match self.handler_registers {
            Some([bytecode, offset]) if self.word(slot::BYTECODE) == Some(bytecode) => {
                offset as u32
            }
            _ => saved,
        };
        let plus_one =
            from_pointer.checked_add(2)?.checked_sub(self.heap.layout.bytecode_start.into())?;
        Some(plus_one.saturating_sub(1))
    }

    /// Returns what is now where the frame's closure had its `SharedFunctionInfo`. A closure that has been moved leaves
    /// that behind until its place is reused.
    pub fn shared(self) -> Option<Object> {
        self.heap.field(self.object(slot::CLOSURE)?, self.heap.layout.closure_shared)
    }

    pub fn old_closure(self) -> Option<Object> {
        let closure = self.object(slot::CLOSURE).filter(|&closure| self.heap.is_old(closure))?;
        self.heap.layout.types.functions.contains(&self.heap.type_of(closure)?).then_some(closure)
    }

    /// Returns whether the frame's closure can be believed, and is of another function than `shared`.
    pub fn denies(self, shared: Object) -> bool {
        self.old_closure().is_some() && self.shared() != Some(shared)
    }
}
