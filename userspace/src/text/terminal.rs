//! Fits lines and paragraphs to the width of the terminal.

use console::{Term, measure_text_width, truncate_str};
use textwrap::{Options, WordSeparator, WordSplitter};

/// Returns the terminal's width, but at least 60. Returns `None` if stdout is not a terminal, in which case no line
/// needs to be cut.
pub fn columns() -> Option<usize> {
    Term::stdout().size_checked().map(|(_, columns)| usize::from(columns).max(60))
}

/// The width for output that does not go to a terminal, since that output may still be pasted into one.
const USUAL_COLUMNS: usize = 100;
/// The text of an indented line keeps this many columns, even where the indentation leaves it fewer.
const LEAST_TEXT_COLUMNS: usize = 16;

/// Returns the width that text should fit, whether or not stdout is a terminal.
pub fn width() -> usize {
    columns().unwrap_or(USUAL_COLUMNS)
}

/// Returns `start` and then `text`, wrapped to `columns`. Later lines are indented by `hang` more than the text's beginning.
pub fn hanging(start: &str, text: &str, hang: usize, columns: Option<usize>) -> Vec<String> {
    let Some(columns) = columns else { return vec![format!("{start}{text}")] };
    let margin = " ".repeat(measure_text_width(start) + hang);
    let options = Options::new(columns.max(margin.len() + LEAST_TEXT_COLUMNS))
        .word_splitter(WordSplitter::NoHyphenation)
        .word_separator(WordSeparator::AsciiSpace);
    let lines = textwrap::wrap(text, options.initial_indent(start).subsequent_indent(&margin));
    lines.into_iter().map(String::from).collect()
}

pub fn fitted(line: &str, columns: Option<usize>) -> String {
    truncate_str(line.trim_end(), columns.unwrap_or(usize::MAX), "…").into_owned()
}

/// Wraps a paragraph to [`width`].
pub fn wrapped(text: &str) -> String {
    let options = Options::new(width()).word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options.break_words(false))
}
