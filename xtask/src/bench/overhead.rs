//! What each tracer adds to a workload. Every tracer traces the whole machine.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::spread::Spread;
use super::stage::{Stage, number_before};

/// A script that runs `"$@"` while it traces. What it records goes to `out`, and it may print how
/// much was `lost`.
#[derive(Clone, Copy)]
pub struct Tracer {
    name: &'static str,
    script: &'static str,
}

const UNTRACED: Tracer = Tracer { name: "untraced", script: r#""$@""# };
const PERF: Tracer =
    Tracer { name: "perf sched record", script: r#"perf sched record -o out -- "$@""# };
const EMPTY: Tracer =
    Tracer { name: "empty probes", script: r#"ring-candidate $BIN/ring-candidates empty "$@""# };

/// The first two are what the others are measured against.
pub const TRACERS: [Tracer; 7] = [
    UNTRACED,
    PERF,
    Tracer { name: "Perfetto traced_probes", script: include_str!("perfetto.sh") },
    Tracer {
        name: "bcc runqlat",
        script: r#"env --default-signal runqlat >/dev/null & sleep 0.7; "$@"; kill -INT $!; wait $!"#,
    },
    Tracer { name: "perfweave record", script: r#"perfweave record -a -o out -- "$@""# },
    Tracer {
        name: "perfweave record --no-samples",
        script: r#"perfweave record -a --no-samples -o out -- "$@""#,
    },
    EMPTY,
];

pub const COMPRESSING: [Tracer; 2] = [
    Tracer { name: "perf sched record -z", script: r#"perf sched record -z -o out -- "$@""# },
    Tracer {
        name: "perfweave record --no-samples -z",
        script: r#"perfweave record -a --no-samples -z -o out -- "$@""#,
    },
];

pub const RINGS: [Tracer; 5] = [
    UNTRACED,
    PERF,
    EMPTY,
    Tracer {
        name: "lapped array",
        script: r#"ring-candidate $BIN/ring-candidates lapped_array "$@""#,
    },
    Tracer {
        name: "BPF ring buffer",
        script: r#"ring-candidate $BIN/ring-candidates ring_buffer "$@""#,
    },
];

pub struct Workload {
    title: &'static str,
    /// Where the tracer runs, if not beside the workload.
    tracer_cpu: Option<u32>,
    script: &'static str,
    /// The figure is the number that it prints before this.
    printed_unit: &'static str,
    to_cost: fn(f64) -> f64,
}

pub const PIPE: Workload = Workload {
    title: "Pipe, µs a round trip",
    tracer_cpu: Some(1),
    script: "taskset -c 0 perf bench sched pipe -l 100000",
    printed_unit: " usecs/op",
    to_cost: |us| us,
};

pub const MESSAGING: Workload = Workload {
    title: "Messaging, ms",
    tracer_cpu: None,
    script: "perf bench sched messaging -p -g $(nproc) -l 600",
    printed_unit: " [sec]",
    to_cost: |seconds| seconds * 1e3,
};

pub const FORKS: Workload = Workload {
    title: "Forks and execs, ms",
    tracer_cpu: None,
    script: r#"start=$(date +%s%N)
        for cpu in $(seq $(nproc)); do (for turn in $(seq 1000); do /bin/true; done) & done; wait
        echo $(($(date +%s%N) - start)) ns"#,
    printed_unit: " ns",
    to_cost: |ns| ns / 1e6,
};

/// Each client has one request in flight, so the server sleeps and wakes as a loaded one does.
pub const REDIS: Workload = Workload {
    title: "Redis, µs a request",
    tracer_cpu: None,
    script: r#"unshare -n sh -ec 'busybox ip link set lo up
        redis-server --bind 127.0.0.1 --save "" >redis.log & trap "kill $!; wait" EXIT
        until grep -qs "Ready to accept" redis.log; do kill -0 $!; sleep 0.02; done; rm redis.log
        redis-benchmark -q -t get -c 4 -n 60000'"#,
    printed_unit: " requests per second",
    to_cost: |per_second| 1e6 / per_second,
};

#[derive(Default)]
struct Measurement {
    cost: f64,
    tracer_cpu_ns: f64,
    file_bytes: f64,
    lost: f64,
    /// Only perfweave says.
    events: Option<f64>,
}

/// Prints a table, and returns what each tracer added.
pub fn compare(
    stage: &Stage,
    workload: &Workload,
    tracers: &[Tracer],
) -> Result<Vec<(&'static str, Spread)>> {
    let runs = stage.interleave(tracers, |tracer| measure(stage, tracer, Some(workload)))?;
    let events = Spread::of(runs.iter().flatten().filter_map(|run| run.events)).median;
    let added = |own: &[Measurement]| {
        Spread::of(own.iter().zip(&runs[0]).map(|(run, untraced)| run.cost - untraced.cost))
    };
    println!(
        "\n## {}\n\nUntraced: {}. Scheduler events: {events:.0}.\n",
        workload.title,
        Spread::of(runs[0].iter().map(|run| run.cost))
    );
    println!(
        "| Tracer | Added (quartiles) | Of perf's | Own CPU, ns an event | File, MB | Lost |\n|---|---|---:|---:|---:|---:|"
    );
    for (tracer, own) in tracers.iter().zip(&runs).skip(1) {
        let idle = (0..3)
            .map(|_| Ok(measure(stage, tracer, None)?.tracer_cpu_ns))
            .collect::<Result<Vec<_>>>()?;
        let median = |of: fn(&Measurement) -> f64| Spread::of(own.iter().map(of)).median;
        println!(
            "| {} | {} | {:.3} | {:.0} | {:.1} | {} |",
            tracer.name,
            added(own),
            added(own).median / added(&runs[1]).median,
            (median(|run| run.tracer_cpu_ns) - Spread::of(idle).median).max(0.0) / events,
            median(|run| run.file_bytes) / 1e6,
            own.iter().map(|run| run.lost).sum::<f64>()
        );
    }
    Ok(tracers.iter().zip(&runs).skip(1).map(|(tracer, own)| (tracer.name, added(own))).collect())
}

/// Without a workload, it measures starting and stopping alone.
fn measure(stage: &Stage, tracer: &Tracer, workload: Option<&Workload>) -> Result<Measurement> {
    let path = |name| stage.scratch.path().join(name);
    let pin = workload
        .and_then(|workload| workload.tracer_cpu)
        .map_or(String::new(), |cpu| format!("taskset -pc {cpu} $$ >/dev/null"));
    // bash's `times` is to the millisecond.
    fs::write(
        path("tracer"),
        format!("set -e\n{pin}\nset -- sh -c ': >ready; cat <go'\n{}\ntimes >times", tracer.script),
    )?;
    let mut tracing = stage
        .shell("rm -f out ready go; mkfifo go; exec bash tracer >log 2>&1")
        .stderr(Stdio::null())
        .spawn()?;
    while fs::remove_file(path("ready")).is_err() {
        ensure!(
            tracing.try_wait()?.is_none(),
            "{} failed:\n{}",
            tracer.name,
            fs::read_to_string(path("log"))?
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    // Let start-up's own work end first.
    std::thread::sleep(Duration::from_millis(150));
    let printed = workload.map(|workload| stage.run(workload.script));
    fs::write(path("go"), "")?;
    ensure!(
        tracing.wait()?.success(),
        "{} failed:\n{}",
        tracer.name,
        fs::read_to_string(path("log"))?
    );

    let seconds = |time: &str| {
        let (minutes, seconds) = time.strip_suffix('s')?.split_once('m')?;
        Some(60.0 * minutes.parse::<f64>().ok()? + seconds.parse::<f64>().ok()?)
    };
    let tracer_cpu_ns = 1e9
        * fs::read_to_string(path("times"))?.split_whitespace().filter_map(seconds).sum::<f64>();
    let Some((workload, printed)) = workload.zip(printed.transpose()?) else {
        return Ok(Measurement { tracer_cpu_ns, ..Measurement::default() });
    };
    let mut log = fs::read_to_string(path("log"))?;
    if tracer.script.starts_with("perf ") {
        log += &stage.run("perfweave check -i out | head -1")?;
    }
    let figure = number_before(&printed, workload.printed_unit)
        .with_context(|| format!("no figure in:\n{printed}"))?;
    let file_bytes = path("out").metadata().map_or(0, |file| file.len()) as f64;
    // Before the kernel writes it back, during the next measurement.
    let _ = fs::remove_file(path("out"));
    Ok(Measurement {
        cost: (workload.to_cost)(figure),
        tracer_cpu_ns,
        file_bytes,
        lost: number_before(&log, " lost").unwrap_or(0.0),
        events: number_before(&log, " scheduler events"),
    })
}
