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
    for _ in 0..=CHAIN_DEPTH_LIMIT {
        step_back(survey, delays, reach)?;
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

/// Takes one step back along the chains, in one pass. It gives parts to the delays that have none: requests, spans, and
/// stalls that timed out and were begun again. For each block that a task ended or whose lock a task holds, and for each
/// request's wait for a thread, it finds what that task did meanwhile.
fn step_back(survey: &Survey, delays: &mut [ExplainedDelay], reach: Reach) -> Result<()> {
    let (mut breakdowns, mut own_counts) = (Vec::new(), Vec::new());
    for delay in delays.iter_mut() {
        let own = delay.parts.is_empty().then(|| {
            delay
                .parts
                .extend(delay.request.as_deref().into_iter().flat_map(request_waits::parts_of));
            own_breakdowns(delay)
        });
        let detail =
            Detail { groups_listed: WAKERS_GROUPS_LISTED, splits_runs: splits_runs(delay) };
        visit_unfollowed(delay, reach, |part, waker| {
            breakdowns.push(Breakdown::new(waker, part.spans.clone(), detail))
        });
        own_counts.push(own.as_ref().map(Vec::len));
        breakdowns.extend(own.into_iter().flatten());
    }
    let mut breakdowns = Breakdown::fill(survey, "Following", breakdowns)?.into_iter();
    for (delay, own_count) in delays.iter_mut().zip(own_counts) {
        visit_unfollowed(delay, reach, |part, _| {
            if let Some(mut breakdown) = breakdowns.next() {
                part.served = breakdown.take_served();
                part.parts = breakdown.into_parts();
            }
        });
        if let Some(count) = own_count {
            delay.wait_ns = 0;
            for breakdown in breakdowns.by_ref().take(count) {
                delay.wait_ns += breakdown.wait_ns;
                delay.parts.extend(breakdown.into_parts());
            }
            delay.fill_with_unknown();
        }
    }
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

/// Visits each part that has yet to be followed, with the thread whose time explains it. A chain ends where a deadlock has
/// led back to the victim.
fn visit_unfollowed(
    delay: &mut ExplainedDelay,
    reach: Reach,
    mut visit: impl FnMut(&mut Part, Arc<Thread>),
) {
    let (victim, least_ns) = (delay.thread.serial, reach.least_ns(delay));
    visit_parts(std::slice::from_mut(delay), &mut |part, depth| {
        let is_wanted = depth < CHAIN_DEPTH_LIMIT && part.parts.is_empty() && part.ns > least_ns;
        let is_deadlocked = part.details().is_some_and(|details| !details.deadlock.is_empty());
        let waker =
            part.followed_thread().filter(|thread| !is_deadlocked || thread.serial != victim);
        if let Some(waker) = waker.filter(|_| is_wanted).cloned() {
            visit(part, waker);
        }
    });
}
