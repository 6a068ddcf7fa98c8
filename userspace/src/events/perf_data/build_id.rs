//! Build ids, and the entries that list them in a file's header.

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use super::cursor::{Cursor, until_nul};
use super::record::{Builder, HEADER_BYTES, Header, TaskId, misc};

/// A binary's build id. perf.data has room for only 20 bytes of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BuildId {
    padded: [u8; 20],
    length: u8,
}

impl BuildId {
    /// Returns `None` for an empty id. An id longer than 20 bytes is truncated, as perf truncates it.
    pub fn new(bytes: &[u8]) -> Option<Self> {
        let mut padded = [0; 20];
        let length = bytes.len().min(padded.len());
        padded[..length].copy_from_slice(&bytes[..length]);
        (length > 0).then_some(Self { padded, length: length as u8 })
    }

    /// Returns an id for a file of the recorder's own making.
    pub fn random() -> Self {
        let words = [0, 1, 2].map(|word| RandomState::new().hash_one(word).to_le_bytes());
        Self { padded: std::array::from_fn(|at| words.as_flattened()[at]), length: 20 }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.padded[..self.length.into()]
    }

    pub fn padded(&self) -> &[u8; 20] {
        &self.padded
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.bytes().iter().try_for_each(|byte| write!(out, "{byte:02x}"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BuildIdEntry {
    pub is_user: bool,
    pub path: Vec<u8>,
    pub id: BuildId,
}

impl BuildIdEntry {
    /// Parses the entries of a BUILD_ID section, and stops at the first that is damaged.
    pub fn parse_all(section: &[u8]) -> impl Iterator<Item = Self> {
        let mut entries = Cursor::new(section);
        std::iter::from_fn(move || {
            let header: Header = entries.read()?;
            let mut body =
                Cursor::new(entries.take(usize::from(header.size).checked_sub(HEADER_BYTES)?)?);
            let (_pid, id) = (body.u32()?, body.take(24)?);
            let length =
                if header.misc & misc::BUILD_ID_SIZE == 0 { 20 } else { id[20].clamp(1, 20) };
            let is_user = header.misc & misc::MODE_MASK == misc::USER;
            Some(Self {
                is_user,
                path: until_nul(body.rest()).to_vec(),
                id: BuildId::new(&id[..length.into()])?,
            })
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        let mode = if self.is_user { misc::USER } else { misc::KERNEL };
        Builder::new(out, 0, mode | misc::BUILD_ID_SIZE)
            .put(&TaskId::NO_ID)
            .put(self.id.padded())
            .put(&u32::from(self.id.length))
            .text(&self.path)
            .finish();
    }
}
