//! Finds the functions of known locks in a stack's binaries, so that the recorder can tell a lock from idleness.

use std::fs::File;
use std::ops::Range;

use object::read::elf::Sym;
use object::{LittleEndian as LE, elf};
use rustc_hash::FxHashMap;

use super::Binary;
use super::layout::Layout;
use super::symbol_table::SymbolTable;
use crate::events::Mapping;
use crate::programs::known::{PLAIN_LOCK_FUNCTIONS, is_function, locks_in};

/// The remembered binaries are forgotten when there are more than this many.
const REMEMBERED_LIMIT: usize = 1024;

/// Each function's offsets in its file, and its name in the table of locks.
type Functions = Vec<(Range<u64>, &'static str)>;

#[derive(Default)]
pub struct LockFunctions {
    by_binary: FxHashMap<u64, Functions>,
}

impl LockFunctions {
    /// Returns the name of the function at `address`, if that is the function of a known lock or of a plain one.
    pub fn at(&mut self, address: u64, code: &Mapping) -> Option<&'static str> {
        let binary = Binary::of(&code.file)?;
        if self.by_binary.len() > REMEMBERED_LIMIT {
            self.by_binary.clear();
        }
        let functions = self.by_binary.entry(binary.contents_key()).or_insert_with(|| {
            binary.open().map_or(Vec::new(), |file| find_lock_functions(&file, &code.file.path))
        });
        let offset = code.file_offset_of(address);
        functions.iter().find(|(offsets, _)| offsets.contains(&offset)).map(|&(_, name)| name)
    }
}

pub fn find_lock_functions(file: &File, path: &[u8]) -> Functions {
    let Some(layout) = Layout::read(file) else { return Vec::new() };
    let known = locks_in(path).iter().flat_map(|lock| lock.functions).copied();
    let wanted = Vec::from_iter(known.chain(PLAIN_LOCK_FUNCTIONS));
    // A mangled name has the parts of a scoped name, but not the colons between them.
    let words = Vec::from_iter(wanted.iter().filter_map(|name| name.rsplit("::").next()));
    let mut found = Vec::new();
    for table in SymbolTable::all(&layout, file) {
        found.extend(
            table.containing(&words).filter(|symbol| symbol.st_type() == elf::STT_FUNC).filter_map(
                |symbol| {
                    let (name, start) =
                        (table.name(symbol)?, layout.file_offset_of(symbol.st_value(LE))?);
                    let function = wanted.iter().find(|wanted| is_function(&name, wanted))?;
                    Some((start..start.saturating_add(symbol.st_size(LE)), *function))
                },
            ),
        );
    }
    found
}
