//! Lists the functions that DWARF says the source defines, and the calls that each makes. A function is listed even if its
//! code was dropped in favour of an identical function's.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;
use std::sync::Arc;

use gimli::{AttributeValue, Dwarf, Unit, UnitHeader, UnitRef, constants as dw};
use rustc_hash::{FxHashMap, FxHashSet};

use super::dwarf_files::Reader;

/// The most entries that describe one function, each referring to the next. Real ones have up to three.
const REFERENCES_LIMIT: usize = 8;

type Entry = gimli::DebuggingInformationEntry<Reader>;

#[derive(Default)]
pub struct Definition {
    /// The function's mangled name if DWARF has it, and otherwise its plain one.
    pub name: String,
    /// The name of the source file, and the line at which the definition begins.
    pub file: Option<String>,
    pub line: Option<u64>,
    pub start: Option<u64>,
    pub calls: Vec<Call>,
}

pub struct Call {
    pub return_address: Option<u64>,
    /// The [`Definition::name`] of the function that is called.
    pub callee: String,
}

/// The units of one file, each of which is parsed when an entry refers to it.
struct Units {
    dwarf: Arc<Dwarf<Reader>>,
    list: OnceCell<Vec<LazyUnit>>,
}

type LazyUnit = (UnitHeader<Reader>, OnceCell<Option<Box<Unit<Reader>>>>);

impl Units {
    fn new(dwarf: Arc<Dwarf<Reader>>) -> Self {
        Self { dwarf, list: OnceCell::new() }
    }

    fn headers(&self) -> impl Iterator<Item = UnitHeader<Reader>> {
        let mut headers = self.dwarf.units();
        std::iter::from_fn(move || headers.next().ok()?)
    }

    fn entry(&self, offset: gimli::DebugInfoOffset) -> Option<(UnitRef<'_, Reader>, Entry)> {
        let list =
            self.list.get_or_init(|| self.headers().map(|it| (it, OnceCell::new())).collect());
        let after = list.partition_point(|(header, _)| header.offset().0 <= offset.0);
        let (header, unit) = list[..after].last()?;
        let unit =
            unit.get_or_init(|| self.dwarf.unit(header.clone()).ok().map(Box::new)).as_ref()?;
        Some((unit.unit_ref(&self.dwarf), unit.entry(offset.to_unit_offset(header)?).ok()?))
    }
}

pub struct Definitions {
    own: Units,
    shared: Option<Units>,
    /// Keyed by the address of the unit in memory, where it stays for as long as the DWARF is held.
    by_unit: RefCell<FxHashMap<usize, Rc<[Definition]>>>,
    /// The names of all definitions, or `None` if some are in split units, which are too many to read.
    names: OnceCell<Option<FxHashSet<String>>>,
}

impl Definitions {
    pub fn new(dwarf: Arc<Dwarf<Reader>>) -> Self {
        let (shared, (by_unit, names)) = (dwarf.sup.clone().map(Units::new), Default::default());
        Self { own: Units::new(dwarf), shared, by_unit, names }
    }

    pub fn in_unit(&self, unit: UnitRef<Reader>) -> Rc<[Definition]> {
        let (key, mut by_unit) = (std::ptr::from_ref(unit.unit).addr(), self.by_unit.borrow_mut());
        by_unit.entry(key).or_insert_with(|| self.read(unit, true).into()).clone()
    }

    /// Whether any unit may define a function of this name. The first call reads every unit.
    pub fn may_have(&self, name: &str) -> bool {
        let read = || {
            let mut names = FxHashSet::default();
            for unit in self.own.headers().filter_map(|header| self.own.dwarf.unit(header).ok()) {
                unit.dwo_id.is_none().then_some(())?;
                let defined = self.read(unit.unit_ref(&self.own.dwarf), false);
                names.extend(defined.into_iter().map(|definition| definition.name));
            }
            Some(names)
        };
        self.names.get_or_init(read).as_ref().is_none_or(|names| names.contains(name))
    }

    /// Reads a unit's definitions, as far as it is sound.
    fn read(&self, unit: UnitRef<Reader>, wants_calls: bool) -> Vec<Definition> {
        let mut definitions = Vec::new();
        self.read_into(&mut definitions, unit, wants_calls);
        definitions
    }

    fn read_into(
        &self,
        definitions: &mut Vec<Definition>,
        unit: UnitRef<Reader>,
        wants_calls: bool,
    ) -> Option<()> {
        let (mut entries, mut entry) = (unit.entries_raw(None).ok()?, Entry::null());
        entries.read_entry(&mut entry).ok()?;
        // An assembler gives every alias an entry of its own.
        let assembly = AttributeValue::Language(dw::DW_LANG_Mips_Assembler);
        (entry.attr_value(dw::DW_AT_language) != Some(assembly)).then_some(())?;
        // The depth and the place of each definition that the next entry may be inside.
        let mut open: Vec<(isize, usize)> = Vec::new();
        while !entries.is_empty() {
            let (offset, depth) = (entries.next_offset(), entries.next_depth());
            let Some(abbreviation) = entries.read_abbreviation().ok()? else { continue };
            entries.skip_attributes(abbreviation.attributes()).ok()?;
            while open.pop_if(|&mut (outer, _)| outer >= depth).is_some() {}
            let has = |name| abbreviation.attributes().iter().any(|spec| spec.name() == name);
            let address = |entry: &Entry, name| unit.attr_address(entry.attr_value(name)?).ok()?;
            match abbreviation.tag() {
                dw::DW_TAG_subprogram if !has(dw::DW_AT_declaration) && !has(dw::DW_AT_inline) => {
                    let entry = unit.entry(offset).ok()?;
                    open.push((depth, definitions.len()));
                    let start = address(&entry, dw::DW_AT_low_pc);
                    definitions.push(Definition { start, ..self.describe(unit, entry) });
                }
                dw::DW_TAG_call_site | dw::DW_TAG_GNU_call_site if wants_calls => {
                    let (entry, Some(&(_, place))) = (unit.entry(offset).ok()?, open.last()) else {
                        continue;
                    };
                    let return_address = address(&entry, dw::DW_AT_call_return_pc)
                        .or_else(|| address(&entry, dw::DW_AT_low_pc));
                    let callee = self.describe(unit, entry).name;
                    definitions[place].calls.push(Call { return_address, callee });
                }
                _ => {}
            }
        }
        Some(())
    }

    /// Returns the name and the source of the function that `entry` is or calls.
    fn describe(&self, unit: UnitRef<Reader>, entry: Entry) -> Definition {
        let (mut mangled, mut plain, mut file, mut line) = (None, None, None, None);
        let entries =
            std::iter::successors(Some((unit, entry)), |(unit, entry)| self.referred(*unit, entry));
        for (unit, entry) in entries.take(REFERENCES_LIMIT) {
            let string = |name| text(unit, entry.attr_value(name)?);
            let number = |name| entry.attr(name)?.udata_value();
            mangled = mangled.or_else(|| string(dw::DW_AT_linkage_name));
            plain = plain.or_else(|| string(dw::DW_AT_name));
            file = file.or_else(|| file_name(unit, number(dw::DW_AT_decl_file)?));
            line = line.or_else(|| number(dw::DW_AT_decl_line));
        }
        Definition { name: mangled.or(plain).unwrap_or_default(), file, line, ..Default::default() }
    }

    fn referred<'a>(
        &'a self,
        unit: UnitRef<'a, Reader>,
        entry: &Entry,
    ) -> Option<(UnitRef<'a, Reader>, Entry)> {
        let references =
            [dw::DW_AT_call_origin, dw::DW_AT_abstract_origin, dw::DW_AT_specification];
        let is_own = std::ptr::eq(unit.dwarf, &*self.own.dwarf);
        match references.into_iter().find_map(|name| entry.attr_value(name))? {
            AttributeValue::UnitRef(offset) => Some((unit, unit.entry(offset).ok()?)),
            AttributeValue::DebugInfoRef(offset) if is_own => self.own.entry(offset),
            AttributeValue::DebugInfoRef(offset) | AttributeValue::DebugInfoRefSup(offset) => {
                self.shared.as_ref()?.entry(offset)
            }
            _ => None,
        }
    }
}

/// Returns every line that the unit's table has for `address`, each with its file's name. A linker that folds functions may
/// keep the lines of them all.
pub fn lines_at(unit: UnitRef<Reader>, address: u64) -> Vec<(String, u64)> {
    let Some(program) = unit.line_program.clone() else { return Vec::new() };
    let (mut rows, mut before, mut lines) = (program.rows(), None, Vec::new());
    while let Ok(Some((_, &row))) = rows.next_row() {
        let before = std::mem::replace(&mut before, Some(row).filter(|row| !row.end_sequence()));
        let covering = before.filter(|before| (before.address()..row.address()).contains(&address));
        lines.extend(
            covering.and_then(|row| Some((file_name(unit, row.file_index())?, row.line()?.get()))),
        );
    }
    lines
}

fn file_name(unit: UnitRef<Reader>, index: u64) -> Option<String> {
    let path = text(unit, unit.line_program.as_ref()?.header().file(index)?.path_name())?;
    path.rsplit('/').next().map(str::to_owned)
}

fn text(unit: UnitRef<Reader>, value: AttributeValue<Reader>) -> Option<String> {
    Some(String::from_utf8_lossy(&unit.attr_string(value).ok()?).into_owned())
}
