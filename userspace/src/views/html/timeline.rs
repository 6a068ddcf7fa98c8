//! Prepares the page's timelines. Each shows who held each CPU around one of the worst delays, and what the delayed
//! thread and its wakers were doing.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::analysis::explain::{ExplainedDelay, Part};
use crate::recording::read::index::FileIndex;
use crate::text::shortened;
use crate::timeline::replay::{Focus, Survey};
use crate::timeline::{Interval, Kind, Observer, Segment, State, Thread, Verdict, describe};

const CPUS_SHOWN: usize = 8;
/// The most slices that a track may have. Past this limit, short neighbouring slices are merged.
const SLICES_LIMIT: usize = 1200;
const WAKERS_SHOWN: usize = 3;
/// A block gets an arrow only if it is longer than the timeline divided by this number.
const ARROW_SHARE: u64 = 100;
const NAMES_LIMIT: usize = 4000;
/// The names that begin the list of names. The page's scripts know them by their indices.
const FIXED_NAMES: [&str; 4] = ["many short slices", "running", "blocked", "unknown"];
const MANY: usize = 0;

/// A slice of a track, as its start, its length and the index of its name.
type Slice = (u64, u64, usize);

/// One timeline as the page gets it. Its times count from the timeline's own start.
#[derive(Serialize)]
pub struct TimelineData {
    length_ns: u64,
    delay_start_ns: u64,
    own: Vec<Slice>,
    wakers: Vec<WakerData>,
    arrows: Vec<Arrow>,
    cpus: Vec<CpuData>,
}

/// A wake-up's time, and the lanes of the waker and the woken. The delayed thread has lane 0.
type Arrow = (u64, usize, usize);

#[derive(Serialize)]
struct WakerData {
    title: String,
    slices: Vec<Slice>,
}

#[derive(Serialize)]
struct CpuData {
    cpu: u32,
    slices: Vec<Slice>,
}

/// The slices of one lane, each with the index of its name.
#[derive(Default)]
struct Track {
    slices: Vec<(Range<u64>, usize)>,
    /// Neighbouring slices that are shorter than this have been merged.
    grain_ns: u64,
}

impl Track {
    fn add(&mut self, span: Range<u64>, name: usize) {
        self.slices.push((span, name));
        if self.slices.len() > SLICES_LIMIT {
            self.coarsen();
            while self.slices.len() > SLICES_LIMIT / 2 {
                self.grain_ns = self.grain_ns.saturating_mul(2).max(1000);
                self.coarsen();
            }
        }
    }

    fn coarsen(&mut self) {
        let grain_ns = self.grain_ns;
        self.slices.dedup_by(|(next, next_name), (last, last_name)| {
            let is_fine = |span: &Range<u64>| span.end - span.start < grain_ns;
            let is_near = next.start.saturating_sub(last.end) < grain_ns;
            let merges = is_near && is_fine(next) && (is_fine(last) || *last_name == MANY);
            if merges {
                (last.end, *last_name) = (
                    last.end.max(next.end),
                    if last_name == next_name { *last_name } else { MANY },
                );
            }
            merges
        });
    }

    fn slices_from(&self, origin_ns: u64) -> Vec<Slice> {
        self.slices
            .iter()
            .map(|(span, name)| (span.start - origin_ns, span.end - span.start, *name))
            .collect()
    }
}

struct Timeline {
    window: Range<u64>,
    delay: Range<u64>,
    /// The delayed thread, and then its chain of wakers.
    threads: Vec<(Arc<Thread>, Track)>,
    arrows: Vec<Arrow>,
    cpus: Vec<(u32, Track)>,
}

#[derive(Default)]
struct Names {
    all: Vec<String>,
    places: FxHashMap<String, usize>,
}

impl Names {
    fn place_of(&mut self, name: &str) -> usize {
        match self.places.get(name) {
            Some(&place) => place,
            None if self.all.len() >= NAMES_LIMIT => MANY,
            None => {
                self.all.push(shortened(name.as_bytes()));
                *self.places.entry(name.to_owned()).or_insert(self.all.len() - 1)
            }
        }
    }
}

pub struct Timelines {
    timelines: Vec<Timeline>,
    names: Names,
    shows_blocks: bool,
}

/// Returns an empty track for the delayed thread, one for the waker of its longest block, and so on along the chain.
fn chain_of(delay: &ExplainedDelay) -> Vec<(Arc<Thread>, Track)> {
    fn longest_block(parts: &[Part]) -> Option<&Part> {
        parts.iter().filter(|part| part.is_block()).max_by_key(|part| part.ns)
    }
    let blocks =
        std::iter::successors(longest_block(&delay.parts), |part| longest_block(&part.parts));
    let mut chain = vec![(delay.thread.clone(), Track::default())];
    for waker in blocks.map_while(Part::thread).take(WAKERS_SHOWN) {
        if chain.iter().all(|(shown, _)| shown.serial != waker.serial) {
            chain.push((waker.clone(), Track::default()));
        }
    }
    chain
}

impl Timelines {
    pub fn read(survey: &Survey, delays: &[ExplainedDelay], shows_blocks: bool) -> Result<Self> {
        let empty = Self::around(delays, &survey.replay.file.index, shows_blocks);
        let mut lanes = Vec::new();
        for Timeline { window, threads, .. } in &empty.timelines {
            let threads = threads.iter().map(|(thread, _)| Some(thread.clone())).chain([None]);
            lanes.extend(threads.map(|thread| (thread, window.clone())));
        }
        let foci = lanes.iter().map(|(thread, span)| match thread {
            Some(thread) => Focus::Thread(thread, span.clone()),
            None => Focus::Running(span.clone()),
        });
        survey.revisit("Drawing", foci, empty)
    }

    fn around(delays: &[ExplainedDelay], index: &FileIndex, shows_blocks: bool) -> Self {
        let timeline = |delay: &ExplainedDelay| {
            let waited_on = delay.parts.iter().filter_map(|part| Some(part.wait()?.1));
            let mut cpus = Vec::new();
            for cpu in waited_on
                .chain(delay.idle_cpu.as_ref().map(|idle| idle.cpu))
                .chain(index.sampled_cpus.iter().copied())
            {
                if cpus.len() < CPUS_SHOWN && !cpus.contains(&cpu) {
                    cpus.push(cpu);
                }
            }
            cpus.sort_unstable();
            let margin_ns = delay.duration_ns().max(100_000);
            let start_ns = delay
                .span
                .start
                .saturating_sub(margin_ns)
                .max(index.sampled.start)
                .min(delay.span.start);
            let end_ns =
                delay.span.end.saturating_add(margin_ns).min(index.sampled.end).max(delay.span.end);
            Timeline {
                window: start_ns..end_ns,
                delay: delay.span.clone(),
                threads: chain_of(delay),
                arrows: Vec::new(),
                cpus: cpus.into_iter().map(|cpu| (cpu, Track::default())).collect(),
            }
        };
        let mut names = Names::default();
        FIXED_NAMES.iter().for_each(|name| _ = names.place_of(name));
        Self { timelines: delays.iter().map(timeline).collect(), names, shows_blocks }
    }

    /// Returns the names that slices refer to, and the data of each timeline.
    pub fn finish(self) -> (Vec<String>, Vec<TimelineData>) {
        let describe = |Timeline { window, delay, threads, arrows, cpus }: &Timeline| {
            let waker = |(thread, track): &(Arc<Thread>, Track)| WakerData {
                title: describe::thread(thread),
                slices: track.slices_from(window.start),
            };
            let cpus = cpus
                .iter()
                .map(|(cpu, track)| CpuData { cpu: *cpu, slices: track.slices_from(window.start) });
            TimelineData {
                length_ns: window.end - window.start,
                delay_start_ns: delay.start - window.start,
                own: threads[0].1.slices_from(window.start),
                wakers: threads[1..].iter().map(waker).collect(),
                arrows: arrows.clone(),
                cpus: cpus.collect(),
            }
        };
        (self.names.all, self.timelines.iter().map(describe).collect())
    }
}

fn label(segment: &Segment, kind: &Kind, shows_blocks: bool) -> String {
    let cause = describe::cause(&segment.cause);
    match segment.state {
        _ if segment.is_summed => "waiting: many tasks in turn".to_owned(),
        State::Waking | State::Waiting => format!("waiting: {cause}"),
        State::Blocked if shows_blocks && segment.resource.is_some() => {
            let is_stall = matches!(kind, Kind::Block(block) if block.verdict == Verdict::Stall);
            let word = if is_stall { "stalled" } else { "blocked" };
            format!("{word}: {}", describe::short_resource(segment.resource.as_ref()))
        }
        State::Blocked => "blocked".to_owned(),
        State::Running | State::Unknown => cause,
    }
}

impl Observer for Timelines {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        for Timeline { window, threads, arrows, cpus, .. } in &mut self.timelines {
            if interval.span.end <= window.start || interval.span.start >= window.end {
                continue;
            }
            let mut add = |track: &mut Track, span: &Range<u64>, name: &str| {
                let span = span.start.max(window.start)..span.end.min(window.end);
                if !span.is_empty() {
                    track.add(span, self.names.place_of(name));
                }
            };
            if let Kind::Run { cpu, .. } = interval.kind
                && let Some((_, track)) = cpus.iter_mut().find(|(shown, _)| *shown == cpu)
            {
                add(track, &interval.span, &describe::thread(interval.thread));
            }
            let lane_of = |thread: &Thread| {
                threads.iter().position(|(shown, _)| shown.serial == thread.serial)
            };
            let Some(lane) = lane_of(interval.thread) else { continue };
            if let Some((block, segment)) = interval.block()
                && interval.span.end < window.end
                && interval.span.end - block.first_try_ns
                    > (window.end - window.start) / ARROW_SHARE
                && let Some(from) = segment.cause.culprit().and_then(|waker| lane_of(waker))
            {
                arrows.push((interval.span.end - window.start, from, lane));
            }
            let label = |segment: &Segment| label(segment, &interval.kind, self.shows_blocks);
            // Where waking turns into waiting with the same cause, the two segments make one slice.
            let is_same = |a: &Segment, b: &Segment| a.state != b.state && label(a) == label(b);
            for run in interval.outline().chunk_by(is_same) {
                let span = run[0].span.start..run[run.len() - 1].span.end;
                add(&mut threads[lane].1, &span, &label(&run[0]));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_track_is_bounded_and_keeps_its_long_slices() {
        let mut track = Track::default();
        let crowd = |from_ns: u64| {
            (0..100_000).map(move |index| {
                (from_ns + index * 900..from_ns + index * 900 + 800, 5 + index as usize % 2)
            })
        };
        let long = (100_000_000..150_000_000, 9);
        crowd(0)
            .chain([long.clone()])
            .chain(crowd(150_000_000))
            .for_each(|(span, name)| track.add(span, name));
        assert!(track.slices.len() <= SLICES_LIMIT && track.slices.contains(&long));
    }
}
