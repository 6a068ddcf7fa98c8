//! The [`Sink`] trait, which receives the events that come out of a pipeline.

use super::task_table::TaskTable;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Body, Enqueue, Event, Mapping, RepairSubject, Switch};
use crate::programs::unwind::Outcome;

/// A switch or an enqueue by reference, which saves building an [`Event`] for each.
#[derive(Clone, Copy)]
pub struct SchedEvent<'a> {
    pub time_ns: u64,
    pub cpu: u32,
    pub kind: SchedEventKind<'a>,
}

/// The event of a [`SchedEvent`], with the names that a sink would otherwise look up: those of a switch's outgoing and
/// incoming tasks, or that of the enqueued task.
#[derive(Clone, Copy)]
pub enum SchedEventKind<'a> {
    Switch(&'a Switch, [Comm; 2]),
    Enqueue(&'a Enqueue, Comm),
}

impl SchedEvent<'_> {
    #[inline(always)]
    pub fn to_event(self) -> Event {
        let body = match self.kind {
            SchedEventKind::Switch(switch, _) => Body::Switch(*switch),
            SchedEventKind::Enqueue(enqueue, _) => Body::Enqueue(*enqueue),
        };
        Event { time_ns: self.time_ns, cpu: self.cpu, body }
    }
}

/// How much a sink wants to know of a block that goes on. Finding out means reading the blocked thread's memory.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Curiosity {
    None,
    /// The sink wants the holder of a lock, and the stack if that shows a known lock.
    Locks,
    Everything,
}

/// The receiver of a pipeline's output. Events come in order of time, and every sample comes after the records that
/// describe it.
pub trait Sink {
    /// Takes the next event. `tasks` is the task table as of that event.
    fn accept(&mut self, event: Event, tasks: &TaskTable);

    /// Takes a switch or an enqueue. A sink can make this quicker than [`Self::accept`], which matters because these
    /// events come by the million.
    #[inline(always)]
    fn accept_sched(&mut self, event: SchedEvent, tasks: &TaskTable) {
        self.accept(event.to_event(), tasks);
    }

    /// Takes an event that was decoded from a saved file's record. If the record itself is wanted, it comes separately.
    #[inline(always)]
    fn accept_decoded(&mut self, _event: &Event) {}

    /// Notes that the next sample, which belongs to the process `pid`, has an address in `mapping`.
    fn note_hit(&mut self, _pid: u32, _mapping: &Mapping) {}

    /// Notes that the next sample lacks its name or its mapping, and that no source could supply it.
    fn note_unresolved(&mut self, _task: TaskId, _subject: RepairSubject, _tasks: &TaskTable) {}

    /// Notes the outcome of unwinding the next sample's stack.
    fn note_unwound(&mut self, _outcome: Outcome) {}

    /// Returns how much the sink wants to know of the thread's present block.
    fn curiosity(&self, _tid: u32) -> Curiosity {
        Curiosity::Everything
    }

    /// Warns that events as old as `time_ns` may still come. `None` means that no late event is expected any more.
    fn expect_late_events(&mut self, _time_ns: Option<u64>) {}

    /// Returns whether the sink has failed, so that further events would be of no use.
    fn has_failed(&self) -> bool {
        false
    }
}

/// Discards the stream.
impl Sink for () {
    fn accept(&mut self, _: Event, _: &TaskTable) {}
}

#[cfg(test)]
impl Sink for Vec<Event> {
    fn accept(&mut self, event: Event, _: &TaskTable) {
        self.push(event);
    }
}
