//! Prepares a waterfall. It has a step for each part that `explain` lists, in the same words, with the slices of time
//! that the part sums. What a waker, a busy worker or a callee did meanwhile is nested in the step that waited for it.

use std::ops::Range;

use serde::Serialize;

use super::names::{MANY, Tone};
use super::placement::{Wanted, known_spans};
use super::track::{Slice, SliceData, Track};
use crate::analysis::explain::{ExplainedDelay, Part, RequestWait, StackFrame, Subject};
use crate::events::ResourceKind;
use crate::recording::read::Coverage;
use crate::text::{count, shortened};
use crate::timeline::replay::Focus;
use crate::timeline::{CauseName, Interval, State};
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

struct Builder {
    coverage: Coverage,
    whole_ns: u64,
    steps: usize,
}

#[derive(Clone, Copy)]
struct Place<'a> {
    /// The example, or the request that one of its calls caused.
    delay: &'a ExplainedDelay,
    /// The depth is 1 for the delay's own parts.
    depth: usize,
    /// Whether any block here is a stall, as in a request and in the thread that a request is queued for.
    blocks_hold_up: bool,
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

    fn delay(&mut self, delay: &ExplainedDelay, prefix: &str) -> Step {
        let heading = prefix.to_owned() + &words::heading(delay, delay.duration_ns());
        let mut step =
            self.step(delay.duration_ns(), heading, Tone::Whole, std::slice::from_ref(&delay.span));
        let blocks_hold_up = matches!(delay.subject, Subject::Request | Subject::Stall);
        step.nested = self.parts(&delay.parts, Place { delay, depth: 1, blocks_hold_up });
        step
    }

    fn parts(&mut self, parts: &[Part], place: Place) -> Vec<Step> {
        if self.steps >= STEPS_LIMIT {
            return Vec::new();
        }
        let (listed, others) = words::listed_parts(parts, self.whole_ns);
        let mut steps = Vec::from_iter(listed.iter().map(|part| self.part(part, place)));
        if let Some((number, ns)) = others.filter(|_| place.depth == 1 || !steps.is_empty()) {
            let mut tones =
                parts[listed.len()..].iter().map(|part| tone(part, place.blocks_hold_up));
            let shared = tones.next().filter(|&first| tones.all(|other| other == first));
            let words = count(number as u64, "smaller part");
            steps.push(self.step(ns, words, shared.unwrap_or(Tone::Blocked), &[]));
        }
        steps
    }

    fn part(&mut self, part: &Part, Place { delay, depth, blocks_hold_up }: Place) -> Step {
        let known = known_spans(part, delay.request.as_deref().filter(|_| depth == 1));
        let (text, tone) =
            (words::part(part, delay, depth, self.coverage), tone(part, blocks_hold_up));
        let mut step = self.step(part.ns, text, tone, known.as_deref().unwrap_or_default());
        step.wanted = known.is_none().then(|| Wanted::of_part(part)).flatten();
        step.description.remarks =
            words::remarks(part).iter().map(|remark| sentence(remark)).collect();
        if part.ns < self.whole_ns / DETAIL_DIVISOR {
            return step;
        }
        step.description.stacks = stack::of_part(part, None).map(describe_stack).collect();
        let blocks_hold_up = part.cause == CauseName::Queued;
        step.nested = self.parts(&part.parts, Place { delay, depth: depth + 1, blocks_hold_up });
        if let Some(RequestWait::Calls(index, group)) = &part.request_wait
            && let Some(callee) = delay.callee(*index)
        {
            step.nested
                .push(self.delay(callee, if group.count > 1 { "the longest: " } else { "" }));
        }
        step
    }
}

/// Cuts a line of `explain` to a length that suits the page, whatever labels it quotes.
pub fn sentence(text: &str) -> String {
    console::truncate_str(text, 400, "…").into_owned()
}

fn tone(part: &Part, blocks_hold_up: bool) -> Tone {
    let state = part.segment.as_ref().map(|segment| segment.state);
    let is_for_event = part.resource.as_ref().is_none_or(|resource| {
        use ResourceKind::{Child, Other, Pipe, Poll, Socket, Timer};
        matches!(resource.kind, Child | Other | Pipe | Poll | Socket | Timer)
    });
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
        _ if blocks_hold_up || !is_for_event => Tone::Stall,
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

impl Step {
    pub fn of_delay(delay: &ExplainedDelay, coverage: Coverage) -> Self {
        Builder { coverage, whole_ns: delay.duration_ns(), steps: 0 }.delay(delay, "")
    }

    pub fn track_count(&self) -> usize {
        1 + self.nested.iter().map(Self::track_count).sum::<usize>()
    }

    pub fn foci(&self) -> Vec<Focus<'_>> {
        self.wanted
            .iter()
            .map(Wanted::focus)
            .chain(self.nested.iter().flat_map(Self::foci))
            .collect()
    }

    /// Gives an interval to this step and those nested in it. No track gets more than `limit` slices.
    pub fn add(&mut self, interval: &Interval, limit: usize) {
        if let Some(wanted) = &self.wanted {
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
