//! Interleaves the scheduler's slots with all other events, by time. A slot is decoded only when its
//! turn comes.

use super::batch::Batch;
use super::fact_lookup::FactLookup;
use super::slots::decode_slot;
use crate::event::{Body, Event};
use crate::pipeline::cpu_merge::Timed;
use crate::pipeline::sorter::Sorter;
use crate::pipeline::task_info::TaskInfoSource;
use crate::pipeline::{LivePipeline, Sink};

#[derive(Default)]
pub struct SlotMerger {
    /// Before this, only some of the scheduler's probes were attached.
    start_ns: u64,
    pub others: Sorter,
    released_ns: u64,
    late_slots: u64,
}

impl SlotMerger {
    pub fn new(start_ns: u64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    /// Passes on the batch's slots and the other events that are as old. Those win a tie, since
    /// a slot may need a name or a fact from them.
    #[inline(always)]
    pub fn release(
        &mut self,
        batch: &Batch,
        facts: &mut FactLookup,
        pipeline: &mut LivePipeline<impl TaskInfoSource, impl Sink>,
    ) {
        let (mut others, mut released_ns) =
            (self.others.release(batch.complete_ns).peekable(), self.released_ns);
        let next_ns = |next: Option<&Event>| next.map_or(u64::MAX, |event| event.time_ns);
        let mut next_other_ns = next_ns(others.peek());
        for &(slot, cpu) in
            batch.slots.iter().skip_while(|(slot, _)| slot.time_ns() < self.start_ns)
        {
            self.late_slots += u64::from(slot.time_ns() < released_ns);
            released_ns = released_ns.max(slot.time_ns());
            while next_other_ns <= released_ns
                && let Some(event) = others.next()
            {
                pipeline.push(event);
                next_other_ns = next_ns(others.peek());
            }
            match decode_slot(&slot, facts) {
                Body::Switch(switch) => pipeline.push_switch(released_ns, cpu, &switch),
                Body::Enqueue(enqueue) => pipeline.push_enqueue(released_ns, cpu, &enqueue),
                body => pipeline.push(Event { time_ns: released_ns, cpu, body }),
            }
        }
        others.for_each(|event| pipeline.push(event));
        self.released_ns = self.others.advance_to(released_ns);
    }

    /// The earliest time that an event can still be given.
    pub fn released_ns(&self) -> u64 {
        self.released_ns
    }

    /// Events that came too late to keep their time.
    pub fn late_events(&self) -> u64 {
        self.late_slots + self.others.late_events()
    }
}
