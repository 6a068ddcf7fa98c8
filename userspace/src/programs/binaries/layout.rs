//! Reads where an ELF file's segments and sections lie. Only the headers and the section names are read, so the cost
//! does not grow with the file.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::elf::{self, FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader};
use object::{LittleEndian as LE, ReadCache};

use super::elf::TABLE_ENTRIES_LIMIT;
use crate::events::perf_data::cursor::until_nul;

const SECTION_NAMES_BYTES_LIMIT: u64 = 1 << 20;

/// A part of the file, and its address as the linker gave it.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub file_offset: u64,
    pub address: u64,
    pub bytes: u64,
}

impl Extent {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes)
    }

    /// Reads this part of `file`. Returns `None` if the part is longer than `limit_bytes`, or the file
    /// lacks some of it.
    pub fn read(&self, file: &File, limit_bytes: u64) -> Option<Vec<u8>> {
        let mut bytes = (self.bytes <= limit_bytes).then(|| vec![0; self.bytes as usize])?;
        file.read_exact_at(&mut bytes, self.file_offset).ok().map(|()| bytes)
    }
}

pub struct Layout {
    /// The processor, as one of ELF's `EM_*` constants.
    pub machine: u16,
    pub entry_address: u64,
    /// The loadable segments, each with a flag that says whether it is executable.
    pub segments: Vec<(Extent, bool)>,
    /// The sections that have contents in the file, each with its name's offset in `section_names`.
    sections: Vec<(Extent, u32)>,
    section_names: Vec<u8>,
}

impl Layout {
    pub fn read(file: &File) -> Option<Self> {
        Self::read_as::<FileHeader64<LE>>(file).or_else(|| Self::read_as::<FileHeader32<LE>>(file))
    }

    fn read_as<Elf: FileHeader<Endian = LE>>(file: &File) -> Option<Self> {
        let data = &ReadCache::new(file);
        let header = Elf::parse(data).ok()?;
        let is_within_limit = |entries| (1..=TABLE_ENTRIES_LIMIT).contains(&entries);
        let segments = is_within_limit(header.e_phnum(LE))
            .then(|| header.program_headers(LE, data).ok())??;
        let segments = segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD);
        let segments = segments.map(|segment| {
            let ((file_offset, bytes), address) = (segment.file_range(LE), segment.p_vaddr(LE));
            let is_code = segment.p_flags(LE) & elf::PF_X != 0;
            (Extent { file_offset, address: address.into(), bytes }, is_code)
        });

        let sections = is_within_limit(header.e_shnum(LE))
            .then(|| header.section_headers(LE, data).ok())
            .flatten()
            .unwrap_or_default();
        let extent = |section: &Elf::SectionHeader| {
            let (file_offset, bytes) = section.file_range(LE)?;
            Some(Extent { file_offset, address: section.sh_addr(LE).into(), bytes })
        };
        let names = sections.get(usize::from(header.e_shstrndx(LE))).and_then(extent);
        let names = names.and_then(|names| names.read(file, SECTION_NAMES_BYTES_LIMIT));
        let named = |section| Some((extent(section)?, section.sh_name(LE)));
        Some(Self {
            machine: header.e_machine(LE),
            entry_address: header.e_entry(LE).into(),
            segments: segments.collect(),
            sections: sections.iter().filter_map(named).collect(),
            section_names: names.unwrap_or_default(),
        })
    }

    pub fn section(&self, name: &str) -> Option<Extent> {
        let name_at = |offset| self.section_names.get(offset as usize..).map(until_nul);
        let mut sections = self.sections.iter();
        sections.find(|&&(_, at)| name_at(at) == Some(name.as_bytes())).map(|&(extent, _)| extent)
    }

    #[inline]
    pub fn address_of(&self, file_offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|(segment, _)| {
            let into = file_offset.checked_sub(segment.file_offset)?;
            (into < segment.bytes).then(|| segment.address.wrapping_add(into))
        })
    }

    pub fn file_offset_of(&self, address: u64) -> Option<u64> {
        let holds = |(segment, _): &&(Extent, bool)| segment.addresses().contains(&address);
        let (segment, _) = self.segments.iter().find(holds)?;
        segment.file_offset.checked_add(address - segment.address)
    }
}
