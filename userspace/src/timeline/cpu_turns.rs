//! Records what had one CPU from moment to moment: a task, an interrupt or nothing. Each such stretch is a *turn*.
//!
//! When N threads wait for one CPU, each of their waits spans N turns, so listing the turns would cost N squared. A
//! span can instead be summed in logarithmic time. Time is divided into cells whose lengths are powers of two, the sum
//! of each busy cell is remembered, and any span is a few cells with a few turns at either end.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use super::cpu_shares::{Share, summarise};
use super::segments::Cause;

/// A span with no more turns than this is summed turn by turn.
const CELL_TURNS: usize = 16;
/// An interrupt reaches back over at most this many others.
const INNER_INTERRUPTS_LIMIT: usize = 1024;

#[derive(Clone)]
struct Holder {
    since_ns: u64,
    cause: Cause,
    /// The CPU's total idle time before this turn began.
    idle_before_ns: u64,
}

impl Holder {
    #[inline(always)]
    fn idle_until_ns(&self, time_ns: u64) -> u64 {
        let own_ns = if matches!(self.cause, Cause::Idle) {
            time_ns.saturating_sub(self.since_ns)
        } else {
            0
        };
        self.idle_before_ns.saturating_add(own_ns)
    }
}

#[derive(Clone, Default)]
pub struct Turns {
    /// At most this many holders are kept, and at most this many interrupts. Older time is unknown.
    pub limit: usize,
    /// How many turns the CPU has had in all.
    pub passed: u64,
    /// The holders in order of time. Each has the CPU until the next one begins, apart from the interrupts.
    holders: VecDeque<Holder>,
    /// The interrupts, which are in order of time and do not overlap.
    interrupts: VecDeque<(Range<u64>, Cause)>,
    /// The sums of cells, keyed by the cell's end and then its start.
    cells: RefCell<BTreeMap<(u64, u64), Vec<Share>>>,
}

/// Returns what `partition_point` returns. Most waits are short, so the last few items are tried first.
#[inline(always)]
pub fn count_before<T>(items: &VecDeque<T>, is_before: impl Fn(&T) -> bool) -> usize {
    match items.iter().rev().take(8).position(&is_before) {
        Some(later) => items.len() - later,
        None if items.len() <= 8 => 0,
        None => items.partition_point(is_before),
    }
}

impl Turns {
    #[inline(always)]
    pub fn hand_to(&mut self, since_ns: u64, cause: Cause) {
        self.forget_cells_after(since_ns);
        self.passed += 1;
        let idle_before_ns = self.holders.back().map_or(0, |last| last.idle_until_ns(since_ns));
        if self.holders.len() == self.limit {
            self.holders.pop_front();
        }
        self.holders.push_back(Holder { since_ns, cause, idle_before_ns });
    }

    pub fn last_handed_ns(&self) -> u64 {
        self.holders.back().map_or(0, |last| last.since_ns)
    }

    /// Replaces the cause of the current turn with the cause that `holder` returns, if it returns one.
    #[inline(always)]
    pub fn revise(&mut self, holder: impl FnOnce(&Cause) -> Option<Cause>) {
        if let Some(last) = self.holders.back_mut()
            && let Some(revised) = holder(&last.cause)
        {
            last.cause = revised;
            self.forget_cells_after(self.last_handed_ns());
        }
    }

    /// Adds an interrupt. A soft interrupt is reported after the hard interrupts that cut into it, and gets only the
    /// time that those leave.
    pub fn add_interrupt(&mut self, Range { mut start, end }: Range<u64>, cause: &Cause) {
        self.forget_cells_after(start);
        self.passed += 1;
        let first_inner = count_before(&self.interrupts, |(span, _)| span.end <= start);
        // Only a damaged file has an interrupt with so many others inside it.
        if let Some(excess @ 1..) =
            (self.interrupts.len() - first_inner).checked_sub(INNER_INTERRUPTS_LIMIT)
        {
            return self.add_interrupt(self.interrupts[first_inner + excess - 1].0.end..end, cause);
        }
        let inner = self.interrupts.split_off(first_inner);
        for (span, inner_cause) in inner.into_iter().chain([(end..end, Cause::Unknown)]) {
            let before = (std::mem::replace(&mut start, span.end)..span.start, cause.clone());
            self.interrupts.extend(
                [before, (span, inner_cause)].into_iter().filter(|(span, _)| !span.is_empty()),
            );
        }
        self.interrupts.drain(..self.interrupts.len().saturating_sub(self.limit));
    }

    #[inline(always)]
    fn forget_cells_after(&mut self, time_ns: u64) {
        let cells = self.cells.get_mut();
        while !cells.is_empty()
            && cells.last_key_value().is_some_and(|(&(end_ns, _), _)| end_ns > time_ns)
        {
            cells.pop_last();
        }
    }

    pub fn forget_before(&mut self, time_ns: u64) {
        self.holders
            .drain(..self.holders.partition_point(|of| of.since_ns <= time_ns).saturating_sub(1));
        self.interrupts.drain(..self.interrupts.partition_point(|(span, _)| span.end <= time_ns));
        let (cells, oldest_ns) =
            (self.cells.get_mut(), self.holders.front().map_or(0, |of| of.since_ns));
        *cells = cells.split_off(&(time_ns.max(oldest_ns), 0));
    }

    pub fn shrink(&mut self) {
        self.holders.shrink_to_fit();
        self.interrupts.shrink_to_fit();
    }

    /// Returns about how much memory the turns take.
    pub fn bytes(&self) -> usize {
        let cells = self.cells.borrow();
        (self.holders.len() + self.interrupts.len()) * size_of::<Holder>()
            + cells.values().map(|shares| 64 + size_of_val(&shares[..])).sum::<usize>()
    }

    /// Returns the CPU's current holder, if that holder had the CPU throughout `span` and the history has no
    /// interrupts.
    #[inline(always)]
    pub fn only_holder(&self, span: &Range<u64>) -> Option<&Cause> {
        let last = self
            .holders
            .back()
            .filter(|last| last.since_ns <= span.start && self.interrupts.is_empty())?;
        Some(&last.cause)
    }

    /// Returns the turns that reach into `span`.
    #[inline(always)]
    pub fn within(&self, span: Range<u64>) -> Stretch<'_> {
        let holders = count_before(&self.holders, |of| of.since_ns <= span.start)
            ..count_before(&self.holders, |of| of.since_ns < span.end);
        let interrupts = count_before(&self.interrupts, |(of, _)| of.end <= span.start)
            ..count_before(&self.interrupts, |(of, _)| of.start < span.end);
        let in_order = |places: Range<usize>| places.start..places.end.max(places.start);
        Stretch { turns: self, span, holders: in_order(holders), interrupts: in_order(interrupts) }
    }

    /// Returns how long the CPU was idle in `span`, including any interrupts that it served while idle.
    pub fn idle_ns(&self, span: Range<u64>) -> u64 {
        let idle_until_ns = |time_ns| {
            let begun = count_before(&self.holders, |of| of.since_ns <= time_ns);
            self.holders
                .get(begun.saturating_sub(1))
                .map_or(0, |holder| holder.idle_until_ns(time_ns))
        };
        idle_until_ns(span.end).saturating_sub(idle_until_ns(span.start))
    }

    /// Divides `span` among its causes. The shares add up to the span's length exactly.
    pub fn shares(&self, span: Range<u64>) -> Vec<Share> {
        let mut shares = Vec::new();
        self.gather(span, &mut shares);
        summarise(shares)
    }

    fn gather(&self, span: Range<u64>, out: &mut Vec<Share>) {
        let Range { start, end } = span;
        if let Some(shares) = self.cells.borrow().get(&(end, start)) {
            return out.extend_from_slice(shares);
        }
        let stretch = self.within(span);
        if stretch.count() <= CELL_TURNS || end - start < 2 {
            return stretch.visit(|turn, cause| {
                out.push(Share { cause: cause.clone(), ns: turn.end - turn.start })
            });
        }
        // `middle` is the boundary between the two largest cells that reach into the span.
        let half_ns = 1 << (start ^ (end - 1)).ilog2();
        let (middle, first) = ((end - 1) & !(half_ns - 1), out.len());
        self.gather(start..middle, out);
        self.gather(middle..end, out);
        if [middle - start, end - middle] == [half_ns; 2] {
            let shares = summarise(out.split_off(first));
            out.extend_from_slice(&shares);
            self.cells.borrow_mut().insert((end, start), shares);
        }
    }
}

/// The turns in one span of time.
pub struct Stretch<'a> {
    turns: &'a Turns,
    span: Range<u64>,
    /// The indexes in `turns.holders` of the holders that took the CPU inside the span.
    holders: Range<usize>,
    interrupts: Range<usize>,
}

impl Stretch<'_> {
    /// Returns how often the CPU changed hands or was interrupted.
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.holders.len() + self.interrupts.len()
    }

    /// Visits each turn's part of the span, in order. No part is empty.
    #[inline(always)]
    pub fn visit(self, mut visit: impl FnMut(Range<u64>, &Cause)) {
        let Self { turns, span: Range { start: mut done_ns, end: end_ns }, holders, interrupts } =
            self;
        let mut holder =
            holders.start.checked_sub(1).map_or(&Cause::Unknown, |at| &turns.holders[at].cause);
        let (mut holders, mut interrupts) = (
            turns.holders.range(holders).peekable(),
            turns.interrupts.range(interrupts).peekable(),
        );
        while done_ns < end_ns {
            while let Some(next) = holders.next_if(|next| next.since_ns <= done_ns) {
                holder = &next.cause;
            }
            let (until_ns, cause) = match interrupts.next_if(|(span, _)| span.start <= done_ns) {
                Some((span, cause)) => (span.end.min(end_ns), cause),
                None => {
                    let handed_ns = holders.peek().map_or(end_ns, |next| next.since_ns);
                    (
                        handed_ns
                            .min(interrupts.peek().map_or(end_ns, |(span, _)| span.start))
                            .min(end_ns),
                        holder,
                    )
                }
            };
            if until_ns > done_ns {
                visit(std::mem::replace(&mut done_ns, until_ns)..until_ns, cause);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::{prop, proptest};

    use super::*;
    use crate::events::perf_data::side_band::Comm;
    use crate::testing::seeded;
    use crate::timeline::thread_state::Entry;

    /// Returns a number for the cause: the tid for a task, 0 for the idle task, and 100 or 101 for an interrupt.
    fn number(cause: &Cause) -> u32 {
        match cause {
            Cause::Task(task) => task.tid,
            Cause::Interrupt { is_soft, .. } => 100 + u32::from(*is_soft),
            _ => 0,
        }
    }

    proptest! {
        #![proptest_config(proptest::test_runner::Config { cases: 24, ..seeded() })]

        /// The oracle knows the holder of every nanosecond. The test asks for sums between changes, so a stale cell
        /// would show.
        #[test]
        fn sums_and_turns_match_each_nanosecond(steps in prop::collection::vec((0..8_u8, 0..20_u32, 0..9_u64), 100..500)) {
            let mut turns = Turns { limit: 1 << 12, ..Turns::default() };
            let task = |tid: u32| if tid == 0 { Cause::Idle } else { Cause::Task(Entry::new(tid.into(), tid).thread) };
            let (mut holders, mut interrupts, mut holder) = (Vec::new(), Vec::<Option<u32>>::new(), 0);
            turns.hand_to(0, Cause::Idle);
            for (action, tid, ns) in steps {
                holders.resize(holders.len() + ns as usize, holder);
                interrupts.resize(holders.len(), None);
                let now_ns = holders.len() as u64;
                match action {
                    0 => {
                        let cause = Cause::Interrupt { is_soft: tid % 2 == 0, name: Comm::default() };
                        let start_ns = now_ns.saturating_sub(3 * u64::from(tid));
                        turns.add_interrupt(start_ns..now_ns, &cause);
                        interrupts[start_ns as usize..].iter_mut().for_each(|of| _ = of.get_or_insert(number(&cause)));
                    }
                    1 => {
                        turns.revise(|_| Some(task(tid)));
                        holders[turns.last_handed_ns() as usize..].fill(tid);
                        holder = tid;
                    }
                    _ => {
                        turns.hand_to(now_ns, task(tid));
                        holder = tid;
                    }
                }
                let span = now_ns * u64::from(tid) / 40..now_ns;
                let truth = Vec::from_iter(span.clone().map(|ns| interrupts[ns as usize].unwrap_or(holders[ns as usize])));
                let mut listed = Vec::new();
                turns.within(span.clone()).visit(|turn, cause| listed.extend(turn.map(|_| number(cause))));
                assert_eq!(listed, truth);
                let shares = turns.shares(span.clone());
                let count = |cause| truth.iter().filter(|&&of| of == number(cause)).count() as u64;
                assert!(shares.iter().all(|share| share.ns == count(&share.cause)));
                assert_eq!(shares.iter().map(|share| share.ns).sum::<u64>(), truth.len() as u64);
                let idle = holders[span.start as usize..].iter().filter(|&&tid| tid == 0);
                assert_eq!(turns.idle_ns(span), idle.count() as u64);
            }
        }
    }
}
