//! Prepares the page's table of the resources that threads were stalled on.

use serde::Serialize;

use crate::analysis::caveats::Caveat;
use crate::analysis::latency::{LatencyReport, Row};
use crate::analysis::resources::ResourceTotal;
use crate::text::{duration, shortened};
use crate::timeline::describe;
use crate::views::text::{caveats, rows};

const RESOURCES_SHOWN: usize = 15;

#[derive(Serialize)]
pub struct StallData {
    resources: Vec<ResourceData>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct ResourceData {
    name: String,
    stalled_ns: u64,
    count: u64,
    max_ns: u64,
    holders: String,
}

/// Returns the data for the table, or `None` unless the report has summed resources.
pub fn describe(report: &LatencyReport) -> Option<StallData> {
    let (resources, coverage) = (report.resources.as_ref()?, report.coverage);
    let resource = |total: &ResourceTotal| ResourceData {
        name: shortened(describe::short_resource(total.resource.as_ref()).as_bytes()),
        stalled_ns: total.cost.stalled_ns,
        count: total.count,
        max_ns: total.longest.stalled_ns,
        holders: rows::holders(total).join("; "),
    };
    let stalled = resources.of_blocks.iter().take_while(|total| total.cost.stalled_ns > 0);
    let mut notes = Vec::from_iter(Caveat::of(report).iter().flat_map(caveats::caveat));
    if coverage.has_block_kinds {
        let idle = duration(report.rows.iter().map(Row::idle_ns).fold(0, u64::saturating_add));
        notes.push(format!(
            "Left out: {idle} in which threads were {}. {}",
            caveats::not_stalled(coverage),
            caveats::idle_rule(coverage)
        ));
    }
    Some(StallData { resources: stalled.take(RESOURCES_SHOWN).map(resource).collect(), notes })
}
