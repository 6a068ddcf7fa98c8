//! The pipeline of a live recording.
//!
//! The side-band and the probes both report forks, execs, renames and exits. The side-band's records are passed on. The
//! probes' reports update the task table, and become side-band records only where the side-band lost its own.

use bytes::BytesMut;
use perfweave_abi::OUTSIDER;
use zerocopy::IntoBytes;

use super::blocks::BlockExaminer;
use super::exits::{self, OnExit, PendingExits};
use super::marked_requests::RequestMatcher;
use super::runtimes::Runtimes;
use super::sink::{SchedEvent, SchedEventKind, Sink};
use super::sockets::SocketMatcher;
use super::synthesize::{Finished, Output, Synthesizer};
use super::task_info::TaskInfoSource;
use super::task_table::{Life, NameStatus, TaskTable};
use crate::events::cpus::CPU_LIMIT;
use crate::events::perf_data::attr::{Attr, field};
use crate::events::perf_data::record::{Origin, Record, TaskId, kind};
use crate::events::perf_data::sample::{DeferredChain, Mode, Sample};
use crate::events::perfweave_events::{DroppedMappings, Fact, Presence, Unreported};
use crate::events::{
    Body, Change, Ending, Enqueue, Event, Gap, Lane, Mapping, Provenance, RepairSubject, Snapshot,
    SocketActivity, SocketDescription, SocketEvent, Switch, TaskEvent, TaskEventKind,
};
use crate::programs::unwind::Unwinder;

/// Two reports of a fork that lie further apart than this are taken to be about two different tasks.
const SAME_FORK_NS: u64 = 1_000_000_000;

/// A process that has announced no more than this many mappings keeps them, whatever `mappings_limit` is.
const USUAL_MAPPINGS: usize = 256;

#[derive(Clone, Copy)]
enum OnCpu {
    /// The task came in with the CPU's last switch, so it is on the CPU now.
    Switched(u32),
    /// The task called exit on the CPU, and may have left it since.
    Exited(u32),
}

/// The pipeline that a live recording's events go through. They must be pushed in order of time.
pub struct LivePipeline<S, K> {
    synthesizer: Synthesizer<S, K>,
    exits: PendingExits,
    /// The task last known to be on each CPU.
    on_cpu: Vec<OnCpu>,
    /// The most mappings that the table keeps in total for the processes that have announced more than
    /// [`USUAL_MAPPINGS`].
    pub mappings_limit: usize,
    /// The number of mappings that have been announced since `mappings_limit` was last enforced.
    new_mappings: usize,
    blocks: BlockExaminer,
    requests: RequestMatcher,
    sockets: SocketMatcher,
}

fn write_exits<K: Sink>(out: &mut Output<K>) -> impl OnExit {
    |exit, tasks: &TaskTable| out.emit(Body::Change(exit), tasks)
}

impl<S: TaskInfoSource, K: Sink> LivePipeline<S, K> {
    pub fn new(attrs: Vec<Attr>, source: S, sink: K) -> Self {
        // The side-band lacks whatever was mapped before the recording began. Any time above zero expresses that,
        // because a process that has never been looked up has a `complete_ns` of zero.
        let synthesizer =
            Synthesizer { side_band_whole_since_ns: 1, ..Synthesizer::new(attrs, source, sink) };
        let on_cpu = vec![OnCpu::Switched(0); CPU_LIMIT as usize];
        Self {
            synthesizer,
            exits: PendingExits::default(),
            on_cpu,
            mappings_limit: usize::MAX,
            new_mappings: 0,
            blocks: BlockExaminer::default(),
            requests: RequestMatcher::default(),
            sockets: SocketMatcher::new(usize::MAX >> 16),
        }
    }

    /// Sets the unwinder. If there is one, the attrs given to [`Self::new`] must describe the samples as they are after
    /// unwinding.
    pub fn unwinding(mut self, unwinder: Option<Unwinder>) -> Self {
        self.synthesizer.unwinder = unwinder;
        self
    }

    /// Has the samples get the functions of the programs that runtimes run.
    pub fn reading(mut self, runtimes: Option<Runtimes>) -> Self {
        self.synthesizer.runtimes = runtimes;
        self
    }

    pub fn runtimes(&mut self) -> Option<&mut Runtimes> {
        self.synthesizer.runtimes.as_mut()
    }

    /// Sets the most connections that are followed at once.
    pub fn limit_connections(&mut self, limit: usize) {
        self.sockets.connections_limit = limit;
    }

    pub fn source(&mut self) -> &mut S {
        &mut self.synthesizer.source
    }

    pub fn sink_and_tasks(&mut self) -> (&mut K, &TaskTable) {
        (&mut self.synthesizer.out.merger.sink, &self.synthesizer.tasks)
    }

    pub fn sink(&mut self) -> &mut K {
        &mut self.synthesizer.out.merger.sink
    }

    /// Writes the ends of answered turns, the exits that were waiting for a last switch, and the samples that were waiting for
    /// a call chain.
    pub fn finish(mut self) -> Finished<K> {
        self.sockets.finish();
        self.emit_turns();
        let Synthesizer { tasks, out, .. } = &mut self.synthesizer;
        self.exits.end_all(tasks, &mut write_exits(out));
        self.synthesizer.finish()
    }

    #[inline(always)]
    fn advance(&mut self, time_ns: u64, cpu: u32) {
        let Synthesizer { tasks, out, .. } = &mut self.synthesizer;
        (out.now_ns, out.cpu) = (time_ns, cpu);
        if self.exits.has_overdue(time_ns) {
            self.exits.end_overdue(tasks, time_ns, &mut write_exits(out));
        }
        if self.sockets.is_due(time_ns) {
            self.advance_sockets(time_ns);
        }
    }

    #[inline(never)]
    fn advance_sockets(&mut self, time_ns: u64) {
        self.sockets.advance(time_ns);
        self.emit_turns();
    }

    /// Does what has fallen due by `time_ns`, for a machine that is too quiet to have an event then.
    pub fn pass_time(&mut self, time_ns: u64) {
        if time_ns > self.synthesizer.out.now_ns && self.sockets.is_due(time_ns) {
            self.advance(time_ns, 0);
        }
    }

    #[inline(never)]
    pub fn push_socket(
        &mut self,
        time_ns: u64,
        cpu: u32,
        activity: &SocketActivity,
        payload: &[u8],
    ) {
        self.advance(time_ns, cpu);
        self.sockets.push(activity, payload, time_ns);
        self.emit_turns();
    }

    fn describe_socket(&mut self, description: &SocketDescription) {
        let name = self.synthesizer.written_name(description.task);
        self.sockets.describe(description, name.bytes(), self.synthesizer.out.now_ns);
        self.emit_turns();
    }

    #[inline]
    fn emit_turns(&mut self) {
        for fact in self.sockets.take_facts() {
            if let Fact::TurnStart(start) = &fact {
                self.synthesizer.need_name(TaskId { pid: start.pid, tid: start.tid });
            }
            self.synthesizer.emit(Body::Fact(fact));
        }
    }

    #[inline(always)]
    pub fn push_switch(&mut self, time_ns: u64, cpu: u32, switch: &Switch) {
        self.advance(time_ns, cpu);
        self.note_on_cpu(OnCpu::Switched(switch.next_tid));
        let next = TaskId { pid: TaskId::NO_ID, tid: switch.next_tid };
        let comms =
            [self.synthesizer.written_name(switch.prev), self.synthesizer.written_name(next)];
        let Synthesizer { tasks, out, .. } = &mut self.synthesizer;
        let kind = SchedEventKind::Switch(switch, comms);
        out.merger.accept_sched(SchedEvent { time_ns, cpu, kind }, tasks);
        if switch.prev_state.is_dead() {
            exits::end_thread(tasks, switch.prev.tid, &mut write_exits(out));
        }
    }

    #[inline(always)]
    pub fn push_enqueue(&mut self, time_ns: u64, cpu: u32, enqueue: &Enqueue) {
        self.advance(time_ns, cpu);
        let synthesizer = &mut self.synthesizer;
        synthesizer.need_name(enqueue.current);
        let comm = synthesizer.written_name(TaskId { pid: TaskId::NO_ID, tid: enqueue.tid });
        let kind = SchedEventKind::Enqueue(&enqueue.with_context_for(&comm), comm);
        synthesizer.out.merger.accept_sched(SchedEvent { time_ns, cpu, kind }, &synthesizer.tasks);
    }

    #[inline(never)]
    pub fn push(&mut self, Event { time_ns, cpu, mut body }: Event) {
        self.advance(time_ns, cpu);
        if self.new_mappings > self.mappings_limit / 4 {
            self.drop_excess_mappings();
        }
        if let Body::RequestHit(hit) = body {
            self.synthesizer.need_name(hit.task);
            return self
                .requests
                .push(hit, time_ns, |fact| self.synthesizer.emit(Body::Fact(fact)));
        }
        if let Body::Gap(gap @ Gap { lane: Lane::Scheduler | Lane::Requests, .. }) = body
            && gap.until_ns > time_ns
        {
            self.sockets.lose_until(time_ns, gap.until_ns);
            self.emit_turns();
        }
        match &mut body {
            Body::Socket(SocketEvent::Description(description)) => {
                return self.describe_socket(description);
            }
            Body::Socket(SocketEvent::Activity(activity)) => {
                return self.push_socket(time_ns, cpu, activity, &[]);
            }
            Body::Socket(SocketEvent::Transfer(transfer)) => {
                return self.push_socket(time_ns, cpu, &transfer.0, &transfer.1);
            }
            Body::Switch(switch) => return self.push_switch(time_ns, cpu, switch),
            Body::Enqueue(enqueue) => return self.push_enqueue(time_ns, cpu, enqueue),
            Body::Change(change) => return self.on_change(change),
            Body::Snapshot(snapshot) => return self.on_snapshot(snapshot),
            Body::Record(record) => _ = self.on_record(record),
            Body::BlockPreview(sample) => {
                self.blocks.preview(sample.clone(), &mut self.synthesizer);
                return;
            }
            Body::OngoingBlock { sample, may_be_lock, thread_pointer } => {
                self.on_ongoing_block(Record::clone(sample), *may_be_lock, *thread_pointer);
                return;
            }
            Body::TaskEvent(event) => self.on_task_event(event),
            Body::Gap(gap) if gap.lane == Lane::Scheduler => self.note_on_cpu(OnCpu::Switched(0)),
            Body::Gap(gap) if gap.lane == Lane::Requests => {
                self.requests.lose_until(time_ns, gap.until_ns, |fact| {
                    self.synthesizer.emit(Body::Fact(fact))
                })
            }
            Body::Gap(gap) if gap.lane == Lane::SideBand => {
                let whole_since_ns = &mut self.synthesizer.side_band_whole_since_ns;
                *whole_since_ns = gap.until_ns.max(*whole_since_ns);
            }
            Body::Fact(Fact::Resource(named)) => {
                _ = self.blocks.complete(named, &mut self.synthesizer)
            }
            Body::Fact(Fact::Blocked(found)) => {
                self.synthesizer.need_name(TaskId { pid: found.pid, tid: found.tid });
                self.blocks.note_found(found);
            }
            &mut Body::Fact(Fact::Presence(Presence { tid, is_waiting: true, .. })) => {
                self.synthesizer.written_name(TaskId { pid: TaskId::NO_ID, tid });
            }
            &mut Body::Fact(
                Fact::Presence(Presence { tid, .. }) | Fact::Unreported(Unreported { tid, .. }),
            ) => {
                self.synthesizer.written_name(TaskId { pid: TaskId::NO_ID, tid });
                self.note_on_cpu(OnCpu::Switched(tid));
            }
            _ => {}
        }
        self.synthesizer.emit(body);
    }

    /// Enforces `mappings_limit`. No record reports an munmap, so a process that keeps mapping code at new addresses
    /// would fill the table. The processes that announced the most mappings lose them all, and /proc later supplies the
    /// ones that still exist. Mappings from /proc do not count toward the limit, because otherwise many large programs
    /// would be read over and over.
    #[cold]
    fn drop_excess_mappings(&mut self) {
        self.new_mappings = 0;
        let mut large = self.synthesizer.tasks.with_announced_over(USUAL_MAPPINGS);
        large.sort_unstable_by_key(|&(pid, count)| (count, pid));
        let mut total: usize = large.iter().map(|&(_, count)| count).sum();
        while let Some((pid, announced)) = large.pop_if(|_| total > self.mappings_limit) {
            total -= announced;
            let count = self.synthesizer.tasks.drop_mappings(pid);
            self.synthesizer.repairs.dropped_mappings += count as u64;
            let dropped = DroppedMappings { pid, count: count as u64 };
            self.synthesizer.emit(Body::Fact(Fact::DroppedMappings(dropped)));
        }
    }

    fn on_ongoing_block(
        &mut self,
        sample: Record,
        may_be_lock: bool,
        thread_pointer: u64,
    ) -> Option<()> {
        let record =
            self.blocks.examine(sample, may_be_lock, thread_pointer, &mut self.synthesizer)?;
        self.describe_record(&record)?;
        self.synthesizer.emit(Body::Record(record));
        Some(())
    }

    #[inline]
    fn note_on_cpu(&mut self, task: OnCpu) {
        if let Some(on_cpu) = self.on_cpu.get_mut(self.synthesizer.out.cpu as usize) {
            *on_cpu = task;
        }
    }

    fn on_record(&mut self, record: &mut Record) -> Option<()> {
        if record.kind() == kind::SAMPLE {
            self.restore_ids(record, self.synthesizer.out.merger.attrs.get(record.event as usize)?);
            self.synthesizer.unwind(record);
        }
        self.describe_record(record)
    }

    /// Writes the names and the mappings that the record needs.
    #[inline]
    fn describe_record(&mut self, record: &Record) -> Option<()> {
        let attr = *self.synthesizer.out.merger.attrs.get(record.event as usize)?;
        let task = match record.kind() {
            kind::SAMPLE => {
                let sample = Sample::parse(&record.bytes, &attr)?;
                self.synthesizer.describe_sample(&sample, &attr);
                if attr.carries(field::STACK_USER) {
                    self.synthesizer.erase_former_programs(sample.origin.task);
                }
                sample.origin.task
            }
            kind::CALLCHAIN_DEFERRED => {
                let task = Origin::from_trailer(&record.bytes, &attr)?.task;
                let frames = DeferredChain::parse(record.body())?.user_frames;
                self.synthesizer.need_frames(task, frames.frames(Mode::User));
                task
            }
            _ => return None,
        };
        while let Some(address) = self.synthesizer.unmapped_addresses.pop() {
            self.synthesizer.erase_former_mapping(task, address);
        }
        Some(())
    }

    /// Writes the right pid and tid into a sample that lacks them. perf_event gives -1 for a task in its last moments
    /// and 0 for a task outside our pid namespace, but the probes know which task was on the CPU.
    fn restore_ids(&self, record: &mut Record, attr: &Attr) -> Option<()> {
        let sample = Sample::parse(&record.bytes, attr)?;
        let (stated, on_cpu) =
            (sample.origin.task, *self.on_cpu.get(self.synthesizer.out.cpu as usize)?);
        let (OnCpu::Switched(tid) | OnCpu::Exited(tid)) = on_cpu;
        let is_nameless = stated.tid == TaskId::NO_ID || stated.pid == TaskId::NO_ID;
        if is_nameless
            || (stated.tid == 0 && tid & OUTSIDER != 0 && matches!(on_cpu, OnCpu::Switched(_)))
        {
            let task = TaskId { pid: self.synthesizer.tasks.thread(tid)?.pid, tid };
            let mut bytes = BytesMut::from(&record.bytes[..]);
            bytes[sample.task_at..][..size_of::<TaskId>()].copy_from_slice(task.as_bytes());
            record.bytes = bytes.freeze();
        }
        Some(())
    }

    fn on_change(&mut self, change: &Change) {
        let (now_ns, tasks) = (self.synthesizer.out.now_ns, &mut self.synthesizer.tasks);
        match *change {
            Change::Comm { task, comm, is_exec } => {
                if is_exec {
                    self.exits.exec(tasks, task, now_ns);
                }
                tasks.set_written_name(task, comm);
                self.synthesizer.emit(Body::Change(change.clone()));
            }
            Change::Fork { task, parent, .. } => {
                self.fork(task, parent);
                self.synthesizer.tasks.thread_entry(task).unconfirmed_fork_ns = Some(now_ns);
            }
            Change::Exit { task, parent } => self.exits.begin(tasks, task, parent, now_ns),
            // The program is moving its code to huge pages, so the binary's mapping is kept. If the binary was really
            // unmapped, the next lookup in /proc will show that.
            Change::Map { task, ref mapping, .. } if tasks.is_moving_text(task.pid, mapping) => {
                tasks.process_entry(task.pid).is_outdated = true
            }
            Change::Map { task, ref mapping, is_wanted } => {
                self.new_mappings += mapping.weight();
                let process = tasks.add_mapping(task, Mapping::clone(mapping));
                if is_wanted || process.is_sampled {
                    self.synthesizer.need_name(task);
                    self.synthesizer.emit(Body::Change(change.clone()));
                } else {
                    process.are_maps_written = false;
                }
            }
        }
    }

    fn on_task_event(&mut self, &TaskEvent { task, comm, ref kind }: &TaskEvent) {
        // An exit or an exec ends the thread's request. So does a fork, which shows that the former thread with this
        // tid has gone.
        if matches!(
            kind,
            TaskEventKind::Exit { .. } | TaskEventKind::ProgramStart | TaskEventKind::Fork { .. }
        ) && let Some(end) =
            self.requests.end(task.tid, Ending::Exited, self.synthesizer.out.now_ns)
        {
            self.synthesizer.emit(Body::Fact(end));
        }
        if matches!(kind, TaskEventKind::Exit { .. }) && task.pid == task.tid {
            self.sockets.end_process(task.pid, self.synthesizer.out.now_ns);
            self.emit_turns();
        }
        let (now_ns, tasks) = (self.synthesizer.out.now_ns, &mut self.synthesizer.tasks);
        match *kind {
            TaskEventKind::Seen | TaskEventKind::Rename => tasks.learn_name(task, comm),
            TaskEventKind::Fork { parent } => {
                let reported_ns = tasks.thread_entry(task).unconfirmed_fork_ns.take();
                if reported_ns
                    .is_none_or(|reported_ns| now_ns.saturating_sub(reported_ns) > SAME_FORK_NS)
                {
                    self.fork(task, parent);
                    self.synthesizer.tasks.learn_name(task, comm);
                    self.synthesizer.need_name(task);
                    self.synthesizer.repairs.names += 1;
                    self.synthesizer.report(task, RepairSubject::Name, Provenance::Observed);
                }
                self.synthesizer.tasks.learn_name(task, comm);
                self.synthesizer.need_name(parent);
            }
            TaskEventKind::ProgramStart => {
                self.exits.exec(tasks, task, now_ns);
                let thread = tasks.thread_entry(task);
                thread.comm = Some(comm);
                thread.name_status =
                    NameStatus::Missed { is_exec: true, provenance: Provenance::Observed };
            }
            TaskEventKind::Exec(_) => {
                tasks.learn_name(task, comm);
                tasks.process_entry(task.pid).is_in_exec = false;
                self.synthesizer.need_name(task);
            }
            TaskEventKind::Exit { .. } => {
                tasks.learn_name(task, comm);
                self.exits.begin(tasks, task, TaskId::IDLE, now_ns);
                self.synthesizer.need_name(task);
                let on_cpu = self.on_cpu.get(self.synthesizer.out.cpu as usize);
                if !matches!(on_cpu, Some(&OnCpu::Switched(tid)) if tid == task.tid) {
                    self.note_on_cpu(OnCpu::Exited(task.tid));
                }
            }
        }
    }

    fn on_snapshot(&mut self, &Snapshot { pid, ref threads, ref maps }: &Snapshot) {
        let tasks = &mut self.synthesizer.tasks;
        if tasks.process(pid).is_some_and(|known| known.program_start_ns != 0) {
            return;
        }
        for &(tid, comm) in threads {
            tasks.thread_entry(TaskId { pid, tid }).comm.get_or_insert(comm);
        }
        if tasks.process(pid).is_some_and(|known| known.complete_ns == 0) {
            self.synthesizer.merge_listing(TaskId::main_thread(pid), maps, Provenance::Observed);
            self.synthesizer.tasks.process_entry(pid).complete_ns = maps.read_ns;
        }
    }

    fn fork(&mut self, task: TaskId, parent: TaskId) {
        let synthesizer = &mut self.synthesizer;
        if synthesizer.tasks.thread(task.tid).is_some_and(|thread| thread.life != Life::Alive) {
            exits::remove_thread(
                &mut synthesizer.tasks,
                task.tid,
                &mut write_exits(&mut synthesizer.out),
            );
        }
        synthesizer.need_name(parent);
        let is_process = task.pid == task.tid;
        if is_process
            && parent.pid != 0
            && synthesizer.tasks.process_entry(parent.pid).complete_ns == 0
        {
            // Look up the parent's mappings now, because the child may be gone before a sample needs what it inherited.
            synthesizer.verify_mappings(parent);
        }
        synthesizer.tasks.fork(task, Some(parent), synthesizer.out.now_ns);
        if is_process {
            // Not every reader follows FORK records, so a child gets mappings of its own.
            synthesizer.tasks.process_entry(task.pid).are_maps_written = false;
        }
        synthesizer.emit(Body::Change(Change::Fork { task, parent, inherits: true }));
    }
}
