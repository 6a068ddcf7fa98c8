//! Remembers what held each CPU, as far back as some thread is still waiting.

use std::ops::Range;

use super::cpu_turns::Turns;
use super::segments::{Cause, Segment, State};
use crate::events::Limit;
use crate::events::cpus::CPU_LIMIT;
use crate::events::perfweave_events::Interrupt;

/// Each CPU keeps at most this many holders, and as many interrupts. The part of a wait that reaches further back is
/// unknown.
const ENTRIES_LIMIT: usize = 1 << 18;

/// A wait of up to this many turns always has a segment for each turn.
const TURNS_ALWAYS_LISTED: usize = 32;
/// The turns of a wait that has more than this many are always summed.
const TURNS_LISTED_LIMIT: usize = 4096;
/// The listings that each passing turn earns for its CPU. A wait whose number of turns lies between
/// [`TURNS_ALWAYS_LISTED`] and [`TURNS_LISTED_LIMIT`] spends one listing on each of its turns, and is summed if too few
/// are left. So such waits are listed while no more than about this many threads wait at once, which keeps the cost
/// linear.
const LISTINGS_PER_TURN: u64 = 64;

#[derive(Clone, Default)]
pub struct CpuHistory {
    pub turns: Turns,
    /// How many of the listings that the CPU has earned are used up. See [`LISTINGS_PER_TURN`].
    listings_spent: u64,
    /// Set in a live session, which shows only totals and so sums every long wait.
    is_live: bool,
    /// The task that is on the CPU. It is `None` before the first switch and after a loss.
    pub current_tid: Option<u32>,
    pub has_switched: bool,
    pub lossy_until_ns: u64,
    /// When the model last found that switches on this CPU had gone unrecorded.
    pub broken_ns: u64,
    /// When a wake-up or a migration last showed that `current_tid` was still on the CPU.
    pub confirmed_ns: u64,
    /// When a limit on all real-time threads last took the CPU from a thread, and which limit did.
    pub real_time_limit: Option<(u64, Limit)>,
}

impl CpuHistory {
    #[inline(always)]
    pub fn hand_to(&mut self, time_ns: u64, holder: Cause) {
        // During a loss, the switch that ends this turn may be missing.
        self.turns
            .hand_to(time_ns, if time_ns < self.lossy_until_ns { Cause::Unknown } else { holder });
    }

    /// Returns whether the CPU has had a loss, and no event has shown who has the CPU since that loss ended.
    #[inline(always)]
    pub fn is_after_loss(&self) -> bool {
        self.lossy_until_ns != 0 && self.turns.last_handed_ns() < self.lossy_until_ns
    }

    pub fn note_interrupt(
        &mut self,
        end_ns: u64,
        &Interrupt { is_soft, name, duration_ns }: &Interrupt,
    ) {
        self.turns.add_interrupt(
            end_ns.saturating_sub(duration_ns)..end_ns,
            &Cause::Interrupt { is_soft, name },
        );
    }

    /// Appends the segments of a wait for this CPU to `out`. A wait with too many turns to list gets one segment, which
    /// stands in for the sums of the turns. Returns whether the wait got such a segment.
    #[inline(always)]
    pub fn split(&mut self, cpu: u32, span: Range<u64>, out: &mut Vec<Segment>) -> bool {
        let waiting =
            |span, cause: &Cause| Segment::new(span, State::Waiting, cause.clone(), Some(cpu));
        if span.is_empty() {
            return false;
        }
        // Most waits are behind only the task that is on the CPU now.
        if let Some(holder) = self.turns.only_holder(&span) {
            out.push(waiting(span, holder));
            return false;
        }
        let stretch = self.turns.within(span.clone());
        let is_summed = stretch.count() > TURNS_ALWAYS_LISTED
            && (self.is_live
                || !can_afford(stretch.count(), self.turns.passed, &mut self.listings_spent));
        if is_summed {
            out.push(Segment { is_summed, ..waiting(span, &Cause::Unknown) });
        } else {
            stretch.visit(|turn, cause| out.push(waiting(turn, cause)));
        }
        is_summed
    }
}

/// Returns whether the turns of a long wait may be listed one by one. The wait is charged for its `turns` either way,
/// so that all the waits of a lasting crowd are summed alike.
#[cold]
fn can_afford(turns: usize, turns_passed: u64, listings_spent: &mut u64) -> bool {
    let earned = turns_passed * LISTINGS_PER_TURN;
    // A quiet time saves up only enough listings for one burst.
    let saved = (earned - *listings_spent).min(TURNS_LISTED_LIMIT as u64 * LISTINGS_PER_TURN);
    *listings_spent = earned - saved.saturating_sub(turns as u64);
    turns <= TURNS_LISTED_LIMIT && turns as u64 <= saved
}

#[derive(Clone)]
pub struct CpuHistories {
    by_cpu: Vec<CpuHistory>,
    /// The history for events whose file does not say which CPU they were on. This history never has a holder.
    unnumbered: CpuHistory,
    entries_limit: usize,
    is_live: bool,
}

impl Default for CpuHistories {
    fn default() -> Self {
        let unnumbered = CpuHistory { has_switched: true, ..CpuHistory::default() };
        Self { by_cpu: Vec::new(), unnumbered, entries_limit: ENTRIES_LIMIT, is_live: false }
    }
}

impl CpuHistories {
    /// Returns the tids of the tasks that are on the CPUs.
    pub fn current_tids(&self) -> impl Iterator<Item = u32> {
        self.by_cpu.iter().filter_map(|history| history.current_tid)
    }

    #[inline(always)]
    pub(super) fn of(&mut self, cpu: u32) -> &mut CpuHistory {
        if (cpu as usize) < self.by_cpu.len() {
            &mut self.by_cpu[cpu as usize]
        } else {
            self.add(cpu)
        }
    }

    #[cold]
    fn add(&mut self, cpu: u32) -> &mut CpuHistory {
        if cpu >= CPU_LIMIT {
            return &mut self.unnumbered;
        }
        self.by_cpu.resize_with(cpu as usize + 1, || {
            let mut history = CpuHistory::default();
            (history.turns.limit, history.is_live) = (self.entries_limit, self.is_live);
            history
        });
        &mut self.by_cpu[cpu as usize]
    }

    /// Limits each CPU's history to about `bytes`, and has it sum every wait of many turns. Call this before the first
    /// event, since a history that exists already is left as it is.
    pub(super) fn make_live(&mut self, bytes: usize) {
        self.is_live = true;
        self.entries_limit =
            1 << (bytes / size_of::<(Range<u64>, Cause)>()).clamp(256, ENTRIES_LIMIT).ilog2();
    }

    pub(super) fn forget_before(&mut self, time_ns: u64) {
        self.by_cpu.iter_mut().for_each(|history| history.turns.forget_before(time_ns));
    }

    pub(super) fn shrink(&mut self) {
        self.by_cpu.iter_mut().for_each(|history| history.turns.shrink());
    }

    /// Returns about how much memory the histories take.
    pub(super) fn bytes(&self) -> usize {
        self.by_cpu.iter().map(|history| size_of::<CpuHistory>() + history.turns.bytes()).sum()
    }

    pub(super) fn numbers(&self) -> Range<u32> {
        0..self.by_cpu.len() as u32
    }

    #[inline(always)]
    pub(super) fn lossy_until_ns(&self, cpu: u32) -> u64 {
        self.by_cpu.get(cpu as usize).map_or(0, |history| history.lossy_until_ns)
    }

    /// Returns the CPU's history, or `None` if neither this CPU nor one with a higher number has had an event.
    pub(super) fn get(&self, cpu: u32) -> Option<&CpuHistory> {
        self.by_cpu.get(cpu as usize)
    }

    pub(super) fn idle_ns(&self, cpu: u32, span: Range<u64>) -> u64 {
        self.get(cpu).map_or(0, |history| history.turns.idle_ns(span))
    }
}
