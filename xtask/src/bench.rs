//! What tracing adds to a pipe ping-pong, beside perf in the same run.
//!
//! Every round runs each contender once, in an order that rotates, so that a machine's drift
//! touches all alike. The workload has CPU 0 to itself and the recorder runs on CPU 1.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xtask::shell::{Run, as_root, cargo, target_folder};
use xtask::tools::{self, Architecture};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_enum, default_value = "record")]
    subject: Subject,
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Round trips in each run
    #[arg(long, default_value_t = 100_000)]
    loops: u32,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Subject {
    /// `perfweave record`
    Record,
    /// The candidate designs for the probes' ring
    Rings,
}

struct Contender {
    name: String,
    /// The workload's command line is appended.
    command: Vec<String>,
    runs: Vec<Measurement>,
}

struct Measurement {
    round_trip_us: f64,
    file_bytes: u64,
    lost: u64,
}

const FILE: &str = "bench.data";

pub fn run(arguments: &Arguments) -> Result<()> {
    ensure!(std::thread::available_parallelism()?.get() >= 2, "the benchmark needs two CPUs");
    let perf = tools::perf("latest")?.display().to_string();
    let contender = |name: &str, command: &[&str]| Contender {
        name: name.to_owned(),
        command: command.iter().map(|&word| word.to_owned()).collect(),
        runs: Vec::new(),
    };
    let mut contenders = vec![
        contender("untraced", &[]),
        contender("perf sched record", &[&perf, "sched", "record", "-o", FILE, "--"]),
    ];
    match arguments.subject {
        Subject::Record => {
            let perfweave = xtask::rust::build_perfweave(Architecture::HOST)?.display().to_string();
            for options in [&[][..], &["--no-samples"]] {
                let command =
                    [&[&perfweave, "record", "-a", "-o", FILE], options, &["--"]].concat();
                contenders
                    .push(contender(&format!("perfweave record {}", options.join(" ")), &command));
            }
        }
        Subject::Rings => {
            let object = crate::ebpf::build("ring-candidates")?.display().to_string();
            cargo().args(["build", "--locked", "--release", "--bin", "ring-candidate"]).run()?;
            let loader = target_folder().join("release/ring-candidate").display().to_string();
            for program in ["empty", "lapped_array", "ring_buffer"] {
                contenders.push(contender(program, &[&loader, &object, program]));
            }
        }
    }

    let scratch = tempfile::tempdir()?;
    for round in 0..arguments.rounds as usize {
        eprint!("\rround {} of {}", round + 1, arguments.rounds);
        for turn in 0..contenders.len() {
            let index = (turn + round) % contenders.len();
            let measurement =
                measure(&contenders[index].command, &perf, arguments.loops, scratch.path())?;
            contenders[index].runs.push(measurement);
        }
    }
    eprintln!();
    print_table(&contenders);
    Ok(())
}

fn measure(recorder: &[String], perf: &str, loops: u32, scratch: &Path) -> Result<Measurement> {
    let workload = ["taskset", "-c", "0", perf, "bench", "sched", "pipe", "-l", &loops.to_string()];
    let output = as_root("taskset")
        .args(["-c", "1"])
        .args(recorder)
        .args(workload)
        .current_dir(scratch)
        .output()?;
    let printed = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    let round_trip_us =
        printed.lines().find_map(|line| line.trim().strip_suffix(" usecs/op")?.parse().ok());
    let round_trip_us = round_trip_us
        .filter(|_| output.status.success())
        .with_context(|| format!("{recorder:?} failed:\n{printed}"))?;

    let (file, mut file_bytes, mut lost) = (scratch.join(FILE), 0, 0);
    if let Ok(metadata) = file.metadata() {
        file_bytes = metadata.len();
        let losses = as_root(perf)
            .args(["script", "--show-lost-events", "--comms", "-", "-F", "tid", "-i"])
            .arg(&file)
            .read()?;
        lost = losses
            .lines()
            .filter_map(|line| {
                line.split_once("PERF_RECORD_LOST lost ")?.1.trim().parse::<u64>().ok()
            })
            .sum();
        std::fs::remove_file(file)?;
    }
    Ok(Measurement { round_trip_us, file_bytes, lost })
}

fn print_table(contenders: &[Contender]) {
    let quartiles = |contender: &Contender| {
        let mut times: Vec<_> = contender.runs.iter().map(|run| run.round_trip_us).collect();
        times.sort_by(f64::total_cmp);
        [1, 2, 3].map(|quarter| times[(times.len() - 1) * quarter / 4])
    };
    let added_us = |contender| quartiles(contender)[1] - quartiles(&contenders[0])[1];
    println!(
        "{:30} {:>7} {:>11} {:>8} {:>8} {:>7} {:>5}",
        "µs per round trip", "median", "quartiles", "added", "of perf", "file", "lost"
    );
    for contender in contenders {
        let ([low, median, high], added) = (quartiles(contender), added_us(contender));
        let share = added / added_us(&contenders[1]);
        let megabytes =
            contender.runs.iter().map(|run| run.file_bytes).max().unwrap_or(0) as f64 / 1e6;
        let lost: u64 = contender.runs.iter().map(|run| run.lost).sum();
        println!(
            "{:30} {median:7.2} {low:5.2}-{high:<5.2} {added:8.2} {share:8.3} {megabytes:4.0} MB {lost:5}",
            contender.name
        );
    }
}
