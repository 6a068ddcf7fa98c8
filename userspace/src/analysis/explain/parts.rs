//! A delay and its parts, as `explain` reports them.

use std::ops::Range;
use std::sync::Arc;

use super::frames::StackFrame;
use crate::analysis::cause_totals::CauseTotals;
use crate::events::Ending;
use crate::timeline::{
    Behind, CallGroup, Cause, CauseName, Cut, IdleCpu, Interval, Parking, Request, Resource,
    ResourceDetails, Segment, State, Thread,
};

pub struct ExplainedDelay {
    pub thread: Arc<Thread>,
    pub span: Range<u64>,
    pub parts: Vec<Part>,
    pub subject: Subject,
    pub cut: Option<Cut>,
    /// Whether the delay had begun before the recording did.
    pub began_earlier: bool,
    pub idle_cpu: Option<IdleCpu>,
    /// The part of the delay that `latency` counts as waiting under the same filter.
    pub wait_ns: u64,
    /// The part of `span` that lies in the filter's window.
    pub counted: Range<u64>,
    /// The request, if the subject is one.
    pub request: Option<Box<Request>>,
    /// For some groups of the request's calls, the group's index and the request that its longest call caused.
    pub callees: Vec<(usize, ExplainedDelay)>,
}

/// What a request was waiting for, in a part of its time that no thread is known to have spent on it.
#[derive(Clone)]
pub enum RequestWait {
    /// The request was queued for the part's owner, and longest behind this other request.
    Queue(Option<Behind>),
    /// The request awaited the calls of the group that has this index.
    Calls(usize, CallGroup),
    /// The part's owner was busy with either this request or another.
    Doubt,
    /// The request's task was on no thread.
    Parked(Parking),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// A wait for a CPU, including the wake-up that began it.
    Wait,
    /// A block that held the thread up, together with the wait for a CPU that followed it.
    Stall,
    Idle,
    /// A wait for an event in a recording without sockets, which cannot show whether it held anything up.
    Undecided,
    /// All of a thread's time in `--span`.
    Span,
    Request,
}

/// Which parts of a delay are followed to their wakers and callees.
#[derive(Clone, Copy)]
pub enum Reach {
    EveryPart,
    /// Only the parts that are large enough to be the delay's cause. This takes fewer and shorter passes.
    LargeParts,
}

impl Reach {
    pub(super) fn least_ns(self, delay: &ExplainedDelay) -> u64 {
        match self {
            Self::EveryPart => 0,
            Self::LargeParts => delay.duration_ns() / 16,
        }
    }
}

/// A list of spans that are in order of time and do not overlap.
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

    /// Returns the range from the start of the first span to the end of the last.
    pub fn extent(&self) -> Range<u64> {
        self.0.first().zip(self.0.last()).map_or(0..0, |(first, last)| first.start..last.end)
    }

    /// Returns the parts of `span` that lie inside the spans of this list. No returned part is empty.
    #[inline]
    pub fn overlaps(&self, span: &Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let later = self.0[self.0.partition_point(|own| own.end <= span.start)..].iter();
        let begun = later.take_while(|own| own.start < span.end);
        begun
            .map(|own| own.start.max(span.start)..own.end.min(span.end))
            .filter(|part| !part.is_empty())
    }
}

/// The sum of some segments of one thread.
pub struct Part {
    pub cause: CauseName,
    pub ns: u64,
    /// The thread whose time this is.
    pub owner: Arc<Thread>,
    /// The spans in which the summed segments lie. If the segments are blocks, they fill the spans exactly.
    pub spans: SpanList,
    /// An example segment, which has the state, the culprit and the CPU of the summed ones. It is `None` for the sum of
    /// blocks that are too many and too short to list, and for unknown time.
    pub segment: Option<Segment>,
    pub resource: Option<Resource>,
    /// Whether the part's blocks are the tries of a wait that timed out and was begun again.
    pub is_retried: bool,
    /// The owner's stack if the part is a block, and otherwise the commonest stack of the task that had the CPU. The
    /// innermost frame comes first.
    pub stack: Arc<[StackFrame]>,
    pub waker_stack: Arc<[StackFrame]>,
    /// How much of a run was work for a garbage collector, by the share of its samples.
    pub collector_ns: u64,
    /// The place in `stack` of the innermost frame that most of the part's samples have.
    pub common_frame: usize,
    /// The requests that [`Self::followed_thread`] served for longest during the spans.
    pub served: Option<Box<Served>>,
    pub request_wait: Option<RequestWait>,
    /// The parts of the time of [`Self::followed_thread`] during the spans.
    pub parts: Vec<Part>,
}

/// The requests with one label that a thread served in some spans.
pub struct Served {
    pub count: u64,
    /// How much of the spans they took.
    pub ns: u64,
    /// The one that took most of the spans.
    pub longest: Request,
    pub(super) longest_ns: u64,
}

/// A priority inversion: a waker (`holder`) was kept off the CPU by a task (`culprit`) that the stalled thread would
/// itself have displaced.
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
        let (segment, resource, is_retried, stack, waker_stack, served, parts) = Default::default();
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
            request_wait: None,
            collector_ns: 0,
            common_frame: 0,
            served,
            parts,
        }
    }

    /// Creates a part for segments that are like `segment` and that fill `spans`.
    pub fn of_segment(segment: &Segment, owner: &Arc<Thread>, spans: SpanList) -> Self {
        let part = Self::without_segment(segment.cause.name(), spans.total_ns(), owner, spans);
        Self { segment: Some(segment.clone()), resource: segment.resource.clone(), ..part }
    }

    /// Creates a part for each of the totals, with the largest first.
    pub fn of_totals(totals: &CauseTotals, owner: &Arc<Thread>, spans: &SpanList) -> Vec<Self> {
        let totals = totals.largest_first().into_iter();
        totals
            .map(|total| Self {
                ns: total.ns,
                ..Self::of_segment(&total.last, owner, spans.clone())
            })
            .collect()
    }

    /// Returns the cause and the CPU if the owner was waiting for a CPU.
    pub fn wait(&self) -> Option<(&Cause, u32)> {
        let segment = self.segment.as_ref().filter(|segment| segment.state != State::Running)?;
        Some((&segment.cause, segment.cpu?))
    }

    pub fn is_block(&self) -> bool {
        self.segment.as_ref().is_some_and(|segment| segment.state == State::Blocked)
    }

    /// Returns whether the part is the time that nothing else accounts for.
    pub fn is_unaccounted(&self) -> bool {
        self.cause == CauseName::Unknown
            && self.segment.is_none()
            && self.resource.is_none()
            && self.request_wait.is_none()
    }

    /// Returns the thread whose own time explains this part: the one that ended a block or holds its lock, or the one that
    /// a request was waiting for.
    pub fn followed_thread(&self) -> Option<&Arc<Thread>> {
        match self.request_wait {
            Some(RequestWait::Queue(_) | RequestWait::Doubt) => Some(&self.owner),
            _ => self.thread().filter(|_| self.is_block()),
        }
    }

    /// Returns the label of the request that the block's waker was serving. A holder that was idle in a transaction
    /// served only the statement that ended it, and so has none.
    pub fn waker_label(&self) -> Option<&Arc<[u8]>> {
        let was_serving =
            self.is_block() && self.details().is_none_or(|of| of.transaction.is_none());
        Some(&self.served.as_ref()?.longest.label).filter(|label| was_serving && !label.is_empty())
    }

    pub fn details(&self) -> Option<&ResourceDetails> {
        self.resource.as_ref()?.details.as_deref()
    }

    /// Returns how many stretches of blocked time the part sums, if it sums more than one.
    pub fn several_blocks(&self) -> Option<usize> {
        Some(self.spans.all().len()).filter(|&count| self.is_block() && count > 1)
    }

    /// Returns the task that had the CPU, that ended the block, or that holds the block's lock. For a run, that task is
    /// the owner.
    pub fn thread(&self) -> Option<&Arc<Thread>> {
        let segment = self.segment.as_ref()?;
        if segment.state == State::Running { Some(&self.owner) } else { segment.culprit() }
    }
}

/// Visits every part with its depth, in callees too. A part is visited after the parts nested in it, so the
/// parts that `visit` adds to it are not visited.
pub fn visit_parts(delays: &mut [ExplainedDelay], visit: &mut impl FnMut(&mut Part, usize)) {
    fn descend(parts: &mut [Part], depth: usize, visit: &mut impl FnMut(&mut Part, usize)) {
        for part in parts {
            descend(&mut part.parts, depth + 1, visit);
            visit(part, depth);
        }
    }
    for delay in delays {
        descend(&mut delay.parts, 0, visit);
        delay
            .callees
            .iter_mut()
            .for_each(|(_, callee)| visit_parts(std::slice::from_mut(callee), visit));
    }
}

impl ExplainedDelay {
    /// Creates a delay that has no parts yet. A later pass over the file gives it its parts.
    pub fn unsplit(thread: Arc<Thread>, span: Range<u64>, subject: Subject) -> Self {
        let (parts, cut, idle_cpu, wait_ns, request) = Default::default();
        Self {
            thread,
            counted: span.clone(),
            span,
            parts,
            subject,
            cut,
            began_earlier: false,
            idle_cpu,
            wait_ns,
            request,
            callees: Vec::new(),
        }
    }

    /// Creates a delay that covers all of a request's time and has no parts yet.
    pub fn of_request(request: Request) -> Self {
        let delay =
            Self::unsplit(request.first_thread().clone(), request.span.clone(), Subject::Request);
        let cut = (request.ending == Ending::Ongoing).then_some(Cut::End);
        Self { cut, request: Some(request.into()), ..delay }
    }

    /// Makes the parts add up to the delay, by adding one part for all the time that nothing accounts for, and puts the
    /// largest part first. That unknown time includes any in which no thread worked on a request.
    pub(super) fn fill_with_unknown(&mut self) {
        self.parts.retain(|part| !part.is_unaccounted());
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

    /// Explains a single delay or block from its own segments, without its wakers and stacks.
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

    /// Creates a stall from its block alone, without its waker and its stack.
    pub fn of_block(thread: &Arc<Thread>, block: &Segment) -> Self {
        let parts = vec![Part::of_segment(block, thread, SpanList::one(&block.span))];
        Self { parts, ..Self::unsplit(thread.clone(), block.span.clone(), Subject::Stall) }
    }

    /// Returns the request that the longest call in the group with this index caused.
    pub fn callee(&self, group: usize) -> Option<&Self> {
        self.callees.iter().find(|(index, _)| *index == group).map(|(_, callee)| callee)
    }

    pub fn duration_ns(&self) -> u64 {
        self.span.end - self.span.start
    }

    /// Returns the largest priority inversion among the parts, if it lasted for a tenth of the delay or more.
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
