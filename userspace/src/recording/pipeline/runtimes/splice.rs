//! Puts an interpreter's frames in their places among the native ones.
//!
//! One call of the interpreter's main loop runs a *group* of frames. Each group goes just after that call's native frame:
//!
//! ```text
//! native       read < main loop <               qsort < main loop <            main
//! interpreter                     fetch < key <                     <module> <
//! ```

use std::sync::{Arc, LazyLock};

use super::functions::Functions;
use super::walks::InterpreterStack;
use crate::events::Mapping;
use crate::programs::runtimes::code::ProgramCode;
use crate::programs::runtimes::function::{Call, Function};
use crate::programs::runtimes::seam::{Caller, Interpreter, Role};
use crate::programs::unwind::expression::Frame;
use crate::programs::unwind::{Guide, Outcome};

/// Stands for a frame whose function could not be read, and for the frames beyond the last that was read.
static UNREADABLE: LazyLock<Arc<Function>> = LazyLock::new(|| Function::new("[unreadable]", ""));

/// The end of a group.
#[derive(Clone, Copy)]
struct Boundary {
    /// How many frames this group and those before it have.
    frames: usize,
    /// An address in the native frame of the group's call, where the interpreter shows one.
    marker: Option<u64>,
}

pub struct Splice<'a> {
    interpreter: &'a dyn Interpreter,
    bias: u64,
    stack: Option<&'a InterpreterStack>,
    functions: &'a Functions,
    code: &'a mut ProgramCode,
    /// The stack pointer of each native frame.
    stack_pointers: Vec<u64>,
    pub unnamed_keys: Vec<u64>,
    pub has_frames: bool,
    /// Whether every frame of the interpreter has its name, or `None` if the thread was not in the interpreter.
    pub is_whole: Option<bool>,
}

impl<'a> Splice<'a> {
    pub fn new(
        interpreter: &'a dyn Interpreter,
        bias: u64,
        stack: Option<&'a InterpreterStack>,
        functions: &'a Functions,
        code: &'a mut ProgramCode,
    ) -> Self {
        let (stack_pointers, unnamed_keys) = (Vec::with_capacity(64), Vec::new());
        Self {
            interpreter,
            bias,
            stack,
            functions,
            code,
            stack_pointers,
            unnamed_keys,
            has_frames: false,
            is_whole: None,
        }
    }

    /// Returns the addresses that stand for the interpreter's frames, and where their groups end.
    fn groups(&mut self, stack: &InterpreterStack) -> (Vec<u64>, Vec<Boundary>) {
        let (mut addresses, mut boundaries) = (Vec::with_capacity(stack.frames.len()), Vec::new());
        let unreadable = || Call { function: UNREADABLE.clone(), line: None };
        for frame in &stack.frames {
            let role = self.interpreter.role(frame);
            if role == Role::Marker {
                boundaries.push(Boundary { frames: addresses.len(), marker: Some(frame.address) });
                continue;
            }
            let known = self.functions.get(frame.key);
            self.unnamed_keys.extend(known.is_none().then_some(frame.key));
            let call = known.map_or_else(unreadable, |known| Call {
                function: known.function.clone(),
                line: (known.line_at)(frame.position),
            });
            addresses.push(self.code.address_of(&call));
            if role == Role::Entry && known.is_none_or(|known| !known.is_builtin) {
                boundaries.push(Boundary { frames: addresses.len(), marker: None });
            }
        }
        if !stack.is_whole {
            addresses.push(self.code.address_of(&unreadable()));
        }
        (addresses, boundaries)
    }

    /// Returns the places in `native` of the calls of the main loop.
    fn main_loops(&self, native: &[u64]) -> Vec<usize> {
        let is_in_loop = |&place: &usize| {
            let address = native[place].wrapping_sub(self.bias).wrapping_sub((place > 0).into());
            self.interpreter.main_loop().iter().any(|part| part.contains(&address))
        };
        (0..native.len()).filter(is_in_loop).collect()
    }
}

impl Guide for Splice<'_> {
    fn step(&mut self, frame: &Frame, _: &Mapping) -> Caller {
        self.stack_pointers.push(frame.registers.sp);
        None
    }

    fn complete(&mut self, chain: &mut Vec<u64>, first: usize, outcome: Outcome) -> Outcome {
        let loops = self.main_loops(&chain[first..]);
        let Some(stack) = self.stack.filter(|stack| !stack.frames.is_empty()) else {
            // A call of the main loop has no frame yet as it begins.
            let is_missing = if self.stack.is_some() { loops.len() > 1 } else { !loops.is_empty() };
            self.is_whole = is_missing.then_some(false);
            return outcome;
        };
        let (addresses, boundaries) = self.groups(stack);
        self.is_whole = Some(stack.is_whole && self.unnamed_keys.is_empty());
        self.has_frames = !addresses.is_empty();
        let native = chain.split_off(first);
        let is_whole = outcome == Outcome::Whole;
        let places = places(&boundaries, &loops, &self.stack_pointers, is_whole && stack.is_whole);
        merge(chain, &native, &addresses, &places, is_whole);
        outcome
    }
}

/// Returns, for as many groups as have one, the place of the native frame that runs the group and the group's end.
fn places(
    boundaries: &[Boundary],
    loops: &[usize],
    stack_pointers: &[u64],
    are_whole: bool,
) -> Vec<(usize, usize)> {
    let entries = boundaries.iter().filter(|boundary| boundary.marker.is_none()).count();
    // A call of the main loop that is beginning or ending has no frames, and is the innermost.
    let idle = if are_whole { loops.len().saturating_sub(entries) } else { 0 };
    let mut loops = loops.iter().copied().skip(idle);
    let holding =
        |marker| stack_pointers.windows(2).position(|frame| (frame[0]..frame[1]).contains(&marker));
    let place = |boundary: &Boundary| {
        Some((boundary.marker.map_or_else(|| loops.next(), holding)?, boundary.frames))
    };
    boundaries.iter().filter_map(place).collect()
}

/// Appends the native frames to `chain`, with the interpreter's at their `places`. The frames that have no place belong
/// beyond the end of a native chain that was cut, and otherwise with the last that has one.
fn merge(
    chain: &mut Vec<u64>,
    native: &[u64],
    addresses: &[u64],
    places: &[(usize, usize)],
    is_native_whole: bool,
) {
    let (mut native_done, mut done) = (0, 0);
    for &(place, end) in places {
        let native_end = (place + 1).clamp(native_done, native.len());
        chain.extend(&native[native_done..native_end]);
        chain.extend(&addresses[done..end]);
        (native_done, done) = (native_end, end);
    }
    let rest = [&native[native_done..], &addresses[done..]];
    let [inner, outer] = if is_native_whole && native_done > 0 { [rest[1], rest[0]] } else { rest };
    chain.extend(inner.iter().chain(outer));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Splices the frames 11, 12 and 13 into the native frames from 0 to 5, whose stack pointers are 100 apart.
    fn spliced(groups: &[(usize, Option<u64>)], loops: &[usize], is_whole: bool) -> Vec<u64> {
        let boundaries =
            Vec::from_iter(groups.iter().map(|&(frames, marker)| Boundary { frames, marker }));
        let places = places(&boundaries, loops, &[0, 100, 200, 300, 400, 500], is_whole);
        let mut chain = Vec::new();
        merge(&mut chain, &[0, 1, 2, 3, 4, 5], &[11, 12, 13], &places, is_whole);
        chain
    }

    #[test]
    fn each_group_follows_the_call_that_runs_it() {
        let (entries, usual) = ([(2, None), (3, None)], [0, 1, 11, 12, 2, 3, 13, 4, 5]);
        assert_eq!(spliced(&entries, &[1, 3], true), usual);
        assert_eq!(spliced(&entries, &[0, 1, 3], true), usual, "the innermost call has just begun");
        assert_eq!(
            spliced(&[(2, Some(150)), (3, Some(350))], &[], true),
            usual,
            "markers need no symbol"
        );
        assert_eq!(
            spliced(&entries, &[1], false),
            [0, 1, 11, 12, 2, 3, 4, 5, 13],
            "the native chain was cut"
        );
        assert_eq!(
            spliced(&entries, &[1], true),
            [0, 1, 11, 12, 13, 2, 3, 4, 5],
            "a fiber has its own stack"
        );
    }
}
