//! Counts requests, stalls and waits by when they began and how long they were, for the page's heat maps. Each cell
//! also keeps its longest member, to which the page leads.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;

use super::examples::{self, ExampleKind};
use super::lanes::main_cause;
use super::names::{Names, Tone};
use super::track::offset_ns;
use crate::analysis::Filter;
use crate::analysis::explain::ExplainedDelay;
use crate::events::{Body, Event, Lane};
use crate::timeline::{Block, Interval, Observer, Request, Resource, Thread, Verdict, describe};

const COLUMNS: usize = 120;
/// The first row is for lengths under 1 µs. After it, every four rows span a power of ten.
const ROWS: usize = 34;

#[derive(Serialize)]
pub struct HeatMapData {
    kind: ExampleKind,
    start_ns: i64,
    column_ns: u64,
    columns: usize,
    bounds_ns: Vec<u64>,
    lossy: Vec<usize>,
    cells: Vec<CellData>,
}

/// A cell's column, row and count, its longest member, and the id of that member's example.
#[derive(Serialize)]
struct CellData(usize, usize, u64, LongestData, Option<String>);

/// A member's length, start and tid, and the indices of its thread's name and of its detail.
#[derive(Serialize)]
struct LongestData(u64, i64, u32, usize, usize);

struct Member {
    thread: Arc<Thread>,
    span: Range<u64>,
    /// A request's label, a stall's resource or a wait's main cause.
    detail: String,
}

/// The count and the longest member of each cell, column by column.
struct Grid(Vec<(u64, Option<Member>)>);

type Stall = (Arc<Thread>, Range<u64>, Option<Resource>);

struct Axes {
    start_ns: u64,
    column_ns: u64,
    /// The upper bound of every row but the last, which has none.
    bounds_ns: [u64; ROWS - 1],
}

pub struct HeatMaps<'a> {
    filter: &'a Filter,
    counts_stalls: bool,
    axes: Axes,
    requests: Grid,
    stalls: Grid,
    waits: Grid,
    /// Each thread's stall that has just timed out, keyed by tid. It is counted unless the thread begins it again.
    timed_out: BTreeMap<u32, Stall>,
    is_lossy: [bool; COLUMNS],
}

impl Axes {
    #[inline]
    fn column(&self, time_ns: u64) -> usize {
        (time_ns.saturating_sub(self.start_ns) / self.column_ns).min(COLUMNS as u64 - 1) as usize
    }
}

impl Grid {
    fn new() -> Self {
        Self(Vec::from_iter((0..COLUMNS * ROWS).map(|_| (0, None))))
    }

    #[inline]
    fn add(
        &mut self,
        axes: &Axes,
        thread: &Arc<Thread>,
        span: Range<u64>,
        detail: impl FnOnce() -> String,
    ) {
        let ns = span.end - span.start;
        let row = axes.bounds_ns.partition_point(|&bound_ns| bound_ns <= ns);
        let (count, longest) = &mut self.0[axes.column(span.start) * ROWS + row];
        *count += 1;
        if longest.as_ref().is_none_or(|longest| ns > longest.span.end - longest.span.start) {
            *longest = Some(Member { thread: thread.clone(), span, detail: detail() });
        }
    }

    /// Returns the column, the row, the count and the longest member of each cell that has any.
    fn cells(&self) -> impl DoubleEndedIterator<Item = (usize, usize, u64, &Member)> {
        let cells = self.0.iter().enumerate();
        cells.filter_map(|(at, (count, longest))| {
            Some((at / ROWS, at % ROWS, *count, longest.as_ref()?))
        })
    }
}

impl Member {
    /// A delay also has its wake-up, and under `--time` a member is only the part in the window.
    fn is(&self, example: &ExplainedDelay) -> bool {
        let is_within = example.span.start <= self.span.start && self.span.end <= example.span.end;
        example.thread.serial == self.thread.serial
            && is_within
            && (example.request.is_none() || example.span == self.span)
    }
}

impl<'a> HeatMaps<'a> {
    pub fn new(span: Range<u64>, filter: &'a Filter, counts_stalls: bool) -> Self {
        let axes = Axes {
            start_ns: span.start,
            column_ns: (span.end - span.start).div_ceil(COLUMNS as u64).max(1),
            bounds_ns: std::array::from_fn(|row| {
                10_f64.powf(3.0 + row as f64 / 4.0).round() as u64
            }),
        };
        let [requests, stalls, waits] = std::array::from_fn(|_| Grid::new());
        Self {
            filter,
            counts_stalls,
            axes,
            requests,
            stalls,
            waits,
            timed_out: BTreeMap::new(),
            is_lossy: [false; COLUMNS],
        }
    }

    fn add_stall(&mut self, thread: &Arc<Thread>, span: Range<u64>, resource: Option<&Resource>) {
        if let Some(span) = self.filter.overlap(span) {
            self.stalls.add(&self.axes, thread, span, || describe::short_resource(resource));
        }
    }

    fn add_block(&mut self, interval: &Interval, block: &Block, resource: Option<&Resource>) {
        let (thread, span) = (interval.thread, block.first_try_ns..interval.span.end);
        if let Some((thread, span, resource)) =
            self.timed_out.remove(&thread.tid).filter(|_| block.retries == 0)
        {
            self.add_stall(&thread, span, resource.as_ref());
        }
        match block.verdict {
            Verdict::Stall if block.has_timed_out => {
                _ = self.timed_out.insert(thread.tid, (thread.clone(), span, resource.cloned()))
            }
            Verdict::Stall => self.add_stall(thread, span, resource),
            Verdict::Idle | Verdict::Sleep => {}
        }
    }

    /// Returns the maps that have any member. They show the columns of `shown`, which is the span of the report.
    pub fn finish(
        mut self,
        shown: &Range<u64>,
        delays: &[&ExplainedDelay],
        names: &mut Names,
    ) -> Vec<HeatMapData> {
        for (thread, span, resource) in std::mem::take(&mut self.timed_out).into_values() {
            self.add_stall(&thread, span, resource.as_ref());
        }
        let axes = &self.axes;
        let describe = |(kind, grid): (ExampleKind, &Grid)| {
            let first = grid.cells().next()?.0.min(axes.column(shown.start));
            let last = grid.cells().next_back()?.0.max(axes.column(shown.end));
            let cells = grid.cells().map(|(column, row, count, member)| {
                let Member { thread, span, detail } = member;
                let example =
                    delays.iter().find(|delay| ExampleKind::of(delay) == kind && member.is(delay));
                let [name, detail] = [describe::thread(thread), detail.clone()]
                    .map(|text| names.place_of(text, Tone::Thread));
                let longest = LongestData(
                    span.end - span.start,
                    offset_ns(span.start, shown.start),
                    thread.tid,
                    name,
                    detail,
                );
                CellData(
                    column - first,
                    row,
                    count,
                    longest,
                    example.map(|delay| examples::id(delay)),
                )
            });
            Some(HeatMapData {
                kind,
                start_ns: offset_ns(
                    axes.start_ns.saturating_add(first as u64 * axes.column_ns),
                    shown.start,
                ),
                column_ns: axes.column_ns,
                columns: last + 1 - first,
                bounds_ns: axes.bounds_ns.into(),
                lossy: (first..=last)
                    .filter(|&at| self.is_lossy[at])
                    .map(|at| at - first)
                    .collect(),
                cells: cells.collect(),
            })
        };
        let grids = [
            (ExampleKind::Request, &self.requests),
            (ExampleKind::Stall, &self.stalls),
            (ExampleKind::Wait, &self.waits),
        ];
        grids.into_iter().filter_map(describe).collect()
    }
}

impl Observer for HeatMaps<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        if let Some((block, segment)) = interval.block() {
            if self.counts_stalls && self.filter.admits(interval.thread) {
                self.add_block(interval, block, segment.resource.as_ref());
            }
        } else if let Some(wait) =
            self.filter.select(interval).and_then(|selection| selection.wait())
        {
            self.waits.add(&self.axes, interval.thread, wait, || main_cause(interval.outline()));
        }
    }

    fn request_ended(&mut self, request: &Request) {
        if request.ending.has_duration() && self.filter.selects_request(request) {
            self.requests.add(&self.axes, request.first_thread(), request.span.clone(), || {
                describe::label(&request.label)
            });
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        if let Body::Gap(gap) = event.body
            && gap.lane == Lane::Scheduler
            && !self.filter.clip(event.time_ns..gap.until_ns).is_empty()
        {
            self.is_lossy[self.axes.column(event.time_ns)..=self.axes.column(gap.until_ns)]
                .fill(true);
        }
    }
}
