//! The output of `requests --json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::explain::{CallSums, Delay, delay};
use crate::analysis::requests::groups::Shared;
use crate::analysis::requests::traffic::CallTotal;
use crate::analysis::requests::{RequestReport, Summary};
use crate::events::{NoteKind, TimeByKind, port_of};
use crate::programs::symbols::{Missing, MissingFile};
use crate::recording::read::{BlindSpot, Omissions};
use crate::text::for_json;
use crate::timeline::{CauseName, RequestTime, describe};
use crate::views::text::servers::{OTHER_LABELS, server_name, shared_cause};

#[derive(Serialize)]
pub struct Report {
    incomplete: Omissions,
    #[serde(flatten)]
    whole: Figures,
    servers: Vec<NamedGroup>,
    labels: Vec<NamedGroup>,
    shared_causes: Vec<SharedCause>,
    worst: Vec<Delay>,
    unowned_calls: Vec<CallSums>,
    streams: Vec<Stream>,
    malformed: u64,
    forgotten_connections: u64,
    cannot_show: Vec<BlindSpot>,
    missing_symbols: Vec<MissingFile>,
}

#[derive(Serialize)]
struct Figures {
    #[serde(flatten)]
    sums: Sums,
    slowest: Group,
    typical: Group,
    overlapping_loss: u64,
}

#[derive(Serialize)]
struct NamedGroup {
    name: String,
    /// The server of a label.
    #[serde(skip_serializing_if = "Option::is_none")]
    server: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    port: Option<u16>,
    #[serde(flatten)]
    figures: Figures,
}

#[derive(Serialize)]
struct SharedCause {
    cause: CauseName,
    summary: String,
    server: String,
    requests: u64,
    lost_ns: u64,
}

#[derive(Serialize)]
struct Stream {
    kind: &'static str,
    address: String,
    role: &'static str,
    count: u64,
}

fn figures(of: &Summary) -> Figures {
    Figures {
        sums: Sums::new(of),
        slowest: group(&of.slowest),
        typical: group(&of.typical),
        overlapping_loss: of.overlapping_loss,
    }
}

/// The figures for all the requests that finished, with counts of those that did not.
#[derive(Serialize)]
pub struct Sums {
    #[serde(flatten)]
    all: Group,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    unfinished: BTreeMap<&'static str, u64>,
}

impl Sums {
    pub fn new(of: &Summary) -> Self {
        let [p50_ns, p99_ns] = [50, 99].map(|percent| of.durations.percentile_ns(percent));
        let unfinished = of.unfinished().map(|(ending, count)| (ending.name(), count)).collect();
        Self { all: group(&of.all), p50_ns, p99_ns, max_ns: of.durations.max_ns, unfinished }
    }
}

#[derive(Serialize)]
struct Group {
    count: u64,
    total_ns: u64,
    causes: BTreeMap<CauseName, u64>,
    blocked: TimeByKind,
}

fn group(time: &RequestTime) -> Group {
    let causes = CauseName::ALL.into_iter().zip(time.by_cause_ns).filter(|&(_, ns)| ns > 0);
    Group {
        count: time.count,
        total_ns: time.total_ns(),
        causes: causes.collect(),
        blocked: time.blocked,
    }
}

/// Converts the report for JSON. Stacks are whole unless `depth` limits their number of frames.
pub fn report(
    of: &RequestReport,
    omissions: &Omissions,
    depth: Option<usize>,
    cannot_show: Vec<BlindSpot>,
    missing: &Missing,
) -> Report {
    let (mut servers, mut labels) = (Vec::new(), Vec::new());
    for of in &of.servers {
        let (name, port) =
            (server_name(of), of.server.as_ref().and_then(|server| port_of(&server.address)));
        let labelled = of.labels.iter().filter(|group| !group.is_unlabelled());
        labels.extend(labelled.map(|group| NamedGroup {
            name: group.label.as_deref().map_or(OTHER_LABELS.to_owned(), for_json),
            server: Some(name.clone()),
            port,
            figures: figures(&group.summary),
        }));
        servers.push(NamedGroup { name, server: None, port, figures: figures(&of.summary) });
    }
    labels.sort_by_key(|group| std::cmp::Reverse(group.figures.sums.max_ns));
    let shared_causes = of.shared_causes.iter().map(|shared| SharedCause {
        cause: if matches!(shared.cause, Shared::QueuedBehind(_)) {
            CauseName::Queued
        } else {
            CauseName::Call
        },
        summary: shared_cause(shared),
        server: describe::server(&shared.server),
        requests: shared.cost.requests,
        lost_ns: shared.cost.lost_ns,
    });
    let unowned_calls = of.other_traffic.calls().into_iter().map(
        |(peer, label, CallTotal { count, total_ns, max_ns, .. })| CallSums {
            peer: for_json(peer),
            label: for_json(label),
            count,
            total_ns,
            max_ns,
        },
    );
    let notes = || of.other_traffic.notes();
    let count_of = |kind| {
        notes()
            .filter(|(key, _)| key.kind == kind)
            .map(|(_, count)| count)
            .fold(0, u64::saturating_add)
    };
    let streams =
        notes().filter(|(key, _)| !matches!(key.kind, NoteKind::Malformed | NoteKind::Forgotten));
    let streams = streams.map(|(key, count)| Stream {
        kind: key.kind.name(),
        address: for_json(&key.address),
        role: if key.is_server { "server" } else { "client" },
        count,
    });
    Report {
        incomplete: omissions.clone(),
        whole: figures(&of.whole),
        servers,
        labels,
        shared_causes: shared_causes.collect(),
        unowned_calls: unowned_calls.collect(),
        streams: streams.collect(),
        malformed: count_of(NoteKind::Malformed),
        forgotten_connections: count_of(NoteKind::Forgotten),
        worst: of.worst.iter().map(|request| delay(request, depth)).collect(),
        cannot_show,
        missing_symbols: missing.files(),
    }
}
