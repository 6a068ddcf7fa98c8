//! The output of `diff --json`.

use serde::Serialize;
use serde_json::{Map, Value};

use super::latency::{RowName, Stalls};
use super::requests::Sums;
use super::{cgroup, latency};
use crate::analysis::diff::change;
use crate::analysis::diff::change::Verdict;
use crate::analysis::diff::compare::{DiffReport, RowChange};
use crate::analysis::diff::side::Side;
use crate::recording::read::Omissions;

#[derive(Serialize)]
pub struct Report<'a> {
    incomplete: Vec<String>,
    before: Recording,
    after: Recording,
    rows: Vec<Row<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requests: Option<Requests<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct Recording {
    duration_ns: u64,
    lost: u64,
    incomplete: Omissions,
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    name: Option<RowName>,
    #[serde(flatten)]
    cgroup_names: Map<String, Value>,
    before: Option<latency::Row>,
    after: Option<latency::Row>,
    verdict: Verdict,
    changes: Vec<Change<'a>>,
}

#[derive(Serialize)]
struct Requests<'a> {
    before: Option<Sums>,
    after: Option<Sums>,
    changes: Vec<Change<'a>>,
}

#[derive(Serialize)]
struct Change<'a> {
    what: &'a str,
    before: f64,
    after: f64,
    verdict: Verdict,
}

fn changes(all: &[change::Change]) -> Vec<Change<'_>> {
    let rounded = |value: f64| (value * 1000.0).round() / 1000.0;
    let all = all.iter().map(|&change::Change { ref key, before, after, verdict, .. }| Change {
        what: key,
        before: rounded(before),
        after: rounded(after),
        verdict,
    });
    all.collect()
}

fn row<'a>(report: &DiffReport, change: &'a RowChange) -> Row<'a> {
    let (rows, grouping) = (report.rows_of(change), report.sides[0].latency.grouping);
    let latest = rows[1].or(rows[0]).map(|row| &row.thread);
    let cgroup =
        latest.and_then(|thread| thread.cgroup.as_deref()).filter(|_| grouping.has_cgroup());
    let [before, after] = [0, 1].map(|side| {
        let mut row = latency::Row::new(&report.sides[side].latency, rows[side]?);
        row.stalls = rows[side].map(Stalls::new);
        Some(row)
    });
    Row {
        name: latest.map(|thread| RowName::new(grouping, thread, 0)),
        cgroup_names: cgroup::known_keys(cgroup),
        before,
        after,
        verdict: change.verdict,
        changes: changes(&change.changes),
    }
}

impl<'a> Report<'a> {
    pub fn new(report: &'a DiffReport) -> Self {
        let recording = |side: &Side| Recording {
            duration_ns: side.duration_ns(),
            lost: side.latency.omissions.lost,
            incomplete: side.latency.omissions.clone(),
        };
        let [before, after] = report.sides.each_ref().map(recording);
        let requests = report.requests.as_ref().map(|all| {
            let [before, after] =
                report.sides.each_ref().map(|side| side.requests.as_ref().map(Sums::new));
            Requests { before, after, changes: changes(all) }
        });
        let rows = report.rows.iter().map(|change| row(report, change)).collect();
        Self { incomplete: report.omissions(), before, after, rows, requests, notes: &report.notes }
    }
}
