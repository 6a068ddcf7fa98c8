//! Reads a binary's `.eh_frame`, which says for each function how to find its caller's registers.

use std::fs::File;

use bytes::Bytes;
use framehop::{ExplicitModuleSectionInfo, Module};
use gimli::{
    BaseAddresses, CieOrFde, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindContext, UnwindSection, UnwindTableRow, Vendor, constants,
};
use zerocopy::IntoBytes;

use crate::programs::binaries::layout::Layout;

pub type Slice<'a> = EndianSlice<'a, LittleEndian>;

pub struct EhFrame {
    entries: Bytes,
    /// The index of the entries, sorted by address. It is the file's `.eh_frame_hdr`, or one made in that format.
    index: Bytes,
    entries_address: u64,
    index_address: u64,
    bases: BaseAddresses,
}

impl EhFrame {
    /// Returns roughly how much memory [`Self::read`] would take.
    pub fn bytes_in(layout: &Layout) -> u64 {
        let bytes = |name| layout.section(name).map(|section| section.bytes);
        let entries_bytes = bytes(".eh_frame").unwrap_or(0);
        entries_bytes.saturating_add(bytes(".eh_frame_hdr").unwrap_or(entries_bytes / 2))
    }

    /// Reads the table. Returns `None` if the file has no `.eh_frame`, or the table would take more than `limit_bytes`.
    pub fn read(file: &File, layout: &Layout, limit_bytes: u64) -> Option<Self> {
        let section =
            layout.section(".eh_frame").filter(|_| Self::bytes_in(layout) <= limit_bytes)?;
        let index = layout.section(".eh_frame_hdr");
        let (entries_address, index_address) =
            (section.address, index.map_or(0, |index| index.address));
        let bases =
            BaseAddresses::default().set_eh_frame(entries_address).set_eh_frame_hdr(index_address);
        let mut read = Self {
            entries: section.read(file, limit_bytes)?.into(),
            index: Bytes::new(),
            entries_address,
            index_address,
            bases,
        };
        read.index =
            index.and_then(|index| index.read(file, limit_bytes)).unwrap_or_default().into();
        if read.is_index_sound() != Some(true) {
            read.index = read.make_index().into();
        }
        Some(read)
    }

    /// Checks that every row of the index exists, is in order and points into the entries. gimli and framehop do not
    /// check the rows themselves.
    fn is_index_sound(&self) -> Option<bool> {
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(&self.bases, 8).ok()?;
        let (table, mut last_start) = (index.table()?, 0);
        let mut rows = table.iter(&self.bases);
        while let Some((start, entry)) = rows.next().ok()? {
            let (start, offset) =
                (start.direct().ok()?, entry.direct().ok()?.checked_sub(self.entries_address)?);
            if offset >= self.entries.len() as u64
                || start < std::mem::replace(&mut last_start, start)
            {
                return Some(false);
            }
        }
        Some(index.eh_frame_ptr().direct().ok()? == self.entries_address)
    }

    /// Builds an index in the format of `.eh_frame_hdr`, which static programs often lack.
    fn make_index(&self) -> Vec<u8> {
        let (section, mut rows) = (self.section(), Vec::new());
        let mut entries = section.entries(&self.bases);
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(entry) = partial.parse(gimli::EhFrame::cie_from_offset)
                && let Some(address) = self.entries_address.checked_add(entry.offset() as u64)
            {
                rows.push([entry.initial_address(), address]);
            }
        }
        rows.sort_unstable();
        let (version, encoding) = (1, constants::DW_EH_PE_udata8.0);
        let counts = [self.entries_address, rows.len() as u64];
        [&[version, encoding, encoding, encoding], counts.as_bytes(), rows.as_bytes()].concat()
    }

    pub fn entries(&self) -> &[u8] {
        &self.entries
    }

    fn section(&self) -> gimli::EhFrame<Slice<'_>> {
        let mut section = self.section_as_framehop_reads_it();
        // The vendor adds one instruction, for signed return addresses. x86-64 never has it, so this
        // does no harm there.
        section.set_vendor(Vendor::AArch64);
        section
    }

    fn section_as_framehop_reads_it(&self) -> gimli::EhFrame<Slice<'_>> {
        let mut section = gimli::EhFrame::new(&self.entries, LittleEndian);
        section.set_address_size(8);
        section
    }

    /// Returns the entry that covers `address`. Fails with `NoUnwindInfoForAddress` if there is none.
    pub fn entry_at(&self, address: u64) -> gimli::Result<FrameDescriptionEntry<Slice<'_>>> {
        let index = EhFrameHdr::new(&self.index, LittleEndian).parse(&self.bases, 8)?;
        let table = index.table().ok_or(gimli::Error::NoUnwindInfoForAddress)?;
        table.fde_for_address(
            &self.section(),
            &self.bases,
            address,
            gimli::EhFrame::cie_from_offset,
        )
    }

    /// Returns the unwind rules at `address`, which `entry` must cover.
    pub fn row_at<'a, 'c>(
        &'a self,
        entry: &FrameDescriptionEntry<Slice<'a>>,
        context: &'c mut UnwindContext<usize>,
        address: u64,
    ) -> gimli::Result<&'c UnwindTableRow<usize>> {
        entry.unwind_info_for_address(&self.section(), &self.bases, context, address)
    }

    /// Whether the table has rules for `address` that framehop can read.
    pub fn is_for_framehop(&self, address: u64) -> bool {
        let (plain, mut context) = (self.section_as_framehop_reads_it(), UnwindContext::new());
        self.entry_at(address).is_ok_and(|entry| {
            entry.unwind_info_for_address(&plain, &self.bases, &mut context, address).is_ok()
        })
    }

    /// Returns the table as a framehop module. The module lies at the addresses that the linker gave the binary, so all
    /// processes can share it.
    pub fn to_module(&self, start_address: u64) -> Module<Bytes> {
        let sections = ExplicitModuleSectionInfo {
            base_svma: start_address,
            eh_frame_svma: Some(self.entries_address..self.entries_address),
            eh_frame: Some(self.entries.clone()),
            eh_frame_hdr_svma: Some(self.index_address..self.index_address),
            eh_frame_hdr: Some(self.index.clone()),
            ..Default::default()
        };
        Module::new(String::new(), start_address..u64::MAX, start_address, sections)
    }
}
