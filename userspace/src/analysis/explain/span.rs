//! `explain --span`: finds the thread whose time in a span is to be explained.

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::parts::{ExplainedDelay, Subject};
use crate::analysis::Filter;
use crate::timeline::replay::{Replay, Survey};
use crate::timeline::{Interval, Observer, Segment, Thread, describe};

/// Finds the first thread that the filter admits in its window, and keeps that thread's last state in the window.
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

/// Returns the filter's window as a delay of the filter's thread, which has no parts yet. If the window is open at
/// either end, the recording's start or end is used there.
pub fn find<'a>(replay: &Replay<'a>, filter: &Filter) -> Result<(ExplainedDelay, Survey<'a>)> {
    let (recorded, Range { start, end }) = (&replay.file.index.sampled, filter.window.clone());
    let (finder, survey) = replay.survey("Searching", ThreadFinder { filter, found: None })?;
    let thread = finder.found.with_context(|| {
        format!(
            "the recording has no event of that thread in that span; it runs from {} to {}, and `perfweave latency` lists its threads",
            describe::timestamp(recorded.start),
            describe::timestamp(recorded.end)
        )
    })?;
    let start = if start == 0 { recorded.start.min(end) } else { start };
    let span = start..if end == u64::MAX { recorded.end.max(start) } else { end };
    Ok((ExplainedDelay::unsplit(thread, span, Subject::Span), survey))
}
