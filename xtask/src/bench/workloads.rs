//! The workloads that the tracers are compared on. Each load takes about a tenth of a second.

pub struct Workload {
    pub name: &'static str,
    /// What one operation is, after "µs".
    pub operation: &'static str,
    /// Where the tracer runs, if not beside the workload.
    pub tracer_cpu: Option<u32>,
    /// Run once for each `$cpu`, on that CPU. It leaves a server in the background, and ends it in `stop`.
    pub server: Option<&'static str>,
    pub placement: Placement,
    /// Does `$operations`, and prints how many `per second`.
    pub load: &'static str,
    pub operations: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    FirstCpu,
    /// One load on each CPU, so that the tracer's own time is theirs too. Left to the scheduler,
    /// their placement matters more than any tracer.
    EachCpu,
    Anywhere,
}

pub const PIPE: Workload = Workload {
    name: "Pipe",
    operation: "a round trip",
    tracer_cpu: Some(1),
    server: None,
    placement: Placement::FirstCpu,
    load: r#"perf bench sched pipe -l $operations | awk '/ops.sec/ { print $1, "per second" }'"#,
    operations: 15_000,
};

/// A group has 20 senders, each of which writes to 20 receivers.
pub const MESSAGING: Workload = Workload {
    name: "Messaging",
    operation: "a message",
    tracer_cpu: None,
    server: None,
    placement: Placement::Anywhere,
    load: r#"perf bench sched messaging -p -g 2 -l $((operations / 800)) |
        awk -v n=$operations '/Total time/ { print n / $3, "per second" }'"#,
    operations: 64_000,
};

pub const FORKS: Workload = Workload {
    name: "Forks and execs",
    operation: "a process",
    tracer_cpu: None,
    server: None,
    placement: Placement::EachCpu,
    load: r#"start=$(date +%s%N); for turn in $(seq $operations); do /bin/true; done
        echo $((operations * 1000000000000 / ($(date +%s%N) - start)))e-3 per second"#,
    operations: 120,
};

/// Long enough for perf's rings to fill, which it otherwise drains only as it stops.
pub const FORK_STORM: Workload = Workload { name: "A storm of forks", operations: 800, ..FORKS };

/// Each client has one request in flight, on a loopback of its server's own.
pub const REDIS: Workload = Workload {
    name: "Redis",
    operation: "a request",
    tracer_cpu: None,
    server: Some(
        r#"unshare -n sh -ec 'busybox ip link set lo up; exec redis-server --bind 127.0.0.1 --save ""' >redis$cpu.log &
        echo $! >redis$cpu.pid; stop() { kill $!; }
        until grep -qs "Ready to accept" redis$cpu.log; do kill -0 $!; sleep 0.02; done"#,
    ),
    placement: Placement::EachCpu,
    load: r#"read server <redis$cpu.pid
        nsenter -t $server -n redis-benchmark --csv -t get -c 4 -n $operations |
        awk -F '"' '/GET/ { print $4, "per second" }'"#,
    operations: 4000,
};

/// pgbench's own script, from four clients.
pub const POSTGRES: Workload = Workload {
    name: "PostgreSQL",
    operation: "a transaction",
    tracer_cpu: None,
    server: Some(concat!("mkdir -p postgres$cpu; cd postgres$cpu\n", include_str!("postgres.sh"))),
    placement: Placement::EachCpu,
    load: r#"pgbench -h $PWD/postgres$cpu -U bench -n -c 4 -t $((operations / 4)) postgres |
        awk '/^tps/ { print $3, "per second" }'"#,
    operations: 240,
};
