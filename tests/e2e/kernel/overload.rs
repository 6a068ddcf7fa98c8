use crate::support::{assert_near, run};

#[test]
fn kept_plus_lost_is_what_happened_and_names_survive() {
    let run = run("
        background work_a cpu:0 await:frozen syscalls:20000 pingpong:3000 touch:flooded
        start -m 16 -e cpu-clock -e syscalls:sys_enter_getpgid --no-sched
        freeze; touch frozen; await flooded
        background work_a cpu:0 exec:$BIN/work_b touch:execed await:thawed spin:80 touch:spun
        await execed
        thaw; touch thawed; await spun
        stop
        mv perf.data tracepoints.data; mv log tracepoints.log

        background work_a cpu:0 touch:ready await:frozen2 schedstat:before pingpong:3000 schedstat:after touch:over await:end
        await ready
        start -m 16 --no-samples --only-target -t $!
        freeze; touch frozen2; await over; thaw
        stop");
    run.assert_spins_resolved_in("tracepoints.data", 1);
    let samples = run.samples_in("latest", "tracepoints.data");
    let kept =
        samples.iter().filter(|sample| sample.event == "syscalls:sys_enter_getpgid").count() as u64;
    let gaps = samples
        .iter()
        .filter(|sample| sample.event == "perfweave:gap" && sample.field("lane") == "samples");
    let losses: Vec<u64> = gaps.map(|gap| gap.field("lost").parse().unwrap()).collect();
    assert!(kept < 20_000 && losses.contains(&(20_000 - kept)), "{kept} kept, {losses:?} lost");

    // On one CPU, each of a thread's slices is two switches; each round trip adds up to two wake-ups.
    let slices = run.numbers("after")[3] - run.numbers("before")[3];
    let (kept, lost) = (run.summary("scheduler events"), run.summary("lost"));
    assert!(lost > 0 && lost == run.lost(), "{}", run.text("log"));
    assert_near("scheduler events", (kept + lost) as f64, 3.5 * slices as f64, 0.16, 1000.0);
}
