//! `perfweave requests`: how long requests took, where the slow and the typical ones spent their time, and which were
//! the worst.

mod search;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
pub use search::Search;

use super::Filter;
use super::explain::{self, ExplainedDelay};
use super::histogram::Histogram;
use crate::events::Ending;
use crate::programs::symbols::Symbols;
use crate::text::Printable;
use crate::timeline::RequestTime;
use crate::timeline::replay::Replay;

pub struct RequestReport {
    /// The durations of the requests that finished. `all`, `slowest` and `typical` also cover only those requests.
    pub durations: Histogram,
    pub all: RequestTime,
    /// The time of the slowest hundredth of the requests.
    pub slowest: RequestTime,
    /// The time of the middle half of the requests, ranked by duration.
    pub typical: RequestTime,
    /// The number of requests that ended in each way, indexed by [`Ending`].
    pub endings: [u64; Ending::ALL.len()],
    /// The number of finished requests that overlap a loss of scheduler events.
    pub overlapping_loss: u64,
    /// Whether the recording has any request, including those that the filter leaves out.
    pub has_any: bool,
    /// The worst requests, with the longest first.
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

    /// Creates the report from a finished search. The caller must still pass `worst` to [`explain::complete`].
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

    /// Returns each ending other than `Finished` that some request had, with the number of such requests.
    pub fn unfinished(&self) -> impl Iterator<Item = (Ending, u64)> {
        let all = Ending::ALL.into_iter().map(|(ending, _)| ending).zip(self.endings);
        all.filter(|&(ending, count)| ending != Ending::Finished && count > 0)
    }
}
