//! Decodes V8's tables from offsets in code to positions in the source, and from baseline code to bytecode.

use std::iter::from_fn;

use gimli::leb128::read::unsigned;
use gimli::{EndianSlice, LittleEndian};

/// The first two bytecodes are prefixes, which widen the operands of the next one.
const PREFIXES: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// How many UTF-16 units of the script lie before it.
    pub in_script: u32,
    /// The index of the inlined call that the position lies in.
    pub inlined: Option<u16>,
}

impl Position {
    /// Returns `None` if the position is unknown, or is in V8's own source.
    pub fn from_bits(bits: u64) -> Option<Self> {
        let in_script = ((bits >> 1) as u32 & ((1 << 30) - 1)).checked_sub(1)?;
        (bits & 1 == 0).then_some(Self { in_script, inlined: ((bits >> 31) as u16).checked_sub(1) })
    }
}

fn numbers(table: &[u8]) -> impl Iterator<Item = u64> {
    let mut rest = EndianSlice::new(table, LittleEndian);
    from_fn(move || unsigned(&mut rest).ok())
}

/// Returns each offset in the code at which the position changes, in rising order, with the new position.
pub fn positions(table: &[u8], flag_bits: u32) -> impl Iterator<Item = (u32, Option<Position>)> {
    // Each entry is a difference from the one before. Offsets start from -1, which stands for the function's entry.
    let (mut numbers, mut offset_plus_one, mut bits) = (numbers(table), 0u32, 0u64);
    from_fn(move || {
        let (step, zigzag) = (numbers.next()? >> flag_bits, numbers.next()?);
        offset_plus_one = offset_plus_one.checked_add(step.try_into().ok()?)?;
        bits = bits.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
        Some((offset_plus_one.saturating_sub(1), Position::from_bits(bits)))
    })
}

/// Returns the offset at which baseline code has each bytecode's instructions, with the bytecode's own offset. `table` has
/// the size of the prologue, and then that of each bytecode's instructions.
pub fn baseline_offsets(
    table: &[u8],
    bytecode: &[u8],
    sizes: &[Vec<u8>],
) -> Option<Vec<(u32, u32)>> {
    let (mut numbers, mut offsets) = (numbers(table), Vec::new());
    let (mut start, mut at) = (u32::try_from(numbers.next()?).ok()?, 0);
    for code_bytes in numbers {
        offsets.push((start, at as u32));
        start = start.checked_add(code_bytes.try_into().ok()?)?;
        let first = *bytecode.get(at)?;
        let width = if first < PREFIXES { usize::from(first) + 1 } else { 0 };
        at += usize::from(width > 0);
        at += usize::from(*sizes.get(width)?.get(usize::from(*bytecode.get(at)?))?);
    }
    (at == bytecode.len()).then_some(offsets)
}

/// Returns the value of the last row of `rows` that starts at or before `offset`.
pub fn at_offset<T>(rows: &[(u32, T)], offset: u32) -> Option<&T> {
    rows[..rows.partition_point(|&(start, _)| start <= offset)].last().map(|(_, value)| value)
}
