//! Puts the requests of each server into a table, and what they had in common and what is missing into sentences.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use console::{Alignment, measure_text_width, pad_str, truncate_str};
use indicatif::HumanCount;

use crate::analysis::requests::Summary;
use crate::analysis::requests::groups::{Cost, LabelGroup, ServerGroup, Shared, SharedCause};
use crate::analysis::requests::traffic::{CallTotal, NoteKey, OtherTraffic};
use crate::events::NoteKind;
use crate::text::{count, duration};
use crate::timeline::{ACTIVITIES, RequestTime, describe};

const SLOWEST: &str = "THE SLOWEST 1%";
pub const OTHER_LABELS: &str = "(other labels)";
/// How many servers the table has, and how many labels of each, unless `--by` asks for all.
const SERVERS_SHOWN: usize = 10;
const LABELS_SHOWN: usize = 3;
/// The widest that the names and the last cell together get, so that a row fits 100 columns.
const TEXT_COLUMNS: usize = 60;
/// How many peers of calls without a request get a sentence, and how many kinds of stream.
const SENTENCES_SHOWN: usize = 5;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum RequestGrouping {
    /// A row for every server
    Server,
    /// A row for every label of every server
    Label,
}

pub fn server_name(group: &ServerGroup) -> String {
    group.server.as_ref().map_or("(other servers)".to_owned(), describe::server)
}

pub fn label_name(group: &LabelGroup) -> String {
    match group.label.as_deref() {
        None => OTHER_LABELS.to_owned(),
        Some([]) => "(no label)".to_owned(),
        Some(label) => describe::label(label),
    }
}

/// Returns the lines of the table, of which the first is its heading.
pub fn table(servers: &[ServerGroup], by: Option<RequestGrouping>) -> Vec<String> {
    let (servers_shown, labels_shown) = match by {
        None => (SERVERS_SHOWN, LABELS_SHOWN),
        Some(RequestGrouping::Server) => (usize::MAX, 0),
        Some(RequestGrouping::Label) => (usize::MAX, usize::MAX),
    };
    let mut rows = Vec::new();
    for group in servers.iter().take(servers_shown) {
        rows.push((server_name(group), Some(&group.summary)));
        let has_labels = group.labels.iter().any(|of| !of.is_unlabelled());
        for of in group.labels.iter().take(if has_labels { labels_shown } else { 0 }) {
            rows.push((format!("  {}", label_name(of)), Some(&of.summary)));
        }
        if by.is_none() && group.labels.len() > labels_shown {
            let more = count((group.labels.len() - labels_shown) as u64, "more label");
            rows.push((format!("  {more}; --by label lists them"), None));
        }
    }
    if let Some(more @ 1..) = servers.len().checked_sub(servers_shown) {
        rows.push((format!("{}; --by server lists them", count(more as u64, "more server")), None));
    }
    let widths = rows
        .iter()
        .filter(|(_, summary)| summary.is_some())
        .map(|(name, _)| measure_text_width(name));
    let width = widths.max().unwrap_or(0).max("SERVER".len());
    let last_cells = rows.iter().filter_map(|&(_, summary)| Some(cells(summary?)[4].len()));
    let room = TEXT_COLUMNS.saturating_sub(last_cells.fold(SLOWEST.len(), usize::max));
    // A list of all labels is for reading them, so it cuts none.
    let width = if by == Some(RequestGrouping::Label) { width } else { width.min(room) };
    let line = |name: &str, [requests, p50, p99, max, spent]: [&str; 5]| {
        let name = truncate_str(name, width, "…");
        format!(
            "{}  {requests:>9} {p50:>8} {p99:>8} {max:>8}  {spent}",
            pad_str(&name, width, Alignment::Left, None)
        )
    };
    let heading = line("SERVER", ["REQUESTS", "P50", "P99", "MAX", SLOWEST]);
    let rows = rows.into_iter().map(|(name, summary)| match summary {
        Some(summary) => {
            line(&name, cells(summary).each_ref().map(String::as_str)).trim_end().to_owned()
        }
        None => name,
    });
    [heading].into_iter().chain(rows).collect()
}

/// Says where requests spent most of their time, as in `81% on disk`. The text is empty if they took no time.
pub fn main_activity(time: &RequestTime) -> String {
    let main = time.by_activity_ns.into_iter().zip(ACTIVITIES).min_by_key(|&(ns, _)| Reverse(ns));
    main.filter(|&(ns, _)| ns > 0)
        .map(|(ns, what)| format!("{}% {what}", describe::percent(ns, time.total_ns())))
        .unwrap_or_default()
}

fn cells(Summary { durations, slowest, .. }: &Summary) -> [String; 5] {
    let time = |ns| if durations.count == 0 { "-".to_owned() } else { duration(ns) };
    [
        HumanCount(durations.count).to_string(),
        time(durations.percentile_ns(50)),
        time(durations.percentile_ns(99)),
        time(durations.max_ns),
        main_activity(slowest),
    ]
}

/// Returns a sentence that says what several requests had in common.
pub fn shared_cause(SharedCause { server, cause, cost }: &SharedCause) -> String {
    let &Cost { requests, lost_ns, total_ns, calls, longest_ns } = cost;
    let (server, lost, longest) =
        (describe::server(server), duration(lost_ns), duration(longest_ns));
    match cause {
        Shared::QueuedBehind(label) => {
            let other = if label.is_empty() {
                "another request".to_owned()
            } else {
                describe::label(label)
            };
            let requests = count(requests, "request");
            format!(
                "{requests} to {server} were queued behind {other}, which had their thread for up to {longest}. They lost {lost}."
            )
        }
        Shared::Calls { caller, peer, label } => {
            let each = match (calls + requests / 2) / requests {
                0 | 1 => "a call".to_owned(),
                many => format!(
                    "{}{}",
                    if calls.is_multiple_of(requests) { "" } else { "about " },
                    count(many, "call")
                ),
            };
            format!(
                "{} to {server}{} each made {each} to {}{}, which took {}% of their {}.",
                count(requests, "request"),
                describe::label_in_brackets(caller),
                describe::peer(peer),
                describe::label_in_brackets(label),
                describe::percent(lost_ns, total_ns),
                duration(total_ns)
            )
        }
    }
}

/// Returns sentences about the traffic that is in no figure of the table. What a recorded server has seen is not said
/// again for its clients.
pub fn other_traffic(traffic: &OtherTraffic, servers: &[ServerGroup]) -> Vec<String> {
    let is_repeated = |key: &NoteKey| {
        !key.is_server
            && traffic
                .notes()
                .any(|(other, _)| *other == NoteKey { is_server: true, ..key.clone() })
    };
    let mut notes = Vec::from_iter(traffic.notes().filter(|(key, _)| !is_repeated(key)));
    notes.sort_by_key(|&(key, count)| (key.kind != NoteKind::Forgotten, Reverse(count)));
    let is_recorded = |peer: &[u8]| {
        servers.iter().flat_map(|of| &of.server).any(|server| *server.address == *peer)
    };
    let mut by_peer = BTreeMap::<_, CallTotal>::new();
    for (peer, _, total) in traffic.calls() {
        if total.is_by_server || !is_recorded(peer) {
            by_peer.entry(peer).or_default().add(total);
        }
    }
    let mut calls = Vec::from_iter(by_peer);
    calls.sort_by_key(|(_, total)| Reverse(total.total_ns));
    let of_calls = calls.iter().map(|(peer, total)| {
        let (calls, [sum, longest]) =
            (count(total.count, "call"), [total.total_ns, total.max_ns].map(duration));
        format!(
            "No request is known for {calls} to {}: {sum} in all, the longest {longest}.",
            describe::peer(peer)
        )
    });
    let more =
        notes.len().saturating_sub(SENTENCES_SHOWN) + calls.len().saturating_sub(SENTENCES_SHOWN);
    let more = (more > 0).then(|| {
        format!("--json has {} of traffic outside requests.", count(more as u64, "more kind"))
    });
    notes
        .into_iter()
        .take(SENTENCES_SHOWN)
        .map(note)
        .chain(of_calls.take(SENTENCES_SHOWN))
        .chain(more)
        .collect()
}

fn note((&NoteKey { kind, ref address, is_server }, number): (&NoteKey, u64)) -> String {
    let (peer, turns) = (describe::peer(address), if is_server { "requests" } else { "calls" });
    let stream = |what: &str, why: &str| {
        format!("Not counted: {} to {peer} with {what}. {why}.", count(number, "connection"))
    };
    match kind {
        NoteKind::Http2 => {
            stream("HTTP/2", &format!("Its {turns} share a connection, and cannot be told apart"))
        }
        NoteKind::WebSocket => stream("a WebSocket", "Its messages are not requests and replies"),
        NoteKind::Replication => stream("replication", "That is a stream, and has no requests"),
        NoteKind::Subscription => stream("a subscription", "That is a stream, and has no requests"),
        NoteKind::Interleaved => stream(
            "ends that do not take turns",
            &format!("Any {turns} there cannot be told apart"),
        ),
        NoteKind::Pipeline => format!(
            "Not counted: {} to {peer}. The {turns} in a pipeline cannot be told apart.",
            count(number, "pipeline")
        ),
        NoteKind::Malformed => {
            format!("No label could be read from {} to {peer}.", count(number, "malformed message"))
        }
        NoteKind::Forgotten => format!(
            "There were too many connections, so {} were forgotten for a while, and some requests are missing.",
            HumanCount(number)
        ),
    }
}
