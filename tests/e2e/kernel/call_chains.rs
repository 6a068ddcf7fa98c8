use crate::support::perf::{Sample, VERSIONS};
use crate::support::{Run, assert_contains, run};

/// Nearly all of the samples that `is_chosen` have every one of `symbols`.
#[track_caller]
fn assert_chains(samples: &[Sample], is_chosen: impl Fn(&Sample) -> bool, symbols: &[&str]) {
    let chosen: Vec<_> = samples.iter().filter(|sample| is_chosen(sample)).collect();
    let broken: Vec<_> = chosen
        .iter()
        .filter(|sample| !symbols.iter().all(|symbol| sample.has_frame(symbol)))
        .collect();
    // A sample on a function's first instruction misses its caller.
    assert!(
        broken.len() * 2 < chosen.len() && broken.len() <= chosen.len().div_ceil(100),
        "{} of {}: {:?}",
        broken.len(),
        chosen.len(),
        broken.first()
    );
}

pub fn assert_both_halves(run: &Run, file: &str) {
    for version in VERSIONS {
        let samples = run.samples_in(version, file);
        // An emulator can deliver several samples in the spin's prologue, which hides `inner_caller`.
        assert_chains(&samples, |sample| sample.has_frame("spin_a"), &["outer_caller", "main"]);
        assert_chains(
            &samples,
            |sample| sample.has_frame("inner_caller"),
            &["spin_a", "outer_caller", "main"],
        );
        assert_chains(
            &samples,
            |sample| sample.has_frame("vfs_read"),
            &["ksys_read", "step", "main"],
        );
    }
}

#[test]
fn frame_pointers_give_kernel_and_user_frames_deferred_or_not() {
    let run = run("
        record -o plain.data -g -- work_a spin:80 kernel:80
        record --call-graph fp,defer -e cpu-clock,sched:sched_switch,sched:sched_switch,'sched:sched_process_ex*' \
            -- work_a cpu:0 spin:80 kernel:80 sleep:700 sleep:1
        uname -r >release");
    assert_both_halves(&run, "plain.data");
    assert_both_halves(&run, "perf.data");
    if ["5.10.", "6.1.", "6.12."].iter().any(|old| run.text("release").starts_with(old)) {
        assert_contains(&run.text("log"), "cannot defer call chains");
    }
    for version in VERSIONS {
        // These wait for their user half for as long as the thread sleeps.
        let samples = run.samples(version);
        let is_sleep = |sample: &Sample| {
            sample.event == "sched:sched_switch"
                && sample.has_frame("do_nanosleep")
                && sample.field("prev_state") == "S"
        };
        assert_chains(&samples, is_sleep, &["step", "main"]);
        assert_eq!(
            samples.iter().filter(|sample| is_sleep(sample)).count(),
            4,
            "two events, two sleeps"
        );
    }

    let statistics = run.perf("latest", "report --stats");
    let counts = statistics
        .split("sched:sched_switch stats:")
        .skip(2)
        .map(|rest| rest.split_whitespace().nth(2).unwrap().parse::<u64>().unwrap());
    let [first, second] = counts.collect::<Vec<_>>()[..] else { panic!("{statistics}") };
    // The recording may end between the two samples of the command's last switch.
    assert!(first.abs_diff(second) <= 1, "each event on the tracepoint has its own: {statistics}");
    assert_eq!(statistics.matches("sched:sched_process_exec stats:").count(), 2, "{statistics}");
}
