//! The text of `explain`: its delays, and the notes that end the report.

use std::io::{self, Write};

use console::style;

use super::delay_tree::{self, Style, Trees};
use super::{caveats, not_shown};
use crate::analysis::explain::{Blocks, ExplainedDelay, Explanation, Query, Subject};
use crate::programs::symbols::Missing;
use crate::recording::read::{BlindSpot, Coverage};
use crate::text::terminal;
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
    let trees = lay_out(&explanation.delays, replay.coverage, depth);
    print_trees(out, &trees)?;
    let mut notes = missing.notes_on(&trees.unnamed_files);
    // Idle time is worth a line only to a user who asked for blocks and is shown none.
    if let Some(idle_ns @ 1..) = explanation.idle_ns
        && explanation.delays.iter().all(|delay| delay.subject == Subject::Wait)
    {
        notes.push(caveats::idle_left_out(idle_ns, replay.coverage));
    }
    let (coverage, includes_blocks) = (replay.coverage, query.blocks != Blocks::None);
    let mut spots = coverage.for_tables().blind_spots_for(includes_blocks);
    spots.extend(coverage.blind_spots_of_stacks(includes_blocks));
    print_notes(out, &notes, &spots, coverage)
}

pub fn lay_out<'a>(
    delays: impl IntoIterator<Item = &'a ExplainedDelay>,
    coverage: Coverage,
    depth: Option<usize>,
) -> Trees {
    delay_tree::trees(delays, coverage, Style { depth, columns: Some(terminal::width()) })
}

pub fn print_trees(out: &mut impl Write, trees: &Trees) -> io::Result<()> {
    for (index, lines) in trees.paragraphs.iter().enumerate() {
        let Some((heading, rest)) = lines.split_first() else { continue };
        writeln!(out, "{}{}", if index > 0 { "\n" } else { "" }, style(heading).bold())?;
        rest.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
    Ok(())
}

/// Ends a report with its notes, and with what the recording cannot show.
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
