//! Caches the unwind tables of the binaries that samples hit, in bounded memory.

use rustc_hash::FxHashMap;

use super::eh_frame::EhFrame;
use super::registers::Processor;
use super::sources::BinarySource;
use super::table::{Class, OVERHEAD_BYTES, Table};
use crate::events::{MappedFile, Mapping};
use crate::programs::binaries::layout::Layout;

/// A table that was used this recently is not dropped to make room for another. Otherwise each sample could
/// load several tables.
const IN_USE_NS: u64 = 1_000_000_000;

struct Entry {
    state: State,
    /// The memory that the table takes, or would take if it were loaded.
    bytes: u64,
    used_ns: u64,
}

enum State {
    Loaded(Box<Table>),
    /// The binary was not found, or is not ELF.
    Missing,
    /// There was no room for the table.
    Refused {
        retry_ns: u64,
    },
}

/// What the cache has for an address.
pub enum Lookup<'a> {
    /// The binary's table, the address as the linker gave it, and the address's class.
    Found(&'a mut Table, u64, Class),
    NoTable,
    NoRoom,
}

pub struct TableCache {
    pub processor: Processor,
    source: Box<dyn BinarySource>,
    entries: FxHashMap<u64, Entry>,
    limit_bytes: u64,
    held_bytes: u64,
    /// The time of the sample that is being unwound.
    pub now_ns: u64,
    /// Whether the current sample is of the recorder itself, whose tables get only the room that no other table needs.
    pub is_recorders: bool,
}

impl Entry {
    fn held_bytes(&self) -> u64 {
        if let State::Loaded(_) = self.state { self.bytes } else { 2 * size_of::<Self>() as u64 }
    }
}

impl TableCache {
    pub fn new(processor: Processor, source: Box<dyn BinarySource>, limit_bytes: u64) -> Self {
        Self {
            processor,
            source,
            entries: FxHashMap::default(),
            limit_bytes,
            held_bytes: 0,
            now_ns: 0,
            is_recorders: false,
        }
    }

    #[inline]
    pub fn look_up(&mut self, mapping: &Mapping, address: u64) -> Lookup<'_> {
        let Some(key) = self.source.key(&mapping.file) else { return Lookup::NoTable };
        let is_settled = self.entries.get(&key).is_some_and(
            |entry| !matches!(entry.state, State::Refused { retry_ns } if retry_ns <= self.now_ns),
        );
        if !is_settled {
            self.load(key, &mapping.file);
        }
        let Some(entry) = self.entries.get_mut(&key) else { return Lookup::NoRoom };
        if !self.is_recorders {
            entry.used_ns = self.now_ns;
        }
        let table = match &mut entry.state {
            State::Loaded(table) => table,
            State::Missing => return Lookup::NoTable,
            State::Refused { .. } => return Lookup::NoRoom,
        };
        let Some(address) = table.layout.address_of(mapping.file_offset_of(address)) else {
            return Lookup::NoTable;
        };
        let class = table.class_at(address, || self.source.open(&mapping.file));
        Lookup::Found(table, address, class)
    }

    #[cold]
    fn load(&mut self, key: u64, mapped: &MappedFile) {
        self.held_bytes -= self.entries.remove(&key).map_or(0, |entry| entry.held_bytes());
        let mut entry = Entry { state: State::Missing, bytes: 0, used_ns: 0 };
        if let Some(file) = self.source.open(mapped)
            && let Some(layout) = Layout::read(&file)
        {
            entry.bytes = EhFrame::bytes_in(&layout).saturating_add(OVERHEAD_BYTES);
            entry.state = if self.make_room(entry.bytes) {
                let eh_frame = EhFrame::read(&file, &layout, entry.bytes);
                State::Loaded(Box::new(Table::new(self.processor, layout, eh_frame)))
            } else {
                State::Refused { retry_ns: self.now_ns.saturating_add(IN_USE_NS) }
            };
        }
        if self.make_room(entry.held_bytes()) {
            self.held_bytes += entry.held_bytes();
            self.entries.insert(key, entry);
        }
    }

    /// Makes room for `bytes` by dropping idle entries, least recently used first. Returns false and drops nothing if
    /// that would not be enough.
    fn make_room(&mut self, bytes: u64) -> bool {
        let mut excess_bytes =
            self.held_bytes.saturating_add(bytes).saturating_sub(self.limit_bytes);
        if excess_bytes == 0 || self.is_recorders {
            return excess_bytes == 0;
        }
        let is_idle = |entry: &Entry| entry.used_ns.saturating_add(IN_USE_NS) <= self.now_ns;
        let idle = self.entries.iter().filter(|(_, entry)| is_idle(entry));
        let mut idle: Vec<_> =
            idle.map(|(&key, entry)| (entry.used_ns, key, entry.held_bytes())).collect();
        if idle.iter().map(|&(.., bytes)| bytes).sum::<u64>() < excess_bytes {
            return false;
        }
        idle.sort_unstable_by(|a, b| b.cmp(a));
        while let Some((_, key, bytes)) = idle.pop_if(|_| excess_bytes > 0) {
            self.entries.remove(&key);
            self.held_bytes -= bytes;
            excess_bytes = excess_bytes.saturating_sub(bytes);
        }
        true
    }
}
