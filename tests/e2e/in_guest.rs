//! What needs a guest, but not one of each kernel.

use crate::support::perf::VERSIONS;
use crate::support::{Place, Run, run_in_guest};

#[test]
fn modules_and_bpf_programs_have_symbols() {
    let run = Run::new();
    for module in ["brd.ko", "loop.ko"] {
        std::fs::copy(
            xtask::tools::kernel_file("6.1", Place::architecture(), module).unwrap(),
            run.path(module),
        )
        .unwrap();
    }
    // One module and one recorder's programs predate the recording, and one of each does not.
    let run = run.then(
        Place::GuestWith("6.1"),
        "
        insmod brd.ko
        mkdir -p /lib/modules/$(uname -r); echo $HOME/loop.ko: >/lib/modules/$(uname -r)/modules.dep
        background perfweave record -q --no-samples -o other.data
        await other.data
        start -g -e cpu-clock,sched:sched_waking,kmem:kmalloc --no-sched
        insmod loop.ko
        dd if=/dev/zero of=/dev/ram0 bs=1M count=16 conv=fsync
        losetup /dev/loop0 brd.ko; losetup -d /dev/loop0
        stop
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
    }
}

#[test]
fn no_program_or_map_outlives_the_watcher() {
    let run = run_in_guest(
        "
        for signal in TERM KILL; do
            work_a bpf:before$signal
            watch; work_a bpf:during$signal
            stop $signal || recorder=
            for try in $(seq 100); do
                work_a bpf:after$signal
                if cmp -s before$signal after$signal; then break; fi
                sleep 0.1
            done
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
