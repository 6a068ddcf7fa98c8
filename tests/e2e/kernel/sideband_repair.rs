//! Names and symbols where perf's own recorder loses them.

use crate::support::perf::{Sample, VERSIONS};
use crate::support::run;

#[test]
fn what_happened_on_another_cpu_is_known() {
    let run = run("
        start -C 0 -- work_b await:over
        work_a cpu:1 name:forked fork cpu:0 spin:80
        work_a cpu:1 exec:$BIN/work_b cpu:0 spin:80
        work_a cpu:0 cpu:1 name:renamed cpu:0 spin:80
        work_a cpu:1 library:$BIN/lib_a.so cpu:0 spin:80
        work_a cpu:1 thread name:second cpu:0 spin:80
        touch over; finish");
    run.assert_spins_resolved(5);
    let is_narrowed =
        |sample: &Sample| sample.event == "sched:sched_switch" || sample.is_cpu_sample();
    assert!(run.samples("latest").iter().all(|sample| sample.cpu == 0 || !is_narrowed(sample)));
}

#[test]
fn older_tasks_and_changing_programs_are_followed() {
    run(r#"
        odd="$HOME/$(printf 'a b\377')"
        cp $BIN/work_b "$odd"
        background work_a orphan name:orphan touch:1 await:go spin:80 touch:a
        background "$odd" "name:$(printf 'x) \033\376;')" touch:2 await:a spin:80 touch:b
        background work_a name:parent touch:3 await:b fork spin:80 touch:c
        await 1; await 2; await 3
        start; settle
        touch go; await c
        fixed_a spin:80 thread exec:$BIN/fixed_b spin:80
        work_a reuse:$BIN/work_b spin:80
        work_a library:$BIN/lib_a.so spin:80 library:$BIN/lib_b.so spin:80 move spin:80 recorded:perf.data
        stop"#)
    .assert_spins_resolved(10);
}

#[test]
fn binaries_that_leave_their_path_keep_their_symbols() {
    run("
        cp $BIN/work_a older
        background ./older touch:ready await:go spin:80 touch:older-done
        await ready; rm older
        start; settle
        touch go; await older-done
        for kind in work bare; do
            cp $BIN/${kind}_a $kind; cp $BIN/${kind}_b next
            background ./$kind touch:$kind-ready await:$kind-go spin:80 recorded:perf.data
            await $kind-ready; mv next $kind; touch $kind-go; wait $!
            ./$kind spin:80 recorded:perf.data
        done
        mkdir jail; cp $BIN/work_b jail/caged
        unshare -m sh -c 'mount -t tmpfs none jail && cp $BIN/fixed_a jail/caged && jail/caged spin:80 recorded:perf.data'
        stop")
    .assert_spins_resolved(6);
}

#[test]
fn names_and_mappings_outlast_full_rings() {
    // Samples are taken on CPU 0, and the side-band overflows on CPU 1.
    let run = run("
        background fixed_a cpu:0 touch:ready await:go spin:80 touch:known await:frozen \
            cpu:1 flood:8000 exec:$BIN/fixed_b cpu:0 spin:80
        doomed=$!
        await ready
        start -C 0
        touch go; await known; catch_up
        freeze
        touch frozen; wait $doomed
        background work_a cpu:1 fork exec:$BIN/work_b name:survivor cpu:0 spin:80 touch:spun await:end
        await spun
        thaw
        stop
        touch end");
    let [before, doomed, survivor] = &run.spins()[..] else { panic!() };
    for version in VERSIONS {
        let samples = run.samples(version);
        before.assert_resolved(&samples, version);
        survivor.assert_resolved(&samples, version);
        for sample in doomed.samples(&samples) {
            assert_eq!(
                (&*sample.comm, &*sample.frames[0].symbol),
                ("fixed_b", "[unknown]"),
                "perf {version}"
            );
        }
        assert!(samples.iter().any(|sample| sample.payload
            == format!("pid={} subject=mappings provenance=unknown", doomed.tid)));
    }
    assert!(
        run.summary("side-band records") > 1000 && run.summary("repaired") > 0,
        "{}",
        run.text("log")
    );
    assert!(run.summary("samples: the process was gone") >= 10, "{}", run.text("log"));
}

#[test]
fn after_an_overflow_proc_is_believed_only_about_what_it_can_show() {
    // The side-band overflows on CPU 1. Each process lives on, with new code where its old code was.
    let run = run("
        start -C 0
        background work_a cpu:0 library:$BIN/lib_a.so spin:80 touch:1 await:full \
            cpu:1 library:$BIN/lib_b.so cpu:0 spin:80 touch:a pause
        background work_a cpu:0 library:$BIN/lib_a.so touch:2 await:a \
            spin:80 library:$BIN/lib_b.so spin:80 touch:b pause
        background fixed_a cpu:0 touch:3 await:b \
            cpu:1 exec:$BIN/fixed_b cpu:0 spin:80 cpu:1 exec:$BIN/fixed_a touch:c pause
        await 1; await 2; await 3; catch_up
        freeze; work_a cpu:1 flood:8000 touch:full; await c; thaw
        stop");
    let spins = run.spins();
    let [resolvable @ .., between_execs] = &spins[..] else { panic!() };
    assert!(resolvable.len() == 4 && run.summary("side-band records") > 1000, "{spins:?}");
    for version in VERSIONS {
        let samples = run.samples(version);
        resolvable.iter().for_each(|spin| spin.assert_resolved(&samples, version));
        for sample in between_execs.samples(&samples) {
            assert_eq!(sample.frames[0].symbol, "[unknown]", "perf {version}");
        }
    }
}
