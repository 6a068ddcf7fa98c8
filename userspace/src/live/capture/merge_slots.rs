//! Interleaves the scheduler's slots with all other events, by time. A slot is decoded only when its
//! turn comes.

use perfweave_abi::slot;

use super::batch::Batch;
use super::fact_lookup::FactLookup;
use super::slots::{decode_enqueue, decode_slot, decode_switch};
use super::sockets::is_socket_slot;
use crate::events::Event;
use crate::recording::pipeline::cpu_merge::Timed;
use crate::recording::pipeline::sorter::Sorter;
use crate::recording::pipeline::task_info::TaskInfoSource;
use crate::recording::pipeline::{LivePipeline, Sink};

#[derive(Default)]
pub struct SlotMerger {
    /// Slots older than this time are dropped, because only some of the scheduler's probes were attached then.
    start_ns: u64,
    pub others: Sorter,
    released_ns: u64,
    late_slots: u64,
}

impl SlotMerger {
    pub fn new(start_ns: u64) -> Self {
        Self { start_ns, ..Self::default() }
    }

    /// Pushes the batch's slots to `pipeline`, along with the other events up to the batch's `complete_ns`. Another
    /// event goes before a slot of the same time, since the slot may need a name or a fact from it.
    #[inline(never)]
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
        let early =
            batch.slots.iter().take_while(|(slot, _)| slot.time_ns() < self.start_ns).count();
        for &(ref slot, cpu) in &batch.slots[early..] {
            if slot.time_ns() < released_ns {
                self.late_slots += 1;
            } else {
                released_ns = slot.time_ns();
            }
            while next_other_ns <= released_ns
                && let Some(event) = others.next()
            {
                pipeline.push(event);
                next_other_ns = next_ns(others.peek());
            }
            // Switches and wake-ups are the usual kinds, so they are decoded inline and never become an `Event`.
            match slot.get(slot::KIND) {
                slot::SWITCH => pipeline.push_switch(released_ns, cpu, &decode_switch(slot)),
                slot::WAKING => {
                    pipeline.push_enqueue(released_ns, cpu, &decode_enqueue(slot, slot::WAKING))
                }
                kind if is_socket_slot(kind) => pipeline.push_socket(released_ns, cpu, slot, &[]),
                _ => pipeline.push(Event {
                    time_ns: released_ns,
                    cpu,
                    body: decode_slot(slot, facts),
                }),
            }
        }
        others.for_each(|event| pipeline.push(event));
        self.released_ns = self.others.advance_to(released_ns);
    }

    /// Returns the earliest time that an event can still be given.
    pub fn released_ns(&self) -> u64 {
        self.released_ns
    }

    /// Returns how many events came too late to keep their own time.
    pub fn late_events(&self) -> u64 {
        self.late_slots + self.others.late_events()
    }
}
