//! Fits lines and paragraphs to the width of the terminal.

use console::{Term, truncate_str};
use textwrap::{Options, WordSplitter};

/// Returns the terminal's width, but at least 60. Returns `None` if stdout is not a terminal, in which case no line
/// needs to be cut.
pub fn columns() -> Option<usize> {
    Term::stdout().size_checked().map(|(_, columns)| usize::from(columns).max(60))
}

pub fn fitted(line: &str, columns: Option<usize>) -> String {
    truncate_str(line.trim_end(), columns.unwrap_or(usize::MAX), "…").into_owned()
}

/// Wraps a paragraph to the terminal's width, or to 80 columns if stdout is not a terminal.
pub fn wrapped(text: &str) -> String {
    let options = Options::new(columns().unwrap_or(80)).word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options.break_words(false))
}
