//! The one way by which an interval leaves the model.

use super::interval::Interval;
use super::observer::{Needs, Observer};

pub struct Outlet<O> {
    pub observer: O,
    pub needs: Needs,
}

impl<O: Observer> Outlet<O> {
    pub fn new(mut observer: O) -> Self {
        Self { needs: observer.needs(), observer }
    }

    #[inline(always)]
    pub fn interval(&mut self, interval: &Interval) {
        self.observer.interval(interval);
    }
}
