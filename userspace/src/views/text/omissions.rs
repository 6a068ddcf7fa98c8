//! What a recording lacks, which every report says first.

use std::io;

use crate::recording::read::Omissions;
use crate::text::terminal;

/// The first thing that a report prints. It prints nothing for a whole recording.
pub fn print(out: &mut impl io::Write, omissions: &Omissions) -> io::Result<()> {
    omissions.sentence().iter().try_for_each(|sentence| {
        writeln!(out, "{}", console::style(terminal::wrapped(sentence)).bold())
    })
}
