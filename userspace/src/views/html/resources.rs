//! Prepares the page's table of the resources that threads were stalled on.

use serde::Serialize;

use super::waterfall::sentence;
use crate::analysis::Filter;
use crate::analysis::latency::LatencyReport;
use crate::analysis::resources::ResourceTotal;
use crate::text::shortened;
use crate::timeline::describe;
use crate::views::text::rows;

const RESOURCES_SHOWN: usize = 15;

#[derive(Serialize)]
pub struct ResourceData {
    name: String,
    stalled_ns: u64,
    count: u64,
    max_ns: u64,
    waiter_tid: u32,
    holders: String,
}

/// The recorder's own resources, and those that cost next to nothing, are left out.
pub fn describe(report: &LatencyReport, filter: &Filter) -> Vec<ResourceData> {
    let resource = |total: &ResourceTotal| ResourceData {
        name: shortened(describe::short_resource(total.resource.as_ref()).as_bytes()),
        stalled_ns: total.cost.stalled_ns,
        count: total.count,
        max_ns: total.longest.stalled_ns,
        waiter_tid: total.waiter.tid,
        holders: sentence(&rows::holders(total).join("; ")),
    };
    let all = report.resources.as_ref().map_or(&[][..], |resources| &resources.of_blocks);
    let asked = all.iter().filter(|total| !filter.is_unasked_recorder(&total.waiter));
    let most_ns = asked.clone().next().map_or(0, |total| total.cost.stalled_ns);
    let stalled = asked.take_while(|total| {
        total.cost.stalled_ns > 0 && !rows::is_trivial(total.cost.stalled_ns, most_ns)
    });
    stalled.take(RESOURCES_SHOWN).map(resource).collect()
}
