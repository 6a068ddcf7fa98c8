//! The output of `blame --json`. A key that does not apply, or whose value is not known, is left out.

use std::cmp::Reverse;

use serde::Serialize;
use serde_json::{Map, Value};

use super::cause::CauseKeys;
use super::cgroup;
use super::latency::RowName;
use super::resource::Resource;
use crate::analysis::blame::bottlenecks::End;
use crate::analysis::blame::edges::{Counted, Relation};
use crate::analysis::blame::precedence::{Standing, comparison};
use crate::analysis::blame::read::BlameReport;
use crate::analysis::blame::{bottlenecks, edges};
use crate::analysis::groups::Grouping;
use crate::recording::read::{BlindSpot, Omissions};
use crate::timeline::{CauseName, Segment, Thread};

const BOTTLENECKS_LISTED: usize = 20;

#[derive(Serialize)]
pub struct Report {
    incomplete: Omissions,
    duration_ns: u64,
    lost: u64,
    cannot_show: Vec<BlindSpot>,
    edges: Vec<Edge>,
    #[serde(flatten)]
    blocks: Option<Blocks>,
}

/// The keys that `--blocked` adds to the report.
#[derive(Serialize)]
struct Blocks {
    idle_ns: u64,
    bottlenecks: Vec<Bottleneck>,
}

#[derive(Serialize)]
struct Who {
    #[serde(flatten)]
    name: RowName,
    #[serde(flatten)]
    cgroup_names: Map<String, Value>,
    /// The cgroup's own CPU weight. It is given only when the report is grouped by cgroup.
    #[serde(skip_serializing_if = "Option::is_none")]
    weight: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    several: bool,
}

#[derive(Serialize)]
struct Edge {
    victim: Who,
    #[serde(skip_serializing_if = "Option::is_none")]
    culprit: Option<Who>,
    cause: CauseName,
    ns: u64,
    state: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    relation: Option<Relation>,
    #[serde(skip_serializing_if = "Option::is_none")]
    victim_weight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    culprit_weight: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    precedence: Option<String>,
    #[serde(flatten)]
    detail: Option<Detail>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    merged: bool,
}

/// The interrupt, the limit or the resource. It has the same keys as in a part of `explain --json`.
#[derive(Serialize)]
struct Detail {
    #[serde(flatten)]
    cause: CauseKeys,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<Resource>,
}

#[derive(Serialize)]
struct Bottleneck {
    #[serde(skip_serializing_if = "Option::is_none")]
    culprit: Option<Who>,
    #[serde(flatten)]
    detail: Option<Detail>,
    ns: u64,
    indirect_ns: u64,
    waiters: usize,
}

fn who(grouping: Grouping, thread: &Thread) -> Who {
    let cgroup = thread.cgroup.as_deref().filter(|_| grouping.has_cgroup());
    let weight = cgroup.filter(|_| grouping == Grouping::Cgroup).and_then(|of| of.weights.last());
    Who {
        name: RowName::new(grouping, thread, 0),
        several: thread.is_several
            && match grouping {
                Grouping::Process => thread.pid.is_none(),
                Grouping::Comm => thread.comm.bytes().is_empty(),
                Grouping::Cgroup => thread.cgroup.is_none(),
                Grouping::Thread | Grouping::Cpu => true,
            },
        cgroup_names: cgroup::known_keys(cgroup),
        weight: weight.copied().filter(|&weight| weight > 0),
    }
}

fn detail(segment: &Segment) -> Detail {
    let resource = segment.resource.as_ref().map(Resource::from);
    Detail { cause: CauseKeys::from(&segment.cause), resource }
}

fn edge(grouping: Grouping, victim: &Thread, edge: &edges::Edge) -> Edge {
    let holder = edge.longest.culprit().filter(|_| edge.is_wait() && !edge.is_merged);
    Edge {
        victim: who(grouping, victim),
        culprit: edge.culprit.as_ref().map(|(_, thread)| who(grouping, thread)),
        cause: edge.longest.cause.name(),
        ns: edge.ns,
        state: edge.longest.state.name(),
        relation: edge.relation,
        victim_weight: holder.and_then(|holder| Standing::of(&edge.waiter, holder).weight()),
        culprit_weight: holder.and_then(|holder| Standing::of(holder, &edge.waiter).weight()),
        precedence: holder.and_then(|holder| comparison(holder, &edge.waiter)),
        detail: (!edge.is_merged).then(|| detail(&edge.longest)),
        merged: edge.is_merged,
    }
}

fn bottleneck(total: &bottlenecks::Bottleneck) -> Bottleneck {
    let (culprit, detail) = match &total.end {
        End::Thread(thread) => (Some(who(Grouping::Thread, thread)), None),
        End::Other(_, segment) => (None, Some(detail(segment))),
    };
    let &bottlenecks::Bottleneck { ns, indirect_ns, .. } = total;
    Bottleneck { culprit, detail, ns, indirect_ns, waiters: total.waiters.len() }
}

impl Report {
    pub fn new(report: &BlameReport) -> Self {
        let mut edges = Vec::new();
        for victim in &report.victims {
            edges.extend(victim.edges.iter().map(|of| edge(report.grouping, &victim.thread, of)));
        }
        edges.sort_by_key(|edge| Reverse(edge.ns));
        Self {
            duration_ns: report.extent.duration_ns(),
            lost: report.omissions.lost,
            incomplete: report.omissions.clone(),
            cannot_show: report.blind_spots(report.coverage),
            edges,
            blocks: (report.counted != Counted::Waits).then(|| Blocks {
                idle_ns: report.idle_ns,
                bottlenecks: report
                    .bottlenecks
                    .iter()
                    .take(BOTTLENECKS_LISTED)
                    .map(bottleneck)
                    .collect(),
            }),
        }
    }
}
