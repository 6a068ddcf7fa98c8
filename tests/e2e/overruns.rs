//! Periodic threads on a real kernel. They are real-time, so that a busy machine adds few overruns to the planted ones.

use crate::support::{Place, Run, assert_contains, assert_near, number};

const PERIOD_NS: f64 = 10e6;

/// Records `paced.c` with these arguments.
fn recorded(arguments: &str) -> Run {
    Run::new()
        .building("$CC -O1 -Wall -Werror -pthread -o paced $0/paced.c $0/delays.c")
        .then(Place::Anywhere, &format!("record --full -- ./paced {arguments} fifo >missed"))
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_missed_periods_and_their_cause_are_found_whatever_keeps_the_period() {
    for (arguments, cause) in [
        ("skip run", "in resample"),
        ("catch_up lock", "in load_samples"),
        ("timerfd sleep", "slept"),
        ("poll lock", "loader/"),
        ("thread run", "in resample"),
        ("remainder lock", "in load_samples"),
    ] {
        let run = recorded(arguments);
        let findings = run.findings_of_kind("overrun");
        let [finding] = &findings[..] else { panic!("{arguments}: {findings:?}") };
        let summary = finding["summary"].as_str().unwrap();
        ["mixer/", cause].iter().for_each(|words| assert_contains(summary, words));
        // The workload does not count the periods that it misses while it catches up.
        let missed = run.numbers("missed")[0] as f64;
        assert_near(arguments, number(&finding["lost_ns"]) / PERIOD_NS, missed, 0.5, 0.0);
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_thread_that_pauses_between_jobs_has_no_period_to_miss() {
    assert!(recorded("pause run").findings_of_kind("overrun").is_empty());
}
