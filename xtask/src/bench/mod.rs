//! Benchmarks. Each figure is beside a peer's from the same run: every round runs each tool
//! once, in an order that rotates, so that changes in the machine's speed affect all equally.

mod background;
mod commands;
mod cpu_meter;
mod estimate;
mod overhead;
mod plot;
mod requests;
mod rounds;
mod runtimes;
mod scale;
mod spread;
mod stacks;
mod stage;
mod steady;
mod tracers;
mod workloads;

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use xtask::shell::{Run, as_root, cargo, is_root};

use stage::Stage;
use tracers::Tracer;

#[derive(clap::Args)]
pub struct Arguments {
    /// What to measure [default: all but rings and the soaks]
    #[arg(value_enum)]
    subjects: Vec<Subject>,
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Leave out these tracers, by their names in the tables
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    skip: Vec<String>,
    /// Measure another build of perfweave too, given by its absolute path
    #[arg(long, value_name = "PROGRAM")]
    baseline: Option<PathBuf>,
    /// Draw the time added to the pipe workload, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Subject {
    /// Ping-pong through a pipe, on one CPU
    Pipe,
    /// The same with `-z`, beside Perfetto's file
    Compressed,
    /// `perf bench sched messaging`, on all CPUs
    Messaging,
    /// Forks and execs at a high rate
    Forks,
    /// The same for seconds at a time, for the tracers' own CPU
    ForkStorm,
    /// redis-server under redis-benchmark
    Redis,
    /// PostgreSQL under pgbench
    Postgres,
    /// `--call-graph unwind` on PostgreSQL, Redis and Python
    Stacks,
    /// `--runtimes` on Flask and on Symfony, beside py-spy
    Runtimes,
    /// `--request`, on a bare function
    Requests,
    /// `--sockets` on a bare server, and beside `--request` on PostgreSQL
    Sockets,
    /// Start-up, and the commands that read files
    Commands,
    /// `blame`, `diff` and Parquet, beside `latency`
    Views,
    /// Each report and `top`, with 20,000 threads runnable at once
    Crowd,
    /// `explain`, `requests` and the HTML report on 1.5 GB of PostgreSQL, beside `latency`
    LargeFile,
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
    /// The same with `--full`, in a guest
    SoakFull,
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
            let has_runtimes = subjects.contains(&Subject::Runtimes);
            stage::prepare(if has_runtimes { runtimes::programs()? } else { Vec::new() })?
        }
    };
    if !is_root() {
        let mut again = as_root("env");
        again.arg(format!("{PREPARED}={}", programs.display())).arg(std::env::current_exe()?);
        return Err(again.args(std::env::args_os().skip(1)).exec().into());
    }

    let stage = Stage::new(programs, arguments.rounds as usize)?;
    let all = tracers::all(arguments.baseline.as_deref());
    let compare = |workload, tracers: &[Tracer]| {
        let is_chosen = |tracer: &&Tracer| !arguments.skip.contains(&tracer.name);
        overhead::compare(
            &stage,
            workload,
            &Vec::from_iter(tracers.iter().filter(is_chosen).cloned()),
        )
    };
    for subject in subjects {
        match subject {
            Subject::Pipe => {
                let added = compare(&workloads::PIPE, &all)?;
                arguments.plot.iter().try_for_each(|path| fs::write(path, plot::bars(&added)))?;
            }
            Subject::Compressed => _ = compare(&workloads::PIPE, &tracers::compressing())?,
            Subject::Messaging => _ = compare(&workloads::MESSAGING, &all)?,
            Subject::Forks => _ = compare(&workloads::FORKS, &all)?,
            Subject::ForkStorm => _ = compare(&workloads::FORK_STORM, &all)?,
            Subject::Redis => _ = compare(&workloads::REDIS, &all)?,
            Subject::Postgres => _ = compare(&workloads::POSTGRES, &all)?,
            Subject::Rings => _ = compare(&workloads::PIPE, &tracers::rings())?,
            Subject::Stacks => stacks::compare(&stage)?,
            Subject::Runtimes => runtimes::compare(&stage)?,
            Subject::Requests => requests::compare(&stage)?,
            Subject::Sockets => requests::compare_sockets(&stage)?,
            Subject::Commands => commands::compare(&stage)?,
            Subject::Views => commands::views(&stage)?,
            Subject::Crowd => scale::crowd(&stage)?,
            Subject::LargeFile => scale::large_file(&stage)?,
            Subject::FlatOut => steady::flat_out(&stage)?,
            Subject::Watch => steady::watch(&stage).and_then(|()| steady::top(&stage))?,
            Subject::Soak => steady::soak(&stage, false)?,
            Subject::SoakFull => steady::soak(&stage, true)?,
            Subject::Pipeline => {}
        }
    }
    Ok(())
}
