//! Debian's own builds, which have no frame pointers.

use xtask::stock::{UNWIND_BOTH_WAYS, WORKLOADS, agreement};

use crate::support::{Place, Run};

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn stacks_of_postgres_redis_and_python_are_whole_and_agree_with_perf() {
    for workload in WORKLOADS {
        let run = Run::with_perf("6.12", Place::Anywhere);
        run.link_stock_programs();
        std::fs::write(run.path("workload"), workload.script).unwrap();
        let script = format!(
            "PATH=$HOME:$PATH; {UNWIND_BOTH_WAYS}\nrecord --call-graph unwind --off-cpu -- sh -e workload"
        );
        let run = run.then(Place::Anywhere, &script);
        for profile in ["cpu", "off-cpu"] {
            let stacks = run.folded(&format!("--no-inline --profile {profile}"));
            let total = |is_cut| {
                stacks
                    .iter()
                    .filter(|(path, _)| (path[1] == "[truncated]") == is_cut)
                    .map(|(_, width)| width)
                    .sum::<u64>()
            };
            assert!(
                total(false) > 99 * total(true),
                "{} {profile}: {}",
                workload.name,
                run.text("log")
            );
        }
        let (same, compared) = agreement(&run.text("by_perf"), &run.text("by_us"));
        assert!(
            compared > 100 && same * 100 >= compared * 99,
            "{}: {same} of {compared}",
            workload.name
        );
    }
}
