//! `perfweave report`: says what is wrong in a recording, with the costliest problem first.

use anyhow::Result;

use super::common::{FINE, Input, SymbolArguments, after_omissions, print_json, print_text};
use super::filter::{FilterArguments, warn_if_unmatched};
use crate::analysis::report::Report;
use crate::programs::symbols::Symbols;
use crate::recording::read::SavedFile;
use crate::timeline::replay::Replay;
use crate::views::text::next_command::Source;
use crate::views::{json, text};

const EXAMPLES: &str = "\
Examples:
  perfweave record --full --request-label auto -p 1234 --duration 10s
  perfweave report                       what held it up, and why
  perfweave report -G shop               only what held up this pod or service
  perfweave report --time 812,815 --json";

/// Say what is wrong, and why
///
/// Each finding names a cause, its victims and the time that they lost, and the costliest comes first. The report is about the
/// recording's target, or about the whole machine if there was none. For a profile by function, run perf's own report
/// on the same file.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// How many findings to show, or 0 for all [default: as many as fit on a screen]
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Print every finding, with its example, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    symbols: SymbolArguments,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let (file, symbols) = self.symbols.open(self.input.path())?;
        let mut symbols = symbols.brief();
        after_omissions(&file.index.omissions, self.json, || self.report(&file, &mut symbols))
    }

    fn report(&self, file: &SavedFile, symbols: &mut Symbols) -> Result<u8> {
        let (replay, filter) = (Replay::new(file).with_switches()?, self.filter.filter());
        let report = Report::read(&replay, &filter, symbols)?;
        let is_unmatched = !report.has_match && warn_if_unmatched(file, &filter)?;
        let source = Source { input: self.input.path(), buildid_dir: self.symbols.buildid_dir() };
        if self.json {
            print_json(&json::report::report(&report, &replay, source, symbols.missing()))?;
        } else if !is_unmatched {
            print_text(|out| text::report::print(out, &report, self.top, source, replay.coverage))?;
        }
        Ok(FINE)
    }
}
