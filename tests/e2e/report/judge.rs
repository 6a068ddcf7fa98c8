//! What every report must satisfy, and what its first finding must say.

use std::process::Command;

use serde_json::Value;

use crate::support::{Run, assert_contains, elements, number};

const SCREEN_COLUMNS: usize = 100;
const SCREEN_ROWS: usize = 24;

/// The first finding that a planted problem must give.
pub struct Planted<'a> {
    pub kind: &'a str,
    /// The summary has each of these.
    pub cause: &'a [&'a str],
    /// The output of the finding's next command has this.
    pub victim: &'a str,
}

impl Planted<'_> {
    /// `arguments` are a file and any filters. Returns the finding.
    #[track_caller]
    pub fn assert_first(&self, run: &Run, arguments: &str) -> Value {
        let findings = checked_findings(run, arguments);
        let first = findings.first().expect("there is no finding");
        assert_eq!(first["kind"], self.kind, "{}", first["summary"]);
        self.cause.iter().for_each(|words| assert_contains(summary(first), words));
        assert_contains(&output_of_next(run, first), self.victim);
        first.clone()
    }
}

/// The findings of a report that keeps the contract of its JSON, and whose text fits one screen.
#[track_caller]
pub fn checked_findings(run: &Run, arguments: &str) -> Vec<Value> {
    let command = format!("report {arguments}");
    let text = run.perfweave(&command);
    println!("$ perfweave {command}\n{text}");
    assert!(text.lines().count() <= SCREEN_ROWS, "the report is too long");
    for line in text.lines() {
        assert!(line.chars().count() <= SCREEN_COLUMNS, "this line is too wide: {line}");
    }

    let report = run.json(&command);
    assert!(report["incomplete"].is_array(), "{report}");
    let findings = report["findings"].as_array().unwrap();
    for finding in findings {
        let summary = summary(finding);
        assert!(!summary.is_empty() && !summary.contains('\n'), "{summary}");
        assert!(finding["kind"].is_string() && number(&finding["lost_ns"]) > 0.0, "{finding}");
        assert!(number(&finding["example"]["duration_ns"]) > 0.0, "{finding}");
        output_of_next(run, finding);
    }
    let costs_ns = Vec::from_iter(findings.iter().map(|finding| number(&finding["lost_ns"])));
    assert!(costs_ns.is_sorted_by(|earlier, later| earlier >= later), "{costs_ns:?}");
    if let Some(first) = findings.first() {
        let without_spaces = |text: &str| text.replace(char::is_whitespace, "");
        assert_contains(&without_spaces(&text), &without_spaces(summary(first)));
    }
    findings.clone()
}

pub fn summary(finding: &Value) -> &str {
    finding["summary"].as_str().unwrap()
}

#[track_caller]
fn output_of_next(run: &Run, finding: &Value) -> String {
    let arguments = elements(&finding["next"]).iter().map(|word| word.as_str().unwrap());
    let output = Command::new(run.program())
        .args(arguments)
        .current_dir(run.folder())
        .env("HOME", run.folder())
        .env_remove("DEBUGINFOD_URLS")
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{}: {complaint}", finding["next"]);
    String::from_utf8_lossy(&output.stdout).into_owned()
}
