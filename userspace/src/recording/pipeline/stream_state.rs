//! Lets a file begin in the middle of the stream and still stand alone.
//!
//! The stream states each name, mapping, policy and cgroup only once. [`StreamState`] remembers them, and repeats each
//! to a new file just before the first event in that file that needs it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::open_requests::OpenRequests;
use super::open_turns::OpenTurns;
use super::run_queues::RunQueues;
use super::sink::Sink;
use super::task_table::{NameStatus, TaskTable};
use crate::events::perf_data::attr::{Attr, field};
use crate::events::perf_data::record::{Record, TaskId, kind};
use crate::events::perf_data::sample::{Mode, Sample};
use crate::events::perf_data::side_band::KSYMBOL_UNREGISTERED;
use crate::events::perfweave_events::{CgroupFacts, Fact, Presence, TaskFacts, Unprobed};
use crate::events::{Body, Cgroups, Change, Event, Gap, Lane, Mapping, TaskEventKind};

#[derive(Clone, Default)]
pub struct StreamState {
    attrs: Vec<Attr>,
    tasks: TaskTable,
    facts: FxHashMap<u32, (Arc<TaskFacts>, Option<Arc<CgroupFacts>>)>,
    cgroups: Cgroups,
    written_cgroups: FxHashSet<u64>,
    /// The records of the modules and BPF programs that were loaded during the stream, keyed by address.
    kernel_code: BTreeMap<u64, Record>,
    /// The records that unload code which was loaded before the stream began. They are repeated because every file
    /// begins with a list that still has that code.
    unloaded: BTreeMap<u64, Record>,
    run_queues: RunQueues,
    requests: OpenRequests,
    turns: OpenTurns,
    /// The pids of the processes whose requests the probes cannot see.
    unprobed: BTreeSet<u32>,
    /// The number of records that have been repeated to the present file since [`Self::begin_file`] returned.
    pub repeated: u64,
    /// The latest gap for each CPU and lane.
    gaps: BTreeMap<(u32, usize), Gap>,
    /// The time of the oldest sample that may still come late. Repeated records get this time, so that they precede
    /// that sample.
    pub oldest_late_ns: Option<u64>,
}

/// The sink for repeated records, and the time and CPU that they get.
struct Repeater<'a, S> {
    sink: &'a mut S,
    time_ns: u64,
    cpu: u32,
    count: u64,
}

impl<S: Sink> Repeater<'_, S> {
    fn repeat(&mut self, body: Body, tasks: &TaskTable) {
        self.count += 1;
        self.sink.accept(Event { time_ns: self.time_ns, cpu: self.cpu, body }, tasks);
    }
}

impl StreamState {
    pub fn new(attrs: Vec<Attr>) -> Self {
        Self { attrs, ..Self::default() }
    }

    pub fn tasks(&self) -> &TaskTable {
        &self.tasks
    }

    /// Updates the state with an event, without writing the event to any file.
    #[inline(always)]
    pub fn note(&mut self, event: &Event) {
        match &event.body {
            Body::Switch(switch) => self.run_queues.note_switch(switch, event.cpu),
            Body::Enqueue(enqueue) => self.run_queues.note_enqueue(enqueue),
            _ => self.note_rare(event),
        }
    }

    fn note_rare(&mut self, event: &Event) {
        match &event.body {
            Body::Change(change) => self.note_change(change, event.time_ns),
            Body::Fact(Fact::Task(facts)) => {
                self.facts.insert(facts.tid, (facts.clone(), self.cgroups.get(facts.cgroup_id)));
            }
            Body::Fact(Fact::Cgroup(cgroup)) => _ = self.cgroups.insert(cgroup.clone()),
            Body::Fact(Fact::Priority(changed)) => self
                .run_queues
                .note_presence(Presence::running(changed.tid, changed.prio), event.cpu),
            Body::Fact(Fact::Presence(presence)) => {
                self.run_queues.note_presence(presence.clone(), event.cpu)
            }
            Body::Fact(Fact::Unreported(found)) => {
                self.run_queues.note_unreported(found, event.cpu)
            }
            Body::Fact(Fact::RequestStart(start)) => self.requests.begin(start, event.time_ns),
            Body::Fact(Fact::Activation(activation)) => self.requests.activate(activation),
            Body::Fact(Fact::RequestEnd(end)) => self.requests.end(end.id),
            Body::Fact(Fact::TurnStart(start)) => self.turns.begin(start, event.time_ns),
            Body::Fact(Fact::TurnProgress(progress)) => self.turns.progress(progress),
            Body::Fact(Fact::TurnEnd(end)) => self.turns.end(end.id),
            Body::Fact(Fact::Unprobed(process)) => _ = self.unprobed.insert(process.pid),
            Body::Fact(Fact::DroppedMappings(dropped)) => _ = self.tasks.drop_mappings(dropped.pid),
            Body::Record(record) if record.kind() != kind::SAMPLE => {
                _ = self.note_kernel_code(record)
            }
            Body::Gap(gap) if gap.until_ns > event.time_ns => {
                if gap.lane == Lane::Scheduler {
                    let facts = |tid| self.facts.get(&tid);
                    self.run_queues.note_loss(event.cpu, |tid| {
                        facts(tid).is_some_and(|(facts, _)| !facts.allows(event.cpu))
                    });
                }
                self.gaps.insert((event.cpu, gap.lane.number()), Gap { lost: 0, ..*gap });
            }
            _ => {}
        }
    }

    fn note_change(&mut self, change: &Change, time_ns: u64) {
        match *change {
            Change::Comm { task, comm, is_exec } => {
                if is_exec {
                    self.tasks.exec(task, time_ns);
                }
                self.tasks.set_written_name(task, comm);
            }
            Change::Fork { task, parent, .. } => {
                self.tasks.fork(task, Some(parent), time_ns).name_status = NameStatus::Written;
                if self.unprobed.contains(&parent.pid) {
                    self.unprobed.insert(task.pid);
                }
            }
            Change::Exit { task, .. } => {
                self.unprobed.remove(&task.tid);
                self.tasks.remove(task.tid);
                self.facts.remove(&task.tid);
                self.run_queues.forget(task.tid);
                self.requests.forget_thread(task);
            }
            Change::Map { task, ref mapping, .. } => {
                self.tasks.add_mapping(task, Mapping::clone(mapping));
            }
        }
    }

    fn note_kernel_code(&mut self, record: &Record) -> Option<()> {
        let mut body = record.body();
        let (start, is_gone) = match record.kind() {
            kind::MMAP => (body.read::<[u64; 2]>()?[1], false),
            kind::KSYMBOL => (body.u64()?, body.read::<[u16; 4]>()?[3] & KSYMBOL_UNREGISTERED != 0),
            _ => return None,
        };
        if is_gone {
            if self.kernel_code.remove(&start).is_none() {
                self.unloaded.insert(start, record.detached());
            }
        } else {
            self.kernel_code.insert(start, record.detached());
        }
        Some(())
    }

    /// Starts a new file in `sink`, and tells it what holds at `time_ns`: the kernel's code, the open gaps, the run
    /// queues, the open requests and the unprobed processes.
    pub fn begin_file(&mut self, time_ns: u64, sink: &mut impl Sink) {
        self.tasks.mark_unwritten();
        self.written_cgroups.clear();
        sink.expect_late_events(self.oldest_late_ns);
        let mut repeater = self.repeater(sink, time_ns, 0);
        for record in self.unloaded.values().chain(self.kernel_code.values()) {
            repeater.repeat(Body::Record(record.clone()), &self.tasks);
        }
        for (&(cpu, _), &gap) in self.gaps.iter().filter(|(_, gap)| gap.until_ns > time_ns) {
            repeater.sink.accept(Event { time_ns, cpu, body: Body::Gap(gap) }, &self.tasks);
        }
        for (cpu, presence) in self.run_queues.presences() {
            self.pass(Event { time_ns, cpu, body: Body::Fact(Fact::Presence(presence)) }, sink);
        }
        for fact in self.requests.repeated(time_ns).into_iter().chain(self.turns.repeated(time_ns))
        {
            self.pass(Event { time_ns, cpu: 0, body: Body::Fact(fact) }, sink);
        }
        for &pid in &self.unprobed {
            let body = Body::Fact(Fact::Unprobed(Unprobed { pid }));
            sink.accept(Event { time_ns, cpu: 0, body }, &self.tasks);
        }
        self.repeated = 0;
    }

    fn repeater<'a, S>(&self, sink: &'a mut S, time_ns: u64, cpu: u32) -> Repeater<'a, S> {
        Repeater {
            sink,
            time_ns: self.oldest_late_ns.unwrap_or(time_ns).min(time_ns),
            cpu,
            count: 0,
        }
    }

    /// Passes an event to `sink`, after repeating the records that the event needs and the file lacks.
    #[inline]
    pub fn pass(&mut self, event: Event, sink: &mut impl Sink) {
        let to = &mut self.repeater(sink, event.time_ns, event.cpu);
        match &event.body {
            Body::Switch(switch) => {
                self.need_thread(switch.prev.tid, to);
                self.need_thread(switch.next_tid, to);
            }
            Body::Enqueue(enqueue) => {
                self.need_thread(enqueue.current.tid, to);
                self.need_thread(enqueue.tid, to);
            }
            Body::Record(record) => _ = self.need_for_sample(record, to),
            Body::Change(Change::Comm { task, .. } | Change::Map { task, .. })
            | Body::Change(Change::Fork { parent: task, .. }) => self.need_thread(task.tid, to),
            Body::TaskEvent(task_event) => {
                if let TaskEventKind::Fork { parent } = task_event.kind {
                    self.need_thread(parent.tid, to);
                }
                self.need_thread(task_event.task.tid, to);
            }
            Body::Fact(Fact::Task(facts)) => {
                self.need_cgroup(self.cgroups.get(facts.cgroup_id), to)
            }
            Body::Fact(Fact::Throttle(throttle)) => {
                self.need_cgroup(self.cgroups.get(throttle.cgroup_id), to)
            }
            Body::Fact(Fact::Presence(presence)) => self.need_thread(presence.tid, to),
            Body::Fact(Fact::Unreported(found)) => self.need_thread(found.tid, to),
            Body::Fact(Fact::RequestStart(start)) => self.need_thread(start.tid, to),
            Body::Fact(Fact::Activation(activation)) => self.need_thread(activation.tid, to),
            Body::Fact(Fact::TurnStart(start)) => self.need_thread(start.tid, to),
            Body::Fact(Fact::TurnProgress(progress)) => self.need_thread(progress.tid, to),
            Body::Fact(Fact::Blocked(found)) => self.need_thread(found.tid, to),
            Body::Fact(Fact::Stalled(stalled)) => self.need_thread(stalled.tid, to),
            Body::Fact(Fact::Resource(named)) => self.need_thread(named.holder_tid, to),
            Body::Fact(Fact::Cgroup(cgroup)) => _ = self.written_cgroups.insert(cgroup.id),
            _ => {}
        }
        self.repeated += to.count;
        // The sink gets the event before the table does. The writer writes a thread's remaining run time at its exit,
        // and needs the thread's name for that.
        sink.accept(event.clone(), &self.tasks);
        self.note(&event);
    }

    #[inline]
    fn need_thread(&mut self, tid: u32, to: &mut Repeater<impl Sink>) {
        let unwritten =
            self.tasks.thread_mut(tid).filter(|thread| thread.name_status != NameStatus::Written);
        let Some(thread) = unwritten else { return };
        thread.name_status = NameStatus::Written;
        let (task, comm) = (TaskId { pid: thread.pid, tid }, thread.comm);
        // Some readers name a process after its main thread, and only when they first meet it.
        self.need_thread(task.pid, to);
        if let Some(comm) = comm {
            to.repeat(Body::Change(Change::Comm { task, comm, is_exec: false }), &self.tasks);
        }
        if let Some((facts, cgroup)) = self.facts.get(&tid).cloned() {
            self.need_cgroup(self.cgroups.get(facts.cgroup_id).or(cgroup), to);
            to.repeat(Body::Fact(Fact::Task(facts)), &self.tasks);
        }
    }

    fn need_cgroup(&mut self, cgroup: Option<Arc<CgroupFacts>>, to: &mut Repeater<impl Sink>) {
        if let Some(cgroup) = cgroup.filter(|cgroup| self.written_cgroups.insert(cgroup.id)) {
            to.repeat(Body::Fact(Fact::Cgroup(cgroup)), &self.tasks);
        }
    }

    fn need_for_sample(&mut self, record: &Record, to: &mut Repeater<impl Sink>) -> Option<()> {
        let attr =
            *self.attrs.get(record.event as usize).filter(|_| record.kind() == kind::SAMPLE)?;
        let sample = Sample::parse(&record.bytes, &attr)?;
        let task = sample.origin.task;
        self.need_thread(task.tid, to);
        let maps = self.tasks.process(task.pid)?.maps.clone();
        let frames = sample
            .ip
            .map(|ip| (sample.mode, ip))
            .into_iter()
            .chain(sample.chain.frames(sample.mode));
        let hits: Vec<_> = match attr.carries(field::STACK_USER) {
            true => maps.iter().collect(),
            false => frames
                .filter(|&(mode, _)| mode == Mode::User)
                .filter_map(|(_, address)| maps.find(address))
                .collect(),
        };
        hits.first()?;
        hits.into_iter().for_each(|mapping| to.sink.note_hit(task.pid, mapping));
        if !std::mem::replace(&mut self.tasks.process_entry(task.pid).are_maps_written, true) {
            for mapping in maps.files_first().into_iter().map(Arc::new) {
                to.repeat(
                    Body::Change(Change::Map { task, mapping, is_wanted: true }),
                    &self.tasks,
                );
            }
        }
        Some(())
    }
}
