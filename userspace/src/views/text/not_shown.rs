//! The lines that end a report if its recording lacks something. They say what is missing, and how to record it.
//!
//! The advice never uses the command line that is stored in the file, because anyone can write that and the advice is
//! run under sudo.

use std::io::{self, Write};

use crate::recording::read::{BlindSpot, Coverage};
use crate::text::{sudo, terminal};

/// Returns the sentence about what is missing, and then any advice. The advice is not wrapped, so that its command can
/// be pasted.
pub fn lines(spots: &[BlindSpot], coverage: Coverage) -> Vec<String> {
    let Some(sentence) = BlindSpot::sentence(spots) else { return Vec::new() };
    let advice = advice(coverage).map(|advice| format!("To record that too{advice}"));
    [terminal::wrapped(&sentence)].into_iter().chain(advice).collect()
}

/// Prints one line with as many of the spots as fit, and with the option that would show them.
pub fn print(out: &mut impl Write, spots: &[BlindSpot], coverage: Coverage) -> io::Result<()> {
    let remedy = advice(coverage).map_or("", |_| " Record with --full.");
    let line = |named: usize| {
        let sentence = BlindSpot::sentence(spots.get(..named)?)?;
        Some(match spots.len() - named {
            0 => sentence + remedy,
            more => format!("{}; {more} more.{remedy}", sentence.trim_end_matches('.')),
        })
    };
    let fitting = (2..=spots.len()).rev().filter_map(line).find(|it| it.len() <= terminal::width());
    fitting.or_else(|| line(1)).map_or(Ok(()), |line| writeln!(out, "{}", terminal::wrapped(&line)))
}

/// Returns the end of a sentence that says how to record more. Returns `None` if the file already has everything that
/// `--full` could give on its kernel.
pub fn advice(has: Coverage) -> Option<String> {
    // Only root can record, so the command needs sudo unless this is root's own shell. A user may be root here only
    // because reading root's files takes sudo.
    let sudo = if rustix::process::geteuid().is_root() { sudo() } else { "sudo " };
    match has.has_requests {
        _ if has.has_interrupts && has.has_block_names && has.has_call_chains => None,
        true => Some(", add --full beside --request.".to_owned()),
        false => Some(format!(": {sudo}perfweave record --full --duration 10s -o full.data")),
    }
}
