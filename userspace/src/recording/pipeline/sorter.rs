//! Sorts a nearly sorted stream by time.
//!
//! The caller pushes the events that it has, then names a time before which no more will come, and gets every event up
//! to that time in order. Events with equal times keep the order in which they were pushed. The sorter needs memory
//! only for the events that it still holds back.
//!
//! Only keys are sorted, and the standard stable sort finds and merges the runs that came from each ring. The events
//! stay in the order in which they came, so that the processor can prefetch along each run.

use std::collections::VecDeque;

use crate::events::Event;

/// A queue that releases events in order of time. Each event can carry an `Extra` value along with it.
pub struct Sorter<Extra = ()> {
    slots: VecDeque<Option<(Event, Extra)>>,
    /// The number of the slot at the front of `slots`. A slot keeps its number when earlier slots are freed.
    first_slot: usize,
    /// The time and the slot of each event that is held.
    keys: Vec<(u64, usize)>,
    earliest_ns: u64,
    released_ns: u64,
    late_events: u64,
}

impl<Extra> Default for Sorter<Extra> {
    fn default() -> Self {
        let (slots, first_slot, keys) = Default::default();
        Self { slots, first_slot, keys, earliest_ns: u64::MAX, released_ns: 0, late_events: 0 }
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
    /// Adds an event. If it is older than the last event released, it gets that event's time, so that the output stays
    /// in order.
    #[inline(always)]
    pub fn push_with(&mut self, mut event: Event, extra: Extra) {
        if event.time_ns < self.released_ns {
            event.time_ns = self.released_ns;
            self.late_events += 1;
        }
        self.earliest_ns = self.earliest_ns.min(event.time_ns);
        if self.slots.len() == self.slots.capacity() {
            self.make_room();
        }
        self.keys.push((event.time_ns, self.first_slot + self.slots.len()));
        self.slots.push_back(Some((event, extra)));
    }

    /// Frees the emptied slots at the front. An event that is held for long would keep the emptied slots behind it, so
    /// if most slots are empty, the held events move to a new queue.
    #[cold]
    fn make_room(&mut self) {
        let oldest = self.keys.iter().map(|&(_, slot)| slot).min();
        let emptied = oldest.map_or(self.slots.len(), |slot| slot - self.first_slot);
        self.slots.drain(..emptied);
        self.first_slot += emptied;
        if self.slots.len() > 2 * self.keys.len() {
            let mut held = VecDeque::with_capacity(self.slots.capacity());
            for (_, slot) in &mut self.keys {
                held.push_back(self.slots[*slot - self.first_slot].take());
                *slot = self.first_slot + held.len() - 1;
            }
            self.slots = held;
        }
        // Without some spare room, a nearly full queue would call this function for every event.
        self.slots.reserve_exact(self.slots.len() / 4 + 1);
    }

    /// Removes and returns the events up to `until_ns` in order of time. The caller must consume the whole iterator.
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
        self.keys.drain(..ready).filter_map(|(_, slot)| self.slots[slot - self.first_slot].take())
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    /// Returns the earliest time that an event can still be given.
    pub fn released_ns(&self) -> u64 {
        self.released_ns
    }

    /// Notes that another stream has been released up to `time_ns`. Returns the earliest time that an event pushed from
    /// now on can have.
    pub fn advance_to(&mut self, time_ns: u64) -> u64 {
        self.released_ns = self.released_ns.max(time_ns);
        self.released_ns
    }

    /// Frees the spare capacity that a burst of events has left.
    pub fn shrink(&mut self) {
        self.make_room();
        self.slots.shrink_to_fit();
        self.keys.shrink_to_fit();
    }

    /// Returns how many events came too late to be sorted, and so were given a later time.
    pub fn late_events(&self) -> u64 {
        self.late_events
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, proptest};

    use super::*;
    use crate::events::{Body, Gap, Lane};
    use crate::testing::seeded;

    #[test]
    fn an_event_that_is_held_for_long_keeps_no_other_slots() {
        let body = Body::Gap(Gap { lane: Lane::Scheduler, lost: 0, until_ns: 0 });
        let (mut sorter, at) =
            (Sorter::default(), |time_ns| Event { time_ns, cpu: 0, body: body.clone() });
        sorter.push(at(u64::MAX));
        for time_ns in 0..10_000 {
            sorter.push(at(time_ns));
            assert!(sorter.release(time_ns).map(|event| event.time_ns).eq([time_ns]));
        }
        assert!(sorter.slots.capacity() < 16);
        assert!(sorter.release(u64::MAX).map(|event| event.time_ns).eq([u64::MAX]));
    }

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
