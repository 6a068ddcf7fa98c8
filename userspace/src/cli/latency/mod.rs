mod json_csv;
mod table;

use anyhow::Result;

use super::common::{FINE, Input, print_json};
use super::filter::FilterArguments;
use crate::report::latency::{Grouping, LatencyReport, SortKey};

const EXAMPLES: &str = "\
Examples:
  perfweave latency                        the threads that waited longest, and why
  perfweave latency --by cgroup
  perfweave latency --comm nginx --wide --histogram
  perfweave latency --csv >waits.csv";

/// Show how long threads waited for a CPU, and the main cause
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
    /// What the rows are ordered by
    #[arg(
        short,
        long,
        value_enum,
        value_name = "KEYS",
        value_delimiter = ',',
        default_value = "wait"
    )]
    sort: Vec<SortKey>,
    /// In perf, a row for each thread.
    #[arg(long, hide = true, conflicts_with = "by")]
    pids: bool,
    #[command(flatten)]
    table: table::Options,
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
        let mut report = LatencyReport::read(&self.input.input, self.by, &self.filter.filter())?;
        report.sort(&self.sort);
        if self.json {
            print_json(&json_csv::Report::new(&report))?;
        } else if self.csv {
            json_csv::print_csv(&report)?;
        } else {
            table::print(&report, &self.table, &self.input.input)?;
        }
        Ok(FINE)
    }
}
