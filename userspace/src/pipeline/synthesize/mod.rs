//! Sees to it that a reader knows every sample's name and mappings before it meets the sample.
//!
//! The side-band passes through and updates the task table. So does what the probes saw, but
//! silently. When an event needs something that the output has not been told, it is written just
//! before that event, with the same time: from the table, or failing that from a [`TaskInfoSource`].
//!
//! Input must be in order of time. Output is too.

mod lifecycle;
mod mappings;
mod names;
mod saved;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;

use bytes::BytesMut;
use perfweave_abi::OUTSIDER;
use zerocopy::IntoBytes;

use super::task_table::TaskTable;
use super::{SchedEvent, SchedEventKind, Sink};
use crate::event::perfweave_events::{Fact, Presence, Repair};
use crate::event::{
    Body, Change, Enqueue, Event, Lane, MapListing, Provenance, RepairSubject, Switch,
};
use crate::format::attr::Attr;
use crate::format::record::{Origin, Record, TaskId, kind};
use crate::format::sample::{DeferredChain, Mode, Sample};
use crate::format::side_band::{Comm, SideBand};
use crate::host::cpus::CPU_LIMIT;
use lifecycle::LINGER_NS;

/// Knows things that the stream does not. It answers only for the program that was running at
/// `time_ns`, never for an earlier or later one.
pub trait TaskInfoSource {
    /// Whether a thread that it cannot name may take a sibling's name.
    const INVITES_INFERENCE: bool = false;

    /// The task's pid may be [`TaskId::NO_ID`], and the answer then supplies it.
    fn name(
        &mut self,
        task: TaskId,
        time_ns: u64,
        known: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)>;
    fn mappings(
        &mut self,
        task: TaskId,
        time_ns: u64,
        known: &TaskTable,
    ) -> Option<(MapListing, Provenance)>;
}

/// Knows nothing.
impl TaskInfoSource for () {
    fn name(&mut self, _: TaskId, _: u64, _: &TaskTable) -> Option<(TaskId, Comm, Provenance)> {
        None
    }

    fn mappings(&mut self, _: TaskId, _: u64, _: &TaskTable) -> Option<(MapListing, Provenance)> {
        None
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Repairs {
    pub names: u64,
    pub mappings: u64,
    /// These three are among the two above.
    pub inferred_names: u64,
    pub inferred_mappings: u64,
    pub corrected_names: u64,
    pub unnamed_samples: u64,
    pub unmapped_samples: u64,
}

#[derive(Clone, Copy)]
enum OnCpu {
    /// It came in with the last switch, so it is there now.
    Switched(u32),
    /// It called exit there, and may have gone since.
    Exited(u32),
}

pub struct Synthesizer<W, S> {
    pub task_info: W,
    pub sink: S,
    attrs: Vec<Attr>,
    /// A saved file has its side-band already, and keeps it as it is.
    is_saved: bool,
    tasks: TaskTable,
    /// The time and CPU of the event in hand, which are also those of whatever it makes us add.
    now_ns: u64,
    cpu: u32,
    /// The task last known to be on each CPU.
    on_cpu: Vec<OnCpu>,
    /// Threads that have called exit, with when, oldest first.
    exiting: VecDeque<(u64, u32)>,
    /// Mappings made before this time may be missing from the side-band.
    side_band_whole_since_ns: u64,
    repairs: Repairs,
}

impl<W: TaskInfoSource, S: Sink> Synthesizer<W, S> {
    /// `attrs` are the recording's events, in the order that records refer to them.
    pub fn new(attrs: Vec<Attr>, task_info: W, sink: S) -> Self {
        Self {
            task_info,
            sink,
            attrs,
            is_saved: false,
            tasks: TaskTable::default(),
            now_ns: 0,
            cpu: 0,
            on_cpu: vec![OnCpu::Switched(0); CPU_LIMIT as usize],
            exiting: VecDeque::new(),
            side_band_whole_since_ns: 1,
            repairs: Repairs::default(),
        }
    }

    /// Takes records only.
    pub fn for_saved_file(attrs: Vec<Attr>, task_info: W, sink: S) -> Self {
        Self { is_saved: true, side_band_whole_since_ns: 0, ..Self::new(attrs, task_info, sink) }
    }

    pub fn tasks(&self) -> &TaskTable {
        &self.tasks
    }

    #[inline(always)]
    fn advance(&mut self, time_ns: u64, cpu: u32) {
        (self.now_ns, self.cpu) = (time_ns, cpu);
        if self
            .exiting
            .front()
            .is_some_and(|&(exit_ns, _)| time_ns.saturating_sub(exit_ns) > LINGER_NS)
        {
            self.bury_overdue();
        }
    }

    #[inline(always)]
    pub fn push_switch(&mut self, time_ns: u64, cpu: u32, switch: &Switch) {
        self.advance(time_ns, cpu);
        let comms = [
            self.written_name(switch.prev),
            self.written_name(TaskId { pid: TaskId::NO_ID, tid: switch.next_tid }),
        ];
        self.note_on_cpu(OnCpu::Switched(switch.next_tid));
        let kind = SchedEventKind::Switch(switch, comms);
        self.sink.accept_sched(SchedEvent { time_ns, cpu, kind }, &self.tasks);
        if switch.prev_state.is_dead() {
            self.bury(switch.prev.tid);
        }
    }

    #[inline(always)]
    pub fn push_enqueue(&mut self, time_ns: u64, cpu: u32, enqueue: &Enqueue) {
        self.advance(time_ns, cpu);
        self.need_name(enqueue.current);
        let comm = self.written_name(TaskId { pid: TaskId::NO_ID, tid: enqueue.tid });
        let kind = SchedEventKind::Enqueue(enqueue, comm);
        self.sink.accept_sched(SchedEvent { time_ns, cpu, kind }, &self.tasks);
    }

    pub fn push(&mut self, event: Event) {
        self.advance(event.time_ns, event.cpu);
        match event.body {
            Body::Switch(switch) => self.push_switch(event.time_ns, event.cpu, &switch),
            Body::Enqueue(enqueue) => self.push_enqueue(event.time_ns, event.cpu, &enqueue),
            Body::Record(record) => self.on_record(record),
            Body::Change(change) => self.on_change(change),
            Body::TaskEvent(task_event) => self.on_task_event(task_event),
            Body::Snapshot(snapshot) => self.on_snapshot(&snapshot),
            Body::Gap(gap) => {
                if gap.lane == Lane::Scheduler {
                    self.note_on_cpu(OnCpu::Switched(0));
                }
                if gap.lane == Lane::SideBand {
                    self.side_band_whole_since_ns = self.side_band_whole_since_ns.max(gap.until_ns);
                }
                self.sink.accept(event, &self.tasks);
            }
            Body::Fact(Fact::Presence(Presence { tid, is_waiting: false, .. })) => {
                self.written_name(TaskId { pid: TaskId::NO_ID, tid });
                self.note_on_cpu(OnCpu::Switched(tid));
                self.sink.accept(event, &self.tasks);
            }
            Body::Fact(_) | Body::Trigger(_) => self.sink.accept(event, &self.tasks),
        }
    }

    /// Writes the exits that were waiting for a last switch.
    pub fn finish(mut self) -> (Repairs, TaskTable, S) {
        self.bury_all_exited();
        (self.repairs, self.tasks, self.sink)
    }

    fn on_record(&mut self, mut record: Record) {
        let Some(&attr) = self.attrs.get(record.event as usize) else { return };
        match record.kind() {
            kind::SAMPLE => {
                if !self.is_saved {
                    self.restore_ids(&mut record, &attr);
                }
                if let Some(sample) = Sample::parse(&record.bytes, &attr) {
                    self.on_sample(&sample, &attr);
                }
            }
            kind::CALLCHAIN_DEFERRED => {
                let origin = Origin::from_trailer(&record.bytes, &attr);
                if let Some((origin, chain)) = origin.zip(DeferredChain::parse(record.body())) {
                    self.need_frames(origin.task, chain.user_frames.frames(Mode::User));
                }
            }
            _ => SideBand::parse(&record.bytes, &attr)
                .into_iter()
                .for_each(|found| self.follow(found)),
        }
        self.emit(Body::Record(record));
    }

    #[inline]
    fn on_sample(&mut self, sample: &Sample, attr: &Attr) {
        let task = sample.origin.task;
        // Without ids there is nobody to name.
        if task.pid == TaskId::NO_ID || task.tid == TaskId::NO_ID {
            return;
        }
        if !self.need_name(task) {
            self.repairs.unnamed_samples += 1;
            self.sink.note_unresolved(task, RepairSubject::Name, &self.tasks);
        }
        if !self.need_mappings(sample, attr) {
            self.repairs.unmapped_samples += 1;
            self.sink.note_unresolved(task, RepairSubject::Mappings, &self.tasks);
        }
    }

    /// perf_event has no ids for a task in its last moments (-1) or outside our pid namespace (0).
    /// The probes know who was on the CPU.
    fn restore_ids(&self, record: &mut Record, attr: &Attr) -> Option<()> {
        let sample = Sample::parse(&record.bytes, attr)?;
        let (stated, on_cpu) = (sample.origin.task, *self.on_cpu.get(self.cpu as usize)?);
        let (OnCpu::Switched(tid) | OnCpu::Exited(tid)) = on_cpu;
        let is_nameless = stated.tid == TaskId::NO_ID || stated.pid == TaskId::NO_ID;
        if is_nameless
            || (stated.tid == 0 && tid & OUTSIDER != 0 && matches!(on_cpu, OnCpu::Switched(_)))
        {
            let task = TaskId { pid: self.tasks.thread(tid)?.pid, tid };
            let mut bytes = BytesMut::from(&record.bytes[..]);
            bytes[sample.task_at..][..size_of::<TaskId>()].copy_from_slice(task.as_bytes());
            record.bytes = bytes.freeze();
        }
        Some(())
    }

    #[inline]
    fn note_on_cpu(&mut self, task: OnCpu) {
        if let Some(on_cpu) = self.on_cpu.get_mut(self.cpu as usize) {
            *on_cpu = task;
        }
    }

    fn emit(&mut self, body: Body) {
        self.sink.accept(Event { time_ns: self.now_ns, cpu: self.cpu, body }, &self.tasks);
    }

    fn tell(&mut self, change: Change) {
        self.emit(Body::Change(change));
    }

    fn report(&mut self, task: TaskId, subject: RepairSubject, provenance: Provenance) {
        self.emit(Body::Fact(Fact::Repair(Repair { tid: task.tid, subject, provenance })));
    }
}
