//! Recordings that do not end as planned.

use crate::support::perf::VERSIONS;
use crate::support::{assert_contains, run};

#[test]
fn a_full_disk_leaves_a_finished_file() {
    let run = run(r#"
        mkdir small
        unshare -m sh -c 'mount -t tmpfs -o size=2m none small
            perfweave record -o small/perf.data -- work_a spin:80 pingpong:100000000 2>log
            echo $? >code; cp small/perf.data .'"#);
    assert_eq!(run.numbers("code"), [2]);
    assert_contains(&run.text("log"), "the recording ended early: no storage space");
    run.assert_spins_resolved(1);
    let samples = run.samples(VERSIONS[0]);
    assert_eq!(
        samples.iter().filter(|sample| sample.is_scheduler_event()).count() as u64,
        run.summary("scheduler events")
    );
}

#[test]
fn a_killed_recorder_leaves_its_formats_and_its_data() {
    let run = run("
        start --no-samples
        work_a name:last-words sleep:1
        catch_up
        stop KILL");
    let bytes = run.text("perf.data");
    ["sched:sched_switch", "field:char prev_comm[16]", "last-words"]
        .iter()
        .for_each(|text| assert!(bytes.contains(text), "{text}"));
}
