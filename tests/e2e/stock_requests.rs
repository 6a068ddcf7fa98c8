//! The slow requests of Debian's own builds, beside what the servers themselves log.

use serde_json::Value;

use crate::support::parts::{all_parts, assert_parts_add_up, labelled, resource_name};
use crate::support::stock::{ON_DISK, with_stock_programs};
use crate::support::{Run, assert_contains, assert_near, elements, number};

/// Starts a server on CPU 0 that logs every statement's duration. `scene FILE [OPTION]...` starts recording it.
const POSTGRES: &str = r#"
    as_nobody='unshare --map-user=65534 --map-group=65534'
    export PGHOST=$PWD PGUSER=bench PGDATABASE=postgres
    $as_nobody initdb -D $disk/db -U bench -A trust --no-locale --no-sync >/dev/null
    background taskset 1 $as_nobody postgres-server -D $disk/db -k "$PWD" -c listen_addresses= -c jit=off \
        -c log_min_duration_statement=0 -c log_line_prefix='%p ' 2>>postgres.log
    server=$!; eventually pg_isready -q; pgbench -i -q 2>/dev/null; sync
    scene() { launch record -p $server --request postgres --request-label arg0:str -o "$@"; await $1; }"#;

fn report(run: &Run, file: &str) -> Value {
    println!("{}", run.perfweave(&format!("requests -i {file} --worst 2")));
    let report = run.json(&format!("requests -i {file}"));
    elements(&report["worst"]).iter().for_each(assert_parts_add_up);
    report
}

/// The parts that are most of the request, each within the one before.
fn main_chain(request: &Value) -> Vec<&Value> {
    let is_most = |part: &&Value| number(&part["ns"]) > number(&request["duration_ns"]) / 2.0;
    all_parts(request).into_iter().filter(is_most).collect()
}

#[test]
fn the_readmes_example_finds_the_row_lock_and_the_query_of_its_holder() {
    let readme = std::fs::read_to_string(xtask::shell::workspace().join("README.md")).unwrap();
    let commands = Vec::from_iter(readme.lines().filter_map(|line| line.strip_prefix("$ sudo ")));
    let [record, report] = commands[..] else { panic!("{commands:?}") };
    // The target keeps the stacks and the labels to this server, whatever else the machine runs.
    let run = with_stock_programs(
        &[],
        &format!(
            r#"{ON_DISK}{POSTGRES}
        background {record} -p $server 2>log; recorder=$!; await perf.data
        background pgbench -n -T 1 -c 2 >/dev/null; load=$!
        psql -qc begin -c 'update pgbench_branches set bbalance = 0' \
            -c 'select count(*) from generate_series(1, 3000000)' -c commit >/dev/null
        wait $load; finish; kill -INT $server; wait
        {report} >report"#
        ),
    );
    let unwrapped = |text: String| Vec::from_iter(text.split_whitespace()).join(" ");
    assert_contains(&run.text("report"), " requests to ");
    // On a slow disk the commits cost more than the lock does, so the lock need not come first.
    let findings = unwrapped(run.perfweave("report --top 0"));
    assert_contains(&findings, "select count(*) from generate_series(1, 3000000)");
    assert_contains(&findings, "row lock of PostgreSQL");
    let report = unwrapped(run.perfweave("requests"));
    for line in [
        "% blocked on other tasks",
        ": UPDATE pgbench_branches SET bbalance = bbalance + ",
        " blocked on a row lock of PostgreSQL, woken by ",
        " was serving: select count(*) from generate_series(1, 3000000)",
    ] {
        assert_contains(&report, line);
    }
    assert_contains(&report, " requests: p50 ");
    let as_json = run.json("requests");
    // The second client queues behind the first, on another lock, and either of them can be the slower.
    let mut findings = elements(&as_json["worst"]).iter().map(|request| &request["finding"]);
    let on_the_row = findings.find(|finding| finding["known_wait"]["name"] == "row_lock").unwrap();
    assert_eq!(on_the_row["kind"], "lock");
    assert_eq!(on_the_row["known_wait"]["description"], "a row lock of PostgreSQL");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn postgres_has_a_row_lock_a_slow_fsync_a_hungry_neighbour_and_an_expensive_query() {
    let run = with_stock_programs(
        &[],
        &format!(
            r#"{ON_DISK}{POSTGRES}
        load() {{ background pgbench -n -T 2 "$@" >/dev/null; load=$!; }}
        scene lock.data --call-graph unwind --off-cpu; load -c 2
        psql -qAt -c 'select pg_backend_pid()' \
            -c 'begin; update pgbench_branches set bbalance = 0; select pg_sleep(1); commit' >holder
        wait $load; stop

        scene expensive.data -g; load -S -R 200
        psql -qc 'select count(*) from generate_series(1, 3000000)' >/dev/null; wait $load; stop

        scene neighbour.data; load -S -R 200
        background work_a cpu:0 name:hog await:begun fifo:10 burn:800; hog=$!
        psql -qc "copy (select) to '$PWD/begun'; select count(*) from generate_series(1, 1000000)" >/dev/null
        wait $load $hog; stop

        scene fsync.data
        background timeout 3 sh -c "while dd if=/dev/zero of=$disk/flood bs=1M count=400 2>/dev/null; do sync; done"
        pgbench -n -N -T 3 >/dev/null; stop; kill -INT $server; wait"#
        ),
    );

    let lock = report(&run, "lock.data");
    let (waiter, holder_tid) =
        (labelled(&lock, "UPDATE pgbench_branches"), run.numbers("holder")[0]);
    let chain = main_chain(waiter);
    let [.., locked, sleeping] = chain[..] else { panic!("{waiter}") };
    assert_eq!((&locked["tid"], &sleeping["cause"]), (&holder_tid.into(), &"sleep".into()));
    assert_eq!(locked["known_wait"]["name"], "row_lock", "{locked}");
    assert_contains(
        &run.perfweave("requests lock.data --worst 9"),
        "blocked on a row lock of PostgreSQL",
    );
    let stalls = run.json(&format!("latency lock.data --blocked -t {}", waiter["tid"]));
    assert!(number(&stalls["threads"][0]["max_stall_ns"]) > 0.5e9, "{stalls}");
    assert_contains(&locked["waker_label"].to_string(), "pg_sleep(1)");
    assert_contains(&sleeping["stack"].to_string(), "pg_sleep");

    let expensive = &report(&run, "expensive.data")["worst"][0];
    assert_contains(&expensive["label"].to_string(), "generate_series");
    assert!(
        main_chain(expensive)[0]["cause"] == "running" && expensive["parts"][0]["stack"].is_array()
    );

    let neighbour = &report(&run, "neighbour.data")["worst"][0];
    assert_eq!(
        [&main_chain(neighbour)[0]["cause"], &neighbour["parts"][0]["comm"]],
        ["task", "hog"]
    );

    let fsync = report(&run, "fsync.data");
    let parts: Vec<_> = elements(&fsync["worst"]).iter().flat_map(main_chain).collect();
    let wal = &parts.iter().find(|part| resource_name(part).contains("/pg_wal/0000")).unwrap()["resource"];
    assert_eq!([&wal["syscall"], &wal["device_users"][0]["comm"]], ["fdatasync", "dd"]);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn postgres_logs_the_same_requests_with_the_same_durations_in_either_protocol() {
    let run = with_stock_programs(
        &[],
        &format!(
            r#"{ON_DISK}{POSTGRES}
        for protocol in simple extended; do
            : >postgres.log; scene $protocol.data
            pgbench -n -c 2 -t 300 -M $protocol >/dev/null; psql -qc 'select pg_sleep(0.2)' -c 'select 1 / 0' -c 'vacuum' \
                -c 'do $$ begin rollback; end $$' >/dev/null 2>&1
            stop; cp postgres.log $protocol.log
        done; kill -INT $server; wait"#
        ),
    );
    for protocol in ["simple", "extended"] {
        // Each backend's statements, in order. The parse and the bind of one are logged before it.
        let (log, mut earlier_ms) =
            (run.text(&format!("{protocol}.log")), std::collections::BTreeMap::<u64, f64>::new());
        let statement = |line: &str| {
            let (tid, rest) = line.split_once(" LOG:  duration: ")?;
            let (tid, (ms, what)) = (tid.parse().ok()?, rest.split_once(" ms  ")?);
            *earlier_ms.entry(tid).or_default() += ms.parse::<f64>().ok()?;
            (what.starts_with("statement") || what.starts_with("execute"))
                .then(|| (tid, 1e6 * earlier_ms.remove(&tid).unwrap()))
        };
        let mut logged: Vec<_> = log.lines().filter_map(statement).collect();
        logged.sort_by_key(|&(tid, _)| tid);

        let report = run.json(&format!("requests -i {protocol}.data --worst 9999"));
        assert_eq!(
            (&report["count"], &report["unfinished"]["error"]),
            (&logged.len().into(), &1.into())
        );
        let mut ours: Vec<_> = elements(&report["worst"])
            .iter()
            .filter(|request| request["ending"] == "finished")
            .collect();
        ours.sort_by_key(|request| (request["tid"].as_u64(), request["start_ns"].as_u64()));
        let mut excess_ns: Vec<_> = ours
            .iter()
            .zip(&logged)
            .map(|(request, (_, ns))| number(&request["duration_ns"]) - ns)
            .collect();
        excess_ns.sort_by(f64::total_cmp);
        let [low, median, high] =
            [1, 50, 99].map(|percent| excess_ns[excess_ns.len() * percent / 100]);
        println!(
            "{protocol}: {} requests, longer than logged by {low:.0}, {median:.0} and {high:.0} ns",
            logged.len()
        );
        // Ours has the writing of the log line, and the server's has the probe at the start.
        assert!(median.abs() < 200e3, "{median}");
        let longest_ns = logged.iter().map(|&(_, ns)| ns).fold(0.0, f64::max);
        assert_near("the longest", number(&report["max_ns"]), longest_ns, 0.05, 0.0);
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn redis_has_the_commands_of_its_slowlog() {
    let run = with_stock_programs(
        &[],
        r#"
        background redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes >redis.log
        server=$!; await socket; ask() { redis-cli -s socket "$@"; }
        ask debug populate 1000000 >/dev/null; ask slowlog reset >/dev/null; ask config resetstat >/dev/null
        start --request redis --call-graph unwind -p $server
        redis-benchmark -s socket -q -n 20000 -t get >/dev/null
        ask keys '*none*' >/dev/null; ask debug sleep 0.03 >/dev/null; ask eval 'for i = 1, 9 do redis.call("ping") end' 0 >/dev/null
        stop; ask info stats | sed -n 's/^total_commands_processed:\([0-9]*\).*/\1/p' >processed
        ask --json slowlog get 100 >slowlog"#,
    );
    // Debian's redis-server is a link to redis-check-rdb.
    let printed = run.text("log") + &run.perfweave("requests");
    assert!(printed.contains("/redis-server") && !printed.contains("check-rdb"), "{printed}");
    let report = report(&run, "perf.data");
    // The server also counts the reset, and the script's own commands.
    assert_eq!(report["count"], run.numbers("processed")[0] - 1 - 9);
    let slowlog: Value = serde_json::from_str(&run.text("slowlog")).unwrap();
    let mut slow_ns: Vec<_> =
        elements(&slowlog).iter().map(|entry| 1e3 * number(&entry[2])).collect();
    slow_ns.sort_by(|a, b| b.total_cmp(a));
    assert!(slow_ns.len() >= 2, "{slowlog}");
    for (request, logged_ns) in elements(&report["worst"]).iter().zip(slow_ns) {
        assert_near("the command", number(&request["duration_ns"]), logged_ns, 0.02, 0.0);
    }
    let keys =
        elements(&report["worst"]).iter().map(|request| request["parts"][0]["stack"].to_string());
    let keys = keys.into_iter().find(|stack| stack.contains("\"keysCommand\"")).unwrap();
    assert_contains(&keys, "\"call\",\"processCommand\"");
}
