//! `latency --csv`: the rows of the latency report as a CSV table.

use anyhow::Result;
use serde::Serialize;
use serde_json::{Map, Value};

use super::json::cgroup;
use super::json::latency::{Columns, Stalls, by_kind};
use crate::analysis::latency::LatencyReport;
use crate::events::{ResourceKind, TimeByKind};
use crate::text::Printable;

fn cells(columns: impl Serialize) -> serde_json::Result<Map<String, Value>> {
    serde_json::from_value(serde_json::to_value(columns)?)
}

fn text(cell: Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => {
            let text = Printable(text.as_bytes()).to_string();
            // A spreadsheet would run such a cell as a formula, so a leading quote marks it as text.
            if text.trim_start().starts_with(['=', '+', '-', '@']) {
                format!("'{text}")
            } else {
                text
            }
        }
        number => number.to_string(),
    }
}

pub fn table(report: &LatencyReport) -> Result<Vec<u8>> {
    let &LatencyReport { grouping, ref rows, ref resources, .. } = report;
    let mut csv = csv::Writer::from_writer(Vec::new());
    let line = |columns, stalls, blocked: TimeByKind, cgroup| -> Result<_> {
        let mut line = cells(columns)?;
        if resources.is_some() {
            line.extend(cells(stalls)?);
            line.extend(
                ResourceKind::ALL
                    .map(|(kind, name)| (format!("blocked_{name}_ns"), blocked.ns(kind).into())),
            );
        }
        if grouping.has_cgroup() {
            line.extend(cgroup::all_keys(cgroup));
        }
        Ok(line)
    };
    let heading = line(Columns::empty(grouping), Stalls::default(), TimeByKind::default(), None)?;
    csv.write_record(heading.keys())?;
    for row in rows {
        let (blocked, cgroup) = (by_kind(row.blocked, report), row.thread.cgroup.as_deref());
        let line = line(Columns::new(grouping, row), Stalls::new(row), blocked, cgroup)?;
        csv.write_record(line.into_values().map(text))?;
    }
    Ok(csv.into_inner()?)
}
