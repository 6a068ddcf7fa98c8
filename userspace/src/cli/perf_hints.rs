//! What to do instead, for the commands and options that perf has and perfweave lacks.

use clap::error::{ContextKind, ErrorKind};

/// Each is some spellings, and the nearest thing.
type Habits = &'static [(&'static str, &'static str)];

const COMMANDS: Habits = &[
    (
        "sched",
        "use `perfweave record` and `perfweave latency`; `perf sched` itself reads the file too",
    ),
    (
        "report script annotate diff evlist buildid-list timechart data",
        "run it with perf itself, which reads perfweave's files; `perfweave export` draws them",
    ),
    (
        "timehist map",
        "`perf sched` reads perfweave's files; `perfweave export -o trace.pftrace` gives a timeline",
    ),
    ("inject", "use `perfweave repair`, or perf itself for JIT code"),
    ("top daemon", "`perfweave watch` runs continuously"),
    (
        "stat list probe trace",
        "use perf itself; -e takes the names that `perf list hw sw cache tracepoint` shows",
    ),
];

const OF_RECORD: Habits = &[
    (
        "--overwrite --tail-synthesize -S --snapshot",
        "`perfweave watch` keeps the recent past, and saves it at SIGUSR2",
    ),
    ("-k --clockid", "times are always CLOCK_MONOTONIC, so leave it out"),
    (
        "-T --timestamp -P --period -R --raw-samples --sample-cpu --sample-identifier --timestamp-boundary",
        "samples always have what they need of that, so leave it out",
    ),
    ("--switch-events", "switches are recorded by default, as sched:sched_switch"),
    (
        "--buildid-all --buildid-mmap --no-buildid-mmap -B --no-buildid",
        "build ids are always recorded; -N leaves out the copies of the binaries",
    ),
    ("--compression-level", "use -z, which has one level"),
    ("--timestamp-filename --max-size", "use --switch-output=SIZE with --switch-max-files"),
    ("--all-user --all-kernel", "add a modifier, as in -e cycles:u or -e cycles:k"),
    ("--user-callchains --kernel-callchains", "-g records both halves"),
    ("-u --uid", "choose processes with -p, or a cgroup such as user.slice with -G"),
    (
        "-i --no-inherit --per-thread -s --stat",
        "-t follows threads without their children; sampling is always per CPU",
    ),
    (
        "-D --delay --control",
        "start perfweave later, which takes a fraction of a second, or use `perfweave watch`",
    ),
    ("-r --realtime", "run perfweave under chrt, or give -m more"),
    (
        "--aio --threads --affinity --mmap-flush --no-buffering",
        "writing has threads of its own already; give -m more if records are lost",
    ),
    ("--filter --exclude-perf", "narrow the recording with -p, -t, -G, -C or --only-target"),
    (
        "--all-cgroups --namespaces",
        "each thread's cgroup is recorded already; see `perfweave latency --by cgroup`",
    ),
    ("--off-cpu-thresh", "write --off-cpu=MIN, as in --off-cpu=10ms"),
    (
        "-b --branch-any -j --branch-filter -d --data --phys-data -W --weight -I --intr-regs --user-regs --aux-sample --kcore",
        "record that with `perf record -k mono` at the same time; the two share a clock",
    ),
    ("-f --force", "a file that exists becomes FILE.old, so leave it out"),
];

const OF_READERS: Habits = &[
    ("-f --force", "any file that can be read is read, so leave it out"),
    ("--stdio --tui", "output is always plain text, so leave it out"),
    (
        "-s --sort",
        "rows are by total wait; `latency --by` groups them, and --csv or --json has every column",
    ),
    ("--pids", "use -p, or `latency --by process`"),
    ("--tids", "use -t"),
    ("--cpus --CPU", "use -C"),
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
        "`explain` shows the stacks that the file has, and `export` draws them all",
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
    let (_, nearest) = habits
        .iter()
        .find(|(spellings, _)| spellings.split(' ').any(|spelling| spelling == typed))?;
    Some(format!("{typed} is perf's {noun}, and perfweave lacks it; {nearest}"))
}
