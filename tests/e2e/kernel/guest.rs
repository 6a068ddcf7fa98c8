//! What changes the machine, or needs a quiet one.

use xtask::tools::Architecture;

use super::call_chains::assert_both_halves;
use super::causes::investigate_a_burst;
use crate::settings;
use crate::support::{Place, assert_contains, run_in_guest};

#[test]
fn cpus_may_be_offline_and_may_come_and_go() {
    let run = run_in_guest(
        r#"
        plug() { echo $2 >/sys/devices/system/cpu/cpu$1/online; }
        cleanup='plug 1 1; plug 2 1; plug 3 1'
        plug 3 0
        exits_with 2 record -C 3 -- true
        start
        plug 2 0; plug 2 1; plug 3 1
        catch_up
        work_a cpu:2 exec:$BIN/work_b spin:80
        work_a cpu:3 exec:$BIN/work_b spin:80
        work_a cpu:1 spin:80
        plug 1 0
        stop"#,
    );
    assert_contains(&run.text("log"), "CPU 3 is offline");
    run.assert_spins_resolved(3);
    let samples = run.samples("latest");
    assert!(samples.iter().any(|sample| sample.cpu == 3 && sample.event == "sched:sched_switch"));
}

#[test]
fn dwarf_leaves_perf_what_it_needs_to_unwind() {
    // In a guest, since it copies stacks.
    let run = run_in_guest("record --call-graph dwarf -F 300 -- work_a spin:150 kernel:150");
    if Place::architecture() == Architecture::HOST {
        assert_both_halves(&run, "perf.data");
    } else {
        // Debian's perf unwinds its own processor's stacks only.
        let dump = run.perf("latest", "report -D");
        assert_contains(&dump, "... user regs: mask");
        assert_contains(&dump, "... ustack: size");
    }
}

#[test]
fn a_pinned_thread_waits_beside_an_idle_cpu() {
    let (run, delay, words) = investigate_a_burst(Place::Guest);
    assert_eq!(delay["idle_cpu"]["allowed"], false);
    assert_contains(&words, "pinned to CPU 0 while CPU");
    assert_contains(
        &run.perfweave("latency --comm victim"),
        "(FIFO 10); pinned to CPU 0 while CPU",
    );
}

#[test]
fn each_pair_of_probe_settings_loads_and_records() {
    settings::assert_each_records(Place::Guest, &settings::PAIRWISE);
}
