//! Reads the objects of V8's heap. A word there is tagged: it is either a small integer in its upper half, or the
//! address of an object plus one. An object's first word points to its map, which has its type.

use zerocopy::{FromBytes, IntoBytes};

use super::layout::Layout;
use crate::programs::runtimes::memory::Memory;

const PAGE_BYTES: u64 = 256 << 10;
/// The flags of the pages in the two halves of the young generation.
const YOUNG_PAGE_FLAGS: u64 = 0b11 << 3;
const MAP_TYPE: u16 = 12;
const ARRAY_LENGTH: u16 = 8;
const ARRAY_START: u16 = 16;
const ARRAY_BYTES_LIMIT: u32 = 256 << 10;

/// The fields of strings, and the bits of their types.
mod string {
    pub const LENGTH: u16 = 12;
    pub const FIRST: u16 = 16;
    pub const SECOND: u16 = 24;

    pub const TYPES_END: u16 = 128;
    pub const SHAPE_BITS: u16 = 7;
    pub const IS_ONE_BYTE: u16 = 8;
    /// An external string of this kind gives the address of its characters only through a virtual call.
    pub const IS_UNCACHED: u16 = 16;

    pub const SEQUENTIAL: u16 = 0;
    pub const JOINED: u16 = 1;
    pub const EXTERNAL: u16 = 2;
    pub const SLICED: u16 = 3;
    pub const FORWARDED: u16 = 5;

    pub const PIECES_LIMIT: usize = 256;
    pub const NAME_UNITS_LIMIT: u32 = 512;
}

/// A tagged pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Object(u64);

impl Object {
    /// Returns the object that `word` refers to, strongly or weakly.
    pub fn from_word(word: u64) -> Option<Self> {
        (word & 0b101 == 1 && word >> 56 == 0).then_some(Self(word & !0b10))
    }

    pub fn at(address: u64) -> Self {
        Self(address | 1)
    }

    /// Returns the address of the field at `offset`.
    pub fn address(self, offset: impl Into<u64>) -> u64 {
        (self.0 - 1).wrapping_add(offset.into())
    }
}

/// Returns the small integer in `word`, if it has one that is not negative.
pub fn small_integer(word: u64) -> Option<u32> {
    (word as u32 == 0 && word >> 63 == 0).then_some((word >> 32) as u32)
}

#[derive(Clone, Copy)]
pub struct Heap<'a> {
    pub memory: &'a dyn Memory,
    pub layout: &'a Layout,
}

impl Heap<'_> {
    pub fn raw<T: FromBytes + IntoBytes>(
        self,
        object: Object,
        offset: impl Into<u64>,
    ) -> Option<T> {
        self.memory.read(object.address(offset), 0u8)
    }

    pub fn field(self, object: Object, offset: impl Into<u64>) -> Option<Object> {
        Object::from_word(self.raw(object, offset)?)
    }

    pub fn integer(self, object: Object, offset: impl Into<u64>) -> Option<u32> {
        small_integer(self.raw(object, offset)?)
    }

    pub fn type_of(self, object: Object) -> Option<u16> {
        self.raw(self.field(object, 0u8)?, MAP_TYPE)
    }

    /// Returns `object` if it has the type `wanted`.
    pub fn checked(self, object: Object, wanted: u16) -> Option<Object> {
        (self.type_of(object)? == wanted).then_some(object)
    }

    /// Returns the object in a field if it has the type `wanted`.
    pub fn typed_field(self, object: Object, offset: u16, wanted: u16) -> Option<Object> {
        self.checked(self.field(object, offset)?, wanted)
    }

    /// Returns whether `object` lies in the old generation, where only a major collection moves or frees it.
    pub fn is_old(self, object: Object) -> bool {
        let flags = self.memory.read::<u64>(object.0 & !(PAGE_BYTES - 1), self.layout.page_flags);
        flags.is_some_and(|flags| flags & YOUNG_PAGE_FLAGS == 0)
    }

    pub fn length(self, array: Object) -> Option<u32> {
        self.integer(array, ARRAY_LENGTH)
    }

    pub fn element(self, array: Object, index: impl Into<u32>) -> Option<Object> {
        Object::from_word(self.word_in(array, index)?)
    }

    pub fn word_in(self, array: Object, index: impl Into<u32>) -> Option<u64> {
        let index = Some(index.into()).filter(|&index| Some(index) < self.length(array))?;
        self.raw(array, u64::from(ARRAY_START) + 8 * u64::from(index))
    }

    /// Returns the contents of an array of bytes that begin at `start` in it.
    pub fn contents(self, array: Object, start: u16) -> Option<Vec<u8>> {
        let bytes = self.length(array).filter(|&bytes| bytes <= ARRAY_BYTES_LIMIT)?;
        self.memory.bytes(array.address(start), bytes as usize)
    }

    pub fn byte_array(self, array: Object) -> Option<Vec<u8>> {
        self.layout.types.byte_arrays.contains(&self.type_of(array)?).then_some(())?;
        self.contents(array, ARRAY_START)
    }

    pub fn string_length(self, text: Object) -> Option<u32> {
        (self.type_of(text)? < string::TYPES_END).then(|| self.raw(text, string::LENGTH))?
    }

    /// Returns the start of the string in `word`. The result is empty if `word` is a number or `undefined`.
    pub fn name(self, word: u64) -> Option<String> {
        let mut units = Vec::new();
        if let Some(text) = Object::from_word(word)
            && self.type_of(text)? < string::TYPES_END
        {
            let length = self.string_length(text)?.min(string::NAME_UNITS_LIMIT);
            self.each_unit(text, length, |unit| units.push(unit))?;
        }
        Some(String::from_utf16_lossy(&units))
    }

    /// Calls `visit` with each of the first `length` UTF-16 units of a string, which may be a tree of other strings.
    pub fn each_unit(self, text: Object, length: u32, mut visit: impl FnMut(u16)) -> Option<()> {
        let mut pieces = vec![(text, 0..length)];
        for _ in 0..string::PIECES_LIMIT {
            let Some((text, range)) = pieces.pop() else { return Some(()) };
            if range.is_empty() {
                continue;
            }
            (range.end <= self.string_length(text)?).then_some(())?;
            let (kind, first) = (self.type_of(text)?, || self.field(text, string::FIRST));
            let characters = match kind & string::SHAPE_BITS {
                string::SEQUENTIAL => text.address(string::FIRST),
                string::EXTERNAL if kind & string::IS_UNCACHED == 0 => {
                    self.raw(text, string::SECOND)?
                }
                string::JOINED => {
                    let (second, split) =
                        (self.field(text, string::SECOND)?, self.string_length(first()?)?);
                    let [start, end] = [range.start, range.end].map(|at| at.saturating_sub(split));
                    pieces.extend([(second, start..end), (first()?, range.start..range.end - end)]);
                    continue;
                }
                string::SLICED => {
                    let offset = self.integer(text, string::SECOND)?;
                    let end = range.end.checked_add(offset)?;
                    pieces.push((first()?, range.start + offset..end));
                    continue;
                }
                string::FORWARDED => {
                    pieces.push((first()?, range));
                    continue;
                }
                _ => return None,
            };
            let width: u8 = if kind & string::IS_ONE_BYTE == 0 { 2 } else { 1 };
            let start = characters.checked_add(u64::from(range.start) * u64::from(width))?;
            self.each_stored_unit(start, range.len(), width.into(), &mut visit)?;
        }
        None
    }

    fn each_stored_unit(
        self,
        start: u64,
        units: usize,
        width: usize,
        visit: &mut impl FnMut(u16),
    ) -> Option<()> {
        let (bytes, mut buffer) = (units * width, [0; 4096]);
        for done in (0..bytes).step_by(buffer.len()) {
            let piece = &mut buffer[..(bytes - done).min(4096)];
            self.memory.fill(start.checked_add(done as u64)?, piece)?;
            match width {
                1 => piece.iter().for_each(|&byte| visit(byte.into())),
                _ => piece.as_chunks().0.iter().for_each(|&pair| visit(u16::from_le_bytes(pair))),
            }
        }
        Some(())
    }
}
