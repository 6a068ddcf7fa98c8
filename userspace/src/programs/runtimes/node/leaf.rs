//! Finds the caller of interrupted code that has made no frame, on x86-64.
//!
//! Many builtins never make a frame, and every function lacks one at its start and its end. The frame pointer is then the
//! caller's, and following it would skip the caller. No table says where that is so, and the word at the stack pointer may
//! be a stale return address. But the instructions that come next show it: code without a frame goes on to make one, to
//! return or to jump elsewhere, and code with a frame goes on to call something or to take the frame down.

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use smallvec::{SmallVec, smallvec};

use crate::programs::runtimes::memory::Memory;
use crate::programs::unwind::expression::Frame;
use crate::programs::unwind::registers::{Processor, Registers};

const INSTRUCTIONS_LIMIT: usize = 192;
const INSTRUCTION_BYTES_LIMIT: usize = 15;
/// The sizes that a call can have.
const CALL_BYTES: [usize; 6] = [5, 2, 3, 4, 6, 7];

/// Returns the caller's registers, or `None` if the frame pointer leads to them or if that is the best guess.
pub fn caller_without_frame(frame: &Frame, memory: &dyn Memory) -> Option<Registers> {
    (frame.is_interrupted && frame.processor == Processor::X86_64).then_some(())?;
    let Registers { ip, sp, fp, .. } = frame.registers;
    let sp = sp.checked_add(return_address_offset(memory, ip)?)?;
    let caller = frame.processor.step_out_of_leaf(Registers::of_caller(ip, sp, fp), frame.stack)?;
    follows_call(memory, caller.ip).then_some(caller)
}

/// Returns how far above the stack pointer the return address lies, if the code at `ip` has no frame.
fn return_address_offset(memory: &dyn Memory, ip: u64) -> Option<u64> {
    // Each path is the address of its next instruction, and how far the stack pointer has risen on the way there.
    let mut paths: SmallVec<[(u64, i64); 16]> = smallvec![(ip, 0)];
    let mut branches: SmallVec<[u64; 32]> = SmallVec::new();
    let mut at_indirect_jump = None;
    for _ in 0..INSTRUCTIONS_LIMIT {
        let Some((ip, risen)) = paths.pop() else { break };
        let code = memory.read::<[u8; INSTRUCTION_BYTES_LIMIT]>(ip, 0u8)?;
        let instruction = decode(&code, ip);
        let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
        let by_constant = || instruction.try_immediate(1).map_or(0, |bytes| bytes as i32 as i64);
        let registers = (instruction.op0_register(), instruction.op1_register());
        match (instruction.mnemonic(), registers) {
            (Mnemonic::Ret, _) | (Mnemonic::Push, (Register::RBP, _)) => {
                return risen.try_into().ok();
            }
            (Mnemonic::Mov, (Register::RBP, Register::RSP)) => return (risen + 8).try_into().ok(),
            (Mnemonic::Call | Mnemonic::Leave, _)
            | (Mnemonic::Pop | Mnemonic::Mov, (Register::RBP, _))
            | (Mnemonic::Mov, (Register::RSP, Register::RBP)) => return None,
            (Mnemonic::Add, (Register::RSP, Register::None)) => {
                paths.push((next, risen + by_constant()))
            }
            (Mnemonic::Sub, (Register::RSP, Register::None)) => {
                paths.push((next, risen - by_constant()))
            }
            (
                Mnemonic::Mov | Mnemonic::Lea | Mnemonic::Add | Mnemonic::Sub | Mnemonic::And,
                (Register::RSP, _),
            ) => {}
            _ => match instruction.flow_control() {
                FlowControl::Next => {
                    paths.push((next, risen + i64::from(instruction.stack_pointer_increment())));
                }
                // An indirect jump is a tail call or the dispatch of a bytecode, unless it is a switch.
                FlowControl::IndirectBranch
                    if instruction.op0_kind() != OpKind::Memory
                        || instruction.memory_index() == Register::None =>
                {
                    at_indirect_jump = at_indirect_jump.or(risen.try_into().ok());
                }
                _ if branches.contains(&ip) => {}
                FlowControl::UnconditionalBranch => {
                    branches.push(ip);
                    paths.push((target, risen));
                }
                FlowControl::ConditionalBranch => {
                    branches.push(ip);
                    paths.extend([(target, risen), (next, risen)]);
                }
                _ => {}
            },
        }
    }
    at_indirect_jump
}

fn follows_call(memory: &dyn Memory, address: u64) -> bool {
    let code = address.checked_sub(8).and_then(|start| memory.read::<[u8; 8]>(start, 0u8));
    code.is_some_and(|code| {
        CALL_BYTES.into_iter().any(|bytes| {
            let instruction = decode(&code[code.len() - bytes..], 0);
            instruction.mnemonic() == Mnemonic::Call && instruction.len() == bytes
        })
    })
}

fn decode(code: &[u8], ip: u64) -> Instruction {
    Decoder::with_ip(64, code, ip, DecoderOptions::NONE).decode()
}
