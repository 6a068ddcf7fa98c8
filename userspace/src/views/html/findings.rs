//! What the report says first.

use crate::analysis::explain::ExplainedDelay;
use crate::analysis::latency::Row;
use crate::recording::check;
use crate::recording::read::Coverage;
use crate::text::duration;
use crate::timeline::{Cause, CauseName, describe};
use crate::views::text::{delay as text, rows};

const THREADS_NAMED: usize = 3;
/// A thread that waited less than this much of what the first did is not worth a sentence.
const LEAST_PERCENT: u64 = 5;

/// The most important first.
pub fn in_words(
    rows: &[Row],
    delays: &[ExplainedDelay],
    worst_request: Option<&ExplainedDelay>,
    health: &check::Report,
    coverage: Coverage,
) -> Vec<String> {
    let mut findings = vec![match delays.first() {
        Some(worst) => format!("The worst delay: {}.", text::sentence(worst)),
        None if coverage.has_switches => "No delay matches.".to_owned(),
        None => "This recording has no scheduler events, so it shows what ran and not who waited."
            .to_owned(),
    }];
    if let Some(request) = worst_request {
        findings.insert(0, format!("The slowest request: {}.", text::sentence(request)));
    }
    let least_ns = rows.first().map_or(0, |first| first.wait_ns / (100 / LEAST_PERCENT));
    findings.extend(
        rows.iter().take(THREADS_NAMED).filter(|row| row.wait_ns > least_ns).filter_map(of_thread),
    );
    findings.splice(..0, health.incomplete.sentence());
    findings
}

fn of_thread(row: &Row) -> Option<String> {
    let main = row.main_cause()?;
    let largest = main.culprits.first()?;
    let (ns, what) = rows::leading_cause(&main)?;
    let why = match &largest.last.cause {
        Cause::Task(_) | Cause::Interrupt { .. } => format!("behind {what}"),
        Cause::Throttled { .. } | Cause::Unknown => what,
        _ => format!("for {what}"),
    };
    let idle = row.idle_cpu.as_ref().filter(|idle| {
        idle.affinity.is_allowed() == Some(false) && main.name != CauseName::Throttled
    });
    Some(format!(
        "{} waited {} in all and ran {}. {}% of the waiting was {why}.{}",
        describe::thread(&row.thread) + &describe::of_its_cgroup(&row.thread),
        duration(row.wait_ns),
        duration(row.run_ns),
        describe::percent(ns, row.wait_ns),
        idle.map_or(String::new(), |idle| format!(
            " In its longest wait it was {}.",
            describe::idle_cpu(idle)
        ))
    ))
}

/// All waiting by cause, in nanoseconds.
pub fn causes(rows: &[Row]) -> Vec<(CauseName, u64)> {
    let total = |cause: CauseName| {
        let parts = rows.iter().flat_map(Row::by_cause_ns).filter(|&(found, _)| found == cause);
        let ns = parts.map(|(_, ns)| ns).fold(0, u64::saturating_add);
        (ns > 0).then_some((cause, ns))
    };
    CauseName::OF_WAITS.into_iter().filter_map(total).collect()
}
