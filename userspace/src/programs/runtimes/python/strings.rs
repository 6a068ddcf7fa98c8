//! Reads CPython's strings.

use perfweave_abi::runtime::TEXT_BYTES;

use super::layout::Object;
use crate::programs::runtimes::memory::Memory;

/// Returns the `str` at `address`, or `None` unless it has its characters in its own object, as all names in code do. A
/// string that is longer than the probes' copy is cut, and ends in an ellipsis.
pub fn read(memory: &dyn Memory, address: u64, fields: &Object) -> Option<String> {
    let state = memory.read::<u32>(address, fields.string_state)? >> fields.interned_bits;
    let (character_bytes, is_compact, is_ascii) =
        (state as usize & 7, state & 8 != 0, state & 16 != 0);
    (is_compact && matches!((character_bytes, is_ascii), (1, _) | (2 | 4, false))).then_some(())?;
    let start = if is_ascii { fields.ascii_start } else { fields.unicode_start };
    let length = memory.read::<u64>(address, fields.length)?;
    let kept = length.min((TEXT_BYTES.checked_sub(start.into())? / character_bytes) as u64);
    let bytes =
        memory.bytes(address.checked_add(start.into())?, kept as usize * character_bytes)?;
    let characters = bytes.chunks(character_bytes).map(|bytes| {
        let code = bytes.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte));
        // A path that is not UTF-8 has surrogates.
        (code != 0 && (code < 128 || !is_ascii)).then(|| char::from_u32(code).unwrap_or('\u{fffd}'))
    });
    characters.chain((kept < length).then_some(Some('…'))).collect()
}
