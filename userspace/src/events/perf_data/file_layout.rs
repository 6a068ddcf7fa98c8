//! The layout of a perf.data file.
//!
//! ```text
//! header | ids | attrs | early features | data | feature table | features
//! ```
//!
//! The early features are perfweave's addition, in a place that other readers skip: a copy of
//! the sections known at the start, so that a file whose end was never written can be repaired.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use super::attr::{ATTR_BYTES, EventDesc};
use super::features::Features;

pub const MAGIC: u64 = u64::from_le_bytes(*b"PERFILE2");
/// The bytes that begin the early features. Each feature follows as an id, a length and a body padded to eight bytes.
pub const EARLY_FEATURES_MAGIC: &[u8; 8] = b"PWEARLY1";
pub const PIPE_HEADER_BYTES: u64 = 16;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Section {
    pub offset: u64,
    pub size: u64,
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct FileHeader {
    pub magic: u64,
    pub size: u64,
    /// The size of an attr plus the section that locates its ids.
    pub attr_entry_bytes: u64,
    pub attrs: Section,
    /// The section that holds the records. Its size stays zero until the file is finished.
    pub data: Section,
    pub event_types: Section,
    pub feature_bits: [u64; 4],
}

const _: () = assert!(size_of::<FileHeader>() == 104);

/// Encodes everything that comes before the data. Returns the header, and the encoded bytes, which begin with that
/// header.
pub fn encode_start(events: &[EventDesc], early: &Features) -> (FileHeader, Vec<u8>) {
    let mut bytes = vec![0; size_of::<FileHeader>()];
    let mut attrs = Vec::<u8>::new();
    for event in events {
        let ids = event.ids.as_bytes();
        attrs.extend(event.attr.as_bytes());
        attrs.extend(Section { offset: bytes.len() as u64, size: ids.len() as u64 }.as_bytes());
        bytes.extend(ids);
    }
    let attrs_section = Section { offset: bytes.len() as u64, size: attrs.len() as u64 };
    bytes.extend(attrs);

    bytes.extend(EARLY_FEATURES_MAGIC);
    for (&id, body) in early {
        bytes.extend([u64::from(id), body.len() as u64].as_bytes());
        bytes.extend(body);
        bytes.resize(bytes.len().next_multiple_of(8), 0);
    }

    let header = FileHeader {
        magic: MAGIC,
        size: size_of::<FileHeader>() as u64,
        attr_entry_bytes: (ATTR_BYTES + size_of::<Section>()) as u64,
        attrs: attrs_section,
        data: Section { offset: bytes.len() as u64, size: 0 },
        ..FileHeader::new_zeroed()
    };
    bytes[..size_of::<FileHeader>()].copy_from_slice(header.as_bytes());
    (header, bytes)
}

/// Encodes the feature table and the features, which follow the data at offset `data_end`. Completes `header` to match.
pub fn encode_end(header: &mut FileHeader, data_end: u64, features: &Features) -> Vec<u8> {
    header.data.size = data_end - header.data.offset;
    let mut bytes = Vec::new();
    let mut offset = data_end + (features.len() * size_of::<Section>()) as u64;
    for (&id, body) in features {
        header.feature_bits[usize::from(id / 64)] |= 1 << (id % 64);
        bytes.extend(Section { offset, size: body.len() as u64 }.as_bytes());
        offset += body.len() as u64;
    }
    bytes.extend(features.values().flatten());
    bytes
}
