//! Each limit on CPU time must be told from the others. Real-time threads here keep a CPU for
//! longer than a shared machine should allow.

use serde_json::Value;

use crate::kernel::causes::{assert_cause, investigate_in};
use crate::support::{Place, assert_contains, elements, number, run_in_guest};

const QUOTA: &str = "make_cgroup shop; echo 20000 100000 >$cgroup/cpu.max";

#[test]
fn the_real_time_limit_holds_back_the_thread_that_spent_it_and_one_that_wakes_meanwhile() {
    // From Linux 6.12 the limit acts only while a normal task is waiting.
    let run = run_in_guest(
        "
        start --no-samples
        background work_b name:normal cpu:1 touch:ready busy:over
        background work_a name:ticker cpu:1 fifo:20 tick:100000
        await ready
        work_a cpu:1 name:victim fifo:10 burn:950 sleep:1 burn:1300
        stop",
    );
    let is_limit = |part: &Value| {
        ["real_time", "fair_server"].iter().any(|limit| part["limit"] == *limit)
            && part["quota_ns"] == 950_000_000
    };
    let (_, words) = assert_cause(&run, "--worst 1", is_limit);
    assert_contains(&words, " 950 ms per 1000 ms");
    let ticker = run.json("explain --comm ticker --worst 1");
    assert!(is_limit(&ticker["delays"][0]["parts"][0]), "{ticker}");
}

#[test]
fn a_quota_holds_back_a_thread_that_did_not_spend_it() {
    let run = investigate_in(Place::Guest, "--no-samples", &format!("
        {QUOTA}
        background work_b name:spender cpu:1 join:$cgroup touch:ready busy:done
        await ready
        background work_a cpu:1 fork name:victim join:$cgroup $(yes 'sleep:37 burn:4' | head -n 12) $finish"));
    assert_cause(&run, "--worst 3", |part| part["limit"] == "cgroup" || part["comm"] == "spender");
    let causes = run.json("latency --comm victim")["threads"][0]["causes"].take();
    assert!(number(&causes["throttled"]) > 200e6, "{causes}");
}

#[test]
fn a_quota_never_holds_back_a_real_time_thread() {
    let run = run_in_guest(&format!(
        "
        {QUOTA}
        start --no-samples
        background work_b name:spender cpu:1 join:$cgroup touch:ready busy:never
        background work_b name:burst cpu:1 fifo:10 $(yes 'sleep:23 burn:10' | head -n 40)
        await ready
        work_a cpu:1 join:$cgroup fifo:5 name:victim $(yes 'sleep:7 burn:5' | head -n 50)
        stop"
    ));
    let causes = |name| run.json(&format!("latency --comm {name}"))["threads"][0]["causes"].take();
    assert!(number(&causes("spender")["throttled"]) > 0.0);
    let delays = run.json("explain --comm victim --worst 5");
    for delay in elements(&delays["delays"]) {
        assert_eq!(delay["parts"][0]["comm"], "burst", "{delay}");
    }
    assert!(causes("victim")["throttled"].is_null(), "{}", causes("victim"));
}
