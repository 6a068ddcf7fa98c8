//! Who held each CPU, as far back as some thread is still waiting.

use std::collections::VecDeque;
use std::ops::Range;

use super::segments::{Cause, Segment, State, Thread};
use crate::event::perfweave_events::{AFFINITY_CPUS, Interrupt};

/// For each CPU. The part of a wait that reaches further back is unknown.
const ENTRIES_LIMIT: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct IdleCpu {
    pub cpu: u32,
    pub idle_ns: u64,
    /// Whether the thread's affinity let it run there, if that is known.
    pub is_allowed: Option<bool>,
}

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
}

impl CpuHistory {
    #[inline(always)]
    pub fn hand_to(&mut self, time_ns: u64, holder: Cause) {
        if self.holders.len() == self.entries_limit {
            self.holders.pop_front();
        }
        self.holders.push_back((time_ns, holder));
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
    entries_limit: usize,
}

impl Default for CpuHistories {
    fn default() -> Self {
        Self { by_cpu: Vec::new(), entries_limit: ENTRIES_LIMIT }
    }
}

impl CpuHistories {
    #[inline(always)]
    pub(super) fn of(&mut self, cpu: u32) -> &mut CpuHistory {
        if self.by_cpu.len() <= cpu as usize {
            self.by_cpu.resize_with(cpu as usize + 1, || CpuHistory {
                entries_limit: self.entries_limit,
                ..CpuHistory::default()
            });
        }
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

    /// Appends the segments of a wait for `cpu` during `span`.
    #[inline(always)]
    pub(super) fn split(&mut self, cpu: u32, span: Range<u64>, out: &mut Vec<Segment>) {
        let history = &*self.of(cpu);
        let mut push = |span: Range<u64>, cause: &Cause| {
            if !span.is_empty() {
                out.push(Segment {
                    span,
                    state: State::Waiting,
                    cause: cause.clone(),
                    cpu: Some(cpu),
                });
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

    /// The other CPU that was idle for longest while the thread waited behind something, if that
    /// was for a quarter of the delay or more. One that the thread could have used comes first.
    pub fn idle_beside(&self, thread: &Thread, segments: &[Segment]) -> Option<IdleCpu> {
        let is_behind =
            |segment: &&Segment| matches!(segment.cause, Cause::Task(_) | Cause::Interrupt { .. });
        let (first, last) = (segments.iter().find(is_behind)?, segments.iter().rfind(is_behind)?);
        let span = first.span.start..last.span.end;
        let whole_ns = segments.last()?.span.end - segments.first()?.span.start;
        let others = (0..)
            .zip(&self.by_cpu)
            .filter(|(cpu, _)| segments.iter().all(|segment| segment.cpu != Some(*cpu)));
        let idle = others.map(|(cpu, history)| {
            let mut idle_ns = 0;
            history.visit_holders(span.clone(), |part, holder| {
                idle_ns += if matches!(holder, Cause::Idle) { part.end - part.start } else { 0 }
            });
            let is_allowed = thread.facts.as_ref().filter(|_| cpu < AFFINITY_CPUS).map(|facts| {
                facts.affinity.as_ref().is_none_or(|allowed| allowed.0.contains(&cpu))
            });
            IdleCpu { cpu, idle_ns, is_allowed }
        });
        idle.filter(|idle| idle.idle_ns >= whole_ns.div_ceil(4))
            .max_by_key(|idle| (idle.is_allowed != Some(false), idle.idle_ns))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::super::thread_state::Entry;
    use super::*;
    use crate::event::perfweave_events::TaskFacts;

    #[test]
    fn affinity_is_not_blamed_while_an_allowed_cpu_was_idle_too() {
        let mut thread = Thread::clone(&Entry::new(1, 7).thread);
        let affinity = "2-3".parse().ok();
        thread.facts = Some(Arc::new(TaskFacts { tid: 7, policy: 0, cgroup_id: 0, affinity }));
        let behind = Segment {
            span: 0..100,
            state: State::Waiting,
            cpu: Some(2),
            cause: Cause::Task(Arc::new(thread.clone())),
        };
        let idle_cpu = |allowed_since_ns| {
            let mut cpus = CpuHistories::default();
            cpus.of(0).hand_to(0, Cause::Idle);
            cpus.of(3).hand_to(allowed_since_ns, Cause::Idle);
            cpus.idle_beside(&thread, std::slice::from_ref(&behind)).map(|idle| idle.cpu)
        };
        assert_eq!([idle_cpu(10), idle_cpu(90)], [Some(3), Some(0)]);
    }
}
