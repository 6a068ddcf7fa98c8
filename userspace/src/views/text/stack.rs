//! Puts a stack into lines that fit a width.

use console::{measure_text_width, truncate_str};

use crate::analysis::explain::frames::{Owner, owners};
use crate::analysis::explain::{Part, StackFrame};
use crate::programs::symbols::TRUNCATED;
use crate::text::Printable;
use crate::timeline::CauseName;
use crate::views::shown_frames;

const SEPARATOR: &str = " < ";
/// A frame keeps this many columns, even where the indentation leaves it fewer.
const LEAST_FRAME_COLUMNS: usize = 16;

/// Returns the stacks that the part has, each with the words that introduce it.
pub fn of_part(
    part: &Part,
    depth: Option<usize>,
) -> impl Iterator<Item = (&'static str, &[StackFrame])> {
    // A parked task's stack begins at the function that the application called, since the runtime's own frames inside
    // that are always the same.
    let is_cut = part.cause == CauseName::Parked && depth.is_none();
    let own = is_cut.then(|| owners(&part.stack).iter().position(|&it| it == Owner::Application));
    let telling = &part.stack[own.flatten().map_or(0, |own| own.saturating_sub(1))..];
    [("in", telling), ("woken from", &part.waker_stack)]
        .into_iter()
        .filter(|(_, it)| !it.is_empty())
}

/// Returns whether the text stands for code that has no symbol.
pub fn is_unnamed(name: &str) -> bool {
    name.starts_with('[') && name.ends_with(']') && name != TRUNCATED
}

/// Returns the file of each frame that is shown without a name.
pub fn unnamed_files(stack: &[StackFrame], depth: Option<usize>) -> impl Iterator<Item = String> {
    let shown = shown_frames::choose(stack, depth).0.into_iter();
    shown.filter(|at| is_unnamed(&at.frame.name)).map(|at| at.frame.file.to_string())
}

/// Returns the texts of the frames to show. Unless a `depth` is given, of a run of bare offsets into one file only the
/// first is shown.
pub fn names(stack: &[StackFrame], depth: Option<usize>) -> Vec<String> {
    fn file_of(name: &str) -> Option<&str> {
        Some(name.strip_prefix('[')?.strip_suffix(']')?.rsplit_once("+0x")?.0)
    }
    let (frames, has_more) = shown_frames::choose(stack, depth);
    let all = Vec::from_iter(frames.iter().map(|at| Printable(at.text().as_bytes()).to_string()));
    let runs =
        all.chunk_by(|a, b| depth.is_none() && file_of(a).is_some() && file_of(a) == file_of(b));
    let mut names = Vec::from_iter(runs.map(|run| match run.len() - 1 {
        0 => run[0].clone(),
        more => format!("{} and {more} more]", run[0].trim_end_matches(']')),
    }));
    if has_more {
        let is_marked = names.last().is_some_and(|last| last == TRUNCATED);
        // The mark of further callers stays with the frame before it, so that it never gets a line of its own.
        let last = names.iter_mut().nth_back(usize::from(is_marked));
        last.into_iter().for_each(|last| last.extend([SEPARATOR, "…"]));
    }
    names
}

/// Joins the names after `label`, in lines that begin with `margin` and break between frames. A name that is too long for a
/// line of its own is cut.
pub fn lines(margin: &str, label: &str, names: &[String], columns: Option<usize>) -> Vec<String> {
    let columns = columns.unwrap_or(usize::MAX);
    let extended = |line: &str, name: &str| {
        let room = columns.saturating_sub(measure_text_width(line)).max(LEAST_FRAME_COLUMNS);
        format!("{line}{}", truncate_str(name, room, "…"))
    };
    let mut lines = Vec::<String>::new();
    for name in names {
        match lines.last_mut() {
            None => lines.push(extended(&format!("{margin}{label} "), name)),
            Some(last) if measure_text_width(&format!("{last}{SEPARATOR}{name}")) <= columns => {
                last.extend([SEPARATOR, name])
            }
            Some(_) => lines.push(extended(&format!("{margin}{SEPARATOR}"), name)),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::programs::symbols::Frame;

    #[test]
    fn a_stack_breaks_between_frames_and_cuts_a_name_that_fits_no_line() {
        let names = ["read", "parse_the_header", &"long".repeat(20), "main"].map(str::to_owned);
        assert_eq!(
            lines("  ", "in", &names, Some(30)),
            ["  in read < parse_the_header", "   < longlonglonglonglonglong…", "   < main"]
        );
    }

    #[test]
    fn bare_offsets_into_one_file_are_counted_unless_a_depth_is_given() {
        let stack = ["[db+0x10]", "[db+0x20]", "[zip+0x30]", "main"].map(|name| StackFrame {
            frame: Frame { name: name.into(), file: "/bin/db".into(), is_inlined: false },
            line: None,
        });
        assert_eq!(names(&stack, None), ["[db+0x10 and 1 more]", "[zip+0x30]", "main"]);
        assert_eq!(names(&stack, Some(4)), ["[db+0x10]", "[db+0x20]", "[zip+0x30]", "main"]);
    }
}
