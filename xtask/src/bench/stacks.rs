//! `--call-graph unwind` beside `perf record --call-graph dwarf`, on stock software. Each traces only
//! the workload, at 997 Hz.

use std::fs;

use anyhow::{Context, Result};
use xtask::stock::{WORKLOADS, Workload};

use super::spread::Spread;
use super::stage::{Stage, number_before};

/// The first two are what the others are measured against.
const TRACERS: [(&str, &str); 5] = [
    ("untraced", "env"),
    ("perf dwarf", "perf record -q -B -e cpu-clock -F 997 --call-graph dwarf -o out --"),
    (
        "perf dwarf,32768",
        "perf record -q -B -e cpu-clock -F 997 --call-graph dwarf,32768 -o out --",
    ),
    ("unwind --no-sched", "perfweave record -e cpu-clock --call-graph unwind --no-sched -o out --"),
    ("unwind --off-cpu", "perfweave record -e cpu-clock --call-graph unwind --off-cpu -o out --"),
];

/// Runs the workload, and prints the CPU time that its parent took meanwhile. The pauses let start-up
/// end, and the last samples be unwound.
const TIMED: &str = r#"
    own_ns() { cat /proc/$PPID/task/*/schedstat | awk '{ ns += $1 } END { printf "%.0f", ns }'; }
    sleep 0.3; before=$(own_ns); sh -e workload; sleep 0.2; echo $(($(own_ns) - before)) own_ns"#;

struct Measurement {
    per_second: f64,
    own_ns: f64,
    file_bytes: f64,
    samples: f64,
    /// Percent of the samples in a process, and of the blocked time.
    whole: [f64; 2],
}

pub fn compare(stage: &Stage) -> Result<()> {
    for workload in &WORKLOADS {
        fs::write(stage.scratch.path().join("workload"), workload.script)?;
        fs::write(stage.scratch.path().join("timed"), TIMED)?;
        stage.run("sh -e workload")?;
        let runs = stage.interleave(&TRACERS, |(_, tracer)| measure(stage, tracer))?;
        print(workload, &runs);
        let (same, compared) = agreement(stage)?;
        println!(
            "\nOf {compared} chains that perf unwinds to the entry point, {same} are the same by ours."
        );
    }
    Ok(())
}

fn print(workload: &Workload, runs: &[Vec<Measurement>]) {
    let spread =
        |runs: &[Measurement], of: &dyn Fn(&Measurement) -> f64| Spread::of(runs.iter().map(of));
    let untraced = spread(&runs[0], &|run| run.per_second);
    println!("\n## Stacks: {}\n\nUntraced: {untraced:.0} a second.\n", workload.name);
    println!(
        "| Tracer | Slowed, % (quartiles) | Own CPU, % for 1,000 samples a second | File, MB | Of perf's | Whole samples, % | Whole blocked time, % |\n|---|---|---:|---:|---:|---:|---:|"
    );
    let perfs_bytes = spread(&runs[1], &|run| run.file_bytes).median;
    for ((name, _), own) in TRACERS.iter().zip(runs).skip(1) {
        // Each against the untraced run of its own round.
        let slowed = own
            .iter()
            .zip(&runs[0])
            .map(|(run, plain)| 100.0 * (1.0 - run.per_second / plain.per_second));
        let file_bytes = spread(own, &|run| run.file_bytes).median;
        let [samples, blocked] = [0, 1].map(|of| spread(own, &|run| run.whole[of]).median);
        println!(
            "| {name} | {:.1} | {:.1} | {:.1} | {:.3} | {samples:.1} | {} |",
            Spread::of(slowed),
            spread(own, &|run| run.own_ns / run.samples / 1e4).median,
            file_bytes / 1e6,
            file_bytes / perfs_bytes,
            if blocked.is_nan() { String::new() } else { format!("{blocked:.1}") }
        );
    }
}

fn measure(stage: &Stage, tracer: &str) -> Result<Measurement> {
    // perf puts its own folder first on the path.
    let printed = stage.run(&format!("rm -f out; {tracer} env PATH=$PATH sh -e timed"))?;
    let figure =
        |unit| number_before(&printed, unit).with_context(|| format!("no figure in:\n{printed}"));
    let file_bytes = stage.scratch.path().join("out").metadata().map_or(0, |file| file.len());
    // The total, and the percentage that is not marked.
    let profile = |name: &str, is_there: bool| -> Result<(f64, f64)> {
        let export = format!(
            "perfweave export -i out -o - --no-inline --format folded --profile {name} 2>/dev/null"
        );
        let lines = if is_there { stage.run(&export)? } else { String::new() };
        let total = |mark: &str| -> f64 {
            let marked = lines.lines().filter(|line| line.contains(mark));
            marked.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
        };
        Ok((total(""), 100.0 - 100.0 * total(";[truncated];") / total("")))
    };
    let ((samples, running), (_, blocked)) =
        (profile("cpu", file_bytes > 0)?, profile("off-cpu", tracer.contains("--off-cpu"))?);
    // Before the kernel writes it back, during the next measurement.
    stage.run("rm -f out")?;
    let (per_second, own_ns) = (figure(" a second")?, figure(" own_ns")?);
    Ok(Measurement {
        per_second,
        own_ns,
        file_bytes: file_bytes as f64,
        samples,
        whole: [running, blocked],
    })
}

fn agreement(stage: &Stage) -> Result<(usize, usize)> {
    stage.run(xtask::stock::UNWIND_BOTH_WAYS)?;
    let listing = |name| fs::read_to_string(stage.scratch.path().join(name));
    Ok(xtask::stock::agreement(&listing("by_perf")?, &listing("by_us")?))
}
