//! Reads a saved file into the result that `explain` reports.

use anyhow::Result;

use super::complete::complete;
use super::parts::{ExplainedDelay, Reach};
use super::span;
use super::worst::{Blocks, Query, WorstDelays};
use crate::programs::symbols::Symbols;
use crate::timeline::replay::Replay;

pub struct Explanation {
    /// The delays, with the worst first.
    pub delays: Vec<ExplainedDelay>,
    /// The total blocked time that was not a stall. It is `None` unless the query ranks stalls above such time.
    pub idle_ns: Option<u64>,
}

impl Explanation {
    pub fn read(replay: &Replay, query: &Query, symbols: &mut Symbols) -> Result<Self> {
        query.filter.check_against(replay.coverage)?;
        let (mut delays, idle_ns, survey) = if query.blocks == Blocks::WholeSpan {
            let (delay, survey) = span::find(replay, &query.filter)?;
            (vec![delay], None, survey)
        } else {
            let (search, survey) =
                replay.survey("Searching", WorstDelays::new(query, replay.coverage))?;
            let idle_ns = search.idle_ns();
            (search.into_delays(), idle_ns, survey)
        };
        complete(&survey, &mut delays, Reach::EveryPart, symbols)?;
        Ok(Self { delays, idle_ns })
    }
}
