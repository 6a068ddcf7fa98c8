//! Has a runtime step through the code that it has generated, and puts its functions in place of that code's addresses.

use crate::events::Mapping;
use crate::programs::runtimes::code::ProgramCode;
use crate::programs::runtimes::function::Call;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::{Caller, FrameReader};
use crate::programs::unwind::expression::Frame;
use crate::programs::unwind::{Guide, Outcome};

/// The most functions that one chain gets, with those that were inlined.
const CALLS_LIMIT: usize = 1024;

pub struct GeneratedFrames<'a> {
    reader: &'a mut dyn FrameReader,
    memory: &'a dyn Memory,
    code: &'a mut ProgramCode,
    calls: Vec<Call>,
    /// For each frame, how many calls it and the frames before it have.
    ends: Vec<usize>,
}

impl<'a> GeneratedFrames<'a> {
    pub fn new(
        reader: &'a mut dyn FrameReader,
        memory: &'a dyn Memory,
        code: &'a mut ProgramCode,
    ) -> Self {
        Self { reader, memory, code, calls: Vec::new(), ends: Vec::new() }
    }

    pub fn has_frames(&self) -> bool {
        !self.calls.is_empty()
    }
}

impl Guide for GeneratedFrames<'_> {
    fn step(&mut self, frame: &Frame, code: &Mapping) -> Caller {
        let caller = self.reader.read(frame, code, self.memory, &mut self.calls);
        self.calls.truncate(CALLS_LIMIT);
        self.ends.push(self.calls.len());
        caller
    }

    fn complete(&mut self, chain: &mut Vec<u64>, first: usize, outcome: Outcome) -> Outcome {
        let mut done = 0;
        for (place, address) in chain.split_off(first).into_iter().enumerate() {
            let end = self.ends.get(place).copied().unwrap_or(done);
            match &self.calls[std::mem::replace(&mut done, end)..end] {
                [] => chain.push(address),
                calls => chain.extend(calls.iter().map(|call| self.code.address_of(call))),
            }
        }
        outcome
    }
}
