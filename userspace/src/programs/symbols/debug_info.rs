//! Reads inlined calls, source files and lines from DWARF.

use std::fs::File;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use gimli::UnitRef;

use super::definitions::Definitions;
use super::dwarf_files::{DwarfFiles, Reader};
use super::function::Function;
use crate::programs::binaries::debug_links::Origin;
use crate::programs::binaries::demangle::demangled;
use crate::programs::binaries::finder::Finder;

const INLINED_CALLS_LIMIT: usize = 64;

pub struct DebugInfo {
    files: DwarfFiles,
    context: addr2line::Context<Reader>,
    pub definitions: Definitions,
}

impl DebugInfo {
    pub fn read(file: &File, origin: Origin, finder: &Finder) -> Option<Self> {
        let files = DwarfFiles::new(origin);
        let dwarf = Arc::new(files.main(file, finder)?);
        let context = addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?;
        Some(Self { files, context, definitions: Definitions::new(dwarf) })
    }

    /// Returns the functions at `address`, innermost first. A function's name is empty if the DWARF has none.
    pub fn functions_at(&self, address: u64, finder: &Finder) -> Vec<Function> {
        let Ok(mut frames) = self.with_split_units(self.context.find_frames(address), finder)
        else {
            return Vec::new();
        };
        let describe = |frame: addr2line::Frame<Reader>| {
            let name =
                frame.function.and_then(|function| Some(demangled(&function.raw_name().ok()?)));
            let source = frame
                .location
                .and_then(|at| Some((at.file?.to_owned(), at.line.filter(|&line| line != 0)?)));
            Function { is_inlined: true, source, ..Function::named(name.unwrap_or_default()) }
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let mut functions: Vec<_> = frames.map(describe).collect();
        functions.drain(..functions.len().saturating_sub(INLINED_CALLS_LIMIT));
        functions.last_mut().into_iter().for_each(|outermost| outermost.is_inlined = false);
        functions
    }

    pub fn unit_at(&self, address: u64, finder: &Finder) -> Option<UnitRef<'_, Reader>> {
        self.with_split_units(self.context.find_dwarf_and_unit(address), finder)
    }

    /// Completes a lookup, and reads each unit of split DWARF that it asks for.
    fn with_split_units<L: LookupContinuation<Buf = Reader>>(
        &self,
        mut lookup: LookupResult<L>,
        finder: &Finder,
    ) -> L::Output {
        loop {
            lookup = match lookup {
                LookupResult::Output(output) => return output,
                LookupResult::Load { load, continuation } => {
                    continuation.resume(self.files.split_unit(&load, finder).map(Arc::new))
                }
            };
        }
    }
}
