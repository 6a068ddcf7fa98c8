//! Prepares the page's table of servers and labels, and the sentences about their requests.

use serde::Serialize;

use super::examples;
use super::waterfall::sentence;
use crate::analysis::explain::ExplainedDelay;
use crate::analysis::requests::{RequestReport, Summary};
use crate::text::shortened;
use crate::timeline::Request;
use crate::views::text::{requests, servers};

const SERVERS_SHOWN: usize = 10;
/// The servers share this many rows of labels, but each may have `LEAST_LABELS_SHOWN`.
const LABELS_SHOWN: usize = 6;
const LEAST_LABELS_SHOWN: usize = 3;

#[derive(Serialize)]
pub struct RequestData {
    summary: Vec<String>,
    groups: Vec<GroupData>,
}

#[derive(Serialize)]
struct GroupData {
    name: String,
    is_server: bool,
    count: u64,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    /// Where the slowest hundredth spent most of its time.
    slowest: String,
    /// The id of the example that is the group's slowest request.
    example: Option<String>,
}

pub fn describe(
    report: &RequestReport,
    follows_sockets: bool,
    delays: &[&ExplainedDelay],
) -> RequestData {
    let row = |name: String, is_server, summary: &Summary, is_member: &dyn Fn(&Request) -> bool| {
        let durations = &summary.durations;
        let is_slowest = |delay: &&&ExplainedDelay| {
            delay.duration_ns() == durations.max_ns
                && delay.request.as_deref().is_some_and(is_member)
        };
        GroupData {
            name: shortened(name.as_bytes()),
            is_server,
            count: durations.count,
            p50_ns: durations.percentile_ns(50),
            p99_ns: durations.percentile_ns(99),
            max_ns: durations.max_ns,
            slowest: servers::main_activity(&summary.slowest),
            example: delays.iter().find(is_slowest).map(|delay| examples::id(delay)),
        }
    };
    let labels_shown = (LABELS_SHOWN / report.servers.len().max(1)).max(LEAST_LABELS_SHOWN);
    let mut groups = Vec::new();
    for group in report.servers.iter().take(SERVERS_SHOWN) {
        let is_served = |request: &Request| group.server.as_ref() == Some(&request.server);
        groups.push(row(servers::server_name(group), true, &group.summary, &is_served));
        let has_labels = group.labels.iter().any(|of| !of.is_unlabelled());
        let finished = group.labels.iter().filter(|of| of.summary.durations.count > 0);
        for of in finished.take(if has_labels { labels_shown } else { 0 }) {
            let is_member =
                |request: &Request| is_served(request) && of.label.as_ref() == Some(&request.label);
            groups.push(row(servers::label_name(of), false, &of.summary, &is_member));
        }
    }
    // The table has the figures of the summary's first line, and the findings have what requests share.
    let is_in_table = report.whole.durations.count > 0;
    let shared = Vec::from_iter(report.shared_causes.iter().map(servers::shared_cause));
    let lines =
        requests::summary(report, follows_sockets).into_iter().skip(usize::from(is_in_table));
    let mut summary =
        Vec::from_iter(lines.filter(|line| !shared.contains(line)).map(|line| sentence(&line)));
    if report.servers.len() > SERVERS_SHOWN
        || report.servers.iter().any(|group| group.labels.len() > labels_shown)
    {
        summary.insert(
            0,
            "The table has only the slowest. `perfweave requests --by label` lists them all."
                .to_owned(),
        );
    }
    RequestData { summary, groups }
}
