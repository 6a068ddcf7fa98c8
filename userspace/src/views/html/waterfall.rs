//! Prepares a waterfall. It has a step for each part that `explain` lists, in the same words, with the slices of time
//! that the part sums. What a waker, a busy worker or a callee did meanwhile is nested in the step that waited for it.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::names::{MANY, Tone};
use super::track::{Slice, SliceData, Track};
use crate::analysis::explain::parts::SpanList;
use crate::analysis::explain::{ExplainedDelay, Part, RequestWait, StackFrame, Subject};
use crate::events::ResourceKind;
use crate::recording::read::Coverage;
use crate::text::{count, shortened};
use crate::timeline::replay::Focus;
use crate::timeline::{Cause, CauseName, Interval, Segment, State, Thread, WaitReason};
use crate::views::text::{delay as words, stack};

/// No part is followed further once a waterfall has this many steps.
const STEPS_LIMIT: usize = 60;
/// A part has its stacks and nested steps only if it is longer than the example divided by this number.
const DETAIL_DIVISOR: u64 = 20;
/// How many frames a stack has while it is closed, and when it is opened.
const BRIEF_FRAMES: usize = 3;
const FRAMES_LIMIT: usize = 48;
/// The most slices that a step has before the picture's own limit is known.
const SLICES_LIMIT: usize = 600;

#[derive(Clone, Serialize)]
struct Description {
    ns: u64,
    words: String,
    tone: Tone,
    remarks: Vec<String>,
    stacks: Vec<StackData>,
}

#[derive(Clone, Serialize)]
struct StackData {
    label: &'static str,
    brief: String,
    frames: Vec<String>,
}

#[derive(Serialize)]
pub struct StepData {
    depth: usize,
    #[serde(flatten)]
    description: Description,
    slices: Vec<SliceData>,
}

pub struct Step {
    description: Description,
    track: Track,
    /// The segments that the step sums, if only a replay can tell when they were.
    wanted: Option<Wanted>,
    nested: Vec<Step>,
}

/// The segments of `owner` that lie in `spans` and have the cause of `example`.
struct Wanted {
    owner: Arc<Thread>,
    spans: SpanList,
    example: Segment,
}

struct Builder {
    coverage: Coverage,
    whole_ns: u64,
    steps: usize,
}

impl Builder {
    fn step(&mut self, ns: u64, words: String, tone: Tone, spans: &[Range<u64>]) -> Step {
        self.steps += 1;
        let mut track = Track::default();
        spans
            .iter()
            .for_each(|span| track.extend(Slice::new(span.clone(), MANY, tone), SLICES_LIMIT));
        let description = Description {
            ns,
            words: sentence(&words),
            tone,
            remarks: Vec::new(),
            stacks: Vec::new(),
        };
        Step { description, track, wanted: None, nested: Vec::new() }
    }

    fn delay(&mut self, delay: &ExplainedDelay) -> Step {
        let (ns, heading) = (delay.duration_ns(), words::heading(delay, delay.duration_ns()));
        let mut step = self.step(ns, heading, Tone::Whole, std::slice::from_ref(&delay.span));
        step.nested = self.parts(delay, &delay.parts, 1);
        step
    }

    /// `depth` is 1 for the delay's own parts.
    fn parts(&mut self, delay: &ExplainedDelay, parts: &[Part], depth: usize) -> Vec<Step> {
        if self.steps >= STEPS_LIMIT {
            return Vec::new();
        }
        let (listed, others) = words::listed_parts(parts, self.whole_ns);
        let mut steps = Vec::from_iter(listed.iter().map(|part| self.part(delay, part, depth)));
        if let Some((number, ns)) = others.filter(|_| !steps.is_empty()) {
            steps.push(self.step(ns, count(number as u64, "smaller part"), Tone::Blocked, &[]));
        }
        steps
    }

    fn part(&mut self, delay: &ExplainedDelay, part: &Part, depth: usize) -> Step {
        let known = known_spans(part, delay);
        let text = words::part(part, delay, depth, self.coverage);
        let mut step = self.step(
            part.ns,
            text,
            tone(part, delay, depth),
            known.as_deref().unwrap_or_default(),
        );
        step.wanted = known.is_none().then(|| Wanted::of_part(part)).flatten();
        step.description.remarks =
            words::remarks(part).iter().map(|remark| sentence(remark)).collect();
        if part.ns < self.whole_ns / DETAIL_DIVISOR {
            return step;
        }
        step.description.stacks = stack::of_part(part, None).map(describe_stack).collect();
        step.nested = self.parts(delay, &part.parts, depth + 1);
        if let Some(RequestWait::Calls(index, group)) = &part.request_wait
            && let Some(callee) = delay.callee(*index)
        {
            let mut callee = self.delay(callee);
            callee
                .description
                .words
                .insert_str(0, if group.count > 1 { "the longest: " } else { "" });
            step.nested.push(callee);
        }
        step
    }
}

/// Cuts a line of `explain` to a length that suits the page, whatever labels it quotes.
pub fn sentence(text: &str) -> String {
    console::truncate_str(text, 400, "…").into_owned()
}

/// Returns the spans that a part fills, or `None` if the part does not say which they are.
fn known_spans(part: &Part, delay: &ExplainedDelay) -> Option<Vec<Range<u64>>> {
    match (&part.request_wait, delay.request.as_ref().and_then(|request| request.socket.as_ref())) {
        (Some(RequestWait::Calls(index, _)), Some(socket)) => {
            let waits = socket
                .waits
                .iter()
                .filter(|wait| matches!(wait.reason, WaitReason::Call(of) if of == *index));
            Some(waits.map(|wait| wait.span.clone()).collect())
        }
        _ => (part.ns >= part.spans.total_ns()).then(|| part.spans.all().to_vec()),
    }
}

fn tone(part: &Part, delay: &ExplainedDelay, depth: usize) -> Tone {
    let state = part.segment.as_ref().map(|segment| segment.state);
    let is_for_event = part.resource.as_ref().is_none_or(|resource| {
        use ResourceKind::{Child, Other, Pipe, Poll, Socket, Timer};
        matches!(resource.kind, Child | Other | Pipe | Poll | Socket | Timer)
    });
    // Any block of a request's own thread holds the request up. Of a waker's blocks, only the kind is known here.
    let holds_up = match delay.subject {
        Subject::Request | Subject::Stall if depth == 1 => true,
        Subject::Idle | Subject::Undecided if depth == 1 => false,
        _ => !is_for_event,
    };
    match (part.cause, state) {
        (CauseName::Queued, _) => Tone::Queue,
        (CauseName::Call, _) => Tone::Call,
        (CauseName::Parked, _) => Tone::Parked,
        (CauseName::Throttled, _) => Tone::Quota,
        (CauseName::Reclaim | CauseName::Steal, _) => Tone::Stall,
        (_, Some(State::Running)) => Tone::Run,
        (_, Some(State::Waking | State::Waiting)) => Tone::Wait,
        (CauseName::Unknown, None | Some(State::Unknown)) if part.resource.is_none() => {
            Tone::Unknown
        }
        _ if holds_up => Tone::Stall,
        _ => Tone::Blocked,
    }
}

fn describe_stack((label, stack): (&'static str, &[StackFrame])) -> StackData {
    let name = |frame: &StackFrame| shortened(frame.text().as_bytes());
    let brief = Vec::from_iter(
        stack::names(stack, None).iter().take(BRIEF_FRAMES).map(|name| shortened(name.as_bytes())),
    )
    .join(" < ");
    let more = (stack.len() > FRAMES_LIMIT)
        .then(|| count((stack.len() - FRAMES_LIMIT) as u64, "more frame"));
    StackData {
        label,
        brief,
        frames: stack.iter().take(FRAMES_LIMIT).map(name).chain(more).collect(),
    }
}

impl Wanted {
    fn of_part(part: &Part) -> Option<Self> {
        let unknown =
            part.is_unaccounted().then(|| Segment::new(0..0, State::Unknown, Cause::Unknown, None));
        let example = part.segment.clone().or(unknown)?;
        Some(Self { owner: part.owner.clone(), spans: part.spans.clone(), example })
    }

    fn is_like(&self, segment: &Segment) -> bool {
        let is_cause = match (&segment.cause, &self.example.cause) {
            (Cause::Task(a), Cause::Task(b)) => {
                (a.serial, a.digest, segment.cpu) == (b.serial, b.digest, self.example.cpu)
            }
            (Cause::Interrupt { name: a, .. }, Cause::Interrupt { name: b, .. }) if a != b => false,
            (a, b) => a.name() == b.name(),
        };
        is_cause && (segment.state == State::Blocked) == (self.example.state == State::Blocked)
    }

    /// Adds the wanted segments of an interval to the track. Segments that only interrupts separate are one slice.
    fn collect(&self, interval: &Interval, tone: Tone, track: &mut Track, limit: usize) {
        let is_interrupt = |segment: &&Segment| {
            matches!(segment.cause, Cause::Interrupt { .. }) && !self.is_like(segment)
        };
        for span in self.spans.overlaps(&interval.span) {
            let (mut slices, mut is_open) = (Vec::<Slice>::new(), false);
            for segment in
                interval.segments_in(&span).iter().filter(|segment| !is_interrupt(segment))
            {
                let piece = segment.span.start.max(span.start)..segment.span.end.min(span.end);
                if piece.is_empty() || !self.is_like(segment) {
                    is_open = false;
                    continue;
                }
                let slice = Slice::new(piece, MANY, tone);
                match slices.last_mut() {
                    // Turns on a crowded CPU lie anywhere in the wait.
                    _ if segment.is_summed => {
                        slices.push(Slice { span: span.clone(), is_merged: true, ..slice })
                    }
                    Some(last) if is_open => {
                        last.absorb(&Slice { is_merged: last.span.end < slice.span.start, ..slice })
                    }
                    _ => slices.push(slice),
                }
                is_open = !segment.is_summed;
            }
            slices.into_iter().for_each(|slice| track.extend(slice, limit));
        }
    }
}

impl Step {
    pub fn of_delay(delay: &ExplainedDelay, coverage: Coverage) -> Self {
        Builder { coverage, whole_ns: delay.duration_ns(), steps: 0 }.delay(delay)
    }

    pub fn track_count(&self) -> usize {
        1 + self.nested.iter().map(Self::track_count).sum::<usize>()
    }

    pub fn foci(&self) -> Vec<Focus<'_>> {
        let own =
            self.wanted.iter().map(|wanted| Focus::Thread(&wanted.owner, wanted.spans.extent()));
        own.chain(self.nested.iter().flat_map(Self::foci)).collect()
    }

    /// Gives an interval to this step and those nested in it. No track gets more than `limit` slices.
    pub fn add(&mut self, interval: &Interval, limit: usize) {
        if let Some(wanted) =
            self.wanted.as_ref().filter(|wanted| wanted.owner.serial == interval.thread.serial)
        {
            wanted.collect(interval, self.description.tone, &mut self.track, limit);
        }
        self.nested.iter_mut().for_each(|step| step.add(interval, limit));
    }

    /// Lists this step and then those nested in it, in the order in which they began.
    pub fn list(&self, depth: usize, origin_ns: u64, all: &mut Vec<StepData>) {
        all.push(StepData {
            depth,
            description: self.description.clone(),
            slices: self.track.data(origin_ns),
        });
        let mut nested = Vec::from_iter(&self.nested);
        nested.sort_by_key(|step| step.track.start_ns().unwrap_or(u64::MAX));
        nested.into_iter().for_each(|step| step.list(depth + 1, origin_ns, all));
    }
}
