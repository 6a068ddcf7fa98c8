//! Sorts a nearly sorted stream by time.
//!
//! The caller pushes what it has, then names a time before which nothing more will come, and gets
//! everything up to there in order. Equal times keep the order they were pushed in. Memory is
//! that of the events still held back.
//!
//! Only keys are sorted, and the standard stable sort finds and merges the runs of each ring.

use crate::event::Event;

/// Holds events, each with an `Extra` that stays beside it.
pub struct Sorter<Extra = ()> {
    slots: Vec<Option<(Event, Extra)>>,
    free_slots: Vec<u32>,
    /// The time and the slot of each event that is held.
    keys: Vec<(u64, u32)>,
    earliest_ns: u64,
    released_ns: u64,
    late_events: u64,
}

impl<Extra> Default for Sorter<Extra> {
    fn default() -> Self {
        let (slots, free_slots, keys) = Default::default();
        Self { slots, free_slots, keys, earliest_ns: u64::MAX, released_ns: 0, late_events: 0 }
    }
}

impl Sorter {
    #[inline]
    pub fn push(&mut self, event: Event) {
        self.push_with(event, ());
    }

    pub fn release(&mut self, until_ns: u64) -> impl Iterator<Item = Event> {
        self.release_with(until_ns).map(|(event, ())| event)
    }
}

impl<Extra> Sorter<Extra> {
    /// An event older than what has been released is restamped, so that the output stays in order.
    #[inline(always)]
    pub fn push_with(&mut self, mut event: Event, extra: Extra) {
        if event.time_ns < self.released_ns {
            event.time_ns = self.released_ns;
            self.late_events += 1;
        }
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.slots.push(None);
            self.slots.len() as u32 - 1
        });
        self.earliest_ns = self.earliest_ns.min(event.time_ns);
        self.keys.push((event.time_ns, slot));
        // The slot is empty. Dropping it anyway would wait for its cache line.
        std::mem::forget(self.slots[slot as usize].replace((event, extra)));
    }

    /// The caller must take all of them.
    #[inline(always)]
    pub fn release_with(&mut self, until_ns: u64) -> impl Iterator<Item = (Event, Extra)> {
        let mut ready = 0;
        if self.earliest_ns <= until_ns {
            self.keys.sort_by_key(|&(time_ns, _)| time_ns);
            ready = self.keys.partition_point(|&(time_ns, _)| time_ns <= until_ns);
            self.earliest_ns = self.keys.get(ready).map_or(u64::MAX, |&(time_ns, _)| time_ns);
        }
        if let Some(&(time_ns, _)) = self.keys[..ready].last() {
            self.released_ns = time_ns;
        }
        self.free_slots.extend(self.keys[..ready].iter().rev().map(|&(_, slot)| slot));
        self.keys.drain(..ready).filter_map(|(_, slot)| self.slots[slot as usize].take())
    }

    /// Another stream has got this far. Returns the earliest time that an event can still be given.
    pub fn advance_to(&mut self, time_ns: u64) -> u64 {
        self.released_ns = self.released_ns.max(time_ns);
        self.released_ns
    }

    /// How many were restamped.
    pub fn late_events(&self) -> u64 {
        self.late_events
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, proptest};

    use super::*;
    use crate::event::{Body, Gap, Lane};
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn output_is_sorted_stable_and_complete(
            rounds in prop::collection::vec(prop::collection::vec(0..40_u64, 0..30), 0..20),
        ) {
            let (mut sorter, mut out, mut pushed) = (Sorter::default(), Vec::new(), Vec::new());
            for (round, offsets) in (0..).zip(&rounds) {
                for offset in offsets {
                    let (time_ns, cpu) = (round * 10 + offset, pushed.len() as u32);
                    let body = Body::Gap(Gap { lane: Lane::Scheduler, lost: 0, until_ns: 0 });
                    sorter.push(Event { time_ns, cpu, body });
                    pushed.push((time_ns, cpu));
                }
                out.extend(sorter.release(round * 10 + 15));
            }
            out.extend(sorter.release(u64::MAX));

            assert!(out.is_sorted_by_key(|event| (event.time_ns, event.cpu)));
            assert_eq!(out.len(), pushed.len());
            let restamped = out.iter().filter(|event| event.time_ns != pushed[event.cpu as usize].0);
            assert_eq!(restamped.count() as u64, sorter.late_events());
        }
    }
}
