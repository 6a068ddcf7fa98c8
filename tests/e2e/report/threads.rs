//! Problems of threads that serve no socket. Each cause takes most of its recording, so that no delay
//! from a busy machine can come before it.

use super::investigations::staged;
use super::judge::Planted;
use crate::support::{Place, Run, assert_contains, assert_near, number, run};

/// The real-time hog takes CPU 0 from the victim for 700 ms. Only the victim is the recorder's command.
const HOGGED: &str = "
    background work_b name:hog cpu:0 fifo:10 touch:up await:begun arrive burn:700 touch:over; await up
    victim='work_a name:victim cpu:0 touch:begun busy:over'";
const BEHIND_THE_HOG: Planted =
    Planted { kind: "cpu", cause: &["victim", "hog"], victim: "victim/" };

#[test]
fn a_plain_recording_names_who_had_the_cpu_and_its_summary_leads_to_the_report() {
    let run = run(&format!("{HOGGED}; record -- $victim"));
    let finding = BEHIND_THE_HOG.assert_first(&run, "perf.data");
    assert_near("the cost", number(&finding["lost_ns"]), 700e6, 0.4, 0.0);
    assert_contains(&run.text("log"), "perfweave report");
    assert_contains(&run.perfweave("report"), "--full");
}

/// It runs in a guest, since perf's recording has no target and so the whole machine is judged.
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn perfs_own_recording_names_who_had_the_cpu() {
    let script = format!("{HOGGED}; peer sched record -q -- $BIN/$victim; rm -rf peer");
    let run = Run::with_perf("6.12", Place::Guest).then(Place::Guest, &script);
    BEHIND_THE_HOG.assert_first(&run, "perf.data");
    assert_contains(&run.perfweave("report"), "Not shown: throttling");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_quota_is_named_with_its_size() {
    let run = run("
        make_cgroup small; set_quota $cgroup 2000
        background work_a name:victim join:$cgroup touch:up busy:over; victim=$!; await up
        record -p $victim --duration 1s; touch over; wait $victim");
    Planted { kind: "quota", cause: &["quota", "2 ms per 100 ms"], victim: "victim/" }
        .assert_first(&run, "perf.data");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_lock_leads_to_what_its_holder_was_doing() {
    let run = run("
        background work_a fifo:10 exec:$BIN/requests touch:up await:go lock:700 touch:done await:over >/dev/null
        server=$!; await up
        start --full --request $BIN/requests:handle --request-label arg0:str -p $server; settle
        touch go; await done; stop");
    let cause = &["cart_lock", "holder", "burn"];
    let finding =
        Planted { kind: "lock", cause, victim: "requests/" }.assert_first(&run, "perf.data");
    assert_near("the cost", number(&finding["lost_ns"]), 700e6, 0.4, 0.0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_deadlock_from_before_the_recording_names_both_locks() {
    let run = run("
        background blocks deadlock; stuck=$!; await stuck
        record --full -p $stuck --duration 500ms");
    let cause = &["cache_lock", "queue_lock"];
    Planted { kind: "deadlock", cause, victim: "deadlock/" }.assert_first(&run, "perf.data");
}

/// The guest's disk is quick, so a limit makes each write take 62 ms.
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_slow_disk_is_named_with_the_file() {
    let run = staged(
        &[],
        r#"echo +io >/sys/fs/cgroup/cgroup.subtree_control; make_cgroup slow io
        echo "$(cat /sys/block/nvme0n1/dev) wbps=1048576" >$cgroup/io.max
        record --full -- work_a join:$cgroup exec:/bin/dd if=/dev/zero of=/var/lib/journal bs=64k count=16 oflag=direct"#,
    );
    Planted { kind: "disk", cause: &["dd", "/var/lib/journal"], victim: "dd/" }
        .assert_first(&run, "perf.data");
}
