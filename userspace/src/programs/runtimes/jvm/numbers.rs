//! The compressed integers of HotSpot's tables of lines and of scopes.

use super::tables::Tables;
use crate::events::perf_data::cursor::Cursor;
use crate::programs::runtimes::memory::Memory;

/// A byte below this is the last of its number.
const FIRST_CONTINUING_BYTE: u8 = 192;
const NUMBER_BYTES_LIMIT: u32 = 5;

#[derive(Clone, Copy)]
pub struct Encoding {
    /// The byte that stands for zero.
    zero: u8,
}

impl Encoding {
    /// JDK 20 stopped using the byte 0, and nothing but the version says so.
    pub fn of(tables: &Tables, memory: &dyn Memory) -> Option<Self> {
        // JDK 8 has no security version, and its major version is HotSpot's own, which is 25.
        if tables.variable(&["Abstract_VM_Version::_vm_security_version"]).is_err() {
            return Some(Self { zero: 0 });
        }
        let major = tables.variable(&["Abstract_VM_Version::_vm_major_version"]).ok()?;
        Some(Self { zero: (memory.read::<u32>(major, 0_u8)? >= 20).into() })
    }

    pub fn unsigned(self, bytes: &mut Cursor) -> Option<u32> {
        let mut number = 0_u32;
        for place in 0..NUMBER_BYTES_LIMIT {
            let byte: u8 = bytes.read()?;
            number = number.wrapping_add(u32::from(byte.checked_sub(self.zero)?) << (6 * place));
            if byte < FIRST_CONTINUING_BYTE {
                break;
            }
        }
        Some(number)
    }

    /// Reads a number whose lowest bit is its sign.
    pub fn signed(self, bytes: &mut Cursor) -> Option<i32> {
        self.unsigned(bytes).map(|number| (number >> 1) as i32 ^ -((number & 1) as i32))
    }
}
