//! Reads the functions in a Go program's `.gopclntab`. Go's runtime needs that section, so `strip` leaves it.

use std::fs::File;

use crate::events::perf_data::cursor::Cursor;
use crate::programs::binaries::layout::{Extent, Layout};

/// The table's first word, for the versions of Go that changed its layout.
const GO_1_2: u32 = 0xffff_fffb;
const GO_1_16: u32 = 0xffff_fffa;
const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
/// The length of the table's prefix, which holds the magic number, the instruction size and the pointer size.
const PREFIX_BYTES: usize = 8;

/// The offset in `.go.module`, a section that came with Go 1.26, of the address at which the Go code starts.
const MODULE_TEXT_OFFSET: usize = 176;

/// A function's start, its size, and where in the table its name lies.
type GoFunction = (u64, u64, u32);

/// Returns the binary's Go functions, and the place of their table in the file.
pub fn read(binary: &File, layout: &Layout, limit_bytes: u64) -> Option<(Vec<GoFunction>, Extent)> {
    let section =
        layout.section(".gopclntab").or_else(|| layout.section(".data.rel.ro.gopclntab"))?;
    let table = section.read(binary, limit_bytes)?;
    let module = layout.section(".go.module").and_then(|module| module.read(binary, limit_bytes));
    let stated = module.and_then(|module| Cursor::new(module.get(MODULE_TEXT_OFFSET..)?).u64());
    let (stated, text_address) =
        (stated.filter(|&start| start != 0), layout.section(".text")?.address);
    let listed = functions(&table, stated.unwrap_or(text_address))?;
    // That the Go code starts at `.text` is only a guess, because C code can come first there. If none does, the
    // program's entry point is a Go function, which confirms the guess.
    let is_guess = stated.is_none() && listed.first()?.0 == text_address;
    let is_right = !is_guess || listed.iter().any(|&(start, ..)| start == layout.entry_address);
    is_right.then_some((listed, section))
}

/// Parses a function table. `text_address` is where the Go code begins, which tables from Go 1.18 on may not say. Only
/// the tables of 64-bit programs are read.
pub fn functions(table: &[u8], text_address: u64) -> Option<Vec<GoFunction>> {
    let at = |offset: u64| table.get(usize::try_from(offset).ok()?..).map(Cursor::new);
    let word = |index: usize| at((PREFIX_BYTES + 8 * index) as u64)?.u64();
    let magic = at(0)?.u32().filter(|_| table.get(7) == Some(&8))?;
    // These are the offsets of the names, of the list of functions and of their descriptions, and the code's start.
    let (names, list, descriptions, base) = match magic {
        GO_1_2 => (0, PREFIX_BYTES as u64 + 8, 0, None),
        GO_1_16 => (word(2)?, word(6)?, word(6)?, None),
        GO_1_18 | GO_1_20 => (
            word(3)?,
            word(7)?,
            word(7)?,
            word(2).filter(|&start| start != 0).or(Some(text_address)),
        ),
        _ => return None,
    };
    // From 1.18, the list and the descriptions have 32-bit offsets in place of pointers.
    let next = |fields: &mut Cursor| {
        if base.is_some() { fields.u32().map(u64::from) } else { fields.u64() }
    };
    let mut list = at(list)?;
    let mut start = next(&mut list)?;
    let function = |_| {
        let (mut description, end) =
            (at(descriptions.checked_add(next(&mut list)?)?)?, next(&mut list)?);
        next(&mut description)?;
        let name = names.checked_add(description.u32()?.into())?.try_into().ok()?;
        let start = std::mem::replace(&mut start, end);
        Some((base.unwrap_or(0).checked_add(start)?, end.checked_sub(start)?, name))
    };
    Some((0..word(0)?).map_while(function).collect())
}

#[cfg(test)]
mod tests {
    use zerocopy::IntoBytes;

    use super::*;

    /// The newest layout is left out here, because it is tested on a real program.
    #[test]
    fn the_older_layouts_give_the_same_functions() {
        let prefix = |magic: u32| u64::from(magic) | 1 << 48 | 8 << 56;
        let go_1_2 = [prefix(GO_1_2), 1, 0x1000, 40, 0x1020, 0x1000, 56];
        let go_1_16 = [prefix(GO_1_16), 1, 0, 50, 0, 0, 0, 64, 0x1000, 24, 0x1020, 0x1000, 6];
        let go_1_18 = [prefix(GO_1_18), 1, 0, 0, 50, 0, 0, 0, 72, 12 << 32, 0x20, 6];
        for table in [go_1_2.as_bytes(), go_1_16.as_bytes(), go_1_18.as_bytes()] {
            assert_eq!(functions(table, 0x1000).unwrap(), [(0x1000, 0x20, 56)]);
        }
    }
}
