//! Turns the names in switches and wake-ups into [`TaskName`] events, where they are new.
//!
//! Nearly every such name repeats the thread's last one. Giving only the new names keeps events small, and saves two
//! lookups for each switch.

use super::decode::PayloadNames;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::record::kind;
use crate::events::perf_data::side_band::{Comm, SideBand};
use crate::events::{Body, Event, TaskName};

const CACHED_NAMES: usize = 1 << 10;

pub struct NewNames {
    /// A cache of the last name that was given for each thread, indexed by the low bits of [`TaskName::key`].
    given: Box<[Option<(u32, Comm)>; CACHED_NAMES]>,
    has_foreign_ids: bool,
}

impl NewNames {
    pub fn new() -> Self {
        Self { given: Box::new([None; _]), has_foreign_ids: false }
    }

    /// Adds to `out` the names that must come before the event.
    #[inline(always)]
    pub fn before(
        &mut self,
        event: &Event,
        names: &PayloadNames,
        attrs: &[Attr],
        out: &mut impl Extend<Event>,
    ) {
        match &event.body {
            Body::Switch(switch) => {
                if names.has_foreign_ids && !self.has_foreign_ids {
                    *self = Self { has_foreign_ids: true, ..Self::new() };
                }
                self.give(switch.prev.tid, names.comms[0], event, out);
                self.give(switch.next_tid, names.comms[1], event, out);
                if switch.prev_state.is_dead() {
                    self.forget(switch.prev.tid);
                }
            }
            Body::Enqueue(enqueue) if enqueue.tid != 0 => {
                self.give(enqueue.tid, names.comms[1], event, out)
            }
            // After one of these records the thread may have another name, or its tid may belong to another thread.
            Body::Record(record)
                if matches!(record.kind(), kind::COMM | kind::FORK | kind::EXIT) =>
            {
                let found = attrs
                    .get(record.event as usize)
                    .and_then(|attr| SideBand::parse(&record.bytes, attr));
                found.inspect(|found| self.forget(found.task().tid));
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn give(
        &mut self,
        tid: u32,
        comm: Comm,
        &Event { time_ns, cpu, .. }: &Event,
        out: &mut impl Extend<Event>,
    ) {
        let key = TaskName::key(tid, cpu);
        let given = &mut self.given[key as usize % CACHED_NAMES];
        if *given != Some((key, comm)) {
            *given = Some((key, comm));
            let name = TaskName { tid, comm, has_foreign_ids: self.has_foreign_ids };
            out.extend([Event { time_ns, cpu, body: Body::TaskName(name) }]);
        }
    }

    fn forget(&mut self, tid: u32) {
        self.given[tid as usize % CACHED_NAMES] = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::Change;
    use crate::events::perf_data::record::{Origin, TaskId};
    use crate::testing::{chain_attr, record_event, waking};

    #[test]
    fn a_name_is_given_once_and_again_for_the_next_task_with_its_tid() {
        let mut changes = NewNames::new();
        let mut given = |event: Event, name: &str| {
            let names =
                PayloadNames { comms: [Comm::new(name.as_bytes()); 2], has_foreign_ids: false };
            let mut out = Vec::new();
            changes.before(&event, &names, &[chain_attr()], &mut out);
            out.len()
        };
        assert_eq!(["a", "a", "b", "b"].map(|name| given(waking(0, 7), name)), [1, 0, 1, 0]);
        let (task, mut exit) = (TaskId::main_thread(7), Vec::new());
        Change::Exit { task, parent: TaskId::IDLE }.to_record().encode(
            &mut exit,
            &Origin::NONE,
            &chain_attr(),
        );
        assert_eq!([given(record_event(0, exit), ""), given(waking(0, 7), "b")], [0, 1]);
    }
}
