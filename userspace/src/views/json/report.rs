//! The output of `report --json`.

use serde::Serialize;

use super::{explain, finding};
use crate::analysis::report::{self, Ranked};
use crate::programs::symbols::{Missing, MissingFile};
use crate::recording::read::{BlindSpot, Omissions};
use crate::text::for_json;
use crate::timeline::replay::Replay;
use crate::views::text::next_command::{self, Source};
use crate::views::text::report::{blind_spots, heading};

#[derive(Serialize)]
pub struct Report<'a> {
    incomplete: &'a Omissions,
    heading: String,
    duration_ns: u64,
    findings: Vec<Finding>,
    cannot_show: Vec<BlindSpot>,
    missing_symbols: Vec<MissingFile>,
}

#[derive(Serialize)]
struct Finding {
    #[serde(flatten)]
    finding: finding::Finding,
    /// How many requests or threads lost the time.
    victims: u64,
    example: explain::Delay,
    next: Vec<String>,
}

fn findings(of: &report::Report, source: Source) -> Vec<Finding> {
    let convert = |Ranked { finding, example }: &Ranked| Finding {
        finding: finding.into(),
        victims: finding.victims().map(|victims| victims.count).sum(),
        example: explain::delay(example, None),
        next: next_command::for_example(example, source)
            .iter()
            .map(|word| for_json(word))
            .collect(),
    };
    of.findings.iter().map(convert).collect()
}

pub fn report<'a>(
    of: &report::Report,
    replay: &Replay<'a>,
    source: Source,
    missing: &Missing,
) -> Report<'a> {
    Report {
        incomplete: &replay.file.index.omissions,
        heading: heading(of),
        duration_ns: of.extent.duration_ns(),
        findings: findings(of, source),
        cannot_show: blind_spots(replay.coverage),
        missing_symbols: missing.files(),
    }
}
