//! Go: how to recognise its programs, name their functions and find where a goroutine's stack ends.

mod function_table;
mod names;

use super::seam::{NativeCode, Runtime};
use crate::programs::binaries::layout::Layout;
use crate::programs::unwind::registers::{CODE_BEFORE_BYTES, CodeAround, Processor};

pub static GO: Runtime = Runtime {
    title: "Go",
    code_path: "[go]",
    has_file: |_| false,
    inspect: |_| None,
    advice_on_generated_code: None,
    locks: None,
    native_code: Some(&NativeCode {
        is_program: is_go_program,
        functions: function_table::read,
        is_task_start: is_goroutine_start,
        is_library_function: names::is_library_function,
        is_collector: names::is_collector,
        no_return_probes: NO_RETURN_PROBES,
    }),
};

const NO_RETURN_PROBES: &str = "it is a Go program, whose stacks move and whose goroutines go from thread to thread; \
    for one that is locked to its thread, give two points, as PATH:START..END";

fn is_go_program(layout: &Layout) -> bool {
    [".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"]
        .iter()
        .any(|name| layout.section(name).is_some())
}

/// Whether the address in the middle of `code` is the last byte of the no-op that begins Go's `runtime.goexit`, before
/// that function's one call. Go makes every goroutine return there, so it is the outermost frame.
fn is_goroutine_start(processor: Processor, code: &CodeAround) -> bool {
    match processor {
        Processor::X86_64 => {
            matches!(code[CODE_BEFORE_BYTES..], [0x90, 0xe8, _, _, _, _, 0x90, 0xcc, ..])
        }
        Processor::Arm64 => {
            matches!(code[CODE_BEFORE_BYTES - 3..], [0xe0, 0x03, 0, 0xaa, _, _, _, 0x94..=0x97, ..])
        }
    }
}
