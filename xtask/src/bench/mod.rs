//! Benchmarks. Each figure is beside a peer's from the same run: every round runs each tool
//! once, in an order that rotates, so that changes in the machine's speed affect all equally.

mod commands;
mod overhead;
mod plot;
mod requests;
mod spread;
mod stacks;
mod stage;
mod steady;

use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xtask::shell::{Run, as_root, cargo, is_root};

use stage::Stage;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to measure [default: all but rings and soak]
    #[arg(value_enum)]
    subjects: Vec<Subject>,
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Draw the time added to the pipe workload, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Subject {
    /// Ping-pong through a pipe, on one CPU
    Pipe,
    /// `perf bench sched messaging`, on all CPUs
    Messaging,
    /// Forks and execs at a high rate
    Forks,
    /// redis-server under redis-benchmark
    Redis,
    /// `--call-graph unwind` on PostgreSQL, Redis and Python
    Stacks,
    /// `--request`, on a bare function and on PostgreSQL
    Requests,
    /// Start-up, and the commands that read files
    Commands,
    /// `blame`, `diff` and Parquet, beside `latency`
    Views,
    /// Loss with every CPU switching for 30 s
    FlatOut,
    /// The cost of `watch` and of `top` at 20,000 switches a second
    Watch,
    /// Draining, the pipeline and the writer, on synthetic rings for 8 to 256 CPUs
    Pipeline,
    /// The candidate designs for the probes' ring
    Rings,
    /// `watch` through 20 minutes of heavy load
    Soak,
}

/// Where an ordinary user has put the programs for root to run.
const PREPARED: &str = "PERFWEAVE_BENCH_PROGRAMS";

pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!(std::thread::available_parallelism()?.get() >= 2, "the benchmarks need two CPUs");
    let every = <Subject as clap::ValueEnum>::value_variants();
    let subjects = if arguments.subjects.is_empty() {
        &every[..Subject::Rings as usize]
    } else {
        &arguments.subjects
    };
    let programs = match std::env::var_os(PREPARED) {
        Some(programs) => programs.into(),
        None => {
            if subjects.contains(&Subject::Pipeline) {
                println!("\n## Pipeline, for each event\n");
                cargo()
                    .args([
                        "bench",
                        "--locked",
                        "--quiet",
                        "-p",
                        "perfweave",
                        "--features",
                        "unstable-bench",
                        "--bench",
                        "pipeline",
                    ])
                    .run()?;
            }
            stage::prepare()?
        }
    };
    if !is_root() {
        let mut again = as_root("env");
        again.arg(format!("{PREPARED}={}", programs.display())).arg(std::env::current_exe()?);
        return Err(again.args(std::env::args_os().skip(1)).exec().into());
    }

    let stage = Stage::new(programs, arguments.rounds as usize)?;
    for subject in subjects {
        match subject {
            Subject::Pipe => {
                let added = overhead::compare(
                    &stage,
                    &overhead::PIPE,
                    &[&overhead::TRACERS[..], &overhead::COMPRESSING].concat(),
                )?;
                arguments.plot.iter().try_for_each(|path| {
                    std::fs::write(path, plot::bars(&added[..overhead::TRACERS.len() - 1]))
                })?;
            }
            Subject::Messaging => {
                _ = overhead::compare(&stage, &overhead::MESSAGING, &overhead::TRACERS)?
            }
            Subject::Forks => _ = overhead::compare(&stage, &overhead::FORKS, &overhead::TRACERS)?,
            Subject::Redis => _ = overhead::compare(&stage, &overhead::REDIS, &overhead::TRACERS)?,
            Subject::Rings => _ = overhead::compare(&stage, &overhead::PIPE, &overhead::RINGS)?,
            Subject::Stacks => stacks::compare(&stage)?,
            Subject::Requests => requests::compare(&stage)?,
            Subject::Commands => commands::compare(&stage)?,
            Subject::Views => commands::views(&stage)?,
            Subject::FlatOut => steady::flat_out(&stage)?,
            Subject::Watch => steady::watch(&stage).and_then(|()| steady::top(&stage))?,
            Subject::Soak => steady::soak(&stage)?,
            Subject::Pipeline => {}
        }
    }
    Ok(())
}
