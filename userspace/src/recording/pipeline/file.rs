//! The pipeline of a saved file.
//!
//! It follows the file's side-band records, so that it knows what any reader of the file would know. It passes the
//! file's records on, and adds the missing COMM and MMAP2 records that its [`TaskInfoSource`] can supply.

use std::io;

use super::exits::PendingExits;
use super::sink::Sink;
use super::synthesize::{Finished, Synthesizer};
use super::task_info::{TaskInfoSource, TaskUpdate};
use super::task_table::{NameStatus, TaskTable};
use crate::events::address_space::AddressSpace;
use crate::events::perf_data::attr;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::record::{Origin, Record, TaskId, kind};
use crate::events::perf_data::sample::{DeferredChain, Mode, Sample};
use crate::events::perf_data::side_band::SideBand;
use crate::events::perfweave_events::GapPayload;
use crate::events::tracepoint::Payload;
use crate::events::{Body, Event, Mapping, Provenance};
use crate::programs::unwind::Unwinder;

/// The pipeline that a saved file's events go through. They must be pushed in order of time.
pub struct FilePipeline<S, K> {
    synthesizer: Synthesizer<S, K>,
    exits: PendingExits,
    updates: Vec<TaskUpdate>,
    /// Whether perfweave recorded the file. If so, the recorder has already used /proc to tell a binary's code that was
    /// moved to huge pages from generated code.
    is_own_recording: bool,
}

impl<S: TaskInfoSource, K: Sink> FilePipeline<S, K> {
    pub fn new(attrs: Vec<Attr>, source: S, sink: K) -> Self {
        let is_own_recording = attrs.iter().any(|attr| {
            (attr.kind, attr.config) == (attr::kind::TRACEPOINT, GapPayload::TRACEPOINT.id().into())
        });
        let synthesizer = Synthesizer::new(attrs, source, sink);
        Self { synthesizer, exits: PendingExits::default(), updates: Vec::new(), is_own_recording }
    }

    /// Sets the unwinder. If there is one, the attrs given to [`Self::new`] must describe the samples as they are after
    /// unwinding.
    pub fn unwinding(mut self, unwinder: Option<Unwinder>) -> Self {
        self.synthesizer.unwinder = unwinder;
        self
    }

    pub fn tasks(&self) -> &TaskTable {
        &self.synthesizer.tasks
    }

    pub fn finish(mut self) -> Finished<K> {
        self.exits.end_all(&mut self.synthesizer.tasks, &mut |_, _: &_| {});
        self.synthesizer.finish()
    }

    /// Passes the event on to the sink. If the event is a record, its bytes are moved out and left empty. Returns
    /// whether the sink can take more events. Fails if the source cannot be read.
    #[inline(always)]
    pub fn push(&mut self, event: &mut Event) -> io::Result<bool> {
        self.synthesizer.source.advance(event, &mut self.updates)?;
        if !self.updates.is_empty() {
            self.apply_updates();
        }
        match &mut event.body {
            Body::Record(Record { bytes, event: index }) => {
                let record = Record { bytes: std::mem::take(bytes), event: *index };
                self.push_record(record, event.time_ns, event.cpu);
            }
            &mut Body::BareSample(task) => {
                self.advance_to(event.time_ns, event.cpu);
                self.synthesizer.describe_task(task);
                self.synthesizer.emit(Body::BareSample(task));
            }
            _ => self.synthesizer.out.merger.sink.accept_decoded(event),
        }
        Ok(!self.synthesizer.out.merger.sink.has_failed())
    }

    #[inline(always)]
    fn advance_to(&mut self, time_ns: u64, cpu: u32) {
        let Synthesizer { tasks, out, .. } = &mut self.synthesizer;
        (out.now_ns, out.cpu) = (time_ns, cpu);
        if self.exits.has_overdue(time_ns) {
            self.exits.end_overdue(tasks, time_ns, &mut |_, _: &_| {});
        }
    }

    #[inline]
    fn push_record(&mut self, mut record: Record, time_ns: u64, cpu: u32) {
        self.advance_to(time_ns, cpu);
        if let Some(&attr) = self.synthesizer.out.merger.attrs.get(record.event as usize) {
            self.on_record(&mut record, &attr);
            self.synthesizer.unmapped_addresses.clear();
            self.synthesizer.emit(Body::Record(record));
        }
    }

    fn apply_updates(&mut self) {
        let tasks = &mut self.synthesizer.tasks;
        for update in self.updates.drain(..) {
            match update {
                TaskUpdate::Name(tid, comm) => {
                    if let Some(thread) = tasks.thread(tid).filter(|thread| thread.comm.is_some()) {
                        tasks.learn_name(TaskId { pid: thread.pid, tid }, comm);
                    }
                }
                TaskUpdate::Mappings(pid) if tasks.process(pid).is_some() => {
                    tasks.process_entry(pid).is_outdated = true
                }
                TaskUpdate::Mappings(_) => {}
            }
        }
    }

    #[inline]
    fn on_record(&mut self, record: &mut Record, attr: &Attr) -> Option<()> {
        match record.kind() {
            kind::SAMPLE => {
                self.synthesizer.unwind(record);
                let sample = Sample::parse(&record.bytes, attr)?;
                if sample.has_addresses_to_look_up(attr) {
                    self.mark_maps_written(sample.origin.task);
                }
                self.synthesizer.describe_sample(&sample, attr);
            }
            kind::CALLCHAIN_DEFERRED => {
                let task = Origin::from_trailer(&record.bytes, attr)?.task;
                let frames = DeferredChain::parse(record.body())?.user_frames;
                self.mark_maps_written(task);
                self.synthesizer.need_frames(task, frames.frames(Mode::User));
            }
            _ => self.follow(SideBand::parse(&record.bytes, attr)?),
        }
        Some(())
    }

    /// Marks the mappings of the task's process as written. Every mapping in the table came from the file, so only
    /// those that the source adds need to be written.
    fn mark_maps_written(&mut self, task: TaskId) {
        if task.pid != 0 && task.pid != TaskId::NO_ID && task.tid != TaskId::NO_ID {
            self.synthesizer.tasks.thread_entry(task);
            let process = self.synthesizer.tasks.process_entry(task.pid);
            (process.are_maps_written, process.is_sampled) = (true, true);
        }
    }

    fn follow(&mut self, record: SideBand) {
        let (now_ns, tasks) = (self.synthesizer.out.now_ns, &mut self.synthesizer.tasks);
        match record {
            _ if record.task().pid == TaskId::NO_ID || record.task().tid == TaskId::NO_ID => {}
            SideBand::Comm { task, comm, is_exec } => {
                if is_exec {
                    self.exits.exec(tasks, task, now_ns);
                }
                tasks.set_written_name(task, comm);
            }
            SideBand::Fork { task, parent, inherits } if task.tid != parent.tid => {
                self.follow_fork(task, parent, inherits)
            }
            SideBand::Exit { task, parent } => self.exits.begin(tasks, task, parent, now_ns),
            SideBand::Mmap(mmap) if mmap.is_user => {
                let mapping = Mapping::from_record(&mmap);
                if self.is_own_recording || !tasks.is_moving_text(mmap.task.pid, &mapping) {
                    tasks.add_mapping(mmap.task, mapping);
                }
            }
            SideBand::Fork { .. } | SideBand::Mmap(_) => {}
        }
    }

    fn follow_fork(&mut self, task: TaskId, parent: TaskId, inherits: bool) {
        let Synthesizer { tasks, source, out, .. } = &mut self.synthesizer;
        let is_parent_written = tasks
            .thread(parent.tid)
            .is_some_and(|parent| parent.name_status == NameStatus::Written);
        let ancestor = tasks.process(parent.pid).and_then(|parent| parent.ancestor);
        let parent_name =
            (!is_parent_written).then(|| source.name(parent, out.now_ns, tasks)).flatten();
        let child = tasks.fork(task, Some(parent), out.now_ns);
        if is_parent_written {
            child.name_status = NameStatus::Written;
        } else {
            child.comm = child.comm.or(parent_name.map(|(_, comm, _)| comm));
            child.name_status =
                NameStatus::Missed { is_exec: false, provenance: Provenance::Inferred };
        }
        if task.pid == task.tid {
            let process = tasks.process_entry(task.pid);
            process.complete_ns = 0;
            if inherits {
                process.ancestor = ancestor.or(Some((parent, out.now_ns)));
            } else {
                process.maps = AddressSpace::default();
            }
        }
    }
}
