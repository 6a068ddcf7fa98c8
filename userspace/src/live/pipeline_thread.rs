//! The thread that turns batches into the woven stream.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use super::LiveSink;
use crate::capture::batch::Batch;
use crate::capture::decode::Decoder;
use crate::capture::interleave::Interleaver;
use crate::capture::proc_task_info::ProcTaskInfo;
use crate::event::{Body, Event, Snapshot};
use crate::pipeline::deferred_callchains::CallchainMerger;
use crate::pipeline::synthesize::Synthesizer;

/// Batches larger than this are not kept for reuse.
const REUSED_BYTES_LIMIT: usize = 4 << 20;

pub type Stages<O> = Synthesizer<ProcTaskInfo, CallchainMerger<O>>;

#[derive(Default)]
struct Shared {
    backlog_bytes: AtomicUsize,
    has_failed: AtomicBool,
}

pub struct PipelineThread<O> {
    batches: Sender<Batch>,
    spent: Receiver<Batch>,
    shared: Arc<Shared>,
    thread: JoinHandle<(Stages<O>, u64)>,
}

impl<O: LiveSink> PipelineThread<O> {
    pub fn start(
        start_ns: u64,
        decoder: Decoder,
        stages: Stages<O>,
        snapshots: Receiver<Snapshot>,
    ) -> io::Result<Self> {
        let ((batches, incoming), (spend, spent)) = (mpsc::channel::<Batch>(), mpsc::channel());
        let shared = Arc::new(Shared::default());
        let mut processor =
            BatchProcessor { decoder, interleaver: Interleaver::new(start_ns), stages, snapshots };
        let reported = shared.clone();
        let thread = thread::Builder::new().name("perfweave-event".into()).spawn(move || {
            for mut batch in incoming {
                let bytes = batch.bytes();
                processor.weave(&mut batch);
                reported
                    .has_failed
                    .store(processor.stages.sink.sink.has_failed(), Ordering::Relaxed);
                reported.backlog_bytes.fetch_sub(bytes, Ordering::Relaxed);
                if bytes <= REUSED_BYTES_LIMIT {
                    batch.clear();
                    let _ = spend.send(batch);
                }
            }
            (processor.stages, processor.interleaver.late_events())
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

    pub fn has_failed(&self) -> bool {
        self.shared.has_failed.load(Ordering::Relaxed) || self.thread.is_finished()
    }

    /// Waits for the backlog. Also returns how many events came too late to keep their time.
    pub fn finish(self) -> (Stages<O>, u64) {
        drop(self.batches);
        self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

struct BatchProcessor<O> {
    decoder: Decoder,
    interleaver: Interleaver,
    stages: Stages<O>,
    snapshots: Receiver<Snapshot>,
}

impl<O: LiveSink> BatchProcessor<O> {
    fn weave(&mut self, batch: &mut Batch) {
        self.decoder.decode(batch, &mut self.interleaver.others, &mut self.stages.task_info);
        // A snapshot holds since before the recording, so it goes in as early as it still can.
        let time_ns = self.interleaver.released_ns();
        for mut snapshot in self.snapshots.try_iter() {
            self.stages.task_info.as_of(&mut snapshot.maps, snapshot.pid, time_ns);
            self.stages.push(Event { time_ns, cpu: 0, body: Body::Snapshot(Arc::new(snapshot)) });
        }
        let until_ns = batch.complete_ns;
        self.interleaver.release(batch, &mut self.decoder.facts, &mut self.stages);
        self.stages.task_info.forget_until(until_ns);

        if batch.complete_ns != u64::MAX {
            self.stages.sink.sink.catch_up(until_ns);
        }
    }
}
