//! When scheduler events were lost, on any CPU.

use std::collections::VecDeque;
use std::ops::Range;

/// Past this many, the two oldest are taken for one.
const SPANS_LIMIT: usize = 1 << 12;

#[derive(Clone, Default)]
pub struct Losses {
    /// In order, and none overlapping another.
    spans: VecDeque<Range<u64>>,
    /// The end of the last, or zero.
    pub until_ns: u64,
}

impl Losses {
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

    /// From the first loss in `span` to the end of the last. `span` ends at the present.
    pub fn within(&self, span: Range<u64>) -> Option<Range<u64>> {
        let first = self.spans.get(self.spans.partition_point(|loss| loss.end <= span.start))?;
        Some(first.start.clamp(span.start, span.end)..self.until_ns.min(span.end))
    }
}
