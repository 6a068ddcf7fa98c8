//! Finds the worst delays.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::parts::{ExplainedDelay, Part};
use crate::report::Filter;
use crate::report::cause_totals::CauseTotals;
use crate::saved::samples::SampleVisitor;
use crate::sched::{Interval, Kind, Observer, Segment};

pub struct Query {
    pub filter: Filter,
    pub worst: usize,
    /// How many of them may be one thread's.
    pub per_thread: Option<usize>,
    /// Whether a delay includes the stall before it.
    pub includes_blocks: bool,
}

pub struct WorstDelays<'a> {
    query: &'a Query,
    /// The longest first.
    delays: Vec<ExplainedDelay>,
    /// By tid, the stall that each woken thread has come out of.
    stalls: FxHashMap<u32, Segment>,
}

impl<'a> WorstDelays<'a> {
    pub fn new(query: &'a Query) -> Self {
        Self { query, delays: Vec::new(), stalls: FxHashMap::default() }
    }

    pub fn into_delays(self) -> Vec<ExplainedDelay> {
        self.delays
    }

    /// Keeps the stall and the interval as one delay, if that is among the worst. A delay that
    /// reaches into the window is explained whole.
    #[inline]
    fn offer(&mut self, stall: Option<&Segment>, interval: &Interval) {
        let span = stall.map_or(interval.span.start, |stall| stall.span.start)..interval.span.end;
        let rank =
            self.delays.partition_point(|other| other.duration_ns() >= span.end - span.start);
        if rank < self.query.worst && !self.query.filter.clip(span.clone()).is_empty() {
            self.insert(rank, explained(stall, interval, span));
        }
    }

    fn insert(&mut self, rank: usize, delay: ExplainedDelay) {
        let serial = delay.thread.serial;
        self.delays.insert(rank, delay);
        let mut own =
            (0..self.delays.len()).filter(|&index| self.delays[index].thread.serial == serial);
        if let Some(excess) = self.query.per_thread.and_then(|limit| own.nth(limit)) {
            self.delays.remove(excess);
        }
        self.delays.truncate(self.query.worst);
    }
}

fn explained(stall: Option<&Segment>, interval: &Interval, span: Range<u64>) -> ExplainedDelay {
    let (thread, mut totals) = (interval.thread, CauseTotals::default());
    interval.segments.iter().for_each(|segment| totals.add(segment, segment.within_ns(&span)));
    let block = stall.map(|stall| Part::of_segment(stall, thread, stall.span.clone()));
    let waits = Part::of_totals(&totals, thread, &interval.span);
    let parts: Vec<_> = block.into_iter().filter(|block| block.ns > 0).chain(waits).collect();
    ExplainedDelay {
        thread: thread.clone(),
        has_block: stall.is_some() || matches!(interval.kind, Kind::Block(_)),
        cut: interval.cut,
        idle_cpu: interval.idle_cpu().filter(|idle| idle.idle_ns >= (span.end - span.start) / 4),
        span,
        parts,
    }
}

impl SampleVisitor for WorstDelays<'_> {}

impl Observer for WorstDelays<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let (Query { filter, includes_blocks, .. }, thread) = (self.query, interval.thread);
        match &interval.kind {
            _ if !filter.admits(thread) => {}
            Kind::Delay(delay) => {
                let stall = self.stalls.remove(&thread.tid);
                if filter.admits_cpu(delay.cpu) {
                    self.offer(
                        stall.as_ref().filter(|stall| stall.span.end == interval.span.start),
                        interval,
                    );
                }
            }
            _ if !includes_blocks => {}
            // A block that never ends may be a hang, but most are threads with nothing to do.
            Kind::Block(block) if interval.cut.is_some() => {
                let may_be_hang = block.is_uninterruptible || !filter.tids.is_empty();
                may_be_hang.then(|| self.offer(None, interval));
            }
            // The recorder's own threads block between batches, and count only if they are named.
            Kind::Block(block)
                if block.is_stall
                    && (filter.has_thread_filter()
                        || !thread.comm.bytes().starts_with(b"perfweave")) =>
            {
                self.stalls
                    .extend(interval.segments.first().map(|stall| (thread.tid, stall.clone())));
            }
            _ => {}
        }
    }
}
