use std::io::{self, Write};
use std::path::Path;

use anyhow::Result;
use indicatif::HumanCount;

use super::common::{FINDINGS, FINE, Input, print_json, print_omissions};
use crate::recording::check::{Report, check};
use crate::recording::read::SavedFile;
use crate::text::{Printable, count, path_word, sudo};
use crate::views::text::next_command::can_be_read_again;

const PROCESSES_SHOWN: usize = 5;

/// Say what is wrong with a perf.data, and whether repair can mend it
///
/// Reads any perf.data: perf's, perfweave's or simpleperf's; a file, a folder or a pipe. Exits with
/// 0 if nothing is wrong, 1 if something is, and 2 if the file cannot be read at all.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  perfweave check\n  perfweave check -i old.data --json\n  perf record -o - -- make | perfweave check -i -"
)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let report = check(&SavedFile::open(self.input.path())?)?;
        if self.json {
            print_json(&report)?;
        } else {
            self.print_text(&report)?;
        }
        Ok(if report.findings.is_empty() { FINE } else { FINDINGS })
    }

    fn print_text(&self, report: &Report) -> io::Result<()> {
        let mut out = io::stdout().lock();
        print_omissions(&mut out, &report.incomplete)?;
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
            writeln!(
                out,
                "  {:15} {}",
                if finding.repairable { "repairable:" } else { "not repairable:" },
                finding.message
            )?;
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
                super::common::listed(&report.skipped)
            )?;
        }
        if report.findings.iter().any(|finding| finding.repairable)
            && can_be_read_again(self.input.path())
        {
            let numbered = (2..).map(|number| format!("repaired-{number}.data"));
            let mut names = ["repaired.data".to_owned()].into_iter().chain(numbered);
            let output = names.find(|name| !Path::new(name).exists()).unwrap_or_default();
            writeln!(
                out,
                "Next: {}perfweave repair -i {} -o {output}",
                sudo(),
                path_word(self.input.path())
            )?;
        }
        Ok(())
    }
}
