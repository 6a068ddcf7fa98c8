//! Finds how much of a recording a report covers.

use std::ops::Range;

use super::filter::Filter;
use crate::events::cpus::CPU_LIMIT;
use crate::timeline::{Interval, Observer, SwitchIn};

/// How much time, and which CPUs, the report covers.
#[derive(Clone, Default)]
pub struct Extent {
    pub span: Option<Range<u64>>,
    has_switched: Vec<bool>,
}

impl Extent {
    #[inline(always)]
    pub fn add(&mut self, interval: &Interval, filter: &Filter) {
        if let Some(span) = filter.overlap(interval.span.clone()) {
            let extent = self.span.get_or_insert(span.clone());
            *extent = extent.start.min(span.start)..extent.end.max(span.end);
        }
    }

    #[inline(always)]
    pub fn note_cpu(&mut self, cpu: u32) {
        if cpu < CPU_LIMIT {
            self.has_switched.resize(self.has_switched.len().max(cpu as usize + 1), false);
            self.has_switched[cpu as usize] = true;
        }
    }

    pub fn duration_ns(&self) -> u64 {
        self.span.as_ref().map_or(0, |span| span.end - span.start)
    }

    pub fn cpus(&self) -> u64 {
        self.has_switched.iter().filter(|&&has_switched| has_switched).count() as u64
    }
}

/// An observer that finds the extent, for a report that does not sum every interval itself.
pub struct ExtentFinder<'a> {
    filter: &'a Filter,
    pub extent: Extent,
    /// Whether the filter selects any time at all.
    pub has_match: bool,
}

impl<'a> ExtentFinder<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, extent: Extent::default(), has_match: false }
    }
}

impl Observer for ExtentFinder<'_> {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        self.extent.add(interval, self.filter);
        self.has_match = self.has_match || self.filter.select(interval).is_some();
    }

    #[inline(always)]
    fn switch_in(&mut self, switch_in: &SwitchIn) {
        self.extent.note_cpu(switch_in.cpu);
    }
}
