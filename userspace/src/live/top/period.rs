//! The options of `top`, and the sums that it makes for one period.

use std::ops::Range;
use std::time::Duration;

use super::process_names::ProcessNames;
use super::row_sums::RowSums;
use crate::analysis::Filter;
use crate::analysis::blame::{Blame, Counted, Victim};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{Latencies, LatencyReport};
use crate::recording::read::{Coverage, Omissions};
use crate::timeline::{Observer, ObserverSet, Thread};

/// Past this many pairs of victim and culprit in one period, the smaller ones are merged.
const PAIRS_KEPT: usize = 25_000;

#[derive(Clone)]
pub struct Options {
    pub grouping: Grouping,
    pub filter: Filter,
    pub interval: Duration,
    /// How many periods to show.
    pub count: Option<u64>,
    /// The most rows that plain text shows for a period. Zero means all rows.
    pub rows: usize,
    pub counts_stalls: bool,
    /// Whether sockets are followed. `top` sets this once it knows what the kernel can do.
    pub has_sockets: bool,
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
            has_sockets: self.has_sockets,
            ..Coverage::OF_PROBES
        }
    }
}

pub struct Period {
    pub span: Range<u64>,
    /// The wall-clock time at which the period ended.
    pub unix_ns: u64,
    pub lost: u64,
    /// The number of periods just before this one that were dropped because the output was behind.
    pub skipped: u64,
    pub sums: Sums,
    pub process_names: ProcessNames,
}

/// The sums of one period. JSON output has only `latency`, and a table has only `rows` and `victims`.
pub struct Sums {
    pub latency: Option<LatencyReport>,
    /// The rows of each grouping. The screen can regroup its rows, and so keeps them both by thread and by CPU.
    pub rows: Vec<RowSums>,
    /// The victims, grouped like the first entry of `rows`. There are none if that entry is grouped by CPU.
    pub victims: Vec<Victim>,
}

/// Sums what lies in one period's window. An interval that spans several periods is given to the summer of each.
pub struct PeriodSummer {
    pub window: Range<u64>,
    latencies: Option<Latencies>,
    rows: Vec<RowSums>,
    blame: Option<Blame>,
}

impl PeriodSummer {
    pub fn new(options: &Options, window: Range<u64>) -> Self {
        let &Options { grouping, counts_stalls, output, .. } = options;
        let filter = Filter { window, ..options.filter.clone() };
        let counted = if counts_stalls { Counted::WaitsAndStalls } else { Counted::Waits };
        let groupings: &[_] = match output {
            Output::Screen => &[Grouping::Thread, Grouping::Cpu],
            Output::Text => &[grouping],
            Output::Json => &[],
        };
        let of_victims = groupings.first().filter(|&&grouping| grouping != Grouping::Cpu);
        Self {
            latencies: (output == Output::Json)
                .then(|| Latencies::new(grouping, filter.clone(), counts_stalls)),
            rows: groupings
                .iter()
                .map(|&grouping| {
                    RowSums::new(grouping, filter.clone(), counts_stalls, output == Output::Screen)
                })
                .collect(),
            blame: of_victims.map(|&grouping| {
                let mut blame = Blame::new(grouping, filter.clone(), counted);
                (blame.merges_minor_sums, blame.totals_limit) = (true, PAIRS_KEPT);
                blame
            }),
            window: filter.window,
        }
    }

    /// Adds a process to a filter that names processes.
    pub fn admit_process(&mut self, pid: u32) {
        let others = [
            self.latencies.as_mut().map(|of| &mut of.filter),
            self.blame.as_mut().map(|of| &mut of.filter),
        ];
        others
            .into_iter()
            .flatten()
            .chain(self.rows.iter_mut().map(|of| &mut of.filter))
            .for_each(|filter| _ = filter.pids.insert(pid));
    }

    pub fn finish(self, coverage: Coverage, lost: u64) -> Sums {
        let mut latency = self
            .latencies
            .map(|latencies| latencies.into_report(coverage, Omissions::of_loss(lost)));
        latency.iter_mut().for_each(|report| report.extent.span = Some(self.window.clone()));
        Sums {
            latency,
            rows: self.rows,
            victims: self.blame.map_or(Vec::new(), Blame::into_victims),
        }
    }
}

impl Sums {
    /// Returns one thread for each row of the JSON report or of the first grouping.
    pub fn threads(&self) -> impl Iterator<Item = &Thread> {
        let of_json = self.latency.iter().flat_map(|report| &report.rows).map(|row| &*row.thread);
        of_json.chain(
            self.rows.iter().take(1).flat_map(|sums| &sums.groups.all).map(|group| &*group.thread),
        )
    }
}

impl ObserverSet for PeriodSummer {
    #[inline(always)]
    fn for_each(&mut self, visit: &mut impl FnMut(&mut dyn Observer)) {
        visit(&mut self.latencies);
        visit(&mut self.rows);
        visit(&mut self.blame);
    }
}
