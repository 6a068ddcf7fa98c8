//! `perfweave latency`: shows how long threads waited for a CPU or were blocked.

use std::io::{self, Write};

use anyhow::{Result, ensure};

use super::common::{FINE, Input, print_json, print_text, say_omissions};
use super::filter::{FilterArguments, warn_if_unmatched};
use crate::analysis::groups::Grouping;
use crate::analysis::latency::{LatencyReport, SortKey};
use crate::recording::read::{Opened, SavedFile};
use crate::views::json::latency;
use crate::views::{csv, text};

const EXAMPLES: &str = "\
Examples:
  perfweave latency                        the threads that waited longest, and why
  perfweave latency --by cgroup
  perfweave latency --blocked --by comm    what each pool of threads is stalled on
  perfweave latency --comm nginx --wide --histogram
  perfweave latency --csv >waits.csv";

/// Show how long threads waited for a CPU, or were blocked, and the main cause
///
/// Reads recordings made by `perfweave record`, `perf sched record` or `perf record --switch-events`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What each row stands for
    #[arg(long, value_enum, default_value = "thread", value_name = "WHAT")]
    by: Grouping,
    /// Sum blocked time by kind, and list the costliest resources with their holders
    #[arg(long)]
    blocked: bool,
    /// What the rows are ordered by; with --blocked, by stall unless this is given
    #[arg(
        short,
        long,
        value_enum,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "wait",
        default_value_if("blocked", "true", "stall")
    )]
    sort: Vec<SortKey>,
    /// In perf, a row for each thread.
    #[arg(long, hide = true, conflicts_with = "by")]
    pids: bool,
    /// How many rows the table shows, or 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 15)]
    top: usize,
    /// Show run and blocked time, counts, the median and when the longest wait was
    #[arg(short, long)]
    wide: bool,
    /// Show how the waits are distributed
    #[arg(short = 'H', long)]
    histogram: bool,
    /// Print every row as JSON
    #[arg(long)]
    json: bool,
    /// Print every row as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        ensure!(
            !self.blocked || self.by != Grouping::Cpu,
            "blocked time is on no CPU; give --blocked another --by"
        );
        let filter = self.filter.filter();
        let file = Opened::new(self.input.path())?;
        let mut report = LatencyReport::read(&file, self.by, &filter, self.blocked)?;
        report.sort(&self.sort);
        if self.json {
            print_json(&latency::Report::new(&report))?;
        } else if self.csv {
            say_omissions(&report.omissions);
            io::stdout().write_all(&csv::table(&report)?)?;
        } else {
            let layout = text::latency::Layout {
                top: self.top,
                is_wide: self.wide,
                has_histogram: self.histogram,
            };
            print_text(|out| text::latency::print(out, &report, &layout, &filter, &file.path))?;
        }
        // Blocked time passes any filter on CPUs, so there may be rows even when the filter matches no run and no wait.
        if report.rows.iter().all(|row| row.run_ns == 0 && row.wait_ns == 0) {
            warn_if_unmatched(&SavedFile::without_binaries(&file)?, &filter)?;
        }
        Ok(FINE)
    }
}
