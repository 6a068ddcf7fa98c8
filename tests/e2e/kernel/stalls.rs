//! What threads block on. `tests/workloads/blocks.c` stages each kind, in a thread named after its scene.

use serde_json::Value;

use crate::support::parts::{all_parts, assert_parts_add_up, resource_name};
use crate::support::{Run, assert_contains, elements, metric, number, run, seconds};

/// Each scene with its kind, and how its resource's name begins. `{}` is the next port that it printed.
const BLOCKS: [(&str, &str, &str); 24] = [
    ("mutex", "futex", "cache_lock (0x"),
    ("condition", "futex", "has_job+0x"),
    ("flock", "file_lock", "$HOME/locked"),
    ("inode", "kernel_lock", ""),
    ("fault", "page_fault", ""),
    ("pipe", "pipe", "pipe:["),
    ("full", "pipe", "pipe:["),
    ("poll_room", "poll", ""),
    ("select_room", "poll", ""),
    ("splice_out", "pipe", "pipe:["),
    ("splice_in", "pipe", "pipe:["),
    ("tee", "pipe", "pipe:["),
    ("vmsplice", "pipe", "pipe:["),
    ("sendfile", "socket", ""),
    ("fifo", "pipe", ""),
    ("waitv", "futex", "gate (0x"),
    ("retry", "poll", ""),
    ("tcp", "socket", "tcp 127.0.0.1:{} to 127.0.0.1:"),
    ("udp", "socket", "udp 127.0.0.1:{}"),
    ("poll", "poll", "tcp 127.0.0.1:{} to 127.0.0.1:"),
    ("unix", "socket", "server.sock"),
    ("eventfd", "other", "[eventfd]"),
    ("terminal", "other", "/dev/pts/"),
    ("stopped", "stopped", ""),
];
/// The scenes that are stalls in every recording. Nothing waits for the threads of the others.
const STALLS: [&str; 11] = [
    "mutex",
    "flock",
    "inode",
    "fault",
    "full",
    "select_room",
    "splice_out",
    "tee",
    "vmsplice",
    "sendfile",
    "stopped",
];
/// The scenes that are stalls where blocks are named, since only then are a call's arguments read from memory.
const NAMED_STALLS: [&str; 2] = ["poll_room", "waitv"];
/// Less than any scene's block, by what the thread takes to get there.
const LEAST_NS: f64 = 20e6;

fn record_scenes(options: &str) -> Run {
    let scenes = BLOCKS.map(|(scene, ..)| scene).join(" ");
    run(&format!("record {options} -- blocks {scenes} child vfork timer pool >ports"))
}

/// The longest that has a block of that kind, with that block.
fn stall_of(run: &Run, scene: &str, kind: &str) -> (Value, Value) {
    let report = run.json(&format!("explain --blocked --no-inline --comm {scene} --worst 20"));
    let found = elements(&report["delays"]).iter().find_map(|delay| {
        let is_long = |part: &&Value| {
            part["resource"]["kind"] == kind && number(&part["ns"]) > LEAST_NS / 2.0
        };
        Some((delay.clone(), elements(&delay["parts"]).iter().find(is_long)?.clone()))
    });
    found.unwrap_or_else(|| panic!("{scene} has no {kind}: {report}"))
}

#[test]
fn every_block_has_a_kind_and_a_waker_with_no_option_and_only_those_on_a_resource_are_stalls() {
    let run = record_scenes("-n");
    let report = run.json("latency --blocked --by comm");
    let row =
        |scene: &str| elements(&report["comms"]).iter().find(|row| row["comm"] == scene).unwrap();
    for (scene, kind, _) in BLOCKS {
        let (delay, block) = stall_of(&run, scene, kind);
        assert_parts_add_up(&delay);
        assert!(number(&delay["duration_ns"]) > LEAST_NS, "{delay}");
        if !NAMED_STALLS.contains(&scene) {
            let is_long = number(&row(scene)["max_stall_ns"]) > LEAST_NS;
            assert_eq!(
                [is_long, delay["undecided"].is_null()],
                [STALLS.contains(&scene); 2],
                "{delay}"
            );
        }
        // The last two are held up by the holder through another task.
        let waker = block["comm"].as_str().unwrap_or_default();
        match scene {
            "inode" => assert_eq!(waker, "writer"),
            "terminal" => assert!(waker.starts_with("kworker/"), "{block}"),
            _ => assert_eq!((scene, waker), (scene, "holder")),
        }
        assert!(all_parts(&delay).iter().any(|part| part["comm"] == "holder"), "{delay}");
        assert_eq!(resource_name(&block), "");
    }
    for (scene, kind) in
        [("child", "child"), ("vfork", "child"), ("timer", "timer"), ("pool", "futex")]
    {
        let row = row(scene);
        assert!(
            number(&row["blocked"][kind]) > LEAST_NS && number(&row["idle_ns"]) > LEAST_NS,
            "{row}"
        );
    }
    for row in elements(&report["comms"]) {
        let kinds = row["blocked"].as_object().unwrap().values();
        assert_eq!(kinds.map(number).sum::<f64>(), number(&row["blocked_ns"]), "{row}");
    }
    assert_eq!(elements(&run.json("latency --comm pool")["threads"]).len(), 4);
    assert_contains(&report["cannot_show"].to_string(), "--off-cpu");

    // The pool waits for 150 ms or more each time. Without sockets, that is listed after the stalls.
    let delays = run.json("explain --blocked --worst 1000 --comm pool,mutex")["delays"].take();
    assert_eq!([&delays[0]["comm"], &delays[1]["comm"]], ["mutex", "pool"]);
    assert_eq!(run.json("explain --blocked --idle --comm pool,mutex")["delays"][0]["comm"], "pool");
    assert_contains(&report["cannot_show"].to_string(), "--sockets");
    let words = run.perfweave("explain --blocked").replace('\n', " ");
    assert_contains(&words, "Record with --full.");
    assert_contains(&words, " was blocked for ");
}

#[test]
fn long_blocks_are_named_and_every_view_accounts_for_them() {
    let run = record_scenes("-g --off-cpu");
    let (mut ports, home) = (run.numbers("ports").into_iter(), run.folder().display().to_string());
    for (scene, kind, start) in BLOCKS {
        let port = if start.contains("{}") { ports.next().unwrap() } else { 0 };
        let (start, (delay, block)) =
            (start.replace("{}", &port.to_string()), stall_of(&run, scene, kind));
        assert!(
            resource_name(&block).starts_with(&start.replace("$HOME", &home)),
            "{scene}: {block}"
        );
        assert_eq!(
            delay["idle"].is_null(),
            STALLS.contains(&scene) || NAMED_STALLS.contains(&scene),
            "{delay}"
        );
    }
    assert!(resource_name(&stall_of(&run, "inode", "kernel_lock").1).ends_with("memfd:contended"));
    assert!(resource_name(&stall_of(&run, "child", "child").1).starts_with("offspring/"));
    assert!(number(&stall_of(&run, "retry", "poll").1["blocks"]) >= 3.0);
    for version in ["6.1", "latest"] {
        assert_contains(
            &run.perf(version, "script -G"),
            "call=flock disk= holder_pid=0 name=/tmp/",
        );
    }

    let report = run.json("latency --blocked --comm flock");
    let lock = &report["resources"][0];
    assert_eq!([&lock["kind"], &lock["holders"][0]["comm"]], ["file_lock", "holder"], "{lock}");
    for (scene, verb) in [("flock", "held"), ("mutex", "held"), ("condition", "woken")] {
        let words = run.perfweave(&format!("latency --blocked --comm {scene}"));
        assert_contains(&words, &format!("{verb} by holder/"));
    }

    // The holder's time, from before it took the lock until after the other thread had it.
    let (stall, block) = stall_of(&run, "flock", "file_lock");
    let start_ns = stall["start_ns"].as_u64().unwrap() - 1_000_000;
    let length_ns = stall["duration_ns"].as_u64().unwrap() + 2_000_000;
    for tid in [&stall["tid"], &block["tid"]] {
        let span = format!("{},{}", seconds(start_ns), seconds(start_ns + length_ns));
        let report = run.json(&format!("explain -t {tid} --span {span}"));
        let [delay] = elements(&report["delays"]) else { panic!("{report}") };
        assert_eq!([&delay["start_ns"], &delay["duration_ns"]], [start_ns, length_ns]);
        assert_parts_add_up(delay);
        let is_holders_run = |part: &&Value| part["cause"] == "running" && part["comm"] == "holder";
        assert!(all_parts(delay).iter().any(is_holders_run), "{delay}");
    }

    run.perfweave("export -o wall.svg --profile wall --comm holder,mutex");
    let picture = run.text("wall.svg");
    let color = |leaf| {
        picture.split_once(leaf).unwrap().1.split_once("rgb").unwrap().1.split_once(')').unwrap().0
    };
    assert_eq!(
        ["<title>[running]", "<title>[blocked: futex"].map(color),
        ["(110,200,120", "(130,170,240"]
    );
    let wall = run.folded("--profile wall --no-inline --comm holder,mutex");
    let rows = run.json("latency --by comm --comm holder,mutex");
    let states = ["run_ns", "wait_ns", "blocked_ns", "unknown_ns"];
    let total_ns: f64 =
        elements(&rows["comms"]).iter().flat_map(|row| states.map(|key| number(&row[key]))).sum();
    assert_eq!(wall.iter().map(|(_, ns)| *ns as f64).sum::<f64>(), total_ns);
    for (function, leaf) in [("burn", "[running]"), ("use_cache", "[blocked: futex cache_lock (0x")]
    {
        let is_wanted = |path: &Vec<String>| {
            path.last().unwrap().starts_with(leaf) && path.iter().any(|name| name == function)
        };
        assert!(
            wall.iter().any(|(path, _)| is_wanted(path)),
            "no {leaf} under {function} in {wall:?}"
        );
    }
}

#[test]
fn watch_names_the_holder_of_a_lock_once_whether_the_stall_ends_or_not() {
    let run = run("
        watch --comm mutex,pool,hang,waiter --threshold 1h --blocked 50ms --cooldown 0 --after 0 -F 97
        blocks pool mutex; await_line log ^Saved
        background blocks hang; await_line log ^Saved 2; touch release; wait $!
        background work_a name:locker lock:locked touch:ready pause; await ready
        background work_a name:waiter lock:locked; await_line log ^Saved 3
        await_metric long_stalls_total 3; fetch $metrics >metrics
        stop");
    let (incidents, log) = (run.timestamped("incidents"), run.text("log"));
    let expected = [
        ("mutex", "cache_lock (0x", "holder/"),
        ("hang", "cache_lock (0x", "holder/"),
        ("waiter", "/locked", "locker/"),
    ];
    assert_eq!(incidents.len(), expected.len(), "{log}");
    for ((file, line), (comm, name, holder)) in
        incidents.iter().zip(log.lines().filter(|line| line.starts_with("Saved"))).zip(expected)
    {
        [&format!(" {comm}/"), name, holder].iter().for_each(|words| assert_contains(line, words));
        let report: Value = serde_json::from_str(&run.text(&format!("{file}.json"))).unwrap();
        let (incident, delay) = (
            &report["incident"],
            elements(&report["delays"]).iter().find(|delay| delay["comm"] == comm).unwrap(),
        );
        assert_eq!([&incident["trigger"], &incident["tid"]], [&"blocked".into(), &delay["tid"]]);
        assert_contains(resource_name(incident), name);
        assert_eq!(
            [&delay["parts"][0]["resource"], &delay["parts"][0]["tid"]],
            [&incident["resource"], &incident["holder"]["tid"]]
        );
    }
    let metrics = run.text("metrics");
    let [blocked, stalled] = ["blocked", "stalled"]
        .map(|name| metric(&metrics, &format!("{name}_seconds_total{{kind=\"futex\"}}")));
    assert!(stalled > 0.06 && blocked > stalled + 1.0, "{stalled} of {blocked}");
    assert_eq!(metric(&metrics, "long_stalls_total"), 3.0);
}

#[test]
fn a_deadlock_that_is_older_than_the_recording_has_its_locks_holders_and_stacks() {
    let run = run("
        background blocks deadlock; stuck=$!; await stuck
        start --call-graph unwind --off-cpu -p $stuck; settle; stop
        launch record -n -o plain.data -p $stuck; await plain.data; settle; stop
        watch -p $stuck --threshold 1h --blocked 50ms --after 0; await_line log ^Saved; stop
        touch release; wait $stuck");
    let incident = run.timestamped("incidents").remove(0);
    for file in ["perf.data", &incident] {
        let report = run.json(&format!("explain {file} --blocked --no-inline --comm deadlock"));
        let [first, second] = elements(&report["delays"]) else { panic!("{report}") };
        for (delay, other) in [(first, second), (second, first)] {
            let block = &delay["parts"][0];
            assert_eq!([&delay["began_earlier"], &delay["cut_short"]], [true, true], "{delay}");
            assert_eq!(
                [&delay["finding"]["kind"], &block["tid"]],
                [&"deadlock".into(), &other["tid"]]
            );
            for name in ["cache_lock (0x", "queue_lock (0x"] {
                assert_contains(delay["finding"]["summary"].as_str().unwrap(), name);
            }
            let stack = block["stack"].to_string();
            ["\"lock_both\"", "\"run\""]
                .iter()
                .for_each(|function| assert_contains(&stack, function));
        }
    }
    assert_contains(&run.text("log"), ": A deadlock held deadlock/");
    for version in ["6.1", "latest"] {
        assert_contains(&run.perf(version, "script"), "lock_both");
    }
    let plain = run.json("latency plain.data --blocked --comm deadlock");
    assert_eq!(elements(&plain["threads"]).len(), 2);
    for row in elements(&plain["threads"]) {
        assert!(
            number(&row["stalled_ns"]) > 0.0 && row["stalled_ns"] == row["blocked"]["futex"],
            "{row}"
        );
    }
}
