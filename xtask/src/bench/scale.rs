//! The reports on a crowded CPU, and on a large recording of a server.

use anyhow::{Context, Result};

use super::commands::measure;
use super::spread::Spread;
use super::stage::{Stage, number_before};

const HERD_THREADS: [u32; 2] = [5000, 20_000];
const ON_A_CROWD: [&str; 13] = [
    "report",
    "latency",
    "latency --blocked --json",
    "explain --blocked",
    "blame --blocked",
    "requests",
    "diff $file",
    "export -o out.html",
    "export -o out.parquet",
    "export -o out.pftrace --blocked",
    "export -o out.pprof --profile wait",
    "export -o out.svg --profile wall",
    "check",
];
const LIVE_ON_A_CROWD: [&str; 3] = [
    "top --count 3",
    "top --count 3 --json --blocked -p $$",
    "watch --dir incidents --duration 3s",
];

const LARGE_BYTES: u64 = 1_500_000_000;
/// The first is what the others are measured against.
const ON_A_LARGE_FILE: [&str; 6] =
    ["latency", "explain", "explain --blocked", "requests", "report", "export -o out.html"];

fn reading(command: &str, file: &str) -> String {
    format!("perfweave {} {file}", command.replace("$file", file))
}

/// Thousands of threads become runnable at once, beside a program that serves requests.
pub fn crowd(stage: &Stage) -> Result<()> {
    for threads in HERD_THREADS {
        stage.run(&format!(
            "perfweave record -q -o herd{threads} --request $BIN/requests:handle -- sh -c 'requests many:20000 & work herd:{threads}; wait'; sync"
        ))?;
    }
    let [few, many] = HERD_THREADS;
    println!(
        "\n## A crowded CPU\n\n| Command | {few} threads, s | MiB | {many} threads, s | MiB |\n|---|---:|---:|---:|---:|"
    );
    for command in ON_A_CROWD {
        let runs = stage.interleave(&HERD_THREADS, |threads| {
            measure(stage, &reading(command, &format!("herd{threads}")))
        })?;
        print_row(command, &runs);
    }
    for command in LIVE_ON_A_CROWD {
        let runs = stage.interleave(&HERD_THREADS, |threads| {
            let printed = stage.run(&format!(
                "rm -rf over incidents; (until [ -e over ]; do work herd:{threads}; done) & trap 'touch over; wait' EXIT
                busybox time -f '%e seconds, %M KiB' perfweave {command} >/dev/null"
            ))?;
            let figure = |unit| number_before(&printed, unit).with_context(|| format!("no figure in:\n{printed}"));
            Ok((figure(" seconds")? * 1e3, figure(" KiB")? / 1024.0))
        })?;
        print_row(command, &runs);
    }
    Ok(())
}

/// Prints the median time and the largest memory of each size's runs.
fn print_row(command: &str, runs: &[Vec<(f64, f64)>]) {
    let cells = runs.iter().map(|own| {
        let seconds = Spread::of(own.iter().map(|run| run.0 / 1e3)).median;
        format!(" {seconds:.2} | {:.0} |", own.iter().map(|run| run.1).fold(0.0, f64::max))
    });
    println!("| `{command}` |{}", String::from_iter(cells));
}

/// PostgreSQL under pgbench is recorded with `--full` and labelled requests until the file is large.
pub fn large_file(stage: &Stage) -> Result<()> {
    stage.run(&format!(
        "trap 'stop; wait' EXIT\n{}
        pgbench -n -c 8 -T 600 >/dev/null 2>&1 & clients=$!
        perfweave record -q -o large --full -p $server --request postgres --request-label arg0:str & recorder=$!
        until [ $(stat -c %s large 2>/dev/null || echo 0) -ge {LARGE_BYTES} ]; do kill -0 $recorder $clients; sleep 0.2; done
        kill -TERM $recorder; wait $recorder || true; kill $clients; sync; cat large >/dev/null",
        include_str!("postgres.sh")
    ))?;
    let runs =
        stage.interleave(&ON_A_LARGE_FILE, |command| measure(stage, &reading(command, "large")))?;
    let path = stage.scratch.path().join("large");
    println!(
        "\n## A large file\n\n| On {} MB | ms (quartiles) | Times `latency`'s | MiB |\n|---|---|---|---:|",
        path.metadata()?.len() / 1_000_000
    );
    for (command, own) in ON_A_LARGE_FILE.iter().zip(&runs) {
        let ratio = Spread::of(own.iter().zip(&runs[0]).map(|(own, latency)| own.0 / latency.0));
        println!(
            "| `{command}` | {:.0} | {ratio} | {:.0} |",
            Spread::of(own.iter().map(|run| run.0)),
            own[0].1
        );
    }
    Ok(std::fs::remove_file(path)?)
}
