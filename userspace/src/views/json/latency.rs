//! The output of `latency --json`. `latency --csv`, `diff` and `top` reuse its rows.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::{cgroup, resource};
use crate::analysis::caveats::Caveat;
use crate::analysis::groups::Grouping;
use crate::analysis::latency;
use crate::analysis::latency::{LatencyReport, Resources};
use crate::analysis::memory_cost::MemoryCost;
use crate::analysis::resources::{Cost, ResourceTotal};
use crate::events::TimeByKind;
use crate::recording::read::{BlindSpot, Omissions};
use crate::text::for_json;
use crate::timeline::describe::resource_name;
use crate::timeline::{CauseName, Thread};
use crate::views::text::rows::{main_cause, main_stall};

#[derive(Serialize)]
pub struct Report<'a> {
    incomplete: Omissions,
    duration_ns: u64,
    lost: u64,
    cannot_show: Vec<BlindSpot>,
    caveats: Vec<Caveat>,
    #[serde(flatten)]
    rows: Rows<'a>,
    histogram: Vec<Bucket>,
    #[serde(flatten)]
    blocks: Option<Blocks>,
}

/// The keys that `--blocked` adds to the report.
#[derive(Serialize)]
struct Blocks {
    blocked: TimeByKind,
    stalled: TimeByKind,
    idle_ns: u64,
    resources: Vec<Resource>,
    reclaim: Vec<Reclaim>,
}

#[derive(Serialize)]
struct Resource {
    #[serde(flatten)]
    resource: Option<resource::Resource>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    stalled_ns: u64,
    idle_ns: u64,
    count: u64,
    max_ns: u64,
    longest_waiter: resource::Task,
    holders: Vec<Holder>,
    #[serde(flatten)]
    memory: Option<MemoryCost>,
}

#[derive(Serialize)]
struct Holder {
    #[serde(flatten)]
    thread: resource::Task,
    stalled_ns: u64,
    idle_ns: u64,
}

#[derive(Serialize)]
struct Reclaim {
    name: String,
    ns: u64,
}

/// Returns `time`, or no time at all if the file does not record kinds of blocks. Otherwise such a file would show all
/// of its blocked time as `other`.
pub fn by_kind(time: TimeByKind, report: &LatencyReport) -> TimeByKind {
    if report.coverage.has_block_kinds { time } else { TimeByKind::default() }
}

impl Blocks {
    fn new(report: &LatencyReport, resources: &Resources) -> Self {
        let holder = |&(ref thread, Cost { stalled_ns, idle_ns }): &(Arc<Thread>, _)| Holder {
            thread: (&**thread).into(),
            stalled_ns,
            idle_ns,
        };
        let resource = |total: &ResourceTotal| Resource {
            resource: total.resource.as_ref().map(Into::into),
            pid: total.pid,
            stalled_ns: total.cost.stalled_ns,
            idle_ns: total.cost.idle_ns,
            count: total.count,
            max_ns: total.longest.stalled_ns + total.longest.idle_ns,
            longest_waiter: (&*total.waiter).into(),
            holders: total.holders.iter().map(holder).collect(),
            memory: total
                .resource
                .as_ref()
                .and_then(|resource| resource.memory_limit())
                .map(|_| total.memory),
        };
        let reclaim = |total: &ResourceTotal| Reclaim {
            name: for_json(&total.resource.as_ref().map(resource_name).unwrap_or_default()),
            ns: total.cost.stalled_ns,
        };
        let rows = || report.rows.iter();
        Self {
            blocked: by_kind(TimeByKind::sum(rows().map(|row| &row.blocked)), report),
            stalled: by_kind(TimeByKind::sum(rows().map(|row| &row.stalled)), report),
            idle_ns: rows().map(latency::Row::idle_ns).fold(0, u64::saturating_add),
            resources: resources.of_blocks.iter().map(resource).collect(),
            reclaim: resources.of_reclaim.iter().map(reclaim).collect(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Rows<'a> {
    Threads(RowList<'a>),
    Processes(RowList<'a>),
    Cgroups(RowList<'a>),
    Cpus(RowList<'a>),
    Comms(RowList<'a>),
}

/// A report can have very many rows, so each is converted only when it is its turn to be written.
struct RowList<'a>(&'a LatencyReport);

impl Serialize for RowList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.rows.iter().map(|row| Row::new(self.0, row)))
    }
}

#[derive(Serialize)]
struct Bucket {
    below_ns: u64,
    count: u64,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    columns: Columns,
    causes: BTreeMap<CauseName, u64>,
    #[serde(flatten)]
    cgroup_names: Map<String, Value>,
    cut_short: bool,
    blocked: TimeByKind,
    #[serde(flatten)]
    pub stalls: Option<Stalls>,
}

/// The keys that `--blocked` adds to a row.
#[derive(Default, Serialize)]
pub struct Stalls {
    stalled_ns: u64,
    idle_ns: u64,
    max_stall_ns: u64,
    max_stall_at_ns: u64,
    reclaim_ns: u64,
    steal_ns: u64,
    main_stall: Option<String>,
}

impl Stalls {
    pub fn new(row: &latency::Row) -> Self {
        let &latency::Row {
            stalled_ns, max_stall_ns, max_stall_at_ns, reclaim_ns, steal_ns, ..
        } = row;
        let (idle_ns, main_stall) =
            (row.idle_ns(), Some(main_stall(row)).filter(|text| !text.is_empty()));
        Self {
            stalled_ns,
            idle_ns,
            max_stall_ns,
            max_stall_at_ns,
            reclaim_ns,
            steal_ns,
            main_stall,
        }
    }
}

/// The keys that say what a row stands for. Those that do not apply to the grouping are left out.
#[derive(Default, Serialize)]
pub struct RowName {
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<String>,
    /// The cgroup's path. It is null in the row for the threads whose cgroup is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
}

impl RowName {
    /// Returns a name that has the grouping's keys, with placeholder values.
    fn empty(grouping: Grouping) -> Self {
        let is_task = matches!(grouping, Grouping::Thread | Grouping::Process);
        Self {
            pid: is_task.then_some(0),
            tid: (grouping == Grouping::Thread).then_some(0),
            comm: (is_task || grouping == Grouping::Comm).then(String::new),
            cgroup: (grouping == Grouping::Cgroup).then_some(None),
            cpu: (grouping == Grouping::Cpu).then_some(0),
        }
    }

    pub fn new(grouping: Grouping, thread: &Thread, own_cpu: u32) -> Self {
        let Self { pid, tid, comm, cgroup, cpu } = Self::empty(grouping);
        Self {
            pid: pid.and(thread.pid.or(thread.single_tid())),
            tid: tid.and(thread.single_tid()),
            comm: comm.map(|_| for_json(thread.comm.bytes())),
            cgroup: cgroup.map(|_| thread.cgroup.as_ref().map(|cgroup| for_json(&cgroup.path))),
            cpu: cpu.map(|_| own_cpu),
        }
    }
}

/// The keys of a row that are also columns of the CSV table.
#[derive(Default, Serialize)]
pub struct Columns {
    #[serde(flatten)]
    name: RowName,
    run_ns: u64,
    wait_ns: u64,
    kernel_wait_ns: Option<u64>,
    blocked_ns: u64,
    unknown_ns: u64,
    switches: u64,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    max_at_ns: u64,
    main_cause: Option<String>,
}

impl Columns {
    /// Returns the grouping's columns, with placeholder values.
    pub fn empty(grouping: Grouping) -> Self {
        Self { name: RowName::empty(grouping), ..Self::default() }
    }

    pub fn new(grouping: Grouping, row: &latency::Row) -> Self {
        Self {
            name: RowName::new(grouping, &row.thread, row.cpu),
            run_ns: row.run_ns,
            wait_ns: row.wait_ns,
            kernel_wait_ns: row.kernel_wait_ns,
            blocked_ns: row.blocked_ns,
            unknown_ns: row.unknown_ns,
            switches: row.switches,
            p50_ns: row.waits.percentile_ns(50),
            p99_ns: row.waits.percentile_ns(99),
            max_ns: row.waits.max_ns,
            max_at_ns: row.max_at_ns,
            main_cause: Some(main_cause(row, grouping)).filter(|text| !text.is_empty()),
        }
    }
}

impl Row {
    pub fn new(report: &LatencyReport, row: &latency::Row) -> Self {
        let cgroup = row.thread.cgroup.as_deref().filter(|_| report.grouping.has_cgroup());
        Self {
            columns: Columns::new(report.grouping, row),
            causes: row.by_cause_ns().collect(),
            cgroup_names: cgroup::all_keys(cgroup),
            cut_short: row.is_cut_short,
            blocked: by_kind(row.blocked, report),
            stalls: report.resources.as_ref().map(|_| Stalls::new(row)),
        }
    }
}

impl<'a> Report<'a> {
    pub fn new(report: &'a LatencyReport) -> Self {
        let rows = match report.grouping {
            Grouping::Thread => Rows::Threads,
            Grouping::Process => Rows::Processes,
            Grouping::Cgroup => Rows::Cgroups,
            Grouping::Cpu => Rows::Cpus,
            Grouping::Comm => Rows::Comms,
        };
        let buckets = report.histogram().doublings().into_iter();
        Self {
            duration_ns: report.extent.duration_ns(),
            lost: report.omissions.lost,
            incomplete: report.omissions.clone(),
            cannot_show: report.coverage.blind_spots_for(report.resources.is_some()),
            caveats: Caveat::of(report),
            blocks: report.resources.as_ref().map(|resources| Blocks::new(report, resources)),
            rows: rows(RowList(report)),
            histogram: buckets.map(|(below_ns, count)| Bucket { below_ns, count }).collect(),
        }
    }
}
