//! The contents of a Go binary by the linker's addresses, with its pointers in place. They are read a page at a time, and
//! only a few pages are kept, so the cost does not grow with the file.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;

use object::elf;
use zerocopy::{FromBytes, IntoBytes};

use crate::programs::binaries::layout::{Extent, Layout};
use crate::programs::runtimes::memory::Memory;

const PAGE_BYTES: u64 = 16 << 10;
const KEPT_PAGES: usize = 16;

pub struct Contents {
    file: File,
    segments: Vec<Extent>,
    /// The relocations, if the linker left the pointers out of the file.
    relocations: Option<Extent>,
    /// Each page with its address, the last used first.
    pages: RefCell<Vec<(u64, Vec<u8>)>>,
    /// How much more may be read from the file. A damaged table could otherwise have a page read for each of its entries.
    room_bytes: Cell<u64>,
}

#[derive(Default, FromBytes, IntoBytes)]
#[repr(C)]
struct Relocation {
    address: u64,
    kind: u32,
    symbol: u32,
    addend: u64,
}

impl Relocation {
    fn is_relative(&self) -> bool {
        matches!(self.kind, elf::R_X86_64_RELATIVE | elf::R_AARCH64_RELATIVE)
    }
}

impl Contents {
    /// Reads fail once `limit_bytes` have been read from the file.
    pub fn new(file: &File, layout: &Layout, limit_bytes: u64) -> Option<Self> {
        let mut contents = Self {
            file: file.try_clone().ok()?,
            segments: layout.segments.iter().map(|&(segment, _)| segment).collect(),
            relocations: None,
            pages: RefCell::default(),
            room_bytes: limit_bytes.into(),
        };
        // Go's linker and GNU's write each pointer as well as its relocation. LLVM's writes only the relocation.
        let lacks_pointers = |table: &Extent| {
            let first = contents.relocation(table, 0).filter(Relocation::is_relative);
            first.is_some_and(|it| contents.memory().pointer(it.address, 0u8) != Some(it.addend))
        };
        contents.relocations = layout.section(".rela.dyn").filter(lacks_pointers);
        contents.pages.get_mut().clear();
        Some(contents)
    }

    pub fn memory(&self) -> &dyn Memory {
        self
    }

    fn relocation(&self, table: &Extent, index: u64) -> Option<Relocation> {
        let mut relocation = Relocation::default();
        let offset = table.file_offset.checked_add(index * size_of::<Relocation>() as u64)?;
        self.file.read_exact_at(relocation.as_mut_bytes(), offset).ok().map(|()| relocation)
    }

    /// Reads the page that has `address`, as far as it lies in that address's segment.
    fn read_page(&self, address: u64) -> Option<(u64, Vec<u8>)> {
        let segment = self.segments.iter().find(|it| it.addresses().contains(&address))?;
        self.room_bytes.set(self.room_bytes.get().checked_sub(PAGE_BYTES)?);
        let start = (address - address % PAGE_BYTES).max(segment.address);
        let file_offset = segment.file_offset.checked_add(start - segment.address)?;
        let bytes = (segment.addresses().end - start).min(PAGE_BYTES - start % PAGE_BYTES);
        let mut page = Extent { file_offset, address: start, bytes }.read(&self.file, bytes)?;
        if let Some(table) = &self.relocations {
            self.relocate(table, start, &mut page)?;
        }
        Some((start, page))
    }

    /// Puts the pointers into the page at `start`. The relative relocations come first in `table`, sorted by address.
    fn relocate(&self, table: &Extent, start: u64, page: &mut [u8]) -> Option<()> {
        let entry_bytes = size_of::<Relocation>() as u64;
        let first = partition_point(table.bytes / entry_bytes, |index| {
            self.relocation(table, index).map(|it| it.is_relative() && it.address < start)
        })?;
        let file_offset = table.file_offset.checked_add(first * entry_bytes)?;
        let bytes = (table.bytes - first * entry_bytes).min(PAGE_BYTES / 8 * entry_bytes);
        let entries = Extent { file_offset, address: 0, bytes }.read(&self.file, bytes)?;
        let entries = entries.chunks(entry_bytes as usize).flat_map(Relocation::read_from_bytes);
        for relocation in entries.filter(Relocation::is_relative) {
            let rest = page.get_mut(relocation.address.wrapping_sub(start) as usize..);
            if let Some(word) = rest.and_then(<[u8]>::first_chunk_mut) {
                *word = relocation.addend.to_le_bytes();
            }
        }
        Some(())
    }
}

impl Memory for Contents {
    fn fill(&self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        let mut pages = self.pages.borrow_mut();
        while !buffer.is_empty() {
            let holds =
                |(start, page): &(u64, Vec<u8>)| address.wrapping_sub(*start) < page.len() as u64;
            match pages.iter().position(holds) {
                Some(index) => pages[..=index].rotate_right(1),
                None => {
                    pages.truncate(KEPT_PAGES - 1);
                    pages.insert(0, self.read_page(address)?);
                }
            }
            let (start, page) = &pages[0];
            let piece = &page[(address - start) as usize..];
            let (filled, rest) = buffer.split_at_mut(piece.len().min(buffer.len()));
            filled.copy_from_slice(&piece[..filled.len()]);
            (address, buffer) = (address + filled.len() as u64, rest);
        }
        Some(())
    }
}

/// Returns the first of `count` indices for which `is_before` is false, in a table that is sorted by it.
pub fn partition_point(count: u64, is_before: impl Fn(u64) -> Option<bool>) -> Option<u64> {
    let (mut low, mut high) = (0, count);
    while low < high {
        let middle = low.midpoint(high);
        if is_before(middle)? { low = middle + 1 } else { high = middle }
    }
    Some(low)
}
