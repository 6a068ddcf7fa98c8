//! Reads a binary's own symbol tables, for the few names that the recorder needs while it records.

use std::fs::File;
use std::os::unix::fs::FileExt;

use object::LittleEndian as LE;
use object::elf::Sym64;
use object::read::elf::Sym;

use super::demangle::demangled;
use super::layout::{Extent, Layout};
use crate::events::perf_data::cursor::until_nul;
use crate::text::for_json;

/// A table's symbols are read whole, so a table with more bytes of them than this is not read at all.
const TABLE_BYTES_LIMIT: u64 = 8 << 20;
const NAME_BYTES_LIMIT: usize = 1024;
/// Names are searched in pieces of this size, since those of a large C++ program take many megabytes.
const PIECE_BYTES: usize = 256 << 10;

pub struct SymbolTable<'a> {
    file: &'a File,
    symbols: Vec<u8>,
    names: Extent,
}

impl<'a> SymbolTable<'a> {
    /// Returns the full table and then the dynamic one, as far as the binary has them.
    pub fn all(layout: &'a Layout, file: &'a File) -> impl Iterator<Item = Self> {
        Self::read(layout, file, ".symtab", ".strtab")
            .into_iter()
            .chain(Self::exported(layout, file))
    }

    pub fn exported(layout: &Layout, file: &'a File) -> Option<Self> {
        Self::read(layout, file, ".dynsym", ".dynstr")
    }

    fn read(layout: &Layout, file: &'a File, symbols: &str, names: &str) -> Option<Self> {
        let symbols = layout.section(symbols)?.read(file, TABLE_BYTES_LIMIT)?;
        Some(Self { file, symbols, names: layout.section(names)? })
    }

    pub fn symbols(&self) -> &[Sym64<LE>] {
        object::slice_from_all_bytes(&self.symbols).unwrap_or_default()
    }

    /// Returns the symbol's demangled name.
    pub fn name(&self, symbol: &Sym64<LE>) -> Option<String> {
        let mut name = [0; NAME_BYTES_LIMIT];
        self.file
            .read_at(&mut name, self.names.file_offset.checked_add(symbol.st_name(LE).into())?)
            .ok()?;
        Some(demangled(&for_json(until_nul(&name))))
    }

    /// Returns the symbols whose mangled names contain one of `words`, and perhaps some others.
    pub fn containing(&self, words: &[&str]) -> impl Iterator<Item = &Sym64<LE>> {
        // For each word that is found, the offsets at which a name can begin and still contain it.
        let (mut starts, mut piece) = (Vec::new(), vec![0; PIECE_BYTES + NAME_BYTES_LIMIT]);
        for offset in (0..self.names.bytes.min(u32::MAX.into())).step_by(PIECE_BYTES) {
            let Ok(bytes @ 1..) =
                self.file.read_at(&mut piece, self.names.file_offset.saturating_add(offset))
            else {
                break;
            };
            for at in words.iter().flat_map(|word| memchr::memmem::find_iter(&piece[..bytes], word))
            {
                let earliest = at.saturating_sub(NAME_BYTES_LIMIT);
                let start =
                    memchr::memrchr(0, &piece[earliest..at]).map_or(earliest, |nul| earliest + nul);
                starts.push((offset + at as u64, offset + start as u64));
            }
        }
        starts.sort_unstable();
        self.symbols().iter().filter(move |symbol| {
            let name_at = u64::from(symbol.st_name(LE));
            starts
                .get(starts.partition_point(|&(last, _)| last < name_at))
                .is_some_and(|&(_, first)| first <= name_at)
        })
    }
}
