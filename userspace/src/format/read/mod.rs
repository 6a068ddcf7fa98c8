//! Reads any perf.data: file, pipe or directory, of any age, word size or byte order.
//!
//! Whatever comes in, records go out in one dialect: little-endian, inflated, each with its event
//! known, and with no field that perf 6.1 lacks. What stood in the way is counted in [`Damage`].
//! Only a header that cannot be read is an error.
//!
//! ```text
//! header -> Contents        stream -> inflate -> inline (header records) -> fields -> Record
//! ```

mod attribute;
mod fields;
mod header;
mod inflate;
mod inline;
mod plain;
mod sections;
mod stream;

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::attr::{Attr, EventDesc};
use super::features::Features;
use super::record::{Header, Origin, Record, kind};
use super::sample::Sample;
use attribute::Attribution;
use inflate::Inflater;
use stream::{Frame, Peek, Stream, peek, take_frame};

/// Each is far above what real recordings have, and is checked before anything is allocated.
pub mod limit {
    pub const EVENTS: u64 = 65_536;
    pub const ATTR_BYTES: u64 = 4096;
    /// Of all events together.
    pub const IDS: u64 = 4 << 20;
    /// Of all header features together.
    pub const FEATURE_BYTES: u64 = 256 << 20;
    /// Of a record whose payload lies outside it, and of what one compressed record inflates to.
    pub const PAYLOAD_BYTES: u64 = 256 << 20;
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("{problem} (at offset {offset})")]
    Malformed { offset: u64, problem: String },
    #[error(transparent)]
    Io(#[from] io::Error),
}

fn malformed(offset: u64, problem: impl Into<String>) -> ReadError {
    ReadError::Malformed { offset, problem: problem.into() }
}

/// What a recording says of itself. Some dialects say part of it among their records, so it is
/// complete only once they have all been read.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// With empty names where the file has none.
    pub events: Vec<EventDesc>,
    /// The attrs that describe the records as stored, beside those in `events`.
    stored_attrs: Vec<Attr>,
    pub features: Features,
    pub is_big_endian: bool,
    /// Whether it is the `data` file of a directory that has more.
    pub has_siblings: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Damage {
    /// The recorder never completed the header.
    pub is_unfinished: bool,
    /// Where the file ends too soon.
    pub truncated_at: Option<u64>,
    /// Bytes between records that are no record, and where the first are.
    pub garbage: Option<Stretch>,
    /// The same after the last record.
    pub stray_tail: Option<Stretch>,
    /// Compressed records that would not inflate.
    pub uninflatable: u64,
    /// Samples that did not belong to the event they named, and fitted exactly one other.
    pub reassigned_samples: u64,
    /// Those that fitted none, or several.
    pub skipped_samples: u64,
    /// Other records that are too short for their kind.
    pub skipped_records: u64,
    /// Samples whose size took in the records after them.
    pub resized_records: u64,
    /// Records of kinds that perf 6.1 does not know, by kind.
    pub foreign_records: BTreeMap<u32, u64>,
    /// The same for header features, and for fields of attrs and samples.
    pub foreign_parts: BTreeMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub first_offset: u64,
    pub bytes: u64,
}

impl Damage {
    /// All that perf 6.1 does not know, by name.
    pub fn foreign(&self) -> BTreeMap<String, u64> {
        let records = self
            .foreign_records
            .iter()
            .map(|(kind, &count)| (format!("record type {kind}"), count));
        records.chain(self.foreign_parts.clone()).collect()
    }

    fn note_foreign(&mut self, part: impl Into<String>) {
        *self.foreign_parts.entry(part.into()).or_default() += 1;
    }
}

/// An opened recording. Its records can be read any number of times, and are the same each time
/// even if the file grows.
pub struct Input {
    contents: Contents,
    damage: Damage,
    /// Each file, with where its records lie.
    parts: Vec<(File, Range<u64>)>,
}

impl Input {
    pub fn open(file: File) -> Result<Self, ReadError> {
        let (contents, damage, data) = header::read(&file)?;
        Ok(Self { contents, damage, parts: vec![(file, data)] })
    }

    /// As far as the header tells.
    pub fn contents(&self) -> &Contents {
        &self.contents
    }

    pub fn has_siblings(&self) -> bool {
        self.contents.has_siblings
    }

    /// Adds one of a directory's files of bare records.
    pub fn add_sibling(&mut self, file: File) -> io::Result<()> {
        let bytes = file.metadata()?.len();
        self.parts.push((file, 0..bytes));
        Ok(())
    }

    pub fn data_bytes(&self) -> u64 {
        self.parts.iter().map(|(_, range)| range.end - range.start).sum()
    }

    pub fn records(&self) -> io::Result<Reader> {
        let stream = |(file, range): &(File, Range<u64>)| {
            Ok(Stream::new(file.try_clone()?, range.clone(), self.contents.is_big_endian))
        };
        Ok(Reader {
            streams: self.parts.iter().rev().map(stream).collect::<io::Result<_>>()?,
            attribution: Attribution::new(&self.contents),
            contents: self.contents.clone(),
            damage: self.damage.clone(),
            inflater: None,
            split: Vec::new(),
            finished_bytes: 0,
            plain_run: Vec::new(),
        })
    }
}

/// Fails at once if a recording cannot begin with these bytes, of which 16 are enough.
pub fn check_start(start: &[u8]) -> Result<(), ReadError> {
    header::byte_order(start).map(drop)
}

pub struct Reader {
    pub contents: Contents,
    pub damage: Damage,
    /// The one being read is last.
    streams: Vec<Stream>,
    inflater: Option<Inflater>,
    attribution: Attribution,
    /// The pieces so far of a record that simpleperf has split.
    split: Vec<u8>,
    finished_bytes: u64,
    /// The time, CPU, event and size of each sample of a run. It is kept for its allocation.
    plain_run: Vec<(u64, u32, u32, usize)>,
}

impl Reader {
    /// The next record in the file's own order, round markers included.
    #[inline]
    pub fn next_record(&mut self) -> io::Result<Option<(Record, Origin)>> {
        while let Some(Frame { kind, bytes }) = self.next_frame()? {
            let record = match kind {
                1..=kind::CALLCHAIN_DEFERRED => {
                    self.attribution.adopt(kind, bytes, &self.contents, &mut self.damage)
                }
                _ => self
                    .absorb(kind, bytes)
                    .map(|bytes| (Record { bytes: bytes.freeze(), event: 0 }, Origin::NONE)),
            };
            if record.is_some() {
                return Ok(record);
            }
        }
        Ok(None)
    }

    /// Shows `visit` up to `limit` of the samples that come next, without taking them out of the
    /// buffer. It stops at any record that needs [`Self::next_record`]. Returns how many it showed.
    #[inline(always)]
    pub fn visit_plain_samples(
        &mut self,
        limit: usize,
        mut visit: impl FnMut(u32, &Sample),
    ) -> usize {
        let (count, bytes) = self.scan(limit, |event, sample, _| visit(event, sample));
        self.take_bytes(bytes);
        count
    }

    /// The same, for a caller that keeps them. Each comes with its time and CPU.
    #[inline(always)]
    pub fn take_plain_samples(
        &mut self,
        limit: usize,
        mut take: impl FnMut(Record, u64, u32),
    ) -> usize {
        let mut found = std::mem::take(&mut self.plain_run);
        let (count, bytes) = self.scan(limit, |event, sample, bytes| {
            found.push((sample.origin.time_ns, sample.origin.cpu, event, bytes))
        });
        let mut run = self.take_bytes(bytes);
        for (time_ns, cpu, event, bytes) in found.drain(..) {
            take(Record { bytes: run.split_to(bytes), event }, time_ns, cpu);
        }
        self.plain_run = found;
        count
    }

    fn take_bytes(&mut self, bytes: usize) -> Bytes {
        self.streams
            .last_mut()
            .filter(|_| bytes > 0)
            .map(|stream| stream.take(bytes))
            .unwrap_or_default()
    }

    /// Returns how many there were, and their size.
    #[inline(always)]
    fn scan(&self, limit: usize, mut visit: impl FnMut(u32, &Sample, usize)) -> (usize, usize) {
        let is_direct = self.inflater.is_none() && self.attribution.swallowed.is_empty();
        let Some(stream) = self.streams.last().filter(|_| is_direct) else { return (0, 0) };
        let (mut rest, mut count) = (stream.buffered(), 0);
        while count < limit
            && let Some(Header { kind: kind::SAMPLE, size, .. }) = Header::of(rest)
            && let Some((record, after)) = rest.split_at_checked(size.into())
            && let Some((event, sample)) = self.attribution.plain_sample(record)
        {
            visit(event, &sample, record.len());
            (rest, count) = (after, count + 1);
        }
        (count, stream.buffered().len() - rest.len())
    }

    pub fn bytes_read(&self) -> u64 {
        self.finished_bytes + self.streams.last().map_or(0, Stream::bytes_read)
    }

    #[inline]
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let (swallowed, is_big_endian) =
            (&mut self.attribution.swallowed, self.contents.is_big_endian);
        if !swallowed.is_empty() {
            match peek(swallowed, is_big_endian) {
                Peek::Record { kind, length } if length <= swallowed.len() => {
                    return Ok(Some(take_frame(swallowed, kind, length, is_big_endian)));
                }
                _ => swallowed.clear(),
            }
        }
        while let Some(stream) = self.streams.last_mut() {
            if let Some(frame) =
                self.inflater.as_mut().and_then(|inflater| inflater.next_frame(&mut self.damage))
            {
                return Ok(Some(frame));
            }
            match stream.next_frame(&mut self.damage)? {
                Some(frame) if matches!(frame.kind, kind::COMPRESSED | kind::COMPRESSED2) => {
                    let inflater = match &mut self.inflater {
                        Some(inflater) => inflater,
                        none => none.insert(Inflater::new(self.contents.is_big_endian)?),
                    };
                    inflater.feed(frame);
                }
                Some(frame) => return Ok(Some(frame)),
                None => {
                    // Each file of a directory is a zstd stream of its own.
                    self.damage.skipped_records += u64::from(
                        self.inflater.take().is_some_and(|inflater| inflater.is_mid_record()),
                    );
                    self.finished_bytes += stream.bytes_read();
                    self.streams.pop();
                }
            }
        }
        Ok(None)
    }
}

/// Removes `range` from a record, and corrects the size in its header.
fn cut_out(record: &mut BytesMut, range: Range<usize>) {
    record.copy_within(range.end.., range.start);
    record.truncate(record.len() - range.len());
    set_size(record);
}

fn set_size(record: &mut [u8]) {
    let size = record.len() as u16;
    record[6..8].copy_from_slice(&size.to_le_bytes());
}
