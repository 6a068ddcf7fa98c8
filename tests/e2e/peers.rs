//! Recording beside perf.

use std::collections::HashMap;

use serde_json::Value;

use crate::support::perf::Sample;
use crate::support::{Place, Run, elements};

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

#[test]
fn a_wake_up_from_a_soft_interrupt_is_not_taken_for_the_interrupted_tasks() {
    // Each exit needs a grace period, which soft interrupts drive. 16 is the kernel's flag for those.
    let run = Run::with_perf("latest", Place::Anywhere).then(
        Place::Anywhere,
        r#"
        start --no-samples
        peer record -q -a -m 8M -k mono -e sched:sched_waking --filter 'common_flags & 16' \
            -e net:netif_rx -e sched:sched_switch -o peer.data -- \
            sh -c "for turn in $(seq -s ' ' 20); do $BIN/work_a spin:5; done"
        stop
        rm -rf peer"#,
    );
    assert!(run.try_perf("latest", "data convert --to-json samples.json").status.success());
    let listing: Value = serde_json::from_str(&run.text("samples.json")).unwrap();
    let ours = elements(&listing["samples"]).iter().filter(|sample| sample["context"].is_string());
    let (ours, mut has_sent_packet, mut checked) = (Vec::from_iter(ours), HashMap::new(), 0);
    for theirs in run.samples_in("latest", "peer.data") {
        if theirs.event != "sched:sched_waking" {
            // The soft interrupt that delivers a task's own packet counts as that task.
            has_sent_packet.insert(theirs.cpu, theirs.event == "net:netif_rx");
        } else if has_sent_packet.get(&theirs.cpu) == Some(&false) {
            let is_alike =
                |ours: &&&Value| ours["cpu"] == theirs.cpu && ours["pid"] == theirs.field("pid");
            let alike = Vec::from_iter(ours.iter().filter(is_alike));
            // Either tracer may have been called first.
            let later =
                alike.partition_point(|ours| ours["timestamp"].as_u64() < Some(theirs.time_ns));
            let mut nearest = alike[later.saturating_sub(1)..].iter().take(2);
            assert!(nearest.any(|ours| ours["context"] != "0"), "{theirs:?}");
            checked += 1;
        }
    }
    assert!(checked > 0);
}
