//! Remembers the labels of one connection's prepared statements, within a bound. When the bound is reached, the
//! statement that was used longest ago is forgotten.

use std::hash::BuildHasher;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;

use super::label::constant;

const STATEMENTS_LIMIT: usize = 256;
pub const BYTES_LIMIT: usize = 32 << 10;

/// A connection that prepares nothing pays for one pointer.
#[derive(Default)]
pub struct Statements(Option<Box<Table>>);

#[derive(Default)]
struct Table {
    /// The entries are sorted by `name_hash`.
    entries: Vec<Entry>,
    label_bytes: usize,
    uses: u64,
}

struct Entry {
    /// Drivers make names as long as labels, so only a hash is kept. A collision would swap two safe labels.
    name_hash: u64,
    last_use: u64,
    label: Arc<[u8]>,
}

impl Statements {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |table| table.bytes())
    }

    pub fn get(&mut self, name: &[u8]) -> Option<Arc<[u8]>> {
        let table = self.0.as_mut()?;
        let index = table.find(name).ok()?;
        table.uses += 1;
        table.entries[index].last_use = table.uses;
        Some(table.entries[index].label.clone())
    }

    /// Returns the label of a request that runs the statement `name`, whose text may not have been seen.
    pub fn label_of(&mut self, name: &[u8]) -> Arc<[u8]> {
        self.get(name).unwrap_or_else(|| constant!("prepared statement"))
    }

    /// Remembers `label` and returns the shared copy. Nothing is allocated if `name` has that label already.
    pub fn insert(&mut self, name: &[u8], label: &[u8]) -> Arc<[u8]> {
        if let Some(same) = self.get(name).filter(|known| **known == *label) {
            return same;
        }
        self.remove(name);
        let table = self.0.get_or_insert_default();
        if table.entries.len() == STATEMENTS_LIMIT {
            table.remove_oldest();
        }
        let (Ok(index) | Err(index)) = table.find(name);
        let label = Arc::<[u8]>::from(label);
        table.uses += 1;
        table.label_bytes += heap_bytes(&label);
        let name_hash = FxBuildHasher.hash_one(name);
        table
            .entries
            .insert(index, Entry { name_hash, last_use: table.uses, label: label.clone() });
        while table.bytes() > BYTES_LIMIT && !table.entries.is_empty() {
            table.remove_oldest();
        }
        label
    }

    pub fn remove(&mut self, name: &[u8]) {
        if let Some(table) = &mut self.0
            && let Ok(index) = table.find(name)
        {
            table.remove(index);
        }
    }
}

impl Table {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.entries.capacity() * size_of::<Entry>() + self.label_bytes
    }

    fn find(&self, name: &[u8]) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&FxBuildHasher.hash_one(name), |entry| entry.name_hash)
    }

    fn remove(&mut self, index: usize) {
        self.label_bytes -= heap_bytes(&self.entries.remove(index).label);
    }

    fn remove_oldest(&mut self) {
        if let Some(index) =
            (0..self.entries.len()).min_by_key(|&index| self.entries[index].last_use)
        {
            self.remove(index);
        }
    }
}

/// Counts a label and the two reference counts in front of it.
fn heap_bytes(label: &[u8]) -> usize {
    label.len() + 2 * size_of::<usize>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_statement_in_use_outlives_a_flood_of_others() {
        for label in [&b"short"[..], &[b'x'; 255]] {
            let mut statements = Statements::default();
            let busy = statements.insert(b"busy", b"select ?");
            for id in 0..1000_u32 {
                statements.insert(&id.to_le_bytes(), label);
                assert!(Arc::ptr_eq(&statements.insert(b"busy", b"select ?"), &busy));
                assert!(statements.bytes() <= BYTES_LIMIT);
            }
            assert_eq!(statements.get(&(999 - 255_u32).to_le_bytes()), None);
            assert_eq!(*statements.label_of(&999_u32.to_le_bytes()), *label);
        }
    }
}
