//! Gathers the lists of functions that a binary and its debug file have into one symbol table.

use std::fs::File;
use std::io::{self, Read};

use lzma_rust2::XzReader;
use object::read::elf::{ElfFile, FileHeader, Sym};
use object::{Object, ObjectSection, ObjectSymbol, ReadCache, ReadRef, SymbolKind};

use super::table::{Listed, Names, SymbolTable};
use crate::programs::binaries::layout::Layout;
use crate::programs::binaries::plt;
use crate::programs::runtimes::native_code;

/// `limit_bytes` is the most to read of `.gnu_debugdata` or of a runtime's table of functions.
pub fn read(
    (binary, layout): (&File, &Layout),
    debug_file: Option<&File>,
    limit_bytes: u64,
) -> SymbolTable {
    let mut symbols = SymbolTable::default();
    for file in debug_file.into_iter().chain([binary]) {
        add_functions(&mut symbols, file);
    }
    if debug_file.is_none() && layout.section(".symtab").is_none() {
        mini_debug_file(binary, layout, limit_bytes)
            .inspect(|file| add_functions(&mut symbols, file));
        add_runtimes_functions(&mut symbols, binary, layout, limit_bytes);
    }
    if let Ok(elf) = object::File::parse(&ReadCache::new(binary)) {
        let name_at = |address| symbols.find(address).map(|found| found.name);
        let stubs = plt::stubs(&elf, layout.machine, name_at);
        symbols.add_named(
            stubs.iter().map(|(start, bytes, name)| (Listed::sized(*start, *bytes), &name[..])),
        );
    }
    symbols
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
