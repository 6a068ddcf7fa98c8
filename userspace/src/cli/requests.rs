//! `perfweave requests`: says how long requests took, and why the slow ones were slow.

use std::io::{self, Write};

use anyhow::Result;

use super::common::{FINE, Input, after_omissions, print_json, print_text};
use super::explain::DelayArguments;
use super::filter::{WITHOUT_CHILDREN, warn_if_unmatched};
use crate::analysis::requests::RequestReport;
use crate::programs::symbols::Symbols;
use crate::recording::read::SavedFile;
use crate::text::say;
use crate::timeline::replay::Replay;
use crate::views::json::requests as json;
use crate::views::text::requests as text;

const EXAMPLES: &str = "\
Examples:
  perfweave record --full --request postgres --request-label arg0:str --duration 10s
  perfweave requests                         the slowest queries, and why they were slow
  perfweave requests --worst 20 --time 812,815";

/// Say how long requests took, and why the slow ones were slow
///
/// It reads a recording that was made with --request. Each of the worst is split into running, waiting
/// and blocked time, following wakers, and its parts add up to it exactly.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// How many requests to explain
    #[arg(long, value_name = "N", default_value_t = 5)]
    worst: usize,
    #[command(flatten)]
    shown: DelayArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let (file, mut symbols) = self.shown.symbols.open(self.input.path())?;
        after_omissions(&file.index.omissions, self.shown.json, || self.report(&file, &mut symbols))
    }

    fn report(&self, file: &SavedFile, symbols: &mut Symbols) -> Result<u8> {
        let (replay, filter) = (Replay::new(file), self.shown.filter.filter());
        let report = RequestReport::new(&replay, &filter, self.worst, symbols)?;
        let is_empty = report.endings.iter().all(|&count| count == 0);
        let is_unmatched = is_empty && warn_if_unmatched(file, &filter)?;
        if is_empty && !is_unmatched && report.has_any && !filter.pids.is_empty() {
            say!("perfweave: no request is of that process; {WITHOUT_CHILDREN}");
        }
        if self.shown.json {
            let spots = replay.coverage.blind_spots_for(true);
            print_json(&json::report(
                &report,
                &file.index.omissions,
                self.shown.depth,
                spots,
                symbols.missing(),
            ))?;
            return Ok(FINE);
        }
        if is_unmatched {
            writeln!(io::stdout(), "{}", text::summary(&report).concat())?;
        } else {
            print_text(|out| {
                text::print(out, &report, &replay, self.shown.depth, symbols.missing())
            })?;
        }
        Ok(FINE)
    }
}
