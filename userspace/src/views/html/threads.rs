//! Prepares the page's table of threads, and the totals of the time that they lost.

use std::cmp::Reverse;

use serde::Serialize;

use crate::analysis::caveats::Caveat;
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{LatencyReport, Row};
use crate::text::shortened;
use crate::timeline::CauseName;
use crate::views::text::{caveats, rows};

const THREADS_SHOWN: usize = 5000;

#[derive(Serialize)]
pub struct ThreadsData {
    /// The threads that lost most time come first.
    rows: Vec<ThreadData>,
    count: usize,
    /// The time in stalls, and the waiting time of each cause.
    causes: Vec<(&'static str, u64)>,
    /// What a reader must know to trust the table.
    notes: Vec<String>,
}

#[derive(Serialize)]
struct ThreadData {
    name: String,
    tid: u32,
    run_ns: u64,
    wait_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    stalled_ns: u64,
    max_stall_ns: u64,
    cause: String,
}

pub fn describe(report: &LatencyReport, counts_stalls: bool) -> ThreadsData {
    let all = &report.rows;
    let if_counted = |ns| if counts_stalls { ns } else { 0 };
    let thread = |row: &Row| {
        let stalled_ns = if_counted(row.stalled_ns);
        let cause = if stalled_ns > row.wait_ns {
            rows::main_stall(row)
        } else {
            rows::main_cause(row, Grouping::Thread)
        };
        ThreadData {
            name: shortened(rows::group_in_full(Grouping::Thread, &row.thread, 0).as_bytes()),
            tid: row.thread.tid,
            run_ns: row.run_ns,
            wait_ns: row.wait_ns,
            p99_ns: row.waits.percentile_ns(99),
            max_ns: row.waits.max_ns,
            stalled_ns,
            max_stall_ns: if_counted(row.max_stall_ns),
            cause: shortened(cause.as_bytes()),
        }
    };
    let mut active = Vec::from_iter(
        all.iter().filter(|row| row.run_ns | row.wait_ns | if_counted(row.stalled_ns) > 0),
    );
    active.sort_by_key(|row| Reverse(row.wait_ns.saturating_add(if_counted(row.stalled_ns))));

    let total = |cause: CauseName| {
        let parts = all.iter().flat_map(Row::by_cause_ns).filter(|&(found, _)| found == cause);
        (cause.as_str(), parts.map(|(_, ns)| ns).fold(0, u64::saturating_add))
    };
    let stalled_ns = all.iter().map(|row| if_counted(row.stalled_ns)).fold(0, u64::saturating_add);
    let causes = CauseName::OF_WAITS.map(total).into_iter().chain([("stall", stalled_ns)]);
    ThreadsData {
        notes: Caveat::of(report).iter().flat_map(caveats::caveat).collect(),
        count: active.len(),
        rows: active.into_iter().take(THREADS_SHOWN).map(thread).collect(),
        causes: causes.filter(|&(_, ns)| ns > 0).collect(),
    }
}
