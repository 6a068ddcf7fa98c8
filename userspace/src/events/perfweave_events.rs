//! Defines the `perfweave:` tracepoints, which record facts that explain a wait and that perf has no event for.
//!
//! A definition in `facts!` is all that a recording needs to list the event, attach its probe,
//! write it and read it back. See "Adding a probe" in `docs/contributing.md`.

use std::borrow::Borrow;
use std::sync::Arc;

use perfweave_abi::{lifecycle, resource};

use super::block::{BlockClass, ResourceKind};
use super::cgroup_pattern::{CgroupPattern, is_unit};
use super::container_ids::Container;
use super::cpus::CpuSet;
use super::field_types::Text;
use super::perf_data::cursor::Cursor;
use super::perf_data::record::TaskId;
use super::perf_data::side_band::Comm;
use super::perf_data::tracing::FormatText;
use super::request::{Ending, NO_REQUEST, RequestId};
use super::runtime_task::TaskWaitKind;
use super::sched::{Limit, TaskState};
use super::socket::{Address, NoteKind, SocketId, TurnEnding, TurnKind};
use super::task::{Provenance, RepairSubject, TargetKind};
use super::tracepoint::{Payload, PayloadDecoder, Recorded, SampleWriter, tracepoints};

/// Reads a fact from a payload.
pub type FactDecoder = Box<dyn Fn(&[u8]) -> Option<Fact> + Send + Sync>;

/// Defines events as `tracepoints!` does, and also makes each event a variant of [`Fact`]. Each definition begins with
/// its variant, as in `Variant(HeldType) = struct Event`.
macro_rules! facts {
    ($($(#[$doc:meta])* $variant:ident($held:ty) = struct $event:ident $fields:tt $settings:tt)*) => {
        tracepoints! { FACT_TRACEPOINTS: $($(#[$doc])* struct $event $fields $settings)* }

        /// An event that is the same in the stream as in the file.
        #[derive(Clone, Debug)]
        pub enum Fact { $($variant($held),)* }

        impl Fact {
            pub fn encode(&self, out: &mut impl SampleWriter) {
                match self { $(Self::$variant(fact) => out.write::<$event>(self.task(), fact.borrow()),)* }
            }

            /// Returns a decoder for payloads of this format, or `None` unless the format describes a fact.
            pub fn decoder(format: &FormatText) -> Option<FactDecoder> {
                $(if format.full_name() == $event::TRACEPOINT.name {
                    let payloads = PayloadDecoder::<$event>::new(format)?;
                    return Some(Box::new(move |raw| Some(Self::$variant(payloads.decode(raw)?.into()))));
                })*
                None
            }
        }
    };
}

facts! {
    /// The pipeline added a task's name or mappings to the file, or could not.
    Repair(Repair) = struct Repair {
        tid "pid": u32 as i32, subject: RepairSubject as u32, provenance: Provenance as u32,
    } {
        name: "perfweave:repair", number: 10, recorded: Recorded::Always,
        print: Some(concat!(
            r#""pid=%d subject=%s provenance=%s", REC->pid, "#,
            r#"__print_symbolic(REC->subject, { 0, "name" }, { 1, "mappings" }), "#,
            r#"__print_symbolic(REC->provenance, { 0, "observed" }, { 1, "inferred" }, { 2, "unknown" })"#,
        )),
    }

    /// A target of the recording. These events come at the start of each file, and a recording of the whole machine has none.
    Target(Arc<Target>) = struct Target {
        /// The name is empty for a process that is a target only because its ancestor or its cgroup is one.
        name: Vec<u8> as Text,
        /// The path of a cgroup, which is empty for other targets.
        path: Vec<u8> as Text,
        id "pid": u32 as i32, kind: TargetKind as u32,
    } {
        name: "perfweave:target", number: 42,
        print: Some(concat!(
            r#""kind=%s pid=%d name=%s", __print_symbolic(REC->kind, { 0, "process" }, { 1, "thread" }, "#,
            r#"{ 2, "cgroup" }, { 3, "command" }), REC->pid, __get_str(name)"#,
        )),
    }

    /// A task's affinity, policy and cgroup. The event comes when a task is first seen, and again when any of them
    /// changes.
    Task(Arc<TaskFacts>) = struct TaskFacts {
        /// The CPUs that the task may run on, or `None` if it may run on every CPU.
        affinity: Option<CpuSet> as Text,
        tid "pid": u32 as i32,
        /// The scheduling policy, as a `SCHED_*` value.
        policy: u32,
        /// The id of the task's cgroup in the hierarchy that has the cpu controller.
        cgroup_id "cgroup": u64,
    } {
        name: "perfweave:task", number: 11,
        print: Some(r#""pid=%d policy=%u cgroup=%Lu affinity=%s", REC->pid, REC->policy, REC->cgroup, __get_str(affinity)"#),
    }

    /// A cgroup's description. The event comes before the first event that has the cgroup's id, and again when the
    /// description changes.
    Cgroup(Arc<CgroupFacts>) = struct CgroupFacts {
        path: Vec<u8> as Text, id "cgroup": u64, quota_ns: u64,
        /// The period of the CPU quota, or zero if the cgroup has no quota.
        period_ns: u64,
        /// The `cpu.weight` or `cpu.shares` of each folder of the path, or zero for one that has neither.
        weights: Vec<u32> as Text = Vec::new(),
        /// The Kubernetes namespace. This name, `pod` and `container` are each empty if the cgroup has no such name.
        namespace: Vec<u8> as Text = Vec::new(),
        pod "pod_name": Vec<u8> as Text = Vec::new(),
        container "container_name": Vec<u8> as Text = Vec::new(),
    } {
        name: "perfweave:cgroup", number: 12,
        print: Some(r#""cgroup=%Lu quota_ns=%Lu period_ns=%Lu path=%s", REC->cgroup, REC->quota_ns, REC->period_ns, __get_str(path)"#),
    }

    /// The throttled part of a wait. The event comes just before the switch-in that ends the wait.
    Throttle(Arc<Throttle>) = struct Throttle {
        tid "pid": u32 as i32,
        /// The cgroup whose quota ran out, which may be an ancestor of the task's cgroup. The id is zero if no cgroup
        /// has the limit.
        cgroup_id "cgroup": u64,
        quota_ns: u64, period_ns: u64, start_ns: u64, end_ns: u64,
        limit: Limit as u32 = Limit::Cgroup,
    } {
        name: "perfweave:throttle", number: 13,
        print: Some(concat!(
            r#""pid=%d cgroup=%Lu quota_ns=%Lu period_ns=%Lu start_ns=%Lu end_ns=%Lu", "#,
            "REC->pid, REC->cgroup, REC->quota_ns, REC->period_ns, REC->start_ns, REC->end_ns",
        )),
    }

    /// An interrupt that has just ended on the event's CPU.
    Interrupt(Interrupt) = struct Interrupt {
        name: Comm, is_soft: bool as u32, duration_ns: u64,
    } {
        name: "perfweave:interrupt", number: 14, recorded: Recorded::WithIrq, function: "irq_exit_rcu",
    }

    /// A long interrupt, or a burst of short ones, that has just ended. This event replaces [`Interrupt`] when not
    /// every interrupt is recorded. Besides the hooks listed here, the recorder attaches those of the interrupts that
    /// can wake a task.
    LongInterrupt(LongInterrupt) = struct LongInterrupt {
        name: Comm, is_soft: bool as u32, duration_ns: u64,
    } {
        name: "perfweave:long_interrupt", number: 27, function: "irq_exit_rcu",
        hooks: &["local_timer_entry", "local_timer_exit", "call_function_entry", "call_function_exit"],
    }

    /// The task on the event's CPU has taken another policy or priority since the last tick.
    Priority(Priority) = struct Priority {
        tid "pid": u32 as i32, policy: u32, prio: i16 as i32,
    } { name: "perfweave:priority", number: 28 }

    /// The task is on the event's CPU, or is waiting for that CPU. The event comes at the start of a file, and also at
    /// the end for each task that is throttled then.
    Presence(Presence) = struct Presence {
        tid "pid": u32 as i32, prio: i16 as i32, is_waiting: bool as u32,
        limit: Option<Limit> as u32 = None,
    } {
        name: "perfweave:presence", number: 16,
        print: Some(r#""pid=%d prio=%d is_waiting=%u", REC->pid, REC->prio, REC->is_waiting"#),
    }

    /// The last sample of a finished file, which says when capture ended. On a quiet machine, that is long after any
    /// other sample.
    End(End) = struct End {
        end_ns: u64,
    } { name: "perfweave:end", number: 17, recorded: Recorded::Always }

    /// The event's CPU has made switches that the kernel did not report, and the task `tid` is now on that CPU.
    Unreported(Unreported) = struct Unreported {
        tid "pid": u32 as i32, prio: i16 as i32, switches: u64,
        /// All the unreported switches came after this time.
        after_ns: u64,
        /// The kernel's own count of the task's wait, or -1 if the kernel does not count waits.
        wait_ns: i64,
    } { name: "perfweave:unreported", number: 18 }

    /// The recorder forgot the process's mappings to save memory. Any mapping that a later sample needs is written
    /// again.
    DroppedMappings(DroppedMappings) = struct DroppedMappings {
        pid: u32 as i32, count: u64,
    } { name: "perfweave:dropped_mappings", number: 19, recorded: Recorded::Always }

    /// The process runs the code that `--request` names without the probes, as happens after an upgrade. The event is
    /// repeated in each later file, for the process and for its descendants.
    Unprobed(Unprobed) = struct Unprobed {
        pid: u32 as i32,
    } { name: "perfweave:unprobed", number: 29, recorded: Recorded::WithRequests }

    /// The resource that a task is blocked on. The event comes just before the wake-up, or while the block goes on.
    Resource(Arc<ResourceName>) = struct ResourceName {
        /// The resource's name, which is empty if the resource has none.
        name: Vec<u8> as Text,
        /// The names of the system call and of the disk. Either may be empty.
        call: Comm, disk: Comm,
        holder_comm: Comm,
        tid "pid": u32 as i32,
        /// The task that holds the lock while the block goes on, or zero if no holder is known.
        holder_tid "holder_pid": u32 as i32,
        kind: ResourceKind as u32, is_ongoing: bool as u32,
        /// The address of the futex or the kernel lock, or zero for any other resource.
        address: u64,
    } {
        name: "perfweave:resource", number: 20, recorded: Recorded::WithBlockNames, function: "try_to_wake_up",
        print: Some(r#""pid=%d call=%s disk=%s holder_pid=%d name=%s", REC->pid, REC->call, REC->disk, REC->holder_pid, __get_str(name)"#),
    }

    /// The task begins or ends direct reclaim.
    Reclaim(Arc<Reclaim>) = struct Reclaim {
        /// The path of the cgroup whose limit was reached. It is set only at the beginning of reclaim, and only if the
        /// path could be found.
        path: Vec<u8> as Text,
        tid "pid": u32 as i32, is_end: bool as u32,
        /// The cgroup whose limit was reached. The id is zero if the machine itself is short of memory, if the probe
        /// cannot find the cgroup, and at the end of reclaim.
        cgroup_id "cgroup": u64,
        /// The value of the limit, or zero if it is not known.
        limit_bytes: u64 = 0,
        /// Whether most of what the limit evicts is being read back.
        is_refaulting: bool as u32 = false,
    } {
        name: "perfweave:reclaim", number: 21,
        print: Some(r#""pid=%d is_end=%u cgroup=%Lu path=%s", REC->pid, REC->is_end, REC->cgroup, __get_str(path)"#),
        hooks: &[
            "mm_vmscan_direct_reclaim_begin", "mm_vmscan_direct_reclaim_end",
            "mm_vmscan_memcg_reclaim_begin", "mm_vmscan_memcg_reclaim_end",
        ],
    }

    /// The time for which the hypervisor has kept the event's CPU from its task since the last switch or tick.
    Steal(Steal) = struct Steal {
        stolen_ns: u64,
    } { name: "perfweave:steal", number: 22 }

    /// What a process has read from a disk or written to it in the last few milliseconds.
    DiskUse(Arc<DiskUse>) = struct DiskUse {
        comm: Comm, disk: Comm, pid: u32 as i32, bytes: u64,
    } {
        name: "perfweave:disk_use", number: 23, recorded: Recorded::WithBlockNames,
        hooks: &[
            "block_bio_queue", "writeback_mark_inode_dirty", "writeback_single_inode_start",
            "writeback_single_inode",
        ],
    }

    /// The task is in a stall that began before the incident. The event comes at the start of the incident.
    Stalled(Stalled) = struct Stalled {
        tid "pid": u32 as i32, kind: ResourceKind as u32,
    } { name: "perfweave:stalled", number: 24, recorded: Recorded::WithBlockNames }

    /// The task is found in a block that goes on. The event comes at the start of a file for the blocks that are older
    /// than the file and, where blocks are named, for each long block and at the end.
    Blocked(Blocked) = struct Blocked {
        pid "tgid": u32 as i32, tid "pid": u32 as i32, class: BlockClass as u16, state: TaskState as u16,
        is_in_io: bool as u32,
        /// How long ago the task left its CPU, or -1 if the probes did not see that.
        elapsed_ns: i64,
    } { name: "perfweave:blocked", number: 35 }

    /// The task's stack shows that its present block is on a known lock.
    KnownLock(KnownLock) = struct KnownLock {
        /// The function that the lock is known by.
        function: Arc<[u8]> as Text,
        tid "pid": u32 as i32,
    } { name: "perfweave:known_lock", number: 36, recorded: Recorded::WithBlockNames }

    /// A sample shows that the thread now holds its interpreter's lock, or that it now runs without that lock.
    InterpreterLock(InterpreterLock) = struct InterpreterLock {
        tid "pid": u32 as i32, is_held: bool as u32,
    } { name: "perfweave:interpreter_lock", number: 38, recorded: Recorded::WithRuntimes }

    /// The thread is running this task of its runtime's, or none if the task is zero.
    RunningTask(RunningTask) = struct RunningTask {
        pid "tgid": u32 as i32, tid "pid": u32 as i32,
        /// Whether the thread is using a socket, whose event follows. If not, it has been sampled.
        is_at_socket: bool as u32,
        task: u64,
    } { name: "perfweave:running_task", number: 39, recorded: Recorded::WithRuntimes }

    /// A task of a runtime's that has a request to answer is found on no thread. Its stack follows.
    ParkedTask(Arc<ParkedTask>) = struct ParkedTask {
        /// The runtime's own words for the reason.
        reason: Arc<[u8]> as Text,
        pid "tgid": u32 as i32, kind: TaskWaitKind as u32, task: u64,
    } { name: "perfweave:parked_task", number: 40, recorded: Recorded::WithRuntimes }

    /// A request begins, and the thread works on it from now on. The event is repeated at the start of each later file
    /// that the request reaches into.
    RequestStart(RequestStart) = struct RequestStart {
        /// The label is empty if the request has none.
        label: Arc<[u8]> as Text,
        pid "tgid": u32 as i32, tid "pid": u32 as i32,
        /// How long the request has lasted already. It is zero unless the event is repeated.
        elapsed_ns: u64,
        /// The request's id. Files of 0.2.0 have no ids. In those files a thread has at most one request, which ends on
        /// that thread.
        id: RequestId as u32 = NO_REQUEST,
        /// The request that caused this one, if any did.
        parent_id: RequestId as u32 = NO_REQUEST,
    } {
        name: "perfweave:request_start", number: 25, recorded: Recorded::WithRequests,
        print: Some(r#""pid=%d elapsed_ns=%Lu label=%s", REC->pid, REC->elapsed_ns, __get_str(label)"#),
    }

    RequestEnd(RequestEnd) = struct RequestEnd {
        pid "tgid": u32 as i32, tid "pid": u32 as i32, ending: Ending as u32,
        /// How long the request lasted. A request that was abandoned or lost counts until the recorder found that out.
        duration_ns: u64,
        id: RequestId as u32 = NO_REQUEST,
    } {
        name: "perfweave:request_end", number: 26, recorded: Recorded::WithRequests,
        print: Some(concat!(
            r#""pid=%d duration_ns=%Lu ending=%s", REC->pid, REC->duration_ns, __print_symbolic(REC->ending, "#,
            r#"{ 0, "finished" }, { 1, "error" }, { 2, "exited" }, { 3, "abandoned" }, { 4, "lost" }, { 5, "jumped" })"#,
        )),
    }

    /// From now on the thread works on the request `id`, or on no request if `id` is [`NO_REQUEST`]. Any other thread
    /// that worked on the request stops doing so. A request that stays on the thread where it began needs no such
    /// event.
    Activation(RequestActivation) = struct RequestActivation {
        pid "tgid": u32 as i32, tid "pid": u32 as i32, id: RequestId as u32,
    } { name: "perfweave:request_activation", number: 30, recorded: Recorded::WithRequests }

    /// A turn begins on a socket: the thread has read the first bytes of a request, has written those of a call, or has
    /// begun to connect. A request that stays unread for some milliseconds is announced sooner, with the thread that is
    /// expected to read it. A turn without a reply is repeated at the start of each later file that it reaches into.
    TurnStart(Arc<TurnStart>) = struct TurnStart {
        /// The server's address.
        address: Address as Text,
        /// The label is empty if the turn has none yet.
        label: Arc<[u8]> as Text,
        pid "tgid": u32 as i32, tid "pid": u32 as i32,
        id: RequestId as u32, socket: SocketId as u32, kind: TurnKind as u16, is_unread: bool as u16,
        /// How long the turn has lasted already, and for how much of that it was queued.
        elapsed_ns: u64, queued_ns: u64,
        /// A number that is the same for a call and for its request, on whichever machine each is recorded.
        key: u64,
        /// Whether nothing shows that the message needs a reply.
        may_be_one_way: bool as u32 = false,
    } {
        name: "perfweave:socket_start", number: 31, recorded: Recorded::WithSockets, function: "sock_recvmsg",
        hooks: &["inet_sock_set_state", "tcp_rcv_space_adjust", "sock_send_length", "sock_recv_length", "sk_data_ready"],
        print: Some(concat!(
            r#""id=%u kind=%s address=%s queued_ns=%Lu key=%Lx label=%s", REC->id, "#,
            r#"__print_symbolic(REC->kind, { 0, "request" }, { 1, "call" }, { 2, "connect" }), "#,
            "__get_str(address), REC->queued_ns, REC->key, __get_str(label)",
        )),
    }

    /// The thread has read or written more of a turn. A request's turn lasts at least until its last write, and a call's
    /// until its last read. The id is [`NO_REQUEST`] for bytes that are in no request, such as a stream's.
    TurnProgress(TurnProgress) = struct TurnProgress {
        /// The turn's label, if these bytes have shown it.
        label: Arc<[u8]> as Text,
        pid "tgid": u32 as i32, tid "pid": u32 as i32, id: RequestId as u32, kind: TurnKind as u16, is_write: bool as u16,
        /// How long the bytes that were read had been waiting.
        unread_ns: u64,
    } {
        name: "perfweave:socket_io", number: 32, recorded: Recorded::WithSockets, function: "sock_sendmsg",
        print: Some(r#""id=%u is_write=%u unread_ns=%Lu label=%s", REC->id, REC->is_write, REC->unread_ns, __get_str(label)"#),
    }

    /// The recorder has learnt that a turn is over, from the next turn or from the end of the connection. The turn itself
    /// may have ended much earlier.
    TurnEnd(TurnEnd) = struct TurnEnd {
        id: RequestId as u32, kind: TurnKind as u16, ending: TurnEnding as u16,
        duration_ns: u64, request_bytes: u64, reply_bytes: u64,
    } {
        name: "perfweave:socket_end", number: 33, recorded: Recorded::WithSockets, function: "sock_sendmsg",
        print: Some(concat!(
            r#""id=%u ending=%s duration_ns=%Lu request_bytes=%Lu reply_bytes=%Lu", REC->id, __print_symbolic(REC->ending, "#,
            r#"{ 0, "answered" }, { 1, "unanswered" }, { 2, "lost" }, { 3, "handshake" }, { 4, "dismissed" }), "#,
            "REC->duration_ns, REC->request_bytes, REC->reply_bytes",
        )),
    }

    /// Traffic that is not reported as turns, or not wholly.
    SocketNote(Arc<SocketNote>) = struct SocketNote {
        /// The server's address. It is empty for forgotten connections.
        address: Address as Text,
        pid "tgid": u32 as i32, tid "pid": u32 as i32, kind: NoteKind as u32, is_server: bool as u32,
        /// The number of connections, or of turns for a pipeline and for a malformed message. A stream that goes on is
        /// noted again every few seconds, with a count of zero.
        count: u64,
    } {
        name: "perfweave:socket_note", number: 34, recorded: Recorded::WithSockets, function: "sock_recvmsg",
        print: Some(concat!(
            r#""kind=%s count=%Lu is_server=%u address=%s", __print_symbolic(REC->kind, { 0, "http2" }, { 1, "websocket" }, "#,
            r#"{ 2, "replication" }, { 3, "subscription" }, { 4, "pipeline" }, { 5, "interleaved" }, { 6, "malformed" }, "#,
            r#"{ 7, "forgotten" }), REC->count, REC->is_server, __get_str(address)"#,
        )),
    }
}

// These events are not facts: in the stream, a gap is a `Gap`, and the others are samples with stacks.
tracepoints! { OTHER_TRACEPOINTS:
    struct GapPayload {
        lane: u32, lost: u64, duration_ns: u64,
    } {
        name: "perfweave:gap", number: 9, recorded: Recorded::Always,
        print: Some(concat!(
            r#""lane=%s lost=%Lu duration_ns=%Lu", __print_symbolic(REC->lane, { 0, "scheduler" }, "#,
            r#"{ 1, "lifecycle" }, { 2, "side-band" }, { 3, "samples" }, { 4, "off-cpu" }, { 5, "shed" }, { 6, "request" }), REC->lost, REC->duration_ns"#,
        )),
    }

    /// The end of a long block. The event's sample has the waker's call chain, and its period is the length of the
    /// block.
    struct Waker {
        blocked_tid "pid": u32 as i32,
    } { name: "perfweave:waker", number: 15, recorded: Recorded::WithOffCpu, function: "try_to_wake_up" }

    /// A block that goes on. The event's sample has the blocked task's call chain, and its period is the length of the
    /// wait so far.
    struct BlockedStack {
        blocked_tid "pid": u32 as i32,
    } { name: "perfweave:blocked_stack", number: 37, recorded: Recorded::WithOffCpu }

    /// The event's sample has the call chain of a [`ParkedTask`].
    struct ParkedStack {
        task: u64,
    } { name: "perfweave:parked_stack", number: 41, recorded: Recorded::WithOffCpu }
}

impl Fact {
    /// Returns the interrupt that this fact describes, if any.
    #[inline]
    pub fn interrupt(&self) -> Option<Interrupt> {
        match *self {
            Self::Interrupt(Interrupt { name, is_soft, duration_ns })
            | Self::LongInterrupt(LongInterrupt { name, is_soft, duration_ns }) => {
                Some(Interrupt { name, is_soft, duration_ns })
            }
            _ => None,
        }
    }

    /// Returns the task that the fact's sample belongs to in a file.
    pub fn task(&self) -> TaskId {
        match *self {
            Self::RequestStart(RequestStart { pid, tid, .. })
            | Self::Activation(RequestActivation { pid, tid, .. })
            | Self::RequestEnd(RequestEnd { pid, tid, .. })
            | Self::RunningTask(RunningTask { pid, tid, .. })
            | Self::TurnProgress(TurnProgress { pid, tid, .. }) => TaskId { pid, tid },
            Self::TurnStart(ref start) => TaskId { pid: start.pid, tid: start.tid },
            _ => TaskId::IDLE,
        }
    }

    /// Builds a fact from a probe's lifecycle record, if the record alone is enough. Facts that also need /proc or /sys
    /// are built in `live/capture/fact_lookup.rs`.
    pub fn from_probe(kind: u32, mut record: Cursor) -> Option<Self> {
        match kind {
            lifecycle::PRESENT => {
                let lifecycle::Task { ids, prio, .. } = record.read()?;
                Some(Self::Presence(Presence::running(ids.tid, prio as i16)))
            }
            lifecycle::WAITING => {
                let lifecycle::Waiting { task, limit } = record.read()?;
                let limit = Limit::numbered(limit);
                Some(Self::Presence(Presence::waiting(task.ids.tid, task.prio as i16, limit)))
            }
            lifecycle::UNREPORTED => {
                let lifecycle::Unreported { task, switches, after_ns, stored_wait } =
                    record.read()?;
                let (tid, prio, wait_ns) = (task.ids.tid, task.prio as i16, stored_wait as i64 - 1);
                Some(Self::Unreported(Unreported { tid, prio, switches, after_ns, wait_ns }))
            }
            lifecycle::PRIORITY => {
                let lifecycle::Priority { ids, policy, prio, .. } = record.read()?;
                Some(Self::Priority(Priority { tid: ids.tid, policy, prio: prio as i16 }))
            }
            lifecycle::STEAL => {
                Some(Self::Steal(Steal { stolen_ns: record.read::<resource::Steal>()?.stolen_ns }))
            }
            lifecycle::DISK_USE => {
                let resource::DiskUse { ids, comm, disk, bytes, .. } = record.read()?;
                let (comm, disk) = (Comm::new(&comm), Comm::new(&disk));
                Some(Self::DiskUse(Arc::new(DiskUse { comm, disk, pid: ids.pid, bytes })))
            }
            _ => None,
        }
    }
}

impl TurnProgress {
    /// Returns whether the bytes were part of the reply.
    pub fn is_reply(&self) -> bool {
        self.is_write == (self.kind == TurnKind::Request)
    }
}

impl Presence {
    pub fn running(tid: u32, prio: i16) -> Self {
        Self { tid, prio, is_waiting: false, limit: None }
    }

    pub fn waiting(tid: u32, prio: i16, limit: Option<Limit>) -> Self {
        Self { tid, prio, is_waiting: true, limit }
    }
}

/// A task's affinity is known only for the CPUs below this number.
pub const AFFINITY_CPUS: u32 = 64 * lifecycle::AFFINITY_WORDS as u32;

pub const SCHED_IDLE: u32 = 5;

impl TaskFacts {
    pub fn is_real_time(&self) -> bool {
        matches!(self.policy_name(), "FIFO" | "RR" | "DEADLINE")
    }

    pub fn allows(&self, cpu: u32) -> bool {
        self.affinity.as_ref().is_none_or(|allowed| allowed.0.contains(&cpu))
    }

    pub fn policy_name(&self) -> &'static str {
        ["OTHER", "FIFO", "RR", "BATCH", "?", "IDLE", "DEADLINE", "EXT"]
            .get(self.policy as usize)
            .unwrap_or(&"?")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub quota_ns: u64,
    pub period_ns: u64,
}

impl CgroupFacts {
    pub fn quota(&self) -> Option<Quota> {
        (self.period_ns != 0)
            .then_some(Quota { quota_ns: self.quota_ns, period_ns: self.period_ns })
    }

    /// Returns the folder names in the cgroup's path, from the root down.
    pub fn folders(&self) -> impl Iterator<Item = &[u8]> {
        self.path.split(|&byte| byte == b'/').filter(|name| !name.is_empty())
    }

    /// Returns the name of the innermost systemd unit that the cgroup is in, and the end of the path from that unit on.
    /// Returns `None` within a container or a pod, because a container's scope is named only by the container's id.
    pub fn unit(&self) -> Option<(&[u8], &[u8])> {
        let mut start = self.path.len() + 1;
        let unit = self.path.rsplit(|&byte| byte == b'/').find(|name| {
            start -= name.len() + 1;
            is_unit(name)
        })?;
        (Container::of(&self.path) == Container::default()).then(|| (unit, &self.path[start..]))
    }

    #[inline]
    pub fn matches(&self, pattern: &CgroupPattern) -> bool {
        pattern.matches(&self.path, [&self.namespace, &self.pod, &self.container])
    }
}
