//! The four problems of docs/investigations.md, with Debian's own servers in a guest.

use std::process::Command;

use xtask::shell::Run as _;
use xtask::tools::packaged;

use super::judge::{Planted, checked_findings};
use crate::support::{Place, Run};

/// Runs the script in a new guest, whose disk has the packages that `programs` belong to.
pub fn staged(programs: &[&str], script: &str) -> Run {
    let run = Run::new();
    let launchers = xtask::stock::programs().unwrap();
    let root_of = |program: &&str| {
        launchers.iter().find(|launcher| launcher.ends_with(program)).unwrap().parent().unwrap()
    };
    Command::new("sh")
        .args(["-ec", include_str!("make_disk.sh"), "sh"])
        .args(programs.iter().map(root_of))
        .env("MKE2FS", packaged("e2fsprogs", "mke2fs").unwrap().0)
        .current_dir(run.folder())
        .run()
        .unwrap();
    let place = Place::OwnGuest { kernel: "6.12", arguments: "" };
    let run = run.then(place, &[include_str!("mount_disk.sh"), script].concat());
    std::fs::remove_file(run.path("disk.img")).unwrap();
    run
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_slow_query_waits_for_a_row_whose_holder_runs_another_query() {
    let run = staged(&["psql"], include_str!("slow_query.sh"));
    let cause = &["row lock", "SELECT sum(abalance)"];
    Planted { kind: "lock", cause, victim: "UPDATE pgbench_branches" }
        .assert_first(&run, "perf.data");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_noisy_neighbour_is_the_cause_and_not_the_victim() {
    let run = staged(&["redis-server", "python3"], include_str!("noisy_neighbour.sh"));
    let cause = &["shop/cache-0", "batch/reindex-2xk"];
    Planted { kind: "cpu", cause, victim: "redis-server/" }.assert_first(&run, "perf.data");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_containers_quota_comes_first_and_is_gone_once_it_is_lifted() {
    let run = staged(&["python3"], include_str!("quota.sh"));
    let cause = &["container api", "20 ms per 100 ms"];
    Planted { kind: "quota", cause, victim: "python3/" }.assert_first(&run, "perf.data");
    assert!(checked_findings(&run, "after.data").iter().all(|finding| finding["kind"] != "quota"));
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_memory_limit_comes_first_for_the_job_and_for_the_machine() {
    let run = staged(&[], include_str!("memory_limit.sh"));
    for file in ["perf.data", "machine.data"] {
        let cause = &["16.00 MiB", "memory limit", "/reports"];
        Planted { kind: "memory", cause, victim: "dd" }.assert_first(&run, file);
    }
}
