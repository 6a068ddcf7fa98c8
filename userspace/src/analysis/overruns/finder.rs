//! Collects each thread's rests in batches, and keeps the threads that lost most to overruns.

use std::cmp::Reverse;
use std::sync::Arc;

use super::cycles::{Cycles, Overruns};
use super::grid::Grid;
use super::rests::{Rest, RestPicker, source_of};
use crate::analysis::Filter;
use crate::events::{Body, Event, ResourceKind, TidMap};
use crate::timeline::{Interval, Kind, Observer, Thread};

const BATCH_RESTS: usize = 64;
const THREAD_LIMIT: usize = 32;

/// A thread that has rested at least once.
struct Candidate {
    thread: Arc<Thread>,
    picker: RestPicker,
    /// Whether the thread has used one of the filter's CPUs. All of its cycles count from then on, since leaving some out
    /// would break the grid.
    has_admitted_cpu: bool,
    rests: Vec<Rest>,
    cycles: Option<Box<Cycles>>,
}

impl Candidate {
    /// Counts the cycles in the batch. A batch that has too many overruns to show a period is taken to have the last one.
    /// If the thread has taken another period, this returns the overruns of the former.
    fn count_batch(&mut self) -> Option<Overruns> {
        let mut former = None;
        if let Some(grid) = Grid::find(&self.rests) {
            former = self.cycles.take_if(|cycles| !cycles.grid.is_one_period(grid.period_ns));
            self.cycles.get_or_insert_with(|| Box::new(Cycles::new(grid))).grid = grid;
        }
        let open = self.cycles.as_mut().and_then(|cycles| cycles.add(&self.rests));
        self.rests
            .drain(..open.filter(|&place| place >= BATCH_RESTS / 2).unwrap_or(self.rests.len()));
        former?.judge(&self.thread)
    }
}

pub struct OverrunFinder<'a> {
    filter: &'a Filter,
    candidates: TidMap<Candidate>,
    found: Vec<Overruns>,
}

impl<'a> OverrunFinder<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, candidates: TidMap::default(), found: Vec::new() }
    }

    /// Returns the threads that lost most, the costliest first.
    pub fn finish(mut self) -> Vec<Overruns> {
        Vec::from_iter(self.candidates.tids()).into_iter().for_each(|tid| self.retire(tid));
        self.found
    }

    fn retire(&mut self, tid: u32) {
        let Some(mut candidate) = self.candidates.remove(tid) else { return };
        self.keep(candidate.count_batch());
        self.keep(candidate.cycles.and_then(|cycles| cycles.judge(&candidate.thread)));
    }

    fn keep(&mut self, overruns: Option<Overruns>) {
        if let Some(overruns) = overruns {
            self.found.push(overruns);
            self.found.sort_by_key(|found| (Reverse(found.lost_ns), found.thread.serial));
            self.found.truncate(THREAD_LIMIT);
        }
    }
}

impl Observer for OverrunFinder<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        let (thread, candidates) = (interval.thread, &mut self.candidates);
        let source = source_of(interval, |waker_tid| candidates.get(waker_tid)?.picker.timer_ns);
        let candidate = match candidates.get_mut(thread.tid) {
            Some(known) if known.thread.serial != thread.serial => return self.retire(thread.tid),
            Some(known) => known,
            None if source.is_none() && thread.prio >= 0 => return,
            None if self.filter.is_unasked_recorder(thread) => return,
            None => candidates.get_or_insert_with(thread.tid, || {
                let (picker, rests, cycles) = Default::default();
                let has_admitted_cpu = self.filter.cpus.is_none();
                Candidate { thread: thread.clone(), picker, has_admitted_cpu, rests, cycles }
            }),
        };
        if let Some(cpu) = interval.cpu() {
            candidate.has_admitted_cpu = candidate.has_admitted_cpu || self.filter.admits_cpu(cpu);
        }
        if let (Kind::Delay(_), Some(last)) = (&interval.kind, candidate.rests.last_mut())
            && last.span.end == interval.span.start
        {
            last.delay_ns = interval.span.end - interval.span.start;
        }
        let Some(rest) = candidate.picker.add(interval, source) else { return };
        if !(candidate.has_admitted_cpu
            && self.filter.window.contains(&rest.span.end)
            && self.filter.admits(thread))
        {
            return;
        }
        if !Arc::ptr_eq(&candidate.thread, thread) {
            candidate.thread = thread.clone();
        }
        candidate.rests.push(rest);
        if candidate.rests.len() == BATCH_RESTS {
            let former = candidate.count_batch();
            self.keep(former);
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        let Body::Switch(switch) = &event.body else { return };
        if switch.prev_state.is_dead() {
            self.retire(switch.prev.tid);
        } else if switch.block_class.kind() == Some(ResourceKind::Timer)
            && let Some(candidate) = self.candidates.get_mut(switch.prev.tid)
        {
            candidate.picker.is_same_sleep = switch.block_class.is_repeat();
        }
    }
}
