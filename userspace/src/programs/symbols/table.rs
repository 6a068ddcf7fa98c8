//! A symbol table, which finds the function at an address.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::events::perf_data::cursor::until_nul;
use crate::programs::binaries::demangle::demangled;
use crate::text::for_json;

/// A symbol without a size covers at most this many bytes.
const UNSIZED_BYTES_LIMIT: u64 = 1 << 16;
/// A string table larger than this is read on demand, because one can reach 100 MB and a report needs few names.
const IN_MEMORY_BYTES_LIMIT: u64 = 256 << 10;
/// A name is read with the first length, and again with the second if no NUL was found.
const NAME_BYTES: [usize; 2] = [512, 64 << 10];

#[derive(Default)]
pub struct SymbolTable {
    /// The symbols, sorted by address. Symbols at one address keep the order in which they were added.
    symbols: Vec<Symbol>,
    names: Vec<Names>,
}

/// The addresses of a function.
#[derive(Clone, Copy)]
pub struct Listed {
    start: u64,
    bytes: u64,
    is_sized: bool,
}

impl Listed {
    pub fn sized(start: u64, bytes: u64) -> Self {
        Self { start, bytes, is_sized: true }
    }

    /// Describes a symbol without a size. It ends at the next symbol, at `section_end` or after `UNSIZED_BYTES_LIMIT`,
    /// whichever comes first.
    pub fn sizeless(start: u64, section_end: u64) -> Self {
        Self {
            start,
            bytes: section_end.saturating_sub(start).min(UNSIZED_BYTES_LIMIT),
            is_sized: false,
        }
    }
}

struct Symbol {
    start: u64,
    bytes: u32,
    is_sized: bool,
    /// The index in `SymbolTable::names` of the string table that has the name, at `name_offset`.
    list: u8,
    name_offset: u32,
}

pub struct Found {
    pub name: String,
    pub start: u64,
    pub is_sized: bool,
}

/// A string table: NUL-terminated names, one after another.
pub enum Names {
    InMemory(Vec<u8>),
    InFile { file: File, offset: u64 },
}

impl Names {
    pub fn in_file(file: &File, offset: u64, bytes: u64) -> Option<Self> {
        if bytes > IN_MEMORY_BYTES_LIMIT {
            return Some(Self::InFile { file: file.try_clone().ok()?, offset });
        }
        let mut names = vec![0; bytes as usize];
        file.read_exact_at(&mut names, offset).ok().map(|()| Self::InMemory(names))
    }

    fn at(&self, index: u32) -> Option<Vec<u8>> {
        match self {
            Self::InMemory(names) => Some(until_nul(names.get(index as usize..)?).to_vec()),
            Self::InFile { file, offset } => NAME_BYTES.into_iter().find_map(|bytes| {
                let mut name = vec![0; bytes];
                let read = file.read_at(&mut name, offset.checked_add(index.into())?).ok()?;
                name.truncate(name[..read].iter().position(|&byte| byte == 0)?);
                Some(name)
            }),
        }
    }
}

impl SymbolTable {
    pub fn new(listed: impl Iterator<Item = (Listed, impl AsRef<[u8]>)>) -> Self {
        let mut table = Self::default();
        table.add_named(listed);
        table
    }

    pub fn is_empty(&self) -> bool {
        self.symbols.is_empty()
    }

    pub fn add_named(&mut self, listed: impl Iterator<Item = (Listed, impl AsRef<[u8]>)>) {
        let mut names = Vec::new();
        self.list(listed.map_while(|(listed, name)| {
            let offset = names.len().try_into().ok()?;
            names.extend(name.as_ref().iter().chain(&[0]));
            Some((listed, offset))
        }));
        self.names.push(Names::InMemory(names));
    }

    /// Adds symbols, each of which comes with the offset of its name in `names`.
    pub fn add(&mut self, listed: impl Iterator<Item = (Listed, u32)>, names: Names) {
        self.list(listed);
        self.names.push(names);
    }

    fn list(&mut self, listed: impl Iterator<Item = (Listed, u32)>) {
        let list = self.names.len() as u8;
        self.symbols.extend(listed.map(|(Listed { start, bytes, is_sized }, name_offset)| {
            Symbol {
                start,
                bytes: bytes.try_into().unwrap_or(u32::MAX),
                is_sized,
                list,
                name_offset,
            }
        }));
        self.symbols.sort_by_key(|symbol| symbol.start);
    }

    /// Returns the mangled names of all the symbols that begin at `start`.
    pub fn names_at(&self, start: u64) -> Vec<String> {
        let from = &self.symbols[self.symbols.partition_point(|symbol| symbol.start < start)..];
        let here = from.iter().take_while(|symbol| symbol.start == start);
        let mut names: Vec<_> = here.filter_map(|it| Some(for_json(&self.name_of(it)?))).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    fn name_of(&self, symbol: &Symbol) -> Option<Vec<u8>> {
        self.names[usize::from(symbol.list)].at(symbol.name_offset)
    }

    pub fn find(&self, address: u64) -> Option<Found> {
        let below = &self.symbols[..self.symbols.partition_point(|symbol| symbol.start <= address)];
        let start = below.last()?.start;
        let aliases = below.iter().rev().take_while(|symbol| symbol.start == start);
        let (is_sized, bytes) =
            aliases.clone().map(|symbol| (symbol.is_sized, symbol.bytes)).max()?;
        let mut names = aliases.filter_map(|symbol| self.name_of(symbol));
        // Of several aliases, take the last one added that does not begin with `__`, or else simply the last one added.
        let is_public = |name: &Vec<u8>| !name.starts_with(b"__");
        let last = names.next().filter(|_| address - start < bytes.into())?;
        let name = if is_public(&last) { last } else { names.find(is_public).unwrap_or(last) };
        Some(Found { name: demangled(&for_json(&name)), start, is_sized })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_ends_with_its_function_or_failing_that_with_its_section() {
        let symbols: [(_, &[u8]); 4] = [
            (Listed::sized(16, 8), b"f"),
            (Listed::sizeless(16, 99), b"__f"),
            (Listed::sizeless(32, 40), b"_init"),
            (Listed::sized(48, 8), b"g"),
        ];
        let table = SymbolTable::new(symbols.into_iter());
        let name = |address| table.find(address).map(|found| found.name).unwrap_or_default();
        assert_eq!([8, 23, 24, 39, 40, 48].map(name), ["", "f", "", "_init", "", "g"]);
    }

    #[test]
    fn large_string_tables_are_read_on_demand_and_public_aliases_win() {
        let long = "x".repeat(NAME_BYTES[0] * 2);
        let file = crate::fuzzing::in_memory(format!("pad\0read\0__read\0{long}\0").as_bytes());
        let mut table = SymbolTable::default();
        let names = Names::in_file(&file, 4, IN_MEMORY_BYTES_LIMIT + 1).unwrap();
        let listed =
            [(16, 0), (16, 5), (32, 12)].map(|(start, name)| (Listed::sized(start, 8), name));
        table.add(listed.into_iter(), names);
        assert_eq!([16, 32].map(|address| table.find(address).unwrap().name), ["read", &long]);
    }
}
