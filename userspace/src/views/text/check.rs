//! Prints what `check` found.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::Path;

use indicatif::HumanCount;

use super::next_command::can_be_read_again;
use super::omissions;
use crate::recording::check::Report;
use crate::text::{Printable, count, path_word, sudo, terminal};

const PROCESSES_SHOWN: usize = 5;

pub fn print(out: &mut impl Write, input: &Path, report: &Report) -> io::Result<()> {
    omissions::print(out, &report.incomplete)?;
    let verdict = match report.findings.len() {
        0 => "nothing wrong".to_owned(),
        findings => count(findings as u64, "finding"),
    };
    writeln!(
        out,
        "{}, {} lost, {verdict}",
        count(report.samples, "sample"),
        HumanCount(report.lost)
    )?;
    for finding in &report.findings {
        let verdict = if finding.repairable { "repairable:" } else { "not repairable:" };
        let (start, width) = (format!("  {verdict:15} "), Some(terminal::width()));
        writeln!(out, "{}", terminal::hanging(&start, &finding.message, 0, width).join("\n"))?;
        for process in finding.processes.iter().take(PROCESSES_SHOWN) {
            let name = Printable(process.comm.as_deref().unwrap_or("?").as_bytes());
            writeln!(
                out,
                "{:20}{name}/{}, {}: {}",
                "",
                process.pid as i32,
                count(process.samples, "sample"),
                process.cause
            )?;
        }
        if let Some(others @ 1..) = finding.processes.len().checked_sub(PROCESSES_SHOWN) {
            writeln!(out, "{:20}and {}", "", count(others as u64, "more process"))?;
        }
    }
    if !report.skipped.is_empty() {
        writeln!(
            out,
            "Skipped, as newer than perf 6.1 or private to the recorder: {}",
            listed(&report.skipped)
        )?;
    }
    if report.findings.iter().any(|finding| finding.repairable) && can_be_read_again(input) {
        let numbered = (2..).map(|number| format!("repaired-{number}.data"));
        let mut names = ["repaired.data".to_owned()].into_iter().chain(numbered);
        let output = names.find(|name| !Path::new(name).exists()).unwrap_or_default();
        writeln!(out, "Next: {}perfweave repair -i {} -o {output}", sudo(), path_word(input))?;
    }
    Ok(())
}

/// Lists names with their counts, as in `record type 84 (3 times), header feature 32`.
pub fn listed(counts: &BTreeMap<String, u64>) -> String {
    let item = |(name, &times): (&String, &u64)| {
        if times == 1 { name.clone() } else { format!("{name} ({times} times)") }
    };
    counts.iter().map(item).collect::<Vec<_>>().join(", ")
}
