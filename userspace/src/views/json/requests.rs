//! The output of `requests --json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::explain::{Delay, delay};
use crate::analysis::requests::RequestReport;
use crate::events::TimeByKind;
use crate::programs::symbols::{Missing, MissingFile};
use crate::recording::read::{BlindSpot, Omissions};
use crate::timeline::{CauseName, RequestTime};

#[derive(Serialize)]
pub struct Report {
    incomplete: Omissions,
    #[serde(flatten)]
    sums: Sums,
    slowest: Group,
    typical: Group,
    overlapping_loss: u64,
    worst: Vec<Delay>,
    cannot_show: Vec<BlindSpot>,
    missing_symbols: Vec<MissingFile>,
}

/// The figures for all the requests that finished, with counts of those that did not.
#[derive(Serialize)]
pub struct Sums {
    #[serde(flatten)]
    all: Group,
    p50_ns: u64,
    p99_ns: u64,
    max_ns: u64,
    unfinished: BTreeMap<&'static str, u64>,
}

impl Sums {
    pub fn new(of: &RequestReport) -> Self {
        let [p50_ns, p99_ns] = [50, 99].map(|percent| of.durations.percentile_ns(percent));
        let unfinished = of.unfinished().map(|(ending, count)| (ending.name(), count)).collect();
        Self { all: group(&of.all), p50_ns, p99_ns, max_ns: of.durations.max_ns, unfinished }
    }
}

#[derive(Serialize)]
struct Group {
    count: u64,
    total_ns: u64,
    causes: BTreeMap<CauseName, u64>,
    blocked: TimeByKind,
}

fn group(time: &RequestTime) -> Group {
    let causes = CauseName::ALL.into_iter().zip(time.by_cause_ns).filter(|&(_, ns)| ns > 0);
    Group {
        count: time.count,
        total_ns: time.total_ns(),
        causes: causes.collect(),
        blocked: time.blocked,
    }
}

/// Converts the report for JSON. Stacks are whole unless `depth` limits their number of frames.
pub fn report(
    of: &RequestReport,
    omissions: &Omissions,
    depth: Option<usize>,
    cannot_show: Vec<BlindSpot>,
    missing: &Missing,
) -> Report {
    Report {
        incomplete: omissions.clone(),
        sums: Sums::new(of),
        slowest: group(&of.slowest),
        typical: group(&of.typical),
        overlapping_loss: of.overlapping_loss,
        worst: of.worst.iter().map(|request| delay(request, depth)).collect(),
        cannot_show,
        missing_symbols: missing.files(),
    }
}
