//! A delay and its parts, as `explain` reports them.

use std::ops::Range;
use std::sync::Arc;

use crate::analysis::cause_totals::CauseTotals;
use crate::code::software::KnownWait;
use crate::code::symbols::Frame;
use crate::events::Ending;
use crate::timeline::{
    Cause, CauseName, Cut, IdleCpu, Interval, Request, Resource, Segment, State, Thread,
};

pub struct ExplainedDelay {
    pub thread: Arc<Thread>,
    pub span: Range<u64>,
    pub parts: Vec<Part>,
    pub subject: Subject,
    pub cut: Option<Cut>,
    pub idle_cpu: Option<IdleCpu>,
    /// What `latency` counts of it under the same filter.
    pub wait_ns: u64,
    pub is_beyond_window: bool,
    /// Where that is the subject.
    pub request: Option<Box<Request>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A wait for a CPU, with its wake-up.
    Wait,
    /// The same with the block before it.
    Stall,
    Idle,
    /// All of a thread's time in `--span`.
    Span,
    Request,
}

/// Spans in order of time, of which none overlaps another.
#[derive(Clone)]
pub struct SpanList(Arc<[Range<u64>]>);

impl SpanList {
    pub fn new(spans: impl Iterator<Item = Range<u64>>) -> Self {
        Self(spans.collect())
    }

    pub fn one(span: &Range<u64>) -> Self {
        Self::new([span.clone()].into_iter())
    }

    pub fn all(&self) -> &[Range<u64>] {
        &self.0
    }

    pub fn total_ns(&self) -> u64 {
        self.0.iter().map(|span| span.end - span.start).sum()
    }

    /// From the start of the first to the end of the last.
    pub fn extent(&self) -> Range<u64> {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    /// The parts of `span` that lie in them. None is empty.
    #[inline]
    pub fn overlaps(&self, span: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let later = self.0[self.0.partition_point(|own| own.end <= span.start)..].iter();
        let begun = later.take_while(|own| own.start < span.end);
        begun
            .map(|own| own.start.max(span.start)..own.end.min(span.end))
            .filter(|part| !part.is_empty())
    }
}

/// A frame with its line, as `explain` keeps it.
#[derive(Clone, Debug)]
pub struct StackFrame {
    pub frame: Frame,
    /// The source file's path, and the line's number.
    pub line: Option<(String, u32)>,
}

/// The sum of some segments of one thread.
pub struct Part {
    pub cause: CauseName,
    pub ns: u64,
    /// Whose time this is.
    pub owner: Arc<Thread>,
    /// The segments lie somewhere in these. Those of blocks fill them.
    pub spans: SpanList,
    /// One that has their state, culprit and CPU. `None` for the sum of blocks too many and short
    /// to list, and for unknown time.
    pub segment: Option<Segment>,
    pub resource: Option<Resource>,
    /// Whether its blocks are tries of a wait that timed out and was begun again.
    pub is_retried: bool,
    /// Innermost first: the culprit's hottest, or the owner's while it was blocked.
    pub stack: Arc<[StackFrame]>,
    pub waker_stack: Arc<[StackFrame]>,
    /// The server's own lock that the stack of a block shows it to be.
    pub known_wait: Option<&'static KnownWait>,
    /// Of the request that the waker was in for longest meanwhile.
    pub waker_label: Option<Arc<[u8]>>,
    /// What the waker was doing meanwhile.
    pub parts: Vec<Part>,
}

/// A waker kept off the CPU by a task that the stalled thread would itself have displaced.
pub struct Inversion<'a> {
    pub holder: &'a Arc<Thread>,
    pub culprit: &'a Arc<Thread>,
    pub ns: u64,
}

impl Part {
    pub fn without_segment(
        cause: CauseName,
        ns: u64,
        owner: &Arc<Thread>,
        spans: SpanList,
    ) -> Self {
        let (segment, resource, is_retried, stack, waker_stack, waker_label, parts) =
            Default::default();
        let owner = owner.clone();
        Self {
            cause,
            ns,
            owner,
            spans,
            segment,
            resource,
            is_retried,
            stack,
            waker_stack,
            known_wait: None,
            waker_label,
            parts,
        }
    }

    /// For segments like this one that fill `spans`.
    pub fn of_segment(segment: &Segment, owner: &Arc<Thread>, spans: SpanList) -> Self {
        let part = Self::without_segment(segment.cause.name(), spans.total_ns(), owner, spans);
        Self { segment: Some(segment.clone()), resource: segment.resource.clone(), ..part }
    }

    /// The largest first.
    pub fn of_totals(totals: &CauseTotals, owner: &Arc<Thread>, spans: &SpanList) -> Vec<Self> {
        let totals = totals.largest_first().into_iter();
        totals
            .map(|total| Self {
                ns: total.ns,
                ..Self::of_segment(&total.last, owner, spans.clone())
            })
            .collect()
    }

    /// The cause and the CPU, if the owner was waiting for one.
    pub fn wait(&self) -> Option<(&Cause, u32)> {
        let segment = self.segment.as_ref().filter(|segment| segment.state != State::Running)?;
        Some((&segment.cause, segment.cpu?))
    }

    pub fn is_block(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.state == State::Blocked)
    }

    /// How many stretches of blocked time it sums, if more than one.
    pub fn several_blocks(&self) -> Option<usize> {
        Some(self.spans.all().len()).filter(|&count| self.is_block() && count > 1)
    }

    /// The task that had the CPU, that ended the block, or that has its lock.
    pub fn thread(&self) -> Option<&Arc<Thread>> {
        let segment = self.segment.as_ref()?;
        if segment.state == State::Running { Some(&self.owner) } else { segment.culprit() }
    }
}

/// Visits every part with its depth, each before its own parts.
pub fn visit_parts(delays: &mut [ExplainedDelay], visit: &mut impl FnMut(&mut Part, usize)) {
    fn descend(parts: &mut [Part], depth: usize, visit: &mut impl FnMut(&mut Part, usize)) {
        for part in parts {
            visit(part, depth);
            descend(&mut part.parts, depth + 1, visit);
        }
    }
    delays.iter_mut().for_each(|delay| descend(&mut delay.parts, 0, visit));
}

impl ExplainedDelay {
    /// Another pass over the file gives it its parts.
    pub fn unsplit(thread: Arc<Thread>, span: Range<u64>, subject: Subject) -> Self {
        let (parts, cut, idle_cpu, wait_ns, is_beyond_window, request) = Default::default();
        Self { thread, span, parts, subject, cut, idle_cpu, wait_ns, is_beyond_window, request }
    }

    /// All of a request's time, which is still to be split.
    pub fn of_request(request: Request) -> Self {
        let delay =
            Self::unsplit(request.first_thread().clone(), request.span.clone(), Subject::Request);
        let cut = (request.ending == Ending::Ongoing).then_some(Cut::End);
        Self { cut, request: Some(request.into()), ..delay }
    }

    /// Makes the parts add up to the delay, with one part for all the time that nothing accounts for, and puts the largest
    /// first. Such time includes that in which no thread worked on a request.
    pub(super) fn fill_with_unknown(&mut self) {
        let is_unknown = |part: &Part| {
            part.cause == CauseName::Unknown && part.segment.is_none() && part.resource.is_none()
        };
        self.parts.retain(|part| !is_unknown(part));
        let unknown_ns =
            self.duration_ns().saturating_sub(self.parts.iter().map(|part| part.ns).sum());
        let unknown = Part::without_segment(
            CauseName::Unknown,
            unknown_ns,
            &self.thread,
            SpanList::one(&self.span),
        );
        self.parts.extend((unknown_ns > 0).then_some(unknown));
        self.parts.sort_by_key(|part| (std::cmp::Reverse(part.ns), part.cause));
    }

    /// A delay or a stall by itself, without its wakers and stacks.
    pub fn of_interval(interval: &Interval) -> Self {
        let (thread, spans) = (interval.thread, SpanList::one(&interval.span));
        let subject = if interval.wait().is_some() { Subject::Wait } else { Subject::Stall };
        let mut totals = CauseTotals::by_cpu();
        interval
            .segments()
            .iter()
            .for_each(|segment| totals.add(segment, segment.within_ns(&interval.span)));
        Self {
            parts: Part::of_totals(&totals, thread, &spans),
            cut: interval.cut,
            idle_cpu: interval.idle_cpu(),
            wait_ns: interval.wait().map_or(0, |wait| wait.end - wait.start),
            ..Self::unsplit(thread.clone(), interval.span.clone(), subject)
        }
    }

    pub fn duration_ns(&self) -> u64 {
        self.span.end - self.span.start
    }

    /// The largest, if it is a tenth of the delay or more.
    pub fn inversion(&self) -> Option<Inversion<'_>> {
        let (mut found, mut unvisited) = (Vec::new(), Vec::from_iter(&self.parts));
        while let Some(part) = unvisited.pop() {
            unvisited.extend(&part.parts);
            if let Some((Cause::Task(culprit), _)) = part.wait()
                && part.owner.prio > self.thread.prio
                && culprit.prio > self.thread.prio
            {
                found.push(Inversion { holder: &part.owner, culprit, ns: part.ns });
            }
        }
        let largest = found.into_iter().max_by_key(|inversion| inversion.ns);
        largest.filter(|inversion| inversion.ns >= self.duration_ns() / 10)
    }
}
