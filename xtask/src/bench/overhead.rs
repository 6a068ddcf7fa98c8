//! What each tracer adds to a workload. Every tracer traces the whole machine.

use std::fs;
use std::path::PathBuf;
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
        script: r#"env --default-signal runqlat-libbpf >/dev/null & sleep 0.7; "$@"; kill -INT $!; wait $!"#,
    },
    Tracer { name: "perfweave record", script: r#"perfweave record -a -o out -- "$@""# },
    Tracer {
        name: "perfweave record --no-samples",
        script: r#"perfweave record -a --no-samples -o out -- "$@""#,
    },
    EMPTY,
];

pub const COMPRESSING: [Tracer; 2] = [
    Tracer { name: "perf sched record -z", script: r#"perf sched record -z -B -o out -- "$@""# },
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
    /// A measurement is the fastest of this many runs under one tracer. A virtual machine's
    /// neighbours slow it by half for seconds at a time. Each run is longer than any tracer's cycle.
    runs: usize,
    /// The figure is the number that it prints before this.
    printed_unit: &'static str,
    to_cost: fn(f64) -> f64,
}

pub const PIPE: Workload = Workload {
    title: "Pipe, µs a round trip",
    tracer_cpu: Some(1),
    script: "taskset -c 0 perf bench sched pipe -l 20000",
    runs: 24,
    printed_unit: " usecs/op",
    to_cost: |us| us,
};

pub const MESSAGING: Workload = Workload {
    title: "Messaging, ms",
    tracer_cpu: None,
    script: "perf bench sched messaging -p -g $(nproc) -l 150",
    runs: 14,
    printed_unit: " [sec]",
    to_cost: |seconds| seconds * 1e3,
};

pub const FORKS: Workload = Workload {
    title: "Forks and execs, ms",
    tracer_cpu: None,
    script: r#"start=$(date +%s%N)
        for cpu in $(seq $(nproc)); do (for turn in $(seq 250); do /bin/true; done) & done; wait
        echo $(($(date +%s%N) - start)) ns"#,
    runs: 14,
    printed_unit: " ns",
    to_cost: |ns| ns / 1e6,
};

/// Each CPU has a server and its clients, so that the tracer's own time is theirs too. Left to
/// the scheduler, their placement matters more than any tracer. Each client has one request in flight.
pub const REDIS: Workload = Workload {
    title: "Redis, µs a request",
    tracer_cpu: None,
    script: r#"for cpu in $(seq 0 $(($(nproc) - 1))); do
            taskset -c $cpu unshare -n sh -ec 'busybox ip link set lo up
                redis-server --bind 127.0.0.1 --save "" >redis$$ & trap "kill $!; wait" EXIT
                until grep -qs "Ready to accept" redis$$; do kill -0 $!; sleep 0.02; done; rm redis$$
                redis-benchmark --csv -t get -c 4 -n 20000 | tail -1' &
        done | awk -F '"' '{ sum += $4 } END { print sum / NR, "requests per second" }'"#,
    runs: 10,
    printed_unit: " requests per second",
    to_cost: |per_second| 1e6 / per_second,
};

#[derive(Default)]
struct Measurement {
    cost: f64,
    tracer_cpu_ns: f64,
    file_bytes: f64,
    lost: f64,
    /// Only perfweave reports this.
    events: Option<f64>,
}

/// Prints a table, and returns what each tracer added.
pub fn compare(
    stage: &Stage,
    workload: &Workload,
    tracers: &[Tracer],
) -> Result<Vec<(&'static str, Spread)>> {
    let runs = stage.interleave(tracers, |tracer| measure(stage, tracer, workload))?;
    let counts: Vec<_> = runs.iter().flatten().filter_map(|run| run.events).collect();
    let events = (!counts.is_empty()).then(|| Spread::of(counts).median);
    let untraced = Spread::of(runs[0].iter().map(|run| run.cost));
    let added = |own: &[Measurement]| Spread::of(own.iter().map(|run| run.cost - untraced.median));
    println!(
        "\n## {}\n\nUntraced: {}.{}\n",
        workload.title,
        untraced,
        events.map_or(String::new(), |events| format!(" Scheduler events: {events:.0}."))
    );
    println!(
        "| Tracer | Added (quartiles) | Of perf's | Own CPU, ns an event | File, MB | Lost |\n|---|---|---:|---:|---:|---:|"
    );
    for (tracer, own) in tracers.iter().zip(&runs).skip(1) {
        let median = |of: fn(&Measurement) -> f64| Spread::of(own.iter().map(of)).median;
        println!(
            "| {} | {} | {:.3} | {} | {:.1} | {} |",
            tracer.name,
            added(own),
            added(own).median / added(&runs[1]).median,
            events.map_or(String::new(), |events| format!(
                "{:.0}",
                median(|run| run.tracer_cpu_ns) / events
            )),
            median(|run| run.file_bytes) / 1e6,
            own.iter().map(|run| run.lost).sum::<f64>()
        );
    }
    Ok(tracers.iter().zip(&runs).skip(1).map(|(tracer, own)| (tracer.name, added(own))).collect())
}

/// Of the process and its descendants, as far as they are alive.
fn cpu_ns(pid: u32) -> f64 {
    let entries = |folder: String| {
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
    };
    let with_parent = |folder: PathBuf| {
        let stat = fs::read_to_string(folder.join("stat")).ok()?;
        let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?.parse::<u32>().ok()?;
        Some((stat.split(' ').next()?.parse::<u32>().ok()?, parent))
    };
    let (mut others, mut family) =
        (entries("/proc".into()).filter_map(with_parent).collect::<Vec<_>>(), vec![pid]);
    while let Some(place) = others.iter().position(|(_, parent)| family.contains(parent)) {
        family.push(others.swap_remove(place).0);
    }
    let run_ns = |thread: PathBuf| {
        fs::read_to_string(thread.join("schedstat")).ok()?.split(' ').next()?.parse::<f64>().ok()
    };
    family.into_iter().flat_map(|pid| entries(format!("/proc/{pid}/task"))).filter_map(run_ns).sum()
}

fn measure(stage: &Stage, tracer: &Tracer, workload: &Workload) -> Result<Measurement> {
    /// For start-up's own work to end, and later for the rings to be drained.
    const SETTLING: Duration = Duration::from_millis(150);
    let path = |name| stage.scratch.path().join(name);
    let pin = workload.tracer_cpu.map_or(String::new(), |cpu| format!("taskset -pc {cpu} $$"));
    let script = format!(
        "exec >log 2>&1; rm -f out go; mkfifo go; {pin}\nset -- sh -c ': >ready; cat <go'\n{}",
        tracer.script
    );
    let mut tracing = stage.shell(&script).spawn()?;
    while fs::remove_file(path("ready")).is_err() {
        ensure!(
            tracing.try_wait()?.is_none(),
            "{} failed:\n{}",
            tracer.name,
            fs::read_to_string(path("log"))?
        );
        std::thread::sleep(Duration::from_millis(10));
    }
    let settled_cpu_ns = || {
        std::thread::sleep(SETTLING);
        cpu_ns(tracing.id())
    };
    let before_ns = settled_cpu_ns();
    let printed =
        (0..workload.runs).map(|_| stage.run(workload.script)).collect::<Result<Vec<_>>>();
    let tracer_cpu_ns = settled_cpu_ns() - before_ns;
    fs::write(path("go"), "")?;
    ensure!(
        tracing.wait()?.success(),
        "{} failed:\n{}",
        tracer.name,
        fs::read_to_string(path("log"))?
    );

    let mut cost = f64::INFINITY;
    for printed in printed? {
        let figure = number_before(&printed, workload.printed_unit);
        cost = cost
            .min((workload.to_cost)(figure.with_context(|| format!("no figure in:\n{printed}"))?));
    }
    let mut log = fs::read_to_string(path("log"))?;
    if tracer.script.starts_with("perf ") {
        log = stage.run("perfweave latency -i out | head -1 | sed 's/ records* / /'")?;
    }
    let file_bytes = path("out").metadata().map_or(0, |file| file.len()) as f64;
    // Before the kernel writes it back, during the next measurement.
    let _ = fs::remove_file(path("out"));
    let lost = number_before(&log, " lost").unwrap_or(0.0);
    Ok(Measurement {
        cost,
        tracer_cpu_ns,
        file_bytes,
        lost,
        events: number_before(&log, " scheduler events"),
    })
}
