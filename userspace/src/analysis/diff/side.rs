//! Reads one of the two recordings that `diff` compares, in a single pass.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;

use super::series::{Estimate, Series};
use crate::analysis::Filter;
use crate::analysis::blame::{Blame, Counted, Relation, Victim};
use crate::analysis::groups::{Grouping, Groups};
use crate::analysis::latency::{Latencies, LatencyReport};
use crate::analysis::requests::{RequestReport, Search, Summary};
use crate::events::{Body, Ending, Event, ResourceKind};
use crate::recording::read::Opened;
use crate::text::{Printable, duration};
use crate::timeline::replay::play_once;
use crate::timeline::{CauseName, Interval, Kind, Observer, Request, Verdict};

const LEAST_DURATION_NS: u64 = 10_000_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    /// A wait with this cause. The flag says whether it was behind a task of the waiter's own row, process or pod.
    Wait(CauseName, bool),
    Stall(ResourceKind),
    /// A block on an event that had not ended, and that may therefore be either a stall or idleness.
    Unended,
}

pub type Measures = Vec<(Measure, Series)>;

pub struct Side {
    pub path: PathBuf,
    pub latency: LatencyReport,
    /// The measures of each row of `latency`, in the same order as the rows.
    pub(super) measures: Vec<Measures>,
    /// The blame for each row of `latency`, in the same order as the rows. It is `None` for a row that never waited.
    pub victims: Vec<Option<Victim>>,
    /// Whether the recording was made with `--only-target`.
    pub(super) is_filtered: bool,
    pub requests: Option<Summary>,
    pub(super) request_rate: Estimate,
    /// How long each unfinished request had lasted when the recording ended, its thread exited or an error ended it.
    pub(super) unfinished_ns: Vec<u64>,
}

/// Gathers the series from which the comparison estimates how much each figure varies by itself.
struct Measurer<'a> {
    filter: &'a Filter,
    is_filtered: bool,
    groups: Groups,
    /// The measures of each group, indexed as `groups` is.
    measures: Vec<Measures>,

    finished_requests: Series,
    unfinished_ns: Vec<u64>,
    start_ns: Option<u64>,
}

impl Side {
    pub fn read(file: &Opened, grouping: Grouping, filter: &Filter) -> Result<Self> {
        let new_measurer = || Measurer {
            filter,

            is_filtered: false,
            groups: Groups::new(grouping),
            measures: Vec::new(),

            finished_requests: Series::default(),
            unfinished_ns: Vec::new(),
            start_ns: None,
        };
        let new_analyses = || {
            let latencies = Latencies::new(grouping, filter.clone(), false);
            let blame = Blame::new(grouping, filter.clone(), Counted::Waits);
            (latencies, blame, Search::new(filter, 0), new_measurer())
        };
        let ((latencies, blame, requests, mut measurer), coverage, omissions) =
            play_once(file, new_analyses)?;
        let name = Printable::path(&file.path);
        filter
            .check_against(coverage)
            .and_then(|()| grouping.check_against(coverage))
            .with_context(|| format!("cannot compare {name}"))?;
        let mut latency = latencies.into_report(coverage, omissions);
        // The recorder's own row is dropped, because its start-up weighs more in a shorter recording.
        latency
            .rows
            .retain(|row| grouping != Grouping::Comm || !filter.is_unasked_recorder(&row.thread));
        let duration_ns = latency.extent.duration_ns();
        let remedy = match filter.window == Filter::default().window {
            true => "record for longer",
            false => "--time is on each recording's own clock, so give a span that both have",
        };
        ensure!(
            duration_ns >= LEAST_DURATION_NS,
            "{name} has too little to compare ({} of it, and {} is the least); {remedy}",
            duration(duration_ns),
            duration(LEAST_DURATION_NS)
        );
        let by_group = |victim: Victim| (measurer.groups.index_of(&victim.thread, None), victim);
        let mut victims: FxHashMap<_, _> = blame.into_victims().into_iter().map(by_group).collect();
        let victims = latency
            .rows
            .iter()
            .map(|row| victims.remove(&measurer.groups.index_of(&row.thread, None)))
            .collect();
        let measures = latency.rows.iter().map(|row| {
            let own = measurer
                .groups
                .index_of(&row.thread, None)
                .and_then(|at| measurer.measures.get_mut(at));
            own.map(std::mem::take).unwrap_or_default()
        });
        Ok(Self {
            path: file.path.clone(),
            measures: measures.collect(),
            victims,
            is_filtered: measurer.is_filtered,
            latency,
            requests: Some(RequestReport::of_search(requests))
                .filter(|report| coverage.has_requests || report.has_any)
                .map(|report| report.whole),
            request_rate: Series::rate([&measurer.finished_requests], duration_ns),
            unfinished_ns: measurer.unfinished_ns,
        })
    }

    pub fn duration_ns(&self) -> u64 {
        self.latency.extent.duration_ns()
    }
}

impl Measurer<'_> {
    #[inline(always)]
    fn since_start(&mut self, span: Range<u64>) -> Range<u64> {
        let span = self.filter.clip(span);
        let start_ns = *self.start_ns.get_or_insert(span.start);
        span.start.saturating_sub(start_ns)..span.end.saturating_sub(start_ns)
    }

    #[inline(always)]
    fn add(&mut self, interval: &Interval, measure: Measure, span: Range<u64>, ns: u64) {
        let span = self.since_start(span);
        let Some(index) = self.groups.index_of(interval.thread, None) else { return };
        self.measures.resize_with(self.measures.len().max(index + 1), Vec::new);
        let own = &mut self.measures[index];
        match own.iter_mut().find(|(known, _)| *known == measure) {
            Some((_, series)) => series.add(span, ns),
            None => own.push_mut((measure, Series::default())).1.add(span, ns),
        }
    }
}

impl Observer for Measurer<'_> {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        let filter = self.filter;

        self.since_start(interval.span.clone());
        match (&interval.kind, interval.block()) {
            (_, Some((block, segment)))
                if block.verdict == Verdict::Stall && filter.admits(interval.thread) =>
            {
                let kind =
                    segment.resource.as_ref().map_or(ResourceKind::Other, |resource| resource.kind);
                if let ns @ 1.. = filter.judged_ns(block) {
                    self.add(interval, Measure::Stall(kind), block.judged.clone(), ns);
                }
            }
            (Kind::Block(block), _)
                if block.verdict == Verdict::Idle
                    && interval.cut.is_some()
                    && filter.admits(interval.thread) =>
            {
                self.add(interval, Measure::Unended, block.judged.clone(), filter.judged_ns(block))
            }
            (Kind::Delay(_), _) => {
                for (segment, ns) in
                    filter.select(interval).iter().flat_map(|chosen| chosen.waiting())
                {
                    let (thread, groups) = (interval.thread, &mut self.groups);
                    let is_in_group = segment.culprit().is_some_and(|of| {
                        groups.index_of(of, None) == groups.index_of(thread, None)
                    });
                    let is_own = Relation::of(segment, thread, is_in_group) == Some(Relation::Own);
                    self.add(
                        interval,
                        Measure::Wait(segment.cause.name(), is_own),
                        segment.span.clone(),
                        ns,
                    );
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn event(&mut self, event: &Event) {
        if let Body::Switch(switch) = &event.body {
            self.is_filtered |= switch.prev_is_bystander || switch.next_is_bystander;
        }
    }

    fn request_ended(&mut self, request: &Request) {
        match request.ending {
            _ if !self.filter.selects_request(request) => {}
            Ending::Finished => {
                let moment = self.since_start(request.span.end..request.span.end);
                self.finished_requests.add(moment, 1);
            }
            Ending::Ongoing | Ending::Exited | Ending::Error | Ending::Unanswered => {
                self.unfinished_ns.push(request.duration_ns())
            }
            _ => {}
        }
    }
}
