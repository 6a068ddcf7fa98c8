//! Recordings that perf refuses.

use std::fs;

use crate::support::{Place, Run, assert_contains, run};

#[test]
fn our_killed_growing_and_cut_recordings_are_restored_from_their_own_bytes() {
    let run = run("
        start
        work_a spin:80; catch_up
        cp perf.data growing.data
        stop KILL
        record -o whole.data -- work_a pingpong:2000
        head -c $(($(wc -c <whole.data) / 2)) whole.data >cut.data");
    for (file, finding) in [
        ("perf.data", "unfinished_header"),
        ("growing.data", "unfinished_header"),
        ("cut.data", "truncated"),
    ] {
        run.assert_found(file, finding);
        assert!(!run.repair(file, "").1.contains("format"));
        assert_contains(&run.perf("6.1", "sched latency -i fixed.data"), "work_a");
        if file != "cut.data" {
            run.assert_spins_resolved_in("fixed.data", 1);
        }
    }
}

#[test]
fn perfs_killed_recording_gets_its_formats_from_the_kernel_or_a_donor() {
    let run = Run::with_perf("6.1", Place::Anywhere).then(Place::Anywhere, r#"
        peer record -q -e sched:sched_switch -o donor.data -- true
        exits_with 137 peer record -q -a -m 16 -e sched:sched_switch -e cpu-clock -- sh -c 'for turn in $(seq 10); do $BIN/work_a pingpong:500 sleep:20; done; kill -9 $PPID'
        perfweave repair -o here.data 2>log
        chmod 644 perf.data
        unprivileged none perfweave repair -o blind.data 2>blind
        rm -rf peer"#);
    run.assert_found("perf.data", "unfinished_header");
    assert_contains(&run.text("log"), "1 tracepoint format from the running kernel");
    assert_contains(&run.text("blind"), "Still unknown: 1 tracepoint format");
    let (samples, summary) = run.repair("perf.data", "--from donor.data");
    assert_contains(&summary, "from a donor");
    assert!(samples > 1000);
    assert_eq!(run.count_by("6.1", "blind.data"), Some(samples));
    for file in ["here.data", "fixed.data"] {
        assert_contains(&run.perf("6.1", &format!("sched timehist -i {file}")), "work_a");
    }
}

#[test]
fn samples_with_another_events_id_are_reassigned_or_skipped() {
    let run = run("record -o whole.data -e cpu-clock,task-clock -- work_a pingpong:200 spin:30");
    let mut bytes = fs::read(run.path("whole.data")).unwrap();
    let word = |bytes: &[u8], at: usize| u64::from_le_bytes(*bytes[at..].first_chunk().unwrap());
    let (mut at, mut sample_places) = (word(&bytes, 40) as usize, Vec::new());
    let end = at + word(&bytes, 48) as usize;
    while at < end {
        sample_places.extend((word(&bytes, at) as u32 == 9).then_some(at + 8));
        at += (word(&bytes, at) >> 48) as usize;
    }
    // Ids 1 and 2 are the two clocks, which look alike, and 3 is sched_switch.
    for (id, wrong_id, count) in [(1, 999_u64, 3), (3, 999, 5), (3, 1, 5)] {
        let chosen: Vec<_> =
            sample_places.iter().filter(|&&at| word(&bytes, at) == id).take(count).collect();
        assert_eq!(chosen.len(), count);
        chosen
            .into_iter()
            .for_each(|&at| bytes[at..at + 8].copy_from_slice(&wrong_id.to_le_bytes()));
    }
    fs::write(run.path("perf.data"), bytes).unwrap();

    assert_contains(
        &String::from_utf8_lossy(&run.try_perf("6.1", "script").stderr),
        "failed to process type",
    );
    run.assert_found("perf.data", "unknown_sample_ids");
    let (samples, summary) = run.repair("perf.data", "");
    assert_contains(&summary, "10 fit exactly one event, and 3 must be skipped");
    assert_eq!(samples as usize, sample_places.len() - 3);
    let switches = |file| {
        run.samples_in("6.1", file)
            .iter()
            .filter(|sample| sample.event == "sched:sched_switch")
            .count()
    };
    assert_eq!(switches("fixed.data"), switches("whole.data"));
}
