//! Blame in several groupings at once, at little more than the cost of one.

use super::edges::{Blame, Counted, Victim};
use crate::analysis::Filter;
use crate::analysis::groups::Grouping;
use crate::timeline::{Interval, Observer};

/// The recent totals are moved on when there are this many, which keeps their table in the processor's cache.
const RECENT_LIMIT: usize = 1 << 12;

pub struct BlameByGroupings {
    /// Each segment is added only here.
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
