//! One step back along the chains of wakers: what each waker did while its thread was blocked.

use anyhow::Result;

use super::breakdown::{Breakdown, Detail};
use super::parts::{ExplainedDelay, Part, visit_parts};
use crate::timeline::replay::Replay;

const GROUPS_LISTED: usize = 3;

/// Splits the blocks at `depth` that a task ended, or whose lock one has.
pub fn follow(
    replay: &Replay,
    delays: &mut [ExplainedDelay],
    depth: usize,
    splits_runs: bool,
) -> Result<()> {
    let waker_of =
        |part: &Part, at| part.thread().filter(|_| part.is_block() && at == depth).cloned();
    let (mut breakdowns, detail) =
        (Vec::new(), Detail { groups_listed: GROUPS_LISTED, splits_runs });
    visit_parts(delays, &mut |part, at| {
        breakdowns.extend(
            waker_of(part, at).map(|waker| Breakdown::new(waker, part.spans.clone(), detail)),
        );
    });
    let mut breakdowns = Breakdown::fill(replay, "Following", breakdowns)?.into_iter();
    visit_parts(delays, &mut |part, at| {
        if let Some(mut breakdown) = waker_of(part, at).and_then(|_| breakdowns.next()) {
            part.waker_label = breakdown.label.take().map(|(_, label)| label);
            part.parts = breakdown.into_parts();
        }
    });
    Ok(())
}
