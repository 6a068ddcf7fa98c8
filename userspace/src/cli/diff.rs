//! `perfweave diff`: compares two recordings, as a table or as a differential flame graph.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::common::{FINE, SymbolArguments, print_json, print_text, say_notes};
use super::filter::{FilterArguments, warn_if_unmatched};
use super::output::{explain_full_disk, refuse_to_replace};
use super::values;
use crate::analysis::diff::{DiffReport, Side, check_comparable};
use crate::analysis::groups::Grouping;
use crate::analysis::profiles::ProfileKind;
use crate::recording::read::{Opened, SavedFile};
use crate::recording::write::destination::Destination;
use crate::text::{Printable, say};
use crate::timeline::replay::Replay;
use crate::views::export::{ExportOptions, Format, differential};
use crate::views::json::diff as json;
use crate::views::text;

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
            print_text(|out| text::diff::print(out, &report, self.top))?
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
        let [before, after] = [&before, &after].map(|file| ExportOptions {
            table: Default::default(),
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
