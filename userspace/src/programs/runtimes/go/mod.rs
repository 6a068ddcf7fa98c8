//! Go: how to recognise its programs, name their functions and follow their goroutines.

mod code;
mod contents;
mod function_table;
mod goroutine;
mod landmarks;
mod lines;
mod names;
mod offsets;
mod reasons;
mod roots;
mod scheduler;
mod stack;
#[cfg(test)]
mod tests;
mod world;

use super::executable::Executable;
use super::seam::{Build, NativeCode, Runtime, Unsupported};
use crate::programs::binaries::layout::Layout;

pub static GO: Runtime = Runtime {
    title: "Go",
    code_path: "[go]",
    has_file: |_| false,
    is_library: |_, _| false,
    inspect,
    advice_on_generated_code: None,
    locks: None,
    native_code: Some(&NativeCode {
        is_program: is_go_program,
        functions: |binary, layout, limit_bytes| {
            is_go_program(layout).then(|| function_table::list(binary, layout, limit_bytes))?
        },
        lines: |binary, layout| is_go_program(layout).then(|| lines::read(binary, layout))?,
        is_task_start: roots::is_root,
        is_library_function: names::is_library_function,
        is_collector: names::is_collector,
        no_return_probes: NO_RETURN_PROBES,
    }),
};

const NO_RETURN_PROBES: &str = "it is a Go program, whose stacks move and whose goroutines go from thread to thread; \
    for one that is locked to its thread, give two points, as PATH:START..END";

fn inspect(executable: &Executable) -> Option<Result<Build, Unsupported>> {
    let goroutines =
        is_go_program(&executable.layout).then(|| scheduler::Goroutines::of(executable))?;
    Some(goroutines.map(|goroutines| Build::Scheduler(Box::new(goroutines))))
}

fn is_go_program(layout: &Layout) -> bool {
    [".gopclntab", ".data.rel.ro.gopclntab", ".go.buildinfo", ".note.go.buildid"]
        .iter()
        .any(|name| layout.section(name).is_some())
}
