//! The probes of `--sockets`, on each kernel. `tests/workloads/sockets.c` describes the servers.

use serde_json::{Value, json};
use xtask::tools::OLDEST_KERNEL;

use crate::support::parts::{assert_parts_add_up, labelled};
use crate::support::perf::VERSIONS;
use crate::support::{Place, Run, assert_contains, elements, number, run};

const SLOW_NS: f64 = 80e6;

/// Records the workload. Returns `None`, having checked that perfweave says so, if the kernel cannot follow sockets.
fn record(options: &str) -> Option<Run> {
    let run = run(&format!(
        "perfweave doctor --json >doctor || true
        background sockets >seen; await ready
        start -p $! {options}; touch go; await done; stop; touch release; wait"
    ));
    let doctor: Value = serde_json::from_str(&run.text("doctor")).unwrap();
    let feature = elements(&doctor["features"]).iter().find(|of| of["name"] == "sockets").unwrap();
    if feature["available"] == false {
        assert_eq!(
            Place::Anywhere.kernel().as_deref(),
            Some(OLDEST_KERNEL),
            "only that kernel lacks sockets"
        );
        assert_contains(
            &run.text("log"),
            "this kernel cannot show requests on sockets (needs Linux",
        );
        assert_contains(&run.perfweave("latency"), "shop");
        return None;
    }
    Some(run)
}

/// Returns the durations that the client saw of the requests whose names begin so.
fn seen_ns(run: &Run, name: &str) -> Vec<f64> {
    let text = run.text("seen");
    let own = text.lines().filter(|line| line.starts_with(name));
    own.map(|line| line.split_once(' ').unwrap().1.parse().unwrap()).collect()
}

/// Returns the name and the count of each group, sorted by name.
fn counts(groups: &Value) -> Vec<(&str, u64)> {
    let count = |group| -> (&str, u64) {
        (Value::get(group, "name").unwrap().as_str().unwrap(), group["count"].as_u64().unwrap())
    };
    let mut all = Vec::from_iter(elements(groups).iter().map(count));
    all.sort_unstable();
    all
}

fn part<'a>(whole: &'a Value, cause: &str) -> &'a Value {
    let found = elements(&whole["parts"]).iter().find(|part| part["cause"] == cause);
    found.unwrap_or_else(|| panic!("no {cause} in {whole}"))
}

#[test]
fn requests_and_calls_are_found_on_every_kind_of_socket() {
    let Some(run) = record("--request-label auto") else { return };
    println!("{}", run.perfweave("requests --by label --worst 9"));
    let report = run.json("requests --worst 999");
    assert_eq!(
        counts(&report["servers"]),
        [
            ("cache cache", 56),
            ("shop 127.0.0.1:8001", 27),
            ("shop 127.0.0.1:8002", 5),
            ("shop 127.0.0.1:8003", 5),
            ("shop 127.0.0.1:8004", 2),
            ("shop 127.0.0.1:8005", 3),
            ("shop [::1]:8001", 1),
        ]
    );
    let labels = counts(&report["labels"]);
    for label in
        [("GET /items/{id}", 20), ("GET", 56), ("select * from t where a = ?", 3), ("GET /six", 1)]
    {
        assert!(labels.contains(&label), "{labels:?}");
    }
    assert_eq!(report["unfinished"], json!({"ongoing": 1}));
    assert_eq!(labelled(&report, "/never")["ending"], "ongoing");
    let streams = elements(&report["streams"]).iter().filter(|stream| stream["role"] == "server");
    let streams =
        Vec::from_iter(streams.map(|of| (of["kind"].as_str().unwrap(), number(&of["count"]))));
    assert_eq!(streams, [("http2", 1.0), ("pipeline", 1.0)]);
    elements(&report["worst"]).iter().for_each(assert_parts_add_up);
    let file = std::fs::read(run.path("perf.data")).unwrap();
    assert!(!file.windows(6).any(|bytes| bytes == b"secret"));

    // The server's last write returns before the client has it, unless the client takes the server's CPU meanwhile. So
    // each request's start is held to the client's clock, and its length to what the handler must have taken.
    for (path, least_ns) in [
        ("/sleep", SLOW_NS),
        ("/unread", SLOW_NS),
        ("/unaccepted", SLOW_NS),
        ("/file", SLOW_NS),
        ("/calls", 50e6),
    ] {
        let request = labelled(&report, path);
        assert!(number(&request["duration_ns"]) >= least_ns, "{request}");
        assert!(number(&request["queued_ns"]) <= seen_ns(&run, path)[0], "{request}");
    }
    assert_eq!(labelled(&report, "/file")["reply_bytes"], 38 + (1 << 20));
    for port in [8002, 8003] {
        let echoes = run.json(&format!("requests --port {port}"));
        assert!(
            elements(&echoes["worst"]).iter().all(|echo| number(&part(echo, "sleep")["ns"]) > 5e6),
            "{echoes}"
        );
    }

    let sleeper = labelled(&report, "/sleep");
    for path in ["/unread", "/unaccepted"] {
        let queued = part(labelled(&report, path), "queued");
        assert_eq!(
            (&queued["behind"]["id"], &queued["behind"]["label"]),
            (&sleeper["id"], &sleeper["label"])
        );
        assert!(number(&part(queued, "sleep")["ns"]) > SLOW_NS / 2.0, "{queued}");
    }

    let caller = labelled(&report, "/calls");
    let [calls] = elements(&caller["calls"]) else { panic!("{caller}") };
    assert_eq!(
        (&calls["peer"], &calls["label"], &calls["count"]),
        (&"cache".into(), &"GET".into(), &50.into())
    );
    assert_eq!(
        (&calls["request"]["server"], &calls["request"]["parent_id"]),
        (&"cache cache".into(), &caller["id"])
    );
    let pooled = labelled(&report, "/pooled");
    assert_eq!(
        (&pooled["calls"][0]["count"], &part(pooled, "running")["comm"]),
        (&3.into(), &"pooled".into())
    );

    for version in VERSIONS {
        let samples = run.samples_in(version, "perf.data");
        let starts = samples
            .iter()
            .filter(|sample| sample.event == "perfweave:socket_start" && sample.comm == "cache");
        let starts =
            Vec::from_iter(starts.map(|sample| (sample.field("kind"), sample.field("address"))));
        assert_eq!(starts.len(), 56);
        assert!(starts.iter().all(|start| *start == ("request", "cache")), "{starts:?}");
    }
}

#[test]
fn without_labels_the_same_requests_are_found_and_no_payload_is_kept() {
    let Some(run) = record("--sockets") else { return };
    let report = run.json("requests --worst 999");
    // The pipeline now passes for one request, and the preface of HTTP/2 for one that got no reply.
    let counts = Vec::from_iter(counts(&report["servers"]).into_iter().map(|(_, count)| count));
    assert_eq!(counts, [56, 28, 5, 5, 2, 3, 1]);
    assert_eq!(report["labels"], json!([]));
    let file = std::fs::read(run.path("perf.data")).unwrap();
    assert!(!file.windows(6).any(|bytes| bytes == b"/items"));
}
