//! Writes records as a perf.data file or pipe.

mod output;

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

/// `Mark` is the caller's account of what it has written. The writer hands back the one that
/// matches the finished file, which is an earlier one if the disk filled.
pub struct Writer<Mark> {
    pending: Vec<u8>,
    /// What has left `pending`, with the header. `None` if it is compressed on its way.
    passed_bytes: Option<u64>,
    state: Arc<State>,
    route: Route<Mark>,
}

/// Of the output, as of its last write.
#[derive(Default)]
struct State {
    bytes: AtomicU64,
    has_failed: AtomicBool,
}

enum Route<Mark> {
    Direct(Box<Output<Mark>>),
    Behind {
        chunks: SyncSender<(Vec<u8>, bool, Mark)>,
        spent: Receiver<Vec<u8>>,
        thread: JoinHandle<Output<Mark>>,
    },
}

impl State {
    fn follow(&self, output: &Output<impl Clone + Default>) {
        self.bytes.store(output.bytes_written(), Ordering::Relaxed);
        self.has_failed.store(output.has_failed(), Ordering::Relaxed);
    }
}

impl<Mark: Clone + Default + Send + 'static> Writer<Mark> {
    /// Writes all that a reader needs before the first record.
    pub fn start(
        file: File,
        style: Style,
        events: &[EventDesc],
        features: Features,
    ) -> io::Result<Self> {
        let (mut output, state) =
            (Output::start(file, style, events, features)?, Arc::new(State::default()));
        state.follow(&output);
        let passed_bytes = (!style.is_compressed).then_some(output.bytes_written());
        let route = if style.writes_behind {
            let ((chunks, incoming), (spend, spent)) =
                (mpsc::sync_channel(CHUNKS_IN_FLIGHT), mpsc::channel());
            let state = state.clone();
            let thread =
                thread::Builder::new().name("perfweave-write".into()).spawn(move || {
                    for (mut chunk, ends_round, mark) in incoming {
                        output.write(&mut chunk, ends_round, mark);
                        state.follow(&output);
                        let _ = spend.send(chunk);
                    }
                    output
                })?;
            Route::Behind { chunks, spent, thread }
        } else {
            Route::Direct(Box::new(output))
        };
        Ok(Self { pending: Vec::with_capacity(2 * CHUNK_BYTES), passed_bytes, state, route })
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
        self.state.has_failed.load(Ordering::Relaxed)
    }

    /// Where the next record will lie. Of a compressed file, its size as far as that is known.
    #[inline]
    pub fn bytes_so_far(&self) -> u64 {
        match self.passed_bytes {
            Some(bytes) => bytes + self.pending.len() as u64,
            None => self.state.bytes.load(Ordering::Relaxed),
        }
    }

    /// Writes the buffered records. After a failure it discards them, and `finish` reports why.
    pub fn flush(&mut self, ends_round: bool, mark: &Mark) {
        if let Some(bytes) = self.passed_bytes.as_mut().filter(|_| !self.pending.is_empty()) {
            *bytes += (self.pending.len() + if ends_round { HEADER_BYTES } else { 0 }) as u64;
        }
        match &mut self.route {
            Route::Direct(output) => {
                output.write(&mut self.pending, ends_round, mark.clone());
                self.state.follow(output);
            }
            Route::Behind { chunks, spent, .. } => {
                let empty =
                    spent.try_recv().unwrap_or_else(|_| Vec::with_capacity(2 * CHUNK_BYTES));
                let _ = chunks.send((
                    std::mem::replace(&mut self.pending, empty),
                    ends_round,
                    mark.clone(),
                ));
            }
        }
    }

    /// Completes the header, with the features that only the end could tell. Call `flush` first.
    pub fn finish(self, late_features: impl Fn(&Mark) -> Features) -> io::Result<Finished<Mark>> {
        match self.route {
            Route::Direct(output) => output.finish(late_features),
            Route::Behind { chunks, thread, .. } => {
                drop(chunks);
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
                    .finish(late_features)
            }
        }
    }
}
