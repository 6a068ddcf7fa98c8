//! Turns lanes of events into one stream that is in order and whole.
//!
//! Every stage is a plain synchronous type, fed the same way by a live recording and by a file.

pub mod address_space;
pub mod deferred;
pub mod ledger;
pub mod mend;
pub mod merge;
pub mod order;
pub mod tasks;

use crate::event::{Body, Event, Mapping, Placement, RepairSubject, Switch};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use tasks::TaskTable;

/// Takes the woven stream.
pub trait Sink {
    /// `tasks` is the table as of this event.
    fn accept(&mut self, event: Event, tasks: &TaskTable);

    /// Switches and placements come by the million, so a sink may take them without an event, and
    /// with the names that it would look up: those of the two tasks, and that of the one that is placed.
    #[inline(always)]
    fn accept_switch(
        &mut self,
        time_ns: u64,
        cpu: u32,
        switch: &Switch,
        _: [Comm; 2],
        tasks: &TaskTable,
    ) {
        self.accept(Event { time_ns, cpu, body: Body::Switch(*switch) }, tasks);
    }

    #[inline(always)]
    fn accept_placement(
        &mut self,
        time_ns: u64,
        cpu: u32,
        placement: &Placement,
        _: Comm,
        tasks: &TaskTable,
    ) {
        self.accept(Event { time_ns, cpu, body: Body::Placement(*placement) }, tasks);
    }

    /// The next sample has an address in `mapping`.
    fn note_hit(&mut self, _mapping: &Mapping) {}

    /// The next sample lacks this, and nothing could be done.
    fn note_unresolved(&mut self, _task: TaskId, _subject: RepairSubject, _tasks: &TaskTable) {}

    /// Events as old as `time_ns` may still come, or with `None`, no longer.
    fn expect_stragglers(&mut self, _time_ns: Option<u64>) {}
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
