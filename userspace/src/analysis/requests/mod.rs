//! `perfweave requests`: how long requests took, what the slow and the typical ones spent it on, and the worst.

mod search;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
pub use search::Search;

use super::Filter;
use super::explain::{self, ExplainedDelay};
use super::histogram::Histogram;
use crate::code::symbols::Symbols;
use crate::events::Ending;
use crate::text::Printable;
use crate::timeline::RequestTime;
use crate::timeline::replay::Replay;

pub struct RequestReport {
    /// This and the three splits have only the requests that finished.
    pub durations: Histogram,
    pub all: RequestTime,
    /// The slowest hundredth.
    pub slowest: RequestTime,
    /// The middle half.
    pub typical: RequestTime,
    /// By [`Ending`].
    pub endings: [u64; Ending::ALL.len()],
    /// Those that finished, and overlap a loss of scheduler events.
    pub overlapping_loss: u64,
    /// Whatever the filter.
    pub has_any: bool,
    /// The longest first.
    pub worst: Vec<ExplainedDelay>,
}

impl RequestReport {
    pub fn new(
        replay: &Replay,
        filter: &Filter,
        worst: usize,
        symbols: &mut Symbols,
    ) -> Result<Self> {
        ensure!(
            replay.coverage.has_requests,
            "{} has no requests; record with --request, as in `perfweave record --full --request {}`",
            Printable::path(&replay.file.path),
            replay
                .coverage
                .servers
                .iter()
                .next()
                .map_or("PATH:FUNCTION", |server| server.presets[0])
        );
        filter.check_against(replay.coverage)?;
        let (search, survey) = replay.survey("Searching", Search::new(filter, worst))?;
        let mut report = Self::of_search(search);
        explain::complete(&survey, &mut report.worst, symbols)?;
        Ok(report)
    }

    /// The worst requests are still to be given to [`explain::complete`].
    pub fn of_search(search: Search) -> Self {
        let (count, by_duration) =
            (search.durations.count, BTreeMap::from_iter(search.by_duration));
        let ranked = |ranks| RequestTime::of_ranks(by_duration.values(), ranks);
        Self {
            all: ranked(0..count),
            slowest: ranked(count - count.div_ceil(100)..count),
            typical: ranked(count / 4..count - count / 4),
            durations: search.durations,
            endings: search.endings,
            has_any: search.has_any,
            overlapping_loss: search.overlapping_loss,
            worst: search.worst.into_values().map(ExplainedDelay::of_request).collect(),
        }
    }

    /// Each way of not finishing that some requests had, with how many.
    pub fn unfinished(&self) -> impl Iterator<Item = (Ending, u64)> {
        let all = Ending::ALL.into_iter().map(|(ending, _)| ending).zip(self.endings);
        all.filter(|&(ending, count)| ending != Ending::Finished && count > 0)
    }
}
