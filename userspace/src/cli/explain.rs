use std::io::{self, BufWriter, Write};
use std::ops::Range;

use anyhow::{Result, ensure};
use console::style;

use super::common::{FINE, Input, SymbolArguments, after_omissions, print_json};
use super::filter::{FilterArguments, warn_if_unmatched};
use super::values;
use crate::analysis::explain::{Blocks, Delays, ExplainedDelay, Query};
use crate::code::symbols::Symbols;
use crate::recording::read::{BlindSpot, Coverage, SavedFile};
use crate::text::{duration, terminal};
use crate::timeline::replay::Replay;
use crate::views::json::explain as json;
use crate::views::text::rows::IDLE_RULE;
use crate::views::text::{explain as text, not_shown};

const EXAMPLES: &str = "\
Examples:
  perfweave explain                          the worst delays in the recording
  perfweave explain -t 1234 --worst 1 --depth 40
  perfweave explain --comm worker --blocked  who it was waiting for, and what held them up
  perfweave explain -t 1234 --span 812.2,812.5
                                             all that it did then, following its wakers";

const NO_DELAY: &str = "No delay matches.";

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

// Which delays or requests to show, and how.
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
    let mut delays = Delays::new(&replay, query, symbols)?;
    // An error in the middle of the JSON would be worse than none of it.
    let is_unmatched = delays.read_first_page()? == 0 && warn_if_unmatched(file, &query.filter)?;
    if shown.json {
        print_json(&json::streamed(delays, &file.index.omissions, shown.depth))?;
        return Ok(FINE);
    }
    if is_unmatched {
        writeln!(io::stdout(), "{NO_DELAY}")?;
    } else {
        print(delays, &replay, query, shown.depth)?;
    }
    Ok(FINE)
}

fn print(mut delays: Delays, replay: &Replay, query: &Query, depth: Option<usize>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    let mut listed = delays.by_ref().peekable();
    if listed.peek().is_none() {
        writeln!(out, "{NO_DELAY}")?;
    }
    for (index, delay) in listed.enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        print_delay(&mut out, &delay?, replay.coverage, depth)?;
    }
    let mut spots = delays.blind_spots();
    spots.extend(replay.coverage.blind_spots_of_stacks(query.blocks != Blocks::None));
    let mut notes = delays.missing().notes();
    if let Some(idle_ns @ 1..) = delays.idle_ns {
        let place =
            if query.filter.has_thread_filter() { "Ranked after the stalls" } else { "Left out" };
        let amount = duration(idle_ns);
        notes.push(format!("{place}: {amount} in which threads were idle or asleep (--idle ranks idle blocks like stalls). {IDLE_RULE}"));
    }
    print_notes(&mut out, &notes, &spots, replay.coverage)?;
    Ok(out.flush()?)
}

pub fn print_delay(
    out: &mut impl Write,
    delay: &ExplainedDelay,
    coverage: Coverage,
    depth: Option<usize>,
) -> io::Result<()> {
    let columns = terminal::columns();
    for (index, line) in
        text::lines(delay, coverage, text::Style { depth, columns }).iter().enumerate()
    {
        let line = style(terminal::fitted(line, columns));
        writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
    }
    Ok(())
}

/// `spots` are what the file cannot show.
pub fn print_notes(
    out: &mut impl Write,
    notes: &[String],
    spots: &[BlindSpot],
    coverage: Coverage,
) -> io::Result<()> {
    if !spots.is_empty() || !notes.is_empty() {
        writeln!(out)?;
    }
    for note in notes {
        writeln!(out, "{}", style(terminal::wrapped(note)).dim())?;
    }
    not_shown::print(out, spots, coverage)
}
