//! `perfweave explain`: the worst delays, each split into parts that add up to it.
//!
//! Memory stays flat because the file is read again for each step: once to find the delays, once
//! for each step back along their chains of wakers, and once for the stacks.

mod breakdown;
pub mod json;
mod parts;
mod stacks;
pub mod text;
mod wakers;
mod worst;

use anyhow::Result;

pub use parts::ExplainedDelay;
#[cfg(test)]
pub use parts::Part;
pub use worst::Query;

use crate::saved::replay::Replay;
use crate::symbols::Symbols;

/// How many wakers back a chain is followed.
const CHAIN_DEPTH_LIMIT: usize = 4;

/// The longest first.
pub fn explain(
    replay: &Replay,
    query: &Query,
    symbols: &mut Symbols,
) -> Result<Vec<ExplainedDelay>> {
    query.filter.check_against(replay.coverage)?;
    let mut delays = replay.play("Searching", worst::WorstDelays::new(query))?.into_delays();
    for depth in 0..CHAIN_DEPTH_LIMIT {
        wakers::follow(replay, &mut delays, depth)?;
    }
    stacks::attach(replay, &mut delays, symbols)?;
    Ok(delays)
}
