//! Finds bottlenecks: follows every stall through its wakers to the end of the chain, in a single pass over the file.
//!
//! By the time a waker wakes another thread, all of the waker's own stalls and waits are over. Each thread therefore
//! remembers, as pieces, where the chains of its recent stalls and waits ended. The part of a stall that overlaps a
//! piece of its waker has the same end as that piece, and the rest of the stall ends at the waker itself.

use std::cmp::Reverse;
use std::hash::BuildHasher;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::edges::detail_hash;
use crate::analysis::Filter;
use crate::events::ResourceKind;
use crate::timeline::{
    Cause, Interval, Kind, Observer, Resource, ResourceDetails, Segment, State, Thread, Verdict,
};

/// The most pieces that a thread keeps. Past this limit, its older pieces are merged and the oldest are dropped.
const PIECES_LIMIT: usize = 128;
/// The most ends among which one stall is divided. The time of any smaller ends is charged to the waker.
const ENDS_LIMIT: usize = 8;
/// How many threads keep their pieces when the table is trimmed. Those that have been quiet longest lose them.
const THREADS_KEPT: usize = 4096;
/// How many bottlenecks keep their totals when the table is trimmed. The smallest ones are dropped.
const TOTALS_KEPT: usize = 4096;
pub const WAITERS_LIMIT: usize = 1000;

/// The thread, resource or limit at which a chain of wakers ends.
#[derive(Clone)]
pub enum End {
    /// The chain ends at a thread that was running, sleeping or waiting for work.
    Thread(Arc<Thread>),
    /// The chain ends at a resource or a limit. The fields are a hash that identifies it and a segment that names it.
    Other(u64, Rc<Segment>),
}

impl End {
    #[inline(always)]
    fn key(&self) -> u64 {
        match self {
            Self::Thread(thread) => thread.serial,
            Self::Other(hash, _) => hash | 1 << 63,
        }
    }

    /// Returns the end for a segment's resource or limit. A disk is one bottleneck, whichever file was waited for.
    fn other(segment: &Segment) -> Self {
        let mut segment = segment.clone();
        if let Some(Resource { kind, details: Some(details) }) = &mut segment.resource
            && !details.disk.bytes().is_empty()
        {
            *kind = ResourceKind::Disk;
            *details = Arc::new(ResourceDetails { disk: details.disk, ..Default::default() });
        }
        Self::Other(FxBuildHasher.hash_one(detail_hash(&segment)), Rc::new(segment))
    }
}

/// A record that `ns` of a thread's time in `span` led to `end`. That time counts as spread evenly over the span.
struct Piece {
    span: Range<u64>,
    ns: u64,
    end: End,
}

pub struct Bottleneck {
    pub end: End,
    pub ns: u64,
    /// The part of `ns` that reached this end through other threads.
    pub indirect_ns: u64,
    /// The largest share that one stall added to `indirect_ns`, and the waker of that stall.
    pub through: Option<(u64, Arc<Thread>)>,
    /// The serials of the threads that were held up. At most [`WAITERS_LIMIT`] are kept.
    pub waiters: FxHashSet<u64>,
}

pub struct Bottlenecks<'a> {
    filter: &'a Filter,
    /// The recent pieces of each thread, keyed by its serial and listed from the oldest to the newest.
    pieces: FxHashMap<u64, Vec<Piece>>,
    totals: FxHashMap<u64, Bottleneck>,
    ends: Vec<(End, u64)>,
}

fn share(ns: u64, part: u64, whole: u64) -> u64 {
    if part >= whole { ns } else { (u128::from(ns) * u128::from(part) / u128::from(whole)) as u64 }
}

impl<'a> Bottlenecks<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        let (pieces, totals, ends) = Default::default();
        Self { filter, pieces, totals, ends }
    }

    /// Adds the part of a delay that lies in `part`, which is wholly inside the filter's window or wholly outside.
    #[inline(always)]
    fn add_wait(&mut self, interval: &Interval, part: &Range<u64>, is_on_admitted_cpu: bool) {
        for segment in
            interval.segments_in(part).iter().filter(|segment| segment.state == State::Waiting)
        {
            let end = match &segment.cause {
                Cause::Task(holder) => End::Thread(holder.clone()),
                Cause::Throttled { .. } => End::other(segment),
                _ => continue,
            };
            let own = segment.span.start.max(part.start)..segment.span.end.min(part.end);
            let ns = own.end.saturating_sub(own.start);
            let is_counted = is_on_admitted_cpu && self.filter.window.contains(&part.start);
            self.ends.push((end, ns));
            let span = if segment.is_summed { part } else { &own };
            self.settle(interval.thread, span, (u64::from(is_counted) * ns, ns), None);
        }
    }

    /// Divides the `ns` for which a thread was blocked on `waker` in `span` among the ends of the waker's pieces. The
    /// shares go to `self.ends`, and the waker itself gets what is left.
    fn follow(&mut self, waker: &Arc<Thread>, span: &Range<u64>, ns: u64) {
        let pieces = self.pieces.get(&waker.serial).into_iter().flatten().rev();
        for piece in pieces.take_while(|piece| piece.span.end > span.start) {
            let overlap_ns =
                piece.span.end.min(span.end).saturating_sub(piece.span.start.max(span.start));
            let wakers_ns = share(piece.ns, overlap_ns, piece.span.end - piece.span.start);
            let own_ns = share(wakers_ns, ns, span.end - span.start);
            match self.ends.iter_mut().find(|(end, _)| end.key() == piece.end.key()) {
                Some((_, total_ns)) => *total_ns += own_ns,
                None => self.ends.push((piece.end.clone(), own_ns)),
            }
        }
        self.ends.sort_by_key(|&(_, ns)| Reverse(ns));
        self.ends.truncate(ENDS_LIMIT - 1);
        let mut left_ns = ns;
        for (_, ns) in &mut self.ends {
            *ns = left_ns.min(*ns);
            left_ns -= *ns;
        }
        self.ends.push((End::Thread(waker.clone()), left_ns));
    }

    /// Drains `self.ends` into the totals, and into the thread's pieces for `span`. `counted` is the fraction of that
    /// time which belongs in the report, as a numerator and a denominator.
    #[inline(always)]
    fn settle(
        &mut self,
        thread: &Thread,
        span: &Range<u64>,
        counted: (u64, u64),
        waker: Option<&Arc<Thread>>,
    ) {
        let is_counted =
            counted.0 > 0 && self.filter.admits(thread) && !self.filter.is_unasked_recorder(thread);
        let pieces = self.pieces.entry(thread.serial).or_default();
        for (end, ns) in self.ends.drain(..).filter(|&(_, ns)| ns > 0) {
            if is_counted && end.key() != thread.serial {
                let total = self.totals.entry(end.key()).or_insert_with(|| Bottleneck::new(&end));
                total.add(thread, &end, share(ns, counted.0, counted.1), waker);
            }
            pieces.push(Piece { span: span.clone(), ns, end });
        }
        if pieces.len() > PIECES_LIMIT {
            merge_older(pieces, span.end);
        }
        if self.pieces.len() > 2 * THREADS_KEPT {
            keep_largest(&mut self.pieces, THREADS_KEPT, |of| {
                of.last().map_or(0, |last| last.span.end)
            });
        }
        if self.totals.len() > 2 * TOTALS_KEPT {
            keep_largest(&mut self.totals, TOTALS_KEPT, |total| total.ns);
        }
    }

    pub fn into_costliest_first(self) -> Vec<Bottleneck> {
        let mut totals = Vec::from_iter(self.totals.into_values());
        totals.sort_by_key(|total| (Reverse(total.ns), total.end.key()));
        totals
    }
}

impl Bottleneck {
    fn new(end: &End) -> Self {
        let (ns, indirect_ns, through, waiters) = Default::default();
        Self { end: end.clone(), ns, indirect_ns, through, waiters }
    }

    #[inline(always)]
    fn add(&mut self, waiter: &Thread, end: &End, ns: u64, waker: Option<&Arc<Thread>>) {
        self.ns = self.ns.saturating_add(ns);
        if let (End::Thread(known), End::Thread(latest)) = (&mut self.end, end)
            && !Arc::ptr_eq(known, latest)
        {
            *known = latest.clone();
        }
        if self.waiters.len() < WAITERS_LIMIT {
            self.waiters.insert(waiter.serial);
        }
        if let Some(waker) = waker.filter(|waker| waker.serial != end.key()) {
            self.indirect_ns = self.indirect_ns.saturating_add(ns);
            if self.through.as_ref().is_none_or(|&(longest_ns, _)| ns > longest_ns) {
                self.through = Some((ns, waker.clone()));
            }
        }
    }
}

/// Joins two pieces that have the same end if the joined span is no longer than the time since it ended, so that older
/// time has less detail. Only the newest half of [`PIECES_LIMIT`] pieces are kept.
#[cold]
fn merge_older(pieces: &mut Vec<Piece>, now_ns: u64) {
    let mut kept: Vec<Piece> = Vec::with_capacity(PIECES_LIMIT + ENDS_LIMIT);
    for piece in pieces.drain(..).rev() {
        let later = kept.iter_mut().rev().find(|later| later.end.key() == piece.end.key());
        let is_near = |later: &&mut Piece| {
            later.span.end.saturating_sub(piece.span.start) <= now_ns.saturating_sub(later.span.end)
        };
        if let Some(later) = later.filter(is_near) {
            later.span.start = later.span.start.min(piece.span.start);
            later.ns += piece.ns;
        } else if kept.len() < PIECES_LIMIT / 2 {
            kept.push(piece);
        }
    }
    kept.reverse();
    *pieces = kept;
}

#[cold]
fn keep_largest<V>(map: &mut FxHashMap<u64, V>, count: usize, rank: impl Fn(&V) -> u64) {
    let mut ranks: Vec<_> = map.iter().map(|(&key, value)| (Reverse(rank(value)), key)).collect();
    ranks.sort_unstable();
    ranks.iter().skip(count).for_each(|(_, key)| _ = map.remove(key));
}

impl Observer for Bottlenecks<'_> {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        match (&interval.kind, interval.block()) {
            (_, Some((block, segment))) if block.verdict == Verdict::Stall => {
                // A block for a device ends at the device. The disk's name says more than what the kernel worker that
                // woke the thread was doing.
                let is_for_device = matches!(segment.cause, Cause::Io { .. });
                let waker = segment.culprit().filter(|_| !is_for_device);
                match waker {
                    Some(waker) => self.follow(waker, &block.judged, block.judged_ns),
                    None => self.ends.push((End::other(segment), block.judged_ns)),
                }
                let counted = (self.filter.judged_ns(block), block.judged_ns);
                self.settle(interval.thread, &block.judged, counted, waker);
            }
            (Kind::Delay(delay), _) => {
                // The sums of a crowded CPU are exact only for the window that they were made for, so the parts of the
                // delay before, inside and after the filter's window are added separately.
                let Range { start, end } = self.filter.clip(interval.span.clone());
                for part in [interval.span.start..start, start..end, end..interval.span.end] {
                    let part = part.start.max(interval.span.start)..part.end.min(interval.span.end);
                    if !part.is_empty() {
                        self.add_wait(interval, &part, self.filter.admits_cpu(delay.cpu));
                    }
                }
            }
            _ => {}
        }
    }
}
