//! The `sched:` tracepoints, and their conversion to and from [`Switch`] and [`Enqueue`].
//!
//! The fields that the kernel's tracepoints also have keep the kernel's names and come first, so that `perf sched` can
//! read them. perfweave's own fields follow, each with the default that applies when reading perf's files.

use super::block::BlockClass;
use super::field_types::Text;
use super::perf_data::record::TaskId;
use super::perf_data::sample::Sample;
use super::perf_data::side_band::Comm;
use super::perf_data::tracing::{Field, FormatText};
use super::sched::{Context, Enqueue, EnqueueKind, Limit, Switch, TaskState};
use super::tracepoint::{PayloadDecoder, SampleWriter, tracepoints};

const WAKEUP_PRINT: Option<&str> = Some(
    r#""comm=%s pid=%d prio=%d target_cpu=%03d", REC->comm, REC->pid, REC->prio, REC->target_cpu"#,
);

tracepoints! { SCHED_TRACEPOINTS:
    struct SchedSwitch {
        prev_comm: Comm,
        prev_tid "prev_pid": u32 as i32,
        prev_prio: i16 as i32,
        prev_state: i64,
        next_comm: Comm,
        next_tid "next_pid": u32 as i32,
        next_prio: i16 as i32,
        /// The kernel's own count of the incoming task's wait, or -1 if there is no count.
        next_wait_ns: i64 = -1,
        flags: u32 = 0,
    } {
        name: "sched:sched_switch", number: 0, hooks: &["sched_switch"],
        print: Some(concat!(
            r#""prev_comm=%s prev_pid=%d prev_prio=%d prev_state=%s%s ==> next_comm=%s next_pid=%d next_prio=%d", "#,
            r#"REC->prev_comm, REC->prev_pid, REC->prev_prio, (REC->prev_state & 255) ? "#,
            r#"__print_flags(REC->prev_state & 255, "|", { 1, "S" }, { 2, "D" }, { 4, "T" }, { 8, "t" }, "#,
            r#"{ 16, "X" }, { 32, "Z" }, { 64, "P" }, { 128, "I" }) : "R", REC->flags & 1 ? "+" : "", "#,
            r#"REC->next_comm, REC->next_pid, REC->next_prio"#,
        )),
    }

    struct SchedWaking {
        comm: Comm, tid "pid": u32 as i32, prio: i16,
        /// An index into [`CONTEXTS`].
        context: u16 = NO_CONTEXT,
        target_cpu: u16 as i32,
    } {
        name: "sched:sched_waking", number: 1, hooks: &["sched_waking"],
        function: "try_to_wake_up", print: WAKEUP_PRINT,
    }

    /// A copy of each `sched_waking`. The copy is needed because perf 6.1's `sched latency` ignores `sched_waking`.
    struct SchedWakeup {
        comm: Comm, tid "pid": u32 as i32, prio: i16 as i32, target_cpu: u16 as i32,
    } { name: "sched:sched_wakeup", number: 2, function: "try_to_wake_up", print: WAKEUP_PRINT }

    struct SchedWakeupNew {
        comm: Comm, tid "pid": u32 as i32, prio: i16 as i32, target_cpu: u16 as i32,
    } {
        name: "sched:sched_wakeup_new", number: 3, hooks: &["sched_wakeup_new"],
        function: "wake_up_new_task", print: WAKEUP_PRINT,
    }

    struct SchedMigrateTask {
        comm: Comm, tid "pid": u32 as i32, prio: i16 as i32,
        orig_cpu: u16 as i32, dest_cpu: u16 as i32,
    } {
        name: "sched:sched_migrate_task", number: 4, hooks: &["sched_migrate_task"],
        function: "set_task_cpu",
    }

    /// A task's time on a CPU. This event has no probe, and the recorder derives it from the switches.
    struct SchedStatRuntime {
        comm: Comm, tid "pid": u32 as i32, runtime_ns "runtime": u64,
    } {
        name: "sched:sched_stat_runtime", number: 5,
        print: Some(r#""comm=%s pid=%d runtime=%Lu [ns]", REC->comm, REC->pid, (unsigned long long)REC->runtime"#),
    }

    struct SchedProcessFork {
        parent_comm: Comm, parent_tid "parent_pid": u32 as i32,
        child_comm: Comm, child_tid "child_pid": u32 as i32,
    } {
        name: "sched:sched_process_fork", number: 6, function: "kernel_clone",
        print: Some(concat!(
            r#""comm=%s pid=%d child_comm=%s child_pid=%d", "#,
            r#"REC->parent_comm, REC->parent_pid, REC->child_comm, REC->child_pid"#,
        )),
    }

    struct SchedProcessExec {
        filename: Vec<u8> as Text, tid "pid": u32 as i32, former_tid "old_pid": u32 as i32,
    } { name: "sched:sched_process_exec", number: 7, function: "begin_new_exec" }

    struct SchedProcessExit {
        comm: Comm, tid "pid": u32 as i32, prio: i16 as i32,
    } { name: "sched:sched_process_exit", number: 8, function: "do_exit" }
}

// The constants below describe the bits of `SchedSwitch::flags`.
/// The outgoing task was preempted. The kernel reports that with a state that perf 6.1 mishandles, so our files have
/// this flag and a state of 0.
const PREEMPTED: u32 = 1;
const PREV_IS_BYSTANDER: u32 = 2;
const NEXT_IS_BYSTANDER: u32 = 4;
const THROTTLED: u32 = 8;
const IN_IO: u32 = 16;
/// The position of two bits that say which limit throttled the outgoing task. They are zero for a cgroup's quota.
const LIMIT_SHIFT: u32 = 5;
const WAIT_HAS_SLEEP: u32 = 128;
/// The second byte of the flags is a [`BlockClass`].
const BLOCK_CLASS_SHIFT: u32 = 8;

const CONTEXTS: [Context; 4] = [Context::Task, Context::Timer, Context::HardIrq, Context::SoftIrq];
const NO_CONTEXT: u16 = u16::MAX;
/// The bits of `common_flags` that are set in a hard or a soft interrupt.
const IN_HARD_OR_SOFT_IRQ: i64 = 0x18;

impl Switch {
    #[inline(always)]
    pub fn encode(&self, [prev_comm, next_comm]: [Comm; 2], out: &mut impl SampleWriter) {
        let payload = SchedSwitch {
            prev_comm,
            prev_tid: self.prev.tid,
            prev_prio: self.prev_prio,
            prev_state: self.prev_state.0.into(),
            next_comm,
            next_tid: self.next_tid,
            next_prio: self.next_prio,
            next_wait_ns: self.kernel_wait_ns.map_or(-1, |wait_ns| wait_ns as i64),
            flags: (PREEMPTED * u32::from(self.is_preemption))
                | self.limit.map_or(0, |limit| THROTTLED | (limit as u32 - 1) << LIMIT_SHIFT)
                | (WAIT_HAS_SLEEP * u32::from(self.wait_has_sleep))
                | u32::from(self.block_class.0) << BLOCK_CLASS_SHIFT
                | (IN_IO * u32::from(self.is_in_io))
                | (PREV_IS_BYSTANDER * u32::from(self.prev_is_bystander))
                | (NEXT_IS_BYSTANDER * u32::from(self.next_is_bystander)),
        };
        out.write(self.prev, &payload);
    }
}

/// Pairs a payload's `tid` with the sample's pid, if the sample is of the same thread. Payloads have global ids, but in
/// a pid namespace the sample has the namespace's ids, so its pid is of no use there.
#[inline(always)]
fn task_id(tid: u32, &Sample { origin, .. }: &Sample) -> TaskId {
    TaskId { pid: if origin.task.tid == tid { origin.task.pid } else { TaskId::NO_ID }, tid }
}

pub struct SwitchDecoder {
    payloads: PayloadDecoder<SchedSwitch>,
    /// Whether state 64 means dead. Before Linux 4.14 a task's last switch had that state, which now means parked.
    is_64_dead: bool,
}

impl SwitchDecoder {
    pub fn new(format: &FormatText) -> Option<Self> {
        let is_64_dead = format.text.contains(r#"64, "x""#);
        Some(Self { payloads: PayloadDecoder::new(format)?, is_64_dead })
    }

    /// Decodes a switch, and returns it with the names of the outgoing and the incoming task.
    #[inline(always)]
    pub fn decode(&self, sample: &Sample) -> Option<(Switch, [Comm; 2])> {
        let payload = self.payloads.decode(sample.raw)?;
        let prev_state = match payload.prev_state as u8 {
            64 if self.is_64_dead => TaskState::DEAD,
            state if state & 0x7f != 0 => TaskState(1 << (state & 0x7f).ilog2()),
            state => TaskState(state),
        };
        let has = |flag| payload.flags & flag != 0;
        let switch = Switch {
            prev: task_id(payload.prev_tid, sample),
            next_tid: payload.next_tid,
            prev_prio: payload.prev_prio,
            next_prio: payload.next_prio,
            prev_state,
            is_preemption: has(PREEMPTED)
                || (payload.prev_state != 0 && prev_state == TaskState::RUNNABLE),
            limit: Limit::numbered(u64::from(payload.flags >> LIMIT_SHIFT & 3) + 1)
                .filter(|_| has(THROTTLED)),
            wait_has_sleep: has(WAIT_HAS_SLEEP),
            is_in_io: has(IN_IO),
            block_class: BlockClass((payload.flags >> BLOCK_CLASS_SHIFT) as u8),
            prev_is_bystander: has(PREV_IS_BYSTANDER),
            next_is_bystander: has(NEXT_IS_BYSTANDER),
            kernel_wait_ns: payload.next_wait_ns.try_into().ok(),
        };
        Some((switch, [payload.prev_comm, payload.next_comm]))
    }
}

impl Enqueue {
    #[inline(always)]
    pub fn encode(&self, comm: Comm, out: &mut impl SampleWriter) {
        let &Self { current, tid, prio, cpu: target_cpu, .. } = self;
        match self.kind {
            EnqueueKind::Waking => {
                let context = self.context as u16;
                out.write(current, &SchedWaking { comm, tid, prio, context, target_cpu });
                out.write(current, &SchedWakeup { comm, tid, prio, target_cpu });
            }
            EnqueueKind::NewTask => {
                out.write(current, &SchedWakeupNew { comm, tid, prio, target_cpu })
            }
            EnqueueKind::Migration { destination_cpu: dest_cpu } => {
                let orig_cpu = self.cpu;
                out.write(current, &SchedMigrateTask { comm, tid, prio, orig_cpu, dest_cpu })
            }
        }
    }
}

enum EnqueuePayloads {
    /// `sched_wakeup` and `sched_wakeup_new` have the fields of `sched_waking`, less the context.
    Wakeups(EnqueueKind, PayloadDecoder<SchedWaking>),
    Migrations(PayloadDecoder<SchedMigrateTask>),
}

pub struct EnqueueDecoder {
    payloads: EnqueuePayloads,
    /// The locations of the `common_flags` and `common_pid` fields.
    common: [Field; 2],
}

impl EnqueueDecoder {
    pub fn of_wakeups(format: &FormatText, kind: EnqueueKind) -> Option<Self> {
        Self::new(format, EnqueuePayloads::Wakeups(kind, PayloadDecoder::new(format)?))
    }

    pub fn of_migrations(format: &FormatText) -> Option<Self> {
        Self::new(format, EnqueuePayloads::Migrations(PayloadDecoder::new(format)?))
    }

    fn new(format: &FormatText, payloads: EnqueuePayloads) -> Option<Self> {
        Some(Self {
            payloads,
            common: [format.field("common_flags")?, format.field("common_pid")?],
        })
    }

    /// Decodes a wake-up or a migration, and returns it with the name of the task that is enqueued.
    #[inline(always)]
    pub fn decode(&self, sample: &Sample) -> Option<(Enqueue, Comm)> {
        let (kind, SchedWaking { comm, tid, prio, context, target_cpu: cpu }) = match &self.payloads
        {
            EnqueuePayloads::Wakeups(kind, payloads) => (*kind, payloads.decode(sample.raw)?),
            EnqueuePayloads::Migrations(payloads) => {
                let SchedMigrateTask { comm, tid, prio, orig_cpu, dest_cpu } =
                    payloads.decode(sample.raw)?;
                let fields =
                    SchedWaking { comm, tid, prio, context: NO_CONTEXT, target_cpu: orig_cpu };
                (EnqueueKind::Migration { destination_cpu: dest_cpu }, fields)
            }
        };
        let [flags, current_tid] = self.common;
        let context = match context {
            NO_CONTEXT if flags.integer(sample.raw)? & IN_HARD_OR_SOFT_IRQ == 0 => Context::Task,
            NO_CONTEXT => Context::SomeInterrupt,
            index => *CONTEXTS.get(usize::from(index))?,
        };
        let current = task_id(current_tid.integer(sample.raw)? as u32, sample);
        Some((Enqueue { kind, current, tid, prio, cpu, context }.with_context_for(&comm), comm))
    }
}
