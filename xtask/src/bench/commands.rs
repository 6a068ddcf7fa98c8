//! Whole commands, from start to exit.

use anyhow::{Context, Result};

use super::spread::Spread;
use super::stage::{Stage, number_before};

const PAIRS: [[&str; 2]; 3] = [
    ["perfweave record -o out -- true", "perf sched record -o out -- true"],
    ["perfweave latency -i large", "perf sched latency -i large"],
    ["perfweave repair -i large -o out", "perf inject -i large -o out"],
];

const FILE_COMMANDS: [&str; 7] = [
    "check",
    "latency",
    "explain",
    "repair -o out",
    "export -o out.pftrace",
    "export -o out.folded --profile wait",
    "export -o out.html",
];

/// Milliseconds and peak mebibytes.
pub fn measure(stage: &Stage, command: &str) -> Result<(f64, f64)> {
    let script = format!(
        "rm -f out out.*; start=$(date +%s%N); busybox time -f '%M KiB' {command} >/dev/null || [ $? = 1 ]; echo $(($(date +%s%N) - start)) ns >&2"
    );
    let printed = stage.run(&script)?;
    let figure =
        |unit| number_before(&printed, unit).with_context(|| format!("no figure in:\n{printed}"));
    Ok((figure(" ns")? / 1e6, figure(" KiB")? / 1024.0))
}

pub fn compare(stage: &Stage) -> Result<()> {
    for (file, loops) in [("small", 30_000), ("large", 300_000)] {
        stage.run(&format!("perf sched record -o {file} -- taskset -c 0 $BIN/perf bench sched pipe -l {loops}; sync {file}"))?;
    }
    let megabytes = stage.scratch.path().join("large").metadata()?.len() / 1_000_000;
    println!(
        "\n## Commands\n\n`large` is {megabytes} MB from `perf sched record`, and `small` a tenth of that.\n"
    );
    println!(
        "| Command | ms (quartiles) | perf's | ms (quartiles) | Times faster |\n|---|---|---|---|---:|"
    );
    for pair in PAIRS {
        let runs = stage.interleave(&pair, |command| measure(stage, command))?;
        let [ours, theirs] = [0, 1].map(|side| Spread::of(runs[side].iter().map(|run| run.0)));
        println!(
            "| `{}` | {ours:.0} | `{}` | {theirs:.0} | {:.1} |",
            pair[0],
            pair[1],
            theirs.median / ours.median
        );
    }
    println!(
        "\n| Command | small, ms | large, ms | small, MiB | large, MiB |\n|---|---:|---:|---:|---:|"
    );
    for command in FILE_COMMANDS {
        let [small, large] = ["small", "large"]
            .map(|file| measure(stage, &format!("perfweave {command} -i {file}")));
        let (small, large) = (small?, large?);
        println!(
            "| `{command}` | {:.0} | {:.0} | {:.0} | {:.0} |",
            small.0, large.0, small.1, large.1
        );
    }
    first_event(stage)
}

/// `diff` reads the file twice.
pub fn views(stage: &Stage) -> Result<()> {
    const VIEWS: [&str; 5] =
        ["latency -i", "blame -i", "blame --blocked -i", "diff $file", "export -o out.parquet -i"];
    for (file, loops) in [("small", 100_000), ("large", 1_000_000)] {
        stage.run(&format!(
            "perfweave record -q -a -o {file} -- work cpu:0 pingpong:{loops}; sync {file}"
        ))?;
    }
    let of = |file, view: &str| {
        measure(stage, &format!("perfweave {} {file}", view.replace("$file", file)))
    };
    let runs = stage.interleave(&VIEWS, |view| of("large", view))?;
    let megabytes = stage.scratch.path().join("large").metadata()?.len() / 1_000_000;
    println!(
        "\n## Views\n\n| On {megabytes} MB | ms (quartiles) | Times `latency`'s | MiB | MiB on a tenth |\n|---|---|---|---:|---:|"
    );
    for (view, own) in VIEWS.iter().zip(&runs) {
        let ratio = Spread::of(own.iter().zip(&runs[0]).map(|(own, latency)| own.0 / latency.0));
        let ms = Spread::of(own.iter().map(|run| run.0));
        println!(
            "| `{view}` | {ms:.0} | {ratio} | {:.0} | {:.0} |",
            own[0].1,
            of("small", view)?.1
        );
    }
    Ok(())
}

/// From just before the recorder is started until the first switch that its file has.
fn first_event(stage: &Stage) -> Result<()> {
    let script = format!(
        "work threads:10000 touch:wide pause & trap \"kill $!\" EXIT
        until [ -e wide ]; do sleep 0.1; done
        for round in $(seq {}); do
            work clock exec:$BIN/perfweave record -q -a -o out --duration 300ms
            perf script -i out --ns -F time,event | awk '/sched_switch/ {{ print substr($1, 1, length($1) - 1); exit }}'
        done",
        stage.rounds
    );
    let times: Vec<f64> =
        stage.run(&script)?.lines().filter_map(|line| line.parse().ok()).collect();
    println!(
        "\nWith 10,000 threads, the first event comes after {:.0} ms.",
        Spread::of(times.chunks_exact(2).map(|pair| (pair[1] - pair[0]) * 1e3))
    );
    Ok(())
}
