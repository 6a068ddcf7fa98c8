//! Recording beside perf.

use crate::support::perf::Sample;
use crate::support::{Place, Run};

#[test]
fn perf_sees_the_same_switches_and_loses_nothing() {
    let run = Run::with_perf("latest", Place::Anywhere).then(
        Place::Anywhere,
        r#"
        start -e cpu-clock,sched:sched_switch
        peer record -q -a -m 8M -k mono -e sched:sched_switch -e cpu-clock -o peer.data -- \
            $BIN/work_a fork cpu:0 pingpong:3000 sleep:2 cpu:1 spin:80 schedstat:stat
        stop
        rm -rf peer"#,
    );
    let tid = run.schedstat("stat").tid;
    let (ours, theirs) = (run.samples("latest"), run.samples_in("latest", "peer.data"));
    let switches = |samples: &[Sample]| -> Vec<_> {
        let ins_and_outs = samples.iter().filter(|sample| {
            ["prev_pid", "next_pid"].iter().any(|end| sample.is("sched:sched_switch", end, tid))
        });
        let describe = |sample: &Sample| {
            format!(
                "{} {:?}",
                sample.cpu,
                ["prev_pid", "prev_prio", "prev_state", "next_pid", "next_prio"]
                    .map(|name| sample.field(name))
            )
        };
        ins_and_outs
            // A dead task turns from Z to X when it is reaped, which may be between two probes' readings.
            // Our probe gives a task that was preempted in the kernel the plain state R.
            .map(|sample| describe(sample).replace('X', "Z").replace("R+", "R"))
            .collect()
    };
    let expected = switches(&theirs);
    assert!(expected.len() >= 6000);
    // Each switch is in our file twice: from the probe, and from the tracepoint that -e named.
    let doubled: Vec<_> =
        expected.iter().flat_map(|switch| [switch.clone(), switch.clone()]).collect();
    assert_eq!(switches(&ours), doubled);
    let statistics = run.perf("latest", "report --stats -i peer.data");
    assert!(statistics.contains("SAMPLE") && !statistics.contains("LOST"), "{statistics}");
    run.spins()[0].assert_resolved(&theirs, "perf's own file");
    run.assert_spins_resolved(1);
}
