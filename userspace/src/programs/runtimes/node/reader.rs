//! Decides which function a frame belongs to.
//!
//! A frame points to its closure, but the heap is read later than the stack was copied, and by then a young closure has
//! usually been moved or overwritten. So a frame is named by what lies in the old generation: an optimised frame by the code
//! around its address, and any other by its bytecode. The closure only has to agree, where it can be believed.

use std::sync::Arc;
use std::time::Instant;

use gimli::{Register, X86_64};

use super::builtins::Builtins;
use super::code::{Code, Origin, bytecode_of};
use super::heap::{Heap, Object};
use super::known::{Finding, Known, LAG, Marks};
use super::layout::Layout;
use super::leaf::caller_without_frame;
use super::lines::Lines;
use super::positions::at_offset;
use super::source::{SCRIPT_ID, Scripts, builtin, script_of};
use super::visit::{Visit, slot};
use crate::events::Mapping;
use crate::programs::runtimes::function::Call;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::{Caller, FrameReader};
use crate::programs::unwind::expression::{Frame, StepError};
use crate::programs::unwind::registers::{Processor, Registers};

/// Where a handler has the bytecode and its offset in it, on x86-64. It saves the offset in the frame only before a call.
const HANDLER_REGISTERS: [Register; 2] = [X86_64::R12, X86_64::R9];
const FEEDBACK_SHARED: u16 = 24;
/// A failed search for code is not repeated for a while within a block of this size.
const SEARCH_BLOCK_BYTES: u64 = 4096;
const FAILED_SEARCHES_LIMIT: usize = 64;

enum Generated {
    Optimised(Lines),
    /// Offsets in the code, each with the offset of the bytecode that it was compiled from.
    Baseline {
        bytecode: Object,
        offsets: Vec<(u32, u32)>,
    },
    Other,
}

pub struct Reader {
    layout: Arc<Layout>,
    builtins: Builtins,
    learnt: Learnt,
    /// What the frame that was read last had in [`HANDLER_REGISTERS`], if it may be a bytecode's handler.
    handler_registers: Option<[u64; 2]>,
}

#[derive(Default)]
struct Learnt {
    scripts: Scripts,
    code: Known<Generated>,
    /// By the address of the bytecode.
    bytecode: Known<(Object, Lines)>,
    /// By the address of the `SharedFunctionInfo`.
    functions: Known<Lines>,
    failed_searches: Vec<(u64, Instant)>,
}

impl Reader {
    pub fn new(layout: Arc<Layout>, builtins: Builtins) -> Self {
        Self { layout, builtins, learnt: Learnt::default(), handler_registers: None }
    }
}

impl FrameReader for Reader {
    fn read(
        &mut self,
        frame: &Frame,
        code: &Mapping,
        memory: &dyn Memory,
        calls: &mut Vec<Call>,
    ) -> Caller {
        let handler_registers = self.handler_registers.take();
        let address = frame.registers.ip.wrapping_sub((!frame.is_interrupted).into());
        let is_builtin = self.builtins.contain(code, address);
        (is_builtin || code.file.is_memory()).then_some(())?;
        let (heap, caller) =
            (Heap { memory, layout: &self.layout }, caller_without_frame(frame, memory));
        let visit = Visit {
            frame,
            has_frame: caller.is_none(),
            handler_registers,
            heap,
            now: Instant::now(),
        };
        self.handler_registers =
            frame.sampled.filter(|_| is_builtin && !visit.has_frame).and_then(|sampled| {
                let [bytecode, offset] =
                    HANDLER_REGISTERS.map(|it| frame.processor.sampled(sampled, it));
                Some([bytecode?, offset?])
            });
        if visit.word(slot::CONTEXT).is_none_or(|word| Object::from_word(word).is_some()) {
            self.learnt.add_calls(visit, (!is_builtin).then_some(address), calls);
        }
        // On arm64 a frame pointer does not tell where its frame ends, which the usual rules allow for.
        (frame.processor == Processor::X86_64)
            .then(|| caller.map_or_else(|| by_frame_pointer(frame), Ok))
    }
}

fn by_frame_pointer(frame: &Frame) -> Result<Registers, StepError> {
    let Registers { sp, fp, .. } = frame.registers;
    if fp < sp || fp % 8 != 0 {
        return Err(StepError::BadRule);
    }
    frame.processor.step_by_frame_pointer(fp, frame.stack).ok_or(StepError::OutOfStack)
}

impl Learnt {
    /// `generated` is the frame's address, unless that is in a builtin.
    fn add_calls(&mut self, visit: Visit, generated: Option<u64>, calls: &mut Vec<Call>) {
        let Self { scripts, code, failed_searches, .. } = self;
        let found = generated.and_then(|address| {
            code.get_or_read(address, visit.occasion(), || {
                read_code(visit, search(visit, address, failed_searches)?, scripts)
            })
        });
        let bytecode = visit.object(slot::BYTECODE);
        let added = match found {
            Some((Generated::Optimised(lines), offset)) => {
                return lines.add_calls(Some(offset), calls);
            }
            Some((Generated::Baseline { bytecode: own, offsets }, offset))
                if bytecode == Some(*own) =>
            {
                let offset = at_offset(offsets, offset).copied();
                self.add_unoptimised(visit, offset, true, calls)
            }
            // An optimised frame or a builtin's can have stale words where an interpreted one has its bytecode.
            _ => {
                let offset = visit.interpreted_offset().filter(|_| generated.is_none());
                self.add_unoptimised(visit, offset, offset.is_some(), calls)
            }
        };
        added.or_else(|| self.add_by_closure(visit, calls));
    }

    /// Names a frame by its bytecode. `is_likely` says whether something besides the closure shows that it has one.
    fn add_unoptimised(
        &mut self,
        visit: Visit,
        offset: Option<u32>,
        is_likely: bool,
        calls: &mut Vec<Call>,
    ) -> Option<()> {
        let (heap, bytecode) = (visit.heap, visit.object(slot::BYTECODE)?);
        let address = bytecode.address(0u8);
        let ((shared, lines), _) = self.bytecode.get_or_read(address, visit.occasion(), || {
            let owns = |shared: &Object| bytecode_of(heap, *shared) == Some(bytecode);
            let by_feedback =
                || heap.field(visit.object(heap.layout.frame_feedback)?, FEEDBACK_SHARED);
            let shared = visit.shared().filter(owns).or_else(|| by_feedback().filter(owns))?;
            let lines = Lines::of_bytecode(heap, bytecode, self.scripts.declared(heap, shared)?);
            let own_marks = [address, bytecode.address(heap.layout.bytecode_positions)];
            Some(Finding {
                addresses: address..address + 1,
                marks: marks_of(heap, shared, &own_marks)?,
                owner: Some(lines.outermost().clone()),
                bytes: lines.bytes(),
                value: (shared, lines),
            })
        })?;
        let is_believed =
            if is_likely { !visit.denies(*shared) } else { visit.shared() == Some(*shared) };
        is_believed.then(|| lines.add_calls(offset, calls))
    }

    /// Names a frame by its closure alone, which must be old and have the frame's context.
    fn add_by_closure(&mut self, visit: Visit, calls: &mut Vec<Call>) -> Option<()> {
        let (heap, closure) = (visit.heap, visit.old_closure()?);
        let context = heap.field(closure, heap.layout.closure_context)?;
        let shared = visit.shared().filter(|_| visit.object(slot::CONTEXT) == Some(context))?;
        let address = shared.address(0u8);
        let (lines, _) = self.functions.get_or_read(address, visit.occasion(), || {
            let call = builtin(heap, shared)
                .or_else(|| Some(self.scripts.declared(heap, shared)?.at_first_line()))?;
            let (owner, lines) = (Some(call.clone()), Lines::of_call(call));
            let (addresses, marks) = (address..address + 1, marks_of(heap, shared, &[])?);
            Some(Finding { addresses, marks, owner, bytes: lines.bytes(), value: lines })
        })?;
        lines.add_calls(None, calls);
        Some(())
    }
}

/// Looks for the code around `address`, unless a search nearby has just found no code at all, and so read much memory.
fn search(visit: Visit, address: u64, failed: &mut Vec<(u64, Instant)>) -> Option<Code> {
    let block = address / SEARCH_BLOCK_BYTES;
    failed.retain(|&(_, time)| visit.now.duration_since(time) < LAG);
    if failed.len() >= FAILED_SEARCHES_LIMIT || failed.iter().any(|&(other, _)| other == block) {
        return None;
    }
    let code = Code::before(visit.heap, address);
    failed.extend(code.is_none().then_some((block, visit.now)));
    code.filter(|code| code.addresses.contains(&address))
}

/// Returns the marks of an object of the function `shared`. `own` are the addresses of those in the object itvisit.
fn marks_of(heap: Heap, shared: Object, own: &[u64]) -> Option<Marks> {
    let layout = heap.layout;
    let of_function = [layout.shared_name_or_scope, layout.shared_script];
    let script_id = script_of(heap, shared).map(|script| script.address(SCRIPT_ID));
    let addresses = own.iter().copied().chain(of_function.map(|field| shared.address(field)));
    Marks::read(heap.memory, addresses.chain(script_id))
}

fn read_code(visit: Visit, code: Code, scripts: &mut Scripts) -> Option<Finding<Generated>> {
    let (heap, layout) = (visit.heap, visit.heap.layout);
    let own_marks = [
        code.holder.address(0u8),
        code.holder.address(8u8),
        code.object.address(layout.code_positions),
    ];
    let mut marks = Marks::read(heap.memory, own_marks)?;
    let (owner, bytes, value) = match code.origin(heap) {
        Some(Origin::Optimised { shared, data }) => {
            // The code may have replaced other code since the sample. Unless it is young, the closure would show that.
            let closure = visit.object(slot::CLOSURE)?;
            (visit.shared() == Some(shared) || !heap.is_old(closure)).then_some(())?;
            let lines = code.lines(heap, shared, data, scripts)?;
            marks = marks_of(heap, shared, &own_marks)?;
            (Some(lines.outermost().clone()), lines.bytes(), Generated::Optimised(lines))
        }
        Some(Origin::Baseline { bytecode }) => {
            let offsets = code.bytecode_offsets(heap, bytecode).unwrap_or_default();
            (None, size_of_val(&*offsets), Generated::Baseline { bytecode, offsets })
        }
        None => (None, 0, Generated::Other),
    };
    Some(Finding { addresses: code.addresses, marks, owner, value, bytes })
}
