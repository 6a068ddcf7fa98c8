//! What needs a guest, but not one of each kernel.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;

use linux_perf_data::linux_perf_event_reader::EventRecord;
use linux_perf_data::{PerfFileReader, PerfFileRecord};
use serde_json::Value;

use crate::support::perf::VERSIONS;
use crate::support::{Place, Run, assert_contains, elements, metric, run_in_guest};

#[test]
#[ignore = "needs `cargo xtask test --all`"]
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
        stacks bpf:first bpf:second
        has_symbols() { grep -qs loop_add .debug/*/*/symbols; }
        eventually has_symbols; catch_up; rmmod loop
        stop; kill $other; wait $other
        rmmod brd",
    );
    // Our own reports need neither the modules' files nor the running kernel.
    let frames: Vec<_> =
        run.folded("-e kmem:kmalloc").into_iter().flat_map(|(path, _)| path).collect();
    assert!(frames.iter().any(|name| name == "loop_add"), "{frames:?}");
    let frames: Vec<_> = run.folded("").into_iter().flat_map(|(path, _)| path).collect();
    for (start, end) in [("brd_", ""), ("bpf_prog_", "_first"), ("bpf_prog_", "_second")] {
        assert!(
            frames.iter().any(|name| name.starts_with(start) && name.ends_with(end)),
            "{start}{end}"
        );
    }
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
#[ignore = "needs `cargo xtask test --all`"]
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

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_binary_on_overlayfs_keeps_its_symbols_where_the_kernel_names_it_in_two_ways() {
    let (run, kernel) = (Run::new(), xtask::tools::OVERLAYFS_KERNEL);
    let module = xtask::tools::kernel_file(kernel, Place::architecture(), "overlay.ko").unwrap();
    std::fs::copy(module, run.path("overlay.ko.xz")).unwrap();
    let run = run.then(
        Place::OwnGuest { kernel, arguments: "" },
        "
        unxz overlay.ko.xz; insmod overlay.ko
        mkdir lower upper work merged; mount -t tmpfs none lower; cp $BIN/work_a $BIN/work_b lower
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,xino=on none merged
        cleanup='umount merged lower; rm -r upper work'; chmod 700 merged/work_b
        record -- sh -c 'merged/work_a spin:80; merged/work_b spin:80'",
    );
    run.assert_spins_resolved(2);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_threaded_interrupt_is_woken_by_its_device_and_not_by_the_task_that_it_cut_into() {
    let run = Run::new().then(
        Place::OwnGuest { kernel: "6.12", arguments: "threadirqs" },
        "
        for cpu in 0 1 2 3; do background work_b name:innocent cpu:$cpu touch:$cpu busy:never; await $cpu; done
        record --no-samples -- dd if=/dev/nvme0n1 of=/dev/null iflag=direct count=50",
    );
    // A handler's blocks are no stalls, so only a span shows them.
    let report = run.json("latency --top 0");
    let is_handler = |thread: &&Value| thread["comm"].as_str().unwrap().contains("-nvme");
    let parts_of = |thread: &Value| {
        let report = run.json(&format!("explain -t {} --span 0,1000", thread["tid"]));
        elements(&report["delays"][0]["parts"]).to_vec()
    };
    let parts =
        Vec::from_iter(elements(&report["threads"]).iter().filter(is_handler).flat_map(parts_of));
    let for_io = parts.iter().filter(|part| part["cause"] == "io");
    assert!(for_io.filter_map(|part| part["blocks"].as_u64()).sum::<u64>() >= 40, "{parts:?}");
    assert!(parts.iter().all(|part| part["cause"] != "waker"), "{parts:?}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn cpus_that_are_only_possible_shrink_no_ring() {
    let [few, many] = ["", "possible_cpus=128"].map(|arguments| {
        let run = Run::new().then(
            Place::OwnGuest { kernel: "6.1", arguments },
            "watch; cp /proc/$recorder/maps /sys/devices/system/cpu/possible .; stop",
        );
        (run.text("possible"), run.ring_bytes("maps"))
    });
    assert_eq!((&*few.0, &*many.0), ("0-3\n", "0-127\n"));
    assert_eq!(few.1, many.1);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_count_is_marked_if_the_kernel_has_taken_a_sleep_for_a_wait() {
    const WAIT_HAS_SLEEP: u64 = 128;
    let run = Run::new().then(
        Place::OwnGuest { kernel: "6.12", arguments: "" },
        "
        start --no-samples
        for n in $(seq 24); do background work_a $(yes burn:$((1 + n % 5)) sleep:$((3 + n)) | head -n 100) touch:$n; done
        for n in $(seq 24); do await $n; done
        stop",
    );
    // perf prints neither the count nor the flags, so they are taken from the payloads.
    let mut reader =
        PerfFileReader::parse_file(File::open(run.path("perf.data")).unwrap()).unwrap();
    let (mut woken_ns, mut marked) = (HashMap::new(), 0);
    while let Some(record) = reader.record_iter.next_record(&mut reader.perf_file).unwrap() {
        let PerfFileRecord::EventRecord { attr_index, record } = record else { continue };
        let Ok(EventRecord::Sample(sample)) = record.parse() else { continue };
        let (time_ns, payload) = (sample.timestamp.unwrap(), sample.raw.unwrap().as_slice());
        let field =
            |at: Range<usize>| payload[at].iter().rfold(0, |sum, &byte| sum << 8 | u64::from(byte));
        match reader.perf_file.event_attributes()[attr_index].name() {
            Some("sched:sched_waking") => _ = woken_ns.insert(field(24..28), time_ns),
            Some("sched:sched_switch") => {
                woken_ns.remove(&field(24..28));
                let Some(woken_ns) = woken_ns.remove(&field(56..60)) else { continue };
                let excess_ns = field(64..72).saturating_sub(time_ns - woken_ns);
                let is_marked = field(72..76) & WAIT_HAS_SLEEP != 0;
                assert!(
                    if is_marked { excess_ns > 0 } else { excess_ns < 1_000_000 },
                    "at {time_ns}"
                );
                marked += u64::from(is_marked);
            }
            _ => {}
        }
    }
    assert!(marked > 0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_option_that_a_report_offers_records_what_it_lacked() {
    let run = run_in_guest(
        r#"
        record --duration 100ms; perfweave explain --blocked >before
        start $(sed -n 's/^Not shown: .* Record with \(.*\)\.$/\1/p' before)
        blocks mutex; stop; perfweave explain --blocked >after"#,
    );
    assert_contains(&run.text("before"), "Not shown");
    assert!(run.text("after").contains("cache_lock") && !run.text("after").contains("Not shown"));
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_kernel_whose_ring_buffer_takes_a_sleeping_lock_is_refused() {
    // Under PREEMPT_RT a spinlock has a member `lock`, which is a mutex, in place of `rlock`.
    let run = run_in_guest("cp /sys/kernel/btf/vmlinux btf");
    let mut btf = std::fs::read(run.path("btf")).unwrap();
    let at = btf.windows(7).position(|name| name == b"\0rlock\0").unwrap();
    btf[at..at + 7].copy_from_slice(b"\0lock\0\0");
    std::fs::write(run.path("real_time_btf"), btf).unwrap();
    let run = run.then(
        Place::Guest,
        r#"
        on_real_time() { unshare -m sh -c 'mount --bind real_time_btf /sys/kernel/btf/vmlinux; exec perfweave "$@"' sh "$@"; }
        for command in 'record -- touch launched' 'watch --dir incidents' 'top --count 1'; do
            exits_with 2 on_real_time $command 2>>refusals
        done
        [ ! -e launched ]; [ ! -e perf.data ]
        exits_with 1 on_real_time doctor --json >doctor.json; perfweave doctor --json >usual.json"#,
    );
    assert_eq!(
        run.text("refusals").matches("CVE-2024-50138").count(),
        3,
        "{}",
        run.text("refusals")
    );
    let is_listed = |name| run.text(name).contains("sleeping_ring_lock");
    assert_eq!(["doctor.json", "usual.json"].map(is_listed), [true, false]);
}

#[test]
fn watch_unwinds_within_its_memory() {
    let run = run_in_guest(
        "
        exits_with 2 perfweave watch --dir incidents --call-graph dwarf 2>refusal
        watch --call-graph unwind --max-memory 40M --threshold 1h --before 10s --after 0; settle
        stacks plain plain plain plain plain plain plain plain plain plain plain jit
        kill -USR2 $recorder; await_line log ^Saved
        fetch $metrics >metrics; awk '/VmHWM/ { print $2 }' /proc/$recorder/status >peak_kib
        stop; rm /tmp/perf-*.map",
    );
    assert_contains(&run.text("refusal"), "choose fp, unwind");
    let incident = format!("-i {}", run.timestamped("incidents")[0]);
    let (stacks, metrics) = (run.folded(&incident), run.text("metrics"));
    assert!(stacks.iter().any(|(path, _)| path.contains(&"generated".into())));
    // So little memory holds few copies and few tables. A stack may be cut short only by being dropped for that, which is counted.
    let [whole, cut] = [true, false].map(|is_whole| {
        let in_leaf = stacks.iter().filter(|(path, _)| {
            path[0] == "stacks"
                && path.last().unwrap() == "leaf"
                && (path[1] == "_start") == is_whole
        });
        in_leaf.map(|(_, samples)| samples).sum::<u64>() as f64
    });
    let counted =
        |outcome| metric(&metrics, &format!(r#"unwound_stacks_total{{outcome="{outcome}"}}"#));
    // The eleven steps spin for 40 ms each, and the watcher samples 199 times a second.
    let expected = 11.0 * 0.040 * 199.0;
    assert!(whole >= 0.8 * expected && whole <= counted("whole"), "{whole} of {expected}");
    assert!(cut <= counted("overload").min(0.1 * expected), "{cut} of {expected}");
    assert!(run.numbers("peak_kib")[0] < 40 << 10, "{}", run.text("peak_kib"));
    assert_contains(&run.text("log"), "stacks are whole");
}

/// A guest's clock counts instructions, so a busy host cannot make the two differ.
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn two_recordings_of_one_load_show_no_change_and_a_further_hog_shows() {
    let run = run_in_guest(
        "
        for name in a b; do background work_a name:hog_$name cpu:1 busy:never; done
        background work_a name:ticker cpu:1 touch:ready tick:1000000; await ready
        record -N -o long.data --duration 2s; record -N -o short.data --duration 1s
        background work_a name:hog_c cpu:1 nice:-10 touch:more busy:never; await more
        record -N -o worse.data --duration 1s",
    );
    assert_contains(
        &run.perfweave("diff long.data short.data"),
        "No change in the waits or stalls of",
    );
    assert!(!run.perfweave("diff long.data short.data -o -").contains("%) ("), "a frame is marked");
    let report = run.json("diff long.data worse.data --comm hog_a");
    assert_eq!(report["rows"][0]["verdict"], "changed", "{report}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn full_records_the_rest_where_blocked_threads_cannot_be_unwound() {
    let run = run_in_guest(
        "unshare -m sh -ec 'mount -t tmpfs none /sys/bus/event_source/devices/kprobe/
            perfweave doctor >doctor; perfweave record --full -- stacks plain block 2>log'",
    );
    for file in ["doctor", "log"] {
        assert_contains(&run.text(file), "the unwound stacks of blocked threads (needs Linux 6.15");
    }
    assert!(
        run.folded("").iter().any(|(path, _)| path[1] == "_start" && path.contains(&"leaf".into()))
    );
    let report = run.perfweave("explain --blocked --comm stacks");
    assert_contains(&report, "pipe:[");
    assert!(report.ends_with("Not shown: where threads blocked.\n"), "{report}");
}

/// The kernel counts its own walks of user stacks, while it goes by the name of a release with the bug and of one without.
#[cfg(target_arch = "x86_64")]
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_kernel_that_can_crash_as_it_walks_a_user_stack_is_never_asked_to() {
    let run = Run::new().then(Place::OwnGuest { kernel: "6.12", arguments: "" }, r#"
        tracing=/sys/kernel/tracing; [ -e $tracing/events ] || mount -t tracefs none $tracing
        echo 'p:walks perf_callchain_user' >$tracing/kprobe_events; echo 1 >$tracing/events/kprobes/walks/enable
        note_walks() { awk '{ print $2 + $3 }' $tracing/kprobe_profile >>walks; }
        pose_as() { echo $1 >release; perfweave doctor --json >$1.json; }
        touch release; mount --bind release /proc/sys/kernel/osrelease; mount --bind release /proc/sys/kernel/version
        pose_as 6.12.18
        record -o full.data --full --request requests:handle -- requests burn:50 lock:20 >/dev/null
        record -o fp.data -g --off-cpu -- stacks plain
        watch --threshold 1h --request $BIN/requests:handle; requests burn:50 sleep:20 >/dev/null; stop
        note_walks; pose_as 6.12.19; record -g -- work_a spin:50; note_walks"#);
    let [exposed, fixed] = run.numbers("walks")[..] else { panic!() };
    assert!(exposed == 0 && fixed > 0, "{exposed} and {fixed} walks");
    assert!(run.folded("-i fp.data").iter().any(|(path, _)| path.contains(&"plain_caller".into())));
    assert_contains(&run.perfweave("requests full.data"), "burn < handle");
    let is_listed = |release: &str| {
        let doctor: Value = serde_json::from_str(&run.text(&format!("{release}.json"))).unwrap();
        elements(&doctor["kernel_bugs"]).iter().any(|bug| bug["name"] == "stack_walk_race")
    };
    assert_eq!(["6.12.18", "6.12.19"].map(is_listed), [true, false]);
}
