//! Finds a binary's functions, in the binary itself and in its separate debug file.

use std::cell::OnceCell;
use std::fs::File;
use std::rc::Rc;

use gimli::FrameDescriptionEntry;

use super::debug_info::DebugInfo;
use super::folded::Twins;
use super::function::Function;
use super::lists;
use super::table::SymbolTable;
use crate::events::MappedFile;
use crate::events::perf_data::side_band::VDSO;
use crate::programs::binaries::debug_links::Origin;
use crate::programs::binaries::debug_section::DebugSection;
use crate::programs::binaries::finder::Finder;
use crate::programs::binaries::layout::Layout;
use crate::programs::runtimes::native_code;
use crate::programs::runtimes::native_code::LineTable;
use crate::programs::unwind::eh_frame::{EhFrame, Slice};

/// The name of the frame between a signal handler and the code that the signal interrupted.
pub const SIGNAL_FRAME: &str = "[signal frame]";

/// How much to find out about an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Detail {
    /// Finds function names as `Functions` does, but reads no large table. This is for `watch`, whose
    /// memory is limited.
    Lean,
    Functions,
    /// Finds inlined calls, source files and lines as well as function names.
    Lines,
}

impl Detail {
    /// Returns the most bytes to read of `.gnu_debugdata`, a runtime's table of functions or a perf map. An unwind table, which stays in
    /// memory, may take a quarter of this limit.
    pub fn table_bytes_limit(self) -> u64 {
        if self == Self::Lean { 8 << 20 } else { 256 << 20 }
    }
}

pub struct Image {
    binary: File,
    layout: Layout,
    symbols: SymbolTable,
    detail: Detail,
    debug_file: Option<File>,
    origin: Origin,
    debug_info: OnceCell<Option<DebugInfo>>,
    runtimes_lines: OnceCell<Option<Box<dyn LineTable>>>,
    eh_frame: OnceCell<Option<EhFrame>>,
}

impl Image {
    pub fn find(mapped: &MappedFile, finder: &Finder, detail: Detail) -> Option<Self> {
        let binary = finder.binary(mapped)?;
        let has_debug_info = DebugSection::find(&binary, ".debug_info").is_some();
        let debug_file = (!has_debug_info).then(|| finder.debug_file(mapped, &binary)).flatten();
        // The image that the recorder makes for a runtime's functions is small, and its lines are half of its worth.
        let is_of_runtime = mapped.path.starts_with(b"[") && *mapped.path != *VDSO;
        let detail = if is_of_runtime { Detail::Lines } else { detail };
        let origin =
            Origin::new(&mapped.path, finder.id_of(mapped), debug_file.as_ref().unwrap_or(&binary));
        Some(Self { origin, ..Self::read(binary, debug_file, detail)? })
    }

    pub fn read(binary: File, debug_file: Option<File>, detail: Detail) -> Option<Self> {
        let layout = Layout::read(&binary)?;
        let symbols =
            lists::read((&binary, &layout), debug_file.as_ref(), detail.table_bytes_limit());
        let (origin, debug_info, runtimes_lines, eh_frame) = Default::default();
        Some(Self {
            binary,
            layout,
            symbols,
            detail,
            debug_file,
            origin,
            debug_info,
            runtimes_lines,
            eh_frame,
        })
    }

    /// Returns the functions at `file_offset`, innermost first. If the code has no name, the error is the offset to
    /// show instead. That is the offset of the function's start if the unwind table has it, so that a function's
    /// samples stay together. `called` is what [`Self::callee`] gave for the caller.
    pub fn resolve(
        &self,
        file_offset: u64,
        called: Option<&str>,
        finder: &Finder,
    ) -> Result<Vec<Function>, u64> {
        let address = self.layout.address_of(file_offset).ok_or(file_offset)?;
        // A symbol without a size ends where the unwind table says that another function begins.
        let symbol = self.symbols.find(address).filter(|symbol| {
            symbol.is_sized
                || self
                    .unwind_entry(address)
                    .is_none_or(|entry| entry.initial_address() <= symbol.start)
        });
        let mut functions = match self.runtimes_functions_at(address) {
            Some(functions) => functions,
            None if let Some(chosen) = self.twins_functions_at(address, called, finder) => {
                return Ok(chosen);
            }
            None => {
                self.debug_info(finder).map_or(Vec::new(), |it| it.functions_at(address, finder))
            }
        };
        if let Some(symbol) = symbol {
            let source = functions.pop().and_then(|outermost| outermost.source);
            functions.push(Function { source, ..Function::named(symbol.name) });
        }
        functions.retain(|function| !function.name.is_empty());
        if functions.last().is_some_and(|outermost| !outermost.is_inlined) {
            return Ok(functions);
        }
        match self.unwind_entry(address) {
            Some(entry) if entry.is_signal_trampoline() => {
                Ok(vec![Function::named(SIGNAL_FRAME.into())])
            }
            entry => Err(entry
                .and_then(|entry| self.layout.file_offset_of(entry.initial_address()))
                .unwrap_or(file_offset)),
        }
    }

    /// Returns the name of the function that the call at `file_offset` calls, if DWARF says. `caller` is the name that
    /// [`Self::resolve`] gave to the code there.
    pub fn callee(&self, file_offset: u64, caller: &str, finder: &Finder) -> Option<String> {
        let address = self.layout.address_of(file_offset)?;
        let place = self.twins_at(address, finder).and_then(|twins| twins.place_of(caller));
        self.debug_info(finder)?.callee(address, place, finder)
    }

    fn twins_functions_at(
        &self,
        address: u64,
        called: Option<&str>,
        finder: &Finder,
    ) -> Option<Vec<Function>> {
        let twins = self.twins_at(address, finder)?;
        self.debug_info(finder)?.twins_functions_at(address, &twins, called, finder)
    }

    fn twins_at(&self, address: u64, finder: &Finder) -> Option<Rc<Twins>> {
        let (info, start) = (self.debug_info(finder)?, self.symbols.find(address)?.start);
        let may_lack_symbols = || self.layout.section(".note.gnu.gold-version").is_some();
        let symbols =
            || Some(self.symbols.names_at(start)).filter(|all| all.len() > 1 || may_lack_symbols());
        info.twins_at((start, address), symbols, finder)
    }

    /// Returns the functions at `address` by a runtime's own table of lines, innermost first.
    fn runtimes_functions_at(&self, address: u64) -> Option<Vec<Function>> {
        let read = || native_code().find_map(|code| (code.lines)(&self.binary, &self.layout));
        let table =
            self.runtimes_lines.get_or_init(|| (self.detail == Detail::Lines).then(read)?);
        let calls = table.as_ref()?.calls_at(address)?;
        let functions = calls.iter().enumerate().map(|(index, call)| Function {
            is_inlined: index + 1 < calls.len(),
            source: call.line.map(|line| (call.function.file.clone(), line)),
            ..Function::named(call.function.name.clone())
        });
        Some(functions.collect())
    }

    /// Whether the image has a full symbol table or a debug file, so that installing debug symbols would name no more.
    pub fn has_all_symbols(&self) -> bool {
        self.debug_file.is_some() || self.layout.section(".symtab").is_some()
    }

    fn debug_info(&self, finder: &Finder) -> Option<&DebugInfo> {
        let file = self.debug_file.as_ref().unwrap_or(&self.binary);
        let read = || {
            (self.detail == Detail::Lines)
                .then(|| DebugInfo::read(file, self.origin.clone(), finder))?
        };
        self.debug_info.get_or_init(read).as_ref()
    }

    fn unwind_entry(&self, address: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let limit_bytes = self.detail.table_bytes_limit() / 4;
        let eh_frame =
            self.eh_frame.get_or_init(|| EhFrame::read(&self.binary, &self.layout, limit_bytes));
        eh_frame.as_ref()?.entry_at(address).ok()
    }
}
