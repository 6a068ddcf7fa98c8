//! A fleet's files in DuckDB and in Spark, with the manual's queries.

use std::path::Path;

use serde_json::{Value, json};
use xtask::shell::workspace;
use xtask::viewers;

use crate::support::pods::TWO_PODS;
use crate::support::{elements, run, seconds};

const HOSTS: [&str; 3] = ["released", "web-1", "web-2"];

/// Each takes queries, and prints the rows of each.
const DUCKDB: &str = "
import duckdb, json, sys
exec(open('setup').read())
duckdb.sql(open('view').read())
print(json.dumps([duckdb.sql(query).fetchall() for query in sys.argv[1:]], default=float))";
const SPARK: &str = "
import json, os, sys
os.environ.update(SPARK_LOCAL_IP='127.0.0.1', SPARK_LOCAL_HOSTNAME='localhost')
from pyspark.sql import SparkSession
spark = SparkSession.builder.master('local[2]').config('spark.ui.enabled', False).getOrCreate()
exec(open('setup').read())
spark.sql(open('view').read())
print(json.dumps([spark.sql(query).collect() for query in sys.argv[1:]], default=float))";

fn answers_as_latency_does(site: &Path, program: &str, setup_start: &str) {
    let run = run(&format!(
        r#"{TWO_PODS}
        name_api; start_pods
        record_as() {{ host=$1; shift; (PERFWEAVE_HOSTNAME=$host; export PERFWEAVE_HOSTNAME; on_node perfweave record -q -N -o $host.data "$@"); }}
        date +%s >began
        record_as web-1 --off-cpu -- sh -c "blocks mutex pipe; work_a \"name:$(printf 'bad\377')\" pingpong:40000"
        touch alone; eventually is_throttled
        record_as web-2 --duration 300ms; touch over; date +%s >ended"#
    ));
    std::fs::copy(
        workspace().join("tests/released/0.1.0/recording.data"),
        run.path("released.data"),
    )
    .unwrap();
    std::fs::create_dir(run.path("fleet")).unwrap();
    for host in HOSTS {
        run.perfweave(&format!("export -i {host}.data -o fleet/{host}.parquet"));
    }
    // These overlap, as incidents can, and add nothing to the whole recordings.
    let start_ns = run.samples_in("6.1", "web-2.data")[0].time_ns;
    let [early, late] = [start_ns + 100_000_000, start_ns + 200_000_000].map(seconds);
    run.perfweave(&format!("export -i web-2.data -o fleet/early.parquet --time ,{late}"));
    run.perfweave(&format!("export -i web-2.data -o fleet/late.parquet --time {early},"));
    std::fs::copy(run.path("fleet/web-1.parquet"), run.path("fleet/again.parquet")).unwrap();
    let page = std::fs::read_to_string(workspace().join("docs/cluster.md")).unwrap();
    let setup = page.lines().find(|line| line.starts_with(setup_start)).unwrap();
    std::fs::write(run.path("setup"), setup).unwrap();
    let mut of_manual =
        page.split("```sql\n").skip(1).map(|rest| rest.split("```").next().unwrap());
    std::fs::write(run.path("view"), of_manual.next().unwrap()).unwrap();
    let sums = |state| format!("sum(CASE WHEN state = '{state}' THEN ns ELSE 0 END)");
    let sums = ["running", "waiting", "blocked", "unknown"].map(sums).join(", ");
    let own = [
        &format!("SELECT {sums}, sum(stalled_ns) FROM segments GROUP BY host ORDER BY host"),
        "SELECT min(unix_ns), max(unix_ns) FROM segments WHERE host LIKE 'web-%'",
        "SELECT count(DISTINCT tid), min(comm) FROM segments WHERE comm LIKE 'bad%'",
        "SELECT resource_kind, culprit_comm FROM segments WHERE resource_name LIKE 'cache_lock%' AND comm = 'mutex'",
    ];
    let answers = run.python(site, program, &own.into_iter().chain(of_manual).collect::<Vec<_>>());
    let [sums, times, names, locks, neighbours, quotas, stalls] = elements(&answers) else {
        panic!("{answers}")
    };

    let sum = |host, options, key: &str| -> u64 {
        let report = run.json(&format!("latency --blocked -i {host}.data{options}"));
        elements(&report["threads"]).iter().filter_map(|row| row.pointer(key)?.as_u64()).sum()
    };
    let keys = ["/run_ns", "/wait_ns", "/blocked_ns", "/unknown_ns", "/stalled_ns"];
    assert_eq!(*sums, json!(HOSTS.map(|host| keys.map(|key| sum(host, "", key)))));
    let whole_seconds = |time: &Value| time.as_u64().unwrap() / 1_000_000_000;
    assert!(
        run.numbers("began")[0] <= whole_seconds(&times[0][0])
            && whole_seconds(&times[0][1]) <= run.numbers("ended")[0]
    );
    assert_eq!([names, locks], [&json!([[2, r"bad\xff"]]), &json!([["futex", "holder"]])]);

    assert_eq!(neighbours[0].as_array().unwrap()[..4], ["shop", "api-7d9", "batch", "reindex-2xk"]);
    let of_api =
        elements(quotas).iter().find(|row| row[0] == "web-2" && row[2] == "api-7d9").unwrap();
    let throttled_ns = sum("web-2", " -G api-7d9", "/causes/throttled");
    assert!(
        throttled_ns > 0 && (of_api[3].as_f64().unwrap() * 1e9 - throttled_ns as f64).abs() < 1.0,
        "{of_api}"
    );
    assert!(elements(stalls).iter().any(|row| row[1] == "web-1" && row[2] == "futex"), "{stalls}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn duckdb_answers_the_manuals_questions_with_latencys_sums() {
    answers_as_latency_does(&viewers::duckdb().unwrap(), DUCKDB, "duckdb.sql(");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn spark_answers_the_manuals_questions_with_latencys_sums() {
    answers_as_latency_does(&viewers::spark().unwrap(), SPARK, "spark.read.");
}
