//! One pass over the timeline, in memory that does not grow with the number of requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::split::Split;
use crate::analysis::histogram::Histogram;
use crate::analysis::{Filter, histogram};
use crate::events::Ending;
use crate::timeline::{Cause, Interval, Kind, Observer, Request, Segment, State};

/// A request's last interval comes only when its thread leaves the CPU. Once this many wait for that, the
/// thread is known to have kept running.
const UNSETTLED_LIMIT: usize = 16;

/// A request that the thread's intervals do not yet cover.
struct Unsettled {
    /// It ends at `u64::MAX` until the request has finished.
    span: Range<u64>,
    overlaps_loss: bool,
    split: Split,
}

pub struct Search<'a> {
    filter: &'a Filter,
    /// By the thread's serial, in order.
    unsettled: FxHashMap<u64, VecDeque<Unsettled>>,
    pub durations: Histogram,
    /// By the bucket of their durations.
    pub by_duration: BTreeMap<u32, Split>,
    pub endings: [u64; Ending::ALL.len()],
    pub overlapping_loss: u64,
    pub has_any: bool,
    /// By duration, start and tid.
    pub worst: BTreeMap<(Reverse<u64>, u64, u32), Request>,
    worst_limit: usize,
}

impl<'a> Search<'a> {
    pub fn new(filter: &'a Filter, worst_limit: usize) -> Self {
        let (unsettled, durations, by_duration, endings, overlapping_loss, worst) =
            Default::default();
        Self {
            filter,
            unsettled,
            durations,
            by_duration,
            endings,
            overlapping_loss,
            worst,
            worst_limit,
            has_any: false,
        }
    }

    /// For those that no interval came for.
    pub fn settle_all(&mut self) {
        for request in self.unsettled.drain().flat_map(|(_, requests)| requests) {
            settle(request, false, &mut self.by_duration);
        }
    }
}

/// The time that no interval has covered is unknown, unless the thread `has_kept_running`.
fn settle(
    Unsettled { span, overlaps_loss, mut split }: Unsettled,
    has_kept_running: bool,
    by_duration: &mut BTreeMap<u32, Split>,
) {
    let duration_ns = span.end - span.start;
    let (state, cause) = if has_kept_running && !overlaps_loss {
        (State::Running, Cause::Running)
    } else {
        (State::Unknown, Cause::Unknown)
    };
    split
        .add(&Segment::new(span, state, cause, None), duration_ns.saturating_sub(split.total_ns()));
    by_duration.entry(histogram::index_of(duration_ns)).or_default().merge(&split, 1);
}

impl Observer for Search<'_> {
    fn request_start(&mut self, request: &Request) {
        let requests = self.unsettled.entry(request.thread.serial).or_default();
        self.has_any = true;
        let split = Split { count: 1, ..Split::default() };
        requests.push_back(Unsettled {
            span: request.span.start..u64::MAX,
            overlaps_loss: false,
            split,
        });
        if requests.len() > UNSETTLED_LIMIT
            && let Some(oldest) = requests.pop_front()
        {
            settle(oldest, true, &mut self.by_duration);
        }
    }

    fn request(&mut self, request: &Request) {
        let (serial, duration_ns) = (request.thread.serial, request.duration_ns());
        let requests = self.unsettled.entry(serial).or_default();
        let (open, is_selected) = (requests.pop_back(), self.filter.selects_request(request));
        if let Some(open) = open.filter(|_| is_selected && request.ending == Ending::Finished) {
            requests.push_back(Unsettled {
                span: request.span.clone(),
                overlaps_loss: request.overlaps_loss,
                ..open
            });
            self.durations.add(duration_ns);
            self.overlapping_loss += u64::from(request.overlaps_loss);
        } else if requests.is_empty() {
            self.unsettled.remove(&serial);
        }
        self.endings[request.ending as usize] += u64::from(is_selected);
        let rank = (Reverse(duration_ns), request.span.start, request.thread.tid);
        let is_among_worst = self.worst.len() < self.worst_limit
            || self.worst.last_key_value().is_some_and(|(last, _)| rank < *last);
        if is_selected && request.ending.has_duration() && is_among_worst {
            self.worst.insert(rank, request.clone());
            if self.worst.len() > self.worst_limit {
                self.worst.pop_last();
            }
        }
    }

    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let Some(requests) = self.unsettled.get_mut(&interval.thread.serial) else { return };
        for Unsettled { span, split, .. } in requests.iter_mut() {
            interval
                .segments
                .iter()
                .for_each(|segment| split.add(segment, segment.within_ns(span)));
            if let (Kind::Block(block), [last]) = (&interval.kind, interval.segments)
                && block.retries > 0
                && !block.has_timed_out
                && last.within_ns(span) > 0
            {
                split.join_tries(
                    last,
                    last.span.start.saturating_sub(block.first_try_ns.max(span.start)),
                );
            }
        }
        while let Some(covered) =
            requests.pop_front_if(|request| request.span.end <= interval.span.end)
        {
            settle(covered, false, &mut self.by_duration);
        }
        if requests.is_empty() {
            self.unsettled.remove(&interval.thread.serial);
        }
    }
}
