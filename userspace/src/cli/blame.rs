use std::io::{self, BufWriter, Write};

use anyhow::Result;
use console::{Alignment, measure_text_width, pad_str, style};

use super::common::{FINE, Input, print_json, print_omissions};
use super::filter::{FilterArguments, warn_if_unmatched};
use super::values;
use crate::analysis::Filter;
use crate::analysis::blame::{BlameReport, Counted};
use crate::analysis::groups::Grouping;
use crate::recording::read::{Opened, SavedFile};
use crate::text::{duration, terminal};
use crate::timeline::describe;
use crate::views::json::blame as json;
use crate::views::text::{blame as text, next_command, not_shown};

const EXAMPLES: &str = "\
Examples:
  perfweave blame --by cgroup                 which pod or service delays which
  perfweave blame --by cgroup -G shop/api-*   is it the quota or a neighbour?
  perfweave blame --blocked                   who waits for whom, and where the chains end";

const REASONS_SHOWN: usize = 4;
const BOTTLENECKS_SHOWN: usize = 3;
/// A longer name has a line of its own.
const NAME_COLUMNS_LIMIT: usize = 22;

/// Show who held up whom: a neighbour, a victim's own threads or its quota
///
/// The sums are those of `latency`. The filters choose the victims, and a culprit can be anyone.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// What victims and culprits stand for
    #[arg(long, default_value = "thread", value_name = "WHAT")]
    #[arg(value_parser = values::grouping(&["thread", "comm", "process", "cgroup"]))]
    by: Grouping,
    /// Count stalls too, and point out the threads and resources where most chains of them end
    #[arg(long)]
    blocked: bool,
    /// With --blocked, count all blocked time, also that of threads which slept or waited for work
    #[arg(long, requires = "blocked")]
    idle: bool,
    /// How many victims the table shows, or 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print every edge as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let counted = match (self.blocked, self.idle) {
            (false, _) => Counted::Waits,
            (_, false) => Counted::WaitsAndStalls,
            _ => Counted::WaitsAndBlocks,
        };
        let (file, filter) = (Opened::new(self.input.path())?, self.filter.filter());
        let report = BlameReport::read(&file, self.by, &filter, counted)?;
        if self.json {
            print_json(&json::Report::new(&report))?;
        } else {
            print(&report, self.top, &filter, &file)?;
        }
        if report.victims.is_empty() {
            warn_if_unmatched(&SavedFile::without_binaries(&file)?, &filter)?;
        }
        Ok(FINE)
    }
}

fn print(report: &BlameReport, top: usize, filter: &Filter, file: &Opened) -> io::Result<()> {
    let &BlameReport { grouping, counted, ref victims, .. } = report;
    let mut out = BufWriter::new(io::stdout().lock());
    if report.has_match {
        let heading = describe::recording(&report.extent, report.coverage, &report.omissions);
        writeln!(out, "{}", terminal::wrapped(&heading))?;
    } else {
        print_omissions(&mut out, &report.omissions)?;
    }
    let Some(first) = victims.first() else {
        writeln!(
            out,
            "{}",
            if report.has_match { "No thread was held up." } else { "No thread matches." }
        )?;
        return out.flush();
    };
    let shown = &victims[..if top == 0 { victims.len() } else { top.min(victims.len()) }];
    let names: Vec<_> =
        shown.iter().map(|of| describe::group_in_full(grouping, &of.thread, 0)).collect();
    let widths = names.iter().map(|name| measure_text_width(name));
    let width =
        widths.filter(|&width| width <= NAME_COLUMNS_LIMIT).fold("VICTIM".len(), usize::max);
    let columns = terminal::columns();
    let line = |name: &str, time: &str, reason: &str| {
        let name = pad_str(name, width, Alignment::Left, None);
        terminal::fitted(&format!("{name}  {time:>8}  {reason}"), columns)
    };
    let title = if counted == Counted::Waits { "WAITED" } else { "HELD UP" };
    writeln!(out, "{}", style(line("VICTIM", title, "BECAUSE OF")).bold())?;
    for (victim, mut name) in shown.iter().zip(names) {
        if measure_text_width(&name) > width {
            writeln!(out, "{}", terminal::fitted(&std::mem::take(&mut name), columns))?;
        }
        let mut time = duration(victim.ns);
        for reason in text::reasons(victim, grouping, REASONS_SHOWN) {
            let what =
                format!("{:>3}% {}", describe::percent(reason.ns, victim.ns), reason.in_words());
            writeln!(
                out,
                "{}",
                line(&std::mem::take(&mut name), &std::mem::take(&mut time), &what)
            )?;
        }
    }
    if shown.len() < victims.len() {
        writeln!(out, "and {} more (--top 0 shows all)", victims.len() - shown.len())?;
    }
    if !report.bottlenecks.is_empty() {
        writeln!(out, "\n{}", style(" HELD UP  IN THE END BY").bold())?;
        for total in report.bottlenecks.iter().take(BOTTLENECKS_SHOWN) {
            let line = format!("{:>8}  {}", duration(total.ns), text::bottleneck(total));
            writeln!(out, "{}", terminal::fitted(&line, columns))?;
        }
        writeln!(out)?;
    }
    if report.idle_ns > 0 {
        let idle = duration(report.idle_ns);
        writeln!(out, "Left out: {idle} in which threads were idle or asleep (--idle counts it).")?;
    }
    let command = match counted {
        Counted::Waits => "explain",
        Counted::WaitsAndStalls => "explain --blocked",
        Counted::WaitsAndBlocks => "explain --blocked --idle",
    };
    next_command::print(
        &mut out,
        command,
        &file.path,
        &next_command::narrowed(filter, grouping, &first.thread, 0),
    )?;
    not_shown::print(&mut out, &report.blind_spots(report.coverage.for_tables()), report.coverage)?;
    out.flush()
}
