//! Fitting lines to the terminal.

use console::{Term, truncate_str};
use textwrap::{Options, WordSplitter};

/// The terminal's, or `None` where output goes elsewhere and no line need be cut.
pub fn columns() -> Option<usize> {
    Term::stdout().size_checked().map(|(_, columns)| usize::from(columns).max(60))
}

pub fn fitted(line: &str, columns: Option<usize>) -> String {
    truncate_str(line.trim_end(), columns.unwrap_or(usize::MAX), "…").into_owned()
}

/// A paragraph, in lines that fit the terminal or else 80 columns.
pub fn wrapped(text: &str) -> String {
    let options = Options::new(columns().unwrap_or(80)).word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options.break_words(false))
}
