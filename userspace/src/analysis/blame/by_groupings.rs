//! Sums blame under several groupings at once, at little more than the cost of one.

use super::edges::{Blame, Counted, Victim};
use crate::analysis::Filter;
use crate::analysis::groups::Grouping;
use crate::timeline::{Interval, Observer};

/// When the table of recent totals has more totals and groups than this, it is moved into the grouped tables. That
/// keeps it small enough for the processor's cache.
const RECENT_LIMIT: usize = 1 << 12;

pub struct BlameByGroupings {
    /// The only table that segments are added to. Its totals are moved into `grouped` from time to time.
    recent: Blame,
    grouped: Vec<Blame>,
}

impl BlameByGroupings {
    pub fn new(groupings: &[Grouping], filter: &Filter, counted: Counted) -> Self {
        let grouped =
            groupings.iter().map(|&grouping| Blame::new(grouping, filter.clone(), counted));
        Self { recent: Blame::by_state(filter.clone(), counted), grouped: grouped.collect() }
    }

    /// Returns the victims of each grouping, in the order in which the groupings were given.
    pub fn into_victims(mut self) -> impl Iterator<Item = Vec<Victim>> {
        self.recent.move_into(&mut self.grouped);
        self.grouped.into_iter().map(Blame::into_victims)
    }
}

impl Observer for BlameByGroupings {
    #[inline(always)]
    fn interval(&mut self, interval: &Interval) {
        self.recent.interval(interval);
        if self.recent.size() > RECENT_LIMIT {
            self.recent.move_into(&mut self.grouped);
        }
    }
}
