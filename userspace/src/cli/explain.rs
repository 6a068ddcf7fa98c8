use std::io::{self, BufWriter, Write};

use anyhow::Result;
use console::style;

use super::common::{FINE, Input, SymbolArguments, print_json};
use super::filter::FilterArguments;
use super::{terminal, values};
use crate::report::explain::{Delays, Query, json, text};
use crate::saved::Coverage;
use crate::saved::replay::Replay;

const EXAMPLES: &str = "\
Examples:
  perfweave explain                          the worst delays in the recording
  perfweave explain -t 1234 --worst 1
  perfweave explain --comm worker --blocked  who it was waiting for, and what held them up";

/// Split the worst delays among their causes
///
/// A delay runs from a thread's wake-up or preemption until it is on a CPU. Its parts add up to it
/// exactly.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// How many delays to explain
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = values::positive::<usize>)]
    worst: usize,
    /// Count the block before each delay too, and follow who ended it; timed sleeps do not count
    #[arg(long)]
    blocked: bool,
    /// Print every part as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    symbols: SymbolArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let file = self.input.open()?;
        let replay = Replay::new(&file).with_switches()?;
        let mut symbols = self.symbols.of(&file);
        let query = Query {
            filter: self.filter.filter(),
            worst: self.worst,
            per_thread: None,
            includes_blocks: self.blocked,
        };
        let delays = Delays::new(&replay, &query, &mut symbols)?;
        if self.json {
            print_json(&json::streamed(delays, replay.coverage))?;
        } else {
            print(delays, replay.coverage, self.blocked)?;
        }
        Ok(FINE)
    }
}

fn print(delays: Delays, coverage: Coverage, includes_blocks: bool) -> Result<()> {
    let (mut out, columns) = (BufWriter::new(io::stdout().lock()), terminal::columns());
    let mut delays = delays.peekable();
    if delays.peek().is_none() {
        writeln!(out, "No delay matches.")?;
    }
    for (index, delay) in delays.enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        for (index, line) in text::lines(&delay?, coverage).iter().enumerate() {
            let line = style(terminal::fitted(line, columns));
            writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
        }
    }
    let mut spots = coverage.blind_spots();
    if includes_blocks && !coverage.has_block_stacks {
        spots.push("where threads blocked (use perfweave record --off-cpu)");
    }
    if !spots.is_empty() {
        writeln!(out)?;
    }
    for spot in spots {
        writeln!(out, "{}", style(format!("Not shown: {spot}")).dim())?;
    }
    Ok(out.flush()?)
}
