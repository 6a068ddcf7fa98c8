use crate::support::perf::Sample;
use crate::support::{assert_contains, run};

#[test]
fn a_cgroup_takes_its_descendants_and_only_target_drops_the_rest() {
    let run = run("
        make_cgroup target
        mkdir $cgroup/inner
        start -G $cgroup --only-target
        work_b name:outside cpu:1 pingpong:1000 kernel:50
        in_cgroup $cgroup/inner work_a name:inside spin:80
        stop");
    run.assert_spins_resolved(1);
    let samples = run.samples("latest");
    let of_outsider = |sample: &&Sample| {
        sample.comm == "outside" && (sample.is_cpu_sample() || sample.event == "sched:sched_switch")
    };
    assert_eq!(samples.iter().filter(of_outsider).count(), 0);
    assert!(samples.iter().any(
        |sample| sample.field("next_comm") == "inside" || sample.field("prev_comm") == "inside"
    ));
}

#[test]
fn two_capabilities_suffice_and_the_limits_are_stated() {
    let run = run("
        ulimit -l unlimited 2>/dev/null || true
        unprivileged tracing perfweave record -- work_a spin:80 2>log");
    assert_contains(&run.text("log"), "add CAP_SYS_PTRACE");
    assert_contains(&run.text("log"), "add CAP_SYSLOG");
    // perf refuses another user's file, and warns of the hidden kernel addresses.
    std::fs::copy(run.path("perf.data"), run.path("ours.data")).unwrap();
    run.assert_spins_resolved_in("ours.data", 1);
}
