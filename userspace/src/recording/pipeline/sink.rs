//! The end of the pipeline.

use super::task_table::TaskTable;
use crate::code::unwind::Outcome;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Body, Enqueue, Event, Mapping, RepairSubject, Switch};

/// A switch or an enqueue by reference, which saves building an [`Event`] for each.
#[derive(Clone, Copy)]
pub struct SchedEvent<'a> {
    pub time_ns: u64,
    pub cpu: u32,
    pub kind: SchedEventKind<'a>,
}

/// With the names that a sink would look up: those of the two tasks, or of the one that is enqueued.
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

/// Takes the stream in order of time, with every sample after the records that describe it.
pub trait Sink {
    /// `tasks` is the table as of this event.
    fn accept(&mut self, event: Event, tasks: &TaskTable);

    /// A quicker way in, for the events that come by the million.
    #[inline(always)]
    fn accept_sched(&mut self, event: SchedEvent, tasks: &TaskTable) {
        self.accept(event.to_event(), tasks);
    }

    /// An event that was decoded from a saved file's record. The record itself comes too, if it is wanted.
    #[inline(always)]
    fn accept_decoded(&mut self, _event: &Event) {}

    /// The next sample, which is of that process, has an address in `mapping`.
    fn note_hit(&mut self, _pid: u32, _mapping: &Mapping) {}

    /// The next sample lacks its name or mapping, and no source had it.
    fn note_unresolved(&mut self, _task: TaskId, _subject: RepairSubject, _tasks: &TaskTable) {}

    /// The next sample's stack has been unwound.
    fn note_unwound(&mut self, _outcome: Outcome) {}

    /// Events as old as `time_ns` may still come, or with `None`, no longer.
    fn expect_late_events(&mut self, _time_ns: Option<u64>) {}

    /// Whether further events would be of no use.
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
