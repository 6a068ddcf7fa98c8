//! Who held each CPU, as far back as some thread is still waiting.

use std::ops::Range;

use super::segments::{Cause, Segment, State};
use super::turns::Turns;
use crate::events::Limit;
use crate::events::cpus::CPU_LIMIT;
use crate::events::perfweave_events::Interrupt;

/// For each CPU. The part of a wait that reaches further back is unknown.
const ENTRIES_LIMIT: usize = 1 << 18;

/// A wait of up to this many turns always has a segment for each.
const TURNS_ALWAYS_LISTED: usize = 128;
/// The turns of a wait that has more than this many are always summed.
const TURNS_LISTED_LIMIT: usize = 4096;
/// A wait between those two is listed while the CPU's long waits have no more than this many turns for each turn that
/// passes, which is to say while no more than about this many threads wait at once. That keeps the cost linear.
const LISTINGS_PER_TURN: u64 = 64;

#[derive(Clone, Default)]
pub struct CpuHistory {
    pub turns: Turns,
    /// How many listings of turns the long waits have used up.
    listings_spent: u64,
    /// `None` before the first switch and after a loss.
    pub current_tid: Option<u32>,
    pub has_switched: bool,
    pub lossy_until_ns: u64,
    /// When a switch last showed that others had gone unrecorded.
    pub broken_ns: u64,
    /// When a wake-up or a migration last showed that `current_tid` was still there.
    pub confirmed_ns: u64,
    /// When a limit on all real-time threads last took the CPU from one, and which.
    pub real_time_limit: Option<(u64, Limit)>,
}

impl CpuHistory {
    #[inline(always)]
    pub fn hand_to(&mut self, time_ns: u64, holder: Cause) {
        // During a loss, the switch that ends this turn may be missing.
        self.turns
            .hand_to(time_ns, if time_ns < self.lossy_until_ns { Cause::Unknown } else { holder });
    }

    /// Whether nothing has shown who has the CPU since its last loss ended.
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

    /// Appends the segments of a wait for this CPU. If the wait has too many turns to list, it gets one segment that stands
    /// in for their sums, and this returns true.
    #[inline(always)]
    pub fn split(&mut self, cpu: u32, span: Range<u64>, out: &mut Vec<Segment>) -> bool {
        let waiting =
            |span, cause: &Cause| Segment::new(span, State::Waiting, cause.clone(), Some(cpu));
        if span.is_empty() {
            return false;
        }
        // Most waits are behind the one task that is there now.
        if let Some(holder) = self.turns.only_holder(&span) {
            out.push(waiting(span, holder));
            return false;
        }
        let stretch = self.turns.within(span.clone());
        let is_summed = stretch.count() > TURNS_ALWAYS_LISTED
            && !can_afford(stretch.count(), self.turns.passed, &mut self.listings_spent);
        if is_summed {
            out.push(Segment { is_summed, ..waiting(span, &Cause::Unknown) });
        } else {
            stretch.visit(|turn, cause| out.push(waiting(turn, cause)));
        }
        is_summed
    }
}

/// Whether a long wait of that many `turns` may be listed. It is charged for them either way, so that all the waits of a
/// lasting crowd are summed alike.
#[cold]
fn can_afford(turns: usize, turns_passed: u64, listings_spent: &mut u64) -> bool {
    let earned = turns_passed * LISTINGS_PER_TURN;
    // A quiet time saves up only enough for one burst.
    let saved = (earned - *listings_spent).min(TURNS_LISTED_LIMIT as u64 * LISTINGS_PER_TURN);
    *listings_spent = earned - saved.saturating_sub(turns as u64);
    turns <= TURNS_LISTED_LIMIT && turns as u64 <= saved
}

#[derive(Clone)]
pub struct CpuHistories {
    by_cpu: Vec<CpuHistory>,
    /// For the events of a file that does not say which CPU they were on. It never has a holder.
    unnumbered: CpuHistory,
    entries_limit: usize,
}

impl Default for CpuHistories {
    fn default() -> Self {
        let unnumbered = CpuHistory { has_switched: true, ..CpuHistory::default() };
        Self { by_cpu: Vec::new(), unnumbered, entries_limit: ENTRIES_LIMIT }
    }
}

impl CpuHistories {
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
            history.turns.limit = self.entries_limit;
            history
        });
        &mut self.by_cpu[cpu as usize]
    }

    /// Applies to the CPUs that have had no event yet.
    pub(super) fn limit_each_to(&mut self, bytes: usize) {
        self.entries_limit =
            1 << (bytes / size_of::<(Range<u64>, Cause)>()).clamp(256, ENTRIES_LIMIT).ilog2();
    }

    pub(super) fn forget_before(&mut self, time_ns: u64) {
        self.by_cpu.iter_mut().for_each(|history| history.turns.forget_before(time_ns));
    }

    pub(super) fn shrink(&mut self) {
        self.by_cpu.iter_mut().for_each(|history| history.turns.shrink());
    }

    /// About how much memory the histories take.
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

    /// `None` for a CPU that has had no event.
    pub(super) fn get(&self, cpu: u32) -> Option<&CpuHistory> {
        self.by_cpu.get(cpu as usize)
    }

    pub(super) fn idle_ns(&self, cpu: u32, span: Range<u64>) -> u64 {
        self.get(cpu).map_or(0, |history| history.turns.idle_ns(span))
    }
}
