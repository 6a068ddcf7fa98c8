//! All the lanes of a live session, by time. Scheduler events stay slots until their turn.

use perfweave_abi::slot::{self, Slot};

use super::batch::Batch;
use super::facts::FactDecoder;
use super::slots::decode_slot;
use crate::event::{Body, Event};
use crate::weave::Sink;
use crate::weave::mend::{Mender, Witness};
use crate::weave::merge::{Merge, Timed};
use crate::weave::order::Order;

impl Timed for Slot {
    #[inline(always)]
    fn time_ns(&self) -> u64 {
        self.get(slot::TIME_NS)
    }
}

#[derive(Default)]
pub struct Timeline {
    slots: Merge<Slot>,
    pub others: Order,
    released_ns: u64,
    late_slots: u64,
}

impl Timeline {
    /// Leaves out those from before `start_ns`.
    pub fn add_slots(&mut self, batch: &Batch, start_ns: u64) {
        let mut slots = &batch.slots[..];
        for &(cpu, count) in &batch.slot_runs {
            let (run, rest) = slots.split_at(count);
            let early = run.iter().take_while(|slot| slot.time_ns() < start_ns).count();
            self.slots.extend(cpu, &run[early..]);
            slots = rest;
        }
    }

    /// Other events win a tie with a slot, which may need what they tell.
    #[inline(always)]
    pub fn release(
        &mut self,
        until_ns: u64,
        facts: &mut FactDecoder,
        mender: &mut Mender<impl Witness, impl Sink>,
    ) {
        let (mut others, mut released_ns) =
            (self.others.release(until_ns).peekable(), self.released_ns);
        let next_ns = |next: Option<&Event>| next.map_or(u64::MAX, |event| event.time_ns);
        let mut next_other_ns = next_ns(others.peek());
        self.slots.release(until_ns, |cpu, slot| {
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
        });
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
