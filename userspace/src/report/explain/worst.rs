//! Finds the worst delays.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Explained, Part, Query, cause_of};
use crate::event::TaskState;
use crate::report::CauseName;
use crate::report::cause_totals::CauseTotals;
use crate::sched::{Block, Interval, Kind, Observer};

pub struct Worst<'a> {
    query: &'a Query,
    /// The longest first.
    delays: Vec<Explained>,
    /// The block that each woken thread has come out of, if it was a stall.
    stalls: FxHashMap<u32, (Range<u64>, Block)>,
}

impl<'a> Worst<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self { query, delays: Vec::new(), stalls: FxHashMap::default() }
    }

    pub fn into_delays(self) -> Vec<Explained> {
        self.delays
    }

    /// Its place among the worst, if it has one.
    #[inline]
    fn rank(&self, span: &Range<u64>) -> Option<usize> {
        let rank =
            self.delays.partition_point(|other| other.duration_ns() >= span.end - span.start);
        (rank < self.query.worst && !self.query.filter.clip(span.clone()).is_empty())
            .then_some(rank)
    }

    fn insert(&mut self, rank: usize, delay: Explained) {
        let serial = delay.thread.serial;
        self.delays.insert(rank, delay);
        let mut own =
            (0..self.delays.len()).filter(|&index| self.delays[index].thread.serial == serial);
        if let Some(excess) = self.query.per_thread.and_then(|limit| own.nth(limit)) {
            self.delays.remove(excess);
        }
        self.delays.truncate(self.query.worst);
    }

    /// A thread that sleeps on a timer, or a kernel worker without work, has what it asked for. So
    /// have the recorder's own threads, between batches.
    fn is_stall(&self, interval: &Interval, block: &Block) -> bool {
        let is_recorder = interval.thread.comm.bytes().starts_with(b"perfweave")
            && !self.query.filter.names_threads();
        matches!(cause_of(block), CauseName::Waker | CauseName::Io)
            && block.state != TaskState::IDLE
            && !is_recorder
    }
}

impl Observer for Worst<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let (filter, thread) = (&self.query.filter, interval.thread);
        let delay = match &interval.kind {
            _ if !filter.admits(thread) => return,
            // A block that never ends may be a hang. Most are threads with nothing to do.
            Kind::Blocked(block) if self.query.includes_blocks && interval.cut.is_some() => {
                let span = interval.start_ns..interval.end_ns;
                let is_notable =
                    block.state == TaskState::UNINTERRUPTIBLE || !filter.tids.is_empty();
                if let Some(rank) = self.rank(&span).filter(|_| is_notable) {
                    let parts = vec![Part::of_block(block, thread, span.clone())];
                    self.insert(
                        rank,
                        Explained {
                            thread: thread.clone(),
                            span,
                            parts,
                            has_block: true,
                            cut: interval.cut,
                            idle_cpu: None,
                        },
                    );
                }
                return;
            }
            Kind::Blocked(block)
                if self.query.includes_blocks && self.is_stall(interval, block) =>
            {
                self.stalls.insert(thread.tid, (interval.start_ns..interval.end_ns, block.clone()));
                return;
            }
            Kind::Delay(delay) => delay,
            _ => return,
        };
        let stall =
            self.stalls.remove(&thread.tid).filter(|(span, _)| span.end == interval.start_ns);
        let span =
            stall.as_ref().map_or(interval.start_ns, |(span, _)| span.start)..interval.end_ns;
        let Some(rank) = self.rank(&span).filter(|_| filter.admits_cpu(delay.cpu)) else { return };

        let (mut totals, waited) = (CauseTotals::default(), interval.start_ns..interval.end_ns);
        delay.segments.iter().for_each(|segment| totals.add(segment, segment.within_ns(&waited)));
        let block = stall.as_ref().map(|(span, block)| Part::of_block(block, thread, span.clone()));
        let parts = block
            .into_iter()
            .filter(|block| block.ns > 0)
            .chain(Part::of_waits(&totals, thread, &waited))
            .collect();
        let (cut, idle_cpu) = (
            interval.cut,
            delay
                .cpus
                .idle_beside(thread, delay.segments)
                .filter(|idle| idle.idle_ns >= (span.end - span.start) / 4),
        );
        self.insert(
            rank,
            Explained {
                thread: thread.clone(),
                span,
                parts,
                has_block: stall.is_some(),
                cut,
                idle_cpu,
            },
        );
    }
}
