//! Tells the user what to do instead, when given a command or an option that perf has and perfweave lacks.

use clap::error::{ContextKind, ErrorKind};

use super::values::BY_NAME;

/// A table of perf's commands or options. Each entry has their spellings, separated by spaces, and advice on the
/// nearest equivalent.
type Habits = &'static [(&'static str, &'static str)];

const COMMANDS: Habits = &[
    (
        "sched",
        "use `perfweave record` and `perfweave latency`; `perf sched` itself reads the file too",
    ),
    (
        "script annotate evlist buildid-list timechart data",
        "run it with perf itself, which reads perfweave's files; `perfweave export` draws them",
    ),
    (
        "timehist map",
        "`perf sched` reads perfweave's files; `perfweave export -o trace.pftrace` gives a timeline",
    ),
    ("inject", "use `perfweave repair`, or perf itself for JIT code"),
    ("daemon", "`perfweave watch` runs continuously"),
    (
        "stat list probe trace",
        "use perf itself; -e takes the names that `perf list hw sw cache tracepoint` shows",
    ),
];

const OF_RECORD: Habits = &[
    (
        "--no-bpf-event --synth --proc-map-timeout --num-thread-synthesize",
        "tasks and BPF programs are described without holding up the recording, so leave it out",
    ),
    (
        "--overwrite --tail-synthesize -S --snapshot",
        "`perfweave watch` keeps the recent past, and saves it at SIGUSR2",
    ),
    (
        "--no-buildid-mmap",
        "build ids are always recorded; -N leaves out the copies of the binaries",
    ),
    ("--timestamp-filename --max-size", "use --switch-output=SIZE with --switch-max-files"),
    ("-u --uid", "choose processes with -p, or a cgroup such as user.slice with -G"),
    (
        "-i --no-inherit --per-thread -s --stat",
        "-t follows threads without their children; sampling is always per CPU",
    ),
    (
        "-D --delay --control",
        "start perfweave later, which takes a fraction of a second, or use `perfweave watch`",
    ),
    ("-d", "for the length of a recording, use --duration"),
    ("-r --realtime", "run perfweave under chrt, or give -m more"),
    (
        "--aio --threads --affinity --mmap-flush --no-buffering",
        "writing has threads of its own already; give -m more if records are lost",
    ),
    ("--filter --exclude-perf", "narrow the recording with -p, -t, -G, -C or --only-target"),
    (
        "--namespaces",
        "each thread's cgroup is recorded already; see `perfweave latency --by cgroup`",
    ),
    (
        "-b --branch-any -j --branch-filter --data --phys-data -W --weight -I --intr-regs --user-regs --aux-sample --kcore",
        "record that with `perf record -k mono` at the same time; the two share a clock",
    ),
];

const OF_READERS: Habits = &[
    ("--tui", "output is always plain text, so leave it out"),
    ("-s --sort", "`perfweave latency` has it, and `perf report` sorts this file's profile"),
    (
        "--children --no-children -n --show-nr-samples --header --header-only --stats --percent-limit",
        "`perf report` reads this file too, and has the profile by function",
    ),
    ("--pids", "use -p, or `latency --by process`"),
    (
        "-S --summary --with-summary --state --wakeups -M --migrations",
        "`latency --wide` has the totals, and `explain --blocked` follows wake-ups",
    ),
    (
        "--symfs -k --vmlinux --kallsyms",
        "symbols are found by build id; name the cache with --buildid-dir",
    ),
    (
        "-g --call-graph --max-stack",
        "`explain --depth N` shows the stacks that the file has, and `export` draws them all",
    ),
    ("-b --build-ids -j --jit", "use `perf inject` itself, which reads perfweave's files"),
];

pub fn advice(error: &clap::Error) -> Option<String> {
    let is_recording = std::env::args_os()
        .skip(1)
        .find(|word| word != "-v")
        .is_some_and(|word| word == "record" || word == "watch");
    let (context, noun, habits) = match error.kind() {
        ErrorKind::InvalidSubcommand => (ContextKind::InvalidSubcommand, "command", COMMANDS),
        ErrorKind::UnknownArgument => {
            (ContextKind::InvalidArg, "option", if is_recording { OF_RECORD } else { OF_READERS })
        }
        _ => return None,
    };
    let typed = error.get(context)?.to_string();
    if is_recording && typed == "--comm" {
        return Some(format!("record takes no names; {BY_NAME}, or give --comm to the report"));
    }
    let (_, nearest) = habits
        .iter()
        .find(|(spellings, _)| spellings.split(' ').any(|spelling| spelling == typed))?;
    Some(format!("{typed} is perf's {noun}, and perfweave lacks it; {nearest}"))
}
