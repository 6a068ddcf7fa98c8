//! Prepares the heading and the findings that open the page. They are those of `report`, in the same words.

use std::path::Path;

use serde::Serialize;

use super::examples;
use crate::analysis::findings::Kind;
use crate::analysis::report::{Ranked, Report};
use crate::recording::read::Coverage;
use crate::views::text::next_command::{self, Source};
use crate::views::text::{findings, report as text};

const FINDINGS_SHOWN: usize = 10;
const NO_SWITCHES: &str =
    "This recording has no scheduler events, so it shows what ran and not who waited.";
const NO_MATCH: &str = "The filter matches nothing in this recording.";

#[derive(Serialize)]
pub struct OpeningData {
    heading: String,
    findings: Vec<FindingData>,
    /// The sentence that follows the findings.
    verdict: String,
}

#[derive(Serialize)]
struct FindingData {
    kind: Kind,
    sentence: String,
    lost_ns: u64,
    /// The id of the finding's example.
    example: String,
    command: String,
}

pub fn shown(report: &Report) -> &[Ranked] {
    &report.findings[..report.findings.len().min(FINDINGS_SHOWN)]
}

/// `input` is the name by which the commands read the recording.
pub fn describe(report: &Report, coverage: Coverage, input: &Path) -> OpeningData {
    let finding = |Ranked { finding, example }: &Ranked| {
        let arguments = next_command::for_example(example, Source { input, buildid_dir: None });
        FindingData {
            kind: finding.kind,
            sentence: findings::summary(finding) + ".",
            lost_ns: finding.lost_ns(),
            example: examples::id(example),
            command: format!("perfweave{}", next_command::words(&arguments)),
        }
    };
    let findings = Vec::from_iter(shown(report).iter().map(finding));
    let (heading, verdict) = match (coverage.has_switches, report.has_match) {
        (false, _) => ("A profile".to_owned(), NO_SWITCHES.to_owned()),
        (true, false) => (text::heading(report), NO_MATCH.to_owned()),
        (true, true) => (text::heading(report), text::verdict(report, findings.len(), coverage)),
    };
    OpeningData { heading, findings, verdict }
}
