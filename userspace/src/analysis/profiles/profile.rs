//! The `Profile` type, and the profiler that gathers the CPU, off-CPU and wait profiles. The wall-clock profiles are
//! gathered in `wall.rs`.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::ProfileKind;
use crate::analysis::Filter;
use crate::analysis::sample_filter::SampleFilter;
use crate::events::perf_data::attr::{kind, software};
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::Quota;
use crate::events::{Event, Limit, Sampled, Source};
use crate::programs::symbols::{Location, Symbols};
use crate::recording::read::SavedFile;
use crate::text::Printable;
use crate::timeline::{Cause, Interval, Observer, Segment, Thread, count_before, describe};

/// How many recent samples are kept for each CPU. A wait that reaches further back is shared among the samples that are
/// left.
const RECENT_SAMPLES_LIMIT: usize = 1 << 14;
/// If a task held the CPU without being sampled, it gets its last stack on that CPU, provided that the stack is no
/// older than this.
const FRESH_NS: u64 = 20_000_000;
/// At most this many samples are looked at for a segment that sums many turns.
const SAMPLES_PER_SUM: usize = 64;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Stack {
    /// The thread's name. It is `None` if the stack stands for a cause that is not a task.
    pub comm: Option<Comm>,
    /// The frames, with the innermost first.
    pub frames: Vec<Location>,
}

#[derive(Clone, Copy, Default)]
pub struct Weight {
    pub count: u64,
    /// The time in nanoseconds, or the event's count if the sampled event is not a clock.
    pub amount: u64,
}

pub struct Profile {
    pub kind: ProfileKind,
    /// The name of the event that was sampled. It is `None` if the amounts are nanoseconds.
    pub counted_event: Option<String>,
    pub stacks: Vec<(Arc<Stack>, Weight)>,
}

impl Profile {
    /// Returns the width of a weight in a picture, which is samples for a CPU profile and nanoseconds for any other.
    pub fn width(&self, weight: Weight) -> u64 {
        if self.kind == ProfileKind::Cpu { weight.count } else { weight.amount }
    }

    pub fn title(&self) -> &'static str {
        match self.kind {
            ProfileKind::Cpu => "What ran",
            ProfileKind::OffCpu => "Where threads blocked",
            ProfileKind::Wait => "What held the CPU while threads waited",
            ProfileKind::Wall => "Where threads spent their time",
            ProfileKind::Active => "Where threads ran, waited and stalled",
        }
    }
}

/// A list that gives each distinct stack a place, in the order in which the stacks were first met.
#[derive(Default)]
pub struct StackList {
    pub all: Vec<Arc<Stack>>,
    places: FxHashMap<Arc<Stack>, u32>,
}

impl StackList {
    pub fn place_of(&mut self, stack: Stack) -> u32 {
        if let Some(&place) = self.places.get(&stack) {
            return place;
        }
        let (stack, place) = (Arc::new(stack), self.all.len() as u32);
        self.all.push(stack.clone());
        self.places.insert(stack, place);
        place
    }
}

pub struct Profiler<'a> {
    symbols: &'a mut Symbols,
    sample_filter: SampleFilter<'a>,
    counted_event: Option<String>,
    stacks: StackList,
    /// The weights of each wanted kind of profile, indexed by the stack's place in `stacks`.
    weights: Vec<(ProfileKind, Vec<Weight>)>,
    /// The recent samples of each CPU. Each entry has the sample's time, its task and the place of its stack.
    recent: FxHashMap<u32, VecDeque<(u64, TaskId, u32)>>,
    /// The places of the stacks that stand for causes with no frames of their own.
    bare: FxHashMap<(Option<Comm>, Label), u32>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Label {
    Unsampled,
    Interrupt(Comm),
    Throttled(Limit, Option<u64>, Option<Quota>),
    Idle,
    Unknown,
}

impl<'a> Profiler<'a> {
    pub fn new(
        kinds: &[ProfileKind],
        file: &SavedFile,
        filter: &'a Filter,
        on_cpu_event: Option<u32>,
        symbols: &'a mut Symbols,
    ) -> Self {
        let event = on_cpu_event.map(|event| &file.index.contents.events[event as usize]);
        let counted = event.filter(|event| {
            event.attr.kind != kind::SOFTWARE || event.attr.config > software::TASK_CLOCK
        });
        let (stacks, recent, bare) = Default::default();
        Self {
            symbols,
            sample_filter: SampleFilter::new(filter),
            counted_event: counted.map(|event| Printable(&event.name).to_string()),
            weights: kinds.iter().map(|&kind| (kind, Vec::new())).collect(),
            stacks,
            recent,
            bare,
        }
    }

    /// Returns the profiles, in the order in which their kinds were given.
    pub fn into_profiles(self) -> Vec<Profile> {
        let profile = |(kind, weights): (ProfileKind, Vec<Weight>)| Profile {
            kind,
            counted_event: self.counted_event.clone().filter(|_| kind == ProfileKind::Cpu),
            stacks: self
                .stacks
                .all
                .iter()
                .cloned()
                .zip(weights)
                .filter(|(_, weight)| weight.count > 0)
                .collect(),
        };
        self.weights.into_iter().map(profile).collect()
    }

    fn wants(&self, kind: ProfileKind) -> bool {
        self.weights.iter().any(|(wanted, _)| *wanted == kind)
    }

    /// Shares `ns` among the holder's samples in the segment, or gives it all to the holder's last sample if the
    /// segment has none and that sample is fresh. Returns whether any sample was found.
    fn blame_samples(&mut self, segment: &Segment, holder_tid: u32, ns: u64) -> bool {
        let Some(recent) = segment.cpu.and_then(|cpu| self.recent.get(&cpu)) else { return false };
        let until = count_before(recent, |&(time_ns, ..)| time_ns < segment.span.end);
        let earlier = recent.range(..until).rev();
        let inside = earlier.clone().take_while(|&&(time_ns, ..)| time_ns >= segment.span.start);
        let fresh = earlier
            .take_while(|&&(time_ns, ..)| time_ns >= segment.span.start.saturating_sub(FRESH_NS));
        let is_holders = |&&(_, task, _): &&(u64, TaskId, u32)| task.tid == holder_tid;
        let count = inside.filter(is_holders).count();
        if count <= 1 {
            let last = { fresh }.find(is_holders);
            return last
                .inspect(|&&(.., place)| add(&mut self.weights, ProfileKind::Wait, place, ns))
                .is_some();
        }
        share_among(&mut self.weights, fresh.filter(is_holders), count, ns)
    }

    /// Shares `ns` among the holder's samples, for a segment that sums turns from all over `wait`. Returns whether any
    /// sample was found. Only some evenly spaced samples are looked at, because very many waits can overlap on a
    /// crowded CPU.
    fn blame_some_samples(
        &mut self,
        segment: &Segment,
        wait: &Range<u64>,
        holder: &Thread,
        ns: u64,
    ) -> bool {
        let Some(recent) = segment.cpu.and_then(|cpu| self.recent.get(&cpu)) else { return false };
        let [first, after] = [wait.start, wait.end]
            .map(|at_ns| recent.partition_point(|&(time_ns, ..)| time_ns < at_ns));
        let is_holders = |&&(_, task, place): &&(u64, TaskId, u32)| match holder.single_tid() {
            Some(tid) => task.tid == tid,
            None => {
                let has_name = !holder.comm.bytes().is_empty();
                (has_name || holder.pid.is_some())
                    && holder.pid.is_none_or(|pid| task.pid == pid)
                    && (!has_name || self.stacks.all[place as usize].comm == Some(holder.comm))
            }
        };
        let samples = recent
            .range(first..after)
            .step_by((after - first) / SAMPLES_PER_SUM + 1)
            .filter(is_holders);
        share_among(&mut self.weights, samples.clone(), samples.count(), ns)
    }

    fn blame(&mut self, segment: &Segment, wait: &Range<u64>, ns: u64) {
        let (comm, label) = match &segment.cause {
            Cause::Task(holder)
                if segment.is_summed && self.blame_some_samples(segment, wait, holder, ns) =>
            {
                return;
            }
            Cause::Task(holder)
                if !segment.is_summed && self.blame_samples(segment, holder.tid, ns) =>
            {
                return;
            }
            Cause::Task(holder) if holder.is_several && holder.comm.bytes().is_empty() => {
                (Some(Comm::new(b"several tasks")), Label::Unsampled)
            }
            Cause::Task(holder) => (Some(holder.comm), Label::Unsampled),
            Cause::Interrupt { name, .. } => (None, Label::Interrupt(*name)),
            &Cause::Throttled { limit, ref cgroup, quota } => {
                (None, Label::Throttled(limit, cgroup.as_ref().map(|cgroup| cgroup.id), quota))
            }
            Cause::Idle => (None, Label::Idle),
            _ => (None, Label::Unknown),
        };
        let place = self.bare.get(&(comm, label)).copied().unwrap_or_else(|| {
            let name = if comm.is_some() {
                "not sampled".to_owned()
            } else {
                describe::cause(&segment.cause)
            };
            let frames = vec![self.symbols.label(format!("[{name}]"))];
            let place = self.stacks.place_of(Stack { comm, frames });
            *self.bare.entry((comm, label)).or_insert(place)
        });
        add(&mut self.weights, ProfileKind::Wait, place, ns);
    }
}

/// Shares `ns` of waiting evenly among the stacks of the first `count` samples. Returns whether there were any.
fn share_among<'a>(
    weights: &mut [(ProfileKind, Vec<Weight>)],
    samples: impl Iterator<Item = &'a (u64, TaskId, u32)>,
    count: usize,
    mut ns: u64,
) -> bool {
    for (sharers, &(.., place)) in (1..=count as u64).rev().zip(samples) {
        add(weights, ProfileKind::Wait, place, ns / sharers);
        ns -= ns / sharers;
    }
    count > 0
}

#[inline]
fn add(weights: &mut [(ProfileKind, Vec<Weight>)], kind: ProfileKind, place: u32, amount: u64) {
    for (_, weights) in weights.iter_mut().filter(|(wanted, _)| *wanted == kind) {
        if weights.len() <= place as usize {
            weights.resize(place as usize + 1, Weight::default());
        }
        let weight = &mut weights[place as usize];
        *weight = Weight { count: weight.count + 1, amount: weight.amount.saturating_add(amount) };
    }
}

impl Observer for Profiler<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        if self.wants(ProfileKind::Wait)
            && let Some(selection) = self.sample_filter.filter.select(interval)
        {
            let wait = self.sample_filter.filter.clip(interval.span.clone());
            selection.waiting().for_each(|(segment, ns)| self.blame(segment, &wait, ns));
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        self.sample_filter.note_cgroups(event);
    }

    fn sample(&mut self, sampled: &Sampled) {
        let kind = match sampled.source {
            Source::OnCpu => ProfileKind::Cpu,
            Source::Block => ProfileKind::OffCpu,
            Source::Waker | Source::Ongoing | Source::Parked => return,
        };
        let is_counted = self.wants(kind) && self.sample_filter.admits(sampled);
        let may_be_blamed = kind == ProfileKind::Cpu && self.wants(ProfileKind::Wait);
        if !is_counted && !may_be_blamed {
            return;
        }
        let frames = self.symbols.stack(sampled);
        let place = self.stacks.place_of(Stack { comm: Some(sampled.comm), frames });
        if is_counted {
            add(&mut self.weights, kind, place, self.sample_filter.weight(sampled));
        }
        if may_be_blamed {
            let (origin, time_ns) = (sampled.sample.origin, sampled.time_ns);
            let recent = self.recent.entry(origin.cpu).or_default();
            if recent.len() == RECENT_SAMPLES_LIMIT {
                recent.pop_front();
            }
            // A sample that waited for its deferred call chain arrives late, so it is inserted in order of time.
            recent.insert(
                count_before(recent, |&(other_ns, ..)| other_ns <= time_ns),
                (time_ns, origin.task, place),
            );
        }
    }
}
