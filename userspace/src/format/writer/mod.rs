//! Writes records as a perf.data file or pipe.

mod output;
mod patient;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use super::attr::EventDesc;
use super::features::Features;
use super::record::HEADER_BYTES;
use output::{CHUNK_BYTES, Output};
pub use output::{Finished, Style};

const CHUNKS_IN_FLIGHT: usize = 4;

/// `Totals` is the caller's count of what it has written, passed with each flush. `finish` returns
/// the value that matches the finished file, which is an earlier one if the disk filled.
pub struct Writer<Totals> {
    pending: Vec<u8>,
    /// The header plus all flushed bytes. `None` if the output is compressed.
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
        chunks: SyncSender<(Vec<u8>, bool, Totals)>,
        recycled: Receiver<Vec<u8>>,
        thread: JoinHandle<Output<Totals>>,
    },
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
                (mpsc::sync_channel(CHUNKS_IN_FLIGHT), mpsc::channel());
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
        Ok(Self { pending: Vec::with_capacity(2 * CHUNK_BYTES), flushed_bytes, status, dispatch })
    }

    /// The buffer to append whole records to.
    #[inline]
    pub fn records(&mut self) -> &mut Vec<u8> {
        &mut self.pending
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        self.pending.len() >= CHUNK_BYTES
    }

    #[inline]
    pub fn has_failed(&self) -> bool {
        self.status.has_failed.load(Ordering::Relaxed)
    }

    /// The file offset of the next record. For a compressed file, the bytes written so far.
    #[inline]
    pub fn bytes_so_far(&self) -> u64 {
        match self.flushed_bytes {
            Some(bytes) => bytes + self.pending.len() as u64,
            None => self.status.bytes.load(Ordering::Relaxed),
        }
    }

    /// Writes the buffered records. After a failure it discards them, and `finish` reports why.
    pub fn flush(&mut self, ends_round: bool, totals: &Totals) {
        if let Some(bytes) = self.flushed_bytes.as_mut().filter(|_| !self.pending.is_empty()) {
            *bytes += (self.pending.len() + if ends_round { HEADER_BYTES } else { 0 }) as u64;
        }
        match &mut self.dispatch {
            Dispatch::Direct(output) => {
                output.write(&mut self.pending, ends_round, totals.clone());
                self.status.update_from(output);
            }
            Dispatch::Background { chunks, recycled, .. } => {
                let empty =
                    recycled.try_recv().unwrap_or_else(|_| Vec::with_capacity(2 * CHUNK_BYTES));
                let chunk = std::mem::replace(&mut self.pending, empty);
                let _ = chunks.send((chunk, ends_round, totals.clone()));
            }
        }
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
