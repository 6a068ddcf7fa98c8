//! Finds the few functions of Go's runtime and library that perfweave needs, in one pass over the table of functions.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::function_table::{Field, Table};
use crate::programs::runtimes::memory::Memory;

/// Every wanted name is shorter than this.
const NAME_BYTES: usize = 64;
/// An assembly function shares its name with the wrapper through which Go calls it.
const NAMESAKES_LIMIT: usize = 2;

pub struct Landmarks(FxHashMap<&'static [u8], Vec<Range<u64>>>);

impl Landmarks {
    pub fn find(
        memory: &dyn Memory,
        table: &Table,
        names: impl Iterator<Item = &'static str>,
    ) -> Self {
        let mut found: FxHashMap<_, _> = names.map(|name| (name.as_bytes(), Vec::new())).collect();
        for entry in table.entries(memory) {
            let name = entry.field(memory, Field::Name).and_then(|offset| {
                memory.read::<[u8; NAME_BYTES]>(table.name_address(offset)?, 0u8)
            });
            let places = name.and_then(|name| found.get_mut(&name[..memchr::memchr(0, &name)?]));
            if let Some(places) = places.filter(|places| places.len() < NAMESAKES_LIMIT) {
                places.push(entry.code);
            }
        }
        Self(found)
    }

    /// Returns the code of the functions that have this name.
    pub fn code_of(&self, name: &str) -> &[Range<u64>] {
        self.0.get(name.as_bytes()).map_or(&[], Vec::as_slice)
    }

    /// Returns whether a call in the function `name` returns to `address`.
    pub fn has_return(&self, name: &str, address: u64) -> bool {
        self.code_of(name).iter().any(|code| code.contains(&address.wrapping_sub(1)))
    }
}
