//! Caches the unwind tables of the binaries that samples hit, in bounded memory.

use std::cell::OnceCell;

use rustc_hash::FxHashMap;

use super::class::Class;
use super::debug_frame::DebugFrame;
use super::eh_frame::EhFrame;
use super::registers::Processor;
use super::sources::BinarySource;
use super::table::{OVERHEAD_BYTES, Table};
use crate::events::{MappedFile, Mapping};
use crate::programs::binaries::debug_section::DebugSection;
use crate::programs::binaries::layout::Layout;
use crate::programs::runtimes::native_code;

/// A table that was used this recently is not dropped to make room for another. Otherwise each sample could
/// load several tables.
const IN_USE_NS: u64 = 1_000_000_000;

/// A callback that returns the process's mapping of code at an address.
pub type FindCode<'a> = &'a dyn Fn(u64) -> Option<&'a Mapping>;

struct Entry {
    state: State,
    /// The memory that the table takes, or would take if it were loaded.
    bytes: u64,
    used_ns: u64,
    /// When to look for a `.debug_frame`, should an address need one, or `None` if that is settled. It is zero at first, and
    /// later than that if there was no room.
    debug_frame_due_ns: Option<u64>,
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
        let mut found = self.class_if_loaded(key, mapping, address);
        if found.is_none() {
            found = self.load_and_classify(key, mapping, address);
        }
        let Some(entry) = self.entries.get_mut(&key) else { return Lookup::NoRoom };
        if !self.is_recorders {
            entry.used_ns = self.now_ns;
        }
        match (&mut entry.state, found) {
            (State::Loaded(table), Some((address, class))) => Lookup::Found(table, address, class),
            (State::Loaded(_), None) if entry.debug_frame_due_ns > Some(0) => Lookup::NoRoom,
            (State::Loaded(_) | State::Missing, _) => Lookup::NoTable,
            (State::Refused { .. }, _) => Lookup::NoRoom,
        }
    }

    /// Returns the address as the linker gave it and its class, unless a table that is not loaded may describe it.
    #[inline]
    fn class_if_loaded(
        &mut self,
        key: u64,
        mapping: &Mapping,
        address: u64,
    ) -> Option<(u64, Class)> {
        let entry = self.entries.get_mut(&key)?;
        let State::Loaded(table) = &mut entry.state else { return None };
        let address = table.layout.address_of(mapping.file_offset_of(address))?;
        let class = table.class_at(address, || self.source.open(&mapping.file));
        (!class.lacks_rules() || entry.debug_frame_due_ns.is_none()).then_some((address, class))
    }

    #[cold]
    fn load_and_classify(
        &mut self,
        key: u64,
        mapping: &Mapping,
        address: u64,
    ) -> Option<(u64, Class)> {
        match self.entries.get(&key).map(|entry| &entry.state) {
            Some(State::Missing) => return None,
            Some(&State::Refused { retry_ns }) if self.now_ns < retry_ns => return None,
            Some(State::Loaded(_)) => {}
            _ => self.load(key, &mapping.file),
        }
        self.class_if_loaded(key, mapping, address).or_else(|| {
            self.entries.get(&key)?.debug_frame_due_ns.filter(|&due_ns| due_ns <= self.now_ns)?;
            // The entry is out of the cache meanwhile, so that it is not dropped to make room for itself.
            let mut entry = self.entries.remove(&key)?;
            entry.debug_frame_due_ns = None;
            self.load_debug_frame(&mut entry, &mapping.file);
            self.entries.insert(key, entry);
            self.class_if_loaded(key, mapping, address)
        })
    }

    /// Adds the `.debug_frame` of the binary, or else of its debug file, to the entry's table.
    fn load_debug_frame(&mut self, entry: &mut Entry, mapped: &MappedFile) -> Option<()> {
        let State::Loaded(table) = &mut entry.state else { return None };
        let (binary, debug_file) = (self.source.open(mapped)?, OnceCell::new());
        let section = DebugSection::find(&binary, ".debug_frame").or_else(|| {
            let file = debug_file.get_or_init(|| self.source.debug_file(mapped, &binary));
            DebugSection::find(file.as_ref()?, ".debug_frame")
        })?;
        let bytes = DebugFrame::bytes_for(&section);
        if !self.make_room(bytes) {
            entry.debug_frame_due_ns = Some(self.now_ns.saturating_add(IN_USE_NS));
            return None;
        }
        table.add_debug_frame(DebugFrame::read(&section)?);
        entry.bytes += bytes;
        self.held_bytes += bytes;
        Some(())
    }

    fn load(&mut self, key: u64, mapped: &MappedFile) {
        self.held_bytes -= self.entries.remove(&key).map_or(0, |entry| entry.held_bytes());
        let mut entry =
            Entry { state: State::Missing, bytes: 0, used_ns: 0, debug_frame_due_ns: None };
        if let Some(file) = self.source.open(mapped)
            && let Some(layout) = Layout::read(&file)
        {
            entry.bytes = EhFrame::bytes_in(&layout).saturating_add(OVERHEAD_BYTES);
            entry.state = if self.make_room(entry.bytes) {
                // A runtime with conventions of its own keeps frame pointers. They cross from stack to stack, which the rules
                // in its `.debug_frame` do not.
                let has_own_conventions = native_code().any(|code| (code.is_program)(&layout));
                entry.debug_frame_due_ns = (!has_own_conventions).then_some(0);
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
