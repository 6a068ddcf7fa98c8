//! The tables that `latency --blocked` prints below its rows: blocked time by kind, and the costliest resources.

use std::io::{self, Write};

use console::style;

use super::rows;
use crate::analysis::latency::Row;
use crate::analysis::resources::ResourceTotal;
use crate::events::TimeByKind;
use crate::recording::read::Coverage;
use crate::text::duration;
use crate::timeline::describe;

const RESOURCES_SHOWN: usize = 10;
/// In a recording without sockets, stalls leave this many places to the longest other waits.
const UNDECIDED_SHOWN: usize = 3;

/// Returns the title of a column of blocked time that is not known to be a stall.
pub fn idle_title(coverage: Coverage) -> &'static str {
    if coverage.cannot_tell_stalls() { "IDLE?" } else { "IDLE" }
}

pub fn print_kinds(out: &mut impl Write, rows: &[Row], coverage: Coverage) -> io::Result<()> {
    let blocked = TimeByKind::sum(rows.iter().map(|row| &row.blocked));
    let stalled = TimeByKind::sum(rows.iter().map(|row| &row.stalled));
    let mut kinds: Vec<_> = blocked.iter().map(|(kind, ns)| (stalled.ns(kind), ns, kind)).collect();
    kinds.sort_by(|a, b| b.cmp(a));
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

/// Prints the costliest resources. A resource on which threads were only idle is listed only if `shows_idle` is set, or if
/// the recording cannot tell idleness from stalls.
pub fn print_resources(
    out: &mut impl Write,
    all: &[ResourceTotal],
    shows_idle: bool,
    coverage: Coverage,
) -> io::Result<()> {
    let (stalled, others) = all.split_at(all.partition_point(|total| total.cost.stalled_ns > 0));
    let mut others =
        Vec::from_iter(others.iter().filter(|_| shows_idle || coverage.cannot_tell_stalls()));
    let mut stalls_shown = RESOURCES_SHOWN;
    if coverage.cannot_tell_stalls() {
        others.sort_by_key(|total| std::cmp::Reverse(total.longest));
        stalls_shown -= others.len().min(UNDECIDED_SHOWN);
    }
    let listed = stalled.len() + others.len();
    if listed > 0 {
        let title = format!(" STALLED  {:>8}    COUNT       MAX  RESOURCE", idle_title(coverage));
        writeln!(out, "\n{}", style(title).bold())?;
    }
    for total in stalled.iter().take(stalls_shown).chain(others).take(RESOURCES_SHOWN) {
        let longest_ns = total.longest.stalled_ns + total.longest.idle_ns;
        let [stalled, idle, max] =
            [total.cost.stalled_ns, total.cost.idle_ns, longest_ns].map(duration);
        writeln!(
            out,
            "{stalled:>8}  {idle:>8}  {:>7}  {max:>8}  {}",
            total.count,
            describe::short_resource(total.resource.as_ref())
        )?;
        for line in rows::holders(total) {
            writeln!(out, "    {line}")?;
        }
    }
    if listed > RESOURCES_SHOWN {
        writeln!(out, "and {} more (--json lists them)", listed - RESOURCES_SHOWN)?;
    }
    writeln!(out)
}
