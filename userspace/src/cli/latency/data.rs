//! The rows for programs and spreadsheets.

use std::collections::BTreeMap;
use std::io;

use anyhow::Result;
use serde_json::{Map, Value, json};

use super::Subject;
use super::table::total_histogram;
use crate::report::blind_spots;
use crate::report::container::Container;
use crate::report::describe::main_cause;
use crate::report::latency::{Grouping, Row};
use crate::text::{Printable, for_json};

const MEASURES: [&str; 11] = [
    "run_ns",
    "wait_ns",
    "kernel_wait_ns",
    "blocked_ns",
    "unknown_ns",
    "switches",
    "p50_ns",
    "p99_ns",
    "max_ns",
    "max_at_ns",
    "main_cause",
];

fn columns(grouping: Grouping) -> impl Iterator<Item = &'static str> {
    let identity: &[_] = match grouping {
        Grouping::Thread => &["pid", "tid", "comm"],
        Grouping::Process => &["pid", "comm"],
        Grouping::Cgroup => &["cgroup"],
        Grouping::Cpu => &["cpu"],
    };
    identity.iter().copied().chain(MEASURES)
}

fn cells(grouping: Grouping, row: &Row) -> Vec<Value> {
    let (thread, comm) = (&row.thread, json!(for_json(row.thread.comm.bytes())));
    let pid = json!(thread.pid.unwrap_or(thread.tid));
    let mut cells = match grouping {
        Grouping::Thread => vec![pid, json!(thread.tid), comm],
        Grouping::Process => vec![pid, comm],
        Grouping::Cgroup => {
            vec![json!(thread.cgroup.as_ref().map(|cgroup| for_json(&cgroup.path)))]
        }
        Grouping::Cpu => vec![json!(row.cpu)],
    };
    cells.extend([json!(row.run_ns), json!(row.wait_ns), json!(row.kernel_wait_ns)]);
    let waits = &row.waits;
    cells.extend(
        [
            row.blocked_ns,
            row.unknown_ns,
            row.switches,
            waits.percentile_ns(50),
            waits.percentile_ns(99),
            waits.max_ns,
            row.max_at_ns,
        ]
        .map(Value::from),
    );
    cells.push(json!(Some(main_cause(row, grouping)).filter(|text| !text.is_empty())));
    cells
}

pub fn print_json(
    Subject { coverage, lost, extent }: &Subject,
    grouping: Grouping,
    rows: &[Row],
) -> Result<()> {
    let object = |row: &Row| {
        let mut object: Map<_, _> =
            columns(grouping).map(str::to_owned).zip(cells(grouping, row)).collect();
        object.insert("causes".into(), json!(BTreeMap::from_iter(row.by_cause_ns())));
        let cgroup = row.thread.cgroup.as_ref().filter(|_| grouping != Grouping::Cpu);
        let Container { id, pod } = Container::of(cgroup.map_or(&[], |cgroup| &cgroup.path));
        object.insert("container".into(), json!(id));
        object.insert("pod".into(), json!(pod));
        object.insert("cut_short".into(), json!(row.is_cut_short));
        object
    };
    let key = match grouping {
        Grouping::Thread => "threads",
        Grouping::Process => "processes",
        Grouping::Cgroup => "cgroups",
        Grouping::Cpu => "cpus",
    };
    let histogram = total_histogram(rows)
        .doublings()
        .into_iter()
        .map(|(below_ns, count)| json!({ "below_ns": below_ns, "count": count }));
    crate::cli::print_json(&json!({
        "duration_ns": extent.duration_ns(),
        "lost": lost,
        "cannot_show": blind_spots(*coverage),
        key: rows.iter().map(object).collect::<Vec<_>>(),
        "histogram": histogram.collect::<Vec<_>>(),
    }))
}

pub fn print_csv(grouping: Grouping, rows: &[Row]) -> Result<()> {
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
    csv.write_record(columns(grouping))?;
    rows.iter().try_for_each(|row| csv.write_record(cells(grouping, row).into_iter().map(text)))?;
    Ok(io::Write::write_all(&mut io::stdout(), &csv.into_inner()?)?)
}
