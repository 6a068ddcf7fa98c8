//! Prepares the sentences and the totals by cause that open the HTML report.

use super::contents::Contents;
use crate::analysis::findings::Finding;
use crate::analysis::latency::Row;
use crate::recording::read::Coverage;
use crate::timeline::CauseName;
use crate::views::text::explain::NO_DELAY;
use crate::views::text::findings::summary;

/// Returns the report's opening sentences, with the most important first.
pub fn in_words(contents: &Contents, coverage: Coverage) -> Vec<String> {
    let headed = |heading, delay| format!("{heading}: {}.", summary(&Finding::of_delay(delay)));
    let request = contents.requests.as_ref().and_then(|report| report.worst.first());
    let delay = match contents.delays.first() {
        Some(worst) => headed("The worst delay", worst),
        None if coverage.has_switches => NO_DELAY.to_owned(),
        None => "This recording has no scheduler events, so it shows what ran and not who waited."
            .to_owned(),
    };
    let mut sentences = Vec::from_iter(contents.health.incomplete.sentence());
    sentences.extend(request.map(|request| headed("The slowest request", request)));
    sentences.push(delay);
    sentences
}

/// Returns the total waiting time of each cause, in nanoseconds.
pub fn causes(rows: &[Row]) -> Vec<(CauseName, u64)> {
    let total = |cause: CauseName| {
        let parts = rows.iter().flat_map(Row::by_cause_ns).filter(|&(found, _)| found == cause);
        let ns = parts.map(|(_, ns)| ns).fold(0, u64::saturating_add);
        (ns > 0).then_some((cause, ns))
    };
    CauseName::OF_WAITS.into_iter().filter_map(total).collect()
}
