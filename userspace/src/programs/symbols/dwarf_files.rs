//! Reads the sections of DWARF, from a binary or its debug file and from the files that those link to.

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::rc::Rc;
use std::sync::Arc;

use addr2line::SplitDwarfLoad;
use gimli::{Dwarf, DwarfPackage, EndianRcSlice, LittleEndian, Section, SectionId, UnitType};

use crate::programs::binaries::debug_links::{Link, Origin};
use crate::programs::binaries::debug_section::DebugSection;
use crate::programs::binaries::finder::Finder;

/// The sections are read whole, so a binary's debug information is left unread once they add up to more than this.
const BYTES_LIMIT: u64 = 4 << 30;

pub type Reader = EndianRcSlice<LittleEndian>;

/// The files that have one binary's DWARF.
pub struct DwarfFiles {
    origin: Origin,
    room_bytes: Cell<u64>,
    package: OnceCell<DwarfPackage<Reader>>,
}

impl DwarfFiles {
    pub fn new(origin: Origin) -> Self {
        Self { origin, room_bytes: BYTES_LIMIT.into(), package: OnceCell::new() }
    }

    /// Reads the DWARF in `file`, with what it shares with other files.
    pub fn main(&self, file: &File, finder: &Finder) -> Option<Dwarf<Reader>> {
        let read = |file: &File| Dwarf::load(|id| self.section(file, id, Some(id.name()))).ok();
        let mut dwarf = read(file)?;
        let shared = Link::to_shared_file(file, &self.origin).and_then(|link| finder.follow(link));
        dwarf.sup = shared.as_ref().and_then(read).map(Arc::new);
        Some(dwarf)
    }

    /// Reads a unit of split DWARF, from the binary's package or else from the unit's own file.
    pub fn split_unit(
        &self,
        load: &SplitDwarfLoad<Reader>,
        finder: &Finder,
    ) -> Option<Dwarf<Reader>> {
        let in_package = || self.package(load, finder)?.find_cu(load.dwo_id, &load.parent).ok()?;
        in_package().or_else(|| self.in_own_file(load, finder))
    }

    /// Returns the package. The first unit that is found in one shows that it belongs to the binary.
    fn package(
        &self,
        load: &SplitDwarfLoad<Reader>,
        finder: &Finder,
    ) -> Option<&DwarfPackage<Reader>> {
        if let Some(package) = self.package.get() {
            return Some(package);
        }
        let has_unit = |file: &File| {
            let index =
                DebugSection::find(file, SectionId::DebugCuIndex.name())?.read(BYTES_LIMIT)?;
            gimli::DebugCuIndex::new(&index, LittleEndian).index().ok()?.find(load.dwo_id.0)
        };
        let file =
            finder.follow(Link::to_package(&self.origin, |file| has_unit(file).is_some()))?;
        let package =
            DwarfPackage::load(|id| self.section(&file, id, id.dwo_name()), reader(&[])).ok()?;
        Some(self.package.get_or_init(|| package))
    }

    fn in_own_file(&self, load: &SplitDwarfLoad<Reader>, finder: &Finder) -> Option<Dwarf<Reader>> {
        let read = |file: &File| {
            let mut dwarf = Dwarf::load(|id| self.section(file, id, id.dwo_name())).ok()?;
            dwarf.make_dwo(&load.parent);
            // addr2line reads the first unit, so any units of types before the one with the functions are cut off.
            let mut headers = dwarf.units();
            let header = std::iter::from_fn(|| headers.next().ok()?).find(|header| {
                !matches!(header.type_(), UnitType::SplitType { .. } | UnitType::Type { .. })
            })?;
            let (start, unit) = (header.offset().0, dwarf.unit(header).ok()?);
            dwarf.debug_info = dwarf.debug_info.reader().range_from(start..).into();
            (unit.dwo_id == Some(load.dwo_id)).then_some(dwarf)
        };
        // Only the unit itself has its id, so the check of a file reads it.
        let found = RefCell::new(None);
        let is_right = |file: &File| {
            found.replace(read(file));
            found.borrow().is_some()
        };
        let folder = load.comp_dir.as_deref().unwrap_or_default();
        let unit = (load.dwo_id.0, folder, load.path.as_deref()?);
        finder.follow(Link::to_split_unit(&self.origin, unit, is_right))?;
        found.take()
    }

    /// Reads the section that has this `name` in `file`. One that the file lacks is empty.
    fn section(&self, file: &File, id: SectionId, name: Option<&str>) -> gimli::Result<Reader> {
        // The sections that describe variables, types and macros are large, and of no use here. A package's index
        // points into them, though.
        let is_wanted = !matches!(
            id,
            SectionId::DebugLoc
                | SectionId::DebugLocLists
                | SectionId::DebugMacinfo
                | SectionId::DebugMacro
                | SectionId::DebugTypes
                | SectionId::DebugNames
        ) || name != Some(id.name());
        let Some(section) =
            name.filter(|_| is_wanted).and_then(|name| DebugSection::find(file, name))
        else {
            return Ok(reader(&[]));
        };
        let contents = section.read(self.room_bytes.get()).ok_or(gimli::Error::Io)?;
        self.room_bytes.update(|room_bytes| room_bytes - section.bytes);
        Ok(reader(&contents))
    }
}

fn reader(bytes: &[u8]) -> Reader {
    Reader::new(Rc::from(bytes), LittleEndian)
}
