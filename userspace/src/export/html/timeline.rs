//! Who held each CPU around each of the worst delays, and what the delayed thread was doing.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use super::shortened;
use crate::report::describe;
use crate::report::explain::{Detail, Explained};
use crate::saved::index::FileIndex;
use crate::sched::{Interval, Kind};

const CPUS_SHOWN: usize = 8;
/// In a lane. Past this, short neighbours are merged.
const SLICES_LIMIT: usize = 1200;
const NAMES_LIMIT: usize = 4000;
/// The page knows these by their places.
const FIXED_NAMES: [&str; 4] = ["many short slices", "running", "blocked", "unknown"];
const MANY: usize = 0;

/// Slices that lie together, each with the place of its name.
#[derive(Default)]
struct Lane {
    slices: Vec<(Range<u64>, usize)>,
    /// Slices shorter than this have been merged.
    grain_ns: u64,
}

impl Lane {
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

    fn to_json(&self, origin_ns: u64) -> Vec<Value> {
        self.slices
            .iter()
            .map(|(span, name)| json!([span.start - origin_ns, span.end - span.start, name]))
            .collect()
    }
}

struct Timeline {
    window: Range<u64>,
    delay: Range<u64>,
    serial: u64,
    own: Lane,
    cpus: Vec<(u32, Lane)>,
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
}

impl Timelines {
    pub fn around(delays: &[Explained], index: &FileIndex) -> Self {
        let timeline = |delay: &Explained| {
            let waited_on = delay.parts.iter().filter_map(|part| match part.detail {
                Detail::Waited { cpu, .. } => Some(cpu),
                _ => None,
            });
            let mut cpus = Vec::new();
            for cpu in waited_on
                .chain(delay.idle_cpu.map(|idle| idle.cpu))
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
                serial: delay.thread.serial,
                own: Lane::default(),
                cpus: cpus.into_iter().map(|cpu| (cpu, Lane::default())).collect(),
            }
        };
        let mut names = Names::default();
        FIXED_NAMES.iter().for_each(|name| _ = names.place_of(name));
        Self { timelines: delays.iter().map(timeline).collect(), names }
    }

    #[inline]
    pub fn add(&mut self, interval: &Interval) {
        for Timeline { window, serial, own, cpus, .. } in &mut self.timelines {
            if interval.end_ns <= window.start || interval.start_ns >= window.end {
                continue;
            }
            let mut add = |lane: &mut Lane, span: &Range<u64>, name: &str| {
                let span = span.start.max(window.start)..span.end.min(window.end);
                if !span.is_empty() {
                    lane.add(span, self.names.place_of(name));
                }
            };
            let (whole, is_own) =
                (interval.start_ns..interval.end_ns, interval.thread.serial == *serial);
            if let Kind::Running { cpu } = interval.kind
                && let Some((_, lane)) = cpus.iter_mut().find(|(shown, _)| *shown == cpu)
            {
                add(lane, &whole, &describe::thread(interval.thread));
            }
            match &interval.kind {
                _ if !is_own => {}
                Kind::Running { .. } => add(own, &whole, "running"),
                Kind::Blocked(_) => add(own, &whole, "blocked"),
                Kind::Unknown => add(own, &whole, "unknown"),
                Kind::Delay(delay) => {
                    for segment in delay.segments {
                        add(
                            own,
                            &segment.span,
                            &format!("waiting: {}", describe::cause(&segment.cause)),
                        );
                    }
                }
            }
        }
    }

    /// The names that slices refer to, and each timeline, with times from its own start.
    pub fn finish(self) -> (Vec<String>, Vec<Value>) {
        let describe = |Timeline { window, delay, own, cpus, .. }: &Timeline| {
            let cpus = cpus
                .iter()
                .map(|(cpu, lane)| json!({ "cpu": cpu, "slices": lane.to_json(window.start) }));
            json!({
                "length_ns": window.end - window.start,
                "delay_start_ns": delay.start - window.start,
                "own": own.to_json(window.start),
                "cpus": cpus.collect::<Vec<_>>(),
            })
        };
        (self.names.all, self.timelines.iter().map(describe).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crowded_lane_is_bounded_and_keeps_its_long_slices() {
        let mut lane = Lane::default();
        let crowd = |from_ns: u64| {
            (0..100_000).map(move |index| {
                (from_ns + index * 900..from_ns + index * 900 + 800, 5 + index as usize % 2)
            })
        };
        let long = (100_000_000..150_000_000, 9);
        crowd(0)
            .chain([long.clone()])
            .chain(crowd(150_000_000))
            .for_each(|(span, name)| lane.add(span, name));
        assert!(lane.slices.len() <= SLICES_LIMIT && lane.slices.contains(&long));
    }
}
