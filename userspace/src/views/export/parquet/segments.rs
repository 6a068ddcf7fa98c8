//! Turns the timeline into rows. A segment is cut where a request begins or ends.

use std::ops::Range;
use std::sync::mpsc::SyncSender;

use super::batch::{Batch, Reference, Row};
use crate::analysis::Filter;
use crate::timeline::{Interval, Kind, Needs, Observer, RequestSpan, State, Verdict};

pub struct SegmentRows<'a> {
    filter: &'a Filter,
    batch: Batch,
    batches: SyncSender<Batch>,
}

impl<'a> SegmentRows<'a> {
    pub fn new(filter: &'a Filter, batches: SyncSender<Batch>) -> Self {
        Self { filter, batch: Batch::new(), batches }
    }

    pub fn finish(mut self) {
        self.send();
    }

    /// Passes the batch to the writer. Sending fails only if the writer has failed, and the writer reports that itself.
    fn send(&mut self) {
        let _ = self.batches.send(std::mem::replace(&mut self.batch, Batch::new()));
    }
}

impl Observer for SegmentRows<'_> {
    fn needs(&mut self) -> Needs {
        Needs { joins_requests: true, ..Needs::USUAL }
    }

    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        let Self { filter, batch, .. } = self;
        let (mut stalled_ns, woken_from) = match &interval.kind {
            Kind::Block(block) if block.verdict == Verdict::Stall => {
                (filter.judged_ns(block), None)
            }
            Kind::Delay(delay) => (0, delay.woken_from),
            _ => (0, None),
        };
        // The earlier tries that a stall was judged by may lie in the window even though its block does not.
        let has_stall = stalled_ns > 0 && filter.admits(interval.thread);
        let window = match filter.select(interval) {
            Some(_) => &filter.window,
            None if has_stall => &interval.span,
            None => return,
        };
        let thread = batch.thread(interval.thread);
        for segment in interval.segments_in(window) {
            let mut push = |piece: Range<u64>, request: Option<&RequestSpan>| {
                let row = Row {
                    start_ns: piece.start,
                    ns: piece.end - piece.start,
                    stalled_ns: std::mem::take(&mut stalled_ns),
                    state: segment.state,
                    cause: segment.cause.name(),
                    cpu: segment.cpu.map_or(0, |cpu| (cpu as u16).wrapping_add(1)),
                    culprit: segment.culprit().map_or(0, |thread| batch.thread(thread)),
                    resource: match (segment.state, woken_from) {
                        (State::Waking, Some(kind)) => kind as Reference,
                        _ => {
                            segment.resource.as_ref().map_or(0, |resource| batch.resource(resource))
                        }
                    },
                    is_summed: segment.is_summed,
                    label: request.map_or(0, |request| batch.label(&request.label)),
                };
                batch.push(thread, row);
            };
            match filter.clip(segment.span.clone()) {
                span if !span.is_empty() => interval.cut_at_requests(span, push),
                span if has_stall => push(span, None),
                _ => {}
            }
        }
        if self.batch.is_full() {
            self.send();
        }
    }
}
