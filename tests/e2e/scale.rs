use crate::support::{assert_near, elements, number, run};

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

#[test]
fn a_crowded_cpu_has_the_kernels_total_of_waiting_and_names_the_process_that_crowds_it() {
    // A real-time thread keeps its CPU until it has woken all the others, so they all wait at once.
    let run = run("start --no-samples; timeout 10 work_a cpu:0 name:herd fifo:10 herd:1500; stop");
    let herd = &run.json("latency --comm herd --by comm")["comms"][0];
    assert_near("waiting", number(&herd["wait_ns"]), number(&herd["kernel_wait_ns"]), 0.02, 0.0);

    let report = run.json("explain --comm herd --worst 3000");
    let is_behind_its_process = |delay: &&serde_json::Value| {
        let is_sum = |part: &serde_json::Value| part["several"] == true && part["tid"].is_null();
        elements(&delay["parts"]).iter().any(|part| is_sum(part) && part["pid"] == delay["pid"])
    };
    let delay = elements(&report["delays"]).iter().find(is_behind_its_process).unwrap();
    let parts_ns: f64 = elements(&delay["parts"]).iter().map(|part| number(&part["ns"])).sum();
    assert_eq!(parts_ns, number(&delay["duration_ns"]));

    // A row for each turn of each wait would make three million rows.
    run.perfweave("export --comm herd -o herd.parquet");
    assert!(run.path("herd.parquet").metadata().unwrap().len() < 3_000_000);
}
