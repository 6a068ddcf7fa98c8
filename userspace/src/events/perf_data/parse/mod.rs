//! Reads any perf.data: file, pipe or directory, of any age, word size or byte order.
//!
//! Every input is converted to one form: little-endian, decompressed, each record matched to its
//! event, and no field that perf 6.1 lacks. Problems in the records are counted in [`Damage`]. Only
//! a header that cannot be read is an error.
//!
//! ```text
//! header -> Contents        stream -> inflate -> event_matcher or user_records -> Record
//! ```

mod contents;
mod damage;
mod event_matcher;
mod fields;
mod fixed_layout;
mod header;
mod inflate;
mod limit;
mod reader;
mod stream;
mod user_records;

use std::fs::File;
use std::io;
use std::ops::Range;

pub use contents::Contents;
pub use damage::Damage;
pub use header::ReadError;
pub use reader::Reader;
use stream::Stream;

/// An opened recording. Its records can be read any number of times, and are the same each time
/// even if the file grows.
pub struct Input {
    contents: Contents,
    damage: Damage,
    /// Each file of the recording, with the byte range of its records.
    parts: Vec<(File, Range<u64>)>,
}

impl Input {
    pub fn open(file: File) -> Result<Self, ReadError> {
        let (contents, damage, data) = header::read(&file)?;
        Ok(Self { contents, damage, parts: vec![(file, data)] })
    }

    /// Returns the metadata that the header holds. [`Reader::contents`] also has the metadata that records hold.
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    /// Returns whether the header already shows that the file is unfinished or cut off.
    pub fn lacks_its_end(&self) -> bool {
        self.damage.is_unfinished || self.damage.truncated_at.is_some()
    }

    pub fn has_siblings(&self) -> bool {
        self.contents.has_siblings
    }

    /// Adds another file of a directory recording. Such a file holds only records, and has no header.
    pub fn add_sibling(&mut self, file: File) -> io::Result<()> {
        let bytes = file.metadata()?.len();
        self.parts.push((file, 0..bytes));
        Ok(())
    }

    pub fn note_missing_siblings(&mut self, count: u64) {
        self.damage.missing_parts = count;
    }

    /// Returns the recording's file, or `None` if the recording has several.
    pub fn only_file(&self) -> Option<&File> {
        if let [(file, _)] = &self.parts[..] { Some(file) } else { None }
    }

    pub fn data_bytes(&self) -> u64 {
        self.parts.iter().map(|(_, range)| range.end - range.start).sum()
    }

    pub fn records(&self) -> io::Result<Reader> {
        let stream = |(file, range): &(File, Range<u64>)| {
            Ok(Stream::new(file.try_clone()?, range.clone(), self.contents.is_big_endian))
        };
        let streams = self.parts.iter().rev().map(stream).collect::<io::Result<_>>()?;
        Ok(Reader::new(streams, self.contents.clone(), self.damage.clone()))
    }
}

/// Fails if a recording cannot begin with these bytes. The first 16 are enough to decide.
pub fn check_start(start: &[u8]) -> Result<(), ReadError> {
    header::byte_order(start).map(drop)
}
