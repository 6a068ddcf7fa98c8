//! Reads files, lines and inlined calls from the table of functions, from Go 1.18 on.

use std::fs::File;
use std::ops::Range;

use super::contents::Contents;
use super::function_table::{Entry, Field, Format, Table, text_at};
use crate::programs::binaries::layout::Layout;
use crate::programs::runtimes::function::{Call, Function};
use crate::programs::runtimes::native_code::LineTable;

/// A description ends with two lists. This is the place in the first of the table that gives each address's inlined call.
const INLINED_INDICES: u64 = 2;
/// This is the place in the second of the array of the function's inlined calls.
const INLINED_CALLS: u64 = 3;
const INLINED_DEPTH_LIMIT: usize = 64;

/// The words of `moduledata` among which `gofunc` lies, the address from which the second list counts.
const BASE_WORDS: Range<u64> = 36..52;
/// A word is taken for `gofunc` if it leads to sound inlined calls for so many of the first functions that have some.
const WITNESSES: usize = 16;
const WITNESS_SEARCH_LIMIT: usize = 2000;

pub struct Lines {
    contents: Contents,
    table: Table,
    /// The value of `gofunc`. It cannot be found in a program that was built without inlining, and is not needed there.
    base: Option<u64>,
}

/// Where a function has its inlined calls, as offsets.
struct Inlining {
    indices: u32,
    calls: u32,
}

pub fn read(binary: &File, layout: &Layout) -> Option<Box<dyn LineTable>> {
    let contents = Contents::new(binary, layout, u64::MAX)?;
    let table = Table::find(&contents, layout).filter(|table| table.format >= Format::Go1_18)?;
    let mut lines = Lines { contents, table, base: None };
    lines.base = lines.find_base();
    Some(Box::new(lines))
}

impl LineTable for Lines {
    fn calls_at(&self, mut address: u64) -> Option<Vec<Call>> {
        let entry = self.table.entry_at(&self.contents, address)?;
        let (inlining, mut calls) = (self.inlining(&entry), Vec::new());
        while calls.len() < INLINED_DEPTH_LIMIT {
            let Some((inlining, index)) =
                inlining.as_ref().and_then(|it| Some((it, self.index_at(&entry, it, address)?)))
            else {
                calls.push(self.call(
                    &entry,
                    entry.field(&self.contents, Field::Name)?,
                    address,
                )?);
                return Some(calls);
            };
            let (name, in_caller) = self.inlined(self.base?, &entry, inlining, index)?;
            calls.push(self.call(&entry, name, address)?);
            address = in_caller;
        }
        None
    }
}

impl Lines {
    /// Releases add fields to `moduledata`, and a binary has no descriptor of it, so each possible word is tried.
    fn find_base(&self) -> Option<u64> {
        let memory = self.contents.memory();
        let entries = self.table.entries(memory).take(WITNESS_SEARCH_LIMIT);
        let witnesses: Vec<_> = entries
            .filter_map(|entry| Some((self.inlining(&entry)?, entry)))
            .take(WITNESSES)
            .collect();
        let is_base = |&base: &u64| {
            let first_name = |(inlining, entry): &(Inlining, Entry)| {
                let (name, in_caller) = self.inlined(base, entry, inlining, 0)?;
                // The first inlined call is made by the function itself.
                self.index_at(entry, inlining, in_caller).is_none().then_some(name)
            };
            let names: Option<Vec<_>> = witnesses.iter().map(first_name).collect();
            // Memory that is all zeros would pass the other checks.
            names.is_some_and(|names| names.iter().any(|&name| name != 0))
        };
        let module = self.table.module?;
        BASE_WORDS.filter_map(|word| memory.pointer(module, 8 * word)).find(is_base)
    }

    fn inlining(&self, entry: &Entry) -> Option<Inlining> {
        let memory = self.contents.memory();
        let lists: u64 = if self.table.format == Format::Go1_18 { 36 } else { 40 };
        let first_length = u64::from(entry.field(memory, Field::ValueTableCount)?);
        let second_length = u64::from(memory.read::<u8>(entry.description, lists - 1)?);
        (INLINED_INDICES < first_length && INLINED_CALLS < second_length).then_some(())?;
        let listed = |index: u64| memory.read(entry.description, lists + 4 * index);
        Some(Inlining {
            indices: listed(INLINED_INDICES)?,
            calls: listed(first_length + INLINED_CALLS).filter(|&offset| offset != u32::MAX)?,
        })
    }

    /// Returns the index of the innermost inlined call at `address`, or `None` in the function's own code.
    fn index_at(&self, entry: &Entry, inlining: &Inlining, address: u64) -> Option<u32> {
        self.table.value_at(&self.contents, entry, inlining.indices, address)?.try_into().ok()
    }

    /// Returns the offset of an inlined function's name, and the address of an instruction that has the line of its call.
    fn inlined(
        &self,
        base: u64,
        entry: &Entry,
        inlining: &Inlining,
        index: u32,
    ) -> Option<(u32, u64)> {
        let memory = self.contents.memory();
        let (bytes, name_field) =
            if self.table.format == Format::Go1_18 { (20, 12) } else { (16, 4) };
        let offset = u64::from(inlining.calls) + bytes * u64::from(index) + name_field;
        let [name, in_caller]: [u32; 2] = memory.read(base, offset)?;
        let follows_nul =
            || memory.read(self.table.name_address(name - 1)?, 0u8).map(|it: u8| it == 0);
        (name == 0 || follows_nul()?).then_some(())?;
        let in_caller = entry.code.start.checked_add(in_caller.into())?;
        entry.code.contains(&in_caller).then_some((name, in_caller))
    }

    fn call(&self, entry: &Entry, name: u32, address: u64) -> Option<Call> {
        let memory = self.contents.memory();
        let value = |field| {
            u32::try_from(self.table.value_at(
                memory,
                entry,
                entry.field(memory, field)?,
                address,
            )?)
            .ok()
        };
        let path = value(Field::Files).and_then(|file| {
            let index = u64::from(entry.field(memory, Field::Unit)?) + u64::from(file);
            let offset: u32 = memory.read(self.table.unit_files, 4 * index)?;
            text_at(memory, self.table.paths.checked_add(offset.into())?)
        });
        let name = text_at(memory, self.table.name_address(name)?)?;
        let line = value(Field::Lines).filter(|&line| line != 0 && path.is_some());
        Some(Call { function: Function::new(&name, &path.unwrap_or_default()), line })
    }
}
