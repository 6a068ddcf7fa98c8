//! Remembers when scheduler events were lost, on any CPU.

use std::collections::VecDeque;
use std::ops::Range;

/// When there are more spans of loss than this, the two oldest are merged into one.
const SPANS_LIMIT: usize = 1 << 12;

#[derive(Clone, Default)]
pub struct Losses {
    /// The spans of loss, which are in order and do not overlap.
    spans: VecDeque<Range<u64>>,
    /// The end of the last loss, or zero if there has been no loss.
    pub until_ns: u64,
}

impl Losses {
    pub fn bytes(&self) -> usize {
        self.spans.len() * size_of::<Range<u64>>()
    }

    pub fn add(&mut self, mut span: Range<u64>) {
        while let Some(last) = self.spans.pop_back_if(|last| last.end >= span.start) {
            span = last.start.min(span.start)..last.end.max(span.end);
        }
        self.until_ns = span.end;
        self.spans.push_back(span);
        if self.spans.len() > SPANS_LIMIT
            && let Some(oldest) = self.spans.pop_front()
        {
            self.spans[0].start = oldest.start;
        }
    }

    /// Returns the part of `span` from the start of its first loss to the end of its last loss, or `None` if `span` has
    /// no loss. `span` must end at the present.
    pub fn within(&self, span: Range<u64>) -> Option<Range<u64>> {
        let first = self.spans.get(self.spans.partition_point(|loss| loss.end <= span.start))?;
        Some(first.start.clamp(span.start, span.end)..self.until_ns.min(span.end))
    }
}
