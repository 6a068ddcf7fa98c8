//! `perfweave blame`: shows who held up whom.

use anyhow::Result;

use super::common::{FINE, Input, print_json, print_text};
use super::filter::{FilterArguments, warn_if_unmatched};
use super::values;
use crate::analysis::blame::{BlameReport, Counted};
use crate::analysis::groups::Grouping;
use crate::recording::read::{Opened, SavedFile};
use crate::views::json::blame as json;
use crate::views::text;

const EXAMPLES: &str = "\
Examples:
  perfweave blame --by cgroup                 which pod or service delays which
  perfweave blame --by cgroup -G shop/api-*   is it the quota or a neighbour?
  perfweave blame --blocked                   who waits for whom, and where the chains end";

/// Show who held up whom: a neighbour, a victim's own threads or its quota
///
/// The sums are those of `latency`. The filters choose the victims, and a culprit can be anyone.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What victims and culprits stand for
    #[arg(long, default_value = "thread", value_name = "WHAT")]
    #[arg(value_parser = values::grouping(&["thread", "comm", "process", "cgroup"]))]
    by: Grouping,
    /// Count stalls too, and point out the threads and resources where most chains of them end
    #[arg(long)]
    blocked: bool,
    /// With --blocked, count all blocked time, also that of threads which slept or waited for work
    #[arg(long, requires = "blocked")]
    idle: bool,
    /// How many victims the table shows, or 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print every edge as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let counted = match (self.blocked, self.idle) {
            (false, _) => Counted::Waits,
            (_, false) => Counted::WaitsAndStalls,
            _ => Counted::WaitsAndBlocks,
        };
        let (file, filter) = (Opened::new(self.input.path())?, self.filter.filter());
        let report = BlameReport::read(&file, self.by, &filter, counted)?;
        if self.json {
            print_json(&json::Report::new(&report))?;
        } else {
            print_text(|out| text::blame::print(out, &report, self.top, &filter, &file.path))?;
        }
        if report.victims.is_empty() {
            warn_if_unmatched(&SavedFile::without_binaries(&file)?, &filter)?;
        }
        Ok(FINE)
    }
}
