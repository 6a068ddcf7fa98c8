//! The thread that turns batches into a file.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};

use crate::capture::batch::Batch;
use crate::capture::decode::Decoder;
use crate::capture::witness::ProcWitness;
use crate::event::{Body, Event, Snapshot};
use crate::output::recording::{Recording, Written};
use crate::weave::deferred::Joiner;
use crate::weave::mend::Mender;
use crate::weave::order::Order;

/// How long an event is held back. It covers a CPU that stalls between reading the clock and
/// writing a record. A longer one would give processes more time to end before /proc is asked.
const HOLD_BACK_NS: u64 = 40_000_000;
/// Batches larger than this are not kept for reuse.
const REUSED_BYTES_LIMIT: usize = 4 << 20;

pub type Stages = Mender<ProcWitness, Joiner<Recording>>;

#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub written: Written,
    pub bytes: u64,
    pub has_failed: bool,
}

#[derive(Default)]
struct Shared {
    backlog_bytes: AtomicUsize,
    progress: Mutex<Progress>,
}

pub struct Weaver {
    batches: Sender<Batch>,
    spent: Receiver<Batch>,
    shared: Arc<Shared>,
    thread: JoinHandle<(Stages, u64)>,
}

impl Weaver {
    pub fn start(
        decoder: Decoder,
        stages: Stages,
        snapshots: Receiver<Snapshot>,
    ) -> io::Result<Self> {
        let ((batches, incoming), (spend, spent)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let shared = Arc::new(Shared::default());
        let mut loom = Loom { decoder, order: Order::default(), stages, snapshots };
        let reported = shared.clone();
        let thread = thread::Builder::new().name("perfweave-weave".into()).spawn(move || {
            for mut batch in incoming {
                let bytes = batch.bytes();
                *reported.progress.lock().unwrap_or_else(PoisonError::into_inner) =
                    loom.weave(&mut batch);
                reported.backlog_bytes.fetch_sub(bytes, Ordering::Relaxed);
                if bytes <= REUSED_BYTES_LIMIT {
                    batch.clear();
                    let _ = spend.send(batch);
                }
            }
            (loom.stages, loom.order.stragglers())
        })?;
        Ok(Self { batches, spent, shared, thread })
    }

    pub fn empty_batch(&self) -> Batch {
        // Spares left over from a backlog are dropped.
        self.spent.try_iter().last().unwrap_or_default()
    }

    pub fn send(&self, batch: Batch) {
        self.shared.backlog_bytes.fetch_add(batch.bytes(), Ordering::Relaxed);
        let _ = self.batches.send(batch);
    }

    pub fn backlog_bytes(&self) -> usize {
        self.shared.backlog_bytes.load(Ordering::Relaxed)
    }

    pub fn progress(&self) -> Progress {
        let progress = *self.shared.progress.lock().unwrap_or_else(PoisonError::into_inner);
        Progress { has_failed: progress.has_failed || self.thread.is_finished(), ..progress }
    }

    /// Waits for the backlog. Also returns how many events came too late to keep their time.
    pub fn finish(self) -> (Stages, u64) {
        drop(self.batches);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct Loom {
    decoder: Decoder,
    order: Order,
    stages: Stages,
    snapshots: Receiver<Snapshot>,
}

impl Loom {
    fn weave(&mut self, batch: &mut Batch) -> Progress {
        self.decoder.decode(batch, &mut self.order, &mut self.stages.witness);
        // A snapshot holds since before the recording, so it goes in as early as it still can.
        let time_ns = self.order.released_ns();
        for mut snapshot in self.snapshots.try_iter() {
            self.stages.witness.as_of(&mut snapshot.maps, snapshot.pid, time_ns);
            self.stages.push(Event { time_ns, cpu: 0, body: Body::Snapshot(Arc::new(snapshot)) });
        }
        let until_ns = batch.complete_ns.saturating_sub(HOLD_BACK_NS);
        self.order.release(until_ns).for_each(|event| self.stages.push(event));
        self.stages.witness.forget_until(until_ns);

        let recording = &mut self.stages.sink.sink;
        recording.flush_if_stale();
        let (written, bytes) = recording.written();
        Progress { written, bytes, has_failed: recording.has_failed() }
    }
}
