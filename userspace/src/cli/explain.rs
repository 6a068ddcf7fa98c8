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
  perfweave explain -t 1234 --worst 1 --depth 40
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
    /// Show up to N frames of each stack, the application's first [default: its innermost six functions]
    #[arg(long, value_name = "N", value_parser = values::positive::<usize>, alias = "max-stack")]
    depth: Option<usize>,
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
        let (file, mut symbols) = self.symbols.open(&self.input)?;
        let replay = Replay::new(&file).with_switches()?;
        let query = Query {
            filter: self.filter.filter(),
            worst: self.worst,
            per_thread: None,
            includes_blocks: self.blocked,
        };
        let delays = Delays::new(&replay, &query, &mut symbols)?;
        if self.json {
            print_json(&json::streamed(delays, replay.coverage, self.depth))?;
        } else {
            print(delays, replay.coverage, self.blocked, self.depth)?;
        }
        Ok(FINE)
    }
}

fn print(
    mut delays: Delays,
    coverage: Coverage,
    includes_blocks: bool,
    depth: Option<usize>,
) -> Result<()> {
    let (mut out, columns) = (BufWriter::new(io::stdout().lock()), terminal::columns());
    let mut listed = delays.by_ref().peekable();
    if listed.peek().is_none() {
        writeln!(out, "No delay matches.")?;
    }
    for (index, delay) in listed.enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        for (index, line) in
            text::lines(&delay?, coverage, text::Style { depth, columns }).iter().enumerate()
        {
            let line = style(terminal::fitted(line, columns));
            writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
        }
    }
    let mut spots = coverage.blind_spots();
    if includes_blocks && !coverage.has_block_stacks {
        spots.push("where threads blocked (use perfweave record --off-cpu)");
    }
    let notes = delays.missing().notes();
    if !spots.is_empty() || !notes.is_empty() {
        writeln!(out)?;
    }
    for spot in spots {
        writeln!(out, "{}", style(format!("Not shown: {spot}")).dim())?;
    }
    for note in notes {
        writeln!(out, "{}", style(terminal::wrapped(&note)).dim())?;
    }
    Ok(out.flush()?)
}
