//! Who held each CPU, as far back as some thread is still waiting.

use std::collections::VecDeque;
use std::ops::Range;

use super::segments::{Cause, Segment, State};
use crate::events::Limit;
use crate::events::cpus::CPU_LIMIT;
use crate::events::perfweave_events::Interrupt;

/// For each CPU. The part of a wait that reaches further back is unknown.
const ENTRIES_LIMIT: usize = 1 << 18;

#[derive(Default)]
pub struct CpuHistory {
    entries_limit: usize,
    /// Each holds from its time until the next one's.
    holders: VecDeque<(u64, Cause)>,
    /// In order, and none overlapping another.
    interrupts: VecDeque<(Range<u64>, Cause)>,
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
        if self.holders.len() == self.entries_limit {
            self.holders.pop_front();
        }
        // During a loss, the switch that ends this turn may be missing.
        let holder = if time_ns < self.lossy_until_ns { Cause::Unknown } else { holder };
        self.holders.push_back((time_ns, holder));
    }

    /// Whether nothing has shown who has the CPU since its last loss ended.
    #[inline(always)]
    pub fn is_after_loss(&self) -> bool {
        self.lossy_until_ns != 0 && self.last_handed_ns() < self.lossy_until_ns
    }

    pub fn last_handed_ns(&self) -> u64 {
        self.holders.back().map_or(0, |&(time_ns, _)| time_ns)
    }

    /// Revises who has held the CPU since it last changed hands.
    #[inline(always)]
    pub fn revise(&mut self, holder: impl FnOnce(&Cause) -> Option<Cause>) {
        if let Some((_, last)) = self.holders.back_mut()
            && let Some(revised) = holder(last)
        {
            *last = revised;
        }
    }

    /// A soft interrupt is reported after the hard ones that cut into it, and gets the rest.
    pub fn note_interrupt(
        &mut self,
        end_ns: u64,
        &Interrupt { is_soft, name, duration_ns }: &Interrupt,
    ) {
        let mut start_ns = end_ns.saturating_sub(duration_ns);
        let inner = self
            .interrupts
            .split_off(self.interrupts.partition_point(|(span, _)| span.end <= start_ns));
        for (span, cause) in inner.into_iter().chain([(end_ns..end_ns, Cause::Unknown)]) {
            let (before, after_ns) =
                ((start_ns..span.start, Cause::Interrupt { is_soft, name }), span.end);
            self.interrupts
                .extend([before, (span, cause)].into_iter().filter(|(span, _)| !span.is_empty()));
            start_ns = after_ns;
        }
        self.interrupts.drain(..self.interrupts.len().saturating_sub(self.entries_limit));
    }

    fn forget_before(&mut self, time_ns: u64) {
        self.holders.drain(
            ..self.holders.partition_point(|&(since_ns, _)| since_ns <= time_ns).saturating_sub(1),
        );
        self.interrupts.drain(..self.interrupts.partition_point(|(span, _)| span.end <= time_ns));
    }

    /// Visits each holder with its part of `span`.
    #[inline(always)]
    fn visit_holders(&self, span: Range<u64>, mut visit: impl FnMut(Range<u64>, &Cause)) {
        // Most waits are short, so the search starts from the newest.
        let later =
            self.holders.iter().rev().take_while(|&&(since_ns, _)| since_ns > span.start).count();
        let first = self.holders.len() - later;
        let (mut start_ns, mut holder) = (
            span.start,
            first.checked_sub(1).map_or(&Cause::Unknown, |index| &self.holders[index].1),
        );
        for (since_ns, next) in
            self.holders.range(first..).take_while(|(since_ns, _)| *since_ns < span.end)
        {
            visit(start_ns..*since_ns, holder);
            (start_ns, holder) = (*since_ns, next);
        }
        visit(start_ns..span.end, holder);
    }
}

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
        self.by_cpu.resize_with(cpu as usize + 1, || CpuHistory {
            entries_limit: self.entries_limit,
            ..CpuHistory::default()
        });
        &mut self.by_cpu[cpu as usize]
    }

    /// Applies to the CPUs that have had no event yet.
    pub(super) fn limit_each_to(&mut self, bytes: usize) {
        self.entries_limit =
            1 << (bytes / size_of::<(u64, Cause)>()).clamp(256, ENTRIES_LIMIT).ilog2();
    }

    pub(super) fn forget_before(&mut self, time_ns: u64) {
        self.by_cpu.iter_mut().for_each(|history| history.forget_before(time_ns));
    }

    pub(super) fn shrink(&mut self) {
        for history in &mut self.by_cpu {
            history.holders.shrink_to_fit();
            history.interrupts.shrink_to_fit();
        }
    }

    /// Appends the segments of a wait for `cpu` during `span`.
    #[inline(always)]
    pub(super) fn split(&mut self, cpu: u32, span: Range<u64>, out: &mut Vec<Segment>) {
        let history = &*self.of(cpu);
        let mut push = |span: Range<u64>, cause: &Cause| {
            if !span.is_empty() {
                out.push(Segment::new(span, State::Waiting, cause.clone(), Some(cpu)));
            }
        };
        // Most waits are behind the one task that is there now.
        if let Some((since_ns, holder)) = history.holders.back()
            && *since_ns <= span.start
            && history.interrupts.is_empty()
        {
            return push(span, holder);
        }
        let mut start_ns = span.start;
        let first =
            history.interrupts.partition_point(|(interrupt, _)| interrupt.end <= span.start);
        for (interrupt, cause) in history
            .interrupts
            .range(first..)
            .take_while(|(interrupt, _)| interrupt.start < span.end)
        {
            history.visit_holders(start_ns..interrupt.start, &mut push);
            start_ns = interrupt.end.min(span.end);
            push(interrupt.start.max(span.start)..start_ns, cause);
        }
        history.visit_holders(start_ns..span.end, push);
    }

    pub(super) fn numbers(&self) -> Range<u32> {
        0..self.by_cpu.len() as u32
    }

    #[inline(always)]
    pub(super) fn lossy_until_ns(&self, cpu: u32) -> u64 {
        self.by_cpu.get(cpu as usize).map_or(0, |history| history.lossy_until_ns)
    }

    /// `cpu` is among [`Self::numbers`].
    pub(super) fn idle_ns(&self, cpu: u32, span: Range<u64>) -> u64 {
        let mut idle_ns = 0;
        self.by_cpu[cpu as usize].visit_holders(span, |part, holder| {
            idle_ns += if matches!(holder, Cause::Idle) { part.end - part.start } else { 0 }
        });
        idle_ns
    }
}
