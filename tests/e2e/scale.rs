use crate::support::run;

#[test]
fn ten_thousand_threads_and_fifty_thousand_mappings_lose_nothing() {
    let run = run("
        background work_a threads:10000 maps:25000 thread name:late touch:1 await:perf.data spin:150
        wide=$!
        background work_b maps:50000 touch:2 await:perf.data spin:150
        await 1; await 2
        record -p $wide,$!");
    run.assert_spins_resolved(2);
    assert_eq!(run.lost(), 0);
}
