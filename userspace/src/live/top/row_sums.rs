//! Sums the few figures that a table shows for each group. Using the rows of `latency` would cost a fifth more CPU.

use std::sync::Arc;

use crate::analysis::Filter;
use crate::analysis::cause_totals::CauseTotals;
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::groups::{Grouping, Groups};
use crate::timeline::{Interval, Kind, Observer, Verdict};

/// Roughly how many of the largest culprits are kept for each CPU.
const CULPRITS_KEPT: usize = 16;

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
}

impl RowSums {
    pub fn new(grouping: Grouping, filter: Filter, counts_stalls: bool) -> Self {
        Self { groups: Groups::new(grouping), rows: Vec::new(), filter, counts_stalls }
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
        if length_ns > row.max_ns {
            (row.max_ns, row.worst) =
                (length_ns, Some(ExplainedDelay::of_interval(interval).into()));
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
