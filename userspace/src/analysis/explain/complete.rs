//! Gives delays their parts, the parts of their wakers, and their stacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::breakdown::{Breakdown, Detail};
use super::parts::{ExplainedDelay, Part, Reach, SpanList, Subject, visit_parts};
use super::{request_waits, stacks};
use crate::programs::symbols::Symbols;
use crate::timeline::Thread;
use crate::timeline::replay::Survey;

/// The most wakers through which a chain is followed back.
const CHAIN_DEPTH_LIMIT: usize = 4;
/// The most servers through which a call is followed.
const CALL_DEPTH_LIMIT: usize = 6;
/// How many groups of blocks get a part of their own in the delay itself.
const OWN_GROUPS_LISTED: usize = 32;
/// How many groups of blocks get a part of their own in the time of a waker.
const WAKERS_GROUPS_LISTED: usize = 3;

/// Splits the delays, follows their wakers and finds their stacks. The delays may come from any of the searches that
/// ran in the survey's first pass, and they all share each further pass.
pub fn complete(
    survey: &Survey,
    delays: &mut [ExplainedDelay],
    reach: Reach,
    symbols: &mut Symbols,
) -> Result<()> {
    give_parts(survey, delays, reach, CALL_DEPTH_LIMIT)?;
    stacks::attach(&survey.replay, delays, symbols)
}

/// Splits the delays and follows their wakers, and then does the same for the requests that their calls caused, down
/// through `call_depth` servers.
fn give_parts(
    survey: &Survey,
    delays: &mut [ExplainedDelay],
    reach: Reach,
    call_depth: usize,
) -> Result<()> {
    split(survey, delays)?;
    for depth in 0..CHAIN_DEPTH_LIMIT {
        follow_wakers(survey, delays, reach, depth)?;
    }
    if call_depth > 0 && !delays.is_empty() {
        let found = request_waits::find_callees(survey, delays, reach)?.into_iter();
        let (places, mut callees): (Vec<_>, Vec<_>) =
            found.map(|(place, request)| (place, ExplainedDelay::of_request(request))).unzip();
        give_parts(survey, &mut callees, reach, call_depth - 1)?;
        places
            .into_iter()
            .zip(callees)
            .for_each(|((place, group), callee)| delays[place].callees.push((group, callee)));
    }
    Ok(())
}

/// Returns whether reclaim and steal are told apart from running, both in the delay and in its wakers. They are for
/// spans and requests, in which running is a part of the subject itself.
fn splits_runs(delay: &ExplainedDelay) -> bool {
    matches!(delay.subject, Subject::Span | Subject::Request)
}

/// Gives parts to the delays that have none: requests, spans, and stalls that timed out and were begun again.
fn split(survey: &Survey, delays: &mut [ExplainedDelay]) -> Result<()> {
    let (mut places, mut breakdowns) = (Vec::new(), Vec::new());
    for (place, delay) in delays.iter_mut().enumerate().filter(|(_, delay)| delay.parts.is_empty())
    {
        delay.wait_ns = 0;
        delay.parts.extend(delay.request.as_deref().into_iter().flat_map(request_waits::parts_of));
        breakdowns.extend(own_breakdowns(delay));
        places.resize(breakdowns.len(), place);
    }
    for (&place, breakdown) in places.iter().zip(Breakdown::fill(survey, "Splitting", breakdowns)?)
    {
        delays[place].wait_ns += breakdown.wait_ns;
        delays[place].parts.extend(breakdown.into_parts());
    }
    places.dedup();
    places.into_iter().for_each(|place| delays[place].fill_with_unknown());
    Ok(())
}

/// Returns one empty breakdown for each thread that has some of the delay's time.
fn own_breakdowns(delay: &ExplainedDelay) -> Vec<Breakdown> {
    let detail = Detail { groups_listed: OWN_GROUPS_LISTED, splits_runs: splits_runs(delay) };
    let Some(request) = &delay.request else {
        let mut breakdown =
            Breakdown::new(delay.thread.clone(), SpanList::one(&delay.span), detail);
        breakdown.counted = delay.counted.clone();
        return vec![breakdown];
    };
    let mut by_thread = BTreeMap::new();
    for activation in &request.activations {
        let (_, spans) =
            by_thread.entry(activation.thread.serial).or_insert((&activation.thread, Vec::new()));
        spans.push(activation.span.clone());
    }
    let breakdowns = by_thread.into_values();
    breakdowns
        .map(|(thread, spans)| {
            Breakdown::new(thread.clone(), SpanList::new(spans.into_iter()), detail)
        })
        .collect()
}

/// Takes one step back along the chains. For each block at `depth` that a task ended, or whose lock a task holds,
/// and for each request's wait for a thread, it finds what that task did meanwhile.
fn follow_wakers(
    survey: &Survey,
    delays: &mut [ExplainedDelay],
    reach: Reach,
    depth: usize,
) -> Result<()> {
    let mut breakdowns = Vec::new();
    for delay in delays.chunks_mut(1) {
        let (victim, detail) = (
            delay[0].thread.serial,
            Detail { groups_listed: WAKERS_GROUPS_LISTED, splits_runs: splits_runs(&delay[0]) },
        );
        let least_ns = reach.least_ns(&delay[0]);
        visit_parts(delay, &mut |part, at| {
            let waker = waker_to_follow(part, victim, least_ns).filter(|_| at == depth);
            breakdowns.extend(
                waker.map(|waker| Breakdown::new(waker.clone(), part.spans.clone(), detail)),
            );
        });
    }
    let mut breakdowns = Breakdown::fill(survey, "Following", breakdowns)?.into_iter();
    for delay in delays.chunks_mut(1) {
        let (victim, least_ns) = (delay[0].thread.serial, reach.least_ns(&delay[0]));
        visit_parts(delay, &mut |part, at| {
            if let Some(mut breakdown) = waker_to_follow(part, victim, least_ns)
                .filter(|_| at == depth)
                .and_then(|_| breakdowns.next())
            {
                part.served = breakdown.take_served();
                part.parts = breakdown.into_parts();
            }
        });
    }
    Ok(())
}

/// Returns the thread whose time explains the part, unless the part is shorter than `least_ns` or a deadlock has
/// led back to the thread with the serial `victim`.
fn waker_to_follow(part: &Part, victim: u64, least_ns: u64) -> Option<&Arc<Thread>> {
    let is_deadlocked = part.details().is_some_and(|details| !details.deadlock.is_empty());
    part.followed_thread()
        .filter(|thread| part.ns >= least_ns && (!is_deadlocked || thread.serial != victim))
}
