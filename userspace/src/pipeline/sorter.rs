//! Merges lanes by time.
//!
//! The caller pushes what it has, then names a time before which nothing more will come, and gets
//! everything up to there in order. Equal times keep the order they were pushed in. Memory is
//! that of the events still held back.
//!
//! Each lane arrives nearly sorted, and the standard stable sort finds and merges such runs.

use crate::event::Event;

#[derive(Default)]
pub struct Sorter {
    held: Vec<Event>,
    earliest_ns: Option<u64>,
    released_ns: u64,
    late_events: u64,
}

impl Sorter {
    /// An event older than what has been released is restamped, so that the output stays in order.
    #[inline]
    pub fn push(&mut self, mut event: Event) {
        if event.time_ns < self.released_ns {
            event.time_ns = self.released_ns;
            self.late_events += 1;
        }
        self.earliest_ns = Some(self.earliest_ns.map_or(event.time_ns, |ns| ns.min(event.time_ns)));
        self.held.push(event);
    }

    pub fn release(&mut self, until_ns: u64) -> impl Iterator<Item = Event> {
        let mut ready = 0;
        if self.earliest_ns.is_some_and(|earliest_ns| earliest_ns <= until_ns) {
            self.held.sort_by_key(|event| event.time_ns);
            ready = self.held.partition_point(|event| event.time_ns <= until_ns);
            self.earliest_ns = self.held.get(ready).map(|event| event.time_ns);
        }
        if let Some(last) = ready.checked_sub(1) {
            self.released_ns = self.held[last].time_ns;
        }
        self.held.drain(..ready)
    }

    /// Another stream has got this far. Returns the earliest time that an event can still be given.
    pub fn advance_to(&mut self, time_ns: u64) -> u64 {
        self.released_ns = self.released_ns.max(time_ns);
        self.released_ns
    }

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
