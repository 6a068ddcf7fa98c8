//! Reads a binary's `.debug_frame`, where a compiler that is told to leave out `.eh_frame` puts the same rules.

use gimli::{BaseAddresses, CieOrFde, FrameDescriptionEntry, LittleEndian, UnwindSection, Vendor};

use super::eh_frame::Slice;
use crate::programs::binaries::debug_section::DebugSection;

pub struct DebugFrame {
    pub entries: Vec<u8>,
    /// Each function's start and the offset of its entry, sorted by address.
    index: Vec<(u64, usize)>,
}

impl DebugFrame {
    /// Returns the most memory that [`Self::read`] takes. No entry is shorter than its row of the index.
    pub fn bytes_for(section: &DebugSection) -> u64 {
        section.bytes.saturating_mul(2)
    }

    pub fn read(section: &DebugSection) -> Option<Self> {
        let mut read = Self { entries: section.read(u32::MAX.into())?, index: Vec::new() };
        let (section, bases, mut index) = (read.section(), BaseAddresses::default(), Vec::new());
        let mut entries = section.entries(&bases);
        while let Ok(Some(entry)) = entries.next() {
            // A linker leaves the entry of a function that it has dropped, and gives it the address zero.
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(gimli::DebugFrame::cie_from_offset)
                && entry.initial_address() != 0
                && entry.len() != 0
            {
                index.push((entry.initial_address(), entry.offset()));
            }
        }
        index.sort_unstable();
        index.shrink_to_fit();
        read.index = index;
        Some(read)
    }

    pub fn section(&self) -> gimli::DebugFrame<Slice<'_>> {
        let mut section = gimli::DebugFrame::new(&self.entries, LittleEndian);
        section.set_address_size(8);
        section.set_vendor(Vendor::AArch64);
        section
    }

    /// Returns the entry that covers `address`.
    pub fn entry_at(&self, address: u64) -> Option<FrameDescriptionEntry<Slice<'_>>> {
        let after = self.index.partition_point(|&(start, _)| start <= address);
        let (&(_, offset), bases) = (self.index[..after].last()?, BaseAddresses::default());
        let entry = self.section().fde_from_offset(
            &bases,
            offset.into(),
            gimli::DebugFrame::cie_from_offset,
        );
        entry.ok().filter(|entry| entry.contains(address))
    }
}
