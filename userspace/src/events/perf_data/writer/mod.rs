//! Writes records as a perf.data file or pipe.

mod direct;
mod output;
mod waiting_pipe;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use direct::Chunk;
pub use output::{Finished, Style};
use output::{Output, PIECE_BYTES};

use super::attr::EventDesc;
use super::features::Features;
use super::record::{Builder, HEADER_BYTES, kind};

const CHUNKS_IN_FLIGHT: usize = 2;
/// Much of a direct write's cost is the same whatever its size, so chunks grow up to this size as the file grows.
const LARGEST_CHUNK_BYTES: usize = 4 << 20;

/// A writer of one perf.data file or pipe.
///
/// `Totals` is the caller's count of what it has written, and is passed with each flush. `finish` returns the totals
/// that match the finished file, which are those of an earlier flush if the disk filled up.
pub struct Writer<Totals> {
    pending: Chunk,
    /// The length of `pending`'s buffer at which the current piece is complete.
    due_bytes: usize,
    joins_pieces: bool,
    /// The size of the header plus all flushed bytes. It is `None` if the output is compressed.
    flushed_bytes: Option<u64>,
    status: Arc<OutputStatus>,
    dispatch: Dispatch<Totals>,
}

/// The output's size and failure flag after its last write, shared with the writing thread.
#[derive(Default)]
struct OutputStatus {
    bytes: AtomicU64,
    has_failed: AtomicBool,
}

enum Dispatch<Totals> {
    Direct(Box<Output<Totals>>),
    Background {
        chunks: SyncSender<(Chunk, bool, Totals)>,
        recycled: Receiver<Chunk>,
        thread: JoinHandle<Output<Totals>>,
    },
}

/// Allocates a chunk with spare room for the event that crosses the size limit. Growing the buffer could move it, which
/// would spoil its alignment.
fn new_chunk() -> Chunk {
    Chunk::with_capacity(LARGEST_CHUNK_BYTES + PIECE_BYTES)
}

impl OutputStatus {
    fn update_from(&self, output: &Output<impl Clone + Default>) {
        self.bytes.store(output.bytes_written(), Ordering::Relaxed);
        self.has_failed.store(output.has_failed(), Ordering::Relaxed);
    }
}

impl<Totals: Clone + Default + Send + 'static> Writer<Totals> {
    /// Writes all that a reader needs before the first record.
    pub fn start(
        file: File,
        style: Style,
        events: &[EventDesc],
        features: Features,
    ) -> io::Result<Self> {
        let (mut output, status) =
            (Output::start(file, style, events, features)?, Arc::new(OutputStatus::default()));
        status.update_from(&output);
        let flushed_bytes = style.compression_level.is_none().then_some(output.bytes_written());
        let dispatch = if style.writes_behind {
            let ((chunks, incoming), (recycle, recycled)) =
                (mpsc::sync_channel::<(Chunk, _, _)>(CHUNKS_IN_FLIGHT), mpsc::channel());
            let status = status.clone();
            let thread =
                thread::Builder::new().name("perfweave-write".into()).spawn(move || {
                    for (mut chunk, ends_round, totals) in incoming {
                        output.write(&mut chunk, ends_round, totals);
                        status.update_from(&output);
                        let _ = recycle.send(chunk);
                    }
                    output
                })?;
            Dispatch::Background { chunks, recycled, thread }
        } else {
            Dispatch::Direct(Box::new(output))
        };
        let joins_pieces = style.bypasses_page_cache();
        Ok(Self {
            pending: new_chunk(),
            due_bytes: PIECE_BYTES,
            joins_pieces,
            flushed_bytes,
            status,
            dispatch,
        })
    }

    /// Returns the buffer to which the caller appends whole records.
    #[inline]
    pub fn records(&mut self) -> &mut Vec<u8> {
        &mut self.pending.buffer
    }

    pub fn has_records(&self) -> bool {
        !self.pending.records().is_empty()
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.pending.buffer.len() >= self.due_bytes
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.status.has_failed.load(Ordering::Relaxed)
    }

    /// Returns the file offset of the next record. For a compressed file, returns the number of bytes written so far.
    #[inline]
    pub fn bytes_so_far(&self) -> u64 {
        match self.flushed_bytes {
            Some(bytes) => bytes + self.pending.records().len() as u64,
            None => self.status.bytes.load(Ordering::Relaxed),
        }
    }

    /// Ends the current piece of records. Call this when [`Self::is_due`] returns true.
    ///
    /// This works like [`Self::flush`], except that several pieces may be held back and written together. Each piece
    /// can still end a round, because a reader holds two rounds in memory and so rounds must stay short.
    pub fn end_piece(&mut self, ends_round: bool, totals: &Totals) {
        // A full disk loses the whole chunk that does not fit, so chunks stay small while the file is small.
        let chunk_bytes = (self.flushed_bytes.unwrap_or(0) as usize / 2).min(LARGEST_CHUNK_BYTES);
        if !self.joins_pieces || self.pending.buffer.len() + PIECE_BYTES > chunk_bytes {
            return self.flush(ends_round, totals);
        }
        if ends_round {
            Builder::new(self.records(), kind::FINISHED_ROUND, 0).finish();
        }
        self.due_bytes = self.pending.buffer.len() + PIECE_BYTES;
    }

    /// Writes the buffered records. Once a write has failed, records are discarded, and `finish` reports the error.
    pub fn flush(&mut self, ends_round: bool, totals: &Totals) {
        let records_bytes = self.pending.records().len();
        if let Some(bytes) = self.flushed_bytes.as_mut().filter(|_| records_bytes > 0) {
            *bytes += (records_bytes + if ends_round { HEADER_BYTES } else { 0 }) as u64;
        }
        let offset = self.flushed_bytes.unwrap_or(0);
        match &mut self.dispatch {
            Dispatch::Direct(output) => {
                output.write(&mut self.pending, ends_round, totals.clone());
                self.status.update_from(output);
            }
            Dispatch::Background { chunks, recycled, .. } => {
                let empty = recycled.try_recv().unwrap_or_else(|_| new_chunk());
                let chunk = std::mem::replace(&mut self.pending, empty);
                let _ = chunks.send((chunk, ends_round, totals.clone()));
            }
        }
        self.pending.reset(offset);
        self.due_bytes = PIECE_BYTES;
    }

    /// Completes the header, with the features known only at the end. Call `flush` first.
    pub fn finish(
        self,
        late_features: impl Fn(&Totals) -> Features,
    ) -> io::Result<Finished<Totals>> {
        match self.dispatch {
            Dispatch::Direct(output) => output.finish(late_features),
            Dispatch::Background { chunks, thread, .. } => {
                drop(chunks);
                let output = thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
                output.finish(late_features)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Seek};

    use super::*;

    #[test]
    fn a_file_has_the_same_bytes_whether_or_not_it_is_written_directly() {
        let [direct, buffered] = [true, false].map(|is_direct| {
            let mut file = tempfile::tempfile().unwrap();
            let style = Style { is_direct, writes_behind: true, ..Style::default() };
            let mut writer =
                Writer::start(file.try_clone().unwrap(), style, &[], Features::default()).unwrap();
            let (mut largest_bytes, mut offsets) = (0, Vec::new());
            for number in 1..=60_000_u64 {
                Builder::new(writer.records(), kind::SAMPLE, 0).put(&[number; 24]).finish();
                largest_bytes = largest_bytes.max(writer.pending.records().len());
                // Pieces end at the same records in both files.
                if number % 1300 == 0 {
                    writer.end_piece(true, &());
                    offsets.push(writer.bytes_so_far());
                }
            }
            assert_eq!(largest_bytes > 8 * PIECE_BYTES, is_direct);
            writer.flush(true, &());
            let mut bytes = Vec::new();
            assert!(writer.finish(|()| Features::default()).unwrap().failure.is_none());
            file.rewind().and_then(|()| file.read_to_end(&mut bytes)).unwrap();
            (bytes, offsets)
        });
        assert!(direct == buffered);
    }
}
