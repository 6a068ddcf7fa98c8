use crate::support::run;

#[test]
fn ten_thousand_threads_and_fifty_thousand_mappings_lose_nothing() {
    // Both spin while the scan is under way, and then outlive it.
    let run = run("
        background work_a threads:10000 maps:25000 thread name:late touch:1 await:perf.data spin:150 touch:a pause
        wide=$!
        background work_b maps:50000 touch:2 await:perf.data spin:150 touch:b pause
        await 1; await 2
        start -p $wide,$!; await a; await b; settle; catch_up; stop");
    run.assert_spins_resolved(2);
    assert_eq!(run.lost(), 0);
}

#[test]
fn names_survive_when_the_lifecycle_lane_overflows_too() {
    let run = run("
        start --no-samples
        freeze
        work_a cpu:0 renames:200000
        background work_a name:unheard touch:born await:thawed tick:5 touch:over
        await born; thaw; touch thawed; await over
        stop");
    assert!(run.summary("lifecycle records") > 10_000, "{}", run.text("log"));
    let samples = run.samples("6.1");
    let last = samples.iter().rfind(|sample| sample.field("prev_comm") == "unheard").unwrap();
    assert_eq!(last.comm, "unheard");
}
