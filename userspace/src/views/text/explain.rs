//! The text of `explain`: its delays, and the notes that end the report.

use std::io::{self, Write};

use console::style;

use super::{delay, findings, not_shown};
use crate::analysis::explain::{Blocks, ExplainedDelay, Explanation, Query};
use crate::programs::symbols::Missing;
use crate::recording::read::Coverage;
use crate::text::{duration, terminal};
use crate::timeline::replay::Replay;

pub const NO_DELAY: &str = "No delay matches.";

/// Prints the report. `depth` is how many frames of each stack to show, and `missing` lists the files that lacked
/// symbols.
pub fn print(
    out: &mut impl Write,
    explanation: &Explanation,
    query: &Query,
    replay: &Replay,
    depth: Option<usize>,
    missing: &Missing,
) -> io::Result<()> {
    if explanation.delays.is_empty() {
        writeln!(out, "{NO_DELAY}")?;
    }
    for (index, delay) in explanation.delays.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        print_delay(out, delay, replay.coverage, depth)?;
    }
    let mut notes = missing.notes();
    if let Some(idle_ns @ 1..) = explanation.idle_ns {
        let coverage = replay.coverage;
        let is_listed = query.filter.has_thread_filter() || !coverage.has_sockets;
        notes.push(format!(
            "{}: {} in which threads were {} (--idle ranks such blocks like stalls). {}",
            if is_listed { "Ranked after the stalls" } else { "Left out" },
            duration(idle_ns),
            findings::not_stalled(coverage),
            findings::idle_rule(coverage)
        ));
    }
    print_notes(out, &notes, replay.coverage, query.blocks != Blocks::None)
}

pub fn print_delay(
    out: &mut impl Write,
    explained: &ExplainedDelay,
    coverage: Coverage,
    depth: Option<usize>,
) -> io::Result<()> {
    let columns = terminal::columns();
    for (index, line) in
        delay::lines(explained, coverage, delay::Style { depth, columns }).iter().enumerate()
    {
        let line = style(terminal::fitted(line, columns));
        writeln!(out, "{}", if index == 0 { line.bold() } else { line })?;
    }
    Ok(())
}

/// Ends a report that has stacks with its notes, and with what the recording cannot show.
pub fn print_notes(
    out: &mut impl Write,
    notes: &[String],
    coverage: Coverage,
    includes_blocks: bool,
) -> io::Result<()> {
    let mut spots = coverage.blind_spots_for(includes_blocks);
    spots.extend(coverage.blind_spots_of_stacks(includes_blocks));
    if !spots.is_empty() || !notes.is_empty() {
        writeln!(out)?;
    }
    for note in notes {
        writeln!(out, "{}", style(terminal::wrapped(note)).dim())?;
    }
    not_shown::print(out, &spots, coverage)
}
