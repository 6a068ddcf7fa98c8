//! Counts waits by when they began and how long they were, for the page's heat map.

use std::ops::Range;

use serde::Serialize;

use crate::analysis::Filter;
use crate::events::{Body, Event, Lane};
use crate::timeline::{Interval, Observer};

const COLUMNS: usize = 160;
/// The first row is for waits under 1 µs. After it, every four rows span a power of ten.
const ROWS: usize = 33;

#[derive(Serialize)]
pub struct HeatMapData {
    columns: Vec<Vec<u64>>,
    lossy: Vec<bool>,
}

pub struct HeatMap<'a> {
    span: Range<u64>,
    filter: &'a Filter,
    /// The upper bound of every row but the last, which has none.
    upper_bounds_ns: [u64; ROWS - 1],
    counts: Vec<[u64; ROWS]>,
    is_lossy: [bool; COLUMNS],
}

impl<'a> HeatMap<'a> {
    pub fn new(span: Range<u64>, filter: &'a Filter) -> Self {
        let upper_bounds_ns =
            std::array::from_fn(|row| 10_f64.powf(3.0 + row as f64 / 4.0).round() as u64);
        Self {
            span,
            filter,
            upper_bounds_ns,
            counts: vec![[0; ROWS]; COLUMNS],
            is_lossy: [false; COLUMNS],
        }
    }

    #[inline]
    fn column(&self, time_ns: u64) -> usize {
        let share = time_ns.saturating_sub(self.span.start) as f64
            / (self.span.end - self.span.start) as f64;
        ((share * COLUMNS as f64) as usize).min(COLUMNS - 1)
    }

    /// Returns the data for the heat map, or `None` if there was no wait.
    pub fn finish(self) -> Option<HeatMapData> {
        let highest = self
            .counts
            .iter()
            .filter_map(|column| column.iter().rposition(|&count| count > 0))
            .max();
        let rows = (highest? + 2).clamp(13, ROWS);
        let columns = self.counts.iter().map(|column| column[..rows].to_vec()).collect();
        Some(HeatMapData { columns, lossy: self.is_lossy.into() })
    }
}

impl Observer for HeatMap<'_> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        if let Some(wait) = self.filter.select(interval).and_then(|selection| selection.wait()) {
            let row =
                self.upper_bounds_ns.partition_point(|&bound_ns| bound_ns <= wait.end - wait.start);
            let column = self.column(wait.start);
            self.counts[column][row] += 1;
        }
    }

    #[inline]
    fn event(&mut self, event: &Event) {
        if let Body::Gap(gap) = event.body
            && gap.lane == Lane::Scheduler
            && !self.filter.clip(event.time_ns..gap.until_ns).is_empty()
        {
            let columns = self.column(event.time_ns)..=self.column(gap.until_ns);
            self.is_lossy[columns].fill(true);
        }
    }
}
