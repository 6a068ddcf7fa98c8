use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use console::style;

use super::common::{FINE, SymbolArguments, print_json, say_notes};
use super::filter::{FilterArguments, warn_if_unmatched};
use super::output::{explain_full_disk, refuse_to_replace};
use super::values;
use crate::analysis::diff::{DiffReport, Side, Verdict, check_comparable};
use crate::analysis::groups::Grouping;
use crate::analysis::profiles::ProfileKind;
use crate::recording::read::{Opened, SavedFile};
use crate::recording::write::destination::Destination;
use crate::text::{Printable, count, duration, say, terminal};
use crate::timeline::replay::Replay;
use crate::views::export::{Format, Request, differential};
use crate::views::json::diff as json;
use crate::views::text::{diff as text, not_shown};

const EXAMPLES: &str = "\
Examples:
  perfweave diff before.data after.data               did the fix help?
  perfweave diff before.data after.data --by cgroup
  perfweave diff before.data after.data -o diff.svg   in which stacks";

/// Show what changed between two recordings, in waits, stalls, their causes and requests
///
/// Figures are for each second, so the recordings may differ in length. A difference counts only if it
/// is beyond what each recording varies by itself.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// The earlier recording or archive
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// What rows are matched by
    #[arg(long, default_value = "comm", value_name = "WHAT", value_parser = values::grouping(&["comm", "cgroup"]))]
    by: Grouping,
    /// How many changed rows to show, or 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// Print every row as JSON
    #[arg(long)]
    json: bool,
    /// Draw a differential flame graph instead; a file that exists becomes FILE.old
    #[arg(short, long, value_name = "FILE.svg", conflicts_with_all = ["json", "by"])]
    output: Option<PathBuf>,
    /// What the flame graph weighs stacks by [default: active]
    #[arg(long, value_enum, requires = "output")]
    profile: Option<ProfileKind>,
    /// Stalls are always compared.
    #[arg(long, hide = true)]
    blocked: bool,
    #[command(flatten)]
    symbols: SymbolArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let inputs = [&*self.before, &self.after];
        ensure!(
            inputs != ["-"; 2].map(Path::new),
            "standard input is only one recording; name a file for the other"
        );
        if let Some(output) = &self.output {
            return self.draw(inputs, output).map(|()| FINE);
        }
        let filter = self.filter.filter();
        let files = [Opened::new(&self.before)?, Opened::new(&self.after)?];
        let [before, after] = files.each_ref().map(|file| Side::read(file, self.by, &filter));
        let sides = [before?, after?];
        if sides.iter().all(|side| side.latency.rows.is_empty()) {
            warn_if_unmatched(&SavedFile::without_binaries(&files[1])?, &filter)?;
        }
        let report = DiffReport::new(sides)?;
        if self.json {
            print_json(&json::Report::new(&report))?
        } else {
            print(&report, self.top)?
        }
        Ok(FINE)
    }

    fn draw(&self, inputs: [&Path; 2], output: &Path) -> Result<()> {
        let name = Printable::path(output);
        ensure!(
            output == "-" || output.extension().is_some_and(|end| end.eq_ignore_ascii_case("svg")),
            "-o draws a flame graph, so end '{name}' in .svg; for the figures, leave -o out"
        );
        inputs.iter().try_for_each(|input| refuse_to_replace(output, input))?;
        let [before, after] = inputs.map(|input| self.symbols.open(input));
        let [(before, mut symbols_before), (after, mut symbols_after)] = [before?, after?];
        for file in [&before, &after] {
            file.index.omissions.clause().inspect(|missing| {
                say!("{} is incomplete: {missing}.", Printable::path(&file.path))
            });
        }
        let (profile, filter) = (self.profile.unwrap_or(ProfileKind::Active), self.filter.filter());
        let coverages = [&before, &after].map(|file| (&*file.path, Replay::new(file).coverage));
        for (path, coverage) in coverages {
            filter
                .check_against(coverage)
                .with_context(|| format!("cannot compare {}", Printable::path(path)))?;
        }
        warn_if_unmatched(&after, &filter)?;
        if profile != ProfileKind::Cpu {
            [&before, &after]
                .into_iter()
                .try_for_each(|file| Replay::new(file).with_switches().map(drop))?;
            check_comparable(coverages)?;
        }
        let [before, after] = [&before, &after].map(|file| Request {
            file,
            format: Format::Flamegraph,
            profile,
            event_name: None,
            filter: filter.clone(),
            shows_blocks: false,
            closing_notes: &[],
        });
        let destination = Destination::open_for_whole_file(output)?;
        let mut out = BufWriter::new(destination.file()?);
        differential::write(
            [(&before, &mut symbols_before), (&after, &mut symbols_after)],
            &mut out,
        )
        .and_then(|()| Ok(out.flush()?))
        .map_err(|error| explain_full_disk(error, output))?;
        say_notes(symbols_after.missing());
        if destination.is_regular_file() {
            destination.put_in_place()?;
            say!("Wrote {name}; open it in a browser");
        }
        Ok(())
    }
}

fn print(report: &DiffReport, top: usize) -> io::Result<()> {
    let (mut out, columns) = (BufWriter::new(io::stdout().lock()), terminal::columns());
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
        writeln!(out, "\n{}", style(text::heading("REQUESTS")).bold())?;
        changes.iter().try_for_each(|change| writeln!(out, "{}", text::change(change, "")))?;
    }
    if !shown.is_empty() {
        writeln!(out, "\n{}", style(text::heading("IN EACH SECOND")).bold())?;
    }
    for line in shown.iter().flat_map(|row| text::row(report, row)) {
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
            "Where it cannot tell, a figure rests on too few events, or leaves out requests or waits that had not ended. Record for longer.".to_owned(),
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
    out.flush()
}
