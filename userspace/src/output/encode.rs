//! The records that each event becomes.

use zerocopy::{Immutable, IntoBytes};

use super::recording::Recording;
use super::stat_runtime::PendingRuntime;
use crate::event::catalog::id_of;
use crate::event::perfweave_events::{Fact, Presence, Quota};
use crate::event::tracepoint::{self as payload, Common, Payload, Text, Tracepoint, switch_flag};
use crate::event::{
    Change, Enqueue, EnqueueKind, Gap, Lane, Repair, Switch, TaskEvent, TaskEventKind,
};
use crate::format::attr::OFF_CPU_NAME;
use crate::format::record::{Header, Origin, TaskId, kind, misc};
use crate::format::side_band::{Comm, SideBand, encode_lost};
use crate::pipeline::task_table::TaskTable;

/// A tracepoint sample up to its own fields. Being of fixed size, it is written in one copy.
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

/// When and where the event in hand happened, and the table as of then.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub time_ns: u64,
    pub cpu: u32,
    pub tasks: &'a TaskTable,
}

impl Moment<'_> {
    pub fn origin(&self, task: TaskId, id: u64) -> Origin {
        Origin { task, time_ns: self.time_ns, cpu: self.cpu, id }
    }
}

impl Recording {
    #[inline(always)]
    fn put<P: Payload>(&mut self, at: Moment, task: TaskId, payload: P, text: &[u8]) {
        let Some(id) = self.catalog.own_id(P::TRACEPOINT) else { return };
        let text = &text[..text.len().min(Text::BYTES_LIMIT)];
        let text_bytes = if P::HAS_TEXT { text.len() + 1 } else { 0 };
        let size = (size_of::<SampleStart>() + size_of::<P>() + text_bytes).next_multiple_of(8);
        let start = SampleStart {
            header: Header { kind: kind::SAMPLE, misc: misc::KERNEL, size: size as u16 },
            id,
            ip: self.tracepoint_ips[P::TRACEPOINT as usize],
            task,
            time_ns: at.time_ns,
            cpu: at.cpu.into(),
            raw_bytes: (size - std::mem::offset_of!(SampleStart, common)) as u32,
            common: Common { id: P::TRACEPOINT.id(), flags: 0, preempt_count: 0, tid: task.tid },
        };
        let out = self.writer.records();
        let end = out.len() + size;
        out.extend_from_slice(start.as_bytes());
        out.extend_from_slice(payload.as_bytes());
        if size > size_of::<SampleStart>() + size_of::<P>() {
            out.extend_from_slice(text);
            out.resize(end, 0);
        }
        self.written.note_sample(at.time_ns);
    }

    #[inline(always)]
    fn comm(&mut self, at: Moment, tid: u32) -> Comm {
        if tid != 0 {
            return at.tasks.comm(tid).unwrap_or(Comm::UNKNOWN);
        }
        self.idle_comms.get(at.cpu as usize).copied().unwrap_or_else(|| self.name_idle_task(at.cpu))
    }

    #[cold]
    fn name_idle_task(&mut self, cpu: u32) -> Comm {
        let names = (self.idle_comms.len()..=cpu as usize).map(|cpu| format!("swapper/{cpu}"));
        self.idle_comms.extend(names.map(|name| Comm::new(name.as_bytes())));
        self.idle_comms[cpu as usize]
    }

    #[inline(always)]
    pub(super) fn put_switch(&mut self, at: Moment, switch: &Switch, comms: [Comm; 2]) {
        if let Some(pending) = self.runtimes.switch(switch, at.cpu, at.time_ns) {
            self.put_runtime(at, pending);
        }
        let payload = payload::Switch {
            prev_comm: if switch.prev.tid == 0 { self.comm(at, 0) } else { comms[0] },
            prev_pid: switch.prev.tid as i32,
            prev_prio: switch.prev_prio.into(),
            prev_state: switch.prev_state.0.into(),
            next_comm: if switch.next_tid == 0 { self.comm(at, 0) } else { comms[1] },
            next_pid: switch.next_tid as i32,
            next_prio: switch.next_prio.into(),
            next_wait_ns: switch.kernel_wait_ns.map_or(-1, |wait_ns| wait_ns as i64),
            flags: (switch_flag::PREEMPTED * u32::from(switch.is_preemption))
                | (switch_flag::THROTTLED * u32::from(switch.is_throttled))
                | (switch_flag::IN_IO * u32::from(switch.is_in_io))
                | (switch_flag::PREV_IS_BYSTANDER * u32::from(switch.prev_is_bystander))
                | (switch_flag::NEXT_IS_BYSTANDER * u32::from(switch.next_is_bystander)),
        };
        if let Some(wait_ns) = switch.kernel_wait_ns {
            self.waits.add(switch.next_tid, payload.next_comm, wait_ns, at.time_ns);
        }
        self.put(at, switch.prev, payload, &[]);
        self.written.scheduler_events += 1;
    }

    pub(super) fn put_runtime(
        &mut self,
        at: Moment,
        PendingRuntime { tid, cpu, runtime_ns }: PendingRuntime,
    ) {
        if let Some(thread) = at.tasks.thread(tid) {
            let payload =
                payload::Runtime { comm: self.comm(at, tid), pid: tid as i32, runtime: runtime_ns };
            self.put(Moment { cpu, ..at }, TaskId { pid: thread.pid, tid }, payload, &[]);
        }
    }

    #[inline(always)]
    pub(super) fn put_enqueue(&mut self, at: Moment, enqueue: &Enqueue, comm: Comm) {
        let pid = enqueue.tid as i32;
        let (prio, target_cpu, task) = (enqueue.prio.into(), enqueue.cpu.into(), enqueue.current);
        match enqueue.kind {
            EnqueueKind::Waking => {
                self.waits.note_wakeup(enqueue.tid, at.time_ns);
                let context = enqueue.context as u16;
                self.put(
                    at,
                    task,
                    payload::Waking { comm, pid, prio: enqueue.prio, context, target_cpu },
                    &[],
                );
                self.put(at, task, payload::Wakeup { comm, pid, prio, target_cpu }, &[]);
            }
            EnqueueKind::NewTask => {
                self.put(at, task, payload::WakeupNew { comm, pid, prio, target_cpu }, &[]);
            }
            EnqueueKind::Migration { destination_cpu } => {
                let (orig_cpu, dest_cpu) = (target_cpu, destination_cpu.into());
                self.put(at, task, payload::Migrate { comm, pid, prio, orig_cpu, dest_cpu }, &[]);
            }
        }
        self.written.scheduler_events += 1;
    }

    pub(super) fn put_task_event(&mut self, at: Moment, task_event: &TaskEvent) {
        let TaskEvent { task, comm, .. } = *task_event;
        let pid = task.tid as i32;
        match &task_event.kind {
            TaskEventKind::Fork { parent } => {
                let (parent_comm, parent_pid) = (self.comm(at, parent.tid), parent.tid as i32);
                let payload =
                    payload::Fork { parent_comm, parent_pid, child_comm: comm, child_pid: pid };
                self.put(at, *parent, payload, &[]);
            }
            TaskEventKind::Exec(exec) => {
                let filename = Text::after::<payload::Exec>(&exec.filename);
                let payload = payload::Exec { filename, pid, old_pid: exec.former_tid as i32 };
                self.put(at, task, payload, &exec.filename);
            }
            &TaskEventKind::Exit { prio } => {
                self.put(at, task, payload::Exit { comm, pid, prio: prio.into() }, &[]);
            }
            TaskEventKind::Seen | TaskEventKind::Rename | TaskEventKind::ProgramStart => {}
        }
    }

    pub(super) fn put_change(&mut self, at: Moment, change: &Change) {
        if let Change::Exit { task, .. } = change {
            self.waits.retire(task.tid);
            self.runtimes
                .settle(task.tid)
                .into_iter()
                .for_each(|pending| self.put_runtime(at, pending));
        }
        let record = change.to_record();
        let task = match record {
            SideBand::Fork { parent, .. } => parent,
            _ => record.task(),
        };
        record.encode(
            self.writer.records(),
            &at.origin(task, id_of(0)),
            &self.catalog.events[0].attr,
        );
    }

    pub(super) fn put_gap(&mut self, at: Moment, gap: &Gap) {
        let lane = gap.lane.number();
        let id = match gap.lane {
            Lane::Scheduler => self.catalog.own_id(Tracepoint::Switch),
            Lane::Lifecycle => self.catalog.own_id(Tracepoint::Fork),
            Lane::SideBand | Lane::Shed => None,
            Lane::Samples(event) => Some(id_of(event)),
            Lane::OffCpu => self.catalog.id_named(OFF_CPU_NAME),
        };
        if gap.lane == Lane::Scheduler && gap.until_ns > at.time_ns {
            self.runtimes.lose_track(at.cpu);
        }
        if gap.lost > 0 && gap.lane != Lane::Shed {
            let origin = at.origin(TaskId::IDLE, id.unwrap_or(id_of(0)));
            encode_lost(self.writer.records(), gap.lost, &origin, &self.catalog.events[0].attr);
            self.written.lost[lane] += gap.lost;
        }
        let duration_ns = gap.until_ns.saturating_sub(at.time_ns);
        self.put(
            at,
            TaskId::IDLE,
            payload::Gap { lane: lane as u32, lost: gap.lost, duration_ns },
            &[],
        );
    }

    pub(super) fn put_fact(&mut self, at: Moment, fact: &Fact) {
        match fact {
            Fact::Task(facts) => {
                let cpus = facts.affinity.as_ref().map(ToString::to_string).unwrap_or_default();
                let affinity = Text::after::<payload::Task>(cpus.as_bytes());
                let payload = payload::Task {
                    affinity,
                    pid: facts.tid as i32,
                    policy: facts.policy.0,
                    cgroup: facts.cgroup_id,
                };
                self.put(at, TaskId::IDLE, payload, cpus.as_bytes());
            }
            Fact::Cgroup(cgroup) => {
                let Quota { quota_ns, period_ns } =
                    cgroup.quota.unwrap_or(Quota { quota_ns: 0, period_ns: 0 });
                let path = Text::after::<payload::Cgroup>(&cgroup.path);
                self.put(
                    at,
                    TaskId::IDLE,
                    payload::Cgroup { path, cgroup: cgroup.id, quota_ns, period_ns },
                    &cgroup.path,
                );
            }
            Fact::Throttle(throttle) => {
                let (Quota { quota_ns, period_ns }, start_ns, end_ns) =
                    (throttle.quota, throttle.start_ns, throttle.end_ns);
                let payload = payload::Throttle {
                    pid: throttle.tid as i32,
                    cgroup: throttle.cgroup_id,
                    quota_ns,
                    period_ns,
                    start_ns,
                    end_ns,
                };
                self.put(at, TaskId::IDLE, payload, &[]);
            }
            &Fact::Presence(Presence { tid, prio, is_waiting }) => {
                if !is_waiting {
                    self.runtimes.note_holder(tid, at.cpu);
                }
                let payload = payload::Presence {
                    pid: tid as i32,
                    prio: prio.into(),
                    is_waiting: is_waiting.into(),
                };
                self.put(at, TaskId::IDLE, payload, &[]);
            }
            &Fact::End { end_ns } => self.put(at, TaskId::IDLE, payload::End { end_ns }, &[]),
            Fact::Interrupt(irq) => {
                let payload = payload::Interrupt {
                    name: irq.name,
                    is_soft: irq.is_soft.into(),
                    duration_ns: irq.duration_ns,
                };
                self.put(at, TaskId::IDLE, payload, &[]);
                self.written.scheduler_events += 1;
            }
        }
    }

    pub(super) fn put_repair(&mut self, at: Moment, repair: &Repair) {
        let (subject, provenance) = (repair.subject as u32, repair.provenance as u32);
        let payload = payload::Repair { pid: repair.task.tid as i32, subject, provenance };
        self.put(at, TaskId::IDLE, payload, &[]);
    }
}
