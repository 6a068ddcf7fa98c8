//! The rows for people.

use std::io::{self, Write};
use std::path::Path;

use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use crate::cli::terminal;
use crate::report::describe;
use crate::report::describe::main_cause;
use crate::report::histogram::Histogram;
use crate::report::latency::{Grouping, LatencyReport, Row};
use crate::saved::Coverage;
use crate::text::{Printable, count, duration, shell_word};

const NAME_COLUMNS_LIMIT: usize = 24;
/// Output that goes to no terminal may still be pasted into one.
const USUAL_COLUMNS: usize = 80;

#[derive(clap::Args)]
pub struct Options {
    /// How many rows the table shows, or 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 15)]
    top: usize,
    /// Show run and blocked time, counts, the median and when the longest wait was
    #[arg(short, long)]
    wide: bool,
    /// Show how the waits are distributed
    #[arg(short = 'H', long)]
    histogram: bool,
}

fn name(row: &Row, grouping: Grouping) -> String {
    let thread = &row.thread;
    match grouping {
        Grouping::Thread => describe::thread(thread),
        Grouping::Process => {
            format!("{}/{}", Printable(thread.comm.bytes()), thread.pid.unwrap_or(thread.tid))
        }
        Grouping::Cgroup => describe::cgroup(thread.cgroup.as_deref()),
        Grouping::Cpu => row.cpu.to_string(),
    }
}

pub fn print(report: &LatencyReport, options: &Options, input: &Path) -> io::Result<()> {
    let LatencyReport { grouping, rows, extent, coverage, lost } = report;
    let mut out = io::stdout().lock();
    let lost = if *lost == 0 { "nothing".to_owned() } else { count(*lost, "record") };
    let cpus = if coverage.has_cpus { count(extent.cpus(), "CPU") + ", " } else { String::new() };
    writeln!(out, "{}, {cpus}{lost} lost", duration(extent.duration_ns()))?;
    if rows.is_empty() {
        return writeln!(out, "No thread matches.");
    }
    let shown = &rows[..if options.top == 0 { rows.len() } else { options.top.min(rows.len()) }];
    let columns = terminal::columns().unwrap_or(USUAL_COLUMNS);
    print_rows(&mut out, *grouping, options.wide, shown, columns)?;
    if shown.len() < rows.len() {
        writeln!(out, "and {} more (--top 0 shows all)", rows.len() - shown.len())?;
    }
    if options.histogram {
        print_histogram(&mut out, &report.histogram())?;
    }

    for note in notes(rows, *coverage) {
        writeln!(out, "{}", textwrap::fill(&note, columns))?;
    }
    let input =
        if input == "perf.data" { String::new() } else { format!(" -i {}", shell_word(input)) };
    let subject = match (grouping, &rows[0]) {
        (Grouping::Thread, row) => format!(" -t {}", row.thread.tid),
        (Grouping::Process, row) => format!(" -p {}", row.thread.pid.unwrap_or(row.thread.tid)),
        (Grouping::Cpu, row) => format!(" -C {}", row.cpu),
        (Grouping::Cgroup, _) => String::new(),
    };
    writeln!(out, "Next: perfweave explain{input}{subject}")
}

/// How far the rows can be trusted, and what they leave out.
fn notes(rows: &[Row], coverage: Coverage) -> Vec<String> {
    let mut notes = Vec::new();
    let total = |of: fn(&Row) -> u64| rows.iter().map(of).fold(0, u64::saturating_add);
    let (wait_ns, kernel_ns) =
        (total(|row| row.wait_ns), total(|row| row.kernel_wait_ns.unwrap_or(0)));
    if kernel_ns > 0 {
        // The kernel counts a wait when it ends.
        let unended_ns = total(|row| row.unended_wait_ns);
        let (mut ours, mut compared_ns) = (format!("Waited {} in all", duration(wait_ns)), wait_ns);
        if unended_ns > wait_ns / 200 {
            notes.push(format!(
                "{ours}, {} of it in waits that were cut short.",
                duration(unended_ns)
            ));
            compared_ns = wait_ns.saturating_sub(unended_ns);
            ours = format!("The other waits took {}", duration(compared_ns));
        }
        let excess = (compared_ns as f64 / kernel_ns as f64 - 1.0) * 100.0;
        notes.push(format!("{ours}; the kernel counted {} ({excess:+.1}%).", duration(kernel_ns)));
    }
    if let unknown_ns @ 1_000_000.. = total(|row| row.unknown_ns) {
        let why = match coverage.has_wakeups {
            true => "events were lost or never reported",
            false => "a sleep and the wait after it look alike here",
        };
        notes.push(format!("{} of thread time is unknown: {why}.", duration(unknown_ns)));
    }
    if !coverage.has_facts {
        notes.extend(coverage.blind_spots().iter().map(|spot| format!("Not shown: {spot}")));
    }
    notes
}

fn print_rows(
    out: &mut impl Write,
    grouping: Grouping,
    is_wide: bool,
    rows: &[Row],
    columns: usize,
) -> io::Result<()> {
    type Column = (&'static str, bool, fn(&Row) -> String);
    let all: [Column; 8] = [
        ("RAN", true, |row| duration(row.run_ns)),
        ("WAITED", false, |row| duration(row.wait_ns)),
        ("BLOCKED", true, |row| duration(row.blocked_ns)),
        ("COUNT", true, |row| row.switches.to_string()),
        ("P50", true, |row| duration(row.waits.percentile_ns(50))),
        ("P99", false, |row| duration(row.waits.percentile_ns(99))),
        ("MAX", false, |row| duration(row.waits.max_ns)),
        ("MAX AT", true, |row| {
            if row.waits.max_ns == 0 { String::new() } else { describe::timestamp(row.max_at_ns) }
        }),
    ];
    let numbers: Vec<_> = all.into_iter().filter(|(_, is_extra, _)| is_wide || !is_extra).collect();
    let title = ["THREAD", "PROCESS", "CGROUP", "CPU"][grouping as usize];
    let heading = [title]
        .into_iter()
        .chain(numbers.iter().map(|(title, ..)| *title))
        .map(str::to_owned)
        .collect();
    let cells = |row| {
        [name(row, grouping)]
            .into_iter()
            .chain(numbers.iter().map(|(.., cell)| cell(row)))
            .collect::<Vec<_>>()
    };
    let lines: Vec<(Vec<String>, String)> = [(heading, "MAIN CAUSE".to_owned())]
        .into_iter()
        .chain(rows.iter().map(|row| (cells(row), main_cause(row, grouping))))
        .collect();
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
        // A cause that does not fit goes below, whole.
        let fits = is_wide || measure_text_width(&line) + 2 + measure_text_width(cause) <= columns;
        let line = if fits {
            format!("{line}  {cause}")
        } else {
            format!("{line}\n    {}", truncate_str(cause, columns - 4, "…"))
        };
        writeln!(
            out,
            "{}",
            if index == 0 { style(line.trim_end()).bold() } else { style(line.trim_end()) }
        )?;
    }
    Ok(())
}

/// Cuts from the front, since the end of a name or a path says most.
fn keep_end(text: &str, columns: usize) -> String {
    let mut ends = text.char_indices().map(|(at, _)| &text[at..]);
    if measure_text_width(text) <= columns {
        text.to_owned()
    } else {
        format!("…{}", ends.find(|end| measure_text_width(end) < columns).unwrap_or_default())
    }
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
