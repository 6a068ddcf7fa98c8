//! Sums all of one thread's segments in a span of time, whatever their state.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::parts::Part;
use crate::report::cause_totals::CauseTotals;
use crate::sched::{CauseName, Segment, State, Thread};

/// The longest blocks are listed, so that their wakers can be followed. The others are summed by cause.
const BLOCKS_LISTED: usize = 3;

pub struct Breakdown {
    thread: Arc<Thread>,
    span: Range<u64>,
    runs_and_waits: CauseTotals,
    /// The longest first.
    blocks: Vec<Part>,
    other_blocks_ns: BTreeMap<CauseName, u64>,
}

impl Breakdown {
    pub fn new(thread: Arc<Thread>, span: Range<u64>) -> Self {
        let (blocks, other_blocks_ns) = Default::default();
        Self { thread, span, runs_and_waits: CauseTotals::by_cpu(), blocks, other_blocks_ns }
    }

    #[inline]
    pub fn add(&mut self, segment: &Segment) {
        let span = segment.span.start.max(self.span.start)..segment.span.end.min(self.span.end);
        match segment.state {
            _ if span.is_empty() => {}
            State::Unknown => {}
            State::Blocked => {
                let block = Part::of_segment(segment, &self.thread, span);
                self.blocks
                    .insert(self.blocks.partition_point(|other| other.ns >= block.ns), block);
                for shortest in self.blocks.drain(BLOCKS_LISTED.min(self.blocks.len())..) {
                    *self.other_blocks_ns.entry(shortest.cause).or_default() += shortest.ns;
                }
            }
            _ => self.runs_and_waits.add(segment, span.end - span.start),
        }
    }

    /// The largest first. They add up to the span: one part has the thread's unknown segments, and
    /// the time before it was first met.
    pub fn into_parts(self) -> Vec<Part> {
        let sum = |(cause, ns)| Part::without_segment(cause, ns, &self.thread, self.span.clone());
        let mut parts = Part::of_totals(&self.runs_and_waits, &self.thread, &self.span);
        parts.extend(self.blocks.into_iter().chain(self.other_blocks_ns.into_iter().map(sum)));
        let known_ns: u64 = parts.iter().map(|part| part.ns).sum();
        parts.push(sum((
            CauseName::Unknown,
            (self.span.end - self.span.start).saturating_sub(known_ns),
        )));
        parts.retain(|part| part.ns > 0);
        parts.sort_by_key(|part| (std::cmp::Reverse(part.ns), part.cause));
        parts
    }
}
