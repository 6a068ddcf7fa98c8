//! The text of `requests`: a table of servers, a summary of all the requests, and then the worst ones.

use std::cmp::Reverse;
use std::io::{self, Write};

use console::style;
use indicatif::HumanCount;

use super::explain::{lay_out, print_notes, print_trees};
use super::servers::{self, RequestGrouping};
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::requests::RequestReport;
use crate::events::Ending;
use crate::programs::symbols::Missing;
use crate::recording::read::Coverage;
use crate::text::{count, duration, terminal};
use crate::timeline::replay::Replay;
use crate::timeline::{ACTIVITIES, RequestTime};

/// How many of the causes that requests share are put into words.
const SHARED_CAUSES_SHOWN: usize = 3;

/// Returns the sentence for a report without requests.
fn no_requests(report: &RequestReport, follows_sockets: bool) -> &'static str {
    match (report.has_any, follows_sockets) {
        (true, _) => "No request matches.",
        (false, true) if report.other_traffic.notes().next().is_some() => {
            "No target served a request that can be told apart."
        }
        (false, true) => {
            "No target served a request on a socket. Check that the server was a target, and had load."
        }
        (false, false) => {
            "No target began a request. Check that the server was a target, that it runs the probed file, and that its calls are not inlined."
        }
    }
}

/// Returns the lines of the summary. The first gives the count and the percentiles if any request finished, and each of
/// the others is a sentence.
pub fn summary(report: &RequestReport, follows_sockets: bool) -> Vec<String> {
    let (whole, durations) = (&report.whole, &report.whole.durations);
    let mut lines = match durations.count {
        0 if whole.unfinished().next().is_none() => {
            vec![no_requests(report, follows_sockets).to_owned()]
        }
        0 => vec!["No request finished.".to_owned()],
        _ => {
            let [p50, p99, max] =
                [durations.percentile_ns(50), durations.percentile_ns(99), durations.max_ns]
                    .map(duration);
            let slowest = if durations.count < 100 { "slowest" } else { "slowest 1%" };
            vec![
                format!("{}: p50 {p50}, p99 {p99}, max {max}", count(durations.count, "request")),
                format!("The {slowest} {}.", spent(&whole.slowest)),
                format!("The middle half {}.", spent(&whole.typical)),
            ]
        }
    };
    // A mean over several servers would mix requests with the calls that they make.
    lines.truncate(if report.servers.len() > 1 && follows_sockets {
        1
    } else if durations.count < 4 {
        2
    } else {
        3
    });
    lines.extend(report.shared_causes.iter().take(SHARED_CAUSES_SHOWN).map(servers::shared_cause));
    let unfinished = whole
        .unfinished()
        .map(|(ending, requests)| format!("{} {}", HumanCount(requests), how(ending)));
    if let list @ [_, ..] = &unfinished.collect::<Vec<_>>()[..] {
        lines.push(format!("Not counted: {}.", listed(list)));
    }
    if whole.overlapping_loss > 0 {
        lines.push(format!(
            "Scheduler events were lost during {}, whose time is partly unknown.",
            count(whole.overlapping_loss, "request")
        ));
    }
    lines.extend(servers::other_traffic(&report.other_traffic, &report.servers));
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
        Ending::Unanswered => "whose connection closed without a reply",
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
    (by, depth): (Option<RequestGrouping>, Option<usize>),
    missing: &Missing,
) -> io::Result<()> {
    let has_table = (replay.follows_sockets || by.is_some()) && !report.servers.is_empty();
    if has_table {
        for (index, line) in servers::table(&report.servers, by).iter().enumerate() {
            let line = style(terminal::fitted(line, terminal::columns()));
            writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
        }
    }
    // The table has the figures of the summary's first line.
    let lines = summary(report, replay.follows_sockets);
    for (index, line) in lines.iter().enumerate().skip(usize::from(has_table)) {
        if has_table && index == 1 {
            writeln!(out)?;
        }
        let line = style(terminal::wrapped(line));
        writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
    }
    let own = report.worst.iter().filter(|request| !is_shown_as_callee(request, &report.worst));
    let trees = lay_out(own, replay.coverage, depth);
    if !trees.paragraphs.is_empty() {
        writeln!(out)?;
    }
    print_trees(out, &trees)?;
    let mut notes = missing.notes_on(&trees.unnamed_files);
    let mut worst = report.worst.iter().filter_map(|delay| delay.request.as_ref()).peekable();
    if worst.peek().is_some() && worst.all(|request| request.label.is_empty()) {
        notes.push(if replay.follows_sockets {
            ADVICE_ON_SOCKET_LABELS.to_owned()
        } else {
            advice_on_labels(replay.coverage)
        });
    }
    let mut spots = replay.coverage.for_tables().blind_spots_of_requests();
    spots.extend(replay.coverage.blind_spots_of_stacks(true));
    print_notes(out, &notes, &spots, replay.coverage)
}

/// Returns whether the request appears below one of `callers`, as the request that a call caused.
fn is_shown_as_callee(request: &ExplainedDelay, callers: &[ExplainedDelay]) -> bool {
    let id_of = |delay: &ExplainedDelay| delay.request.as_ref().map(|request| request.id);
    let mut callees = callers
        .iter()
        .flat_map(|caller| caller.callees.iter().map(move |(_, callee)| (caller, callee)));
    callees.any(|(caller, callee)| {
        callee.duration_ns() >= caller.duration_ns() / 2
            && (id_of(callee) == id_of(request)
                || is_shown_as_callee(request, std::slice::from_ref(callee)))
    })
}

const ADVICE_ON_SOCKET_LABELS: &str =
    "No labels. --request-label auto records each path, statement or command, except under TLS.";

fn advice_on_labels(coverage: Coverage) -> String {
    let mut advice = Vec::from_iter(coverage.servers.iter().map(|server| server.advice_on_labels));
    if advice.is_empty() {
        advice.push("--request-label arg0:str records a function's first argument.");
    }
    format!("No labels. {}", advice.join(" "))
}
