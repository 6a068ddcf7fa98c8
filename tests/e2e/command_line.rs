//! Options, exit statuses and messages.

use std::collections::BTreeSet;

use crate::support::{assert_contains, assert_near, run};

#[test]
fn each_mistake_gets_its_remedy_before_any_file_is_touched() {
    let cases = [
        ("unprivileged none perfweave record", "needs CAP_BPF and CAP_PERFMON; run it with sudo"),
        (
            "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; perfweave record'",
            "CONFIG_DEBUG_INFO_BTF",
        ),
        ("setarch $(uname -m) --uname-2.6 perfweave record", "Linux 5.10 or later"),
        ("unshare -p -f perfweave record", "mount -t proc"),
        ("perfweave record -e cylces", "unknown event 'cylces'; try cycles"),
        ("perfweave record -e sched:nothing", "no tracepoint 'sched:nothing'"),
        ("perfweave record -C 3-1", "write 1-3"),
        ("perfweave record -C 4000", "there is no CPU 4000"),
        ("perfweave record -p 4194303", "there is no process 4194303"),
        ("perfweave record -t 4194303", "there is no thread 4194303"),
        ("perfweave record -G nowhere", "there is no cgroup nowhere"),
        ("perfweave record -o no/such/file", "create its folder"),
        ("perfweave record -o /proc/version", "choose another path with -o"),
        ("perfweave record -o .", "is a folder"),
        ("perfweave record --duration 3", "write 3s"),
        ("perfweave record --only-target", "needs a target"),
        ("perfweave record --no-sched --no-samples", "nothing to record"),
        ("perfweave record -- ./absent", "cannot run ./absent"),
    ];
    // busybox's setarch cannot feign an old kernel. A unit test covers the comparison everywhere.
    let is_guest = crate::support::Place::Anywhere.kernel().is_some();
    let cases: Vec<_> = cases
        .into_iter()
        .filter(|(command, _)| !(is_guest && command.starts_with("setarch")))
        .collect();
    let attempts = cases
        .iter()
        .enumerate()
        .map(|(index, (command, _))| format!("{command} 2>../{index} || echo $? >>../codes\n"));
    let run = run(&format!(
        "mkdir -m 777 here; cd here; echo precious >perf.data\n{} ls -A >../files",
        attempts.collect::<String>()
    ));
    assert_eq!(run.numbers("codes"), vec![2; cases.len()]);
    for (index, (_, remedy)) in cases.iter().enumerate() {
        assert_contains(&run.text(&index.to_string()), remedy);
    }
    assert_eq!((&*run.text("files"), &*run.text("here/perf.data")), ("perf.data\n", "precious\n"));
}

#[test]
fn the_commands_status_is_passed_on_and_the_old_file_kept() {
    let run = run("
        echo old >perf.data
        ulimit -S -n 500
        record -- sh -c 'ulimit -n >limit; exit 7' || echo $? >codes
        cp perf.data.old kept
        record -- sh -c 'kill -9 $$' || echo $? >>codes
        record --duration 300ms -- sleep 100");
    assert_eq!(
        (run.numbers("codes"), run.numbers("limit"), run.text("kept")),
        (vec![7, 137], vec![500], "old\n".into())
    );
    assert_contains(&run.text("log"), "Next: ");
}

#[test]
fn targets_narrow_the_samples_and_not_the_switches() {
    let run = run("
        for option in -p -t; do
            rm -f go done perf.data
            background work_a name:first await:go kernel:50 thread name:second kernel:50 fork name:child kernel:50 await:done
            start $option $!
            touch go; work_b name:other kernel:50; sleep 0.5; touch done
            wait $recorder; recorder=
            mv perf.data target$option.data
        done
        background work_b name:other cpu:0 touch:begun kernel:100000
        await begun
        record -o command.data -- work_a cpu:0 name:first kernel:50 fork name:child kernel:50");
    for (file, sampled) in [
        ("target-p.data", &["child", "first", "second"][..]),
        ("target-t.data", &["first"]),
        ("command.data", &["child", "first"]),
    ] {
        let samples = run.samples_in("latest", file);
        let cpu_samples = samples.iter().filter(|sample| !sample.event.contains(':'));
        let names: BTreeSet<_> = cpu_samples
            .map(|sample| &*sample.comm)
            .filter(|comm| !["perfweave", "work_a"].contains(comm))
            .collect();
        assert_eq!(Vec::from_iter(names), sampled, "{file}");
        assert!(
            samples
                .iter()
                .any(|sample| sample.event == "sched:sched_switch" && sample.comm == "other"),
            "{file}"
        );
    }
}

#[test]
fn rates_and_events_are_as_asked() {
    let run = run("
        record -o slow.data --no-sched -e cpu-clock -F 200 -- work_a spin:500
        record -o period.data --no-sched -e task-clock:u -c 5000000 -- work_a spin:500
        record -o counted.data -e syscalls:sys_enter_getpgid -c 10 -- work_a cpu:0 syscalls:1000
        record -o faults.data --no-sched -e page-faults,cs -c 1 -- work_a sleep:1");
    let count = |file, event: &str| {
        run.samples_in("6.1", file).iter().filter(|sample| sample.event.starts_with(event)).count()
            as f64
    };
    assert_near("samples at 200 Hz", count("slow.data", "cpu-clock"), 100.0, 0.3, 0.0);
    assert_near("samples each 5 ms", count("period.data", "task-clock:u"), 100.0, 0.3, 0.0);
    assert_near("every tenth call", count("counted.data", "syscalls:"), 100.0, 0.0, 1.0);
    assert_eq!((count("slow.data", "sched:"), count("counted.data", "c")), (0.0, 0.0));
    assert!(count("faults.data", "page-faults") > 10.0 && count("faults.data", "cs") > 0.0);
}

#[test]
fn doctor_prints_a_fix_for_each_failing() {
    let run = run(
        "perfweave doctor >well; unprivileged none perfweave doctor --json >ill || echo $? >code",
    );
    assert_contains(&run.text("well"), "the probes load");
    assert_eq!(run.numbers("code"), [1]);
    let report: serde_json::Value = serde_json::from_str(&run.text("ill")).unwrap();
    let checks = report["checks"].as_array().unwrap();
    assert!(checks.iter().all(|check| check["fix"].is_string() == (check["status"] != "ok")));
    assert!(
        checks.iter().any(|check| check["name"] == "privileges" && check["status"] == "failed")
    );
}

#[test]
fn nohup_keeps_it_running_and_a_link_to_standard_output_is_not_replaced() {
    // The trap is what nohup does, which a guest lacks.
    let run = run("
        background sh -c 'trap \"\" HUP; exec perfweave record --no-samples' 2>log
        recorder=$!
        await perf.data; kill -HUP $recorder; sleep 0.3
        work_a name:after-hangup sleep:1
        stop
        record -o /proc/self/fd/1 -- sh -c 'echo chatter; exec work_a' >redirected.data
        shared=$(mkdir -p /dev/shm; mktemp -d /dev/shm/perfweave.XXXXXX); cleanup='rm -r $shared'
        echo precious >kept; ln -s $HOME/kept $shared/link
        record -o $shared/link -- ./absent || true");
    assert_eq!(run.text("kept"), "precious\n");
    assert_contains(&run.text("log"), "chatter");
    assert!(run.samples("6.1").iter().any(|sample| sample.comm == "after-hangup"));
    assert!(run.samples_in("6.1", "redirected.data").iter().any(|sample| sample.comm == "work_a"));
}
