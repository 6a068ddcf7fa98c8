//! The arguments of `perfweave top`, which shows who waits now.

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::common::{FINE, block_on};
use super::filter::{ThreadArguments, with_descendants};
use super::values;
use crate::analysis::Filter;
use crate::analysis::groups::Grouping;
use crate::events::cpus::CpuSet;
use crate::live::top;
use crate::live::top::{Options, Output};

const EXAMPLES: &str = "\
Examples:
  perfweave top                          who waits for a CPU now, and behind whom
  perfweave top --by cgroup --blocked
  perfweave top --count 5 >waits.txt     five tables, as plain text
  perfweave top --json --interval 10s    a `latency --json` object a line

Keys: g groups, s sorts, / filters, p pauses, the arrows choose a row, Enter opens its worst delay, q quits.";

const INTERVALS: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(10)..=Duration::from_secs(3600);

/// Show who waits now, why, and behind whom
///
/// Without a terminal it prints a table for each interval. It takes no samples and writes no file.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("pid", with_descendants))]
pub struct Arguments {
    /// What each row stands for
    #[arg(long, value_enum, default_value = "thread", value_name = "WHAT")]
    by: Grouping,
    /// How much time each table or line covers
    #[arg(short = 'd', long, value_name = "TIME", default_value = "1s", value_parser = values::duration)]
    interval: Duration,
    /// Stop after this many intervals
    #[arg(long, value_name = "N", value_parser = values::positive::<u64>)]
    count: Option<u64>,
    /// Count stalls on locks, disks and other tasks too; this follows sockets
    #[arg(long)]
    blocked: bool,
    /// Tell interrupts from the tasks that they interrupt
    #[arg(long)]
    irq: bool,
    /// How many rows a plain table has, or 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 15)]
    top: usize,
    /// Print every row of each interval, as one line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    threads: ThreadArguments,
    /// Only runs and waits on these CPUs, as in 0-3,8
    #[arg(short = 'C', long, value_name = "CPUS", help_heading = "Filters")]
    cpu: Option<CpuSet>,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        ensure!(INTERVALS.contains(&self.interval), "give --interval a time from 10ms to 1h");
        ensure!(
            !self.blocked || self.by != Grouping::Cpu,
            "blocked time is on no CPU; give --blocked another --by"
        );
        let possible = CpuSet::possible()?;
        if let Some(cpu) =
            self.cpu.iter().flat_map(|cpus| &cpus.0).find(|cpu| !possible.0.contains(cpu))
        {
            bail!("there is no CPU {cpu}; this machine has {possible}");
        }
        let can_draw = io::stdout().is_terminal()
            && io::stdin().is_terminal()
            && std::env::var_os("TERM").is_none_or(|name| name != "dumb");
        let options = Options {
            grouping: self.by,
            filter: Filter { cpus: self.cpu, ..self.threads.live_filter()? },
            interval: self.interval,
            count: self.count,
            rows: self.top,
            counts_stalls: self.blocked,
            has_sockets: false,
            times_interrupts: self.irq,
            output: match (self.json, can_draw) {
                (true, _) => Output::Json,
                (_, true) => Output::Screen,
                _ => Output::Text,
            },
        };
        block_on(async { top::run(options).await.map(|()| FINE) })
    }
}
