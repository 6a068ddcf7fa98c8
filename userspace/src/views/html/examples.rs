//! Prepares the page's examples, which are the requests and delays that have a waterfall. One further pass over the
//! parts of the file around them fills in their slices.

use std::cmp::Reverse;

use anyhow::Result;
use serde::Serialize;

use super::lanes::{Lanes, LanesData};
use super::names::Names;
use super::track::offset_ns;
use super::waterfall::{Step, StepData, sentence};
use crate::analysis::explain::{ExplainedDelay, Subject};
use crate::recording::read::Coverage;
use crate::text::shortened;
use crate::timeline::replay::Survey;
use crate::timeline::{Interval, Observer, describe};
use crate::views::text::{delay as words, delay_tree, likeness};

/// All the tracks of the page share this many slices, but each may have a number between the two `TRACK_LIMITS`.
const SLICES_LIMIT: usize = 60_000;
const TRACK_LIMITS: [usize; 2] = [64, 1200];
const TEXT_COLUMNS: usize = 100;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ExampleKind {
    Request,
    Stall,
    Wait,
    Other,
}

#[derive(Serialize)]
pub struct ExampleData {
    id: String,
    /// The id of the longest example that has the same chain of causes, which may be this one.
    like: String,
    kind: ExampleKind,
    /// A request's label, or the words for a delay's largest part.
    title: String,
    thread: String,
    tid: u32,
    at_ns: i64,
    duration_ns: u64,
    steps: Vec<StepData>,
    #[serde(flatten)]
    lanes: LanesData,
    notes: Vec<String>,
    /// What `explain` prints.
    text: String,
}

impl ExampleKind {
    pub fn of(delay: &ExplainedDelay) -> Self {
        match delay.subject {
            Subject::Request => Self::Request,
            Subject::Stall => Self::Stall,
            Subject::Wait => Self::Wait,
            Subject::Idle | Subject::Undecided | Subject::Span => Self::Other,
        }
    }
}

/// Returns the name of an example in the page's address. It is the same in every export of one recording.
pub fn id(delay: &ExplainedDelay) -> String {
    match &delay.request {
        Some(request) => format!("{}-{}", request.id, delay.span.start),
        None => format!("{}-{}-{}", delay.thread.tid, delay.span.start, delay.duration_ns()),
    }
}

/// Returns the delays with the longest first, and each only once.
pub fn distinct<'a>(delays: impl Iterator<Item = &'a ExplainedDelay>) -> Vec<&'a ExplainedDelay> {
    let mut all = Vec::<&ExplainedDelay>::new();
    for delay in delays {
        if all.iter().all(|other| id(other) != id(delay)) {
            all.push(delay);
        }
    }
    all.sort_by_key(|delay| {
        (matches!(delay.subject, Subject::Idle | Subject::Undecided), Reverse(delay.duration_ns()))
    });
    all
}

struct Pictures<'a> {
    all: Vec<(Step, Lanes)>,
    names: &'a mut Names,
    track_limit: usize,
}

impl Observer for Pictures<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        for (steps, lanes) in &mut self.all {
            if interval.span.end > lanes.window.start && interval.span.start < lanes.window.end {
                steps.add(interval, self.track_limit);
                lanes.add(interval, self.names, self.track_limit);
            }
        }
    }
}

/// `origin_ns` is the start of the report.
pub fn read(
    survey: &Survey,
    delays: &[&ExplainedDelay],
    origin_ns: u64,
    names: &mut Names,
) -> Result<Vec<ExampleData>> {
    let (coverage, index) = (survey.replay.coverage, &survey.replay.file.index);
    let empty = || {
        Vec::from_iter(
            delays
                .iter()
                .map(|delay| (Step::of_delay(delay, coverage), Lanes::around(delay, index))),
        )
    };
    // The foci borrow their threads while the pass fills the pictures, so they come from a second set.
    let plan = empty();
    let foci = plan.iter().flat_map(|(steps, lanes)| lanes.foci().chain(steps.foci()));
    let tracks: usize =
        plan.iter().map(|(steps, lanes)| steps.track_count() + lanes.track_count()).sum();
    let track_limit = (SLICES_LIMIT / tracks.max(1)).clamp(TRACK_LIMITS[0], TRACK_LIMITS[1]);
    let pictures =
        survey.revisit("Drawing", foci, Pictures { all: empty(), names, track_limit })?;
    let pictures = delays.iter().zip(&pictures.all);
    Ok(pictures
        .map(|(delay, picture)| {
            describe_example([delay, first_like(delay, delays)], picture, origin_ns, coverage)
        })
        .collect())
}

fn first_like<'a>(delay: &'a ExplainedDelay, all: &[&'a ExplainedDelay]) -> &'a ExplainedDelay {
    let story = |of: &ExplainedDelay| Some((of.subject, likeness::of_delay(of)?));
    let own = story(delay);
    all.iter().find(|other| own.is_some() && story(other) == own).unwrap_or(&delay)
}

fn describe_example(
    [delay, like]: [&ExplainedDelay; 2],
    (root, lanes): &(Step, Lanes),
    origin_ns: u64,
    coverage: Coverage,
) -> ExampleData {
    let title = match (&delay.request, delay.parts.iter().max_by_key(|part| part.ns)) {
        (Some(request), _) => describe::label(&request.label),
        (None, Some(largest)) => words::part(largest, delay, 1, coverage),
        (None, None) => String::new(),
    };
    let mut steps = Vec::new();
    root.list(0, delay.span.start, &mut steps);
    let lines = delay_tree::lines(
        delay,
        coverage,
        delay_tree::Style { depth: None, columns: Some(TEXT_COLUMNS) },
    );
    ExampleData {
        id: id(delay),
        like: id(like),
        kind: ExampleKind::of(delay),
        title: shortened(title.as_bytes()),
        thread: describe::thread(&delay.thread),
        tid: delay.thread.tid,
        at_ns: offset_ns(delay.span.start, origin_ns),
        duration_ns: delay.duration_ns(),
        steps,
        lanes: lanes.data(delay.span.start),
        notes: words::deadlock_note(delay)
            .into_iter()
            .chain(words::notes(delay))
            .map(|note| sentence(&note))
            .collect(),
        text: Vec::from_iter(lines.iter().map(|line| sentence(line))).join("\n"),
    }
}
