//! Requests to a Go server, beside what `runtime.Stack` says of their goroutines.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use xtask::shell::{Run as _, cache, workspace};
use xtask::tools::Architecture;

use crate::support::parts::{assert_parts_add_up, labelled};
use crate::support::{Place, Run, assert_contains, elements};

const STRIPPED: &[&str] = &["-ldflags=-s -w"];

/// Has the server's handlers wait for a mutex, a channel and a wait group, all at once.
const WAITS: &str = "
    background ask refresh; await locked
    background ask channel; channel=$!; background ask group; group=$!
    ask mutex; wait $channel $group";

/// Returns the root of Debian's Go 1.19, whose standard library comes compiled.
fn debians_go() -> PathBuf {
    let architecture = Architecture::HOST.debian_name();
    let root = xtask::debian::unpacked("go-compiler", &["bookworm"], architecture, |apt| {
        apt.download("golang-1.19-go").and_then(|()| apt.download("golang-1.19-src"))
    });
    root.unwrap().join("usr/lib/go-1.19")
}

/// Builds the server, or finds it built. `name` tells one build from another.
fn server(go_root: &Path, name: &str, options: &[&str]) -> PathBuf {
    let (folder, architecture) = (cache().unwrap().join("go-builds"), Place::architecture());
    let program = folder.join(format!("{name}-{}", architecture.debian_name()));
    let links_c = options.iter().any(|option| option.contains("external"));
    let mut go = Command::new(go_root.join("bin/go"));
    go.arg("build").args(options).arg("-o").arg(&program).arg("goroutines.go");
    go.current_dir(workspace().join("tests/workloads"))
        .envs([("GOROOT", go_root), ("GOCACHE", &folder.join("cache"))])
        .envs([("GOARCH", architecture.debian_name()), ("CC", &architecture.c_compiler())])
        .env("CGO_ENABLED", if links_c { "1" } else { "0" });
    go.run().unwrap();
    program
}

/// Records the server while `script` asks it for things, and returns the report on its requests.
fn record(server: &Path, script: &str) -> (Run, Value) {
    let run = Run::new();
    std::fs::copy(server, run.path("server")).unwrap();
    let script = format!(
        r#"background ./server; server=$!; await port
        ask() {{ fetch -Y off "http://127.0.0.1:$(cat port)/$1"; }}
        start --full --request-label auto -p $server; settle
        {script}; catch_up; stop"#
    );
    let run = run.then(Place::with_sockets(), &script);
    let report = run.json("requests --worst 99");
    elements(&report["worst"]).iter().for_each(assert_parts_add_up);
    (run, report)
}

#[track_caller]
fn parking<'a>(request: &'a Value, kind: &str) -> &'a Value {
    let found = elements(&request["parts"]).iter().find(|part| part["kind"] == kind);
    found.unwrap_or_else(|| panic!("no parking of the kind {kind} in {request}"))
}

/// Returns the frames of a parking outside the runtime, which `runtime.Stack` leaves out too.
fn frames_of(parking: &Value) -> Vec<String> {
    let describe = |frame: &Value| {
        let [function, file] = ["function", "file"].map(|key| frame[key].as_str().unwrap());
        format!("{function} {file}:{}", frame["line"])
    };
    let frames = elements(&parking["frames"]).iter().map(describe);
    frames.filter(|frame| !frame.starts_with("runtime.")).collect()
}

/// Returns the reason and the frames that the output of `runtime.Stack` has for a goroutine.
fn own_account<'a>(stacks: &'a str, id: &Value) -> (&'a str, Vec<String>) {
    let (_, account) = stacks.split_once(&format!("goroutine {id} [")).unwrap();
    let (reason, calls) = account.split_once("]:\n").unwrap();
    let lines = Vec::from_iter(calls.lines().take_while(|line| !line.starts_with("created by")));
    let describe = |[call, place]: &[&str; 2]| {
        format!("{} {}", call.rsplit_once('(').unwrap().0, place.split_whitespace().next().unwrap())
    };
    (reason, lines.as_chunks().0.iter().map(describe).collect())
}

fn assert_waits_are_the_runtimes(run: &Run, report: &Value) {
    for (name, kind, reason) in [
        ("mutex", "lock", "sync.Mutex.Lock"),
        ("channel", "task", "chan receive"),
        ("group", "task", "sync.WaitGroup.Wait"),
    ] {
        let (parking, stacks) = (parking(labelled(report, name), kind), run.text(name));
        let (own_reason, own_frames) = own_account(&stacks, &parking["task_id"]);
        assert_eq!(parking["reason"], reason);
        assert!([reason, "semacquire"].contains(&own_reason), "{own_reason}");
        // The runtime also leaves out the wrapper with which a goroutine starts.
        assert_eq!(frames_of(parking).split_last().unwrap().1, own_frames);
    }
    let meanwhile = &parking(labelled(report, "mutex"), "lock")["meanwhile"];
    assert_contains(&meanwhile.to_string(), "GET /refresh");
}

#[test]
fn a_stripped_servers_parked_requests_have_the_runtimes_reasons_and_stacks() {
    let (run, report) = record(&server(&debians_go(), "1.19-stripped", STRIPPED), WAITS);
    assert_waits_are_the_runtimes(&run, &report);
    let text = run.perfweave("requests --worst 99");
    assert_contains(&text, "parked on sync.Mutex.Lock");
    assert_contains(&text, "main.lookUp (goroutines.go:");
    assert!(!run.perfweave("check").contains("not padded"));
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn calls_busy_threads_and_the_collector_are_told_apart() {
    // One thread at a time runs Go code, so the busy goroutines have to wait for each other.
    let (run, report) = record(
        &server(&debians_go(), "1.19-stripped", STRIPPED),
        "ask call; ask collect
        background ask compute; first=$!; background ask compute; second=$!; ask compute; wait $first $second",
    );
    let origin = &labelled(&report, "/call")["calls"][0]["request"];
    assert_eq!(origin["label"], "GET /origin");
    assert!(frames_of(parking(origin, "sleep"))[1].starts_with("main.origin "), "{origin}");

    let collection = parking(labelled(&report, "/collect"), "garbage_collection");
    assert!(frames_of(collection)[0].starts_with("main.collect "), "{collection}");

    let ready = parking(labelled(&report, "/compute"), "ready");
    assert_contains(&frames_of(ready).concat(), "main.compute ");
    assert_contains(&ready["meanwhile"].to_string(), "GET /compute");

    // The stack of an idle thread ends where the thread left its last goroutine.
    let (blocks, scheduler) = (run.folded("--profile off-cpu"), "runtime.mcall".to_owned());
    let depths = blocks.iter().filter_map(|(path, _)| path.iter().position(|it| *it == scheduler));
    assert_eq!(depths.max(), Some(1), "{blocks:?}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn later_releases_and_other_ways_of_linking_give_the_runtimes_reasons_and_stacks() {
    for (release, name, options) in [
        ("1.21", "pie", &["-buildmode=pie", "-ldflags=-s -w"][..]),
        ("1.23", "plain", &[]),
        ("1.26", "stripped", STRIPPED),
        ("1.26", "cgo-pie", &["-buildmode=pie", "-ldflags=-s -w -linkmode=external"]),
    ] {
        println!("Go {release}, {name}");
        let root = xtask::conda::package(&format!("go-nocgo={release}")).unwrap().join("go");
        let (run, report) = record(&server(&root, &format!("{release}-{name}"), options), WAITS);
        assert_waits_are_the_runtimes(&run, &report);
    }
}
