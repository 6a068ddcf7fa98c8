//! Finds a binary's functions, in the binary itself and in its separate debug file.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, Read};

use gimli::FrameDescriptionEntry;
use lzma_rust2::XzReader;
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SymbolKind};

use super::debug_info::DebugInfo;
use super::folded::Code;
use super::function::Function;
use super::table::{Listed, Names, SymbolTable};
use crate::events::MappedFile;
use crate::events::perf_data::side_band::VDSO;
use crate::programs::binaries::debug_links::Origin;
use crate::programs::binaries::debug_section::DebugSection;
use crate::programs::binaries::finder::Finder;
use crate::programs::binaries::layout::Layout;
use crate::programs::binaries::plt;
use crate::programs::runtimes::native_code;
use crate::programs::unwind::eh_frame::{EhFrame, Slice};

/// The name of the frame between a signal handler and the code that the signal interrupted.
pub const SIGNAL_FRAME: &str = "[signal frame]";

/// How much to find out about an address.
#[derive(Clone, Copy, PartialEq, Eq)]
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
        let (layout, mut symbols) = (Layout::read(&binary)?, SymbolTable::default());
        for file in debug_file.iter().chain([&binary]) {
            add_functions(&mut symbols, file);
        }
        if debug_file.is_none() && layout.section(".symtab").is_none() {
            let limit_bytes = detail.table_bytes_limit();
            mini_debug_file(&binary, &layout, limit_bytes)
                .inspect(|file| add_functions(&mut symbols, file));
            add_runtimes_functions(&mut symbols, &binary, &layout, limit_bytes);
        }
        if let Ok(elf) = object::File::parse(&ReadCache::new(&binary)) {
            let name_at = |address| symbols.find(address).map(|found| found.name);
            let stubs = plt::stubs(&elf, layout.machine, name_at);
            symbols.add_named(
                stubs.iter().map(|(start, bytes, name)| (Listed::sized(*start, *bytes), &name[..])),
            );
        }
        let (origin, debug_info, eh_frame) = Default::default();
        Some(Self { binary, layout, symbols, detail, debug_file, origin, debug_info, eh_frame })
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
        let mut functions =
            self.debug_info(finder).map_or(Vec::new(), |info| info.functions_at(address, finder));
        if let Some(chosen) = self.among_twins(address, &functions, called, finder) {
            functions = chosen;
        } else if let Some(symbol) = symbol {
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
        self.code_at(self.layout.address_of(file_offset)?, 1, finder)?.callee(caller)
    }

    fn among_twins(
        &self,
        address: u64,
        described: &[Function],
        called: Option<&str>,
        finder: &Finder,
    ) -> Option<Vec<Function>> {
        let may_lack_symbols = self.layout.section(".note.gnu.gold-version").is_some();
        self.code_at(address, if may_lack_symbols { 1 } else { 2 }, finder)?
            .choose(described, called)
    }

    /// Returns the code at `address`, if it has DWARF and at least so many symbols.
    fn code_at(&self, address: u64, fewest_symbols: usize, finder: &Finder) -> Option<Code<'_>> {
        let (info, start) = (self.debug_info(finder)?, self.symbols.find(address)?.start);
        let symbols =
            Some(self.symbols.names_at(start)).filter(|all| all.len() >= fewest_symbols)?;
        let unit = info.unit_at(address, finder)?;
        Some(Code { definitions: &info.definitions, unit, address, start, symbols })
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

/// Unpacks `.gnu_debugdata`, a compressed ELF file in which Fedora and its kin keep the names of local functions.
fn mini_debug_file(binary: &File, layout: &Layout, limit_bytes: u64) -> Option<File> {
    let packed = layout.section(".gnu_debugdata")?.read(binary, limit_bytes)?;
    // The decoder may use twice the limit, because xz's usual dictionary is 8 MiB, whatever the size of the contents.
    let unpacked = XzReader::new_mem_limit(&packed[..], false, (2 * limit_bytes / 1024) as u32);
    let mut file = crate::host::sys::memory_file(&[]).ok()?;
    io::copy(&mut unpacked.take(limit_bytes), &mut file).ok().map(|_| file)
}

fn add_runtimes_functions(
    table: &mut SymbolTable,
    binary: &File,
    layout: &Layout,
    limit_bytes: u64,
) -> Option<()> {
    let (functions, section) =
        native_code().find_map(|code| (code.functions)(binary, layout, limit_bytes))?;
    let listed =
        functions.into_iter().map(|(start, bytes, name)| (Listed::sized(start, bytes), name));
    table.add(listed, Names::in_file(binary, section.file_offset, section.bytes)?);
    Some(())
}

fn add_functions(table: &mut SymbolTable, file: &File) {
    match object::File::parse(&ReadCache::new(file)) {
        Ok(object::File::Elf32(elf)) => add_elf_functions(table, &elf, file),
        Ok(object::File::Elf64(elf)) => add_elf_functions(table, &elf, file),
        _ => {}
    }
}

fn add_elf_functions<'a>(
    table: &mut SymbolTable,
    elf: &ElfFile<'a, impl FileHeader, impl ReadRef<'a>>,
    file: &File,
) {
    let lists = [
        (elf.symbols(), elf.elf_symbol_table()),
        (elf.dynamic_symbols(), elf.elf_dynamic_symbol_table()),
    ];
    for (symbols, list) in lists {
        let names = elf.section_by_index(list.string_section()).ok().and_then(|section| {
            let (offset, bytes) = section.file_range()?;
            Names::in_file(file, offset, bytes)
        });
        let functions =
            symbols.filter(|symbol| symbol.kind() == SymbolKind::Text).filter_map(|symbol| {
                let section = elf.section_by_index(symbol.section_index()?).ok()?;
                let listed = match symbol.size() {
                    0 => Listed::sizeless(
                        symbol.address(),
                        section.address().saturating_add(section.size()),
                    ),
                    bytes => Listed::sized(symbol.address(), bytes),
                };
                Some((listed, symbol.elf_symbol().st_name(elf.endian())))
            });
        if let Some(names) = names {
            table.add(functions, names);
        }
    }
}
