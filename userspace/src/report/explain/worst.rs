//! Finds the worst delays.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::parts::{ExplainedDelay, Part};
use crate::report::Filter;
use crate::report::cause_totals::CauseTotals;
use crate::saved::samples::SampleVisitor;
use crate::sched::{Cut, Interval, Kind, Observer, Segment};

pub struct Query {
    pub filter: Filter,
    pub worst: usize,
    /// How many of them may be one thread's.
    pub per_thread: Option<usize>,
    /// Whether a delay includes the stall before it.
    pub includes_blocks: bool,
}

/// A delay's place: the longest first, and among equals the one that was met first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank(Reverse<u64>, u64);

impl Rank {
    pub const FIRST: Self = Self(Reverse(u64::MAX), 0);
    const NONE: Self = Self(Reverse(0), u64::MAX);
}

pub struct WorstDelays<'a> {
    query: &'a Query,
    delays: BTreeMap<Rank, ExplainedDelay>,
    /// Those before it were on earlier pages. It shrinks as the page fills.
    wanted: Range<Rank>,
    count_limit: usize,
    /// For how many more delays and parts the page has room.
    room: isize,
    met: u64,
    /// By tid, the stall that each woken thread has come out of.
    stalls: FxHashMap<u32, Segment>,
}

fn size(delay: &ExplainedDelay) -> isize {
    1 + delay.parts.len() as isize
}

impl<'a> WorstDelays<'a> {
    pub fn new(query: &'a Query, first: Rank, count_limit: usize, page_size: usize) -> Self {
        let (delays, met, stalls) = Default::default();
        let (wanted, room) = (first..Rank::NONE, page_size as isize);
        Self { query, delays, wanted, count_limit, room, met, stalls }
    }

    /// With the first that was left out, if any was.
    pub fn into_page(self) -> (Vec<ExplainedDelay>, Option<Rank>) {
        let next = Some(self.wanted.end).filter(|&rank| rank != Rank::NONE);
        (self.delays.into_values().collect(), next)
    }

    /// Keeps the stall and the interval as one delay, if that is among the worst. A delay that
    /// reaches into the window is explained whole.
    #[inline]
    fn offer(&mut self, stall: Option<&Segment>, interval: &Interval) {
        let span = stall.map_or(interval.span.start, |stall| stall.span.start)..interval.span.end;
        self.met += 1;
        let rank = Rank(Reverse(span.end - span.start), self.met);
        if self.wanted.contains(&rank) && !self.query.filter.clip(span.clone()).is_empty() {
            self.insert(rank, explained(stall, interval, span, &self.query.filter));
        }
    }

    /// The stall is known, though the wait after it is not.
    #[cold]
    fn offer_alone(&mut self, stall: &Segment, next: &Interval) {
        let (span, cut) = (stall.span.end..stall.span.end, Some(Cut::BrokenChain));
        let (thread, kind) = (next.thread, Kind::Unknown);
        self.offer(Some(stall), &Interval { thread, span, kind, segments: &[], cut });
    }

    fn insert(&mut self, rank: Rank, delay: ExplainedDelay) {
        let serial = delay.thread.serial;
        self.room -= size(&delay);
        self.delays.insert(rank, delay);
        let mut own = self.delays.iter().filter(|(_, other)| other.thread.serial == serial);
        if let Some((&excess, _)) = self.query.per_thread.and_then(|limit| own.nth(limit)) {
            self.room += self.delays.remove(&excess).as_ref().map_or(0, size);
        }
        while (self.delays.len() > self.count_limit || (self.room < 0 && self.delays.len() > 1))
            && let Some((rank, last)) = self.delays.pop_last()
        {
            (self.wanted.end, self.room) = (rank, self.room + size(&last));
        }
    }
}

fn explained(
    stall: Option<&Segment>,
    interval: &Interval,
    span: Range<u64>,
    filter: &Filter,
) -> ExplainedDelay {
    let (thread, mut totals) = (interval.thread, CauseTotals::by_cpu());
    interval.segments.iter().for_each(|segment| totals.add(segment, segment.within_ns(&span)));
    let block = stall.map(|stall| Part::of_segment(stall, thread, stall.span.clone()));
    let waits = Part::of_totals(&totals, thread, &interval.span);
    let mut parts: Vec<_> = block.into_iter().filter(|block| block.ns > 0).chain(waits).collect();
    parts.shrink_to_fit();
    let wait = filter.clip(interval.wait().unwrap_or_default());
    ExplainedDelay {
        thread: thread.clone(),
        has_block: stall.is_some() || matches!(interval.kind, Kind::Block(_)),
        cut: interval.cut,
        idle_cpu: interval.idle_cpu().filter(|idle| idle.idle_ns >= (span.end - span.start) / 4),
        wait_ns: wait.end - wait.start,
        is_beyond_window: filter.clip(span.clone()) != span,
        span,
        parts,
    }
}

impl SampleVisitor for WorstDelays<'_> {}

impl Observer for WorstDelays<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let (Query { filter, includes_blocks, .. }, thread) = (self.query, interval.thread);
        if *includes_blocks
            && !matches!(interval.kind, Kind::Delay(_))
            && let Some(stall) = self.stalls.remove(&thread.tid)
            && stall.span.end == interval.span.start
            && filter.cpus.is_none()
        {
            self.offer_alone(&stall, interval);
        }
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
