//! Prints what a recording lacks, which every report says first.

use std::io;

use crate::recording::read::Omissions;
use crate::text::terminal;

/// Prints the sentence about omissions that opens a report. It prints nothing for a complete recording.
pub fn print(out: &mut impl io::Write, omissions: &Omissions) -> io::Result<()> {
    omissions.sentence().iter().try_for_each(|sentence| {
        writeln!(out, "{}", console::style(terminal::wrapped(sentence)).bold())
    })
}
