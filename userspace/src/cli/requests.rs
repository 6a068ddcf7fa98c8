use std::io::{self, BufWriter, Write};

use anyhow::Result;
use console::style;

use super::common::{FINE, Input, print_json};
use super::explain::{DelayArguments, print_delay, print_notes};
use super::terminal;
use crate::report::requests::{RequestReport, json, text};
use crate::saved::replay::Replay;

const EXAMPLES: &str = "\
Examples:
  perfweave record --request postgres --request-label arg0:str --duration 10s
  perfweave requests                         the slowest queries, and why they were slow
  perfweave requests --worst 20 --time 812,815";

/// Say how long requests took, and why the slow ones were slow
///
/// It reads a recording that was made with --request. Each of the worst is split into running, waiting
/// and blocked time, following wakers, and its parts add up to it exactly.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// How many requests to explain
    #[arg(long, value_name = "N", default_value_t = 5)]
    worst: usize,
    #[command(flatten)]
    shown: DelayArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let (file, mut symbols) = self.shown.symbols.open(&self.input.input)?;
        let replay = Replay::new(&file);
        let report =
            RequestReport::new(&replay, &self.shown.filter.filter(), self.worst, &mut symbols)?;
        let mut spots = replay.coverage.blind_spots_for(true);
        if self.shown.json {
            return print_json(&json::report(&report, self.shown.depth, spots, symbols.missing()))
                .map(|()| FINE);
        }
        let mut out = BufWriter::new(io::stdout().lock());
        for (index, line) in text::summary(&report).iter().enumerate() {
            let line = style(terminal::columns().map_or(line.clone(), |_| terminal::wrapped(line)));
            writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
        }
        for request in &report.worst {
            writeln!(out)?;
            print_delay(&mut out, request, replay.coverage, self.shown.depth)?;
        }
        if !replay.coverage.has_block_stacks {
            spots
                .push("where threads blocked (use perfweave record --off-cpu --call-graph unwind)");
        }
        print_notes(&mut out, &spots, &symbols.missing().notes())?;
        out.flush()?;
        Ok(FINE)
    }
}
