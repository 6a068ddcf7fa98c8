//! Turns the timeline into rows. A segment is cut where a request begins or ends.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use rustc_hash::FxHashMap;

use super::batch::{Batch, Reference, Row};
use crate::analysis::Filter;
use crate::timeline::{Cause, Interval, Kind, Observer, Request, Segment, State, Thread, Verdict};

/// A run is known only when its thread leaves the CPU. Once this many requests wait for that, the thread
/// has kept running, and the oldest are written.
const WAITING_REQUESTS_LIMIT: usize = 4096;

/// The requests of one thread that its intervals do not yet cover.
#[derive(Default)]
struct Requests {
    /// In order. One that goes on ends at `u64::MAX`.
    waiting: VecDeque<Request>,
    /// What was written ahead of the interval that it is part of. While empty, it is at the last one's end.
    written: Range<u64>,
}

pub struct SegmentRows<'a> {
    filter: &'a Filter,
    batch: Batch,
    batches: SyncSender<Batch>,
    /// By the thread's serial.
    requests: FxHashMap<u64, Requests>,
}

impl<'a> SegmentRows<'a> {
    pub fn new(filter: &'a Filter, batches: SyncSender<Batch>) -> Self {
        Self { filter, batch: Batch::new(), batches, requests: FxHashMap::default() }
    }

    pub fn finish(mut self) {
        self.send();
    }

    /// A writer that has failed says so itself.
    fn send(&mut self) {
        let _ = self.batches.send(std::mem::replace(&mut self.batch, Batch::new()));
    }
}

#[inline(always)]
fn row(batch: &mut Batch, segment: &Segment, span: Range<u64>, label: Reference) -> Row {
    Row {
        start_ns: span.start,
        ns: span.end - span.start,
        stalled_ns: 0,
        state: segment.state,
        cause: segment.cause.name(),
        cpu: segment.cpu.map_or(0, |cpu| (cpu as u16).wrapping_add(1)),
        culprit: segment.culprit().map_or(0, |thread| batch.thread(thread)),
        resource: segment.resource.as_ref().map_or(0, |resource| batch.resource(resource)),
        label,
    }
}

impl Requests {
    /// The pieces of `span` that are still to be written, each with the label of the request that it is in.
    fn cut(&self, span: Range<u64>, mut take: impl FnMut(Range<u64>, Option<&Arc<[u8]>>)) {
        let inside = |ns: u64| ns.clamp(span.start, span.end);
        let mut take = |piece: Range<u64>, label| {
            if !piece.is_empty() {
                take(piece, label);
            }
        };
        take(span.start..inside(self.written.start), None);
        let mut done_ns = inside(self.written.end);
        for request in self.waiting.iter().take_while(|request| request.span.start < span.end) {
            let [start_ns, end_ns] =
                [request.span.start, request.span.end].map(|ns| inside(ns).max(done_ns));
            take(done_ns..start_ns, None);
            take(start_ns..end_ns, Some(&request.label));
            done_ns = end_ns;
        }
        take(done_ns..span.end, None);
    }

    /// Writes the oldest request, and the time from the one before it, as running.
    fn write_oldest(
        &mut self,
        thread: &Arc<Thread>,
        filter: &Filter,
        batch: &mut Batch,
    ) -> Option<()> {
        let oldest = self.waiting.front().filter(|oldest| !oldest.overlaps_loss)?;
        let start_ns = if self.written.is_empty() {
            oldest.span.start.max(self.written.end)
        } else {
            self.written.end
        };
        let run = Segment::new(
            start_ns..oldest.span.end,
            State::Running,
            Cause::Running,
            Some(oldest.cpu),
        );
        if filter.admits_cpu(oldest.cpu) {
            self.cut(filter.clip(run.span.clone()), |piece, label| {
                let (thread, label) = (batch.thread(thread), label.map_or(0, |of| batch.label(of)));
                let row = row(batch, &run, piece, label);
                batch.push(thread, row);
            });
        }
        self.written =
            if self.written.is_empty() { run.span } else { self.written.start..run.span.end };
        Some(())
    }
}

impl Observer for SegmentRows<'_> {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        let Self { filter, batch, requests, .. } = self;
        let (mut stalled_ns, woken_from) = match &interval.kind {
            Kind::Block(block) if block.verdict == Verdict::Stall => {
                (filter.judged_ns(block), None)
            }
            Kind::Delay(delay) => (0, delay.woken_from),
            _ => (0, None),
        };
        let own = requests.get_mut(&interval.thread.serial);
        if filter.select(interval).is_some() || (stalled_ns > 0 && filter.admits(interval.thread)) {
            let thread = batch.thread(interval.thread);
            for segment in interval.segments {
                // The tries that a stall is judged by may lie in the window though its block does not.
                let (span, has_stall) = (filter.clip(segment.span.clone()), stalled_ns > 0);
                let mut push = |piece, label: Option<&Arc<[u8]>>| {
                    let label = label.map_or(0, |label| batch.label(label));
                    let mut row = row(batch, segment, piece, label);
                    row.stalled_ns = std::mem::take(&mut stalled_ns);
                    if let (State::Waking, Some(kind)) = (segment.state, woken_from) {
                        row.resource = kind as Reference;
                    }
                    batch.push(thread, row);
                };
                match &own {
                    _ if span.is_empty() && !has_stall => {}
                    Some(own) if !span.is_empty() => own.cut(span, push),
                    _ => push(span, None),
                }
            }
        }
        if let Some(own) = own {
            while own
                .waiting
                .pop_front_if(|request| request.span.end <= interval.span.end)
                .is_some()
            {}
            own.written = interval.span.end..interval.span.end;
            if own.waiting.is_empty() {
                requests.remove(&interval.thread.serial);
            }
        }
        if self.batch.is_full() {
            self.send();
        }
    }

    fn request_start(&mut self, request: &Request) {
        if !self.filter.admits(&request.thread) {
            return;
        }
        let own = self.requests.entry(request.thread.serial).or_default();
        if own.waiting.len() == WAITING_REQUESTS_LIMIT {
            own.write_oldest(&request.thread, self.filter, &mut self.batch);
            own.waiting.pop_front();
        }
        own.waiting.push_back(Request { span: request.span.start..u64::MAX, ..request.clone() });
        if self.batch.is_full() {
            self.send();
        }
    }

    fn request(&mut self, request: &Request) {
        if let Some(open) =
            self.requests.get_mut(&request.thread.serial).and_then(|own| own.waiting.back_mut())
        {
            (open.span.end, open.overlaps_loss) = (request.span.end, request.overlaps_loss);
        }
    }
}
