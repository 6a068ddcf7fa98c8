//! Turns lanes of events into one stream that is in order and whole.
//!
//! Every stage is a plain synchronous type, fed the same way by a live recording and by a file.

pub mod address_space;
pub mod cpu_merge;
pub mod deferred_callchains;
pub mod sorter;
pub mod stream_state;
pub mod synthesize;
pub mod task_table;

use crate::event::{Body, Enqueue, Event, Mapping, RepairSubject, Switch};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use task_table::TaskTable;

/// A switch or a enqueue that has not been made into an [`Event`].
#[derive(Clone, Copy)]
pub struct SchedEvent<'a> {
    pub time_ns: u64,
    pub cpu: u32,
    pub kind: SchedEventKind<'a>,
}

/// With the names that a sink would look up: those of the two tasks, or of the one that is placed.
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

/// Takes the woven stream.
pub trait Sink {
    /// `tasks` is the table as of this event.
    fn accept(&mut self, event: Event, tasks: &TaskTable);

    /// A quicker way in, for the events that come by the million.
    #[inline(always)]
    fn accept_sched(&mut self, step: SchedEvent, tasks: &TaskTable) {
        self.accept(step.to_event(), tasks);
    }

    /// The next sample has an address in `mapping`.
    fn note_hit(&mut self, _mapping: &Mapping) {}

    /// The next sample lacks this, and nothing could be done.
    fn note_unresolved(&mut self, _task: TaskId, _subject: RepairSubject, _tasks: &TaskTable) {}

    /// Events as old as `time_ns` may still come, or with `None`, no longer.
    fn expect_late_events(&mut self, _time_ns: Option<u64>) {}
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
