//! A task or a disk that had no part in a wait is not named for it.

use std::process::Command;

use serde_json::Value;
use xtask::shell::{Run as _, workspace};

use crate::kernel::causes::{investigate_in, time_in};
use crate::support::parts::{all_parts, resource_name};
use crate::support::stock::ON_DISK;
use crate::support::{Place, Run, assert_near, elements, number};

#[test]
fn a_wait_for_fuse_is_a_stall_on_no_device_and_a_worker_of_io_uring_is_in_no_call_of_its_maker() {
    let run = Run::new();
    let mut compiler = Command::new("cc");
    compiler.args(["-Wall", "-Werror", "remote.c", "-o"]).arg(run.path("client"));
    compiler.current_dir(workspace().join("tests/workloads")).run().unwrap();
    let run = run
        .then(Place::Anywhere, &format!("{ON_DISK}\nrecord --off-cpu=1us -- ./client $disk/near"));

    let report = run.json("explain --blocked --comm client --worst 9999");
    let parts = Vec::from_iter(elements(&report["delays"]).iter().flat_map(all_parts));
    let longest = |file: &str| {
        let on_file = parts.iter().filter(|part| resource_name(part).contains(file));
        on_file.max_by_key(|part| part["ns"].as_u64()).unwrap_or_else(|| panic!("{report}"))
    };
    let (near, far) = (&longest("/near")["resource"], longest("/far"));
    assert_eq!(near["device"], run.text("device").trim());
    assert!(number(&far["ns"]) >= 100e6, "{far}");
    assert!(
        far["resource"]["device"].is_null() && far["resource"]["device_users"].is_null(),
        "{far}"
    );

    let is_opening =
        |part: &&&Value| part["resource"]["syscall"] == "openat" && number(&part["ns"]) >= 50e6;
    let openings = Vec::from_iter(parts.iter().filter(is_opening));
    assert_eq!(
        openings.iter().map(|part| &part["resource"]["kind"]).collect::<Vec<_>>(),
        ["disk"; 2],
        "{report}"
    );
    let row = run.json("latency --blocked --comm client --sort stall")["threads"][0].take();
    assert!(number(&row["stalled_ns"]) >= 200e6, "{row}");

    let threads = run.json("latency --blocked")["threads"].take();
    let is_worker = |row: &&Value| row["comm"].as_str().unwrap().starts_with("iou-wrk");
    let pid = &report["delays"][0]["pid"];
    let worker =
        elements(&threads).iter().filter(is_worker).find(|row| row["pid"] == *pid).unwrap();
    assert!(number(&worker["blocked"]["other"]) >= 100e6 && worker["stalled_ns"] == 0, "{worker}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_storm_of_interrupts_is_not_blamed_on_the_task_that_it_cuts_into() {
    // Before Linux 6.5, a storm goes to ksoftirqd once that is runnable, and the burst then starves it.
    let run = investigate_in(
        Place::OwnGuest { kernel: "6.12", arguments: "" },
        "",
        "
        background work_b name:sender cpu:1 fifo:1 steer
        background work_a cpu:0 fifo:5 fork name:victim touch:ready receive:go $finish
        await flooding; await ready; await_sleep $(cat /proc/$!/task/$!/children)
        work_b cpu:0 fifo:10 arrive name:burst send:go gaps:800 >gaps_ns",
    );
    let delay = run.json("explain --comm victim --worst 1")["delays"][0].take();
    let is_interrupt = |part: &Value| part["cause"] == "irq" || part["cause"] == "softirq";
    let interrupts_ns = time_in(&delay, number(&delay["duration_ns"]), &is_interrupt);
    // The burst has measured what it did not get. The start of a storm may pass before it is noticed.
    let gaps_ns = run.numbers("gaps_ns")[0] as f64;
    assert!(gaps_ns > 80e6, "there was no storm: {gaps_ns}");
    assert_near("the interrupts", interrupts_ns, gaps_ns, 0.25, run.stolen_ns());
}
