//! Writes the header, chunks of records (compressed or not) and the features to a file or pipe.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::sync::atomic::AtomicBool;

use rustix::fs::{FallocateFlags, fallocate};
use zerocopy::IntoBytes;

use super::direct::{Chunk, DirectWriter};
use super::waiting_pipe;
use crate::events::perf_data::attr::EventDesc;
use crate::events::perf_data::features::{Body, Features, encode_event_desc, id};
use crate::events::perf_data::file_layout;
use crate::events::perf_data::file_layout::{FileHeader, MAGIC, PIPE_HEADER_BYTES};
use crate::events::perf_data::record::{Builder, HEADER_BYTES, RECORD_BYTES_LIMIT, kind};

/// The size of a piece of records. It is small enough that a piece is still in the CPU cache when it is copied to the
/// page cache.
pub const PIECE_BYTES: usize = 256 << 10;
/// The size that a reader must allow one compressed record to inflate to.
const INFLATED_BYTES_LIMIT: usize = 512 << 10;
/// Blocks are reserved up to this far ahead, which spares ext4 a third of its work on each write.
const RESERVED_BYTES_LIMIT: u64 = 16 << 20;
/// On a full disk, at most about this much data is overwritten to make room for the features.
const ROLLBACK_BYTES_LIMIT: u64 = 16 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// Whether to write perf's pipe format, which needs no seeking.
    pub is_pipe: bool,
    /// The zstd level, or `None` for no compression.
    pub compression_level: Option<u8>,
    /// Whether a background thread compresses and writes. That is faster, but uses more CPU.
    pub writes_behind: bool,
    /// Whether to bypass the page cache when writing a large file. That uses less CPU, but waits for the disk.
    pub is_direct: bool,
    /// Once this flag is set, the writer gives up on a pipe whose reader has stopped reading.
    pub is_ending: Option<&'static AtomicBool>,
}

impl Style {
    pub(super) fn bypasses_page_cache(self) -> bool {
        self.is_direct && !self.is_pipe && self.compression_level.is_none()
    }
}

pub struct Finished<Totals> {
    pub bytes: u64,
    pub totals: Totals,
    /// The error that cut the data short. A file's header is still completed.
    pub failure: Option<io::Error>,
}

pub struct Output<Totals> {
    file: File,
    /// The file's header, or `None` for a pipe.
    header: Option<FileHeader>,
    /// The start of a pipe, which is held back and sent with the first chunk so that only the writing thread waits for
    /// the reader.
    unsent: Vec<u8>,
    style: Style,
    features: Features,
    compressor: Option<zstd::stream::write::Encoder<'static, Vec<u8>>>,
    direct: Option<DirectWriter>,
    inflated_bytes: u64,
    reserved_bytes: u64,
    /// The end offsets of recent chunks, oldest first, each with the caller's totals at that point.
    boundaries: VecDeque<(u64, Totals)>,
    failure: Option<io::Error>,
}

impl<Totals: Clone + Default> Output<Totals> {
    /// Writes all that a reader needs before the first record.
    pub fn start(
        mut file: File,
        style: Style,
        events: &[EventDesc],
        mut features: Features,
    ) -> io::Result<Self> {
        // Without EVENT_DESC, perf derives the names itself.
        if events.iter().all(|event| !event.name.is_empty()) {
            features.insert(id::EVENT_DESC, encode_event_desc(events));
        }
        let mut compressor = None;
        if let Some(level) = style.compression_level {
            features.insert(id::COMPRESSED, compression_feature(level, 1));
            compressor = Some(zstd::Encoder::new(Vec::new(), level.into())?);
        }
        let (header, start) = if style.is_pipe {
            (None, encode_pipe_start(events, &features))
        } else {
            let (header, start) = file_layout::encode_start(events, &features);
            (Some(header), start)
        };
        let start_bytes = start.len() as u64;
        let unsent =
            if style.is_pipe { start } else { file.write_all(&start).map(|()| Vec::new())? };
        Ok(Self {
            file,
            header,
            unsent,
            style,
            features,
            compressor,
            direct: style.bypasses_page_cache().then(DirectWriter::new),
            inflated_bytes: 0,
            reserved_bytes: 0,
            boundaries: [(start_bytes, Totals::default())].into(),
            failure: None,
        })
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    pub fn bytes_written(&self) -> u64 {
        self.boundaries.back().map_or(0, |(end, _)| *end)
    }

    /// Writes `chunk`, and may overwrite its contents. Once a write has failed, chunks are discarded, and `finish`
    /// reports the error.
    pub fn write(&mut self, chunk: &mut Chunk, ends_round: bool, totals: Totals) {
        // The first round marker is written even without records, because a file with no data would look unfinished.
        let is_first_round = ends_round && self.boundaries.len() == 1;
        if self.failure.is_none() && (is_first_round || !chunk.records().is_empty()) {
            match self.try_write(chunk, ends_round) {
                Ok(()) => {
                    self.note_boundary(self.bytes_written() + chunk.records().len() as u64, totals)
                }
                Err(error) => self.failure = Some(error),
            }
        }
    }

    fn try_write(&mut self, chunk: &mut Chunk, ends_round: bool) -> io::Result<()> {
        self.inflated_bytes += chunk.records().len() as u64;
        if let Some(compressor) = &mut self.compressor {
            let mut packed = Vec::new();
            // Each piece is flushed, so no record inflates past the limit that the header states.
            for piece in chunk.records().chunks(INFLATED_BYTES_LIMIT / 2) {
                compressor.write_all(piece)?;
                compressor.flush()?;
                for body in compressor.get_ref().chunks(RECORD_BYTES_LIMIT - HEADER_BYTES) {
                    Builder::new(&mut packed, kind::COMPRESSED, 0).put(body).finish();
                }
                compressor.get_mut().clear();
            }
            chunk.reset(0);
            chunk.buffer.extend(packed);
        }
        if ends_round {
            Builder::new(&mut chunk.buffer, kind::FINISHED_ROUND, 0).finish();
        }
        self.reserve(chunk.records().len() as u64);
        self.send(chunk.records())
    }

    fn send(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        let (offset, file, is_ending) = (self.bytes_written(), &self.file, self.style.is_ending);
        let write_all = |bytes: &[u8]| waiting_pipe::write_all(file, bytes, is_ending);
        write_all(&std::mem::take(&mut self.unsent))?;
        if let Some(direct) = &mut self.direct
            && let Some(blocks) = direct.choose(bytes, offset)
        {
            write_all(&bytes[..blocks.start])?;
            bytes = &bytes[blocks.start + direct.write(file, &bytes[blocks.clone()])?..];
        }
        write_all(bytes)
    }

    fn reserve(&mut self, chunk_bytes: u64) {
        let start = self.bytes_written();
        if self.header.is_some()
            && start + chunk_bytes > self.reserved_bytes.max(4 * PIECE_BYTES as u64)
        {
            let bytes = start.min(RESERVED_BYTES_LIMIT);
            // If the disk is full, the write that follows reports it.
            let _ = fallocate(&self.file, FallocateFlags::KEEP_SIZE, start, bytes);
            self.reserved_bytes = start + bytes;
        }
    }

    fn note_boundary(&mut self, end: u64, totals: Totals) {
        self.boundaries.push_back((end, totals));
        while self
            .boundaries
            .get(1)
            .is_some_and(|(old_end, _)| end - old_end > ROLLBACK_BYTES_LIMIT)
        {
            self.boundaries.pop_front();
        }
    }

    /// Completes the header, adding the features that are known only at the end.
    ///
    /// If the disk has no room for the features, they overwrite as few of the newest chunks as possible.
    pub fn finish(
        mut self,
        late_features: impl Fn(&Totals) -> Features,
    ) -> io::Result<Finished<Totals>> {
        while let Some((data_end, totals)) = self.boundaries.pop_back() {
            let Some(mut header) = self.header else {
                self.send(&[])?;
                return Ok(Finished { bytes: data_end, totals, failure: self.failure });
            };
            self.features.extend(late_features(&totals));
            if let Some(level) = self.style.compression_level {
                let ratio = self.inflated_bytes / (data_end - header.data.offset).max(1);
                self.features
                    .insert(id::COMPRESSED, compression_feature(level, ratio.max(1) as u32));
            }
            let end = file_layout::encode_end(&mut header, data_end, &self.features);
            if let Err(error) = self.file.write_all_at(&end, data_end) {
                self.failure.get_or_insert(error);
                continue;
            }
            let bytes = data_end + end.len() as u64;
            if self.failure.is_some() {
                self.file.set_len(bytes)?;
            } else if self.reserved_bytes > bytes {
                // Setting the length frees the unused reserved blocks. The call fails on a device, which has no length.
                let _ = self.file.set_len(bytes);
            }
            self.file.write_all_at(header.as_bytes(), 0)?;
            return Ok(Finished { bytes, totals, failure: self.failure });
        }
        Err(self.failure.unwrap_or_else(|| io::ErrorKind::StorageFull.into()))
    }
}

fn compression_feature(level: u8, ratio: u32) -> Vec<u8> {
    let (version, zstd) = (0, 1);
    Body::default().put(&[version, zstd, level.into(), ratio, INFLATED_BYTES_LIMIT as u32]).0
}

fn encode_pipe_start(events: &[EventDesc], features: &Features) -> Vec<u8> {
    let mut out = [MAGIC, PIPE_HEADER_BYTES].as_bytes().to_vec();
    for event in events {
        Builder::new(&mut out, kind::ATTR, 0).put(&event.attr).put(&event.ids[..]).finish();
    }
    for (&id, body) in features {
        // A feature that is too large for a record is left out, and without EVENT_DESC perf takes names from the
        // formats. A topology that needs padding is left out too, because perf would take the padding for the
        // topology's next, optional part.
        let is_misread = id == id::CPU_TOPOLOGY && !body.len().is_multiple_of(8);
        if id != id::TRACING_DATA
            && !is_misread
            && body.len() + 2 * HEADER_BYTES <= RECORD_BYTES_LIMIT
        {
            Builder::new(&mut out, kind::FEATURE, 0)
                .put(&u64::from(id))
                .put(&body[..])
                .pad()
                .finish();
        }
    }
    // No marker ends the features. perf's marker is one past its last feature id, which a newer perf would misread.
    if let Some(tracing) = features.get(&id::TRACING_DATA) {
        let padded_bytes = tracing.len().next_multiple_of(8);
        Builder::new(&mut out, kind::TRACING_DATA, 0).put(&(padded_bytes as u32)).pad().finish();
        out.extend(tracing);
        out.resize(out.len() + padded_bytes - tracing.len(), 0);
    }
    out
}
