//! The tracers that are compared. Each traces the whole machine's scheduler.

use std::path::Path;

/// A script that runs `"$@"` while it traces. What it records goes to `out`, and it may print how
/// much was `lost`.
#[derive(Clone)]
pub struct Tracer {
    pub name: String,
    pub script: String,
}

/// Traces nothing, so it shows what noise alone adds.
pub const CONTROL: &str = "control";
pub const PERF: &str = "perf sched record";
pub const PERFETTO: &str = "Perfetto traced_probes";

fn tracer(name: &str, script: &str) -> Tracer {
    Tracer { name: name.to_owned(), script: script.to_owned() }
}

fn ring_candidate(name: &str, program: &str) -> Tracer {
    tracer(name, &format!(r#"ring-candidate $BIN/ring-candidates {program} "$@""#))
}

fn perfweave(name: &str, program: &str, options: &str) -> Tracer {
    tracer(&format!("{name}{options}"), &format!(r#"{program} record -a{options} -o out -- "$@""#))
}

fn references() -> [Tracer; 3] {
    [
        tracer(CONTROL, r#""$@""#),
        tracer(PERF, r#"perf sched record -o out -- "$@""#),
        ring_candidate("empty probes", "empty"),
    ]
}

/// `baseline` is another build of perfweave.
pub fn all(baseline: Option<&Path>) -> Vec<Tracer> {
    let mut all = Vec::from(references());
    all.push(tracer(PERFETTO, include_str!("perfetto.sh")));
    all.push(tracer(
        "bcc runqlat",
        r#"env --default-signal runqlat-libbpf >/dev/null & sleep 0.5; "$@"; kill -INT $!; wait $!"#,
    ));
    if xtask::shell::is_installed("wprof") {
        all.push(tracer("wprof", include_str!("wprof.sh")));
    }
    // What `perfweave record` takes beyond `--no-samples`.
    all.push(tracer("perf record (samples only)", r#"perf record -a -F 997 -B -o out -- "$@""#));
    for options in ["", " --no-samples"] {
        all.push(perfweave("perfweave record", "perfweave", options));
        all.extend(baseline.map(|path| perfweave("baseline", &path.to_string_lossy(), options)));
    }
    // It copies stacks, so its target is the workload alone.
    all.push(tracer(
        "perfweave record --full",
        r#"perfweave record --full -G $workload -o out -- "$@""#,
    ));
    all
}

pub fn compressing() -> [Tracer; 4] {
    [
        tracer(PERFETTO, include_str!("perfetto.sh")),
        tracer("perf sched record -z", r#"perf sched record -z -B -o out -- "$@""#),
        perfweave("perfweave record", "perfweave", " --no-samples -z"),
        perfweave("perfweave record", "perfweave", " --no-samples -z6"),
    ]
}

pub fn rings() -> Vec<Tracer> {
    let candidates = [
        ring_candidate("lapped array", "lapped_array"),
        ring_candidate("BPF ring buffer", "ring_buffer"),
    ];
    references().into_iter().chain(candidates).collect()
}
