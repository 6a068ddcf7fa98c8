//! `perfweave latency`: totals and percentiles for each thread, name, process, cgroup or CPU.

use std::sync::Arc;

use anyhow::Result;

use super::cause_totals::{CauseTotal, CauseTotals};
use super::extent::Extent;
use super::filter::{Filter, Selection};
use super::groups::{Group, Grouping, Groups};
use super::histogram::Histogram;
use super::resources::{ResourceTotal, ResourceTotals};
use super::unknown_time::{UnknownThread, UnknownTime};
use crate::events::{ResourceKind, TimeByKind};
use crate::recording::read::{Coverage, Omissions, Opened};
use crate::timeline::replay::play_once;
use crate::timeline::{
    Block, Cause, CauseName, IdleCpu, Interval, Kind, Observer, State, SwitchIn, Thread, Verdict,
};

/// How many culprits each row keeps when its table is trimmed. The totals by kind of cause stay exact.
const CULPRITS_KEPT: usize = 16;
/// How many resources are kept when a table is trimmed, first for each row and then for the whole report. The totals by
/// kind of resource stay exact.
const RESOURCES_KEPT: [usize; 2] = [16, 2048];
/// Only for a wait longer than this is it worth checking whether another CPU was idle.
const NOTABLE_WAIT_NS: u64 = 500_000;

/// A figure by which rows can be sorted. All but `wait` and `stall` are also keys of `perf sched latency`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum SortKey {
    Wait,
    Max,
    Avg,
    Switch,
    Runtime,
    Pid,
    Stall,
}

pub struct Row {
    /// The thread that the row's group is named after.
    pub thread: Arc<Thread>,
    pub cpu: u32,
    /// The key of the row's group, which orders rows that nothing else does.
    key: u64,
    pub run_ns: u64,
    pub wait_ns: u64,
    pub kernel_wait_ns: Option<u64>,
    /// The part of `wait_ns` in waits whose end is not in the report. The kernel's count lacks these waits.
    pub unended_wait_ns: u64,
    pub blocked_ns: u64,
    /// `blocked_ns` by kind of resource. Time that has no kind counts as `Other`.
    pub blocked: TimeByKind,
    /// The part of `blocked_ns` that held the thread up.
    pub stalled_ns: u64,
    /// `stalled_ns` by kind of resource.
    pub stalled: TimeByKind,
    pub max_stall_ns: u64,
    pub max_stall_at_ns: u64,
    /// The row's costliest resource. It is `None` unless the report sums resources.
    pub main_stall: Option<Box<ResourceTotal>>,
    /// The part of `run_ns` that was spent in direct reclaim.
    pub reclaim_ns: u64,
    /// The part of `run_ns` that the hypervisor took.
    pub steal_ns: u64,
    pub unknown_ns: u64,
    pub switches: u64,
    pub waits: Histogram,
    pub max_at_ns: u64,
    /// Another CPU that was idle during the longest wait.
    pub idle_cpu: Option<IdleCpu>,
    /// Whether a wait went on for longer than the recording shows.
    pub is_cut_short: bool,
    by_cause_ns: [u64; CauseName::COUNT],
    culprits: CauseTotals,
    resources: ResourceTotals,
}

/// The kind of cause that accounts for the largest part of a row's waiting.
pub struct MainCause<'a> {
    pub name: CauseName,
    pub ns: u64,
    /// The largest culprits of this kind, with the largest first.
    pub culprits: Vec<&'a CauseTotal>,
}

impl<'a> MainCause<'a> {
    /// Returns the largest culprit and a time to report with it. That time is the culprit's own if it makes up nine
    /// tenths of `self.ns` or more, and otherwise all of `self.ns`.
    pub fn leading(&self) -> Option<(&'a CauseTotal, u64)> {
        let largest = *self.culprits.first()?;
        Some((largest, if largest.ns >= self.ns / 10 * 9 { largest.ns } else { self.ns }))
    }
}

impl Row {
    #[cold]
    fn new(thread: Arc<Thread>) -> Self {
        Self {
            thread,
            cpu: 0,
            key: 0,
            run_ns: 0,
            wait_ns: 0,
            kernel_wait_ns: None,
            unended_wait_ns: 0,
            blocked_ns: 0,
            blocked: TimeByKind::default(),
            stalled_ns: 0,
            stalled: TimeByKind::default(),
            max_stall_ns: 0,
            max_stall_at_ns: 0,
            main_stall: None,
            reclaim_ns: 0,
            steal_ns: 0,
            unknown_ns: 0,
            switches: 0,
            waits: Histogram::default(),
            max_at_ns: 0,
            idle_cpu: None,
            is_cut_short: false,
            by_cause_ns: [0; _],
            culprits: CauseTotals::default(),
            resources: ResourceTotals::default(),
        }
    }

    /// Returns the row's value for a sort key. A row with a higher value comes first.
    fn rank(&self, key: SortKey) -> u64 {
        match key {
            SortKey::Wait => self.wait_ns,
            SortKey::Max => self.waits.max_ns,
            SortKey::Avg => self.wait_ns / self.waits.count.max(1),
            SortKey::Switch => self.switches,
            SortKey::Runtime => self.run_ns,
            SortKey::Stall => self.stalled_ns,
            SortKey::Pid => (!self.thread.tid).into(),
        }
    }

    pub fn by_cause_ns(&self) -> impl Iterator<Item = (CauseName, u64)> {
        CauseName::ALL.into_iter().zip(self.by_cause_ns).filter(|&(_, ns)| ns > 0)
    }

    pub fn main_cause(&self) -> Option<MainCause<'_>> {
        let (name, ns) = self.by_cause_ns().max_by_key(|&(_, ns)| ns)?;
        let mut culprits = self.culprits.largest_first();
        culprits.retain(|total| total.last.cause.name() == name);
        Some(MainCause { name, ns, culprits })
    }

    #[inline(always)]
    fn add(&mut self, selection: &Selection) {
        for (segment, ns) in selection.segments() {
            match segment.state {
                State::Running => {
                    self.run_ns = self.run_ns.saturating_add(ns);
                    match segment.cause {
                        Cause::Reclaim => self.reclaim_ns = self.reclaim_ns.saturating_add(ns),
                        Cause::Steal => self.steal_ns = self.steal_ns.saturating_add(ns),
                        _ => {}
                    }
                }
                State::Blocked | State::Waking => {
                    let kind = match &selection.interval.kind {
                        Kind::Delay(delay) => delay.woken_from,
                        _ => segment.resource.as_ref().map(|resource| resource.kind),
                    };
                    self.blocked.add(kind.unwrap_or(ResourceKind::Other), ns);
                    self.blocked_ns = self.blocked_ns.saturating_add(ns);
                }
                State::Unknown => self.unknown_ns = self.unknown_ns.saturating_add(ns),
                State::Waiting => {
                    let of_cause = &mut self.by_cause_ns[segment.cause.name() as usize];
                    *of_cause = of_cause.saturating_add(ns);
                    if !selection.is_minor(segment) {
                        self.culprits.add(segment, ns);
                    }
                    self.wait_ns = self.wait_ns.saturating_add(ns);
                }
            }
        }
        let Some(wait) = selection.wait() else { return };
        let wait_ns = wait.end - wait.start;
        if wait_ns > self.waits.max_ns {
            self.max_at_ns = wait.start;
            self.idle_cpu =
                (wait_ns > NOTABLE_WAIT_NS).then(|| selection.interval.idle_cpu()).flatten();
        }
        self.waits.add(wait_ns);
        self.is_cut_short |= selection.interval.cut.is_some();
        if selection.interval.cut.is_some() || wait.end < selection.interval.span.end {
            self.unended_wait_ns = self.unended_wait_ns.saturating_add(wait_ns);
        }
        self.culprits.trim(CULPRITS_KEPT);
    }

    #[inline(always)]
    fn add_stall(&mut self, interval: &Interval, block: &Block, ns: u64) {
        let resource = interval.block().and_then(|(_, segment)| segment.resource.as_ref());
        self.stalled.add(resource.map_or(ResourceKind::Other, |resource| resource.kind), ns);
        self.stalled_ns = self.stalled_ns.saturating_add(ns);
        let whole_ns = interval.span.end - block.first_try_ns;
        if whole_ns > self.max_stall_ns {
            (self.max_stall_ns, self.max_stall_at_ns) = (whole_ns, block.first_try_ns);
        }
    }

    /// Returns the blocked time that was not a stall.
    pub fn idle_ns(&self) -> u64 {
        self.blocked_ns.saturating_sub(self.stalled_ns)
    }
}

pub struct Latencies {
    pub filter: Filter,
    rows: Rows,
    extent: Extent,
    resources: Option<Resources<ResourceTotals>>,
    unknown: UnknownTime,
}

/// The totals by resource that `--blocked` adds. In a finished report, each list has the costliest first.
#[derive(Default)]
pub struct Resources<T = Vec<ResourceTotal>> {
    pub of_blocks: T,
    /// The cgroups for which threads ran in direct reclaim.
    pub of_reclaim: T,
}

pub struct LatencyReport {
    pub grouping: Grouping,
    /// The rows, with the longest total wait first until [`Self::sort`] reorders them.
    pub rows: Vec<Row>,
    pub extent: Extent,
    pub coverage: Coverage,
    pub omissions: Omissions,
    pub resources: Option<Resources>,
    /// The threads with the most time in an unknown state, in that order.
    pub unknown_threads: Vec<UnknownThread>,
}

impl LatencyReport {
    pub fn read(
        file: &Opened,
        grouping: Grouping,
        filter: &Filter,
        sums_resources: bool,
    ) -> Result<Self> {
        let (latencies, coverage, omissions) =
            play_once(file, || Latencies::new(grouping, filter.clone(), sums_resources))?;
        filter.check_against(coverage)?;
        grouping.check_against(coverage)?;
        Ok(latencies.into_report(coverage, omissions))
    }

    /// Sorts the rows by the keys, of which the first matters most. Rows that tie on every key keep their order.
    pub fn sort(&mut self, keys: &[SortKey]) {
        for &key in keys.iter().rev() {
            self.rows.sort_by_key(|row| std::cmp::Reverse(row.rank(key)));
        }
    }

    /// Returns one histogram of the waits of all rows.
    pub fn histogram(&self) -> Histogram {
        let mut total = Histogram::default();
        self.rows.iter().for_each(|row| total.merge(&row.waits));
        total
    }
}

impl Latencies {
    pub fn new(grouping: Grouping, filter: Filter, sums_resources: bool) -> Self {
        let resources = sums_resources.then(Resources::default);
        let rows = Rows { groups: Groups::new(grouping), all: Vec::new() };
        Self { filter, rows, extent: Extent::default(), resources, unknown: UnknownTime::default() }
    }

    pub fn into_report(mut self, coverage: Coverage, omissions: Omissions) -> LatencyReport {
        LatencyReport {
            grouping: self.rows.groups.grouping,
            extent: self.extent.clone(),
            resources: self.resources.take().map(|Resources { of_blocks, of_reclaim }| Resources {
                of_blocks: of_blocks.into_costliest_first(),
                of_reclaim: of_reclaim.into_costliest_first(),
            }),
            unknown_threads: std::mem::take(&mut self.unknown).into_largest(),
            rows: self.into_rows(),
            coverage,
            omissions,
        }
    }

    /// Adds the time that a block's verdict applies to. This is separate from selecting the interval, because earlier
    /// tries of the wait may lie in the window even though the block itself does not.
    #[inline(always)]
    fn add_verdict(&mut self, interval: &Interval, block: &Block) {
        let (thread, ns) = (interval.thread, self.filter.judged_ns(block));
        if ns == 0 || !self.filter.admits(thread) {
            return;
        }
        let Some(row) = self.rows.row_for(thread, None) else { return };
        if block.verdict == Verdict::Stall {
            row.add_stall(interval, block, ns);
        }
        if let (Some(all), Some((_, segment))) = (&mut self.resources, interval.block()) {
            row.resources.add(thread, segment, block, ns, RESOURCES_KEPT[0]);
            all.of_blocks.add(thread, segment, block, ns, RESOURCES_KEPT[1]);
        }
    }

    /// Returns the rows, with the longest total wait first.
    pub fn into_rows(self) -> Vec<Row> {
        let Rows { groups, all: mut rows } = self.rows;
        for (row, Group { thread, cpu, key, .. }) in rows.iter_mut().zip(groups.all) {
            let resources = std::mem::take(&mut row.resources).into_costliest_first();
            row.main_stall = resources.into_iter().next().map(Box::new);
            (row.thread, row.cpu, row.key) = (thread, cpu, key);
        }
        rows.sort_unstable_by_key(|row| (std::cmp::Reverse(row.wait_ns), row.key));
        rows
    }
}

impl Observer for Latencies {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        if let Kind::Block(block) = &interval.kind
            && block.verdict != Verdict::Sleep
        {
            self.add_verdict(interval, block);
        }
        self.extent.add(interval, &self.filter);
        if let Some(selection) = self.filter.select(interval)
            && let Some(row) = self.rows.row_for(interval.thread, interval.cpu())
        {
            let unknown_ns = row.unknown_ns;
            row.add(&selection);
            if row.unknown_ns > unknown_ns {
                self.unknown.add(interval.thread, row.unknown_ns - unknown_ns);
            }
            if let Some(all) = &mut self.resources {
                let reclaims =
                    selection.segments().filter(|(of, _)| matches!(of.cause, Cause::Reclaim));
                for (segment, ns) in reclaims {
                    for totals in [&mut row.resources, &mut all.of_blocks, &mut all.of_reclaim] {
                        totals.add_reclaim(interval.thread, segment, ns);
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn switch_in(&mut self, &SwitchIn { thread, cpu, time_ns, kernel_wait_ns }: &SwitchIn) {
        self.extent.note_cpu(cpu);
        if self.filter.window.contains(&time_ns)
            && self.filter.admits(thread)
            && self.filter.admits_cpu(cpu)
            && let Some(row) = self.rows.row_for(thread, Some(cpu))
        {
            row.switches += 1;
            if let Some(wait_ns) = kernel_wait_ns {
                let wait_ns = wait_ns.min(time_ns - self.filter.window.start);
                row.kernel_wait_ns = Some(row.kernel_wait_ns.unwrap_or(0).saturating_add(wait_ns));
            }
        }
    }
}

struct Rows {
    groups: Groups,
    /// The row of each group, indexed as `groups` is.
    all: Vec<Row>,
}

impl Rows {
    #[inline(always)]
    fn row_for(&mut self, thread: &Arc<Thread>, cpu: Option<u32>) -> Option<&mut Row> {
        let index = self.groups.note(thread, cpu)?;
        if index == self.all.len() {
            self.all.push(Row::new(thread.clone()));
        }
        self.all.get_mut(index)
    }
}
