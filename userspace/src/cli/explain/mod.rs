mod data;
mod prose;

use std::path::PathBuf;

use anyhow::Result;

use super::filter::FilterArguments;
use super::{FINE, Input, print_json, values};
use crate::binaries::cache::BuildIdCache;
use crate::report::explain::{Question, explain};
use crate::saved::replay::Replay;
use crate::symbols::Symbols;

const EXAMPLES: &str = "\
Examples:
  perfweave explain                          the worst delays in the recording
  perfweave explain -t 1234 --worst 1
  perfweave explain --comm worker --blocked  who it was waiting for, and what held them up";

/// Split the worst delays among their causes
///
/// A delay runs from a thread's wake-up or preemption until it is on a CPU. Its parts add up to it
/// exactly.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    #[command(flatten)]
    input: Input,
    /// How many delays to explain
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = values::positive::<usize>)]
    worst: usize,
    /// Count the block before each delay too, and follow who ended it; timed sleeps do not count
    #[arg(long)]
    blocked: bool,
    /// Print every part as JSON
    #[arg(long)]
    json: bool,
    /// Where the recording's binaries were copied [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    #[command(flatten)]
    filter: FilterArguments,
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let file = self.input.open()?;
        let replay = Replay::new(&file)?;
        let cache_root = self.buildid_dir.unwrap_or_else(BuildIdCache::default_root);
        let mut symbols =
            Symbols::new(&file.survey.contents.features, file.survey.kernel_start, cache_root);
        let question = Question {
            filter: self.filter.filter(),
            worst: self.worst,
            includes_blocks: self.blocked,
        };
        let delays = explain(&replay, &question, &mut symbols)?;
        if self.json {
            print_json(&data::report(&delays, replay.abilities))?;
        } else {
            prose::print(&delays, replay.abilities, self.blocked)?;
        }
        Ok(FINE)
    }
}
