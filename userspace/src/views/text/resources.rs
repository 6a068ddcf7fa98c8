//! The tables that `latency --blocked` prints below its rows: blocked time by kind, and the costliest resources.

use std::io::{self, Write};

use console::style;

use super::rows;
use crate::analysis::Filter;
use crate::analysis::latency::Row;
use crate::analysis::resources::ResourceTotal;
use crate::events::TimeByKind;
use crate::recording::read::Coverage;
use crate::text::{duration, terminal};
use crate::timeline::describe;

const RESOURCES_SHOWN: usize = 10;
/// In a recording without sockets, stalls leave this many places to the longest other waits.
const UNDECIDED_SHOWN: usize = 3;

/// Returns the title of a column of blocked time that is not known to be a stall.
pub fn idle_title(coverage: Coverage) -> &'static str {
    if coverage.cannot_tell_stalls() { "IDLE?" } else { "IDLE" }
}

/// Returns whether idle time is listed: if the user has named threads, or if it may hide stalls.
fn shows_idle(filter: &Filter, coverage: Coverage) -> bool {
    filter.has_thread_filter() || coverage.cannot_tell_stalls()
}

pub fn print_kinds(
    out: &mut impl Write,
    rows: &[Row],
    filter: &Filter,
    coverage: Coverage,
) -> io::Result<()> {
    let blocked = TimeByKind::sum(rows.iter().map(|row| &row.blocked));
    let stalled = TimeByKind::sum(rows.iter().map(|row| &row.stalled));
    let mut kinds: Vec<_> = blocked.iter().map(|(kind, ns)| (stalled.ns(kind), ns, kind)).collect();
    kinds.sort_by(|a, b| b.cmp(a));
    let most_stalled_ns = kinds.first().map_or(0, |&(ns, ..)| ns);
    let most_blocked_ns = kinds.iter().map(|&(_, ns, _)| ns).max().unwrap_or(0);
    kinds.retain(|&(stalled_ns, blocked_ns, _)| {
        !rows::is_trivial(stalled_ns, most_stalled_ns)
            || shows_idle(filter, coverage) && !rows::is_trivial(blocked_ns, most_blocked_ns)
    });
    if kinds.is_empty() {
        return Ok(());
    }
    writeln!(
        out,
        "\n{}",
        style(format!("KIND          STALLED  {:>8}", idle_title(coverage))).bold()
    )?;
    for (stalled_ns, blocked_ns, kind) in kinds {
        let [stalled, idle] = [stalled_ns, blocked_ns.saturating_sub(stalled_ns)].map(duration);
        writeln!(out, "{:11}  {stalled:>8}  {idle:>8}", kind.name())?;
    }
    Ok(())
}

/// Prints the costliest resources. The recorder's own, and those that cost next to nothing, are only counted.
pub fn print_resources(
    out: &mut impl Write,
    all: &[ResourceTotal],
    filter: &Filter,
    coverage: Coverage,
) -> io::Result<()> {
    let (stalled, others) = all.split_at(all.partition_point(|total| total.cost.stalled_ns > 0));
    let others = if shows_idle(filter, coverage) { others } else { &[] };
    let listed = stalled.len() + others.len();
    let is_asked = |total: &&ResourceTotal| !filter.is_unasked_recorder(&total.waiter);
    let [mut stalled, mut others] =
        [stalled, others].map(|it| Vec::from_iter(it.iter().filter(is_asked)));
    let most_ns = stalled.first().map_or(0, |total| total.cost.stalled_ns);
    stalled.retain(|total| !rows::is_trivial(total.cost.stalled_ns, most_ns));
    others.retain(|total| !rows::is_trivial(total.cost.idle_ns, most_ns));
    let mut stalls_shown = RESOURCES_SHOWN;
    if coverage.cannot_tell_stalls() {
        others.sort_by_key(|total| std::cmp::Reverse(total.longest));
        stalls_shown -= others.len().min(UNDECIDED_SHOWN);
    }
    let shown =
        Vec::from_iter(stalled.into_iter().take(stalls_shown).chain(others).take(RESOURCES_SHOWN));
    if shown.is_empty() {
        return Ok(());
    }
    let title = format!(" STALLED  {:>8}    COUNT       MAX  RESOURCE", idle_title(coverage));
    writeln!(out, "\n{}", style(title).bold())?;
    for total in &shown {
        let longest_ns = total.longest.stalled_ns + total.longest.idle_ns;
        let [stalled, idle, max] =
            [total.cost.stalled_ns, total.cost.idle_ns, longest_ns].map(duration);
        let figures = format!("{stalled:>8}  {idle:>8}  {:>7}  {max:>8}  ", total.count);
        let name = describe::short_resource(total.resource.as_ref());
        let texts = [(&figures[..], name)]
            .into_iter()
            .chain(rows::holders(total).into_iter().map(|it| ("    ", it)));
        for (start, text) in texts {
            writeln!(
                out,
                "{}",
                terminal::hanging(start, &text, 2, Some(terminal::width())).join("\n")
            )?;
        }
    }
    if listed > shown.len() {
        writeln!(out, "and {} more (--json lists them)", listed - shown.len())?;
    }
    writeln!(out)
}
