//! Java, on HotSpot. Its frames are on the native stack, and are read by the tables that `libjvm.so` exports.
//!
//! ```text
//! reader ─► sites ─► code_cache   the blob at an address
//!    │        ├────► scopes       the methods that are active there
//!    │        ├────► way_out      what the code has yet to do to its frame
//!    │        └────► methods      their names and lines
//!    └────► interpreter
//! ```

mod cache;
mod clock;
mod code_cache;
mod instructions;
mod interpreter;
mod locks;
mod methods;
mod numbers;
mod reader;
mod scopes;
mod sites;
mod tables;
#[cfg(test)]
mod tests;
mod way_out;

use clock::Clock;
use reader::Reader;
use sites::Sites;
use tables::Exports;

use super::executable::Executable;
use super::memory::Memory;
use super::seam::{Build, Compiler, FrameReader, Runtime, Unsupported};
use crate::programs::unwind::registers::Processor;

pub static JVM: Runtime = Runtime {
    title: "Java",
    code_path: "[java]",
    has_file: |name| name == b"libjvm.so",
    is_library: |name, _| is_library(name),
    inspect,
    advice_on_generated_code: Some(
        "`perfweave record --full` names a JVM's methods without one. Otherwise run `jcmd PID Compiler.perfmap` while \
         recording. That needs JDK 17 or later, names only compiled methods, and gives their callers only under \
         -XX:+PreserveFramePointer.",
    ),
    locks: Some(&locks::JVM_LOCKS),
    native_code: None,
};

struct HotSpot {
    exports: Exports,
    processor: Processor,
}

/// Returns whether the function is a stub, which has no class, or is a lambda's glue or a part of a language's library.
fn is_library(name: &str) -> bool {
    const PACKAGES: [&str; 7] =
        ["java.", "javax.", "jdk.", "sun.", "com.sun.", "kotlin.", "scala."];
    !name.contains('.')
        || name.contains("$$Lambda")
        || PACKAGES.iter().any(|start| name.starts_with(start))
}

fn inspect(binary: &Executable) -> Option<Result<Build, Unsupported>> {
    let exports = Exports::find(&|name| Some(binary.exported(name)?.start))?;
    Some(Ok(Build::Compiler(Box::new(HotSpot { exports, processor: binary.processor }))))
}

impl HotSpot {
    /// Returns `None` until the JVM has made the stub through which it calls Java. By then it has its options and its
    /// code cache.
    fn reader(&self, memory: &dyn Memory, bias: u64) -> Option<Result<Reader, Unsupported>> {
        let tables = self.exports.read(memory, bias)?;
        let variable = tables.variable(&["StubRoutines::_call_stub_return_address"]).ok()?;
        let call_stub_return = memory.pointer(variable, 0_u8)?;
        let keeps_frame_pointers = tables.has_option(memory, "PreserveFramePointer") == Some(true);
        let sites = Sites::new(&tables, memory, self.processor, call_stub_return);
        Some(
            sites
                .map(|sites| Reader::new(sites, Clock::new(&tables, memory), keeps_frame_pointers)),
        )
    }
}

impl Compiler for HotSpot {
    fn attach(
        &self,
        memory: &dyn Memory,
        bias: u64,
    ) -> Option<Result<Box<dyn FrameReader>, Unsupported>> {
        Some(self.reader(memory, bias)?.map(|reader| Box::new(reader) as _))
    }
}
