//! Turns the stream's events into perf.data records.

use zerocopy::{Immutable, IntoBytes};

use super::stat_runtime::{PendingRuntime, Runtimes};
use crate::events::catalog::{Catalog, id_of, own_tracepoints};
use crate::events::perf_data::attr::OFF_CPU_NAME;
use crate::events::perf_data::record::{Header, Origin, TaskId, kind, misc};
use crate::events::perf_data::side_band::{Comm, SideBand, encode_lost};
use crate::events::perfweave_events::{
    End, Fact, GapPayload, Presence, RequestStart, TurnEnd, TurnStart,
};
use crate::events::sched_tracepoints::{
    SchedProcessExec, SchedProcessExit, SchedProcessFork, SchedStatRuntime, SchedSwitch,
};
use crate::events::tracepoint::{Common, NUMBER_LIMIT, Payload, SampleWriter};
use crate::events::{
    Body, Change, Enqueue, Gap, Lane, Switch, TaskEvent, TaskEventKind, TurnEnding, TurnKind,
};
use crate::recording::pipeline::task_table::TaskTable;

/// How many records a file has so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct RecordCounts {
    /// The number of switches, wake-ups, migrations and interrupts of `--irq`. Samples that are derived from them are
    /// not counted.
    pub scheduler_events: u64,
    /// The number of samples that came from perf_event.
    pub samples: u64,
    /// The number of requests that began in this file.
    pub requests: u64,
    /// The number of requests and of calls on sockets that began in this file, less those that turned out to be none.
    pub turns: [u64; 2],
    pub lost: [u64; Lane::NAMES.len()],
    pub first_sample_ns: u64,
    pub last_sample_ns: u64,
}

impl RecordCounts {
    /// Returns the counts of two files together. The result has the `first_sample_ns` of `other`.
    pub fn plus(self, other: Self) -> Self {
        Self {
            scheduler_events: self.scheduler_events + other.scheduler_events,
            samples: self.samples + other.samples,
            requests: self.requests + other.requests,
            turns: [0, 1].map(|kind| self.turns[kind] + other.turns[kind]),
            lost: std::array::from_fn(|lane| self.lost[lane] + other.lost[lane]),
            last_sample_ns: self.last_sample_ns.max(other.last_sample_ns),
            ..other
        }
    }

    #[inline]
    fn note_sample(&mut self, time_ns: u64) {
        if time_ns <= self.first_sample_ns.wrapping_sub(1) {
            std::hint::cold_path();
            self.first_sample_ns = time_ns;
        }
        self.last_sample_ns = self.last_sample_ns.max(time_ns);
    }
}

/// The state that the encoding of one file carries from event to event.
pub struct FileState {
    catalog: Catalog,
    /// The event id and the sample address of each of our tracepoints that the file has, indexed by the tracepoint's
    /// number.
    tracepoints: [Option<(u64, u64)>; NUMBER_LIMIT],
    runtimes: Runtimes,
    /// The name of each CPU's idle task, indexed by CPU.
    idle_comms: Vec<Comm>,
    pub counts: RecordCounts,
}

impl FileState {
    /// Creates the state of a new file. `ips` has each tracepoint's sample address, in the order of
    /// [`own_tracepoints`].
    pub fn new(catalog: &Catalog, ips: &[u64], start_ns: u64) -> Self {
        let mut tracepoints = [None; _];
        for (tracepoint, &ip) in own_tracepoints().zip(ips) {
            tracepoints[tracepoint.number] = catalog.own_id(tracepoint).map(|id| (id, ip));
        }
        Self {
            catalog: catalog.clone(),
            tracepoints,
            runtimes: Runtimes::new(start_ns),
            idle_comms: Vec::new(),
            counts: RecordCounts::default(),
        }
    }
}

/// Appends the records of one event to `out`.
pub struct Encoder<'a> {
    pub file: &'a mut FileState,
    pub out: &'a mut Vec<u8>,
    pub time_ns: u64,
    pub cpu: u32,
    pub tasks: &'a TaskTable,
}

/// A tracepoint sample without its strings. Being of fixed size, it is stored straight into the output.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct FixedPart<Fields>(SampleStart, Fields);

/// The part of a tracepoint sample that comes before the tracepoint's own fields.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
struct SampleStart {
    header: Header,
    id: u64,
    ip: u64,
    task: TaskId,
    time_ns: u64,
    cpu: u64,
    raw_bytes: u32,
    common: Common,
}

impl SampleWriter for Encoder<'_> {
    #[inline(always)]
    fn write<P: Payload>(&mut self, task: TaskId, payload: &P) {
        let Some((id, ip)) = self.file.tracepoints[P::TRACEPOINT.number] else { return };
        let (common, fields, strings) = payload.encode(task.tid);
        let fixed_bytes = size_of::<SampleStart>() + size_of::<P::Packed>();
        let size = (fixed_bytes + strings.len()).next_multiple_of(8);
        let start = SampleStart {
            header: Header { kind: kind::SAMPLE, misc: misc::KERNEL, size: size as u16 },
            id,
            ip,
            task,
            time_ns: self.time_ns,
            cpu: self.cpu.into(),
            raw_bytes: (size - std::mem::offset_of!(SampleStart, common)) as u32,
            common,
        };
        let end = self.out.len() + size;
        self.out.extend_from_slice(FixedPart(start, fields).as_bytes());
        if size > fixed_bytes {
            self.out.extend_from_slice(&strings);
            self.out.resize(end, 0);
        }
        self.file.counts.note_sample(self.time_ns);
    }
}

impl Encoder<'_> {
    pub fn event(&mut self, body: &Body) {
        match body {
            Body::Switch(switch) => {
                let comms = [switch.prev.tid, switch.next_tid].map(|tid| self.comm(tid));
                self.switch(switch, comms)
            }
            Body::Enqueue(enqueue) => {
                self.enqueue(enqueue, self.tasks.comm(enqueue.tid).unwrap_or(Comm::UNKNOWN))
            }
            Body::Record(record) => self.record(&record.bytes, record.kind()),
            Body::Change(change) => self.change(change),
            Body::TaskEvent(event) => self.task_event(event),
            Body::Fact(fact) => self.fact(fact),
            Body::Gap(gap) => self.gap(gap),
            _ => {}
        }
    }

    #[inline(always)]
    fn comm(&mut self, tid: u32) -> Comm {
        if tid != 0 {
            return self.tasks.comm(tid).unwrap_or(Comm::UNKNOWN);
        }
        let known = self.file.idle_comms.get(self.cpu as usize).copied();
        known.unwrap_or_else(|| name_idle_task(&mut self.file.idle_comms, self.cpu as usize))
    }

    fn origin(&self, task: TaskId, id: u64) -> Origin {
        Origin { task, time_ns: self.time_ns, cpu: self.cpu, id }
    }

    #[inline(always)]
    pub fn switch(&mut self, switch: &Switch, comms: [Comm; 2]) {
        if let Some(pending) = self.file.runtimes.switch(switch, self.cpu, self.time_ns) {
            self.runtime(pending);
        }
        let prev_comm = if switch.prev.tid == 0 { self.comm(0) } else { comms[0] };
        let next_comm = if switch.next_tid == 0 { self.comm(0) } else { comms[1] };
        switch.encode([prev_comm, next_comm], self);
        self.file.counts.scheduler_events += 1;
    }

    #[inline(always)]
    pub fn enqueue(&mut self, enqueue: &Enqueue, comm: Comm) {
        enqueue.encode(comm, self);
        self.file.counts.scheduler_events += 1;
    }

    #[inline(always)]
    fn runtime(&mut self, pending: PendingRuntime) {
        let &mut Self { time_ns, tasks, .. } = self;
        Encoder { file: self.file, out: self.out, time_ns, cpu: pending.cpu, tasks }
            .write_runtime(pending);
    }

    fn write_runtime(mut self, PendingRuntime { tid, runtime_ns, .. }: PendingRuntime) {
        if let Some(thread) = self.tasks.thread(tid) {
            let payload = SchedStatRuntime { comm: self.comm(tid), tid, runtime_ns };
            self.write(TaskId { pid: thread.pid, tid }, &payload);
        }
    }

    /// Copies a record, and overwrites its time with the event's time. The two times differ only for a record that came
    /// too late to be sorted. All our attrs keep the time in the same place.
    fn record(&mut self, bytes: &[u8], record_kind: u32) {
        let (start, is_sample) = (self.out.len(), record_kind == kind::SAMPLE);
        self.out.extend_from_slice(bytes);
        let time_at = start + if is_sample { 32 } else { bytes.len().saturating_sub(24) };
        if let Some(field) = self.out.get_mut(time_at..time_at + 8) {
            field.copy_from_slice(&self.time_ns.to_le_bytes());
        }
        if is_sample {
            self.file.counts.samples += 1;
            self.file.counts.note_sample(self.time_ns);
        }
    }

    fn task_event(&mut self, &TaskEvent { task, comm, ref kind }: &TaskEvent) {
        let tid = task.tid;
        match *kind {
            TaskEventKind::Fork { parent } => {
                let (parent_comm, parent_tid) = (self.comm(parent.tid), parent.tid);
                let payload =
                    SchedProcessFork { parent_comm, parent_tid, child_comm: comm, child_tid: tid };
                self.write(parent, &payload);
            }
            TaskEventKind::Exec(ref exec) => {
                let (filename, former_tid) = (exec.filename.to_vec(), exec.former_tid);
                self.write(task, &SchedProcessExec { filename, tid, former_tid });
            }
            TaskEventKind::Exit { prio } => self.write(task, &SchedProcessExit { comm, tid, prio }),
            TaskEventKind::Seen | TaskEventKind::Rename | TaskEventKind::ProgramStart => {}
        }
    }

    fn change(&mut self, change: &Change) {
        if let Change::Exit { task, .. } = change
            && let Some(pending) = self.file.runtimes.take(task.tid)
        {
            self.runtime(pending);
        }
        let record = change.to_record();
        let task = if let SideBand::Fork { parent, .. } = record { parent } else { record.task() };
        let origin = self.origin(task, id_of(0));
        record.encode(self.out, &origin, &self.file.catalog.events[0].attr);
    }

    fn gap(&mut self, &Gap { lane, lost, until_ns }: &Gap) {
        let catalog = &self.file.catalog;
        if let Some(index) = lane.index().filter(|_| lost > 0) {
            let id = match lane {
                Lane::Scheduler => catalog.own_id(&SchedSwitch::TRACEPOINT),
                Lane::Lifecycle => catalog.own_id(&SchedProcessFork::TRACEPOINT),
                Lane::SideBand | Lane::Shed => None,
                Lane::Samples(event) => Some(id_of(event)),
                Lane::Requests => catalog
                    .own_id(&RequestStart::TRACEPOINT)
                    .or(catalog.own_id(&TurnStart::TRACEPOINT)),
                Lane::OffCpu => catalog.id_named(OFF_CPU_NAME),
            };
            let origin = self.origin(TaskId::IDLE, id.unwrap_or(id_of(0)));
            encode_lost(self.out, lost, &origin, &catalog.events[0].attr);
            self.file.counts.lost[index] += lost;
        }
        if lane == Lane::Scheduler && until_ns > self.time_ns {
            self.file.runtimes.lose_track(self.cpu);
        }
        let duration_ns = until_ns.saturating_sub(self.time_ns);
        self.write(TaskId::IDLE, &GapPayload { lane: lane.number() as u32, lost, duration_ns });
    }

    fn fact(&mut self, fact: &Fact) {
        match *fact {
            Fact::Presence(Presence { tid, is_waiting: false, .. }) => {
                self.file.runtimes.note_holder(tid, self.cpu)
            }
            Fact::Unreported(ref found) => {
                self.file.runtimes.hand_to(found.tid, self.cpu, self.time_ns)
            }
            Fact::RequestStart(RequestStart { elapsed_ns: 0, .. }) => {
                self.file.counts.requests += 1
            }
            Fact::TurnStart(ref start) if start.kind != TurnKind::Connect => {
                self.file.counts.turns[start.kind as usize] += 1
            }
            Fact::TurnEnd(TurnEnd {
                kind,
                ending: TurnEnding::Handshake | TurnEnding::Dismissed,
                ..
            }) => self
                .file
                .counts
                .turns
                .get_mut(kind as usize)
                .into_iter()
                .for_each(|count| *count = count.saturating_sub(1)),
            Fact::Interrupt(_) => self.file.counts.scheduler_events += 1,
            _ => {}
        }
        fact.encode(self);
    }

    /// Writes the last records of a file: the run time that is not yet written, and the time at which capture ended.
    pub fn end(&mut self, end_ns: u64) {
        self.file
            .runtimes
            .take_all(self.time_ns)
            .into_iter()
            .for_each(|pending| self.runtime(pending));
        self.fact(&Fact::End(End { end_ns }));
    }
}

#[cold]
fn name_idle_task(comms: &mut Vec<Comm>, cpu: usize) -> Comm {
    comms.extend((comms.len()..=cpu).map(|cpu| Comm::new(format!("swapper/{cpu}").as_bytes())));
    comms[cpu]
}
