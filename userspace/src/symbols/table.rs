//! Functions by address.

use std::fs::File;
use std::os::unix::fs::FileExt;

use crate::format::cursor::until_nul;
use crate::text::for_json;

/// A symbol without a size covers at most this many bytes.
const UNSIZED_BYTES_LIMIT: u64 = 1 << 16;
/// Larger string tables are read on demand: they can reach 100 MB, and a report needs few names.
const IN_MEMORY_BYTES_LIMIT: u64 = 256 << 10;
/// A name is read with the first length, and again with the second if no NUL was found.
const NAME_BYTES: [usize; 2] = [512, 64 << 10];

#[derive(Default)]
pub struct SymbolTable {
    /// Sorted by address. Symbols at one address keep the order in which they were added.
    symbols: Vec<Symbol>,
    names: Vec<Names>,
}

struct Symbol {
    start: u64,
    /// Zero if it is not known.
    bytes: u32,
    /// Which of the table's `names`, and where in it.
    name: (u32, u32),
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
    /// Takes the start, the size or zero, and the name of each.
    pub fn new<'a>(listed: impl Iterator<Item = (u64, u64, &'a [u8])>) -> Self {
        let (mut table, mut names) = (Self::default(), Vec::new());
        table.list(listed.map_while(|(start, bytes, name)| {
            let index = names.len().try_into().ok()?;
            names.extend(name.iter().chain(&[0]));
            Some((start, bytes, index))
        }));
        table.names.push(Names::InMemory(names));
        table
    }

    /// Like `new`, but each name is given as its offset in `names`.
    pub fn add(&mut self, listed: impl Iterator<Item = (u64, u64, u32)>, names: Names) {
        self.list(listed);
        self.names.push(names);
    }

    fn list(&mut self, listed: impl Iterator<Item = (u64, u64, u32)>) {
        let source = self.names.len() as u32;
        self.symbols.extend(listed.map(|(start, bytes, index)| Symbol {
            start,
            bytes: bytes.try_into().unwrap_or(u32::MAX),
            name: (source, index),
        }));
        self.symbols.sort_by_key(|symbol| symbol.start);
    }

    pub fn name_at(&self, address: u64) -> Option<String> {
        let below = &self.symbols[..self.symbols.partition_point(|symbol| symbol.start <= address)];
        let start = below.last()?.start;
        let mut aliases =
            below.iter().rev().take_while(|symbol| symbol.start == start).filter_map(|symbol| {
                Some((symbol.bytes, self.names[symbol.name.0 as usize].at(symbol.name.1)?))
            });
        // Of several aliases, takes the last that does not begin with `__`, or else the last.
        let is_public = |(_, name): &(u32, Vec<u8>)| !name.starts_with(b"__");
        let last = aliases.next()?;
        let (bytes, name) =
            if is_public(&last) { last } else { aliases.find(is_public).unwrap_or(last) };
        let size = if bytes == 0 { UNSIZED_BYTES_LIMIT } else { bytes.into() };
        (address - start < size).then(|| demangled(&for_json(&name)))
    }
}

fn demangled(name: &str) -> String {
    let rust = rustc_demangle::try_demangle(name)
        .ok()
        .filter(|_| name.starts_with("_R") || name.contains("17h"));
    let cpp = || {
        let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
        cpp_demangle::Symbol::new(name)
            .ok()
            .filter(|_| name.starts_with("_Z"))?
            .demangle_with_options(&options)
            .ok()
    };
    rust.map(|rust| format!("{rust:#}")).or_else(cpp).unwrap_or_else(|| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_demangled_and_end_with_their_function() {
        let symbols: [(_, _, &[u8]); 3] = [
            (16, 8, b"_ZN4shop4Cart3addEi"),
            (32, 8, b"_ZN4shop3pay17h0123456789abcdefE"),
            (48, 8, b"f"),
        ];
        let table = SymbolTable::new(symbols.into_iter());
        let names = [8, 23, 24, 32, 48].map(|address| table.name_at(address).unwrap_or_default());
        assert_eq!(names, ["", "shop::Cart::add", "", "shop::pay", "f"]);
    }

    #[test]
    fn large_string_tables_are_read_on_demand_and_public_aliases_win() {
        let long = "x".repeat(NAME_BYTES[0] * 2);
        let file = crate::fuzzing::in_memory(format!("pad\0read\0__read\0{long}\0").as_bytes());
        let mut table = SymbolTable::default();
        let names = Names::in_file(&file, 4, IN_MEMORY_BYTES_LIMIT + 1).unwrap();
        table.add([(16, 8, 0), (16, 8, 5), (32, 8, 12)].into_iter(), names);
        assert_eq!([16, 32].map(|address| table.name_at(address).unwrap()), ["read", &long]);
    }
}
