//! `--switch-output`: each file stands alone, and together they have every event once.

use crate::support::perf::{Sample, VERSIONS};
use crate::support::{Run, assert_contains, run};

fn samples_of_all(run: &Run, version: &str) -> Vec<Sample> {
    let files = run.timestamped(".");
    assert!(!files.is_empty());
    files.iter().flat_map(|file| run.samples_in(version, file)).collect()
}

#[test]
fn a_launched_commands_child_is_resolved_in_every_file_though_its_binary_is_gone() {
    let run = run("
        cp $BIN/work_b gone
        launch record --call-graph fp,defer --switch-output=250ms -- work_a cpu:1 fork exec:./gone name:child nice:3 touch:running kernel:100 spin:1000
        await running; rm gone
        finish");
    let (files, spin) = (run.timestamped("."), &run.spins()[0]);
    assert!(files.len() >= 4 && !run.path("perf.data").exists(), "{files:?}");
    for version in VERSIONS {
        spin.assert_resolved(&samples_of_all(&run, version), version);
    }
    let middle = &files[files.len() - 2];
    assert_contains(&run.perf("6.1", &format!("buildid-list -i {middle}")), "/gone");
    let report = run.json(&format!("check -i {middle}"));
    assert_eq!((&report["unnamed_samples"], &report["unmapped_samples"]), (&0.into(), &0.into()));
    let facts = run.samples_in("latest", middle);
    assert!(
        facts.iter().any(|sample| sample.is("perfweave:task", "pid", spin.tid)
            && sample.field("affinity") == "1")
    );
}

#[test]
fn no_event_is_lost_or_doubled_at_a_seam() {
    let run = run("
        start --switch-output=300K -e syscalls:sys_enter_getpgid
        work_a name:player cpu:0 pingpong:8000 syscalls:9000 schedstat:stat
        stop");
    let (samples, counted) = (samples_of_all(&run, "6.1"), run.schedstat("stat"));
    assert!(run.timestamped(".").len() >= 10);
    let calls = samples
        .iter()
        .filter(|sample| sample.tid == counted.tid && sample.event.starts_with("syscalls:"));
    assert_eq!(calls.filter(|sample| sample.comm == "player").count(), 9000);
    counted.assert_switches(&samples, 1);
    assert!(samples.is_sorted_by_key(|sample| sample.time_ns));
}

#[test]
fn signals_and_events_switch_and_only_the_newest_files_stay() {
    let run = run("
        echo mine >perf.data.2001010100000000
        start --switch-output-event syscalls:sys_enter_getpgid --switch-max-files 3 -- work_a await:go syscalls:1 pause
        for turn in 1 2 3; do kill -USR2 $recorder; await_line log ^Wrote $turn; done
        touch go
        await_line log ^Wrote 4
        stop");
    assert_contains(&run.text("log"), "to 5 files");
    assert_eq!(run.timestamped(".").len(), 1 + 3);
    assert_eq!(run.text("perf.data.2001010100000000"), "mine\n");
}

#[test]
fn a_trigger_that_is_also_recorded_does_not_feed_on_itself() {
    let run = run(
        "record -a -e sched:sched_switch --switch-output-event sched:sched_switch -- work_a tick:500 schedstat:stat",
    );
    let (files, log) = (run.timestamped("."), run.text("log"));
    let seconds: f64 =
        log.split_once("Recorded ").unwrap().1.split_once(" s ").unwrap().0.parse().unwrap();
    assert!((3..=7 + seconds as usize).contains(&files.len()), "{log}");
    for version in VERSIONS {
        // Each switch is there twice: from the probe, and from perf_event.
        run.schedstat("stat").assert_switches(&samples_of_all(&run, version), 2);
    }
}
