//! The text of `diff`, which lists what changed between two recordings.

use std::io;
use std::io::Write;

use console::style;
use indicatif::HumanCount;

use super::blame::Reason;
use super::{not_shown, rows};
use crate::analysis::diff::change::{Change, Verdict};
use crate::analysis::diff::compare::{DiffReport, RowChange};
use crate::analysis::diff::requests::{COUNT_KEYS, RATE_KEY};
use crate::analysis::groups::Grouping;
use crate::text::{Printable, count, duration, terminal};
use crate::timeline::describe;

const REASONS_SHOWN: usize = 2;

pub fn heading(title: &str) -> String {
    line(title, "BEFORE", "AFTER", "CHANGE")
}

fn line(title: &str, before: &str, after: &str, change: &str) -> String {
    format!("{title:38}  {before:>8}  {after:>8}  {change:>11}")
}

/// Returns the line for one figure. `indent` is the indentation of a whole figure, and a part is indented further.
pub fn change(change: &Change, indent: &str) -> String {
    let amount = |value: f64| match value {
        _ if COUNT_KEYS.contains(&&*change.key) => HumanCount(value as u64).to_string(),
        _ if change.key != RATE_KEY => duration(value as u64),
        ..100.0 => format!("{value:.1}"),
        _ => HumanCount(value as u64).to_string(),
    };
    let difference = format!(
        "{}{}",
        if change.after > change.before { '+' } else { '-' },
        amount(change.size())
    );
    let title = format!("{indent}{}{}", if change.is_part { "  " } else { "" }, change.title);
    let shown = match change.verdict {
        Verdict::Same => "same",
        Verdict::Uncertain => "cannot tell",
        Verdict::Changed => &difference,
    };
    line(&title, &amount(change.before), &amount(change.after), shown)
}

/// Returns a line with the row's name, and then the lines for what has changed in the row.
pub fn row(report: &DiffReport, row: &RowChange) -> Vec<String> {
    let (rows, grouping) = (report.rows_of(row), report.sides[0].latency.grouping);
    let mut lines =
        vec![match rows.map(|row| row.map(|row| rows::group(grouping, &row.thread, 0))) {
            [Some(before), Some(after)] if before != after => format!("{after} (was {before})"),
            [Some(name), None] => format!("{name} (only before)"),
            [None, Some(name)] => format!("{name} (only after)"),
            [_, name] => name.unwrap_or_default(),
        }];
    for figures in row.changes.chunk_by(|_, next| next.is_part) {
        let (whole, has_changed) =
            (&figures[0], |change: &&Change| change.verdict != Verdict::Same);
        if !figures.iter().any(|change| has_changed(&change)) {
            continue;
        }
        lines.push(change(whole, "  "));
        lines.extend(figures[1..].iter().filter(has_changed).map(|part| change(part, "  ")));
        if whole.key != "wait_ns" {
            continue;
        }
        let [before, after] =
            rows.map(|row| row.map_or(String::new(), |row| duration(row.waits.percentile_ns(99))));
        lines.push(line("    p99 of a wait", &before, &after, "").trim_end().to_owned());
        for (side, when, ns) in [(0, "before", whole.before), (1, "after", whole.after)] {
            let victim =
                row.places[side].and_then(|place| report.sides[side].victims[place].as_ref());
            let Some(victim) = victim.filter(|_| ns >= whole.before.max(whole.after) / 4.0) else {
                continue;
            };
            let percent = |reason: &Reason| describe::percent(reason.ns, victim.ns);
            let reasons = super::blame::reasons(victim, grouping, REASONS_SHOWN);
            let large = reasons.iter().take(REASONS_SHOWN).filter(|reason| percent(reason) >= 10);
            lines.extend(
                large.map(|reason| {
                    format!("    {when}: {}% {}", percent(reason), reason.in_words())
                }),
            );
        }
    }
    lines
}

/// Prints the report. `top` is how many changed rows to show, or zero for all.
pub fn print(out: &mut impl Write, report: &DiffReport, top: usize) -> io::Result<()> {
    let columns = terminal::columns();
    report
        .omissions()
        .iter()
        .try_for_each(|sentence| writeln!(out, "{}", style(terminal::wrapped(sentence)).bold()))?;
    for (when, side) in ["Before:", "After: "].iter().zip(&report.sides) {
        writeln!(
            out,
            "{when} {} of {}",
            duration(side.duration_ns()),
            Printable::path(&side.path)
        )?;
    }
    let changed = &report.rows[..report.rows.partition_point(|row| row.verdict != Verdict::Same)];
    let shown = &changed[..if top == 0 { changed.len() } else { top.min(changed.len()) }];
    if let Some(changes) = &report.requests {
        writeln!(out, "\n{}", style(heading("REQUESTS")).bold())?;
        changes.iter().try_for_each(|change| writeln!(out, "{}", self::change(change, "")))?;
    }
    if !shown.is_empty() {
        writeln!(out, "\n{}", style(heading("IN EACH SECOND")).bold())?;
    }
    for line in shown.iter().flat_map(|row| self::row(report, row)) {
        writeln!(out, "{}", terminal::fitted(&line, columns))?;
    }
    if shown.len() < changed.len() {
        writeln!(out, "and {} more (--top 0 shows all)", changed.len() - shown.len())?;
    }
    let noun = if report.sides[0].latency.grouping == Grouping::Cgroup { "cgroup" } else { "name" };
    let same = (report.rows.len() - changed.len()) as u64;
    let mut notes = match changed.len() {
        0 => vec![format!("No change in the waits or stalls of {}.", count(same, noun))],
        _ if same == 0 => Vec::new(),
        _ => vec![format!("No change in {}.", count(same, &format!("other {noun}")))],
    };
    let mut figures =
        shown.iter().flat_map(|row| &row.changes).chain(report.requests.iter().flatten());
    if figures.any(|change| change.verdict == Verdict::Uncertain) {
        notes.push(
            "Where it cannot tell, too few waits or requests had ended. Record for longer."
                .to_owned(),
        );
    }
    writeln!(out)?;
    notes
        .iter()
        .chain(&report.notes)
        .try_for_each(|note| writeln!(out, "{}", terminal::wrapped(note)))?;
    let coverages = report.sides.each_ref().map(|side| side.latency.coverage);
    let compares_interrupts = coverages.iter().any(|of| of.has_interrupts);
    for (side, has) in report.sides.iter().zip(coverages) {
        let lacks_some = !has.has_block_kinds || compares_interrupts && !has.has_interrupts;
        if let Some(advice) = not_shown::advice(has).filter(|_| lacks_some) {
            writeln!(out, "To record what {} lacks{advice}", Printable::path(&side.path))?;
        }
    }
    Ok(())
}
