//! `latency --json` and `--csv`.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::report::container_ids::Container;
use crate::report::describe::main_cause;
use crate::report::latency;
use crate::report::latency::{Grouping, LatencyReport};
use crate::sched::CauseName;
use crate::text::{Printable, for_json};

#[derive(Serialize)]
pub struct Report {
    duration_ns: u64,
    lost: u64,
    cannot_show: Vec<&'static str>,
    #[serde(flatten)]
    rows: Rows,
    histogram: Vec<Bucket>,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Rows {
    Threads(Vec<Row>),
    Processes(Vec<Row>),
    Cgroups(Vec<Row>),
    Cpus(Vec<Row>),
}

#[derive(Serialize)]
struct Bucket {
    below_ns: u64,
    count: u64,
}

#[derive(Serialize)]
struct Row {
    #[serde(flatten)]
    columns: Columns,
    causes: BTreeMap<CauseName, u64>,
    container: Option<String>,
    pod: Option<String>,
    cut_short: bool,
}

/// The part of a row that CSV has too. Those that name the row are left out where they do not apply.
#[derive(Default, Serialize)]
struct Columns {
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tid: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    comm: Option<String>,
    /// Null for the threads whose cgroup is not known.
    #[serde(skip_serializing_if = "Option::is_none")]
    cgroup: Option<Option<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cpu: Option<u32>,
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
    /// The columns that the grouping has, with no values.
    fn empty(grouping: Grouping) -> Self {
        let is_task = matches!(grouping, Grouping::Thread | Grouping::Process);
        Self {
            pid: is_task.then_some(0),
            tid: (grouping == Grouping::Thread).then_some(0),
            comm: is_task.then(String::new),
            cgroup: (grouping == Grouping::Cgroup).then_some(None),
            cpu: (grouping == Grouping::Cpu).then_some(0),
            ..Self::default()
        }
    }

    fn new(grouping: Grouping, row: &latency::Row) -> Self {
        let (Self { pid, tid, comm, cgroup, cpu, .. }, thread) =
            (Self::empty(grouping), &row.thread);
        Self {
            pid: pid.map(|_| thread.pid.unwrap_or(thread.tid)),
            tid: tid.map(|_| thread.tid),
            comm: comm.map(|_| for_json(thread.comm.bytes())),
            cgroup: cgroup.map(|_| thread.cgroup.as_ref().map(|cgroup| for_json(&cgroup.path))),
            cpu: cpu.map(|_| row.cpu),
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

    fn cells(self) -> serde_json::Result<Map<String, Value>> {
        serde_json::from_value(serde_json::to_value(self)?)
    }
}

impl Report {
    pub fn new(report: &LatencyReport) -> Self {
        let row = |row: &latency::Row| {
            let cgroup = row.thread.cgroup.as_ref().filter(|_| report.grouping != Grouping::Cpu);
            let Container { id: container, pod } =
                Container::of(cgroup.map_or(&[], |cgroup| &cgroup.path));
            let (columns, causes) =
                (Columns::new(report.grouping, row), row.by_cause_ns().collect());
            Row { columns, causes, container, pod, cut_short: row.is_cut_short }
        };
        let rows = match report.grouping {
            Grouping::Thread => Rows::Threads,
            Grouping::Process => Rows::Processes,
            Grouping::Cgroup => Rows::Cgroups,
            Grouping::Cpu => Rows::Cpus,
        };
        let buckets = report.histogram().doublings().into_iter();
        Self {
            duration_ns: report.extent.duration_ns(),
            lost: report.lost,
            cannot_show: report.coverage.blind_spots(),
            rows: rows(report.rows.iter().map(row).collect()),
            histogram: buckets.map(|(below_ns, count)| Bucket { below_ns, count }).collect(),
        }
    }
}

pub fn print_csv(&LatencyReport { grouping, ref rows, .. }: &LatencyReport) -> Result<()> {
    let text = |cell: Value| match cell {
        Value::Null => String::new(),
        Value::String(text) => {
            let text = Printable(text.as_bytes()).to_string();
            // A spreadsheet would run it as a formula.
            if text.trim_start().starts_with(['=', '+', '-', '@']) {
                format!("'{text}")
            } else {
                text
            }
        }
        number => number.to_string(),
    };
    let mut csv = csv::Writer::from_writer(Vec::new());
    csv.write_record(Columns::empty(grouping).cells()?.keys())?;
    for row in rows {
        csv.write_record(Columns::new(grouping, row).cells()?.into_values().map(text))?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &csv.into_inner()?)?)
}
