//! Finds the worst delays.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::parts::{ExplainedDelay, Part, SpanList, Subject};
use crate::analysis::Filter;
use crate::analysis::cause_totals::CauseTotals;
use crate::recording::read::Coverage;
use crate::timeline::{Block, Cut, Interval, Kind, Observer, Segment, Verdict};

/// When idle blocks are listed after stalls, they still come before stalls shorter than `LEAST_STALL_NS` and waits for
/// a CPU shorter than `LEAST_WAIT_NS`. Most threads have a few such short delays, and users seldom ask about them.
const LEAST_STALL_NS: u64 = 1_000_000;
const LEAST_WAIT_NS: u64 = 10_000_000;

pub struct Query {
    pub filter: Filter,
    pub worst: usize,
    /// How many of the worst delays may belong to one thread.
    pub per_thread: Option<usize>,
    pub blocks: Blocks,
}

/// The choice of which blocks count as part of the delay that follows them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Blocks {
    None,
    /// Stalls count. If the filter names threads or the recording has no sockets, other waits for events count too, and are
    /// ranked after the stalls.
    Stalls,
    StallsAndIdle,
    /// There is only one delay, which is all of a thread's time in the filter's window.
    WholeSpan,
}

/// A delay's place in the ranking, where a lower rank is a worse delay. The flag is set for a delay that is put back,
/// as idle blocks and short delays may be, and such delays come last. After that the longest delay comes first, and
/// among equals the one that was met first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank(bool, Reverse<u64>, u64);

pub struct WorstDelays<'a> {
    query: &'a Query,
    tells_idle_apart: bool,
    puts_idle_back: bool,
    /// What a wait for an event is if it is no stall.
    other_subject: Subject,
    /// The longest wait that may be a stall, which is listed even if stalls take every other place.
    longest_undecided: Option<(Rank, ExplainedDelay)>,
    delays: BTreeMap<Rank, ExplainedDelay>,
    /// The lowest rank that has been dropped for lack of room. No delay that ranks after it can be among the worst.
    dropped: Option<Rank>,
    met: u64,
    /// The block that each woken thread has just come out of, keyed by tid.
    blocks: FxHashMap<u32, (Segment, Block)>,
    /// Each thread's stall that has just timed out, keyed by tid. If the thread begins the wait again, a longer delay
    /// replaces the stall.
    timed_out: BTreeMap<u32, (Rank, ExplainedDelay)>,
    blocked_ns: u64,
    stalled_ns: u64,
}

impl<'a> WorstDelays<'a> {
    pub fn new(query: &'a Query, coverage: Coverage) -> Self {
        let (delays, dropped, met, blocks, timed_out, blocked_ns, stalled_ns) = Default::default();
        let tells_idle_apart = coverage.has_block_kinds && query.blocks == Blocks::Stalls;
        let puts_idle_back =
            tells_idle_apart && (query.filter.has_thread_filter() || !coverage.has_sockets);
        Self {
            query,
            tells_idle_apart,
            puts_idle_back,
            other_subject: if coverage.has_sockets { Subject::Idle } else { Subject::Undecided },
            longest_undecided: None,
            delays,
            dropped,
            met,
            blocks,
            timed_out,
            blocked_ns,
            stalled_ns,
        }
    }

    /// Returns the time for which the filter's threads were blocked but not stalled. Returns `None` unless stalls rank
    /// above such time.
    pub fn idle_ns(&self) -> Option<u64> {
        self.tells_idle_apart.then(|| self.blocked_ns.saturating_sub(self.stalled_ns))
    }

    /// Returns the delays, with the worst first. They have neither wakers nor stacks yet.
    pub fn into_delays(mut self) -> Vec<ExplainedDelay> {
        while let Some((_, (rank, delay))) = self.timed_out.pop_first() {
            self.insert(rank, delay);
        }
        if let Some((rank, delay)) = self.longest_undecided.take() {
            let is_full = self.delays.len() >= self.query.worst.max(2);
            let is_displaced = |(&last_rank, last): (&Rank, &ExplainedDelay)| {
                last_rank < rank && last.duration_ns() < delay.duration_ns()
            };
            if is_full && self.delays.last_key_value().is_some_and(is_displaced) {
                self.delays.pop_last();
                self.dropped = None;
            }
            self.insert(rank, delay);
        }
        self.delays.into_values().collect()
    }

    #[inline]
    fn may_be_among_worst(&self, rank: Rank) -> bool {
        self.dropped.is_none_or(|dropped| rank < dropped)
    }

    /// Keeps the block `before` and the interval as one delay, if that delay is among the worst. A delay that reaches
    /// into the filter's window is explained whole.
    #[inline]
    fn offer(&mut self, before: Option<&(Segment, Block)>, interval: &Interval) {
        let span =
            before.map_or(interval.span.start, |(_, block)| block.first_try_ns)..interval.span.end;
        let (subject, least_ns) = match before {
            None => (Subject::Wait, LEAST_WAIT_NS),
            Some((segment, block))
                if block.verdict == Verdict::Stall || segment.resource.is_none() =>
            {
                (Subject::Stall, LEAST_STALL_NS)
            }
            Some(_) => (self.other_subject, u64::MAX),
        };
        self.met += 1;
        let length_ns = span.end - span.start;
        let rank = Rank(self.puts_idle_back && length_ns < least_ns, Reverse(length_ns), self.met);
        let is_longest_undecided = subject == Subject::Undecided
            && self.longest_undecided.as_ref().is_none_or(|(longest, _)| rank < *longest);
        if !(is_longest_undecided || self.may_be_among_worst(rank))
            || self.query.filter.clip(span.clone()).is_empty()
        {
            return;
        }
        let unsplit = ExplainedDelay::unsplit(interval.thread.clone(), span, subject);
        let delay = explained(unsplit, before, interval, &self.query.filter);
        match before {
            _ if is_longest_undecided => {
                if let Some((rank, shorter)) = self.longest_undecided.replace((rank, delay)) {
                    self.insert(rank, shorter);
                }
            }
            Some((_, block)) if block.has_timed_out => {
                _ = self.timed_out.insert(interval.thread.tid, (rank, delay))
            }
            _ => self.insert(rank, delay),
        }
    }

    /// Offers a block as a delay by itself, for when the recording shows no wait after the block.
    #[cold]
    fn offer_alone(&mut self, block: &(Segment, Block), interval: &Interval, cut: Option<Cut>) {
        let (span, thread, kind) =
            (block.0.span.end..block.0.span.end, interval.thread, Kind::Unknown);
        self.offer(Some(block), &Interval::new(thread, span, kind, &[], cut));
    }

    fn insert(&mut self, rank: Rank, delay: ExplainedDelay) {
        if !self.may_be_among_worst(rank) {
            return;
        }
        let serial = delay.thread.serial;

        self.delays.insert(rank, delay);
        let mut own = self.delays.iter().filter(|(_, other)| other.thread.serial == serial);
        if let Some((&excess, _)) = self.query.per_thread.and_then(|limit| own.nth(limit)) {
            self.delays.remove(&excess);
        }
        if self.delays.len() > self.query.worst {
            self.dropped = self.delays.pop_last().map(|(rank, _)| rank);
        }
    }

    fn on_block(&mut self, interval: &Interval, segment: &Segment, block: &Block) {
        let (Query { filter, blocks, .. }, thread) = (self.query, interval.thread);
        self.blocked_ns = self.blocked_ns.saturating_add(segment.within_ns(&filter.window));
        if block.verdict == Verdict::Stall {
            self.stalled_ns = self.stalled_ns.saturating_add(filter.judged_ns(block));
        }
        if let Some((rank, delay)) =
            self.timed_out.remove(&thread.tid).filter(|_| block.retries == 0)
        {
            self.insert(rank, delay);
        }
        if filter.is_unasked_recorder(thread) {
            return;
        }
        let counts = match block.verdict {
            Verdict::Stall => true,
            // Most blocks that never end are of threads with nothing to do, but one may be a hang.
            _ if interval.cut.is_some() => {
                (block.is_uninterruptible && segment.resource.is_none())
                    || !filter.tids.is_empty()
                    || (block.verdict == Verdict::Idle && *blocks == Blocks::StallsAndIdle)
                    || (block.verdict == Verdict::Idle
                        && self.other_subject == Subject::Undecided
                        && filter.has_thread_filter())
            }
            Verdict::Idle => self.puts_idle_back || *blocks == Blocks::StallsAndIdle,
            Verdict::Sleep => false,
        };
        match interval.cut {
            _ if !counts => {}
            Some(_) => self.offer_alone(&(segment.clone(), block.clone()), interval, interval.cut),
            None => _ = self.blocks.insert(thread.tid, (segment.clone(), block.clone())),
        }
    }
}

/// Fills in a delay from its block and its interval. A wait that was begun again is left without parts, because only
/// its last try is at hand.
fn explained(
    unsplit: ExplainedDelay,
    before: Option<&(Segment, Block)>,
    interval: &Interval,
    filter: &Filter,
) -> ExplainedDelay {
    let (thread, span, mut parts) = (interval.thread, unsplit.span.clone(), Vec::new());
    if before.is_none_or(|(_, block)| block.retries == 0) {
        let mut totals = CauseTotals::by_cpu();
        interval
            .segments()
            .iter()
            .for_each(|segment| totals.add(segment, segment.within_ns(&span)));
        let block =
            before.map(|(block, _)| Part::of_segment(block, thread, SpanList::one(&block.span)));
        let waits = Part::of_totals(&totals, thread, &SpanList::one(&interval.span));
        parts.extend(block.into_iter().filter(|block| block.ns > 0).chain(waits));
        parts.shrink_to_fit();
    }
    let wait = filter.clip(interval.wait().unwrap_or_default());
    ExplainedDelay {
        cut: interval.cut,
        began_earlier: before.is_some_and(|(_, block)| block.began_earlier),
        idle_cpu: interval.idle_cpu().filter(|idle| idle.idle_ns >= (span.end - span.start) / 4),
        wait_ns: wait.end - wait.start,
        counted: filter.clip(span),
        parts,
        ..unsplit
    }
}

impl Observer for WorstDelays<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let (Query { filter, blocks, .. }, thread) = (self.query, interval.thread);
        let includes_blocks = *blocks != Blocks::None;
        let before = includes_blocks.then(|| self.blocks.remove(&thread.tid)).flatten();
        let before = before.filter(|(block, _)| block.span.end == interval.span.start);
        if let Some(before) = &before
            && !matches!(interval.kind, Kind::Delay(_))
            && filter.cpus.is_none()
        {
            self.offer_alone(before, interval, Some(Cut::BrokenChain));
        }
        match (&interval.kind, interval.block()) {
            _ if !filter.admits(thread) => {}
            (Kind::Delay(delay), _) if filter.admits_cpu(delay.cpu) => {
                self.offer(before.as_ref(), interval)
            }
            (_, Some((block, segment))) if includes_blocks => {
                self.on_block(interval, segment, block)
            }
            _ => {}
        }
    }
}
