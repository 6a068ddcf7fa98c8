//! Finds the blob of generated code at an address, and reads its header.

use std::ops::Range;

use super::tables::{Field, Tables, text_at};
use crate::programs::runtimes::memory::Memory;
use crate::programs::runtimes::seam::Unsupported;

/// HotSpot has up to three heaps of code.
const HEAPS_LIMIT: u64 = 16;
/// The most hops through a heap's map of segments. A hop covers up to 254 segments.
const HOPS_LIMIT: usize = 4096;
/// In that map, this byte marks a segment that no block has.
const FREE_SEGMENT: u8 = 0xff;
const BLOB_BYTES_LIMIT: u64 = 64 << 20;

/// A heap is divided into segments. Its map has a byte for each, which says how many segments to go back towards the
/// start of the block.
struct Heap {
    addresses: Range<u64>,
    map: u64,
    segment_bits: u32,
}

/// How a blob's header gives the address of one of its parts. Releases have moved between the two ways.
#[derive(Clone, Copy)]
pub enum Place {
    Pointer(Field),
    Offset(Field),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    Interpreter,
    /// A compiled method, which HotSpot calls an nmethod.
    Compiled,
    /// The code through which compiled code calls a native method.
    NativeWrapper,
    /// Any other code, with the name of its blob.
    Stubs(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub addresses: Range<u64>,
    pub code_start: u64,
    pub contents: Contents,
    /// The size of the code's frame, with its return address, or zero if it has no fixed size.
    pub frame_bytes: u64,
    /// The address of the `Method` of compiled code or of a wrapper, or else zero.
    pub method: u64,
    /// The number of the compilation that made the code, which is never used again, or else zero.
    pub compile_id: u64,
}

pub struct CodeCache {
    heaps: Vec<Heap>,
    block_header_bytes: u64,
    is_block_used: Field,
    name: Field,
    bytes: Field,
    frame_words: Field,
    code: Place,
    method: Field,
    compile_id: Field,
}

impl Place {
    pub fn find(tables: &Tables, pointer: &str, offsets: &[&str]) -> Result<Self, Unsupported> {
        let pointer = tables.field(&[pointer]).map(Self::Pointer);
        pointer.or_else(|_| tables.field(offsets).map(Self::Offset))
    }

    /// Reads the place from the header at `blob`. An offset counts from `base`.
    pub fn of(self, memory: &dyn Memory, blob: u64, base: u64) -> Option<u64> {
        match self {
            Self::Pointer(field) => field.of(memory, blob),
            Self::Offset(field) => base.checked_add(field.of(memory, blob)?),
        }
    }
}

impl CodeCache {
    pub fn new(tables: &Tables, memory: &dyn Memory) -> Result<Self, Unsupported> {
        let heaps = heaps(tables, memory);
        Ok(Self {
            heaps: heaps.ok_or(Unsupported("This JVM's code cache cannot be read".into()))?,
            block_header_bytes: tables.size(&["HeapBlock"])?,
            is_block_used: tables.field(&["HeapBlock::Header::_used"])?,
            name: tables.field(&["CodeBlob::_name"])?,
            bytes: tables.field(&["CodeBlob::_size"])?,
            frame_words: tables.field(&["CodeBlob::_frame_size"])?,
            code: Place::find(tables, "CodeBlob::_code_begin", &["CodeBlob::_code_offset"])?,
            method: tables.field(&["nmethod::_method", "CompiledMethod::_method"])?,
            compile_id: tables.field(&["nmethod::_compile_id"])?,
        })
    }

    pub fn contains(&self, address: u64) -> bool {
        self.heaps.iter().any(|heap| heap.addresses.contains(&address))
    }

    /// Returns the header of the blob whose code has `address`.
    pub fn blob_at(&self, memory: &dyn Memory, address: u64) -> Option<Header> {
        let heap = self.heaps.iter().find(|heap| heap.addresses.contains(&address))?;
        let block = heap.block_at(memory, address)?;
        (self.is_block_used.of(memory, block)? != 0).then_some(())?;
        let header = self.header(memory, block.checked_add(self.block_header_bytes)?)?;
        (header.code_start..header.addresses.end).contains(&address).then_some(header)
    }

    /// Returns whether something else now lies where `known` was read. If the memory is gone, nothing does.
    pub fn is_replaced(&self, memory: &dyn Memory, known: &Header) -> bool {
        let blob = known.addresses.start;
        let has_changed =
            |field: Field, value| field.of(memory, blob).is_some_and(|it| it != value);
        has_changed(self.bytes, known.addresses.end - blob)
            || (known.method != 0 && has_changed(self.compile_id, known.compile_id))
    }

    fn header(&self, memory: &dyn Memory, blob: u64) -> Option<Header> {
        let bytes = self.bytes.of(memory, blob).filter(|&bytes| bytes <= BLOB_BYTES_LIMIT)?;
        let addresses = blob..blob.checked_add(bytes)?;
        let name = text_at(memory, self.name.of(memory, blob)?)?;
        let contents = match name.as_str() {
            "" => return None,
            "Interpreter" => Contents::Interpreter,
            "nmethod" => Contents::Compiled,
            "native nmethod" => Contents::NativeWrapper,
            _ => Contents::Stubs(name),
        };
        let (method, compile_id) = match contents {
            Contents::Compiled | Contents::NativeWrapper => {
                (self.method.of(memory, blob)?, self.compile_id.of(memory, blob)?)
            }
            _ => (0, 0),
        };
        let frame_words = u64::try_from(self.frame_words.of(memory, blob)? as i32).unwrap_or(0);
        let code_start = self.code.of(memory, blob, blob).filter(|it| addresses.contains(it))?;
        Some(Header {
            addresses,
            code_start,
            contents,
            frame_bytes: 8 * frame_words,
            method,
            compile_id,
        })
    }
}

fn heaps(tables: &Tables, memory: &dyn Memory) -> Option<Vec<Heap>> {
    let field = |name| tables.field(&[name]).ok();
    // JDK 8 has a single heap, which is read as a list of one.
    let (list, count) = match tables.variable(&["CodeCache::_heaps"]) {
        Ok(variable) => {
            let array = memory.pointer(variable, 0_u8)?;
            let length = tables.field(&["GrowableArrayBase::_len", "GenericGrowableArray::_len"]);
            (
                field("GrowableArray<int>::_data")?.of(memory, array)?,
                length.ok()?.of(memory, array)?,
            )
        }
        Err(_) => (tables.variable(&["CodeCache::_heap"]).ok()?, 1),
    };
    let (low, high) =
        (field("VirtualSpace::_low_boundary")?, field("VirtualSpace::_high_boundary")?);
    let read = |index: u64| {
        let heap = memory.pointer(list, 8 * index)?;
        let space = |name| heap.checked_add(field(name)?.offset);
        let (code, map) = (space("CodeHeap::_memory")?, space("CodeHeap::_segmap")?);
        let segment_bits = field("CodeHeap::_log2_segment_size")?.of(memory, heap)?;
        Some(Heap {
            addresses: low.of(memory, code)?..high.of(memory, code)?,
            map: low.of(memory, map)?,
            segment_bits: (segment_bits < 32).then_some(segment_bits as u32)?,
        })
    };
    (1..=HEAPS_LIMIT).contains(&count).then(|| (0..count).map(read).collect())?
}

impl Heap {
    fn block_at(&self, memory: &dyn Memory, address: u64) -> Option<u64> {
        let mut segment = (address - self.addresses.start) >> self.segment_bits;
        for _ in 0..HOPS_LIMIT {
            match memory.read::<u8>(self.map, segment)? {
                0 => return Some(self.addresses.start + (segment << self.segment_bits)),
                FREE_SEGMENT => return None,
                hop => segment = segment.checked_sub(hop.into())?,
            }
        }
        None
    }
}
