//! The tables in which HotSpot describes its own structures to debuggers. Its constructors fill them in, so they are read
//! from a process and not from the file.

use std::collections::HashMap;

use crate::events::perf_data::cursor::until_nul;
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::Unsupported;

/// The longest table has about 900 rows.
const ROWS_LIMIT: u64 = 1 << 13;
const TEXT_BYTES_LIMIT: usize = 256;
/// Text is read in aligned pieces of this size, which never cross into another page.
const PIECE_BYTES: u64 = 64;

/// The exported variables that lead to one table, at the linker's addresses.
struct Table<const COLUMNS: usize> {
    rows: u64,
    row_bytes: u64,
    column_offsets: [u64; COLUMNS],
}

/// The exported variables that lead to all three tables.
pub struct Exports {
    fields: Table<6>,
    types: Table<2>,
    constants: Table<2>,
}

/// An integer or a pointer in a structure.
#[derive(Clone, Copy)]
pub struct Field {
    pub offset: u64,
    bytes: usize,
}

/// The contents of the tables. A member's name includes its class, as in `Klass::_name`.
#[derive(Default)]
pub struct Tables {
    fields: HashMap<String, Field>,
    /// The addresses of static members.
    variables: HashMap<String, u64>,
    sizes: HashMap<String, u64>,
    constants: HashMap<String, i32>,
}

impl<const COLUMNS: usize> Table<COLUMNS> {
    fn find(
        exported: &dyn Fn(&str) -> Option<u64>,
        row: &str,
        columns: [&str; COLUMNS],
    ) -> Option<Self> {
        let rows = exported(&format!("gHotSpotVM{row}s"))?;
        let offsets = columns.map(|it| exported(&format!("gHotSpotVM{row}Entry{it}Offset")));
        Some(Self {
            rows,
            row_bytes: exported(&format!("gHotSpotVM{row}EntryArrayStride"))?,
            column_offsets: Option::<Vec<_>>::from_iter(offsets)?.try_into().ok()?,
        })
    }

    /// Returns the word at each column of each row. The table ends at a row whose first column is null.
    fn read(&self, memory: &dyn Memory, bias: u64) -> Option<Vec<[u64; COLUMNS]>> {
        let (first, row_bytes) =
            (memory.pointer(bias, self.rows)?, memory.pointer(bias, self.row_bytes)?);
        let offsets = self.column_offsets.map(|address| memory.read::<u64>(bias, address));
        let mut rows = Vec::new();
        for index in 0..ROWS_LIMIT {
            let (address, mut row) =
                (first.checked_add(index.checked_mul(row_bytes)?)?, [0; COLUMNS]);
            for (word, offset) in row.iter_mut().zip(offsets) {
                *word = memory.read(address, offset?)?;
            }
            if row[0] == 0 {
                return Some(rows);
            }
            rows.push(row);
        }
        None
    }
}

impl Exports {
    /// `exported` returns the address of a symbol. Returns `None` unless the binary is HotSpot.
    pub fn find(exported: &dyn Fn(&str) -> Option<u64>) -> Option<Self> {
        let columns = ["TypeName", "FieldName", "TypeString", "IsStatic", "Offset", "Address"];
        Some(Self {
            fields: Table::find(exported, "Struct", columns)?,
            types: Table::find(exported, "Type", ["TypeName", "Size"])?,
            constants: Table::find(exported, "IntConstant", ["Name", "Value"])?,
        })
    }

    pub fn read(&self, memory: &dyn Memory, bias: u64) -> Option<Tables> {
        let mut tables = Tables::default();
        for [name, bytes] in self.types.read(memory, bias)? {
            tables.sizes.insert(text_at(memory, name)?, bytes);
        }
        for [name, value] in self.constants.read(memory, bias)? {
            tables.constants.insert(text_at(memory, name)?, value as i32);
        }
        for [class, member, of_type, is_static, offset, address] in
            self.fields.read(memory, bias)?
        {
            let name = format!("{}::{}", text_at(memory, class)?, text_at(memory, member)?);
            if is_static as u32 != 0 {
                tables.variables.insert(name, address);
                continue;
            }
            // Most types of pointers are not listed, and a few fields have no type.
            let of_type = if of_type == 0 { String::new() } else { text_at(memory, of_type)? };
            let bytes = tables.sizes.get(&of_type).map_or(8, |&bytes| bytes.min(8) as usize);
            tables.fields.insert(name, Field { offset, bytes });
        }
        Some(tables)
    }
}

/// Each look-up takes the names that a thing has had in different releases, the newest first.
impl Tables {
    pub fn field(&self, names: &[&str]) -> Result<Field, Unsupported> {
        first_of(&self.fields, names)
    }

    pub fn variable(&self, names: &[&str]) -> Result<u64, Unsupported> {
        first_of(&self.variables, names)
    }

    pub fn size(&self, names: &[&str]) -> Result<u64, Unsupported> {
        first_of(&self.sizes, names)
    }

    pub fn constant(&self, names: &[&str]) -> Result<i32, Unsupported> {
        first_of(&self.constants, names)
    }

    /// Returns whether the boolean option `-XX:+name` is set.
    pub fn has_option(&self, memory: &dyn Memory, name: &str) -> Option<bool> {
        let class = if self.sizes.contains_key("JVMFlag") { "JVMFlag" } else { "Flag" };
        let variable = |member| self.variable(&[&format!("{class}::{member}")]).ok();
        let field = |member| self.field(&[&format!("{class}::{member}")]).ok();
        let first = memory.pointer(variable("flags")?, 0_u8)?;
        let count = memory.read::<u64>(variable("numFlags")?, 0_u8)?.min(ROWS_LIMIT);
        let (row_bytes, name_field) = (self.size(&[class]).ok()?, field("_name")?);
        let name_of = |option| text_at(memory, name_field.of(memory, option)?);
        let option = (0..count)
            .map(|index| first.wrapping_add(index.wrapping_mul(row_bytes)))
            .find(|&option| name_of(option).is_some_and(|found| found == name))?;
        Some(memory.read::<u8>(field("_addr")?.of(memory, option)?, 0_u8)? != 0)
    }
}

fn first_of<T: Copy>(table: &HashMap<String, T>, names: &[&str]) -> Result<T, Unsupported> {
    let found = names.iter().find_map(|&name| table.get(name).copied());
    found.ok_or_else(|| Unsupported(format!("This JVM does not describe {}", names.join(" or "))))
}

impl Field {
    /// Reads this field of the structure at `address`, without a sign.
    pub fn of(self, memory: &dyn Memory, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        memory.fill(address.checked_add(self.offset)?, &mut word[..self.bytes])?;
        Some(u64::from_le_bytes(word))
    }
}

/// Reads a C string.
pub fn text_at(memory: &dyn Memory, address: u64) -> Option<String> {
    let mut text = Vec::new();
    while text.len() < TEXT_BYTES_LIMIT {
        let next = address.checked_add(text.len() as u64)?;
        let piece = memory.bytes(next, (PIECE_BYTES - next % PIECE_BYTES) as usize)?;
        let part = until_nul(&piece);
        text.extend(part);
        if part.len() < piece.len() {
            return String::from_utf8(text).ok();
        }
    }
    None
}
