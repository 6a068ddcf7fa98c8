//! What changes the machine, or needs a quiet one.

mod limits;

use xtask::tools::Architecture;

use super::call_chains::assert_both_halves;
use super::causes::investigate_a_burst;
use crate::settings;
use crate::support::{Place, assert_contains, number, run_in_guest};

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

#[test]
fn a_cgroup_namespace_hides_no_cgroup() {
    let id = "ab".repeat(32);
    let run = run_in_guest(&format!(
        r#"
        make_cgroup node; echo +cpu >$cgroup/cgroup.subtree_control; mkdir $cgroup/agent $cgroup/docker-{id}.scope
        other=${{cgroup#/sys/fs/cgroup}}/docker-{id}.scope
        background work_a name:neighbour join:/sys/fs/cgroup$other touch:ready busy:never
        await ready
        echo 'mount --make-rprivate /; umount /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; exec "$@"' >contained
        contained() {{ work_b join:$cgroup/agent cgroupns exec:/bin/sh -e contained "$@"; }}
        contained perfweave record -G $other --duration 100ms 2>log
        contained perfweave watch --dir incidents -G $other --duration 10ms 2>>log
        contained perfweave latency --json -G / >own
        exits_with 1 contained unprivileged tracing perfweave doctor >blind"#
    ));
    let row = run.json("latency --by cgroup --comm neighbour")["cgroups"][0].take();
    assert_contains(row["cgroup"].as_str().unwrap(), "-node/docker-abab");
    assert_eq!(row["container"], id);
    assert!(
        run.samples("6.1")
            .iter()
            .any(|sample| sample.is_cpu_sample() && sample.comm == "neighbour")
    );
    let own = run.text("own");
    assert!(own.contains("perfweave") && !own.contains("neighbour"), "{own}");
    assert_contains(&run.text("blind"), "cgroups outside this container are hidden");
}

#[test]
fn a_thread_that_waits_throughout_is_in_every_file_and_raises_an_incident() {
    // It is real-time, or the fair server would let it run. Normal tasks keep 1%: a starved
    // ksoftirqd stalls RCU, for which attaching to a tracepoint waits.
    let run = run_in_guest("
        echo 990000 >/proc/sys/kernel/sched_rt_runtime_us; cleanup='echo 950000 >/proc/sys/kernel/sched_rt_runtime_us'
        background work_a name:victim cpu:1 fifo:5 minute touch:ready receive:go busy:over
        await ready; await_sleep $!
        background work_b name:hog cpu:1 fifo:10 minute send:go touch:hogging busy:over
        await hogging
        record --no-samples --switch-output=100ms --duration 300ms
        watch --comm victim --threshold 100ms --before 0 --after 0; await_line log ^Saved
        stop; touch over");
    assert_contains(&run.text("log"), "for CPU 1, to which it is pinned, behind hog/");
    let files = run.timestamped(".");
    assert!(files.len() >= 3, "{files:?}");
    for file in &files[..3] {
        let row = run.json(&format!("latency --comm victim -i {file}"))["threads"][0].take();
        assert_eq!(row["unknown_ns"], 0, "{file}: {row}");
        assert!(number(&row["causes"]["task"]) > 80e6 && row["cut_short"] == true, "{file}: {row}");
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn watch_full_has_all_that_a_report_can_use_and_doctor_names_what_the_kernel_lacks() {
    let run = run_in_guest(
        "perfweave doctor >doctor; uname -r >release
        watch --full --threshold 200ms --comm stacks --before 10s --after 0; settle
        stacks plain block
        kill -USR2 $recorder; await_line log ^Saved; stop",
    );
    let incident = run.timestamped("incidents").pop().unwrap();
    let report = run.perfweave(&format!("explain {incident} --blocked --comm stacks"));
    let lacks_sockets = run.text("doctor").contains("requests on sockets");
    let missing =
        run.json(&format!("explain {incident} --blocked --comm stacks"))["cannot_show"].take();
    assert!(report.contains("pipe:["), "{report}");
    assert_eq!(missing.as_array().unwrap().len(), usize::from(lacks_sockets), "{missing}");
    for (profile, function) in [("cpu", "plain_caller"), ("off-cpu", "reader")] {
        let stacks = run.folded(&format!("{incident} --profile {profile} --comm stacks"));
        let is_whole =
            |path: &[String]| path.contains(&function.into()) && path[1] != "[truncated]";
        assert!(stacks.iter().any(|(path, _)| is_whole(path)), "{stacks:?}");
    }
    assert!(run.samples_in("6.1", &incident).iter().any(|of| of.event == "perfweave:interrupt"));

    let release = run.text("release");
    let version =
        Vec::from_iter(release.split('.').take(2).map(|part| part.parse::<u32>().unwrap()));
    for (feature, since) in
        [("kernel locks", [5, 19]), ("UDP socket", [6, 3]), ("being read", [6, 11])]
    {
        let is_named = ["doctor", "log"].map(|file| run.text(file).contains(feature));
        assert_eq!(is_named, [version[..] < since[..]; 2], "{feature} on {release}");
    }
}
