//! Finds the names of a binary's static variables, so that a futex that lies in one can be named.

use std::fs::File;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, Sym};
use object::{LittleEndian as LE, ReadCache};
use rustc_hash::FxHashMap;

use super::Binary;
use super::layout::Layout;
use super::symbol_table::SymbolTable;
use crate::events::Mapping;

/// The remembered binaries, or the remembered addresses of one binary, are forgotten when there are
/// more than this many.
const REMEMBERED_LIMIT: usize = 256;

struct Variables {
    layout: Layout,
    /// The address, as the linker gave it, at which the binary ends in memory, including its zeroed data.
    end_address: u64,
    by_address: FxHashMap<u64, Option<String>>,
}

/// A cache of the variables' names by address. A process waits on few futexes, and on each often, so the names that
/// were found are kept and the symbol tables are not.
#[derive(Default)]
pub struct VariableNames {
    by_binary: FxHashMap<u64, Option<Variables>>,
}

impl VariableNames {
    /// Returns the name of the variable at `address`, as in `state+0x28`. `code` is the nearest mapping of code below
    /// the address, which identifies the binary because a binary's data follows its code.
    pub fn name_at(&mut self, address: u64, code: &Mapping) -> Option<&str> {
        let binary = Binary::of(&code.file)?;
        if self.by_binary.len() > REMEMBERED_LIMIT {
            self.by_binary.clear();
        }
        let variables = self.by_binary.entry(binary.contents_key());
        let variables =
            variables.or_insert_with(|| Variables::new(&binary.open().ok()?)).as_mut()?;
        // A mapping begins at a page boundary, which may lie before the start of its segment.
        let (segment, _) = variables.layout.segments.iter().find(|(_, is_code)| *is_code)?;
        let linked = code.file_offset_of(address).wrapping_sub(segment.file_offset);
        let linked =
            Some(linked.wrapping_add(segment.address)).filter(|at| *at < variables.end_address)?;
        if variables.by_address.len() > REMEMBERED_LIMIT {
            variables.by_address.clear();
        }
        let find = || Variables::find(&variables.layout, &binary.open().ok()?, linked);
        variables.by_address.entry(linked).or_insert_with(find).as_deref()
    }
}

impl Variables {
    fn new(file: &File) -> Option<Self> {
        let (layout, data) = (Layout::read(file)?, ReadCache::new(file));
        let segments = FileHeader64::<LE>::parse(&data).ok()?.program_headers(LE, &data).ok()?;
        let loaded = segments.iter().filter(|segment| segment.p_type.get(LE) == elf::PT_LOAD);
        let ends =
            loaded.map(|segment| segment.p_vaddr.get(LE).saturating_add(segment.p_memsz.get(LE)));
        Some(Self { end_address: ends.max()?, layout, by_address: FxHashMap::default() })
    }

    fn find(layout: &Layout, file: &File, address: u64) -> Option<String> {
        SymbolTable::all(layout, file).find_map(|table| {
            let (symbol, offset) = table.symbols().iter().find_map(|symbol| {
                let offset = address.checked_sub(symbol.st_value(LE))?;
                (symbol.st_type() == elf::STT_OBJECT && offset < symbol.st_size(LE))
                    .then_some((symbol, offset))
            })?;
            let name = table.name(symbol)?;
            Some(if offset == 0 { name } else { format!("{name}+{offset:#x}") })
        })
    }
}

/// Looks up variables at addresses throughout `binary`, for the fuzz targets.
#[cfg(any(test, fuzzing))]
pub fn name_variables_in(binary: &File) {
    if let Some(Variables { layout, end_address, .. }) = Variables::new(binary) {
        for sixteenths in 0..16 {
            Variables::find(&layout, binary, end_address / 16 * sixteenths);
        }
    }
}
