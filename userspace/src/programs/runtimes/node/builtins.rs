//! Finds V8's builtins: the interpreter, its bytecode handlers and the stubs that generated code calls. They lie side by
//! side in the binary's text, with no exported symbol and no entry in the unwind table.

use crate::events::Mapping;
use crate::programs::runtimes::executable::Executable;

/// The builtins take over a megabyte, and no other stretch of text without an unwind entry comes near this.
const LEAST_BYTES: u64 = 512 << 10;
const INDEX_BYTES_LIMIT: u64 = 16 << 20;
/// How `.eh_frame_hdr` begins if it is a sorted table of 32-bit offsets, as every linker writes it.
const INDEX_FORMAT: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const INDEX_HEADER_BYTES: usize = 12;
/// Where an unwind entry has the size of its function.
const ENTRY_CODE_BYTES: u64 = 12;

#[derive(Clone, Copy)]
pub struct Builtins {
    pub address: u64,
    pub file_offset: u64,
    pub bytes: u64,
}

impl Builtins {
    /// Returns the longest stretch of text between two functions of the unwind table.
    pub fn find(executable: &Executable) -> Option<Self> {
        let section = executable.layout.section(".eh_frame_hdr")?;
        let index = section.read(executable.file, INDEX_BYTES_LIMIT)?;
        let rows = index.get(INDEX_HEADER_BYTES..).filter(|_| index.starts_with(&INDEX_FORMAT))?;
        let absolute =
            |offset| section.address.wrapping_add_signed(i32::from_le_bytes(offset).into());
        let rows = rows.as_chunks::<4>().0.as_chunks::<2>().0.iter().map(|row| row.map(absolute));
        let ([start, entry], [end, _]) = (rows.clone().zip(rows.skip(1)))
            .max_by_key(|([start, _], [next_start, _])| next_start.saturating_sub(*start))?;
        let function_bytes: u32 = executable.contents().read(entry, ENTRY_CODE_BYTES)?;
        let address = start.checked_add(function_bytes.into())?;
        let bytes = end.checked_sub(address).filter(|&bytes| bytes >= LEAST_BYTES)?;
        Some(Self { address, file_offset: executable.layout.file_offset_of(address)?, bytes })
    }

    pub fn loaded_with(self, bias: u64) -> Self {
        Self { address: self.address.wrapping_add(bias), ..self }
    }

    /// Returns whether `address`, which lies in `code`, is in a builtin. V8 may map the builtins a second time, so that
    /// its generated code can reach them with short calls.
    pub fn contain(&self, code: &Mapping, address: u64) -> bool {
        let is_second_mapping = code.span.file_offset.wrapping_sub(self.file_offset) < self.bytes
            && code.span.end.wrapping_sub(code.span.start).abs_diff(self.bytes) < self.bytes / 8;
        address.wrapping_sub(self.address) < self.bytes || is_second_mapping
    }
}
