//! The tables that `latency --blocked` prints below its rows: blocked time by kind, and the costliest resources.

use std::io::{self, Write};

use console::style;

use super::rows;
use crate::analysis::latency::Row;
use crate::analysis::resources::ResourceTotal;
use crate::events::TimeByKind;
use crate::text::duration;
use crate::timeline::describe;

const RESOURCES_SHOWN: usize = 10;

pub fn print_kinds(out: &mut impl Write, rows: &[Row]) -> io::Result<()> {
    let blocked = TimeByKind::sum(rows.iter().map(|row| &row.blocked));
    let stalled = TimeByKind::sum(rows.iter().map(|row| &row.stalled));
    let mut kinds: Vec<_> = blocked.iter().map(|(kind, ns)| (stalled.ns(kind), ns, kind)).collect();
    kinds.sort_by(|a, b| b.cmp(a));
    writeln!(out, "\n{}", style("KIND          STALLED      IDLE").bold())?;
    for (stalled_ns, blocked_ns, kind) in kinds {
        let [stalled, idle] = [stalled_ns, blocked_ns.saturating_sub(stalled_ns)].map(duration);
        writeln!(out, "{:11}  {stalled:>8}  {idle:>8}", kind.name())?;
    }
    Ok(())
}

/// Prints the costliest resources. A resource on which threads were only idle is listed only if `shows_idle` is set.
pub fn print_resources(
    out: &mut impl Write,
    all: &[ResourceTotal],
    shows_idle: bool,
) -> io::Result<()> {
    let listed = &all[..all.partition_point(|total| shows_idle || total.cost.stalled_ns > 0)];
    if !listed.is_empty() {
        writeln!(out, "\n{}", style(" STALLED      IDLE    COUNT       MAX  RESOURCE").bold())?;
    }
    for total in listed.iter().take(RESOURCES_SHOWN) {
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
    if listed.len() > RESOURCES_SHOWN {
        writeln!(out, "and {} more (--json lists them)", listed.len() - RESOURCES_SHOWN)?;
    }
    writeln!(out)
}
