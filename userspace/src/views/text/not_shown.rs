//! How a report ends if its recording lacks something: what that is, and how to record it.
//!
//! The advice has nothing of the command line in the file. Anyone can write that, and the advice is run under sudo.

use std::io::{self, Write};

use crate::recording::read::{BlindSpot, Coverage};
use crate::text::{sudo, terminal};

/// The command is on one line, so that it can be pasted.
pub fn lines(spots: &[BlindSpot], coverage: Coverage) -> Vec<String> {
    let Some(sentence) = BlindSpot::sentence(spots) else { return Vec::new() };
    let advice = advice(coverage).map(|advice| format!("To record that too{advice}"));
    [terminal::wrapped(&sentence)].into_iter().chain(advice).collect()
}

pub fn print(out: &mut impl Write, spots: &[BlindSpot], coverage: Coverage) -> io::Result<()> {
    lines(spots, coverage).iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// The end of a sentence that says how to record more. `None` if the file has all of `--full` that its kernel could give.
pub fn advice(has: Coverage) -> Option<String> {
    // Only root can record, and root's own files are read under sudo.
    let sudo = if rustix::process::geteuid().is_root() { sudo() } else { "sudo " };
    match has.has_requests {
        _ if has.has_interrupts && has.has_block_names && has.has_call_chains => None,
        true => Some(", add --full beside --request.".to_owned()),
        false => Some(format!(": {sudo}perfweave record --full --duration 10s -o full.data")),
    }
}
