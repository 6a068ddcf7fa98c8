//! The text of `requests`: a summary of all the requests, and then the worst ones.

use std::cmp::Reverse;
use std::io::{self, Write};

use console::style;
use indicatif::HumanCount;

use super::explain::{print_delay, print_notes};
use crate::analysis::requests::RequestReport;
use crate::events::Ending;
use crate::programs::symbols::Missing;
use crate::recording::read::Coverage;
use crate::text::{count, duration, terminal};
use crate::timeline::replay::Replay;
use crate::timeline::{ACTIVITIES, RequestTime};

/// The message for a report without requests. The first is for a file that has none, and the second is for a file whose
/// requests the filter leaves out.
const NO_REQUESTS: [&str; 2] = [
    "No target began a request. Check that the server was a target, that it runs the probed file, and that its calls are not inlined.",
    "No request matches.",
];

/// Returns the lines of the summary. The first gives the count and the percentiles if any request finished, and each of
/// the others is a sentence.
pub fn summary(report: &RequestReport) -> Vec<String> {
    let durations = &report.durations;
    let mut lines = match durations.count {
        0 if report.unfinished().next().is_none() => {
            vec![NO_REQUESTS[usize::from(report.has_any)].to_owned()]
        }
        0 => vec!["No request finished.".to_owned()],
        _ => {
            let [p50, p99, max] =
                [durations.percentile_ns(50), durations.percentile_ns(99), durations.max_ns]
                    .map(duration);
            let slowest = if durations.count < 100 { "slowest" } else { "slowest 1%" };
            vec![
                format!("{}: p50 {p50}, p99 {p99}, max {max}", count(durations.count, "request")),
                format!("The {slowest} {}.", spent(&report.slowest)),
                format!("The middle half {}.", spent(&report.typical)),
            ]
        }
    };
    lines.truncate(if durations.count < 4 { 2 } else { 3 });
    let unfinished = report
        .unfinished()
        .map(|(ending, requests)| format!("{} {}", HumanCount(requests), how(ending)));
    if let list @ [_, ..] = &unfinished.collect::<Vec<_>>()[..] {
        lines.push(format!("Not counted: {}.", listed(list)));
    }
    if report.overlapping_loss > 0 {
        lines.push(format!(
            "Scheduler events were lost during {}, whose time is partly unknown.",
            count(report.overlapping_loss, "request")
        ));
    }
    lines
}

fn how(ending: Ending) -> &'static str {
    match ending {
        Ending::Finished => "that finished",
        Ending::Error => "that ended in an error",
        Ending::Exited => "whose thread exited",
        Ending::Abandoned => "that never returned",
        Ending::Lost => "whose probes' records were lost",
        Ending::Jumped => "that went on in another function, unseen",
        Ending::Ongoing => "that had not ended",
    }
}

/// Describes where requests spent their time, as in `took 3 ms on average: 81% on disk and 19% running`.
fn spent(time: &RequestTime) -> String {
    let total_ns = time.total_ns();
    let mut activities: Vec<_> = time.by_activity_ns.into_iter().zip(ACTIVITIES).collect();
    activities.sort_by_key(|&(ns, _)| Reverse(ns));
    let percents = activities
        .into_iter()
        .map(|(ns, what)| ((100.0 * ns as f64 / total_ns as f64).round(), what));
    let shares: Vec<_> = percents
        .filter(|&(percent, _)| percent >= 1.0)
        .map(|(percent, what)| format!("{percent}% {what}"))
        .collect();
    let each = if time.count > 1 { " on average" } else { "" };
    format!("took {}{each}: {}", duration(total_ns / time.count.max(1)), listed(&shares))
}

fn listed(items: &[String]) -> String {
    match items {
        [first @ .., last] if !first.is_empty() => format!("{} and {last}", first.join(", ")),
        _ => items.concat(),
    }
}

/// Prints the report. `depth` is how many frames of each stack to show, and `missing` lists the files that lacked
/// symbols.
pub fn print(
    out: &mut impl Write,
    report: &RequestReport,
    replay: &Replay,
    depth: Option<usize>,
    missing: &Missing,
) -> io::Result<()> {
    for (index, line) in summary(report).iter().enumerate() {
        let line = style(terminal::columns().map_or(line.clone(), |_| terminal::wrapped(line)));
        writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
    }
    for request in &report.worst {
        writeln!(out)?;
        print_delay(out, request, replay.coverage, depth)?;
    }
    let mut notes = missing.notes();
    let mut worst = report.worst.iter().filter_map(|delay| delay.request.as_ref()).peekable();
    if worst.peek().is_some() && worst.all(|request| request.label.is_empty()) {
        notes.push(advice_on_labels(replay.coverage));
    }
    print_notes(out, &notes, replay.coverage, true)
}

fn advice_on_labels(coverage: Coverage) -> String {
    let mut advice = Vec::from_iter(coverage.servers.iter().map(|server| server.advice_on_labels));
    if advice.is_empty() {
        advice.push("--request-label arg0:str records a function's first argument.");
    }
    format!(
        "These have no labels, which may hold secrets and so are no part of --full. {}",
        advice.join(" ")
    )
}
