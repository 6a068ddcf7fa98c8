//! Reads inlined calls, source files and lines from DWARF.

use std::fs::File;
use std::rc::Rc;

use gimli::{EndianRcSlice, LittleEndian, SectionId};
use object::{Object, ObjectSection, ReadCache};

use super::function::Function;
use crate::events::perf_data::build_id::BuildId;
use crate::programs::binaries::demangle::demangled;
use crate::programs::binaries::finder::Finder;

/// The sections are read whole, so a file's debug information is left unread if they add up to more than this.
const BYTES_LIMIT: u64 = 4 << 30;
/// A section that claims to be compressed more than this is not believed. Real sections shrink to a fifth or so.
const COMPRESSION_RATIO_LIMIT: u64 = 100;
const INLINED_CALLS_LIMIT: usize = 64;

type Reader = EndianRcSlice<LittleEndian>;

pub struct DebugInfo(addr2line::Context<Reader>);

impl DebugInfo {
    pub fn read(file: &File, finder: &Finder) -> Option<Self> {
        let mut dwarf = sections_of(file)?;
        let data = ReadCache::new(file);
        if let Ok(Some((path, id))) = object::File::parse(&data).ok()?.gnu_debugaltlink()
            && let Some(shared) = finder.shared_debug_file(path, BuildId::new(id)?)
        {
            dwarf.set_sup(sections_of(&shared)?);
        }
        addr2line::Context::from_dwarf(dwarf).ok().map(Self)
    }

    /// Returns the functions at `address`, innermost first. A function's name is empty if the DWARF has none.
    pub fn functions_at(&self, address: u64) -> Vec<Function> {
        let Ok(mut frames) = self.0.find_frames(address).skip_all_loads() else {
            return Vec::new();
        };
        let describe = |frame: addr2line::Frame<Reader>| {
            let name =
                frame.function.and_then(|function| Some(demangled(&function.raw_name().ok()?)));
            let source = frame
                .location
                .and_then(|at| Some((at.file?.to_owned(), at.line.filter(|&line| line != 0)?)));
            Function { name: name.unwrap_or_default(), is_inlined: true, source }
        };
        let frames = std::iter::from_fn(|| frames.next().ok()?);
        let mut functions: Vec<_> = frames.map(describe).collect();
        functions.drain(..functions.len().saturating_sub(INLINED_CALLS_LIMIT));
        functions.last_mut().into_iter().for_each(|outermost| outermost.is_inlined = false);
        functions
    }
}

fn sections_of(file: &File) -> Option<gimli::Dwarf<Reader>> {
    let mut room_bytes = BYTES_LIMIT;
    let mut read = |id: SectionId| {
        // The sections that describe variables, types and macros are large, and of no use here.
        let is_wanted = !matches!(
            id,
            SectionId::DebugLoc
                | SectionId::DebugLocLists
                | SectionId::DebugMacinfo
                | SectionId::DebugMacro
                | SectionId::DebugTypes
        );
        // Each section gets a new cache, so that only one section at a time is held in memory twice.
        let data = ReadCache::new(file);
        let elf = object::File::parse(&data).ok()?;
        let Some(section) = elf.section_by_name(id.name()).filter(|_| is_wanted) else {
            return Some(Rc::default());
        };
        let range = section.compressed_file_range().ok()?;
        room_bytes = room_bytes.checked_sub(range.uncompressed_size)?;
        let is_plausible =
            range.uncompressed_size / COMPRESSION_RATIO_LIMIT <= range.compressed_size.max(1 << 16);
        is_plausible.then(|| Some(Rc::<[u8]>::from(&*section.uncompressed_data().ok()?)))?
    };
    gimli::Dwarf::load(|id| read(id).map(|bytes| Reader::new(bytes, LittleEndian)).ok_or(())).ok()
}
