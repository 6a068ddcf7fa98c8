//! Sums all of one thread's segments in some spans of time, whatever their state.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::Result;

use super::parts::{Part, Served, SpanList};
use super::span_index::Spans;
use crate::analysis::cause_totals::CauseTotals;
use crate::events::ResourceKind;
use crate::timeline::replay::{Focus, Survey};
use crate::timeline::{
    Activation, Cause, CauseName, Interval, Observer, Request, Resource, Segment, State, Thread,
};

/// How many blocks all the breakdowns of one pass keep apart in total. Past its share of this limit, a breakdown only
/// sums its shortest blocks, and their wakers are not followed.
const BLOCKS_LIMIT: usize = 1 << 20;
/// The smallest and the largest share of [`BLOCKS_LIMIT`] that one breakdown gets.
const OWN_BLOCKS_LIMITS: [usize; 2] = [16, 1 << 16];
/// How many labels of requests a breakdown keeps apart.
const LABELS_LIMIT: usize = 8;

#[derive(Clone, Copy)]
pub struct Detail {
    /// How many groups of blocks get a part of their own, whose waker can be followed. The other groups are summed by
    /// cause and kind of resource.
    pub groups_listed: usize,
    /// Whether running, reclaim and steal are separate causes. Otherwise all three count as the cause `task`, with the
    /// thread itself as the task.
    pub splits_runs: bool,
}

/// The part of a block that lies in one of the spans.
struct Piece {
    span: Range<u64>,
    /// The block's segment. For a wait that timed out and was begun again, this is the segment of the last try.
    block: Rc<Segment>,
    is_try: bool,
}

pub struct Breakdown {
    pub thread: Arc<Thread>,
    spans: SpanList,
    detail: Detail,
    runs_and_waits: CauseTotals,
    /// The part of `runs_and_waits` in which the thread waited for a CPU, as far as it lies in `counted`.
    pub wait_ns: u64,
    pub counted: Range<u64>,
    /// The requests that the thread served in the spans, by label.
    served: Vec<Served>,
    /// The blocks that are kept apart, in order of time.
    pieces: Vec<Piece>,
    pieces_limit: usize,
    other_blocks_ns: BTreeMap<(CauseName, Option<ResourceKind>), u64>,
}

fn length_ns(piece: &Piece) -> u64 {
    piece.span.end - piece.span.start
}

impl Breakdown {
    pub fn new(thread: Arc<Thread>, spans: SpanList, detail: Detail) -> Self {
        let (wait_ns, pieces, pieces_limit, other_blocks_ns) = Default::default();
        let runs_and_waits = CauseTotals::by_cpu();
        Self {
            thread,
            spans,
            detail,
            runs_and_waits,
            wait_ns,
            counted: 0..u64::MAX,
            served: Vec::new(),
            pieces,
            pieces_limit,
            other_blocks_ns,
        }
    }

    /// Fills all the breakdowns in one pass over the parts of the file that they concern.
    pub fn fill(survey: &Survey, activity: &str, mut all: Vec<Self>) -> Result<Vec<Self>> {
        if all.is_empty() {
            return Ok(all);
        }
        let limit = (BLOCKS_LIMIT / all.len()).clamp(OWN_BLOCKS_LIMITS[0], OWN_BLOCKS_LIMITS[1]);
        all.iter_mut().for_each(|breakdown| breakdown.pieces_limit = limit);
        let spans = Spans::new(all.iter().map(|of| (of.thread.serial, of.spans.extent())));
        let wanted = Vec::from_iter(all.iter().map(|of| (of.thread.clone(), of.spans.extent())));
        let foci = wanted.iter().map(|(thread, span)| Focus::Thread(thread, span.clone()));
        Ok(survey.revisit(activity, foci, Breakdowns { all, spans })?.all)
    }

    fn add_interval(&mut self, interval: &Interval) {
        if let Some((_, block)) = interval.block() {
            return self.add_block(block);
        }
        for span in self.spans.overlaps(&interval.span) {
            for segment in interval.segments_in(&span) {
                let ns = segment.within_ns(&span);
                match segment.state {
                    _ if ns == 0 => {}
                    State::Unknown | State::Blocked => {}
                    State::Running if !self.detail.splits_runs => {
                        let run =
                            Segment::new(span.clone(), State::Running, Cause::Running, segment.cpu);
                        self.runs_and_waits.add(&run, ns);
                    }
                    state => {
                        let counted =
                            span.start.max(self.counted.start)..span.end.min(self.counted.end);
                        self.wait_ns +=
                            if state == State::Waiting { segment.within_ns(&counted) } else { 0 };
                        self.runs_and_waits.add(segment, ns);
                    }
                }
            }
        }
    }

    /// Notes that the thread spent `ns` of the spans on the request.
    fn add_request(&mut self, request: &Request, ns: u64) {
        if let Some(served) = self.served.iter_mut().find(|of| of.longest.label == request.label) {
            (served.count, served.ns) = (served.count + u64::from(ns > 0), served.ns + ns);
            if ns > served.longest_ns {
                (served.longest, served.longest_ns) = (request.clone(), ns);
            }
        } else if ns > 0 {
            self.served.push(Served { count: 1, ns, longest: request.clone(), longest_ns: ns });
            self.served.sort_by_key(|served| Reverse(served.ns));
            self.served.truncate(LABELS_LIMIT);
        }
    }

    /// Returns the requests of the label that took most of the spans.
    pub fn take_served(&mut self) -> Option<Box<Served>> {
        self.served.drain(..).max_by_key(|served| served.ns).map(Box::new)
    }

    fn add_block(&mut self, block: &Segment) {
        let shared = Rc::new(block.clone());
        let pieces = self.spans.overlaps(&block.span);
        self.pieces.extend(pieces.map(|span| Piece { span, block: shared.clone(), is_try: false }));
    }

    /// Gives the earlier tries of a wait the segment of its last try, since they waited for whatever ended that try.
    fn join_tries(&mut self, first_try_ns: u64, last: &Segment) {
        let last = Rc::new(last.clone());
        let tries =
            self.pieces.iter_mut().rev().take_while(|piece| piece.span.start >= first_try_ns);
        tries.for_each(|piece| (piece.block, piece.is_try) = (last.clone(), true));
    }

    fn sum_shorter_half(&mut self) {
        let mut lengths_ns: Vec<_> = self.pieces.iter().map(length_ns).collect();
        let (_, &mut median_ns, _) = lengths_ns.select_nth_unstable(self.pieces.len() / 2);
        let shorter: Vec<_> =
            self.pieces.extract_if(.., |piece| length_ns(piece) <= median_ns).collect();
        self.sum(&shorter);
    }

    fn sum(&mut self, pieces: &[Piece]) {
        for piece in pieces {
            let kind = piece.block.resource.as_ref().map(|resource| resource.kind);
            *self.other_blocks_ns.entry((piece.block.cause.name(), kind)).or_default() +=
                length_ns(piece);
        }
    }

    /// Groups the blocks by cause, resource and culprit, and returns a part for each of the largest groups. The other
    /// groups are added to `other_blocks_ns`.
    fn take_blocks(&mut self) -> Vec<Part> {
        fn key(Piece { block, .. }: &Piece) -> impl Ord + '_ {
            let resource = block
                .resource
                .as_ref()
                .map(|of| (of.kind, of.name_and_disk(), of.memory_limit().is_some()));
            (block.cause.name(), resource, block.culprit().map(|culprit| culprit.serial))
        }
        let mut pieces = std::mem::take(&mut self.pieces);
        pieces.sort_by(|a, b| key(a).cmp(&key(b)));
        let mut groups: Vec<_> = pieces.chunk_by(|a, b| key(a) == key(b)).collect();
        groups.sort_by_cached_key(|group| Reverse(group.iter().map(length_ns).sum::<u64>()));
        let others = groups.split_off(self.detail.groups_listed.min(groups.len()));
        others.into_iter().for_each(|group| self.sum(group));
        let part = |group: &[Piece]| {
            let longest = group.iter().max_by_key(|piece| length_ns(piece))?;
            let spans = SpanList::new(group.iter().map(|piece| piece.span.clone()));
            let is_retried = group.iter().any(|piece| piece.is_try);
            Some(Part { is_retried, ..Part::of_segment(&longest.block, &self.thread, spans) })
        };
        groups.into_iter().filter_map(part).collect()
    }

    /// Returns the parts, with the largest first. They add up to the length of the spans, because one part holds the
    /// thread's unknown segments and any time before the thread was first seen.
    pub fn into_parts(mut self) -> Vec<Part> {
        let mut parts = Part::of_totals(&self.runs_and_waits, &self.thread, &self.spans);
        for run in parts.iter_mut().filter(|part| part.cause == CauseName::Running) {
            run.cause = if self.detail.splits_runs { CauseName::Running } else { CauseName::Task };
        }
        parts.extend(self.take_blocks());
        let sum = |((cause, kind), ns): ((_, Option<_>), _)| Part {
            resource: kind.map(|kind| Resource { kind, details: None }),
            ..Part::without_segment(cause, ns, &self.thread, self.spans.clone())
        };
        parts.extend(self.other_blocks_ns.into_iter().map(sum));
        let known_ns: u64 = parts.iter().map(|part| part.ns).sum();
        parts.push(sum((
            (CauseName::Unknown, None),
            self.spans.total_ns().saturating_sub(known_ns),
        )));
        parts.retain(|part| part.ns > 0);
        parts.sort_by_key(|part| (Reverse(part.ns), part.cause));
        parts
    }
}

struct Breakdowns {
    all: Vec<Breakdown>,
    /// The extent of each breakdown in `all`, keyed by the serial of its thread.
    spans: Spans<u64>,
}

impl Observer for Breakdowns {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let retried =
            interval.block().and_then(|(block, last)| Some((block.retried_since_ns()?, last)));
        let reach = retried.map_or(interval.span.start, |(first_try_ns, _)| first_try_ns)
            ..interval.span.end;
        for index in self.spans.overlapping(&interval.thread.serial, reach) {
            let breakdown = &mut self.all[index];
            breakdown.add_interval(interval);
            if let Some((first_try_ns, last)) = retried {
                breakdown.join_tries(first_try_ns, last);
            }
            if breakdown.pieces.len() > breakdown.pieces_limit {
                breakdown.sum_shorter_half();
            }
        }
    }

    fn request_ended(&mut self, request: &Request) {
        if !request.ending.has_duration() {
            return;
        }
        let mut overlaps_ns = BTreeMap::<usize, u64>::new();
        for Activation { thread, span, .. } in &request.activations {
            for index in self.spans.overlapping(&thread.serial, span.clone()) {
                let overlaps = self.all[index].spans.overlaps(span);
                *overlaps_ns.entry(index).or_default() +=
                    overlaps.map(|span| span.end - span.start).sum::<u64>();
            }
        }
        for (index, ns) in overlaps_ns {
            self.all[index].add_request(request, ns);
        }
    }

    fn block_from_start(&mut self, thread: &Thread, block: &Segment) {
        for index in self.spans.overlapping(&thread.serial, block.span.clone()) {
            self.all[index].add_block(block);
        }
    }
}
