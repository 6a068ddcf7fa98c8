mod data;
mod table;

use anyhow::Result;

use super::filter::FilterArguments;
use super::{FINE, Input};
use crate::report::latency::{Extent, Grouping, Latencies};
use crate::report::need_cgroups;
use crate::saved::decoders::Coverage;
use crate::saved::once::{self, Played};

const EXAMPLES: &str = "\
Examples:
  perfweave latency                        the threads that waited longest, and why
  perfweave latency --by cgroup
  perfweave latency --comm nginx --wide --histogram
  perfweave latency --csv >waits.csv";

/// Show how long threads waited for a CPU, and the main cause
///
/// Reads recordings made by `perfweave record` or `perf sched record`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What each row stands for
    #[arg(long, value_enum, default_value = "thread", value_name = "WHAT")]
    by: Grouping,
    /// How many rows the table shows, or 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 15)]
    top: usize,
    /// Show run and blocked time, counts, the median and when the longest wait was
    #[arg(short, long)]
    wide: bool,
    /// Show how the waits are distributed
    #[arg(long)]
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

/// What the rows were made from.
struct Subject {
    coverage: Coverage,
    lost: u64,
    extent: Extent,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let new_observer = || Latencies::new(self.by, self.filter.filter());
        let Played { observer, coverage, lost } = once::play(&self.input.input, new_observer)?;
        self.filter.filter().suits(coverage)?;
        if self.by == Grouping::Cgroup {
            need_cgroups(coverage)?;
        }
        let subject = Subject { coverage, lost, extent: observer.extent.clone() };
        let rows = observer.into_rows();
        if self.json {
            data::print_json(&subject, self.by, &rows)?;
        } else if self.csv {
            data::print_csv(self.by, &rows)?;
        } else {
            table::print(&self, &subject, &rows)?;
        }
        Ok(FINE)
    }
}
