//! The requests on the sockets of Debian's own servers, beside what the servers log and what their clients count.

use serde_json::{Value, json};

use crate::support::parts::{assert_parts_add_up, labelled};
use crate::support::{Place, Run, assert_contains, elements, number};

/// Runs the rest of the script in a network namespace, where the servers can have fixed ports.
const IN_NAMESPACE: &str = r#"
    PATH=$HOME:$PATH
    background unshare -n sh -c 'busybox ip link set lo up; : >network; exec busybox sleep 600'; network=$!; await network
    inside="nsenter -t $network -n""#;

/// Starts nginx, with a log of each request. Port 80 has a file, 81 is a proxy for 80, and 443 has the same file under TLS.
const NGINX: &str = r#"
    openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out certificate -subj /CN=shop 2>/dev/null
    echo ok >small; head -c 300000 /dev/zero >slow
    paths=$(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $PWD/temporary;"; done)
    echo "daemon off; master_process off; pid $PWD/pid; events {} http { $paths root $PWD; sendfile on;
        log_format times '\$server_port \$request_time \$uri'; access_log $PWD/access times;
        server { listen 80; listen 443 ssl; ssl_certificate $PWD/certificate; ssl_certificate_key $PWD/key;
            location /slow { limit_rate 200k; } }
        server { listen 81; location / { proxy_pass http://127.0.0.1:80; } } }" >nginx.conf
    background $inside nginx -e $PWD/errors -c $PWD/nginx.conf; server=$!; await pid"#;

fn with_servers(script: &str) -> Run {
    let run = Run::new();
    run.link_web_programs();
    run.then(Place::with_sockets(), &format!("{IN_NAMESPACE}\n{script}"))
}

/// Returns the number of requests to the port that had a reply, and the number that lost their connection first.
fn counts(run: &Run, file: &str, port: u16) -> [f64; 2] {
    let report = run.json(&format!("requests {file} --port {port} --worst 0"));
    assert_eq!(report["incomplete"], serde_json::json!([]));
    [number(&report["count"]), report["unfinished"]["unanswered"].as_f64().unwrap_or(0.0)]
}

/// Returns the durations in milliseconds that nginx logged for the port.
fn logged_ms(run: &Run, port: u16) -> Vec<f64> {
    let (log, start) = (run.text("access"), format!("{port} "));
    let own = log
        .lines()
        .filter_map(|line| line.strip_prefix(&start)?.split(' ').next()?.parse::<f64>().ok());
    own.map(|seconds| seconds * 1e3).collect()
}

#[test]
fn nginx_at_full_load_has_the_requests_of_its_log_and_of_wrk() {
    const CONNECTIONS: f64 = 20.0;
    let run = with_servers(&format!(
        r#"{NGINX}
        start -N -m 32M -p $server --request-label auto
        $inside wrk -t 1 -c {CONNECTIONS} -d 1s http://127.0.0.1/small?key=secret | awk '/requests in/ {{ print $1 }}' >plain
        $inside wrk -t 1 -c {CONNECTIONS} -d 1s https://127.0.0.1/small | awk '/requests in/ {{ print $1 }}' >encrypted
        $inside busybox wget -q -Y off -O /dev/null http://127.0.0.1:81/slow
        await_line access '^81 '; await_line access '^80 .*slow'; catch_up; stop"#
    ));
    for (port, by_wrk) in
        [(80, run.numbers("plain")[0] as f64 + 1.0), (443, run.numbers("encrypted")[0] as f64)]
    {
        let ([finished, unanswered], logged) =
            (counts(&run, "perf.data", port), logged_ms(&run, port).len() as f64);
        // wrk leaves with a request under way on each connection, which nginx may or may not get to answer.
        assert!(
            (finished..=finished + unanswered).contains(&logged),
            "{finished} and {unanswered} against {logged}"
        );
        assert!((by_wrk..=by_wrk + CONNECTIONS).contains(&finished), "{finished} against {by_wrk}");
    }
    let report = run.json("requests --port 81");
    let proxied = labelled(&report, "GET /slow");
    assert_parts_add_up(proxied);
    let origin = &proxied["calls"][0]["request"];
    assert_eq!((&origin["label"], &origin["parent_id"]), (&proxied["label"], &proxied["id"]));
    // nginx times a request from its read, in whole milliseconds, and by a clock that it reads once in each round.
    for (request, port) in [(proxied, 81), (origin, 80)] {
        let (duration_ms, logged_ms) =
            (number(&request["duration_ns"]) / 1e6, *logged_ms(&run, port).last().unwrap());
        assert!(
            logged_ms > 100.0 && (duration_ms / logged_ms - 1.0).abs() < 0.25,
            "{duration_ms} against {logged_ms}"
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn postgres_has_the_statements_of_its_log_in_every_protocol() {
    let run = with_servers(
        r#"as_nobody='unshare --map-user=65534 --map-group=65534'
        export PGHOST=127.0.0.1 PGUSER=bench PGDATABASE=postgres
        $as_nobody initdb -D db -U bench -A trust --no-locale --no-sync >/dev/null
        background $inside $as_nobody postgres-server -D db -k "$PWD" -c fsync=off -c log_min_duration_statement=0 2>>postgres.log
        server=$!; eventually $inside pg_isready -q; $inside pgbench -i -q 2>/dev/null
        load() {
            : >postgres.log; launch record -N -p $server -o "$@"; await $1
            for mode in simple extended prepared; do $inside pgbench -n -M $mode -c 2 -t 200 >/dev/null; done
            $inside pgbench -h $PWD -n -S -C -t 20 >/dev/null; $inside psql -qc "select pg_sleep(0.3), 'secret'" >/dev/null
            stop; cp postgres.log $1.log
        }
        load labelled.data --request-label auto; load bare.data --sockets; kill -INT $server; wait $server"#,
    );
    for file in ["labelled.data", "bare.data"] {
        let (log, report) =
            (run.text(&format!("{file}.log")), run.json(&format!("requests {file} --worst 99")));
        let lines = |kinds: &[&str]| {
            log.lines().filter(|line| kinds.iter().any(|kind| line.contains(kind))).count() as f64
        };
        // pgbench prepares each named statement in a turn of its own.
        assert_eq!(
            number(&report["count"]),
            lines(&["ms  statement: ", "ms  execute ", "ms  parse P"]),
            "{file}"
        );
        let slept = log.lines().find(|line| line.contains("pg_sleep")).unwrap();
        let logged_ms: f64 =
            slept.split("duration: ").nth(1).unwrap().split(' ').next().unwrap().parse().unwrap();
        let is_sleeper = |request: &&Value| request["request_bytes"] == 36;
        let sleeper = elements(&report["worst"]).iter().find(is_sleeper).unwrap();
        let worked_ms = (number(&sleeper["duration_ns"]) - number(&sleeper["queued_ns"])) / 1e6;
        assert!(
            (logged_ms..logged_ms * 1.1).contains(&worked_ms),
            "{worked_ms} against {logged_ms}"
        );
        if file == "labelled.data" {
            assert_eq!(sleeper["label"], "select pg_sleep(?), ?");
            let update = "UPDATE pgbench_tellers SET tbalance = tbalance + ? WHERE tid = ?";
            let updates =
                elements(&report["labels"]).iter().find(|group| group["name"] == update).unwrap();
            assert_eq!(updates["count"], 3 * 2 * 200);
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_row_lock_of_postgres_is_a_stall_before_it_ends_and_its_incident_waits_for_the_holder() {
    let run = with_servers(
        r#"as_nobody='unshare --map-user=65534 --map-group=65534'
        export PGHOST=127.0.0.1 PGUSER=bench PGDATABASE=postgres
        $as_nobody initdb -D db -U bench -A trust --no-locale --no-sync >/dev/null
        background $inside $as_nobody postgres-server -D db -k "$PWD" -c fsync=off 2>>postgres.log
        server=$!; eventually $inside pg_isready -q; $inside psql -qc 'create table items as select 0 stock'
        # The holder's client pauses until the file "release" appears.
        lock() {
            rm -f held release
            background $inside psql -qAt -o $1 -c 'select pg_backend_pid()' -c begin -c 'update items set stock = 1' \
                -c '\! touch held; until [ -e release ]; do busybox usleep 20000; done' -c commit
            await held; background $inside psql -qc 'update items set stock = 2'; waiter=$!
        }
        has_waited() { $inside psql -Atc "select 'yes' from pg_locks where now() - waitstart > '1.5 s'" | grep -q yes; }
        for labels in '' '--request-label auto'; do
            watch -p $$ --threshold 1h --blocked 200ms $labels
            lock holder${#labels}; eventually has_waited; touch release; wait $waiter
            await_line log ^Saved; stop; cat log >>logs
        done
        lock holder.last; eventually has_waited
        start --full -p $server; settle; stop; touch release; wait $waiter; kill -INT $server; wait $server"#,
    );
    let incidents = run.timestamped("incidents");
    assert_eq!(incidents.len(), 2, "{}", run.text("logs"));
    let statements = [json!([]), json!(["begin", "update items set stock = ?"])];
    for ((file, holder), statements) in
        incidents.iter().zip(["holder0", "holder20"]).zip(statements)
    {
        let report: Value = serde_json::from_str(&run.text(&format!("{file}.json"))).unwrap();
        let (incident, holder) = (&report["incident"], run.numbers(holder)[0]);
        assert_eq!(incident["holder"]["tid"], holder, "{incident}");
        assert_eq!(incident["resource"]["known_wait"]["name"], "row_lock");
        assert_eq!(incident["resource"]["idle_in_transaction"]["statements"], statements);
        assert_contains(&run.text("logs"), &format!("/{holder} was idle in a transaction"));
    }
    assert!(!run.text("logs").contains("update items"), "a log has no labels");

    let stall = run.json("explain --blocked --worst 1")["delays"][0].take();
    assert_eq!([&stall["began_earlier"], &stall["cut_short"]], [true, true], "{stall}");
    assert_eq!(stall["finding"]["known_wait"]["name"], "row_lock");
    assert_contains(&stall["parts"][0]["stack"].to_string(), "\"PostgresMain\"");
}
