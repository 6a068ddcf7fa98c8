//! Tracks one program's executable mappings, none of which overlaps another.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::mapping::Mapping;

/// A program's mappings, keyed by start address. Cloning is cheap: a child shares its parent's mappings until either
/// changes them.
#[derive(Clone, Debug)]
pub struct AddressSpace(Arc<BTreeMap<u64, Mapping>>);

/// Every fork and exec starts from an empty address space, so all the empty ones share one allocation.
impl Default for AddressSpace {
    fn default() -> Self {
        static EMPTY: LazyLock<AddressSpace> = LazyLock::new(|| AddressSpace(Arc::default()));
        EMPTY.clone()
    }
}

impl AddressSpace {
    #[inline]
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        self.nearest_below(address).filter(|mapping| address < mapping.span.end)
    }

    /// Returns the last mapping that begins at or before `address`.
    #[inline]
    pub fn nearest_below(&self, address: u64) -> Option<&Mapping> {
        self.0.range(..=address).next_back().map(|(_, mapping)| mapping)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Mapping> {
        self.0.values()
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Returns the mappings in the order in which a recording should list them, with files before anonymous memory.
    /// `perf inject -j` drops a JIT's anonymous mappings only after it has seen the mapping of the JIT's dump file.
    pub fn files_first(&self) -> Vec<Mapping> {
        let mut mappings: Vec<_> = self.iter().cloned().collect();
        mappings.sort_by_key(Mapping::is_anonymous);
        mappings
    }

    /// Returns the mappings that share an address with `range`, highest first.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Mapping> {
        let below_end = self.0.range(..range.end).rev().map(|(_, mapping)| mapping);
        below_end.take_while(move |mapping| mapping.span.end > range.start)
    }

    /// Adds a mapping over whatever was there, as mmap does.
    pub fn insert(&mut self, new: Mapping) {
        let (start, end) = (new.span.start, new.span.end);
        if start >= end {
            return;
        }
        let covered: Vec<_> = self.overlapping(start..end).cloned().collect();
        let by_start = Arc::make_mut(&mut self.0);
        for old in covered {
            by_start.remove(&old.span.start);
            if old.span.start < start {
                by_start.insert(old.span.start, old.clipped(0, start));
            }
            if old.span.end > end {
                by_start.insert(end, old.clipped(end, u64::MAX));
            }
        }
        by_start.insert(start, new);
    }

    /// Returns whether `new` replaces a binary's code with huge pages, which then hold a copy of that code.
    pub fn is_moving_text(&self, new: &Mapping) -> bool {
        let holds = |old: &Mapping| {
            old.span.is_code() && !old.file.is_memory() && new.span.end <= old.span.end
        };
        new.may_be_moved_text() && self.find(new.span.start).is_some_and(holds)
    }

    /// Returns the parts of `range` that no mapping covers.
    pub fn holes(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let mut holes = Vec::new();
        let mut end = range.end;
        for mapping in self.overlapping(range.clone()) {
            holes.push(mapping.span.end..end);
            end = mapping.span.start;
        }
        holes.push(range.start..end);
        holes.retain(|hole| !hole.is_empty());
        holes
    }

    /// Returns whether every address of `mapping` is already mapped to the same part of the same file.
    pub fn agrees_with(&self, mapping: &Mapping) -> bool {
        let range = mapping.span.start..mapping.span.end;
        let bias = |mapping: &Mapping| mapping.span.start.wrapping_sub(mapping.span.file_offset);
        let is_same = |known: &Mapping| {
            known.file.path == mapping.file.path
                && (known.is_anonymous() || bias(known) == bias(mapping))
        };
        self.holes(range.clone()).is_empty() && self.overlapping(range).all(is_same)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, proptest};

    use super::*;
    use crate::testing::{mapping, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_address_shows_what_was_last_mapped_there(
            ranges in prop::collection::vec((0..60_u64, 0..20_u64), 0..12),
        ) {
            let mut space = AddressSpace::default();
            let mut expected = [None; 80];
            for (index, &(start, length)) in ranges.iter().enumerate() {
                space.insert(mapping(start, start + length, &index.to_string()));
                for offset in 0..length {
                    expected[(start + offset) as usize] = Some((index, offset));
                }
            }
            let holes = space.holes(0..80);
            for (address, expected) in (0..).zip(expected) {
                let found = space.find(address).map(|found| {
                    let index = str::from_utf8(&found.file.path).unwrap().parse().unwrap();
                    (index, found.span.file_offset + address - found.span.start)
                });
                assert_eq!(found, expected);
                assert_eq!(holes.iter().any(|hole| hole.contains(&address)), expected.is_none());
            }
        }
    }
}
