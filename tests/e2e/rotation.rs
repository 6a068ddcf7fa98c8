//! `--switch-output`: each file stands alone, and together they have every event once.

use crate::support::perf::{Sample, VERSIONS};
use crate::support::{Run, assert_contains, run};

fn samples_of_all(run: &Run, version: &str) -> Vec<Sample> {
    run.timestamped(".").iter().flat_map(|file| run.samples_in(version, file)).collect()
}

#[test]
fn a_launched_commands_child_is_resolved_in_every_file_though_its_binary_is_gone() {
    let run = run("
        cp $BIN/work_b gone
        background sh -c 'until [ -e running ]; do sleep 0.01; done; rm gone'
        record --call-graph fp,defer --switch-output=250ms -- work_a cpu:1 fork exec:./gone name:child nice:3 touch:running kernel:100 spin:1000");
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
        background work_a name:player cpu:0 pingpong:8000 syscalls:9000 touch:done pause
        await done; sleep 0.2
        echo $! $(cat /proc/$!/schedstat) >stat
        stop");
    let (samples, [tid, _, _, switch_ins]) =
        (samples_of_all(&run, "6.1"), run.numbers("stat")[..].try_into().unwrap());
    assert!(run.timestamped(".").len() >= 10);
    let calls =
        samples.iter().filter(|sample| sample.tid == tid && sample.event.starts_with("syscalls:"));
    assert_eq!(calls.filter(|sample| sample.comm == "player").count(), 9000);
    let switches = samples.iter().filter(|sample| sample.is("sched:sched_switch", "next_pid", tid));
    // The kernel may leave a few unreported, and there are more seams than that.
    assert!((switch_ins - 5..=switch_ins).contains(&(switches.count() as u64)));
    assert!(samples.is_sorted_by_key(|sample| sample.time_ns));
}

#[test]
fn signals_and_events_switch_and_only_the_newest_files_stay() {
    let run = run("
        echo mine >perf.data.2001010100000000
        start --switch-output-event syscalls:sys_enter_getpgid --switch-max-files 3 -- work_a await:go syscalls:1 pause
        for turn in 1 2 3; do sleep 0.3; kill -USR2 $recorder; done
        sleep 0.3; touch go
        await_line log ^Wrote 4
        stop");
    assert_contains(&run.text("log"), "to 5 files");
    assert_eq!(run.timestamped(".").len(), 1 + 3);
    assert_eq!(run.text("perf.data.2001010100000000"), "mine\n");
}

#[test]
fn a_trigger_that_is_also_recorded_does_not_feed_on_itself() {
    let run = run(
        "record -a -e sched:sched_switch --switch-output-event sched:sched_switch -- work_a tick:500",
    );
    let (files, log) = (run.timestamped("."), run.text("log"));
    let seconds: f64 =
        log.split_once("Recorded ").unwrap().1.split_once(" s ").unwrap().0.parse().unwrap();
    assert!((3..=7 + seconds as usize).contains(&files.len()), "{log}");
    for version in VERSIONS {
        let samples = samples_of_all(&run, version);
        // Each switch is there twice: from the probe, and from perf_event.
        assert!(
            samples
                .iter()
                .filter(|sample| sample.event == "sched:sched_switch" && sample.comm == "work_a")
                .count()
                >= 995
        );
    }
}
