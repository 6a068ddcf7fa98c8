//! Delays that are more than one block and one wait: `--span`, and a stall that was begun again.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::breakdown::{Breakdown, Detail};
use super::parts::{ExplainedDelay, SpanList, Subject};
use crate::analysis::Filter;
use crate::timeline::replay::Replay;
use crate::timeline::{Interval, Observer, Segment, Thread, describe};

const GROUPS_LISTED: usize = 32;

/// Finds the first thread that the filter admits in its window, as it last was there.
struct ThreadFinder<'a> {
    filter: &'a Filter,
    found: Option<Arc<Thread>>,
}

impl ThreadFinder<'_> {
    fn wants(&self, thread: &Thread, span: &Range<u64>) -> bool {
        self.filter.admits(thread)
            && self.filter.overlap(span.clone()).is_some()
            && self.found.as_ref().is_none_or(|found| found.serial == thread.serial)
    }
}

impl Observer for ThreadFinder<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        if self.wants(interval.thread, &interval.span) {
            self.found = Some(interval.thread.clone());
        }
    }

    fn block_from_start(&mut self, thread: &Thread, block: &Segment) {
        if self.wants(thread, &block.span) {
            self.found = Some(Arc::new(thread.clone()));
        }
    }
}

/// The filter's window, as a delay of its thread that has yet to be split. An open end is the recording's.
pub fn of_span(replay: &Replay, filter: &Filter) -> Result<ExplainedDelay> {
    let (recorded, Range { start, end }) = (&replay.file.index.sampled, filter.window.clone());
    let thread = replay.play("Searching", ThreadFinder { filter, found: None })?.found;
    let thread = thread.with_context(|| {
        format!(
            "the recording has no event of that thread in that span; it runs from {} to {}, and `perfweave latency` lists its threads",
            describe::timestamp(recorded.start),
            describe::timestamp(recorded.end)
        )
    })?;
    let start = if start == 0 { recorded.start.min(end) } else { start };
    let span = start..if end == u64::MAX { recorded.end.max(start) } else { end };
    Ok(ExplainedDelay::unsplit(thread, span, Subject::Span))
}

/// Gives parts to the delays that have none.
pub fn split(replay: &Replay, delays: &mut [ExplainedDelay], splits_runs: bool) -> Result<()> {
    let detail = Detail { groups_listed: GROUPS_LISTED, splits_runs };
    let unsplit: Vec<_> = delays.iter_mut().filter(|delay| delay.parts.is_empty()).collect();
    let new = |of: &&mut ExplainedDelay| {
        Breakdown::new(of.thread.clone(), SpanList::one(&of.span), detail)
    };
    let breakdowns = Breakdown::fill(replay, "Splitting", unsplit.iter().map(new).collect())?;
    for (delay, breakdown) in unsplit.into_iter().zip(breakdowns) {
        (delay.wait_ns, delay.parts) = (breakdown.wait_ns, breakdown.into_parts());
    }
    Ok(())
}
