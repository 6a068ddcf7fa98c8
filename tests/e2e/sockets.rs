//! Requests on sockets in `watch`, in rotated files, in `diff` and in the exports. `kernel/sockets.rs` tests the probes.

use serde_json::{Value, json};
use xtask::shell::workspace;

use crate::support::{Place, Run, assert_contains, metric, number};

fn run(script: &str) -> Run {
    Run::new().then(Place::with_sockets(), script)
}

#[test]
fn watch_fires_on_a_request_that_a_stopped_server_has_not_read() {
    // The second server is not watched, so none of its requests may be counted.
    let run = run("
        mkdir other; cd other; background turns serve; await port; cd ..
        background turns serve; server=$!; await port
        watch -p $server --request-label auto --slow-request 500ms --threshold 60s --after 10ms
        (cd other; turns 100 >/dev/null)
        turns 100 >/dev/null; await_metric request_seconds_count 100
        kill -STOP $server; eventually grep -q ') T ' /proc/$server/stat; background turns 10 >/dev/null
        await_line log 'was stopped for .* queued behind it'; await_metric slow_requests_total 1; fetch $metrics >metrics; stop");
    let (metrics, port) = (run.text("metrics"), run.numbers("port")[0]);
    let series = |name| format!("server_{name}{{server=\"turns\",address=\"127.0.0.1:{port}\"}}");
    assert_eq!(
        [&series("request_seconds_count"), "request_seconds_count"]
            .map(|name| metric(&metrics, name)),
        [100.0; 2]
    );
    assert!(metric(&metrics, &series("slow_requests_total")) >= 1.0);
    assert!(!(metrics + &run.text("log")).contains("/items"));
    let incident = &run.timestamped("incidents")[0];
    let report: Value = serde_json::from_str(&run.text(&format!("{incident}.json"))).unwrap();
    assert_eq!(
        (&report["incident"]["trigger"], &report["delays"][0]["ending"]),
        (&"request".into(), &"ongoing".into())
    );
    assert_contains(&report["delays"][0]["parts"].to_string(), r#""kind":"stopped""#);
}

#[test]
fn rotated_files_count_each_request_once_and_the_other_views_have_them() {
    let run = run("
        background turns serve; server=$!; await port
        launch record -N -m 32M -p $server,$$ --request-label auto --switch-output=2M; await perf.data
        turns 20000 >/dev/null; stop");
    let files = run.timestamped(".");
    let counts = Vec::from_iter(
        files.iter().map(|file| number(&run.json(&format!("requests {file} --worst 0"))["count"])),
    );
    assert!(counts.len() > 2, "{counts:?}");
    assert_eq!(counts.iter().sum::<f64>(), 20_000.0);
    let diff = run.json(&format!("diff {} {}", files[1], files[2]));
    assert_eq!(
        [&diff["requests"]["before"]["count"], &diff["requests"]["after"]["count"]].map(number),
        counts[1..3]
    );
    for (output, text) in [
        ("trace.pftrace", "Requests to turns 127.0.0.1:"),
        ("trace.pftrace", "Calls to 127.0.0.1:"),
        ("page.html", "GET /items/{id}"),
    ] {
        run.perfweave(&format!("export {} -o {output}", files[1]));
        assert_contains(&run.text(output), text);
    }
}

#[test]
fn two_hosts_that_were_recorded_apart_join_by_the_manuals_query() {
    // Each host is a network namespace.
    let run = Run::new();
    run.link_web_programs();
    let run = run.then(
        Place::with_sockets(),
        r#"PATH=$HOME:$PATH
        for host in app cache; do background unshare -n sh -c ": >$host.up; exec busybox sleep 600"; eval "$host=$!"; await $host.up; done
        on() { pid=$1; shift; nsenter -t $pid -n "$@"; }
        on $app ip link add out type veth peer name in netns $cache
        on $app sh -c 'ip address add 192.0.2.1/24 dev out; ip link set out up'
        on $cache sh -c 'ip address add 192.0.2.2/24 dev in; ip link set in up'
        background nsenter -t $cache -n redis-server --save '' --protected-mode no >redis.log; server=$!; await_line redis.log 'Ready to accept'
        PERFWEAVE_HOSTNAME=cache-1; export PERFWEAVE_HOSTNAME; start -N -p $server --request-label auto
        PERFWEAVE_HOSTNAME=app-1 record -N -o app.data --request-label auto -- nsenter -t $app -n sh -c \
            'redis-cli -h 192.0.2.2 -r 500 incr visits; redis-cli -h 192.0.2.2 blpop nothing 0.2' >/dev/null
        stop"#,
    );
    run.perfweave("export app.data -o app-1.parquet --table requests");
    run.perfweave("export perf.data -o cache-1.parquet --table requests");
    let page = std::fs::read_to_string(workspace().join("docs/requests.md")).unwrap();
    let query = page.split("```sql\n").nth(1).unwrap().split("```").next().unwrap();
    let program = "import duckdb, json, sys; print(json.dumps(duckdb.sql(sys.argv[1]).fetchall(), default=float))";
    let rows = run.python(&xtask::viewers::duckdb().unwrap(), program, &[query]);
    let named = Vec::from_iter(
        rows.as_array().unwrap().iter().map(|row| json!(row.as_array().unwrap()[..4])),
    );
    assert!(
        named.contains(&json!(["app-1", "cache-1", "BLPOP", 1]))
            && named.contains(&json!(["app-1", "cache-1", "INCR", 500])),
        "{rows}"
    );
    let waited = rows.as_array().unwrap().iter().find(|row| row[2] == "BLPOP").unwrap();
    assert!(number(&waited[4]) >= 200.0 && number(&waited[5]) >= 200.0, "{waited}");
}
