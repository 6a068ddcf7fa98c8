//! Reads a Go program's table of functions, the `pclntab`. Go's runtime needs that table, so `strip` leaves it. Only the
//! tables of 64-bit programs are read.

use std::fs::File;
use std::ops::Range;

use super::contents::{Contents, partition_point};
use crate::programs::binaries::layout::{Extent, Layout};
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::native_code::FunctionTable;

/// Larger numbers are not believed. A binary of 100 MB has about 150,000 functions.
const FUNCTIONS_LIMIT: u64 = 1 << 21;
const NAME_BYTES_LIMIT: usize = 4096;
const VALUE_CHANGES_LIMIT: usize = 1 << 17;
/// How much of the program's data is searched for its `moduledata`. The linker puts the large variables last.
const SEARCHED_BYTES_LIMIT: u64 = 8 << 20;
/// The offset in `moduledata` of the address at which the Go code starts.
const MODULE_TEXT_OFFSET: u64 = 176;

/// The layouts of the table, each named after the release of Go that brought it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Go1_2,
    Go1_16,
    Go1_18,
    Go1_20,
}

/// Where the parts of the table lie. Its methods read them from the binary or from a process.
pub struct Table {
    pub format: Format,
    /// The address of the runtime's `moduledata`, which is only known from Go 1.16 on.
    pub module: Option<u64>,
    /// The list that gives each compilation unit's files as offsets from `paths`.
    pub unit_files: u64,
    pub paths: u64,
    instruction_bytes: u8,
    count: u64,
    names: u64,
    values: u64,
    list: u64,
    descriptions: u64,
    /// What the addresses in the list are counted from.
    text: u64,
}

pub struct Entry {
    pub code: Range<u64>,
    /// The address of the function's description, past the copy of its start with which that begins.
    pub description: u64,
}

/// The words of a function's description.
#[derive(Clone, Copy)]
pub enum Field {
    Name = 0,
    FrameSizes = 3,
    Files = 4,
    Lines = 5,
    ValueTableCount = 6,
    Unit = 7,
}

impl Entry {
    pub fn field(&self, memory: &dyn Memory, field: Field) -> Option<u32> {
        memory.read(self.description, 4 * field as u64)
    }
}

impl Table {
    pub fn find(memory: &dyn Memory, layout: &Layout) -> Option<Self> {
        // An external linker merges the table into another section of a position-independent program.
        let Some(module) = find_module(memory, layout) else {
            let section = layout
                .section(".gopclntab")
                .or_else(|| layout.section(".data.rel.ro.gopclntab"))?;
            return Self::at(memory, section.address, None);
        };
        Self::at(memory, memory.pointer(module, 0u8)?, Some(module))
    }

    /// Reads the header of the table at `address`.
    pub fn at(memory: &dyn Memory, address: u64, module: Option<u64>) -> Option<Self> {
        let [magic @ .., 0, 0, instruction_bytes, 8] = memory.read::<[u8; 8]>(address, 0u8)? else {
            return None;
        };
        let word = |index: u64| memory.read::<u64>(address, 8 + 8 * index);
        // The number is the index of the first of the words that place the parts.
        let (format, first_part) = match u32::from_le_bytes(magic) {
            0xffff_fffb => (Format::Go1_2, None),
            0xffff_fffa => (Format::Go1_16, Some(2)),
            0xffff_fff0 => (Format::Go1_18, Some(3)),
            0xffff_fff1 => (Format::Go1_20, Some(3)),
            _ => return None,
        };
        let part = |index: u64| {
            first_part.map_or(Some(address), |at: u64| address.checked_add(word(at + index)?))
        };
        let text = match module {
            _ if format < Format::Go1_18 => 0,
            Some(module) => memory.pointer(module, MODULE_TEXT_OFFSET)?,
            None => word(2).filter(|&start| start != 0)?,
        };
        Some(Self {
            format,
            module,
            instruction_bytes,
            count: word(0).filter(|&count| count <= FUNCTIONS_LIMIT)?,
            names: part(0)?,
            unit_files: part(1)?,
            paths: part(2)?,
            values: part(3)?,
            list: if format == Format::Go1_2 { address.checked_add(16)? } else { part(4)? },
            descriptions: part(4)?,
            text,
        })
    }

    fn entry(&self, memory: &dyn Memory, index: u64) -> Option<Entry> {
        let ([start, description, end], start_bytes) = if self.format >= Format::Go1_18 {
            (memory.read::<[u32; 3]>(self.list, 8 * index)?.map(u64::from), 4)
        } else {
            (memory.read(self.list, 16 * index)?, 8)
        };
        (start <= end).then_some(Entry {
            code: self.text.checked_add(start)?..self.text.checked_add(end)?,
            description: self.descriptions.checked_add(description)?.checked_add(start_bytes)?,
        })
    }

    /// Returns the functions in the order of their addresses.
    pub fn entries(&self, memory: &dyn Memory) -> impl Iterator<Item = Entry> {
        (0..self.count).map_while(move |index| self.entry(memory, index))
    }

    pub fn entry_at(&self, memory: &dyn Memory, address: u64) -> Option<Entry> {
        let is_before = |index| Some(self.entry(memory, index)?.code.end <= address);
        let index = partition_point(self.count, is_before).filter(|&index| index < self.count)?;
        self.entry(memory, index).filter(|entry| entry.code.contains(&address))
    }

    /// Returns the address of the name that has the given offset.
    pub fn name_address(&self, offset: u32) -> Option<u64> {
        self.names.checked_add(offset.into())
    }

    /// Returns the value at `address` in the table of the function's that has the given offset. Such a table is a list of
    /// pairs: a change of the value, and how much code the new value holds for.
    pub fn value_at(
        &self,
        memory: &dyn Memory,
        entry: &Entry,
        offset: u32,
        address: u64,
    ) -> Option<i32> {
        let mut bytes = bytes_from(memory, self.values.checked_add(offset.into())?);
        let (mut value, mut end) = (-1i32, entry.code.start);
        for index in (0..VALUE_CHANGES_LIMIT).take_while(|_| offset != 0) {
            let change = varint(&mut bytes).filter(|&change| change != 0 || index == 0)?;
            value = value.checked_add((change >> 1) as i32 ^ -((change & 1) as i32))?;
            let instructions = u64::from(varint(&mut bytes)?);
            end = end.checked_add(instructions * u64::from(self.instruction_bytes))?;
            if address < end {
                return Some(value);
            }
        }
        None
    }
}

/// Returns the address of `runtime.firstmoduledata`. That begins with a pointer to the table and then a slice of the
/// table's names, which follow its header.
fn find_module(memory: &dyn Memory, layout: &Layout) -> Option<u64> {
    let section = layout.section(".go.module").or_else(|| layout.section(".noptrdata"))?;
    let is_module = |&address: &u64| {
        memory.read(address, 0u8).is_some_and(|[table, names, length, capacity]: [u64; 4]| {
            let has_names =
                || Table::at(memory, table, Some(address)).is_some_and(|it| it.names == names);
            length == capacity && (1..=256).contains(&names.wrapping_sub(table)) && has_names()
        })
    };
    section.addresses().step_by(8).take(SEARCHED_BYTES_LIMIT as usize / 8).find(is_module)
}

/// Returns the bytes from `address` on, as far as they can be read.
pub fn bytes_from(memory: &dyn Memory, address: u64) -> impl Iterator<Item = u8> {
    let pieces = (address..u64::MAX).step_by(32);
    pieces.map_while(move |address| memory.read::<[u8; 32]>(address, 0u8)).flatten()
}

/// Reads the text at `address`, which ends with a NUL.
pub fn text_at(memory: &dyn Memory, address: u64) -> Option<String> {
    let bytes = bytes_from(memory, address).take(NAME_BYTES_LIMIT);
    String::from_utf8(bytes.take_while(|&byte| byte != 0).collect())
        .ok()
        .filter(|it| !it.is_empty())
}

fn varint(bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
    let mut value = 0;
    for shift in (0..32).step_by(7) {
        let byte = bytes.next()?;
        value |= u32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

/// Lists the binary's Go functions, unless their table is longer than `limit_bytes`.
pub fn list(binary: &File, layout: &Layout, limit_bytes: u64) -> Option<FunctionTable> {
    let contents = Contents::new(binary, layout, limit_bytes.saturating_mul(4))?;
    let table = Table::find(&contents, layout)?;
    let end = table.entry(&contents, table.count.checked_sub(1)?)?.description;
    let names = Extent {
        file_offset: layout.file_offset_of(table.names)?,
        address: table.names,
        // The oldest format keeps each name after its function's description.
        bytes: end.checked_sub(table.names)?.checked_add(NAME_BYTES_LIMIT as u64)?,
    };
    let listed = table.entries(&contents).map_while(|entry| {
        let name = entry.field(&contents, Field::Name)?;
        Some((entry.code.start, entry.code.end - entry.code.start, name))
    });
    (names.bytes <= limit_bytes).then(|| (listed.collect(), names))
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    /// The newest format is left out here, because it is tested on a real program.
    #[test]
    fn the_older_formats_give_the_same_functions() {
        let prefix = |magic: u32| u64::from(magic) | 1 << 48 | 8 << 56;
        let go_1_2 = [prefix(0xffff_fffb), 1, 0x1000, 40, 0x1020, 0x1000, 56];
        let go_1_16 = [prefix(0xffff_fffa), 1, 0, 50, 0, 0, 0, 64, 0x1000, 24, 0x1020, 0x1000, 6];
        let go_1_18 = [prefix(0xffff_fff0), 1, 0, 0x1000, 50, 0, 0, 0, 72, 12 << 32, 0x20, 6];
        for bytes in [go_1_2.as_bytes(), go_1_16.as_bytes(), go_1_18.as_bytes()] {
            let memory = &vec![(0, bytes)];
            let table = Table::at(memory, 0, None).unwrap();
            let entry = table.entry_at(memory, 0x101f).unwrap();
            let name = table.name_address(entry.field(memory, Field::Name).unwrap());
            assert_eq!((entry.code, name), (0x1000..0x1020, Some(56)));
            assert!(table.entry_at(memory, 0x1020).is_none());
        }
    }
}
