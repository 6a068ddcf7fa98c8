//! What the readers of native binaries need to know of a runtime that brings its own conventions.

use std::fs::File;

use super::function::Call;
use crate::programs::binaries::layout::{Extent, Layout};
use crate::programs::unwind::registers::{CodeAround, Processor};

pub struct NativeCode {
    pub is_program: fn(&Layout) -> bool,
    /// Reads the runtime's own table of functions, which stripping leaves. The number is the most bytes to read.
    pub functions: fn(&File, &Layout, u64) -> Option<FunctionTable>,
    /// Opens the runtime's own table of lines, which stripping leaves too.
    pub lines: fn(&File, &Layout) -> Option<Box<dyn LineTable>>,
    /// Returns whether the address in the middle of the code is where the stack of every task ends.
    pub is_task_start: fn(Processor, &CodeAround) -> bool,
    /// Returns whether a function of this name belongs to the runtime or to its standard library.
    pub is_library_function: fn(&str) -> bool,
    /// Returns whether a function of this name, anywhere on a stack, shows that the thread works for the garbage collector.
    pub is_collector: fn(&str) -> bool,
    /// Why `--request` cannot pair the entry of a function with its return.
    pub no_return_probes: &'static str,
}

pub trait LineTable {
    /// Returns the calls at one of the linker's addresses, innermost first. All but the last were inlined.
    fn calls_at(&self, address: u64) -> Option<Vec<Call>>;
}

/// Each function's start, its size and the offset of its name, and the part of the file that has the names.
pub type FunctionTable = (Vec<(u64, u64, u32)>, Extent);
