//! All the lanes of a live session, by time. Scheduler events stay slots until their turn.

use super::batch::Batch;
use super::fact_decoder::FactDecoder;
use super::slots::decode_slot;
use crate::event::{Body, Event};
use crate::pipeline::Sink;
use crate::pipeline::cpu_merge::Timed;
use crate::pipeline::sorter::Order;
use crate::pipeline::synthesize::{Mender, Witness};

#[derive(Default)]
pub struct Timeline {
    /// Before this, only some of the scheduler's probes were attached.
    start_ns: u64,
    pub others: Order,
    released_ns: u64,
    late_slots: u64,
}

impl Timeline {
    pub fn new(start_ns: u64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    /// Passes on the batch's slots and the other events that are as old. Those win a tie, since
    /// a slot may need what they tell.
    #[inline(always)]
    pub fn release(
        &mut self,
        batch: &Batch,
        facts: &mut FactDecoder,
        mender: &mut Mender<impl Witness, impl Sink>,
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
                mender.push(event);
                next_other_ns = next_ns(others.peek());
            }
            match decode_slot(&slot, facts) {
                Body::Switch(switch) => mender.push_switch(released_ns, cpu, &switch),
                Body::Placement(placement) => mender.push_placement(released_ns, cpu, &placement),
                body => mender.push(Event { time_ns: released_ns, cpu, body }),
            }
        }
        others.for_each(|event| mender.push(event));
        self.released_ns = self.others.advance_to(released_ns);
    }

    /// The earliest time that an event can still be given.
    pub fn released_ns(&self) -> u64 {
        self.released_ns
    }

    /// Events that came too late to keep their time.
    pub fn stragglers(&self) -> u64 {
        self.late_slots + self.others.stragglers()
    }
}
