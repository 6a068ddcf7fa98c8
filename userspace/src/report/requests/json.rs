//! `requests --json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::RequestReport;
use super::split::Split;
use crate::event::TimeByKind;
use crate::report::explain::json::{Delay, delay};
use crate::sched::CauseName;
use crate::symbols::{Missing, MissingFile};

#[derive(Serialize)]
pub struct Report {
    #[serde(flatten)]
    all: Group,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    slowest: Group,
    typical: Group,
    unfinished: BTreeMap<&'static str, u64>,
    overlapping_loss: u64,
    worst: Vec<Delay>,
    cannot_show: Vec<&'static str>,
    missing_symbols: Vec<MissingFile>,
}

#[derive(Serialize)]
struct Group {
    count: u64,
    total_ns: u64,
    causes: BTreeMap<CauseName, u64>,
    blocked: TimeByKind,
}

fn group(split: &Split) -> Group {
    let causes = CauseName::ALL.into_iter().zip(split.by_cause_ns).filter(|&(_, ns)| ns > 0);
    Group {
        count: split.count,
        total_ns: split.total_ns(),
        causes: causes.collect(),
        blocked: split.blocked,
    }
}

/// Stacks are whole unless there is a `depth`.
pub fn report(
    of: &RequestReport,
    depth: Option<usize>,
    cannot_show: Vec<&'static str>,
    missing: &Missing,
) -> Report {
    Report {
        all: group(&of.all),
        p50_ns: of.durations.percentile_ns(50),
        p99_ns: of.durations.percentile_ns(99),
        max_ns: of.durations.max_ns,
        slowest: group(&of.slowest),
        typical: group(&of.typical),
        unfinished: of.unfinished().map(|(ending, count)| (ending.name(), count)).collect(),
        overlapping_loss: of.overlapping_loss,
        worst: of.worst.iter().map(|request| delay(request, depth)).collect(),
        cannot_show,
        missing_symbols: missing.files(),
    }
}
