//! Returns a recording's records one at a time, or its samples in batches.

use std::io;

use bytes::Bytes;

use super::contents::Contents;
use super::damage::Damage;
use super::event_matcher::EventMatcher;
use super::inflate::Inflater;
use super::stream::{Frame, Peek, Stream, peek, take_frame};
use super::user_records::UserRecords;
use crate::events::perf_data::record::{Header, Origin, Record, kind};
use crate::events::perf_data::sample::Sample;

pub struct Reader {
    pub contents: Contents,
    pub damage: Damage,
    /// One stream for each file, in reverse order, so that the stream being read is last.
    streams: Vec<Stream>,
    inflater: Option<Inflater>,
    matcher: EventMatcher,
    /// The pieces read so far of a record that simpleperf has split.
    split: Vec<u8>,
    finished_bytes: u64,
    /// The time, CPU, event and size of each sample of a batch. The vector is kept only to reuse its allocation.
    batch: Vec<(u64, u32, u32, usize)>,
}

impl Reader {
    pub(super) fn new(streams: Vec<Stream>, contents: Contents, damage: Damage) -> Self {
        let matcher = EventMatcher::new(&contents);
        let (inflater, split, finished_bytes, batch) = Default::default();
        Self { contents, damage, streams, inflater, matcher, split, finished_bytes, batch }
    }

    /// Returns the next record in the file's own order. Round markers are returned too.
    #[inline]
    pub fn next_record(&mut self) -> io::Result<Option<(Record, Origin)>> {
        while let Some(Frame { kind, bytes }) = self.next_frame()? {
            let Self { contents, damage, matcher, split, .. } = self;
            let record = match kind {
                1..=kind::CALLCHAIN_DEFERRED => matcher.match_record(kind, bytes, contents, damage),
                _ => UserRecords { contents, damage, matcher, split }
                    .process(kind, bytes)
                    .map(|bytes| (Record { bytes: bytes.freeze(), event: 0 }, Origin::NONE)),
            };
            if record.is_some() {
                return Ok(record);
            }
        }
        Ok(None)
    }

    /// Calls `visit` on up to `limit` of the next samples, without copying them from the read buffer. Stops at the
    /// first record that needs [`Self::next_record`], and returns how many samples were visited.
    #[inline(always)]
    pub fn visit_plain_samples(
        &mut self,
        limit: usize,
        visit: impl FnMut(u32, &Sample, &[u8]),
    ) -> usize {
        let (count, bytes) = self.scan(limit, visit);
        self.take_bytes(bytes);
        count
    }

    /// Works like [`Self::visit_plain_samples`], but passes owned records to `take`, each with its time and CPU.
    #[inline(always)]
    pub fn take_plain_samples(
        &mut self,
        limit: usize,
        mut take: impl FnMut(Record, u64, u32),
    ) -> usize {
        let mut found = std::mem::take(&mut self.batch);
        let (count, bytes) = self.scan(limit, |event, sample, bytes| {
            found.push((sample.origin.time_ns, sample.origin.cpu, event, bytes.len()))
        });
        let mut run = self.take_bytes(bytes);
        for (time_ns, cpu, event, bytes) in found.drain(..) {
            take(Record { bytes: run.split_to(bytes), event }, time_ns, cpu);
        }
        self.batch = found;
        count
    }

    fn take_bytes(&mut self, bytes: usize) -> Bytes {
        self.streams
            .last_mut()
            .filter(|_| bytes > 0)
            .map(|stream| stream.take(bytes))
            .unwrap_or_default()
    }

    /// Visits buffered fast-path samples without consuming them. Returns their count and their total size in bytes.
    #[inline(always)]
    fn scan(&self, limit: usize, mut visit: impl FnMut(u32, &Sample, &[u8])) -> (usize, usize) {
        let is_direct = self.inflater.is_none() && self.matcher.recovered.is_empty();
        let Some(stream) = self.streams.last().filter(|_| is_direct) else { return (0, 0) };
        let (mut rest, mut count) = (stream.buffered(), 0);
        while count < limit
            && let Some(Header { kind: kind::SAMPLE, size, .. }) = Header::of(rest)
            && let Some((record, after)) = rest.split_at_checked(size.into())
            && let Some((event, sample)) = self.matcher.parse_fixed(record)
        {
            visit(event, &sample, record);
            (rest, count) = (after, count + 1);
        }
        (count, stream.buffered().len() - rest.len())
    }

    /// Returns the file offset of the next record, or `None` if reading could not start there, as in a compressed file.
    pub fn offset(&self) -> Option<u64> {
        let is_direct =
            self.inflater.is_none() && self.matcher.recovered.is_empty() && self.split.is_empty();
        let is_only_file = self.streams.len() == 1 && self.finished_bytes == 0;
        self.streams
            .last()
            .filter(|_| is_direct && is_only_file && self.damage.garbage.is_none())
            .map(Stream::offset)
    }

    /// Continues from `offset`, which [`Self::offset`] returned on another reader of the same file. `contents` must be
    /// what that reader's contents were once it had read the whole file.
    pub fn seek(&mut self, offset: u64, contents: &Contents) {
        (self.contents, self.matcher) = (contents.clone(), EventMatcher::new(contents));
        self.streams.iter_mut().for_each(|stream| stream.seek(offset));
    }

    pub fn bytes_read(&self) -> u64 {
        self.finished_bytes + self.streams.last().map_or(0, Stream::bytes_read)
    }

    #[inline]
    fn next_frame(&mut self) -> io::Result<Option<Frame>> {
        let (recovered, is_big_endian) = (&mut self.matcher.recovered, self.contents.is_big_endian);
        if !recovered.is_empty() {
            match peek(recovered, is_big_endian) {
                Peek::Record { kind, length } if length <= recovered.len() => {
                    return Ok(Some(take_frame(recovered, kind, length, is_big_endian)));
                }
                _ => recovered.clear(),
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
