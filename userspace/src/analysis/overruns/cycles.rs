//! Counts a thread's cycles on one grid, and judges whether the thread has a deadline.

use std::ops::Range;
use std::sync::Arc;

use super::grid::Grid;
use super::rests::{Rest, Work, is_real_time};
use crate::analysis::histogram::Histogram;
use crate::timeline::Thread;

/// A thread must keep its period this often to have one.
const LEAST_KEPT_PERIODS: u64 = 12;
/// A rest or a wake-up that differs from the usual by less than this says nothing about the grid.
const JITTER_NS: u64 = 40_000;
/// One of the two differences must be this many times the other to count.
const CLEAR_RATIO: u64 = 4;
/// The cycles that show a grid must be this many times those that show a fixed pause.
const VOTE_RATIO: u64 = 3;
/// Without a real-time policy, a thread is housekeeping if its period is longer than this, or if it usually runs for less
/// than [`LEAST_WORK_NS`] or than its period divided by [`WORK_DIVISOR`].
const LONGEST_ORDINARY_PERIOD_NS: u64 = 110_000_000;
const LEAST_WORK_NS: u64 = 100_000;
const WORK_DIVISOR: u64 = 50;
/// A thread without a real-time policy must expect to miss a period now and then.
const LEAST_ORDINARY_MISSES: u64 = 2;
/// A thread is an event loop if other things wake it in more than one of this many cycles.
const SHARED_DIVISOR: u64 = 4;
/// A thread that may have been idle for longer than this, and for more than a few periods, has paused.
const PAUSE_NS: u64 = 250_000_000;
const PAUSE_PERIODS: u64 = 4;
/// Overruns are of one size if their missed periods have the same logarithm. This many sizes are told apart.
const SIZES: usize = 12;

/// A periodic thread that missed periods. Only a real-time policy shows that anybody needs the thread to be on time.
#[derive(Clone, Debug)]
pub struct Overruns {
    pub thread: Arc<Thread>,

    pub period_ns: u64,

    /// All of the periods, with the missed ones.
    pub periods: u64,
    /// The periods at whose start the thread was still busy with an earlier one.
    pub missed: u64,
    /// How many cycles overran. One such cycle can miss several periods.
    pub count: u64,
    /// The length of the missed periods.
    pub lost_ns: u64,
    /// The longest overrun of the size that cost most. The span begins with the thread's wake-up. It ends with the
    /// wait or the block that was enough to cause the overrun, or else when the thread had caught up.
    pub typical: Range<u64>,
}

#[derive(Clone, Default)]
struct Size {
    missed: u64,
    longest: Range<u64>,
}

pub struct Cycles {
    pub grid: Grid,
    /// The cycles that took one period, and their total time.
    kept: u64,
    kept_ns: u64,
    work: Histogram,
    shared: u64,
    /// The cycles in which a change of the rest kept the wake-up on the grid, and those in which the wake-up shifted
    /// after a usual rest.
    grid_votes: u64,
    pause_votes: u64,
    overruns: u64,
    missed: u64,
    sizes: [Size; SIZES],
}

impl Cycles {
    pub fn new(grid: Grid) -> Self {
        let (kept, kept_ns, work, shared, grid_votes, pause_votes, overruns, missed, sizes) =
            Default::default();
        Self { grid, kept, kept_ns, work, shared, grid_votes, pause_votes, overruns, missed, sizes }
    }

    /// Counts the cycles among the rests, and returns the place of the last rest that began a cycle.
    pub fn add(&mut self, rests: &[Rest]) -> Option<usize> {
        let grid = self.grid;
        let begins_grid = |place: usize| {
            let next = rests[place + 1..].iter().find(|next| grid.may_begin_with(next));
            grid.may_begin_with(&rests[place])
                && next.is_some_and(|next| grid.is_one_period(grid.gap_ns(&rests[place], next)))
        };
        let mut last = (0..rests.len()).find(|&place| grid.may_begin_with(&rests[place]))?;
        let mut work = Work::default();
        for (place, rest) in rests.iter().enumerate().skip(last + 1) {
            work.add(&rest.work_before);
            let is_on_grid =
                rest.source == grid.source && grid.is_whole(grid.gap_ns(&rests[last], rest));
            let is_work = grid.is_outlasted_by(rest) && !grid.is_in_place(rest);
            if !is_work && (is_on_grid || begins_grid(place)) {
                self.add_cycle([&rests[last], rest], &work);
                (last, work) = (place, Work::default());
                continue;
            }
            work.hold_up = work.hold_up.max((rest.length_ns(), rest.span.end));
            work.idle_ns = work.idle_ns.max(rest.length_ns());
            if !is_work && (grid.is_in_place(rest) || rest.source == grid.source) {
                // The timer was late, or the thread does not keep the grid.
                work.resting_ns += rest.length_ns();
                self.pause_votes += u64::from(rest.length_ns() > grid.usual_rest_ns / CLEAR_RATIO);
            }
        }
        Some(last)
    }

    /// Counts the cycle between the ends of two rests.
    fn add_cycle(&mut self, [before, rest]: [&Rest; 2], work: &Work) {
        let (period_ns, woken_ns) = (self.grid.period_ns, before.span.end);
        let gap_ns = self.grid.gap_ns(before, rest);
        let is_pause = work.idle_ns > PAUSE_NS.max(PAUSE_PERIODS * period_ns);
        if is_pause || self.grid.is_outlasted_by(rest) {
            return;
        }
        self.vote(before, rest);
        // In a file without kinds of blocks, the other wake-up is more likely to have ended a wait for a lock.
        let free_ns = if rest.source.place.is_some() { rest.other_wakeup_ns } else { 0 };
        let busy = woken_ns.max(free_ns).min(rest.span.start)..rest.span.start;
        let busy_ns = (busy.end - busy.start).saturating_sub(work.unknown_ns);
        if self.grid.is_one_period(gap_ns) {
            (self.kept, self.kept_ns) = (self.kept + 1, self.kept_ns + gap_ns);
            self.shared += u64::from(rest.other_wakeup_ns > woken_ns);
            self.work.add(work.ran_ns);
        } else if busy_ns > period_ns && work.resting_ns < busy_ns / 2 {
            self.add_overrun(busy, work);
        }
    }

    /// Asks whether the cycle ended on the grid or after a usual rest. A cycle that did both or neither says nothing.
    fn vote(&mut self, before: &Rest, rest: &Rest) {
        let grid = &self.grid;
        // Delays that are too short to show where the period counts from are still long enough to vote.
        let gap_ns = rest.span.end - before.span.end;
        let own_gap_ns = gap_ns.saturating_sub(before.delay_ns);
        let shift_ns = grid.error_ns(gap_ns).min(grid.error_ns(own_gap_ns));
        let change_ns = rest.length_ns().abs_diff(grid.usual_rest_ns);
        let is_clear =
            |large_ns: u64, small_ns| large_ns >= JITTER_NS && large_ns / CLEAR_RATIO >= small_ns;
        // A late timer makes any rest longer, but only a grid makes one shorter.
        if rest.length_ns() < grid.usual_rest_ns
            && shift_ns <= grid.tolerance_ns()
            && is_clear(change_ns, shift_ns)
        {
            // Jitter cannot shorten a rest by more than the tolerance, so one such cycle is evidence enough.
            self.grid_votes += if change_ns > grid.tolerance_ns() { VOTE_RATIO } else { 1 };
        }
        self.pause_votes += u64::from(is_clear(shift_ns, change_ns));
    }

    fn add_overrun(&mut self, busy: Range<u64>, work: &Work) {
        let Grid { period_ns, usual_rest_ns, .. } = self.grid;
        let missed = (busy.end - busy.start - work.unknown_ns) / period_ns;
        (self.overruns, self.missed) = (self.overruns + 1, self.missed + missed);
        // The cycles with which a thread catches up would hide the cause.
        let (held_ns, held_until_ns) = work.hold_up;
        let usual_busy_ns = period_ns.saturating_sub(usual_rest_ns);
        let unusual_ns =
            (busy.end - busy.start).saturating_sub(usual_busy_ns.saturating_mul(missed + 1));
        let is_cause = held_ns > usual_rest_ns.max(unusual_ns / 2) && held_until_ns > busy.start;
        let span = busy.start..if is_cause { held_until_ns } else { busy.end };
        let size = &mut self.sizes[(missed.ilog2() as usize).min(SIZES - 1)];
        size.missed += missed;
        if span.end - span.start > size.longest.end - size.longest.start {
            size.longest = span;
        }
    }

    fn has_deadline(&self, thread: &Thread) -> bool {
        // The kernel itself keeps the grid of a SCHED_DEADLINE thread.
        let has_grid = thread.prio < 0 || self.grid_votes >= VOTE_RATIO * self.pause_votes.max(1);
        if !has_grid || self.kept < LEAST_KEPT_PERIODS.max(self.overruns / 2) {
            return false;
        }
        let period_ns = self.grid.period_ns;
        let is_housekeeping = period_ns > LONGEST_ORDINARY_PERIOD_NS
            || self.work.percentile_ns(50) < LEAST_WORK_NS.max(period_ns / WORK_DIVISOR)
            || self.shared > self.kept / SHARED_DIVISOR;
        is_real_time(thread) || (self.missed >= LEAST_ORDINARY_MISSES && !is_housekeeping)
    }

    /// Returns `None` unless the thread has a deadline and missed it.
    pub fn judge(&self, thread: &Arc<Thread>) -> Option<Overruns> {
        let typical = self.sizes.iter().max_by_key(|size| size.missed)?;

        let period_ns = self.kept_ns.checked_div(self.kept)?;
        (self.missed > 0 && self.has_deadline(thread)).then(|| Overruns {
            thread: thread.clone(),
            period_ns,
            periods: self.kept + self.missed + self.overruns,
            missed: self.missed,
            count: self.overruns,
            lost_ns: self.missed.saturating_mul(period_ns),

            typical: typical.longest.clone(),
        })
    }
}
