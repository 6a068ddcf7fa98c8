//! The wall-clock profile: every segment of each thread, under its own stack, with its cause as the leaf.
//!
//! The amounts come from the timeline, and so add up to the totals of `latency`. Samples only decide which stack each
//! amount goes under.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ProfileKind;
use super::profile::{Profile, Stack, StackList, Weight};
use crate::analysis::Filter;
use crate::analysis::sample_filter::SampleFilter;
use crate::events::perf_data::side_band::{Comm, SideBand};
use crate::events::{Event, ResourceKind, Sampled, Source};
use crate::programs::symbols::{Location, Symbols};
use crate::text::Printable;
use crate::timeline::{
    Cause, CauseName, Interval, Kind, Observer, Resource, Segment, State, Verdict, describe,
};

/// A place in the list of stacks, or `None` where no sample gives one.
type Place = Option<u32>;

/// One thread's time that is still to be put under a stack.
#[derive(Default)]
struct Unplaced {
    comm: Comm,
    /// The stacks of the thread's samples since its last run ended.
    samples: Vec<u32>,
    last_sample: Place,
    /// For each leaf, the time of the runs that had no sample, and the last stack of a run that had one. That time goes
    /// to the thread's next sample, which was equally likely to fall anywhere in it.
    unsampled: BTreeMap<Location, (u64, Place)>,
    /// The leaves and lengths of the thread's last block and of the wait after it. They are held here so that the
    /// block's sample can still arrive, until the thread has run or blocks again.
    off_cpu: Vec<(Location, u64)>,
    block_sample: Place,
    /// The stack that the thread was found with in its present block.
    ongoing_sample: Place,
}

#[derive(Default)]
struct Weights(FxHashMap<(Comm, Place, Location), Weight>);

impl Weights {
    fn add(&mut self, comm: Comm, place: Place, leaf: Location, ns: u64) {
        if ns > 0 {
            let weight = self.0.entry((comm, place, leaf)).or_default();
            *weight = Weight { count: weight.count + 1, amount: weight.amount.saturating_add(ns) };
        }
    }
}

impl Unplaced {
    fn place_off_cpu(&mut self, weights: &mut Weights) {
        let place = self.block_sample.take();
        self.off_cpu.drain(..).for_each(|(leaf, ns)| weights.add(self.comm, place, leaf, ns));
    }

    fn place_run(&mut self, leaf: Location, ns: u64, weights: &mut Weights) {
        let (left_ns, last) = self.unsampled.entry(leaf).or_default();
        *left_ns += ns;
        for (sharers, &place) in (1..=self.samples.len() as u64).rev().zip(&self.samples) {
            weights.add(self.comm, Some(place), leaf, *left_ns / sharers);
            (*left_ns, *last) = (*left_ns - *left_ns / sharers, Some(place));
        }
    }

    fn place_all(&mut self, weights: &mut Weights) {
        self.place_off_cpu(weights);
        for (leaf, (ns, place)) in std::mem::take(&mut self.unsampled) {
            weights.add(self.comm, place, leaf, ns);
        }
    }
}

pub struct WallProfiler<'a> {
    kind: ProfileKind,
    symbols: &'a mut Symbols,
    sample_filter: SampleFilter<'a>,
    stacks: StackList,
    weights: Weights,
    by_tid: FxHashMap<u32, Unplaced>,
    /// A cache of the leaves whose text does not name a particular resource or limit.
    leaves: FxHashMap<(CauseName, Option<ResourceKind>, Comm), Location>,
}

fn leaf_name(segment: &Segment) -> String {
    let resource = segment.resource.as_ref();
    match (segment.state, &segment.cause) {
        (State::Running, Cause::Reclaim) => format!("[{}]", describe::short_resource(resource)),
        (State::Running, Cause::Steal) => "[steal]".to_owned(),
        (State::Running, _) => "[running]".to_owned(),
        (State::Blocked, _) if resource.is_some() => {
            format!("[blocked: {}]", describe::short_resource(resource))
        }
        (State::Blocked, Cause::Waker(_)) => "[blocked: waker]".to_owned(),
        (State::Blocked, Cause::Sleep) => "[blocked: sleep]".to_owned(),
        (State::Blocked, Cause::Io { .. }) => "[blocked: io]".to_owned(),
        (State::Blocked, _) => "[blocked]".to_owned(),
        (State::Unknown, _) => "[unknown]".to_owned(),
        (_, Cause::Task(holder)) if holder.is_several && holder.comm.bytes().is_empty() => {
            "[waiting: several tasks]".to_owned()
        }
        (_, Cause::Task(holder)) => format!("[waiting: task {}]", Printable(holder.comm.bytes())),
        (_, cause) => format!("[waiting: {}]", describe::cause(cause)),
    }
}

impl<'a> WallProfiler<'a> {
    pub fn new(kind: ProfileKind, filter: &'a Filter, symbols: &'a mut Symbols) -> Self {
        let (stacks, weights, by_tid, leaves) = Default::default();
        Self {
            kind,
            symbols,
            sample_filter: SampleFilter::new(filter),
            stacks,
            weights,
            by_tid,
            leaves,
        }
    }

    fn leaf_of(&mut self, segment: &Segment) -> Location {
        // The active profile keeps only the kind of a resource, because addresses and ports differ from one recording
        // to the next.
        let segment = match &segment.resource {
            Some(Resource { kind, details: Some(_) }) if self.kind == ProfileKind::Active => {
                &Segment {
                    resource: Some(Resource { kind: *kind, details: None }),
                    ..segment.clone()
                }
            }
            _ => segment,
        };
        let (mut new, resource) =
            (|| self.symbols.label(leaf_name(segment)), segment.resource.as_ref());
        let name = match &segment.cause {
            _ if resource.is_some_and(|resource| resource.details.is_some()) => return new(),
            Cause::Throttled { .. } | Cause::Unknown => return new(),
            Cause::Task(holder) => holder.comm,
            Cause::Interrupt { name, .. } => *name,
            _ => Comm::default(),
        };
        *self
            .leaves
            .entry((segment.cause.name(), resource.map(|resource| resource.kind), name))
            .or_insert_with(new)
    }

    pub fn into_profile(mut self) -> Profile {
        self.by_tid.values_mut().for_each(|thread| thread.place_all(&mut self.weights));
        let mut weights = Vec::from_iter(self.weights.0);
        weights.sort_unstable_by_key(|&(key, _)| key);
        let stack = |((comm, place, leaf), weight): ((_, Place, _), _)| {
            let callers = place.map_or(&[][..], |place| &self.stacks.all[place as usize].frames);
            (Arc::new(Stack { comm: Some(comm), frames: [&[leaf], callers].concat() }), weight)
        };
        Profile {
            kind: self.kind,
            counted_event: None,
            stacks: weights.into_iter().map(stack).collect(),
        }
    }
}

impl Observer for WallProfiler<'_> {
    fn interval(&mut self, interval: &Interval) {
        let Some(selection) = self.sample_filter.filter.select(interval) else { return };
        for (segment, ns) in selection.segments() {
            let (leaf, weights) = (self.leaf_of(segment), &mut self.weights);
            let thread = self.by_tid.entry(interval.thread.tid).or_default();
            if thread.comm != interval.thread.comm {
                thread.place_all(weights);
                (thread.comm, thread.last_sample) = (interval.thread.comm, None);
            }
            match &interval.kind {
                Kind::Delay(delay) if !delay.is_woken => {
                    weights.add(thread.comm, thread.last_sample, leaf, ns)
                }
                Kind::Delay(_) => thread.off_cpu.push((leaf, ns)),
                Kind::Block(block) => {
                    let is_counted =
                        self.kind == ProfileKind::Wall || block.verdict == Verdict::Stall;
                    thread.place_off_cpu(weights);
                    thread.block_sample = thread.ongoing_sample.take();
                    thread.off_cpu.push((leaf, if is_counted { ns } else { 0 }));
                }
                // The samples of a whole run share its time equally, which is more accurate than sharing each piece's.
                Kind::Run { goes_on: true, .. } => {
                    thread.unsampled.entry(leaf).or_default().0 += ns
                }
                Kind::Run { .. } => {
                    thread.place_off_cpu(weights);
                    thread.place_run(leaf, ns, weights);
                    thread.last_sample =
                        thread.samples.drain(..).next_back().or(thread.last_sample);
                }
                Kind::Unknown if self.kind == ProfileKind::Active => {}
                Kind::Unknown => weights.add(thread.comm, None, leaf, ns),
            }
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        self.sample_filter.note_cgroups(event);
    }

    fn sample(&mut self, sampled: &Sampled) {
        let tid = sampled.sample.origin.task.tid;
        // The idle task has no timeline.
        if tid == 0
            || matches!(sampled.source, Source::Waker | Source::Parked)
            || !self.sample_filter.admits(sampled)
        {
            return;
        }
        let place = self.stacks.place_of(Stack { comm: None, frames: self.symbols.stack(sampled) });
        let thread = self.by_tid.entry(tid).or_default();
        match sampled.source {
            Source::OnCpu => thread.samples.push(place),
            Source::Ongoing => thread.ongoing_sample = Some(place),
            _ if thread.off_cpu.is_empty() => {}
            _ => thread.block_sample = Some(place),
        }
    }

    fn side_band(&mut self, record: &SideBand, _: u64) {
        if let SideBand::Exit { task, .. } = record
            && let Some(mut thread) = self.by_tid.remove(&task.tid)
        {
            thread.place_all(&mut self.weights);
        }
    }
}
