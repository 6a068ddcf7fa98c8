//! What is summed in one period: the rows of `latency`, the edges of `blame`, and each row's worst delay.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::process_names::ProcessNames;
use crate::report::Filter;
use crate::report::blame::{Blame, Counted, Victim};
use crate::report::explain::ExplainedDelay;
use crate::report::groups::{Grouping, Groups};
use crate::report::latency::{Latencies, LatencyReport};
use crate::saved::Coverage;
use crate::sched::{Interval, Kind, Observer, SwitchIn, Verdict};

#[derive(Clone)]
pub struct Options {
    pub grouping: Grouping,
    pub filter: Filter,
    pub interval: Duration,
    /// How many periods to show.
    pub count: Option<u64>,
    /// For plain text. Zero for all.
    pub rows: usize,
    pub counts_stalls: bool,
    pub times_interrupts: bool,
    pub output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Output {
    Screen,
    Text,
    Json,
}

impl Options {
    pub fn coverage(&self) -> Coverage {
        Coverage {
            has_interrupts: self.times_interrupts,
            has_block_names: self.counts_stalls,
            ..Coverage::OF_PROBES
        }
    }
}

pub struct Period {
    pub span: Range<u64>,
    /// When it ended.
    pub unix_ns: u64,
    pub lost: u64,
    /// How many periods before it were dropped, because the output was behind.
    pub skipped: u64,
    /// The screen can regroup its rows, and so has one by thread and one by CPU. Otherwise there is one.
    pub sums: Vec<Sums>,
    pub process_names: ProcessNames,
}

pub struct Sums {
    pub latency: LatencyReport,
    /// Empty for JSON, and by CPU.
    pub victims: Vec<Victim>,
    /// Each group's worst delay, with the CPU that it is of. Only the screen has them.
    pub worst: Vec<(Arc<ExplainedDelay>, u32)>,
}

struct Summer {
    filter: Filter,
    counts_stalls: bool,
    latencies: Latencies,
    blame: Option<Blame>,
    /// By the index of their groups.
    worst: Option<(Groups, Vec<ExplainedDelay>)>,
}

/// Sums what lies in its window. An interval that reaches over several comes to each.
pub struct PeriodSummer {
    pub window: Range<u64>,
    summers: Vec<Summer>,
}

impl PeriodSummer {
    pub fn new(options: &Options, window: Range<u64>) -> Self {
        let &Options { counts_stalls, output, .. } = options;
        let filter = Filter { window: window.clone(), ..options.filter.clone() };
        let counted = if counts_stalls { Counted::WaitsAndStalls } else { Counted::Waits };
        let summer = |&grouping: &Grouping| Summer {
            filter: filter.clone(),
            counts_stalls: counts_stalls && grouping != Grouping::Cpu,
            latencies: Latencies::new(
                grouping,
                filter.clone(),
                counts_stalls && output == Output::Json,
            ),
            blame: (output != Output::Json && grouping != Grouping::Cpu)
                .then(|| Blame::new(grouping, filter.clone(), counted)),
            worst: (output == Output::Screen).then(|| (Groups::new(grouping), Vec::new())),
        };
        let groupings: &[_] = match output {
            Output::Screen => &[Grouping::Thread, Grouping::Cpu],
            _ => &[options.grouping],
        };
        Self { window, summers: groupings.iter().map(summer).collect() }
    }

    pub fn finish(self, coverage: Coverage, lost: u64) -> Vec<Sums> {
        let finish = |Summer { latencies, blame, worst, .. }| {
            let mut latency = latencies.into_report(coverage, lost);
            latency.extent.span = Some(self.window.clone());
            let worst =
                worst.into_iter().flat_map(|(groups, delays)| delays.into_iter().zip(groups.all));
            let worst = worst.map(|(delay, group)| (Arc::new(delay), group.cpu)).collect();
            Sums { latency, victims: blame.map_or(Vec::new(), Blame::into_victims), worst }
        };
        self.summers.into_iter().map(finish).collect()
    }
}

impl Summer {
    #[inline(always)]
    fn note_if_worst(&mut self, interval: &Interval) -> Option<()> {
        let (groups, delays) = self.worst.as_mut()?;
        match &interval.kind {
            Kind::Delay(_) => {}
            Kind::Block(block) if self.counts_stalls && block.verdict == Verdict::Stall => {}
            _ => return None,
        }
        self.filter.select(interval)?;
        let (index, ns) = (
            groups.index_of(interval.thread, interval.cpu())?,
            interval.span.end - interval.span.start,
        );
        match delays.get_mut(index) {
            Some(worst) if worst.duration_ns() >= ns => {}
            Some(worst) => *worst = ExplainedDelay::of_interval(interval),
            None => delays.push(ExplainedDelay::of_interval(interval)),
        }
        Some(())
    }
}

impl Observer for PeriodSummer {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        for summer in &mut self.summers {
            summer.latencies.interval(interval);
            summer.blame.iter_mut().for_each(|blame| blame.interval(interval));
            summer.note_if_worst(interval);
        }
    }

    #[inline(always)]
    fn switch_in(&mut self, switch_in: &SwitchIn) {
        self.summers.iter_mut().for_each(|summer| summer.latencies.switch_in(switch_in));
    }
}
