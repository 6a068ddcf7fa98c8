//! Decides when a writer may end a round with a FINISHED_ROUND marker.
//!
//! At each marker, a reader releases every record that is no newer than the newest record before the previous marker.
//! So no record written after a marker may be older than the time which that marker releases:
//!
//! ```text
//! times   3 1 4 | 2 6 5 | 4 7 | ...
//!               A       B     C      after B nothing is older than 4, after C than 6
//! ```

#[derive(Default)]
pub struct Rounds {
    newest_ns: u64,
    /// The time of the newest record before the last marker. The next marker releases the records up to this time.
    next_release_ns: u64,
    oldest_late_ns: Option<u64>,
}

impl Rounds {
    #[inline]
    pub fn note(&mut self, time_ns: u64) {
        self.newest_ns = self.newest_ns.max(time_ns);
    }

    pub fn newest_ns(&self) -> u64 {
        self.newest_ns
    }

    /// Sets the time of the oldest record that may still come late. All other records come in order.
    pub fn expect_late_events(&mut self, oldest_ns: Option<u64>) {
        self.oldest_late_ns = oldest_ns;
    }

    /// Returns whether a marker may be written now. If so, the caller must write it.
    pub fn try_to_end(&mut self) -> bool {
        let may_end = self.oldest_late_ns.is_none_or(|ns| ns >= self.next_release_ns);
        if may_end {
            self.next_release_ns = self.newest_ns;
        }
        may_end
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_event_allows_one_more_marker_and_no_second() {
        let mut rounds = Rounds::default();
        rounds.expect_late_events(Some(5));
        let ended = [6, 7, 8].map(|time_ns| {
            rounds.note(time_ns);
            rounds.try_to_end()
        });
        assert_eq!(ended, [true, false, false]);
        rounds.expect_late_events(None);
        assert!(rounds.try_to_end());
    }
}
