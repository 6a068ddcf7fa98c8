use crate::support::run;

#[test]
fn samples_kept_plus_lost_are_what_happened_and_names_survive() {
    let run = run("
        background work_a cpu:0 await:frozen syscalls:20000 pingpong:3000 touch:flooded
        start -m 16 -e cpu-clock -e syscalls:sys_enter_getpgid --no-sched
        freeze; touch frozen; await flooded
        background work_a cpu:0 exec:$BIN/work_b touch:execed await:thawed spin:80 touch:spun
        await execed
        thaw; touch thawed; await spun
        stop");
    run.assert_spins_resolved(1);
    let samples = run.samples("latest");
    let kept =
        samples.iter().filter(|sample| sample.event == "syscalls:sys_enter_getpgid").count() as u64;
    let gaps = samples
        .iter()
        .filter(|sample| sample.event == "perfweave:gap" && sample.field("lane") == "samples");
    let losses: Vec<u64> = gaps.map(|gap| gap.field("lost").parse().unwrap()).collect();
    assert!(kept < 20_000 && losses.contains(&(20_000 - kept)), "{kept} kept, {losses:?} lost");
}

#[test]
fn scheduler_events_kept_plus_lost_are_what_happened() {
    // The target sleeps while the two recorders start and stop, so the same happens under both.
    let run = run("
        background work_a cpu:0 touch:ready receive:go schedstat:before pingpong:3000 schedstat:after touch:over pause
        target=$!
        await ready; await_sleep $target
        background perfweave record -o whole.data --no-samples --only-target -t $target -- work_b await:end 2>whole.log
        whole=$!
        await whole.data
        start -m 16 --no-samples --only-target -t $target
        freeze; work_b send:go; await over; await_sleep $target; thaw
        stop
        touch end; wait $whole");
    let (samples, [before, after]) = (
        run.samples_in("latest", "whole.data"),
        ["before", "after"].map(|name| run.schedstat(name)),
    );
    let switch_outs = samples.iter().filter(|sample| {
        sample.is("sched:sched_switch", "prev_pid", after.tid)
            && (before.time_ns..after.time_ns).contains(&sample.time_ns)
    });
    assert_eq!(switch_outs.count() as u64, after.switch_ins - before.switch_ins);

    let happened = samples.iter().filter(|sample| sample.is_scheduler_event()).count() as u64;
    let (kept, lost) = (run.summary("scheduler events"), run.summary("lost"));
    assert!(lost > 0 && lost == run.lost(), "{}", run.text("log"));
    assert_eq!(kept + lost, happened);
}
