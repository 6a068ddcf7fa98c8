//! `perfweave check`: says what is wrong with a perf.data.

use anyhow::Result;

use super::common::{FINDINGS, FINE, Input, print_json, print_text};
use crate::recording::check::check;
use crate::recording::read::SavedFile;
use crate::views::text;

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
            print_text(|out| text::check::print(out, self.input.path(), &report))?;
        }
        Ok(if report.findings.is_empty() { FINE } else { FINDINGS })
    }
}
