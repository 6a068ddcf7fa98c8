//! A delay and its parts, as `explain` reports them.

use std::ops::Range;
use std::sync::Arc;

use super::shown_frames::StackFrame;
use crate::report::cause_totals::CauseTotals;
use crate::sched::{Cause, CauseName, Cut, IdleCpu, Segment, State, Thread};

pub struct ExplainedDelay {
    pub thread: Arc<Thread>,
    pub span: Range<u64>,
    pub parts: Vec<Part>,
    pub has_block: bool,
    pub cut: Option<Cut>,
    pub idle_cpu: Option<IdleCpu>,
    /// What `latency` counts of it under the same filter.
    pub wait_ns: u64,
    pub is_beyond_window: bool,
}

/// The sum of some segments of one thread.
pub struct Part {
    pub cause: CauseName,
    pub ns: u64,
    /// Whose time this is.
    pub owner: Arc<Thread>,
    /// The segments lie somewhere in here.
    pub span: Range<u64>,
    /// One that has their state, culprit and CPU. `None` for the sum of blocks too many and short
    /// to list, and for unknown time.
    pub segment: Option<Segment>,
    /// Innermost first: the culprit's hottest, or the owner's while it was blocked.
    pub stack: Arc<[StackFrame]>,
    pub waker_stack: Arc<[StackFrame]>,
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
        span: Range<u64>,
    ) -> Self {
        let (segment, stack, waker_stack, parts) = Default::default();
        Self { cause, ns, owner: owner.clone(), span, segment, stack, waker_stack, parts }
    }

    /// For the part of one segment that lies in `span`.
    pub fn of_segment(segment: &Segment, owner: &Arc<Thread>, span: Range<u64>) -> Self {
        let part = Self::without_segment(segment.cause.name(), span.end - span.start, owner, span);
        Self { segment: Some(segment.clone()), ..part }
    }

    /// The largest first.
    pub fn of_totals(totals: &CauseTotals, owner: &Arc<Thread>, span: &Range<u64>) -> Vec<Self> {
        let totals = totals.largest_first().into_iter();
        totals
            .map(|total| Self {
                ns: total.ns,
                ..Self::of_segment(&total.last, owner, span.clone())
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

    /// The task that had the CPU, or that ended the block.
    pub fn thread(&self) -> Option<&Arc<Thread>> {
        match &self.segment.as_ref()?.cause {
            Cause::Running => Some(&self.owner),
            cause => cause.culprit(),
        }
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
