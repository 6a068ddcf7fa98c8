//! Lays delays or requests out as trees of indented lines. A chain of causes is shown once, and after that referred to.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::stack::{self, is_unnamed};
use super::{delay, likeness};
use crate::analysis::explain::frames::applications_frame;
use crate::analysis::explain::{ExplainedDelay, Part};
use crate::recording::read::Coverage;
use crate::text::{Printable, count, terminal};
use crate::timeline::describe;

/// A part shorter than the whole delay divided by this number gets neither stacks nor inner parts.
const DETAILED_PART_DIVISOR: u64 = 20;

#[derive(Clone, Copy, Default)]
pub struct Style {
    /// How many frames of a stack to show.
    pub depth: Option<usize>,
    /// The width at which a line continues on another.
    pub columns: Option<usize>,
}

/// The text of several delays.
pub struct Trees {
    /// The lines of each delay that has a story of its own. The first line is the delay's heading.
    pub paragraphs: Vec<Vec<String>>,
    /// The files of the frames that the text shows without a name.
    pub unnamed_files: BTreeSet<String>,
}

/// Returns a heading for the delay, and then the lines of its parts, indented by their depth.
pub fn lines(delay: &ExplainedDelay, coverage: Coverage, style: Style) -> Vec<String> {
    trees([delay], coverage, style).paragraphs.concat()
}

/// Lays out the delays in order. A delay that is like an earlier one gets only its heading, below that earlier one.
pub fn trees<'a>(
    delays: impl IntoIterator<Item = &'a ExplainedDelay>,
    coverage: Coverage,
    style: Style,
) -> Trees {
    let (mut groups, mut places) = (Vec::<(_, Vec<_>)>::new(), FxHashMap::default());
    for delay in delays {
        let place = likeness::of_delay(delay).map(|it| *places.entry(it).or_insert(groups.len()));
        match place.and_then(|place| groups.get_mut(place)) {
            Some((_, alike)) => alike.push(delay),
            None => groups.push((delay, Vec::new())),
        }
    }
    let (lines, shown, unnamed_files) = Default::default();
    let mut printer = Printer { lines, shown, unnamed_files, coverage, style };
    let paragraphs = groups.iter().map(|(first, alike)| printer.paragraph(first, alike)).collect();
    Trees { paragraphs, unnamed_files: printer.unnamed_files }
}

struct Printer<'a> {
    lines: Vec<String>,
    /// The delay in whose tree a part was last shown in full. The key is the part's likeness, once with the serial number of
    /// its owner and once without.
    shown: FxHashMap<(u64, Option<u64>), &'a ExplainedDelay>,
    unnamed_files: BTreeSet<String>,
    coverage: Coverage,
    style: Style,
}

/// A place in a tree.
#[derive(Clone, Copy)]
struct Place<'a> {
    /// The delay that heads the tree, whose length sets the unit of every amount.
    root: &'a ExplainedDelay,
    /// The root, or the request that one of its calls caused.
    delay: &'a ExplainedDelay,
    /// The depth is 1 for the delay's own parts.
    depth: usize,
    indent: usize,
}

impl<'a> Printer<'a> {
    fn paragraph(&mut self, root: &'a ExplainedDelay, alike: &[&ExplainedDelay]) -> Vec<String> {
        let is_retold = root.parts.first().is_some_and(|main| self.told_in(main).is_some());
        self.line("", &delay::heading(root, root.duration_ns()), 6);
        self.parts(&root.parts, Place { root, delay: root, depth: 1, indent: 2 });
        let deadlock = delay::deadlock_note(root).filter(|_| !is_retold);
        for note in deadlock.into_iter().chain(delay::notes(root)) {
            self.line("  ", &note, 2);
        }
        if !alike.is_empty() {
            self.lines.push(format!("  {} more like this:", alike.len()));
        }
        for other in alike {
            self.line("    ", &delay::heading(other, other.duration_ns()), 2);
        }
        std::mem::take(&mut self.lines)
    }

    /// Adds `text` after `start`. What does not fit continues below, indented by `hang` more than the text's beginning.
    fn line(&mut self, start: &str, text: &str, hang: usize) {
        self.lines.extend(terminal::hanging(start, text, hang, self.style.columns));
    }

    fn parts(&mut self, parts: &'a [Part], place: Place<'a>) {
        let whole_ns = place.root.duration_ns();
        let width = delay::amount(whole_ns, whole_ns).chars().count();
        let start =
            |ns| format!("{:1$}{2:>width$}  ", "", place.indent, delay::amount(ns, whole_ns));
        let (listed, rest) = delay::listed_parts(parts, whole_ns);
        for part in listed {
            let words = delay::part(part, place.delay, place.depth, self.coverage);
            self.line(&start(part.ns), &words, 4);
            let margin = " ".repeat(place.indent + width + 4);
            if part.ns >= whole_ns / DETAILED_PART_DIVISOR {
                self.details(part, &margin, place);
            }
        }
        if let Some((number, ns)) = rest {
            self.lines.push(start(ns) + &count(number as u64, "smaller part"));
        }
    }

    /// Adds what is below a part's own line: its stacks, its remarks and its inner parts, or where to find those.
    fn details(&mut self, part: &'a Part, margin: &str, place: Place<'a>) {
        let (root, callee) = (place.root, likeness::callee(part, place.delay));
        let is_followed = |inner: &Part| inner.ns >= part.ns / 2;
        let has_details = !part.stack.is_empty() || part.parts.iter().any(is_followed);
        if let Some(earlier) = self.told_in(part).filter(|_| has_details && callee.is_none()) {
            return self.line(margin, &reference(part, earlier, root), 2);
        }
        let likeness = likeness::of_part(part);
        self.shown.extend([None, Some(part.owner.serial)].map(|owner| ((likeness, owner), root)));

        for (label, frames) in stack::of_part(part, self.style.depth) {
            let names = stack::names(frames, self.style.depth);
            self.unnamed_files.extend(stack::unnamed_files(frames, self.style.depth));
            self.lines.extend(stack::lines(margin, label, &names, self.style.columns));
        }
        delay::remarks(part).iter().for_each(|remark| self.line(margin, remark, 2));
        let inner = Place { depth: place.depth + 1, indent: place.indent + 2, ..place };
        if let Some(callee) = callee {
            let which = if delay::is_of_several_calls(part) { "the longest: " } else { "" };
            self.line(margin, &(which.to_owned() + &delay::heading(callee, root.duration_ns())), 2);
            if callee.duration_ns() >= root.duration_ns() / DETAILED_PART_DIVISOR {
                self.parts(&callee.parts, Place { delay: callee, depth: 1, ..inner });
            }
        }
        self.parts(&part.parts, inner);
    }

    /// Returns the delay whose tree has shown both a part like this one and all of this one's main inner parts.
    fn told_in(&self, part: &Part) -> Option<&'a ExplainedDelay> {
        let earlier = *self.shown.get(&(likeness::of_part(part), None))?;
        self.has_inner_parts_in(part, earlier).then_some(earlier)
    }

    fn has_inner_parts_in(&self, part: &Part, earlier: &ExplainedDelay) -> bool {
        likeness::main_parts(&part.parts, part.ns).all(|inner| {
            let shown_in = self.shown.get(&(likeness::of_part(inner), Some(inner.owner.serial)));
            shown_in.is_some_and(|&delay| std::ptr::eq(delay, earlier))
                && self.has_inner_parts_in(inner, earlier)
        })
    }
}

/// Returns a line such as `in render (shop.py:14), as for web/7 at 12.000340`.
fn reference(part: &Part, earlier: &ExplainedDelay, root: &ExplainedDelay) -> String {
    let function = applications_frame(&part.stack).map(|frame| frame.text());
    let function = function.filter(|name| !is_unnamed(name));
    let place = function.map_or(String::new(), |it| format!("in {}, ", Printable(it.as_bytes())));
    if std::ptr::eq(earlier, root) {
        return place + "as above";
    }
    let (thread, at) = (describe::thread(&earlier.thread), describe::timestamp(earlier.span.start));
    format!("{place}as above for {thread} at {at}")
}
