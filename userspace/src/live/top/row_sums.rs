//! Sums the few figures that a table shows for each group. Using the rows of `latency` would cost a fifth more CPU.

use std::sync::Arc;

use crate::analysis::Filter;
use crate::analysis::cause_totals::CauseTotals;
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::groups::{Grouping, Groups};
use crate::timeline::{Interval, Kind, Observer, Verdict};

/// Roughly how many of the largest culprits are kept for each CPU.
const CULPRITS_KEPT: usize = 16;
/// Where there are over twice as many rows, only about this many keep their worst delay.
const WORST_KEPT: usize = 1000;

#[derive(Default)]
pub struct RowSum {
    pub run_ns: u64,
    pub wait_ns: u64,
    pub stalled_ns: u64,
    /// The length of the longest wait or stall, including any part of it that lies before the period.
    pub max_ns: u64,
    pub worst: Option<Arc<ExplainedDelay>>,
    /// The culprits of the row's waits. Only a CPU's row has them, since those of threads come from `blame`.
    pub culprits: CauseTotals,
}

pub struct RowSums {
    pub groups: Groups,
    /// The sums of each group, at the same index as the group has in `groups`.
    pub rows: Vec<RowSum>,
    pub filter: Filter,
    counts_stalls: bool,
    /// A row's worst delay is kept only if it is longer than this.
    least_worst_ns: u64,
    /// How many rows have a worst delay.
    worst_kept: usize,
}

impl RowSums {
    /// `keeps_worst` is set for the screen, where a row's worst delay can be opened.
    pub fn new(grouping: Grouping, filter: Filter, counts_stalls: bool, keeps_worst: bool) -> Self {
        let (groups, least_worst_ns) =
            (Groups::new(grouping), if keeps_worst { 0 } else { u64::MAX });
        Self { groups, rows: Vec::new(), filter, counts_stalls, least_worst_ns, worst_kept: 0 }
    }

    #[cold]
    fn drop_shorter_worst_delays(&mut self) {
        let mut lengths_ns = Vec::from_iter(
            self.rows.iter().filter(|row| row.worst.is_some()).map(|row| row.max_ns),
        );
        lengths_ns.sort_unstable_by_key(|&ns| std::cmp::Reverse(ns));
        self.least_worst_ns = lengths_ns[WORST_KEPT];
        self.rows
            .iter_mut()
            .filter(|row| row.max_ns <= self.least_worst_ns)
            .for_each(|row| row.worst = None);
        self.worst_kept = lengths_ns.partition_point(|&ns| ns > self.least_worst_ns);
    }

    #[inline(always)]
    fn add(&mut self, interval: &Interval) -> Option<()> {
        let filter = &self.filter;
        let stall = match &interval.kind {
            Kind::Block(block) if self.counts_stalls && block.verdict == Verdict::Stall => {
                Some(block)
            }
            Kind::Run { .. } | Kind::Delay(_) => None,
            _ => return None,
        };
        let selection = filter.select(interval)?;
        let index = self.groups.note(interval.thread, interval.cpu())?;
        if index == self.rows.len() {
            self.rows.push(RowSum::default());
        }
        let row = &mut self.rows[index];
        let length_ns = match (stall, interval.wait()) {
            (Some(block), _) => {
                row.stalled_ns += filter.judged_ns(block);
                interval.span.end - block.first_try_ns
            }
            (_, Some(wait)) => {
                for (segment, ns) in selection.waiting() {
                    row.wait_ns += ns;
                    if self.groups.grouping == Grouping::Cpu {
                        row.culprits.add(segment, ns);
                        row.culprits.trim(CULPRITS_KEPT);
                    }
                }
                wait.end - wait.start
            }
            _ => {
                row.run_ns += selection.segments().map(|(_, ns)| ns).sum::<u64>();
                0
            }
        };
        if length_ns > row.max_ns.max(self.least_worst_ns) {
            self.worst_kept += usize::from(
                row.worst.replace(ExplainedDelay::of_interval(interval).into()).is_none(),
            );
        }
        row.max_ns = row.max_ns.max(length_ns);
        if self.worst_kept > 2 * WORST_KEPT {
            self.drop_shorter_worst_delays();
        }
        Some(())
    }
}

impl Observer for RowSums {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        self.add(interval);
    }
}
