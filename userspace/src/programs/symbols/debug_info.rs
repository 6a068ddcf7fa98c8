//! Reads inlined calls, source files and lines from DWARF.

use std::cell::RefCell;
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::{LookupContinuation, LookupResult};
use gimli::UnitRef;
use rustc_hash::FxHashMap;

use super::definitions::Definitions;
use super::dwarf_files::{DwarfFiles, Reader};
use super::folded::{self, Twins};
use super::function::Function;
use crate::programs::binaries::debug_links::Origin;
use crate::programs::binaries::demangle::demangled;
use crate::programs::binaries::finder::Finder;

const INLINED_CALLS_LIMIT: usize = 64;

pub struct DebugInfo {
    files: DwarfFiles,
    context: addr2line::Context<Reader>,
    definitions: Definitions,
    /// What was found at each function's start.
    twins: RefCell<FxHashMap<u64, Option<Rc<Twins>>>>,
}

impl DebugInfo {
    #[expect(clippy::arc_with_non_send_sync, reason = "addr2line asks for an `Arc`")]
    pub fn read(file: &File, origin: Origin, finder: &Finder) -> Option<Self> {
        let files = DwarfFiles::new(origin);
        let dwarf = Arc::new(files.main(file, finder)?);
        let context = addr2line::Context::from_arc_dwarf(dwarf.clone()).ok()?;
        Some(Self {
            files,
            context,
            definitions: Definitions::new(dwarf),
            twins: RefCell::default(),
        })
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

    /// Returns the twins at `address`, whose symbols begin at `start`. `symbols` lists those, unless they rule twins out.
    pub fn twins_at(
        &self,
        (start, address): (u64, u64),
        symbols: impl FnOnce() -> Option<Vec<String>>,
        finder: &Finder,
    ) -> Option<Rc<Twins>> {
        let find =
            || Twins::find(start, &symbols()?, self.unit_at(address, finder)?, &self.definitions);
        self.twins.borrow_mut().entry(start).or_insert_with(|| find().map(Rc::new)).clone()
    }

    /// Returns the functions at `address`, as those of the twin that fits best. `called` is the name that the caller used.
    pub fn twins_functions_at(
        &self,
        address: u64,
        twins: &Twins,
        called: Option<&str>,
        finder: &Finder,
    ) -> Option<Vec<Function>> {
        let (described, unit) =
            (self.functions_at(address, finder), self.unit_at(address, finder)?);
        twins.choose((address, &described), called, unit, &self.definitions)
    }

    /// Returns the name of the function whose call ends at `address`. `place` says which twin makes the call.
    pub fn callee(&self, address: u64, place: Option<usize>, finder: &Finder) -> Option<String> {
        let in_unit = self.definitions.in_unit(self.unit_at(address, finder)?);
        folded::callee(&in_unit, address.checked_add(1)?, place)
    }

    fn unit_at(&self, address: u64, finder: &Finder) -> Option<UnitRef<'_, Reader>> {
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
