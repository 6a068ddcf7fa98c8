//! Splits a byte range of a file into records, and resynchronises after damaged bytes.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::{Buf, Bytes, BytesMut};

use super::damage::{Damage, SkippedBytes};
use super::limit;
use crate::events::perf_data::record::{HEADER_BYTES, Header, kind};

pub const CHUNK_BYTES: usize = 128 << 10;
/// After damage, reading resumes where this many plausible records follow each other.
const RESYNC_RECORDS: usize = 4;

/// A record together with any payload that follows it. The header is little-endian, and the rest is as it was stored.
pub struct Frame {
    pub kind: u32,
    pub bytes: BytesMut,
}

/// What a buffer begins with.
pub enum Peek {
    Record {
        kind: u32,
        length: usize,
    },
    /// At least this many bytes are needed to decide.
    Incomplete(usize),
    Garbage,
}

#[inline(always)]
pub fn peek(bytes: &[u8], is_big_endian: bool) -> Peek {
    if let (Some(Header { kind: kind @ kind::SAMPLE, size: size @ 8.., .. }), false) =
        (Header::of(bytes), is_big_endian)
    {
        return Peek::Record { kind, length: size.into() };
    }
    peek_slow(bytes, is_big_endian)
}

fn peek_slow(bytes: &[u8], is_big_endian: bool) -> Peek {
    let integer = |range: Range<usize>| {
        let mut value = [0; 8];
        value[..range.len()].copy_from_slice(bytes.get(range.clone())?);
        let value = u64::from_le_bytes(value);
        Some(if is_big_endian { value.swap_bytes() >> (64 - 8 * range.len()) } else { value })
    };
    let (Some(kind), Some(misc), Some(size)) = (integer(0..4), integer(4..6), integer(6..8)) else {
        return Peek::Incomplete(HEADER_BYTES);
    };
    let kind = kind as u32;
    // Two kinds are followed by a payload that their size leaves out.
    let payload = match kind {
        kind::TRACING_DATA if (12..=16).contains(&size) => integer(8..12),
        kind::AUXTRACE if size < 48 => return Peek::Garbage,
        kind::AUXTRACE => integer(8..16),
        // simpleperf keeps the upper half of a record's size in `misc`, where other recorders keep flags.
        kind::SIMPLEPERF_FIRST..=kind::SIMPLEPERF_LAST => Some(misc << 16),
        1..=255 | kind::HIPERF_FIRST..=kind::HIPERF_LAST => Some(0),
        _ => return Peek::Garbage,
    };
    match payload {
        None => Peek::Incomplete(2 * HEADER_BYTES),
        Some(payload) if payload > limit::PAYLOAD_BYTES || size + payload < HEADER_BYTES as u64 => {
            Peek::Garbage
        }
        Some(payload) => Peek::Record { kind, length: (size + payload) as usize },
    }
}

#[inline]
pub fn take_frame(buffer: &mut BytesMut, kind: u32, length: usize, is_big_endian: bool) -> Frame {
    let mut bytes = buffer.split_to(length);
    if is_big_endian {
        [0..4, 4..6, 6..8].into_iter().for_each(|field| bytes[field].reverse());
    }
    Frame { kind, bytes }
}

pub struct Stream {
    file: File,
    range: Range<u64>,
    /// The file offset at which the buffer ends.
    read_to: u64,
    buffer: BytesMut,
    is_big_endian: bool,
    /// Set once the file has shown that its recorder does not pad records.
    is_unpadded: bool,
}

impl Stream {
    pub fn new(file: File, range: Range<u64>, is_big_endian: bool) -> Self {
        Self {
            file,
            read_to: range.start,
            range,
            buffer: BytesMut::new(),
            is_big_endian,
            is_unpadded: false,
        }
    }

    /// Moves to `offset`, which must be where a record begins.
    pub fn seek(&mut self, offset: u64) {
        self.buffer.clear();
        self.read_to = offset.clamp(self.range.start, self.range.end);
    }

    /// Returns the file offset of the next record.
    pub fn offset(&self) -> u64 {
        self.read_to - self.buffer.len() as u64
    }

    pub fn bytes_read(&self) -> u64 {
        self.offset() - self.range.start
    }

    /// Returns the bytes that have been read ahead and not yet consumed.
    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.buffer
    }

    pub fn take(&mut self, bytes: usize) -> Bytes {
        self.buffer.split_to(bytes).freeze()
    }

    /// Reads more of the file if needed. Returns whether the buffer now holds `wanted` bytes.
    #[inline]
    fn fill(&mut self, wanted: usize) -> io::Result<bool> {
        let (held, unread) = (self.buffer.len(), (self.range.end - self.read_to) as usize);
        if held < wanted && wanted - held <= unread {
            self.buffer.resize(held + (wanted - held).max(CHUNK_BYTES).min(unread), 0);
            self.file.read_exact_at(&mut self.buffer[held..], self.read_to)?;
            self.read_to += (self.buffer.len() - held) as u64;
        }
        Ok(self.buffer.len() >= wanted)
    }

    /// Buffers the whole record that begins `at` bytes into the buffer. Returns its kind and length, or why there is no
    /// record.
    #[inline]
    fn peek_at(&mut self, at: usize) -> io::Result<Peek> {
        loop {
            match peek(&self.buffer[at..], self.is_big_endian) {
                Peek::Incomplete(wanted) if self.fill(at + wanted)? => {}
                Peek::Record { length, .. } if !self.fill(at + length)? => {
                    return Ok(Peek::Incomplete(length));
                }
                peeked => return Ok(peeked),
            }
        }
    }

    #[inline]
    pub fn next_frame(&mut self, damage: &mut Damage) -> io::Result<Option<Frame>> {
        while self.offset() < self.range.end {
            let is_truncated = match self.peek_at(0)? {
                Peek::Record { kind, length }
                    if is_usual(kind, length) || self.is_followed_by_record(length)? =>
                {
                    self.is_unpadded |= is_known(kind) && !is_usual(kind, length);
                    let frame = take_frame(&mut self.buffer, kind, length, self.is_big_endian);
                    return Ok(Some(frame));
                }
                peeked => matches!(peeked, Peek::Incomplete(_)),
            };
            let first_offset = self.offset();
            let is_found = self.resync()?;
            let skipped = match (is_found, is_truncated) {
                (true, _) => &mut damage.garbage,
                (false, false) => &mut damage.stray_tail,
                (false, true) => {
                    damage.truncated_at.get_or_insert(self.range.end);
                    break;
                }
            };
            skipped.get_or_insert(SkippedBytes { first_offset, bytes: 0 }).bytes +=
                self.offset() - first_offset;
        }
        Ok(None)
    }

    fn is_followed_by_record(&mut self, length: usize) -> io::Result<bool> {
        Ok(!matches!(self.peek_at(length)?, Peek::Garbage))
    }

    /// Skips to where records resume, or to the end of the range. Returns whether records resume.
    fn resync(&mut self) -> io::Result<bool> {
        while self.fill(1)? {
            self.buffer.advance(1);
            let (mut at, mut run) = (0, 0);
            // Long records are not accepted here: checking one would read far ahead at each byte.
            while run < RESYNC_RECORDS
                && self.fill(at + HEADER_BYTES)?
                && let Peek::Record { kind, length: length @ ..=0xffff } =
                    peek(&self.buffer[at..], self.is_big_endian)
                && (is_usual(kind, length) || (is_known(kind) && self.is_unpadded))
                && self.fill(at + length)?
            {
                (at, run) = (at + length, run + 1);
            }
            // A shorter run of records is enough if the file ends after the run, even partway through the next record.
            if run == RESYNC_RECORDS
                || (run > 0 && matches!(self.peek_at(at)?, Peek::Incomplete(_)))
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

#[inline]
fn is_known(record_kind: u32) -> bool {
    matches!(record_kind, 1..=kind::CALLCHAIN_DEFERRED | kind::ATTR..=kind::COMPRESSED2)
}

/// Returns whether a record is of a known kind and, if the kernel wrote it, padded. The kernel pads its records, so an
/// unpadded record may come from another recorder, or may be damage.
#[inline]
fn is_usual(record_kind: u32, length: usize) -> bool {
    is_known(record_kind) && (record_kind >= kind::ATTR || length.is_multiple_of(4))
}
