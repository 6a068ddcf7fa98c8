//! `perfweave explain`: splits the worst delays among their causes.

use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Result, ensure};

use super::common::{FINE, Input, SymbolArguments, after_omissions, print_json, print_text};
use super::filter::{FilterArguments, warn_if_unmatched};
use super::values;
use crate::analysis::explain::{Blocks, Explanation, Query};
use crate::programs::symbols::Symbols;
use crate::recording::read::SavedFile;
use crate::timeline::replay::Replay;
use crate::views::{json, text};

const EXAMPLES: &str = "\
Examples:
  perfweave explain                          the worst delays in the recording
  perfweave explain -t 1234 --worst 1 --depth 40
  perfweave explain --comm worker --blocked  who it was waiting for, and what held them up
  perfweave explain -t 1234 --span 812.2,812.5
                                             all that it did then, following its wakers";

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
    /// Count the stall before each delay too, name its resource and follow who ended it
    #[arg(long)]
    blocked: bool,
    /// With --blocked, rank the blocks of threads that only waited for work like stalls
    #[arg(long, requires = "blocked")]
    idle: bool,
    /// Account for all of one thread's time in this span, running included; needs -t
    #[arg(long, value_name = "START,STOP", value_parser = values::time_span)]
    #[arg(conflicts_with_all = ["time", "cpu", "idle"])]
    span: Option<Range<u64>>,
    #[command(flatten)]
    shown: DelayArguments,
}

// The options that `explain` and `requests` share: which delays or requests to show, and how.
#[derive(clap::Args)]
pub struct DelayArguments {
    /// Show up to N frames of each stack, the application's first [default: its innermost six functions]
    #[arg(long, value_name = "N", value_parser = values::positive::<usize>, alias = "max-stack")]
    pub depth: Option<usize>,
    /// Print every part as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub symbols: SymbolArguments,
    #[command(flatten)]
    pub filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let mut filter = self.shown.filter.filter();
        let blocks = match self.span {
            Some(span) => {
                ensure!(filter.tids.len() == 1, "--span is of one thread; name it with -t TID");
                filter.window = span;
                Blocks::WholeSpan
            }
            None if self.idle => Blocks::StallsAndIdle,
            None if self.blocked => Blocks::Stalls,
            None => Blocks::None,
        };
        let (file, mut symbols) = self.shown.symbols.open(self.input.path())?;
        let query = Query { filter, worst: self.worst, per_thread: None, blocks };
        after_omissions(&file.index.omissions, self.shown.json, || {
            report(&file, &query, &mut symbols, &self.shown)
        })
    }
}

fn report(
    file: &SavedFile,
    query: &Query,
    symbols: &mut Symbols,
    shown: &DelayArguments,
) -> Result<u8> {
    let replay = Replay::new(file).with_switches()?;
    let explanation = Explanation::read(&replay, query, symbols)?;
    let is_unmatched = explanation.delays.is_empty() && warn_if_unmatched(file, &query.filter)?;
    if shown.json {
        print_json(&json::explain::Report {
            incomplete: &file.index.omissions,
            delays: json::explain::Delays { all: &explanation.delays, depth: shown.depth },
            cannot_show: replay.coverage.blind_spots_for(query.blocks != Blocks::None),
            missing_symbols: symbols.missing().files(),
            idle_ns: explanation.idle_ns,
        })?;
    } else if is_unmatched {
        writeln!(io::stdout(), "{}", text::explain::NO_DELAY)?;
    } else {
        print_text(|out| {
            text::explain::print(out, &explanation, query, &replay, shown.depth, symbols.missing())
        })?;
    }
    Ok(FINE)
}
