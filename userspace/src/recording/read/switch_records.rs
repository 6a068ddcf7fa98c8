//! Turns the SWITCH records of `perf record --switch-events` into the scheduler model's events.
//!
//! SWITCH records say whether a task was preempted, but nothing about wake-ups or priorities. In a machine-wide
//! recording they also name the other task of the switch.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::events::perf_data::attr::{Attr, field, flag};
use crate::events::perf_data::record::{NO_CPU, Origin, TaskId, kind, misc};
use crate::events::perf_data::side_band::SideBand;
use crate::events::{Body, Event, Switch, TaskState, TaskSwitch};

#[derive(Default)]
pub struct SwitchRecords {
    /// The one event whose SWITCH records are used, if several events ask for them.
    only_event: Option<u32>,
    /// Whether the file also has `sched_switch`. That says more than SWITCH records, unless only some tasks were
    /// recorded.
    has_tracepoint: bool,
    /// Whether it is known by now that only some tasks were recorded.
    is_per_task: bool,
    /// The threads that have called exit, and have yet to leave their CPU for the last time.
    exiting: FxHashSet<u32>,
    /// The last thread that called exit on each CPU. It is kept because a thread's records have no ids in its final
    /// moments.
    last_exiting: FxHashMap<u32, TaskId>,
}

/// Returns whether the event asks for SWITCH records that carry their task and time.
pub fn asks_for_switches(attr: &Attr) -> bool {
    attr.has_flag(flag::CONTEXT_SWITCH)
        && attr.has_flag(flag::SAMPLE_ID_ALL)
        && attr.carries(field::TID)
        && attr.carries(field::TIME)
}

impl SwitchRecords {
    pub fn new(attrs: &[Attr], has_tracepoint: bool) -> Self {
        let mut asking = (0..).zip(attrs).filter(|(_, attr)| asks_for_switches(attr));
        // A machine-wide recording has the CPU in every record.
        let is_per_task = asking.clone().any(|(_, attr)| !attr.carries(field::CPU));
        let only_event = asking.next().zip(asking.next()).map(|((first, _), _)| first);
        Self { only_event, has_tracepoint, is_per_task, ..Self::default() }
    }

    /// Returns whether `event` is a `sched_switch` that the SWITCH records replace. They do so when only some tasks
    /// were recorded, because `sched_switch` then lacks those tasks' switch-ins.
    pub fn replace(&self, event: &Event) -> bool {
        self.is_per_task && matches!(event.body, Body::Switch(_))
    }

    /// Returns the event that a SWITCH or EXIT record stands for, if any. Records must come in order of time.
    pub fn convert(&mut self, event: &Event, attrs: &[Attr]) -> Option<Event> {
        let (record, cpu) = (event.record()?, event.cpu);
        let (header, attr) = (record.header(), attrs.get(record.event as usize)?);
        let is_out = header.misc & misc::SWITCH_OUT != 0;
        let is_preemption = header.misc & misc::SWITCH_OUT_PREEMPT != 0;
        let state = if is_preemption { TaskState::RUNNABLE } else { TaskState::INTERRUPTIBLE };
        let body = match header.kind {
            kind::EXIT => self.on_exit(SideBand::parse(&record.bytes, attr)?.task(), cpu)?,
            _ if self.only_event.is_some_and(|only| only != record.event) => return None,
            kind::SWITCH_CPU_WIDE if self.has_tracepoint => return None,
            // The incoming task's record only repeats what the outgoing task's record said.
            kind::SWITCH_CPU_WIDE if cpu != NO_CPU && !is_out => return None,
            kind::SWITCH_CPU_WIDE if cpu != NO_CPU => {
                let prev = self.named(Origin::from_trailer(&record.bytes, attr)?.task, cpu)?;
                let next = self.named(record.body().read()?, cpu)?;
                let is_last = !is_preemption && self.exiting.remove(&prev.tid);
                let state = if is_last { TaskState::DEAD } else { state };
                Body::Switch(Switch { is_preemption, ..Switch::plain(prev, state, next.tid) })
            }
            kind::SWITCH | kind::SWITCH_CPU_WIDE => {
                self.is_per_task = true;
                let task = Origin::from_trailer(&record.bytes, attr)?.task;
                (!matches!(task.tid, 0 | TaskId::NO_ID)).then_some(())?;
                Body::TaskSwitch(TaskSwitch { task, leaves_in: is_out.then_some(state) })
            }
            _ => return None,
        };
        Some(Event { time_ns: event.time_ns, cpu, body })
    }

    /// Handles an EXIT record. Per-task events stop at the exit, so the task's last switch has no record and is made
    /// here.
    fn on_exit(&mut self, task: TaskId, cpu: u32) -> Option<Body> {
        if self.is_per_task {
            return Some(Body::TaskSwitch(TaskSwitch { task, leaves_in: Some(TaskState::DEAD) }));
        }
        if !self.has_tracepoint {
            self.exiting.insert(task.tid);
            self.last_exiting.insert(cpu, task);
        }
        None
    }

    fn named(&self, task: TaskId, cpu: u32) -> Option<TaskId> {
        if task.tid == TaskId::NO_ID { self.last_exiting.get(&cpu).copied() } else { Some(task) }
    }
}
