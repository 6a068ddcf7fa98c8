//! `perfweave requests`: says how long requests took, and why the slow ones were slow.

use std::io::{self, Write};

use anyhow::Result;

use super::common::{FINE, Input, after_omissions, print_json, print_text};
use super::explain::DelayArguments;
use super::filter::{WITHOUT_CHILDREN, warn_if_unmatched};
use crate::analysis::requests::{Choice, RequestReport};
use crate::programs::symbols::Symbols;
use crate::recording::read::SavedFile;
use crate::text::say;
use crate::timeline::replay::Replay;
use crate::views::json::requests as json;
use crate::views::text::requests as text;
use crate::views::text::servers::RequestGrouping;

const EXAMPLES: &str = "\
Examples:
  perfweave record --full --request-label auto -p 1234 --duration 10s
  perfweave requests                         each server's slowest requests, and why they were slow
  perfweave requests --port 8000 --by label  every path or statement of one server
  perfweave requests --worst 20 --time 812,815";

/// Say how long requests took, and why the slow ones were slow
///
/// It reads a recording that was made with --sockets, --full or --request. Each of the worst is split into
/// queueing, calls, and running, waiting and blocked time, following wakers, and its parts add up to it exactly.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// How many requests to explain
    #[arg(long, value_name = "N", default_value_t = 5)]
    worst: usize,
    /// Keep only the requests that came to this TCP port; in a recording with --request, this chooses the sockets' requests
    #[arg(long, value_name = "N")]
    port: Option<u16>,
    /// List every server, or every label, and not only the slowest
    #[arg(long, value_name = "GROUP")]
    by: Option<RequestGrouping>,
    #[command(flatten)]
    shown: DelayArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let (file, mut symbols) = self.shown.symbols.open(self.input.path())?;
        after_omissions(&file.index.omissions, self.shown.json, || self.report(&file, &mut symbols))
    }

    fn report(&self, file: &SavedFile, symbols: &mut Symbols) -> Result<u8> {
        let (mut replay, filter) = (Replay::new(file), self.shown.filter.filter());
        replay.follows_sockets |= self.port.is_some();
        let choice = self.port.map_or(Choice::All, Choice::Port);
        let report = RequestReport::new(&replay, &filter, choice, self.worst, symbols)?;
        let is_empty = report.whole.endings.iter().all(|&count| count == 0);
        let is_unmatched = is_empty && warn_if_unmatched(file, &filter)?;
        if is_empty && !is_unmatched && report.has_any && !filter.pids.is_empty() {
            say!("perfweave: no request is of that process; {WITHOUT_CHILDREN}");
        }
        if let Some(port) = self.port.filter(|_| is_empty && !is_unmatched && report.has_any) {
            say!(
                "perfweave: no request came to port {port}; `perfweave requests --by server` lists the servers"
            );
        }
        if self.shown.json {
            let spots = replay.coverage.blind_spots_of_requests();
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
            writeln!(io::stdout(), "{}", text::summary(&report, replay.follows_sockets).concat())?;
        } else {
            print_text(|out| {
                text::print(out, &report, &replay, (self.by, self.shown.depth), symbols.missing())
            })?;
        }
        Ok(FINE)
    }
}
