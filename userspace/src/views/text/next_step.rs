//! Chooses the command that follows a table of victims.

use std::io::{self, Write};
use std::path::Path;

use super::next_command;
use crate::analysis::Filter;

/// Prints the `Next:` line. `explain` is that command with its options, and `first` selects the table's first row.
///
/// A table cannot tell who matters, since the thread that waits longest is often a batch job or the aggressor itself. So
/// `explain` is suggested only for threads that the user has named, and for the first row alone only if that row has most of the
/// `times_ns`, which are those of all the rows.
pub fn print(
    out: &mut impl Write,
    explain: &str,
    input: &Path,
    [filter, first]: [&Filter; 2],
    mut times_ns: impl Iterator<Item = u64>,
) -> io::Result<()> {
    let (first_ns, others_ns) =
        (times_ns.next().unwrap_or(0), times_ns.fold(0, u64::saturating_add));
    match filter.has_thread_filter() {
        true if first_ns > others_ns => next_command::print(out, explain, input, first),
        true => next_command::print(out, explain, input, filter),
        false => next_command::print(out, "report", input, filter),
    }
}
