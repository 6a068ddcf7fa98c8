//! `perfweave requests`: how long requests took, where the slow and the typical ones spent their time, and which were
//! the worst.

pub mod groups;
mod search;
pub mod slowest_by_label;
mod summary;
pub mod traffic;

use anyhow::{Result, ensure};
use groups::{ServerGroup, SharedCause};
pub use search::{Choice, Search};
pub use summary::Summary;
use traffic::OtherTraffic;

use super::Filter;
use super::explain::{self, ExplainedDelay};
use crate::programs::symbols::Symbols;
use crate::text::Printable;
use crate::timeline::replay::Replay;

pub struct RequestReport {
    pub whole: Summary,
    /// The slowest server comes first.
    pub servers: Vec<ServerGroup>,
    pub shared_causes: Vec<SharedCause>,
    pub other_traffic: OtherTraffic,
    /// Whether the recording has any request, including those that the filter leaves out.
    pub has_any: bool,
    /// The worst requests, with the longest first.
    pub worst: Vec<ExplainedDelay>,
}

impl RequestReport {
    pub fn new(
        replay: &Replay,
        filter: &Filter,
        choice: Choice,
        worst: usize,
        symbols: &mut Symbols,
    ) -> Result<Self> {
        let (coverage, path) = (replay.coverage, Printable::path(&replay.file.path));
        ensure!(
            if replay.follows_sockets { coverage.has_sockets } else { coverage.has_requests },
            "{path} has no requests{}; record them with `perfweave record --full --request-label auto`",
            if coverage.has_requests { " on sockets" } else { "" }
        );
        filter.check_against(coverage)?;
        let (search, survey) =
            replay.survey("Searching", Search::new(filter, worst).choosing(choice))?;
        let mut report = Self::of_search(search);
        explain::complete(&survey, &mut report.worst, explain::Reach::EveryPart, symbols)?;
        Ok(report)
    }

    /// Creates the report from a finished search. The caller must still pass `worst` to [`explain::complete`].
    pub fn of_search(search: Search) -> Self {
        let (servers, shared_causes) = search.groups.finish();
        Self {
            whole: search.whole.finish(),
            servers,
            shared_causes,
            other_traffic: search.other_traffic,
            has_any: search.has_any,
            worst: search.worst.into_values().map(ExplainedDelay::of_request).collect(),
        }
    }
}
