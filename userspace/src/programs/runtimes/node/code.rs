//! Finds a function's bytecode, and the generated code around an address, and reads what that code was compiled from.

use std::ops::Range;

use super::heap::{Heap, Object, small_integer};
use super::lines::Lines;
use super::positions::{Position, baseline_offsets};
use super::source::Scripts;

/// Where a `SharedFunctionInfo` has its bytecode or its baseline code.
const SHARED_DATA: u16 = 8;
/// Where each of V8's small wrappers has the object that it stands for.
const WRAPPED: u16 = 8;
/// Where a `Code` has the address of its first instruction, if the instructions are in an object of their own.
const CODE_START: u16 = 40;
const CODE_ALIGNMENT: u64 = 32;
/// How far before an instruction the header of its object is looked for.
const CODE_BYTES_LIMIT: u64 = 256 << 10;
const INLINED_CALLS_LIMIT: usize = 1024;
const EXIT_BYTES: u32 = 4;
const EXITS_LIMIT: u32 = 4096;

/// The words of optimised code's deoptimisation data, counted from the one with its function.
mod deoptimisation {
    pub const INLINED_CALLS: u16 = 1;
    pub const EXITS_START: u16 = 2;
    /// Each exit has a row, whose last word is the return address of its call.
    pub const FIRST_ROW: u32 = 5;
    pub const ROW_WORDS: u32 = 3;
}

/// Returns the bytecode of the function whose `SharedFunctionInfo` is `shared`.
pub fn bytecode_of(heap: Heap, shared: Object) -> Option<Object> {
    let types = &heap.layout.types;
    let mut data = heap.field(heap.checked(shared, types.shared)?, SHARED_DATA)?;
    if heap.type_of(data)? == types.code {
        data = heap.field(data, heap.layout.code_origin)?;
    }
    unwrapped(heap, data, types.bytecode)
}

fn unwrapped(heap: Heap, object: Object, wanted: u16) -> Option<Object> {
    heap.checked(object, wanted).or_else(|| heap.typed_field(object, WRAPPED, wanted))
}

/// A piece of generated code.
pub struct Code {
    pub addresses: Range<u64>,
    /// The object that holds the instructions.
    pub holder: Object,
    pub object: Object,
}

pub enum Origin {
    Baseline { bytecode: Object },
    Optimised { shared: Object, data: Object },
}

impl Code {
    /// Returns the code whose header is the nearest one before `address`.
    pub fn before(heap: Heap, address: u64) -> Option<Self> {
        let layout = heap.layout;
        for back in (0..CODE_BYTES_LIMIT).step_by(CODE_ALIGNMENT as usize) {
            let start = (address & !(CODE_ALIGNMENT - 1)).checked_sub(back)?;
            let holder = Object::at(start.checked_sub(layout.instructions_start.into())?);
            heap.raw::<u64>(holder, 0u8)?;
            if heap.checked(holder, layout.types.instructions).is_none() {
                continue;
            }
            let object = match layout.types.instructions == layout.types.code {
                true => holder,
                false => (heap.typed_field(holder, WRAPPED, layout.types.code))
                    .filter(|&code| heap.raw(code, CODE_START) == Some(start))?,
            };
            let bytes: u32 = heap.raw(object, layout.code_bytes)?;
            return Some(Self {
                addresses: start..start.checked_add(bytes.into())?,
                holder,
                object,
            });
        }
        None
    }

    /// Returns `None` for code that is not a function's, such as that of a regular expression.
    pub fn origin(&self, heap: Heap) -> Option<Origin> {
        let layout = heap.layout;
        let data = heap.field(self.object, layout.code_origin)?;
        if let Some(bytecode) = unwrapped(heap, data, layout.types.bytecode) {
            return Some(Origin::Baseline { bytecode });
        }
        let shared = heap.element(data, layout.optimised_function_index)?;
        Some(Origin::Optimised { shared: unwrapped(heap, shared, layout.types.shared)?, data })
    }

    /// For baseline code, returns each offset in it with the offset of the bytecode that it was compiled from.
    pub fn bytecode_offsets(&self, heap: Heap, bytecode: Object) -> Option<Vec<(u32, u32)>> {
        let table = heap.byte_array(heap.field(self.object, heap.layout.code_positions)?)?;
        let bytecode = heap.contents(bytecode, heap.layout.bytecode_start)?;
        baseline_offsets(&table, &bytecode, &heap.layout.bytecode_sizes)
    }

    /// Reads the lines of optimised code. `data` is its deoptimisation data.
    pub fn lines(
        &self,
        heap: Heap,
        shared: Object,
        data: Object,
        scripts: &mut Scripts,
    ) -> Option<Lines> {
        let layout = heap.layout;
        let mut functions = vec![(scripts.declared(heap, shared)?, None)];
        let literals = heap.element(data, layout.literals_index)?;
        let inlined = heap.byte_array(
            heap.element(data, layout.optimised_function_index + deoptimisation::INLINED_CALLS)?,
        )?;
        let rows = inlined.as_chunks::<8>().0.as_chunks::<2>().0;
        for row in rows.iter().take(INLINED_CALLS_LIMIT) {
            let [position, literal] = row.map(u64::from_le_bytes);
            // A function that is inlined into itself has no literal.
            let function = match u32::try_from(literal as i32) {
                Ok(index) => heap.element(literals, index)?,
                Err(_) => shared,
            };
            functions.push((scripts.declared(heap, function)?, Position::from_bits(position)));
        }
        let exits = self.exits(heap, data).unwrap_or_default();
        Some(Lines::of_optimised(
            heap,
            heap.field(self.object, layout.code_positions),
            &functions,
            &exits,
        ))
    }

    /// Returns the offset of each exit to the deoptimiser, with the return address that it stands for. When V8 gives up code
    /// that is waiting for a call, it replaces the return address on the stack with an exit.
    fn exits(&self, heap: Heap, data: Object) -> Option<Vec<(u32, u32)>> {
        let base = u32::from(heap.layout.optimised_function_index);
        let number = |index: u32| small_integer(heap.word_in(data, base + index)?);
        let (start, first_row) =
            (number(deoptimisation::EXITS_START.into())?, deoptimisation::FIRST_ROW);
        let count = heap.length(data)?.checked_sub(base + first_row)? / deoptimisation::ROW_WORDS;
        // The exits end the code, apart from padding. If they do not fit, their size is not the usual one.
        let end = u64::from(start) + u64::from(count) * u64::from(EXIT_BYTES);
        ((self.addresses.end - self.addresses.start).checked_sub(end)? < 8 && count <= EXITS_LIMIT)
            .then_some(())?;
        let exit = |index| {
            let return_address = number(first_row + (index + 1) * deoptimisation::ROW_WORDS - 1)?;
            (return_address < start).then_some((start + index * EXIT_BYTES, return_address))
        };
        Some((0..count).filter_map(exit).collect())
    }
}
