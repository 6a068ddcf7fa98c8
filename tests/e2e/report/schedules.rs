//! A thread that misses its period, and a command that leaves CPUs idle. Both need a guest's quiet CPUs.

use super::judge::{Planted, checked_findings};
use crate::support::{Place, Run, run_in_guest};

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_periodic_thread_has_a_finding_only_if_it_misses_its_period() {
    let compile = "$CC -Wall -Werror -pthread -o audio $0/periodic.c $0/delays.c";
    let run = Run::new().building(compile).then(
        Place::Guest,
        "play() { record -o $1 -- work_a cpu:0 fifo:10 touch:$1.begun exec:./audio 300; }
        play calm.data
        burst='sleep:200 burn:30'
        background work_b name:hog cpu:0 fifo:20 await:perf.data.begun $burst $burst $burst $burst
        play perf.data",
    );
    Planted { kind: "overrun", cause: &["audio", "hog"], victim: "audio/" }
        .assert_first(&run, "perf.data");
    assert!(checked_findings(&run, "calm.data").is_empty());
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_step_of_a_build_that_runs_alone_is_named() {
    let run = run_in_guest(
        "record -- sh -c '
            compile() { for unit in 0 1 2 3; do work_a name:compiler cpu:$unit burn:150 & done; wait; }
            compile; work_b name:generator burn:900; compile'",
    );
    Planted { kind: "serial", cause: &["generator"], victim: "generator" }
        .assert_first(&run, "perf.data");
}
