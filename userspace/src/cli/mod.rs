//! The command line: parses it, runs the command, and turns the outcome into an exit status.

mod archive;
mod blame;
mod check;
pub mod common;
mod completions_and_man;
mod diff;
mod doctor;
mod explain;
mod export;
mod filter;
mod latency;
mod output;
mod perf_hints;
mod perf_options;
mod record;
mod repair;
mod report;
mod request_options;
mod requests;
mod target;
mod top;
mod values;
mod watch;

use std::io;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use common::{ERROR, FINE};
use log::LevelFilter;

use crate::text::say;

const EXAMPLES: &str = "\
Examples:
  sudo perfweave record --full --request-label auto -p 1234 --duration 10s
  sudo perfweave report                  what held that server up, and why
  sudo perfweave record --duration 3s    the whole machine, to perf.data
  sudo perfweave latency                 who waited longest for a CPU
  sudo perfweave blame --by cgroup       which pod or service delays which
  sudo perfweave export -o report.html
  sudo perfweave top                     who waits now
  sudo perfweave watch --dir incidents   save the moments when a thread waits too long";

/// Records the Linux scheduler cheaply as standard perf.data, and says why threads waited or stalled
#[derive(Parser)]
// As in perf, an option may be given again, and the last counts.
#[command(args_override_self = true)]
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
    Report(report::Arguments),
    Watch(Box<watch::Arguments>),
    Top(top::Arguments),
    Latency(latency::Arguments),
    Explain(explain::Arguments),
    Blame(blame::Arguments),
    Requests(requests::Arguments),
    Diff(diff::Arguments),
    Export(export::Arguments),
    Archive(archive::Arguments),
    Check(check::Arguments),
    Repair(repair::Arguments),
    Doctor(doctor::Arguments),
    Completions(completions_and_man::Completions),
    #[command(hide = true)]
    ManPages(completions_and_man::ManPages),
}

pub fn main() -> ExitCode {
    let words = std::env::args_os().collect();
    let arguments =
        match perf_options::parse_with_levels(words, |words| Arguments::try_parse_from(words)) {
            Ok(arguments) => arguments,
            Err(error) => {
                let Some(advice) = perf_hints::advice(&error) else { error.exit() };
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
        Command::Report(arguments) => arguments.run(),
        Command::Watch(arguments) => arguments.run(),
        Command::Top(arguments) => arguments.run(),
        Command::Latency(arguments) => arguments.run(),
        Command::Explain(arguments) => arguments.run(),
        Command::Blame(arguments) => arguments.run(),
        Command::Requests(arguments) => arguments.run(),
        Command::Diff(arguments) => arguments.run(),
        Command::Export(arguments) => arguments.run(),
        Command::Archive(arguments) => arguments.run(),
        Command::Check(arguments) => arguments.run(),
        Command::Repair(arguments) => arguments.run(),
        Command::Doctor(arguments) => arguments.run(),
        Command::Completions(arguments) => arguments.run(Arguments::command()),
        Command::ManPages(arguments) => arguments.run(Arguments::command()),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        // A broken pipe is no error, because it means that the reader has seen enough.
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
