//! Prepares the lanes below a waterfall. They show what the example's threads and their wakers were doing around it,
//! and who held each CPU. A slice that reaches beyond the picture keeps its true length.

use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::names::{Names, Tone};
use super::subject;
use super::track::{Slice, SliceData, Track, offset_ns};
use crate::analysis::cause_totals::CauseTotals;
use crate::analysis::explain::{ExplainedDelay, Part, RequestWait};
use crate::events::cpus::CPU_LIMIT;
use crate::recording::read::index::FileIndex;
use crate::timeline::replay::Focus;
use crate::timeline::{Cause, CauseName, Interval, Kind, Segment, Thread, Verdict, describe};

/// The most CPUs that have lanes. Of a larger machine, only the CPUs that the example concerns have them.
const CPUS_SHOWN: usize = 8;
const THREADS_SHOWN: usize = 5;
/// A block gets an arrow only if it is longer than the picture divided by this number.
const ARROW_SHARE: u64 = 100;
const LEAST_MARGIN_NS: u64 = 100_000;

/// The times count from the start of the example.
#[derive(Serialize)]
pub struct LanesData {
    window: [i64; 2],
    threads: Vec<LaneData>,
    cpus: Vec<LaneData>,
    /// Each wake-up's time, and the lanes of the waker and the woken.
    arrows: Vec<(i64, usize, usize)>,
}

#[derive(Serialize)]
struct LaneData {
    title: String,
    slices: Vec<SliceData>,
}

pub struct Lanes {
    pub window: Range<u64>,
    /// The example's thread, and then the chain of those that it waited for.
    threads: Vec<(Arc<Thread>, Track)>,
    cpus: Vec<(u32, Track)>,
    arrows: Vec<(u64, usize, usize)>,
}

/// Returns the delay's parts along the chain of its longest waits, through callees too. The parts of a level are together.
fn main_chain(delay: &ExplainedDelay) -> Vec<&Part> {
    let (mut delay, mut parts, mut chain) = (delay, &delay.parts, Vec::new());
    while let Some(longest) = parts.iter().max_by_key(|part| part.ns) {
        chain.extend(parts.iter().filter(|part| part.ns >= longest.ns / 10));
        let callee = match longest.request_wait {
            Some(RequestWait::Calls(group, _)) => delay.callee(group),
            _ => None,
        };
        (delay, parts) = callee.map_or((delay, &longest.parts), |callee| (callee, &callee.parts));
    }
    chain
}

/// Returns the first `limit` items that differ in their keys, each with an empty track.
fn first_distinct<T, K: PartialEq>(
    items: impl Iterator<Item = T>,
    key: impl Fn(&T) -> K,
    limit: usize,
) -> Vec<(T, Track)> {
    let mut kept = Vec::new();
    for item in items {
        if kept.len() < limit && kept.iter().all(|(other, _)| key(other) != key(&item)) {
            kept.push((item, Track::default()));
        }
    }
    kept
}

impl Lanes {
    pub fn around(delay: &ExplainedDelay, index: &FileIndex) -> Self {
        let (chain, recorded) = (main_chain(delay), subject::recorded(index));
        let followed = chain.iter().flat_map(|part| [Some(&part.owner), part.followed_thread()]);
        let threads = [&delay.thread].into_iter().chain(followed.flatten()).cloned();

        let activations = delay.request.iter().flat_map(|request| &request.activations);
        let is_small = index.sampled_cpus.len() <= CPUS_SHOWN;
        let cpus = (chain.iter().copied().chain(&delay.parts))
            .filter_map(|part| part.segment.as_ref()?.cpu)
            .chain(delay.idle_cpu.as_ref().map(|idle| idle.cpu))
            .chain(activations.map(|activation| activation.cpu))
            .chain(index.sampled_cpus.iter().copied().filter(|_| is_small))
            .filter(|&cpu| cpu < CPU_LIMIT);
        let mut cpus = first_distinct(cpus, |&cpu| cpu, CPUS_SHOWN);
        cpus.sort_by_key(|&(cpu, _)| cpu);

        let (margin_ns, span) = (delay.duration_ns().max(LEAST_MARGIN_NS), &delay.span);
        let start_ns = span.start.saturating_sub(margin_ns).max(recorded.start).min(span.start);
        let end_ns = span.end.saturating_add(margin_ns).min(recorded.end).max(span.end);
        Self {
            window: start_ns..end_ns,
            threads: first_distinct(threads, |thread| thread.serial, THREADS_SHOWN),
            cpus,
            arrows: Vec::new(),
        }
    }

    pub fn track_count(&self) -> usize {
        self.threads.len() + self.cpus.len()
    }

    pub fn foci(&self) -> impl Iterator<Item = Focus<'_>> {
        let threads =
            self.threads.iter().map(|(thread, _)| Focus::Thread(thread, self.window.clone()));
        threads.chain([Focus::Running(self.window.clone())])
    }

    /// Adds an interval that reaches into the window. No track gets more than `limit` slices.
    pub fn add(&mut self, interval: &Interval, names: &mut Names, limit: usize) {
        let Self { window, threads, cpus, arrows } = self;
        // A run comes in pieces, and those outside the window are not replayed.
        let may_be_longer = |span: &Range<u64>| match &interval.kind {
            Kind::Run { .. } if span.start <= window.start || span.end >= window.end => true,
            Kind::Block(block) if block.began_earlier => true,
            _ => interval.cut.is_some() && span.end == interval.span.end,
        };
        let mut add = |track: &mut Track, span: Range<u64>, (name, tone)| {
            let slice = Slice {
                is_partial: may_be_longer(&span),
                ..Slice::new(span, names.place_of(name, tone), tone)
            };
            match interval.kind {
                _ if slice.span.is_empty() => {}
                Kind::Run { .. } => track.extend(slice, limit),
                _ => track.add(slice, limit),
            }
        };
        if let Kind::Run { cpu, .. } = interval.kind
            && let Some((_, track)) = cpus.iter_mut().find(|(shown, _)| *shown == cpu)
        {
            add(track, interval.span.clone(), (describe::thread(interval.thread), Tone::Thread));
        }
        let lane_of =
            |thread: &Thread| threads.iter().position(|(shown, _)| shown.serial == thread.serial);
        let Some(lane) = lane_of(interval.thread) else { return };
        if let Some((block, segment)) = interval.block()
            && interval.span.end < window.end
            && interval.span.end - block.first_try_ns > (window.end - window.start) / ARROW_SHARE
            && let Some(from) = segment.cause.culprit().and_then(|waker| lane_of(waker))
            && arrows.len() < limit
        {
            arrows.push((interval.span.end, from, lane));
        }
        // A wait is one slice, however often its CPU changed hands. Only throttling is set apart.
        let is_throttled = |segment: &Segment| segment.cause.name() == CauseName::Throttled;
        for run in interval.outline().chunk_by(|a, b| is_throttled(a) == is_throttled(b)) {
            let span = run[0].span.start..run[run.len() - 1].span.end;
            add(&mut threads[lane].1, span, label(run, &interval.kind));
        }
    }

    pub fn data(&self, origin_ns: u64) -> LanesData {
        let lane = |title, track: &Track| LaneData { title, slices: track.data(origin_ns) };
        let (threads, cpus) = (self.threads.iter(), self.cpus.iter());
        LanesData {
            window: [self.window.start, self.window.end].map(|ns| offset_ns(ns, origin_ns)),
            threads: threads.map(|(thread, track)| lane(describe::thread(thread), track)).collect(),
            cpus: cpus.map(|(cpu, track)| lane(format!("CPU {cpu}"), track)).collect(),
            arrows: Vec::from_iter(
                self.arrows.iter().map(|&(ns, from, to)| (offset_ns(ns, origin_ns), from, to)),
            ),
        }
    }
}

/// Names some segments of one interval, of which there is at least one.
fn label(segments: &[Segment], kind: &Kind) -> (String, Tone) {
    let first = &segments[0];
    match kind {
        Kind::Delay(_) if matches!(first.cause, Cause::Throttled { .. }) => {
            (describe::cause(&first.cause), Tone::Quota)
        }
        Kind::Delay(_) => (format!("waiting: {}", main_cause(segments)), Tone::Wait),
        Kind::Block(block) => {
            let (word, tone) = match block.verdict {
                Verdict::Stall => ("stalled", Tone::Stall),
                _ => ("blocked", Tone::Blocked),
            };
            let resource = first
                .resource
                .as_ref()
                .map(|on| format!(": {}", describe::short_resource(Some(on))));
            (format!("{word}{}", resource.unwrap_or_default()), tone)
        }
        Kind::Run { .. } if matches!(first.cause, Cause::Running) => {
            (describe::cause(&first.cause), Tone::Run)
        }
        Kind::Run { .. } => (describe::cause(&first.cause), Tone::Stall),
        Kind::Unknown => (describe::cause(&first.cause), Tone::Unknown),
    }
}

/// Names the largest cause among the segments of a wait, and says so if others had a tenth of the wait.
pub fn main_cause(segments: &[Segment]) -> String {
    let mut totals = CauseTotals::default();
    segments.iter().for_each(|segment| totals.add(segment, segment.span.end - segment.span.start));
    let totals = totals.largest_first();
    let all_ns: u64 = totals.iter().map(|total| total.ns).sum();
    match totals.first() {
        None => String::new(),
        Some(main) if main.last.is_summed => "many tasks in turn".to_owned(),
        Some(main) if main.ns >= all_ns / 10 * 9 => describe::cause(&main.last.cause),
        Some(main) => describe::cause(&main.last.cause) + " and others",
    }
}
