//! What may be done only in a guest.

use xtask::tools::Architecture;

use super::call_chains::assert_both_halves;
use crate::support::{Place, assert_contains, run_in_guest};

#[test]
fn cpus_may_be_offline_and_may_come_and_go() {
    let run = run_in_guest(
        r#"
        plug() { echo $2 >/sys/devices/system/cpu/cpu$1/online; }
        cleanup='plug 1 1; plug 2 1; plug 3 1'
        plug 3 0
        ! record -C 3 -- true
        start
        plug 2 0; plug 2 1; plug 3 1
        sleep 1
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
