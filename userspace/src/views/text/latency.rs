//! The text of `latency`: its table of rows, its histogram and its notes.

use std::io::{self, Write};
use std::path::Path;

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use super::{caveats, next_command, next_step, not_shown, omissions, resources, rows};
use crate::analysis::Filter;
use crate::analysis::caveats::Caveat;
use crate::analysis::groups::Grouping;
use crate::analysis::histogram::Histogram;
use crate::analysis::latency::{LatencyReport, Row};
use crate::text::{duration, keep_end, terminal};
use crate::timeline::describe;

const NAME_COLUMNS_LIMIT: usize = 24;

pub struct Layout {
    /// How many rows to show, or zero for all.
    pub top: usize,
    pub is_wide: bool,
    pub has_histogram: bool,
}

pub fn print(
    out: &mut impl Write,
    report: &LatencyReport,
    layout: &Layout,
    filter: &Filter,
    input: &Path,
) -> io::Result<()> {
    let LatencyReport { grouping, rows, extent, coverage, omissions, resources, .. } = report;
    if rows.is_empty() {
        omissions::print(out, omissions)?;
        return writeln!(out, "No thread matches.");
    }
    writeln!(out, "{}", terminal::wrapped(&rows::recording(extent, *coverage, omissions)))?;
    let table = if resources.is_some() { &BLOCKS } else { &WAITS };
    let shown = rows::worth_showing(rows, (layout.top, *grouping), filter, |row| {
        (&row.thread, (table.lost_ns)(row))
    });
    if shown.is_empty() {
        writeln!(out, "{}", table.when_empty)?;
    } else {
        print_rows(out, table, report, layout.is_wide, &shown, terminal::width())?;
        if shown.len() < rows.len() {
            writeln!(out, "and {} more (--top 0 shows all)", rows.len() - shown.len())?;
        }
    }
    if layout.has_histogram {
        print_histogram(out, &report.histogram())?;
    }

    if let Some(resources) = resources {
        if coverage.has_block_kinds {
            resources::print_kinds(out, rows, filter, *coverage)?;
        }
        resources::print_resources(out, &resources.of_blocks, filter, *coverage)?;
    }
    let mut notes = Caveat::of(report);
    notes.retain(|caveat| layout.is_wide || caveat.matters(extent.duration_ns()));
    for note in notes.iter().flat_map(caveats::caveat) {
        writeln!(out, "{}", terminal::wrapped(&note))?;
    }
    let first = next_command::narrowed(filter, *grouping, &rows[0].thread, rows[0].cpu);
    next_step::print(out, table.explain, input, [filter, &first], rows.iter().map(table.lost_ns))?;
    not_shown::print(out, &coverage.for_tables().blind_spots_for(resources.is_some()), *coverage)
}

/// A column of numbers, as its title, whether only `--wide` shows it, and the function that makes its cells.
type Column = (&'static str, bool, fn(&Row) -> String);

struct Table {
    numbers: &'static [Column],
    cause_title: &'static str,
    cause: fn(&Row, Grouping) -> String,
    /// The time that the table is about.
    lost_ns: fn(&Row) -> u64,
    when_empty: &'static str,
    /// The command that explains that time.
    explain: &'static str,
}

const WAITS: Table = Table {
    numbers: &[
        ("RAN", true, |row| duration(row.run_ns)),
        ("WAITED", false, |row| duration(row.wait_ns)),
        ("BLOCKED", true, |row| duration(row.blocked_ns)),
        ("COUNT", true, |row| row.switches.to_string()),
        ("P50", true, |row| duration(row.waits.percentile_ns(50))),
        ("P99", false, |row| duration(row.waits.percentile_ns(99))),
        ("MAX", false, |row| duration(row.waits.max_ns)),
        ("MAX AT", true, |row| time_of(row.waits.max_ns, row.max_at_ns)),
    ],
    cause_title: "MAIN CAUSE",
    cause: rows::main_cause,
    lost_ns: |row| row.wait_ns,
    when_empty: "No thread waited for a CPU.",
    explain: "explain",
};

const IDLE: &str = "IDLE";

const BLOCKS: Table = Table {
    numbers: &[
        ("RAN", true, |row| duration(row.run_ns)),
        ("WAITED", true, |row| duration(row.wait_ns)),
        ("STALLED", false, |row| duration(row.stalled_ns)),
        (IDLE, false, |row| duration(row.idle_ns())),
        ("MAX", false, |row| duration(row.max_stall_ns)),
        ("MAX AT", true, |row| time_of(row.max_stall_ns, row.max_stall_at_ns)),
    ],
    cause_title: "STALLED ON",
    cause: |row, _| rows::main_stall(row),
    lost_ns: |row| row.stalled_ns.saturating_add(row.reclaim_ns),
    when_empty: "No thread is known to have stalled.",
    explain: "explain --blocked",
};

fn time_of(longest_ns: u64, time_ns: u64) -> String {
    if longest_ns == 0 { String::new() } else { describe::timestamp(time_ns) }
}

fn print_rows(
    out: &mut impl Write,
    table: &Table,
    &LatencyReport { grouping, coverage, .. }: &LatencyReport,
    is_wide: bool,
    rows: &[&Row],
    columns: usize,
) -> io::Result<()> {
    let numbers: Vec<_> =
        table.numbers.iter().filter(|(_, is_extra, _)| is_wide || !is_extra).collect();
    let title = grouping.title();
    let heading = [title]
        .into_iter()
        .chain(numbers.iter().map(|&&(title, ..)| {
            if title == IDLE { resources::idle_title(coverage) } else { title }
        }))
        .map(str::to_owned)
        .collect();
    let cells = |row: &Row| {
        [rows::group(grouping, &row.thread, row.cpu)]
            .into_iter()
            .chain(numbers.iter().map(|(.., cell)| cell(row)))
            .collect::<Vec<_>>()
    };
    let lines: Vec<(Vec<String>, String)> = [(heading, table.cause_title.to_owned())]
        .into_iter()
        .chain(rows.iter().map(|row| (cells(row), (table.cause)(row, grouping))))
        .collect();
    let cgroups = cgroup_cells(rows, grouping);
    let mut widths: Vec<_> = (0..=numbers.len())
        .map(|column| {
            lines.iter().map(|(cells, _)| measure_text_width(&cells[column])).max().unwrap_or(0)
        })
        .collect();
    widths[0] = widths[0].min(if grouping == Grouping::Cgroup {
        2 * NAME_COLUMNS_LIMIT
    } else {
        NAME_COLUMNS_LIMIT
    });

    for (index, (cells, cause)) in lines.iter().enumerate() {
        let mut line =
            pad_str(&keep_end(&cells[0], widths[0]), widths[0], Alignment::Left, None).into_owned();
        for (cell, &width) in cells.iter().zip(&widths).skip(1) {
            line += &format!("  {}", pad_str(cell, width, Alignment::Right, None));
        }
        line += cgroups.get(index).map_or("", String::as_str);
        // A cause that does not fit beside the numbers goes on a line of its own below them.
        let fits = is_wide || measure_text_width(&line) + 2 + measure_text_width(cause) <= columns;
        let line = if fits {
            format!("{line}  {cause}")
        } else {
            format!("{}\n    {}", line.trim_end(), truncate_str(cause, columns - 4, "…"))
        };
        writeln!(
            out,
            "{}",
            if index == 0 { style(line.trim_end()).bold() } else { style(line.trim_end()) }
        )?;
    }
    Ok(())
}

/// Returns the cells of the column of pods, containers and units, starting with its title. The list is empty unless the
/// rows are threads or processes and at least one is in a pod, container or unit.
fn cgroup_cells(rows: &[&Row], grouping: Grouping) -> Vec<String> {
    let name = |row: &&Row| row.thread.cgroup.as_deref().and_then(describe::cgroup_name);
    let is_of_tasks = matches!(grouping, Grouping::Thread | Grouping::Process);
    let widths = rows.iter().filter_map(name).map(|name| measure_text_width(&name));
    let Some(width) = widths.max().filter(|_| is_of_tasks) else { return Vec::new() };
    let width = width.clamp("IN".len(), NAME_COLUMNS_LIMIT);
    let names =
        ["IN".to_owned()].into_iter().chain(rows.iter().map(|row| name(row).unwrap_or_default()));
    names.map(|name| format!("  {}", pad_str(&name, width, Alignment::Left, Some("…")))).collect()
}

fn print_histogram(out: &mut impl Write, histogram: &Histogram) -> io::Result<()> {
    const BAR_COLUMNS: u64 = 50;
    let rows = histogram.doublings();
    let most = rows.iter().map(|&(_, count)| count).max().unwrap_or(1);
    writeln!(out, "\n{}", style("WAIT UNDER       COUNT").bold())?;
    for &(below_ns, count) in rows.iter().skip_while(|(_, count)| *count == 0) {
        let bar = "█".repeat((count * BAR_COLUMNS).div_ceil(most) as usize);
        writeln!(out, "{}", format!("{:>10}  {count:>10}  {bar}", duration(below_ns)).trim_end())?;
    }
    writeln!(out)
}
