//! Says which calls each offset in a function's bytecode or optimised code stands for.

use super::heap::{Heap, Object};
use super::positions::{Position, at_offset, positions};
use super::source::Declared;
use crate::programs::runtimes::function::Call;

/// A line, and the index in [`Lines::functions`] of the function that it is in.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Place {
    function: u16,
    line: Option<u32>,
}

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
        lines.compacted()
    }

    /// `functions` has the compiled function, and then each inlined one with the position of its call. `exits` are offsets,
    /// each of which stands for the return address beside it.
    pub fn of_optimised(
        heap: Heap,
        table: Option<Object>,
        functions: &[(Declared, Option<Position>)],
        exits: &[(u32, u32)],
    ) -> Self {
        let mut lines = Self::new(heap, table, functions);
        // The slow paths of the whole function follow its last position, and have none of their own.
        lines.places.last_mut().into_iter().for_each(|(_, place)| *place = None);
        for &(exit, return_address) in exits {
            let place = lines.place_at(return_address.saturating_sub(1));
            lines.places.extend([(exit - 1, place), (exit, None)]);
        }
        lines.compacted()
    }

    fn new(heap: Heap, table: Option<Object>, functions: &[(Declared, Option<Position>)]) -> Self {
        let place = |position: Option<Position>| {
            let function = position?.inlined.map_or(0, |index| index + 1);
            let (declared, _) = functions.get(usize::from(function))?;
            Some(Place { function, line: declared.line_at(position?.in_script) })
        };
        let table = table.and_then(|table| heap.byte_array(table)).unwrap_or_default();
        let places = positions(&table, heap.layout.position_flag_bits)
            .map(|(offset, position)| (offset, place(position)))
            .collect();

        let functions = functions.iter().map(|(it, call)| (it.at_first_line(), place(*call)));
        Self { functions: functions.collect(), places }
    }

    fn compacted(mut self) -> Self {
        self.places.dedup_by_key(|(_, place)| *place);
        self.places.shrink_to_fit();
        self
    }

    fn place_at(&self, offset: u32) -> Option<Place> {
        *at_offset(&self.places, offset)?
    }

    pub fn outermost(&self) -> &Call {
        &self.functions[0].0
    }

    /// Adds the calls at `offset`, innermost first. Without an offset, it adds the function at its first line.
    pub fn add_calls(&self, offset: Option<u32>, calls: &mut Vec<Call>) {
        let mut next = offset.and_then(|offset| self.place_at(offset));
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
