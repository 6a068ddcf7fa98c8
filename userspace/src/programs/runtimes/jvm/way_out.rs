//! Finds the caller of code whose frame may be unfinished.
//!
//! HotSpot records a frame's size only for the points where it can stop a thread. A sample also lands in prologues,
//! epilogues, the collectors' barriers and hand-written stubs. So the code is followed from there until it returns, or
//! comes to where its frame is complete, and what it does to the stack is kept. That is then replayed on each sample.

use std::ops::Range;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::instructions::{Effect, Flow, Instruction, Register};
use crate::programs::runtimes::memory::Memory;
use crate::programs::unwind::expression::{Frame, StepError};
use crate::programs::unwind::registers::{Processor, Registers, Stack};

const EFFECTS_LIMIT: usize = 64;
/// The most instructions that are followed in search of the loop around an address.
const LOOP_INSTRUCTIONS_LIMIT: usize = 512;

/// The code of one blob.
pub struct Code<'a> {
    pub processor: Processor,
    pub memory: &'a dyn Memory,
    pub addresses: Range<u64>,
    /// Returns whether the compiler describes the frame at an address.
    pub is_point: &'a dyn Fn(u64) -> bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Returns,
    /// The code jumps to other code, which usually returns in its place.
    JumpsAway,
    /// The code goes on, with its frame complete.
    Stays,
}

#[derive(Debug, PartialEq, Eq)]
pub struct WayOut {
    effects: Box<[Effect]>,
    pub end: End,
}

impl Code<'_> {
    fn instruction_at(&self, address: u64) -> Option<Instruction> {
        Instruction::read(self.processor, self.memory, address)
    }

    /// Follows the code from `start`, until `quiet_limit` instructions in a row have left the frame alone. It passes each
    /// branch, and takes it only if the other way leads in a circle or to a dead end.
    pub fn way_out(&self, start: u64, quiet_limit: usize) -> Option<WayOut> {
        let (mut effects, mut untried, mut seen) = (Vec::new(), Vec::new(), FxHashSet::default());
        let (mut address, mut quiet, mut effects_met) = (start, 0, 0);
        let end = loop {
            if !self.addresses.contains(&address) {
                break End::JumpsAway;
            }
            let instruction = self.instruction_at(address)?;
            quiet = if instruction.effects.is_empty() { quiet + 1 } else { 0 };
            effects_met += instruction.effects.len();
            if quiet > quiet_limit || effects_met > EFFECTS_LIMIT {
                break End::Stays;
            }
            let flow = if seen.insert(address) { instruction.flow } else { Flow::Stop };
            address = match flow {
                Flow::Return => break End::Returns,
                Flow::IndirectJump => {
                    // The code that passes on an exception pops its return address, and jumps to the caller's handler.
                    effects.pop_if(|effect| *effect == Effect::Pop);
                    break End::JumpsAway;
                }
                Flow::Call if (self.is_point)(instruction.next) => break End::Stays,
                Flow::Jump(target) => target,
                Flow::Next | Flow::Touch | Flow::Call => {
                    effects.extend(instruction.effects);
                    instruction.next
                }
                Flow::Branch(target) => {
                    untried.push((target, effects.len()));
                    instruction.next
                }
                Flow::Stop => {
                    let Some((target, effects_before)) = untried.pop() else { break End::Stays };
                    effects.truncate(effects_before);
                    target
                }
            };
        };
        Some(WayOut { effects: effects.into(), end })
    }

    /// Returns the safepoint poll of a loop that has `address` in it and makes no call.
    pub fn poll_of_loop(&self, address: u64) -> Option<u64> {
        let mut polls = self.reached_from(address).into_iter().filter(|&it| self.is_poll(it));
        polls.find(|&poll| self.reached_from(poll).contains(&address))
    }

    fn is_poll(&self, address: u64) -> bool {
        (self.is_point)(address)
            && self.instruction_at(address).is_some_and(|it| it.flow == Flow::Touch)
    }

    /// Returns the instructions that can run after `start`, as far as the next call or poll, the nearest first.
    fn reached_from(&self, start: u64) -> Vec<u64> {
        let (mut reached, mut seen) = (vec![start], FxHashSet::default());
        for index in 0..LOOP_INSTRUCTIONS_LIMIT {
            let Some(&address) = reached.get(index) else { break };
            if !self.addresses.contains(&address) || (index > 0 && self.is_poll(address)) {
                continue;
            }
            let Some(Instruction { flow, next, .. }) = self.instruction_at(address) else { break };
            let successors = match flow {
                Flow::Next | Flow::Touch => [Some(next), None],
                Flow::Branch(target) => [Some(next), Some(target)],
                Flow::Jump(target) => [Some(target), None],
                _ => [None; 2],
            };
            reached.extend(successors.into_iter().flatten().filter(|&it| seen.insert(it)));
        }
        reached.split_off(1)
    }
}

type Value = Result<u64, StepError>;

/// The registers and the stack, as the replay has changed them.
struct Machine<'a> {
    registers: [Value; 3],
    stack: Stack<'a>,
    stores: SmallVec<[(u64, Value); 4]>,
}

impl Machine<'_> {
    fn sum(&self, register: Register, offset: i32) -> Value {
        self.registers[register as usize].map(|value| value.wrapping_add_signed(offset.into()))
    }

    fn word_at(&self, address: Value) -> Value {
        let address = address?;
        let stored = self.stores.iter().rfind(|&&(place, _)| place == address);
        stored.map_or_else(|| word_at(self.stack, address), |&(_, value)| value)
    }

    fn apply(&mut self, effect: Effect) {
        let (register, value) = match effect {
            Effect::Set(to, from, offset) => (to, self.sum(from, offset)),
            Effect::Load(to, from, offset) => (to, self.word_at(self.sum(from, offset))),
            Effect::Align(mask) => {
                (Register::Sp, self.sum(Register::Sp, 0).map(|sp| sp & i64::from(mask) as u64))
            }
            Effect::Pop => (Register::Sp, self.sum(Register::Sp, 8)),
            Effect::LoseSp => (Register::Sp, Err(StepError::BadRule)),
            Effect::Store(from, offset) => {
                let store = self.sum(Register::Sp, offset).map(|place| (place, self.sum(from, 0)));
                return self.stores.extend(store);
            }
        };
        self.registers[register as usize] = value;
    }

    /// Returns the caller of a complete frame of `frame_bytes`, or if that is zero, of one that has a frame pointer. Either
    /// ends in the caller's frame pointer and the return address.
    fn caller_of_frame(&self, frame_bytes: u64) -> Result<Registers, StepError> {
        let sp = match frame_bytes {
            0 => self.sum(Register::Fp, 16)?,
            _ => self.sum(Register::Sp, 0)?.wrapping_add(frame_bytes),
        };
        let [return_address, fp] = [8, 16].map(|below| self.word_at(Ok(sp.wrapping_sub(below))));
        Ok(Registers::of_caller(return_address?, sp, fp?))
    }
}

impl WayOut {
    /// Returns the way out of code that has its frame as `end` says already.
    pub fn direct(end: End) -> Self {
        Self { effects: Box::default(), end }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&*self.effects)
    }

    /// `frame_bytes` is the size of the code's frame once it is complete, or zero if it then has a frame pointer.
    pub fn caller(&self, frame: &Frame, frame_bytes: u64) -> Result<Registers, StepError> {
        let Registers { sp, fp, lr, .. } = frame.registers;
        let mut machine = Machine {
            registers: [sp, fp, lr].map(Ok),
            stack: frame.stack,
            stores: SmallVec::new(),
        };
        self.effects.iter().for_each(|&effect| machine.apply(effect));
        let [sp, fp, lr] = machine.registers;
        match (self.end, frame.processor) {
            (End::Stays, _) => machine.caller_of_frame(frame_bytes),
            (_, Processor::X86_64) => {
                Ok(Registers::of_caller(machine.word_at(sp)?, sp?.wrapping_add(8), fp?))
            }
            (_, Processor::Arm64) => Ok(Registers::of_caller(lr?, sp?, fp?)),
        }
    }
}

/// Reads a word of the stack. An address that is far beyond the copy is taken for a mistake.
pub fn word_at(stack: Stack, address: u64) -> Value {
    const BEYOND_BYTES_LIMIT: u64 = 64 << 10;
    let is_near = address.wrapping_sub(stack.start) < stack.bytes.len() as u64 + BEYOND_BYTES_LIMIT;
    stack.word_at(address).ok_or(if is_near { StepError::OutOfStack } else { StepError::BadRule })
}
