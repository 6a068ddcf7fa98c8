//! Reads a function's bytecode or machine code, for the calls that each offset in it stands for.

use std::ops::Range;

use super::heap::{Heap, Object};
use super::positions::{Position, at_offset, baseline_offsets, positions};
use super::source::{Declared, Scripts};
use crate::programs::runtimes::function::Call;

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

/// A line, and the index in [`Lines::functions`] of the function that it is in.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    function: u16,
    line: Option<u32>,
}

/// Says which function and line each offset in a piece of code stands for.
pub struct Lines {
    /// The function that was compiled, at its first line, and then each inlined one with the place that calls it.
    functions: Vec<(Call, Option<Place>)>,
    places: Vec<(u32, Option<Place>)>,
}

impl Lines {
    pub fn of_call(call: Call) -> Self {
        Self { functions: vec![(call, None)], places: Vec::new() }
    }

    pub fn of_bytecode(heap: Heap, bytecode: Object, function: Declared) -> Self {
        let table = heap.field(bytecode, heap.layout.bytecode_positions);
        let mut lines = Self::new(heap, table, &[(function, None)]);
        lines.places.extend(heap.length(bytecode).map(|end| (end, None)));
        lines
    }

    /// `functions` has the compiled function, and then each inlined one with the position of its call.
    fn new(heap: Heap, table: Option<Object>, functions: &[(Declared, Option<Position>)]) -> Self {
        let place = |position: Option<Position>| {
            let function = position?.inlined.map_or(0, |index| index + 1);
            let (declared, _) = functions.get(usize::from(function))?;
            Some(Place { function, line: declared.line_at(position?.in_script) })
        };
        let table = table.and_then(|table| heap.byte_array(table)).unwrap_or_default();
        let mut places: Vec<_> = positions(&table, heap.layout.position_flag_bits)
            .map(|(offset, position)| (offset, place(position)))
            .collect();
        places.dedup_by_key(|(_, place)| *place);
        places.shrink_to_fit();
        let functions = functions.iter().map(|(it, call)| (it.at_first_line(), place(*call)));
        Self { functions: functions.collect(), places }
    }

    pub fn outermost(&self) -> &Call {
        &self.functions[0].0
    }

    /// Adds the calls at `offset`, innermost first. Without an offset, it adds the function at its first line.
    pub fn add_calls(&self, offset: Option<u32>, calls: &mut Vec<Call>) {
        let mut next = offset.and_then(|offset| *at_offset(&self.places, offset)?);
        while let Some(Place { function, line }) = next {
            let (call, caller) = &self.functions[usize::from(function)];
            calls.push(Call { function: call.function.clone(), line });
            if function == 0 {
                return;
            }
            // A caller is listed before what is inlined into it, so this ends even if the table is damaged.
            next = caller.filter(|caller| caller.function < function);
        }
        calls.push(self.outermost().clone());
    }

    pub fn bytes(&self) -> usize {
        let texts = self.functions.iter().map(|(it, _)| &it.function);
        let texts: usize = texts.map(|it| size_of_val(&**it) + it.name.len() + it.file.len()).sum();
        texts + size_of_val(&*self.functions) + size_of_val(&*self.places)
    }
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
    /// Returns the code that has an instruction at `address`. Its header is the nearest one before that address.
    pub fn around(heap: Heap, address: u64) -> Option<Self> {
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
            let addresses = start..start.checked_add(bytes.into())?;
            return addresses.contains(&address).then_some(Self { addresses, holder, object });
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
        let inlined = heap.byte_array(heap.element(data, layout.optimised_function_index + 1)?)?;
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
        Some(Lines::new(heap, heap.field(self.object, layout.code_positions), &functions))
    }
}
