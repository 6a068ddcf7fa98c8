//! Slow requests of the server in tests/workloads/service.c.

use super::judge::{Planted, checked_findings};
use crate::support::{Place, Run, assert_near, number};

/// Each scene has three slow requests of 300 ms or more.
const SLOW_NS: f64 = 3.0 * 300e6;

/// Only the shop is the target, and so the server that it calls is a dependency.
fn recorded(place: Place, scene: &str) -> Run {
    let compile = "$CC -Wall -Werror -pthread -Wl,--build-id -o service $0/service.c $0/delays.c";
    let script = format!(
        "background ./service {scene}; await_line ready .
        start --full --request-label auto -p $(cat ready); settle
        touch go; await done; stop"
    );
    Run::new().building(compile).then(place, &script)
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_slow_reply_is_put_down_to_the_server_that_was_called() {
    let run = recorded(Place::with_sockets(), "dependency");
    let cause = &["GET /checkout", "GET /exchange", "8002"];
    let finding = Planted { kind: "dependency", cause, victim: "GET /checkout" }
        .assert_first(&run, "perf.data");
    assert_near("the cost", number(&finding["lost_ns"]), SLOW_NS, 0.5, 0.0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn many_quick_calls_are_counted() {
    let run = recorded(Place::with_sockets(), "repeated");
    let cause = &["GET /orders", "300 calls", "GET /price"];
    Planted { kind: "repeated_calls", cause, victim: "GET /orders" }
        .assert_first(&run, "perf.data");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_handler_that_computes_is_named_by_its_function() {
    let run = recorded(Place::with_sockets(), "code");
    let cause = &["GET /invoice", "render_invoice"];
    let finding =
        Planted { kind: "code", cause, victim: "GET /invoice" }.assert_first(&run, "perf.data");
    assert_near("the cost", number(&finding["lost_ns"]), SLOW_NS, 0.5, 0.0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_queue_leads_to_the_handler_that_held_the_worker() {
    let run = recorded(Place::with_sockets(), "queueing");
    let cause = &["GET /invoice", "render_invoice", "queued"];
    let finding =
        Planted { kind: "queueing", cause, victim: "GET /item" }.assert_first(&run, "perf.data");
    // Ten requests wait behind each slow one, and all of them are one finding.
    assert_near("the cost", number(&finding["lost_ns"]), 10.0 * SLOW_NS, 0.5, 0.0);
}

/// It runs in a guest, where nothing but the workload can delay a request.
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_healthy_server_has_no_finding() {
    let run = recorded(Place::OwnGuest { kernel: "6.12", arguments: "" }, "healthy");
    assert_eq!(run.json("requests")["count"], 150);
    assert!(checked_findings(&run, "perf.data").is_empty());
}
