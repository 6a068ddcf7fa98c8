//! What threads were stalled on, for the page's table.

use serde::Serialize;

use crate::analysis::latency::{Resources, Row};
use crate::analysis::resources::ResourceTotal;
use crate::recording::read::Coverage;
use crate::text::{duration, shortened};
use crate::timeline::describe;
use crate::views::text::rows;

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

pub fn describe(resources: &Resources, rows: &[Row], coverage: Coverage) -> StallData {
    let resource = |total: &ResourceTotal| ResourceData {
        name: shortened(describe::short_resource(total.resource.as_ref()).as_bytes()),
        stalled_ns: total.cost.stalled_ns,
        count: total.count,
        max_ns: total.longest.stalled_ns,
        holders: rows::holders(total).join("; "),
    };
    let stalled = resources.of_blocks.iter().take_while(|total| total.cost.stalled_ns > 0);
    let mut notes = rows::time_without_progress(rows, resources);
    if coverage.has_block_kinds {
        let idle = duration(rows.iter().map(Row::idle_ns).fold(0, u64::saturating_add));
        notes.push(format!(
            "Left out: {idle} in which threads were idle or asleep. {}",
            rows::IDLE_RULE
        ));
    }
    StallData { resources: stalled.take(RESOURCES_SHOWN).map(resource).collect(), notes }
}
