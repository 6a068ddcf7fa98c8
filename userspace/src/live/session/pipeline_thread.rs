//! The thread that decodes batches and feeds the pipeline.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use super::LiveSink;
use crate::events::{Body, Event, Snapshot};
use crate::live::capture::batch::{Batch, records_in};
use crate::live::capture::decode::Decoder;
use crate::live::capture::merge_slots::SlotMerger;
use crate::live::capture::proc_task_info::ProcTaskInfo;
use crate::recording::pipeline::{Finished, LivePipeline};
use crate::text::say;

/// Batches larger than this are not kept for reuse.
const REUSED_BYTES_LIMIT: usize = 4 << 20;

#[derive(Default)]
struct Status {
    backlog_bytes: AtomicUsize,
    has_failed: AtomicBool,
}

pub struct BatchProcessor<K> {
    pub decoder: Decoder,
    pub slot_merger: SlotMerger,
    pub pipeline: LivePipeline<ProcTaskInfo, K>,
    pub snapshots: Receiver<Snapshot>,
}

impl<K: LiveSink> BatchProcessor<K> {
    fn process(&mut self, batch: &mut Batch) {
        self.decoder.decode(batch, &mut self.slot_merger.others, self.pipeline.source());
        if let Some(runtimes) = self.pipeline.runtimes() {
            records_in(&batch.runtimes).for_each(|record| _ = runtimes.push(record));
        }
        // A snapshot has been true since before the recording began, so it gets the earliest time still possible.
        let time_ns = self.slot_merger.released_ns();
        for mut snapshot in self.snapshots.try_iter() {
            self.pipeline.source().as_of(&mut snapshot.maps, snapshot.pid, time_ns);
            self.pipeline.push(Event { time_ns, cpu: 0, body: Body::Snapshot(Arc::new(snapshot)) });
        }
        self.slot_merger.release(batch, &mut self.decoder.facts, &mut self.pipeline);
        self.pipeline.source().forget_until(batch.complete_ns);
        if let Some(runtimes) = self.pipeline.runtimes() {
            runtimes.forget_until(batch.complete_ns);
            runtimes.counts.take_notes().iter().for_each(|note| say!("perfweave: {note}"));
        }
        if batch.complete_ns != u64::MAX {
            self.pipeline.pass_time(batch.complete_ns);
            let (sink, tasks) = self.pipeline.sink_and_tasks();
            sink.catch_up(batch.complete_ns, tasks);
        }
        if batch.asks_to_shrink {
            *batch = Batch::default();
            self.slot_merger.others.shrink();
            self.pipeline.sink().shrink();
            crate::host::sys::trim_heap();
        }
    }
}

pub struct PipelineThread<K> {
    batches: Sender<Batch>,
    emptied: Receiver<Batch>,
    status: Arc<Status>,
    thread: JoinHandle<BatchProcessor<K>>,
}

impl<K: LiveSink> PipelineThread<K> {
    pub fn start(mut processor: BatchProcessor<K>) -> io::Result<Self> {
        let ((batches, incoming), (give_back, emptied)) =
            (mpsc::channel::<Batch>(), mpsc::channel());
        let status = Arc::new(Status::default());
        let reported = status.clone();
        let thread = thread::Builder::new().name("perfweave-event".into()).spawn(move || {
            for mut batch in incoming {
                let bytes = batch.bytes();
                processor.process(&mut batch);
                reported
                    .has_failed
                    .store(processor.pipeline.sink().has_failed(), Ordering::Relaxed);
                reported.backlog_bytes.fetch_sub(bytes, Ordering::Relaxed);
                if bytes <= REUSED_BYTES_LIMIT {
                    batch.clear();
                    let _ = give_back.send(batch);
                }
            }
            processor
        })?;
        Ok(Self { batches, emptied, status, thread })
    }

    pub fn empty_batch(&self) -> Batch {
        // Spare batches left over from a backlog are dropped.
        self.emptied.try_iter().last().unwrap_or_default()
    }

    pub fn send(&self, batch: Batch) {
        self.status.backlog_bytes.fetch_add(batch.bytes(), Ordering::Relaxed);
        let _ = self.batches.send(batch);
    }

    pub fn backlog_bytes(&self) -> usize {
        self.status.backlog_bytes.load(Ordering::Relaxed)
    }

    pub fn has_failed(&self) -> bool {
        self.status.has_failed.load(Ordering::Relaxed) || self.thread.is_finished()
    }

    /// Waits until the backlog is processed. Returns the finished pipeline, and how many events came too late to keep
    /// their own time.
    pub fn finish(self) -> (Finished<K>, u64) {
        drop(self.batches);
        let processor = self.thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        (processor.pipeline.finish(), processor.slot_merger.late_events())
    }
}
