//! Chooses the examples that are worth explaining, and follows them all to their roots in passes that they share.

use std::cmp::Reverse;

use anyhow::Result;

use super::leads::{self, Lead};
use super::merge::{self, Explained, Ranked};
use super::suspect::Suspect;
use super::tallies::Size;
use crate::analysis::explain::{self, ExplainedDelay, Reach};
use crate::analysis::findings::{Chain, Effect, Finding, Link, Root};
use crate::programs::symbols::Symbols;
use crate::timeline::CallGroup;
use crate::timeline::replay::Survey;

/// The most suspects that are explained.
const SUSPECTS_LIMIT: usize = 12;
/// A suspect is explained only if it cost more than the costliest divided by this number.
const LEAST_SHARE_DIVISOR: u64 = 100;
/// Each example has its time replayed, so few are taken only to vote. Their suspect must have cost the costliest divided by
/// this number, and together they may cover as large a share of the recording.
const VOTING_SHARE_DIVISOR: u64 = 10;

/// Returns the suspects that are worth explaining, each with its examples.
fn costliest(mut suspects: Vec<Suspect>, duration_ns: u64) -> Vec<(Suspect, Vec<ExplainedDelay>)> {
    suspects.sort_by_key(|suspect| Reverse((suspect.tally.lost_ns, suspect.tally.longest_ns())));
    let most_ns = suspects.first().map_or(0, |costliest| costliest.tally.lost_ns);
    suspects.retain(|suspect| suspect.tally.lost_ns > most_ns / LEAST_SHARE_DIVISOR);
    let mut left_ns = duration_ns / VOTING_SHARE_DIVISOR;
    let with_examples = |mut suspect: Suspect| {
        let is_large = suspect.tally.lost_ns > most_ns / VOTING_SHARE_DIVISOR;
        let rest_ns = left_ns.checked_sub(suspect.tally.ordinary_ns()).filter(|_| is_large);
        left_ns = rest_ns.unwrap_or(left_ns);
        let examples = suspect.tally.take_examples(rest_ns.is_some());
        (suspect, examples)
    };
    suspects.into_iter().take(SUSPECTS_LIMIT).map(with_examples).collect()
}

/// Returns the findings for the suspects and the effects of a recording that lasted for `duration_ns`.
pub fn explain(
    suspects: Vec<Suspect>,
    effects: Vec<(Effect, ExplainedDelay)>,
    duration_ns: u64,
    survey: &Survey,
    symbols: &mut Symbols,
) -> Result<Vec<Ranked>> {
    let (effects, mut examples): (Vec<_>, Vec<_>) = effects.into_iter().unzip();
    let mut counted = Vec::new();
    for (suspect, mut own) in costliest(suspects, duration_ns) {
        counted.push((suspect, own.len()));
        examples.append(&mut own);
    }
    explain::complete(survey, &mut examples, Reach::LargeParts, symbols)?;
    let mut examples = examples.into_iter();
    let rank =
        |(effect, example)| Ranked { finding: Finding::of_effect(effect, &example), example };
    let effects = effects.into_iter().zip(&mut examples).map(rank).collect();
    let explained = counted.into_iter().filter_map(|(suspect, count)| {
        let chains =
            examples.by_ref().take(count).map(|example| (chain(&suspect, &example), example));
        Explained::new(chains.collect(), suspect.tally)
    });
    let mut explained = Vec::from_iter(explained);
    follow_leads(&mut explained, survey, symbols)?;
    Ok(merge::findings(explained, effects))
}

fn chain(suspect: &Suspect, example: &ExplainedDelay) -> Chain {
    match &suspect.calls {
        // Calls outside any request are slow either by their number or one by one.
        Some(calls) if calls.count > 1 && Size::of(calls.longest_ns()) < Size::MEDIUM => {
            Chain::of_calls(example, calls, true)
        }
        Some(calls) => Chain::of_calls(example, &CallGroup { count: 1, ..calls.clone() }, false),
        None => Chain::of(example, Some(suspect.activity)),
    }
}

/// Continues the chains of the requests that waited inside their programs, where there is a lead.
fn follow_leads(all: &mut [Explained], survey: &Survey, symbols: &mut Symbols) -> Result<()> {
    let mut unexplained = Vec::from_iter(all.iter_mut().filter(|of| {
        of.example.request.is_some()
            && of.chain.links.is_empty()
            && matches!(of.chain.root, Root::Unknown)
    }));
    let requests =
        Vec::from_iter(unexplained.iter().filter_map(|of| of.example.request.as_deref()));
    let (leads, mut places, mut spans) = (leads::find(survey, &requests)?, Vec::new(), Vec::new());
    let unseen = |mut chain: Chain| {
        chain.links.insert(0, Link::Unseen);
        chain
    };
    for (place, lead) in leads.into_iter().enumerate() {
        match lead {
            Some(Lead::Call(span, call)) => {
                unexplained[place].chain = unseen(Chain::of_calls(&span, &call, false))
            }
            Some(Lead::Thread(span, activity)) => {
                places.push((place, activity));
                spans.push(span);
            }
            None => {}
        }
    }
    explain::complete(survey, &mut spans, Reach::LargeParts, symbols)?;
    for ((place, activity), span) in places.into_iter().zip(&spans) {
        unexplained[place].chain = unseen(Chain::of(span, Some(activity)));
    }
    Ok(())
}
