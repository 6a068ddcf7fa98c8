//! The command line: parses it, runs the command, and turns the outcome into an exit status.

mod doctor;
mod record;
mod values;

use std::io;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use log::LevelFilter;

use crate::text::say;

const FINE: u8 = 0;
const FINDINGS: u8 = 1;
const ERROR: u8 = 2;

/// Records the Linux scheduler cheaply, as perf.data that stock perf reads
#[derive(Parser)]
#[command(version, max_term_width = 100)]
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
    Doctor(doctor::Arguments),
}

pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if arguments.verbose {
        let mut logger = env_logger::Builder::new();
        logger.filter_level(LevelFilter::Debug).filter_module("aya", LevelFilter::Warn).init();
    }
    let outcome = match arguments.command {
        Command::Record(arguments) => arguments.run(),
        Command::Doctor(arguments) => arguments.run(),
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

fn print_json(value: &impl serde::Serialize) -> anyhow::Result<()> {
    use io::Write;
    Ok(writeln!(io::stdout(), "{}", serde_json::to_string_pretty(value)?)?)
}
