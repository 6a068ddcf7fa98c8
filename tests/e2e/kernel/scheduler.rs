use std::collections::HashMap;

use crate::support::schedstat::hidden_ns;
use crate::support::{number, run};

#[test]
fn switches_and_states_are_the_kernels_own() {
    let run = run("
        start --no-samples
        work_a cpu:0 pingpong:2000 cpu:1 sleep:5 schedstat:stat
        catch_up; stop");
    let (counted, samples) = (run.schedstat("stat"), run.samples("latest"));
    counted.assert_switches(&samples, 1);
    let tid = counted.tid;
    let count = |event, field| samples.iter().filter(|sample| sample.is(event, field, tid)).count();

    let outs: Vec<_> =
        samples.iter().filter(|sample| sample.is("sched:sched_switch", "prev_pid", tid)).collect();
    let states: Vec<_> = outs.iter().map(|sample| sample.field("prev_state")).collect();
    assert!(states.contains(&"S") && matches!(states.last(), Some(&"Z" | &"X")), "{states:?}");
    assert_eq!(outs.last().unwrap().comm, "work_a", "the last switch keeps its name");
    assert!(count("sched:sched_waking", "pid") > 0);
    assert_eq!(count("sched:sched_waking", "pid"), count("sched:sched_wakeup", "pid"));
    for (event, field) in [
        ("wakeup_new", "pid"),
        ("process_fork", "child_pid"),
        ("process_exec", "pid"),
        ("process_exit", "pid"),
    ] {
        let event = format!("sched:sched_{event}");
        assert_eq!(
            samples.iter().filter(|sample| sample.is(&event, field, tid)).count(),
            1,
            "{event}"
        );
    }
    assert!(samples.iter().any(|sample| sample.is("sched:sched_migrate_task", "pid", tid)
        && sample.field("dest_cpu") == "1"));
    assert_eq!(
        samples.iter().find(|sample| sample.comm.starts_with(':')).map(|sample| sample.tid),
        None
    );
    assert!(
        outs.iter().all(|sample| sample.frames[0].symbol.contains("schedule")),
        "{:?}",
        outs[0]
    );
}

#[test]
fn wake_ups_end_with_the_switches() {
    let run = run("
        start --no-samples
        background work_a cpu:0 touch:ready pingpong:1000000
        await ready; stop");
    let samples = run.samples("latest");
    assert!(samples.iter().any(|sample| sample.event == "sched:sched_waking"));
    let tail = samples.iter().rev().take_while(|sample| sample.event != "sched:sched_switch");
    let unanswered = tail.filter(|sample| sample.event == "sched:sched_waking").count();
    assert!(unanswered < 20, "{unanswered} wake-ups follow the last switch");
}

#[test]
fn ids_agree_inside_a_pid_namespace() {
    let run = run("
        background work_b name:outsider cpu:0 await:begun kernel:100 touch:over
        unshare -p -f --mount-proc perfweave record -a -- \
            work_a cpu:0 touch:begun fork name:insider spin:100 await:over pingpong:500 schedstat:stat 2>log");
    run.assert_spins_resolved(1);
    let (counted, samples) = (run.schedstat("stat"), run.samples("latest"));
    assert!(counted.tid < 20, "{counted:?} has no pid of a new namespace");
    counted.assert_switches(&samples, 1);
    for is_switch in [true, false] {
        let mut outsiders =
            samples.iter().filter(|sample| sample.comm == "outsider" && sample.tid > 1 << 22);
        assert!(
            outsiders.any(|sample| sample.event.starts_with("sched:") == is_switch),
            "an outsider is not the idle task"
        );
    }
}

#[test]
fn a_cpu_says_who_has_it_without_a_switch() {
    let run = run("
        background work_b name:hog cpu:1 nice:-20 touch:ready busy:never
        await ready
        work_a cpu:0 exec:$BIN/perfweave record --no-samples -C 1 --duration 30ms 2>log");
    let samples = run.samples("6.1");
    let mut after = samples.iter().skip_while(|sample| sample.event != "perfweave:presence");
    let presence = after.next().unwrap();
    let first_switch = after.clone().find(|sample| sample.event == "sched:sched_switch");
    // The task that was there may leave by a switch that the kernel does not report.
    let before_switch = after.take_while(|sample| sample.event != "sched:sched_switch");
    let found = before_switch.filter(|sample| sample.event == "perfweave:unreported").last();
    let hog = &run.json("latency --comm hog")["threads"][0];
    let holder = first_switch.map_or(hog["tid"].to_string(), |switch| switch.tid.to_string());
    assert_eq!((presence.cpu, found.unwrap_or(presence).field("pid")), (1, &*holder));
    assert!(number(&hog["run_ns"]) > 0.0 && hog["blocked_ns"] == 0, "{hog}");
    let hidden_ns = hidden_ns(&samples, hog["tid"].as_u64().unwrap());
    assert!(number(&hog["unknown_ns"]) <= hidden_ns, "{hog}");
}

#[test]
fn every_broken_chain_of_switches_has_been_found_and_none_is_invented() {
    let run = run("
        start --no-samples
        work_a cpu:0 pingpong:2000 cpu:1 tick:100
        stop");
    let samples = run.samples("6.1");
    let (mut holders, mut switches) = (HashMap::new(), 0);
    for sample in &samples {
        match &*sample.event {
            "sched:sched_switch" => {
                let holder = holders.insert(sample.cpu, sample.field("next_pid"));
                assert!(holder.is_none_or(|tid| tid == sample.field("prev_pid")), "{sample:?}");
                switches += 1;
            }
            "perfweave:unreported" => {
                let holder = holders.insert(sample.cpu, sample.field("pid"));
                let is_single = sample.field("switches") == "1";
                assert!(!is_single || holder != Some(sample.field("pid")), "{sample:?}");
            }
            _ => {}
        }
    }
    assert!(switches > 4000);
}
