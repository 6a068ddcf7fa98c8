//! The causes of stalls in Debian's own builds.

use serde_json::Value;

use crate::support::parts::{all_parts, assert_parts_add_up, resource_name};
use crate::support::stock::{ON_DISK, with_stock_programs};
use crate::support::{Run, assert_contains, assert_near, elements, number};

fn worst_stall(run: &Run, filter: &str) -> Value {
    println!("{}", run.perfweave(&format!("explain --blocked --worst 1 {filter}")));
    let delay = run.json(&format!("explain --blocked --worst 1 {filter}"))["delays"][0].take();
    assert!(delay["idle"].is_null(), "{delay}");
    assert_parts_add_up(&delay);
    delay
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn postgres_commits_wait_for_the_wal_on_a_disk_that_another_process_floods() {
    // The flood goes through the page cache, so a kernel worker is what writes it.
    let run = with_stock_programs(
        &[],
        &format!(
            r#"{ON_DISK}
        as_nobody='unshare --map-user=65534 --map-group=65534'
        export PGHOST=$PWD PGUSER=bench PGDATABASE=postgres
        $as_nobody initdb -D $disk/db -U bench -A trust --no-locale --no-sync >/dev/null
        background $as_nobody postgres-server -D $disk/db -k "$PWD" -c listen_addresses= 2>postgres.log
        server=$!; eventually pg_isready -q; pgbench -i -q 2>/dev/null; sync
        start --off-cpu -g -p $server
        background timeout 3 sh -c "while dd if=/dev/zero of=$disk/flood bs=1M count=400 2>/dev/null; do sync; done"
        pgbench -n -N -c 1 -T 3 >bench; stop; kill -INT $server; wait"#
        ),
    );
    println!("{}", run.perfweave("latency --blocked --by comm"));
    let (report, device) = (run.json("latency --blocked"), run.text("device"));
    let is_wal = |resource: &&Value| {
        resource["name"].as_str().is_some_and(|name| name.contains("/db/pg_wal/0000"))
    };
    let wal = elements(&report["resources"]).iter().find(is_wal).unwrap();
    assert_eq!(
        [&wal["kind"], &wal["syscall"], &wal["device"]],
        ["disk", "fdatasync", device.trim()]
    );
    assert_eq!(wal["device_users"][0]["comm"], "dd", "{wal}");

    let stall = worst_stall(&run, &format!("-t {}", wal["longest_waiter"]["tid"]));
    let is_flooded = |part: &&Value| part["resource"]["device_users"][0]["comm"] == "dd";
    assert!(all_parts(&stall).iter().any(is_flooded), "{stall}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_redis_client_stalls_behind_anothers_keys() {
    // The second client asks once the server has begun on the first one's command.
    let script = r#"busybox ip link set lo up
        redis-server --bind 127.0.0.1 --save '' --enable-debug-command yes >redis.log & server=$!
        trap "kill $server; wait" EXIT
        until redis-cli ping >/dev/null 2>&1; do kill -0 $server; sleep 0.02; done
        redis-cli debug populate 3000000 >/dev/null; echo $server >server
        redis-cli -r -1 -i 0.002 get key:1 >answers & echo $! >client
        until [ -s answers ]; do sleep 0.02; done
        redis-cli keys '*none*' >/dev/null; redis-cli slowlog get 1 | sed -n 3p >slow_us; sleep 0.05; kill $(cat client)"#;
    let run =
        with_stock_programs(&[("workload", script)], "record --full -- unshare -n sh -e workload");
    let stall = worst_stall(&run, &format!("-t {}", run.numbers("client")[0]));
    let (block, slow_ns) = (&stall["parts"][0], 1000.0 * run.numbers("slow_us")[0] as f64);
    assert_near("the stall", number(&stall["duration_ns"]), slow_ns, 0.1, 0.0);
    assert!(resource_name(block).ends_with(" to 127.0.0.1:6379"), "{block}");
    let server = &block["parts"][0];
    assert_eq!([&block["tid"], &server["tid"]], [run.numbers("server")[0]; 2]);
    assert_contains(&server["stack"].to_string(), "\"keysCommand\"");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_python_thread_is_starved_of_the_gil_by_the_hog_and_not_by_the_other_victims() {
    let script = "
import threading, time
def tick():
    longest, last = 0, time.monotonic()
    while not is_over:
        time.sleep(0.001)
        longest, last = max(longest, time.monotonic() - last), time.monotonic()
    print(threading.get_native_id(), hog.native_id, int(longest * 1e9))
is_over = False
hog = threading.Thread(target=lambda: sum(range(30_000_000)))
def doze():
    while not is_over: time.sleep(0.001)
ticker = threading.Thread(target=tick)
for _ in range(3): threading.Thread(target=doze).start()
ticker.start(); time.sleep(0.05); hog.start(); hog.join(); time.sleep(0.05)
is_over = True
";
    let run = with_stock_programs(
        &[("gil.py", script)],
        "record --call-graph unwind --off-cpu -- python3 gil.py >printed",
    );
    let [ticker, hog, longest_ns] = run.numbers("printed")[..] else { panic!() };
    let stall = worst_stall(&run, &format!("-t {ticker}"));
    assert_eq!(
        [&stall["parts"][0]["tid"], &stall["finding"]["known_wait"]["name"]],
        [&hog.into(), &Value::from("gil")]
    );
    let report = run.json(&format!("latency --blocked -t {ticker}"));
    let holder = &report["resources"][0]["holders"][0];
    assert_eq!(holder["tid"], hog, "{report}");
    assert_near("the stall", number(&holder["stalled_ns"]), longest_ns as f64, 0.1, 0.0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_memory_limit_is_one_cause_with_its_reclaim_and_its_refaults() {
    let script = "
import mmap, os, sys
with open(sys.argv[1], 'rb') as file:
    pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    print(os.getpid(), sum(pages[at] for _ in range(3) for at in range(0, len(pages), 4096)))
";
    let run = with_stock_programs(&[("scan.py", script)], &format!("{ON_DISK}
        dd if=/dev/zero of=$disk/table bs=1M count=200 oflag=direct 2>/dev/null
        make_cgroup small memory; limit=$cgroup/memory.max
        [ -e $limit ] || limit=$cgroup/memory.limit_in_bytes
        echo 48M >$limit
        record --off-cpu=100us -- sh -c 'echo $$ >$0/cgroup.procs; exec python3 scan.py $1' $cgroup $disk/table >printed"));
    let (pid, cgroup) = (
        run.numbers("printed")[0],
        format!("/{}-small", run.folder().file_name().unwrap().display()),
    );
    println!("{}", run.perfweave(&format!("latency --blocked -t {pid}")));
    println!("{}", run.perfweave(&format!("explain -t {pid} --span ,")));
    let report = run.json(&format!("latency --blocked -t {pid}"));
    let limit = &report["resources"][0];
    assert_eq!(
        limit["memory_limit"],
        serde_json::json!({"cgroup": cgroup, "limit_bytes": 48 << 20})
    );
    let [reclaim, refaults, reads] =
        ["reclaim_ns", "refault_ns", "read_ns"].map(|key| number(&limit[key]));
    assert!(reclaim > 0.0 && refaults > 0.0, "{limit}");
    assert_eq!(reclaim + refaults + reads, number(&limit["stalled_ns"]));
    assert_eq!(report["reclaim"][0]["name"], cgroup);

    let span = run.json(&format!("explain -t {pid} --span ,"))["delays"][0].take();
    assert_parts_add_up(&span);
    let parts = elements(&span["parts"]);
    assert!(
        parts.iter().any(|part| part["cause"] == "reclaim" && resource_name(part) == cgroup),
        "{span}"
    );
    let is_refault = |part: &Value| {
        resource_name(part).contains("/table (")
            && part["resource"]["memory_limit"] == limit["memory_limit"]
    };
    assert!(parts.iter().any(is_refault), "{span}");
}
