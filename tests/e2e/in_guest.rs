//! What needs a guest, but not one of each kernel.

use crate::support::perf::VERSIONS;
use crate::support::{Place, Run, run_in_guest};

#[test]
fn modules_and_bpf_programs_have_symbols() {
    let (run, kernel) = (Run::new(), Place::Guest.kernel().unwrap());
    for module in ["brd.ko", "loop.ko"] {
        std::fs::copy(
            xtask::tools::kernel_file(&kernel, Place::architecture(), module).unwrap(),
            run.path(module),
        )
        .unwrap();
    }
    // One module and one recorder's programs predate the recording, and one of each does not.
    let run = run.then(
        Place::Guest,
        "
        insmod brd.ko
        mkdir -p /lib/modules/$(uname -r); echo $HOME/loop.ko: >/lib/modules/$(uname -r)/modules.dep
        background perfweave record -q --no-samples -o other.data
        other=$!
        await other.data
        start -g -e cpu-clock,sched:sched_waking,kmem:kmalloc --no-sched
        insmod loop.ko
        dd if=/dev/zero of=/dev/ram0 bs=1M count=16 conv=fsync
        losetup /dev/loop0 brd.ko; losetup -d /dev/loop0
        stop; kill $other; wait $other
        rmmod loop brd",
    );
    for version in VERSIONS {
        let samples = run.samples(version);
        for (file, start) in [("[brd]", "brd_"), ("/loop.ko", "lo")] {
            let mut frames = samples.iter().flat_map(|sample| &sample.frames);
            assert!(
                frames.any(|frame| frame.file.ends_with(file) && frame.symbol.starts_with(start)),
                "perf {version}, {file}"
            );
        }
        let dump = run.perf(version, "report -D");
        let announced = dump
            .lines()
            .filter(|line| line.contains("PERF_RECORD_KSYMBOL") && line.contains("_task_newtask"));
        assert!(announced.count() >= 2, "perf {version}");
        // The kernel told the other recorder of these programs second, in records that are too long.
        assert!(run.samples_in(version, "other.data").iter().any(|sample| sample.comm == "dd"));
    }
}

#[test]
fn no_program_or_map_outlives_the_watcher() {
    let run = run_in_guest(
        "
        for signal in TERM KILL; do
            work_a bpf:before$signal
            watch; work_a bpf:during$signal
            stop $signal
            is_as_before() { work_a bpf:after$signal; cmp -s before$signal after$signal; }
            eventually is_as_before
        done",
    );
    for signal in ["TERM", "KILL"] {
        let [before, during, after] =
            ["before", "during", "after"].map(|when| run.numbers(&format!("{when}{signal}")));
        assert!(during[0] > before[0] && during[1] > before[1]);
        assert_eq!(after, before);
    }
}

#[test]
fn a_time_namespace_shifts_nothing() {
    let run = run_in_guest(
        "work_a ahead:100000 exec:$BIN/perfweave record -- work_a name:ticker tick:50 2>log",
    );
    assert!(run.json("latency --comm ticker")["threads"][0]["switches"].as_u64() >= Some(50));
}

#[test]
fn a_short_lived_binary_is_opened_in_time_during_a_storm_of_execs_and_after_it() {
    // Each lives for less than half of the watcher's tick, and the last three follow a lull.
    let run = run_in_guest(
        "
        watch --threshold 1h --before 1m --after 0 -F 997
        briefly() { cp $BIN/work_b $1; ./$1 spin:100; rm $1; }
        background sh -c 'while :; do work_a; done'
        for name in a b c; do briefly $name; done
        kill $!
        for name in d e f; do work_a sleep:100; briefly $name; done
        kill -USR2 $recorder; await_line log ^Saved
        stop",
    );
    run.assert_spins_resolved_in(&run.timestamped("incidents")[0], 6);
}
