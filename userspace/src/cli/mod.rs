//! The command line: parses it, runs the command, and turns the outcome into an exit status.

mod check;
mod doctor;
mod explain;
mod export;
mod filter;
mod latency;
mod output;
mod perf_habits;
mod record;
mod repair;
mod shell_help;
mod target;
mod terminal;
mod values;
mod watch;

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use log::LevelFilter;

use crate::binaries::cache::BuildIdCache;
use crate::saved::SavedFile;
use crate::symbols::Symbols;
use crate::text::say;

const FINE: u8 = 0;
const FINDINGS: u8 = 1;
const ERROR: u8 = 2;

const EXAMPLES: &str = "\
Examples:
  sudo perfweave record --duration 3s    the whole machine, to perf.data
  sudo perfweave latency                 who waited longest, and why
  sudo perfweave export -o report.html
  sudo perfweave watch --dir incidents   save the moments when a thread waits too long";

/// Records the Linux scheduler cheaply as standard perf.data, and says why threads waited
#[derive(Parser)]
#[command(version, max_term_width = 100, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Show diagnostics, the probes' own included
    #[arg(short, long, global = true, display_order = 100)]
    verbose: bool,
}

#[derive(Subcommand)]
enum Command {
    Record(Box<record::Arguments>),
    Watch(Box<watch::Arguments>),
    Latency(latency::Arguments),
    Explain(explain::Arguments),
    Export(export::Arguments),
    Check(check::Arguments),
    Repair(repair::Arguments),
    Doctor(doctor::Arguments),
    Completions(shell_help::Completions),
    #[command(hide = true)]
    ManPages(shell_help::ManPages),
}

#[derive(clap::Args)]
struct Input {
    /// The recording to read, or - for standard input
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    input: PathBuf,
}

impl Input {
    fn open(&self) -> anyhow::Result<SavedFile> {
        SavedFile::open(&self.input)
    }
}

#[derive(clap::Args)]
struct SymbolArguments {
    /// Where the recording's binaries were copied [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
}

impl SymbolArguments {
    fn of(&self, file: &SavedFile) -> Symbols {
        let cache_root = self.buildid_dir.clone().unwrap_or_else(BuildIdCache::default_root);
        Symbols::new(&file.index.contents.features, file.index.kernel_start, cache_root)
    }
}

#[derive(clap::Args)]
#[command(next_help_heading = "Symbols")]
struct CacheArguments {
    /// Where to copy the binaries that samples hit [default: ~/.debug]
    #[arg(long, value_name = "DIR")]
    buildid_dir: Option<PathBuf>,
    /// Copy no binaries
    #[arg(short = 'N', long, conflicts_with = "buildid_dir")]
    no_buildid_cache: bool,
}

impl CacheArguments {
    fn root(self) -> Option<PathBuf> {
        (!self.no_buildid_cache)
            .then(|| self.buildid_dir.unwrap_or_else(BuildIdCache::default_root))
    }
}

pub fn main() -> ExitCode {
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let Some(advice) = perf_habits::advice(&error) else { error.exit() };
            say!("perfweave: {advice}");
            return ExitCode::from(ERROR);
        }
    };
    if arguments.verbose {
        let mut logger = env_logger::Builder::new();
        logger.filter_level(LevelFilter::Debug).filter_module("aya", LevelFilter::Warn).init();
    }
    let outcome = match arguments.command {
        Command::Record(arguments) => arguments.run(),
        Command::Watch(arguments) => arguments.run(),
        Command::Latency(arguments) => arguments.run(),
        Command::Explain(arguments) => arguments.run(),
        Command::Export(arguments) => arguments.run(),
        Command::Check(arguments) => arguments.run(),
        Command::Repair(arguments) => arguments.run(),
        Command::Doctor(arguments) => arguments.run(),
        Command::Completions(arguments) => arguments.run(Arguments::command()),
        Command::ManPages(arguments) => arguments.run(Arguments::command()),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        // Whoever was reading has seen enough.
        if error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
        {
            return FINE;
        }
        say!("perfweave: {error:#}");
        ERROR
    }))
}

fn block_on(command: impl Future<Output = anyhow::Result<u8>>) -> anyhow::Result<u8> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    use io::Write;
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}

/// As in `record type 84 (3 times), header feature 32`.
fn listed(counts: &BTreeMap<String, u64>) -> String {
    let item = |(name, &times): (&String, &u64)| {
        if times == 1 { name.clone() } else { format!("{name} ({times} times)") }
    };
    counts.iter().map(item).collect::<Vec<_>>().join(", ")
}
