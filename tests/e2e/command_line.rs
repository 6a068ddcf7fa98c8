//! Options, exit statuses and messages.

use crate::support::{assert_contains, assert_near, elements, number, run};

#[test]
fn each_mistake_gets_its_remedy_before_any_file_is_touched() {
    let cases = [
        ("unprivileged none perfweave record", "needs CAP_BPF and CAP_PERFMON; run it with sudo"),
        (
            "unshare -m sh -c 'mount -t tmpfs none /sys/kernel/btf; perfweave record'",
            "CONFIG_DEBUG_INFO_BTF",
        ),
        ("work_a uname26 exec:$BIN/perfweave record", "Linux 5.10 or later"),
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
        ("perfweave record -d 3s", "use --duration"),
        ("perfweave record -p postgres", "pgrep -d, NAME"),
        ("perfweave record --comm postgres", "record takes no names"),
        ("perfweave record --only-target", "needs a target"),
        ("perfweave record -C 0 --only-target", "needs a target"),
        ("perfweave record -a --only-target -- true", "needs a target"),
        ("perfweave record -p 1 -t 1", "cannot be used with"),
        ("perfweave record -a -p 1 -G /", "cannot be used with"),
        ("perfweave record -t 1 -G /", "cannot be used with"),
        ("perfweave record --no-sched --no-samples", "nothing to record"),
        ("perfweave record -- ./absent", "cannot run ./absent"),
    ];
    let attempts = cases
        .iter()
        .enumerate()
        .map(|(index, (command, _))| format!("exits_with 2 {command} 2>../{index}\n"));
    let run = run(&format!(
        "mkdir -m 777 here; cd here; echo precious >perf.data\n{} ls -A >../files",
        attempts.collect::<String>()
    ));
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
fn rates_and_events_are_as_asked() {
    let run = run("
        record -o slow.data --no-sched -e cpu-clock -F 200 -- work_a cpu:0 fifo:1 burn:200
        record -o period.data --no-sched -e task-clock:u -c 5000000 -- work_a cpu:1 fifo:1 burn:200
        record -o counted.data -e syscalls:sys_enter_getpgid -c 10 -- work_a cpu:0 syscalls:1000
        record -o faults.data --no-sched -e page-faults,cs -c 1 -- work_a sleep:1");
    let count = |file, event: &str| {
        run.samples_in("6.1", file).iter().filter(|sample| sample.event.starts_with(event)).count()
            as f64
    };
    // The workload has its CPU to itself, so few periods go to other tasks.
    for (file, event) in [("slow.data", "cpu-clock"), ("period.data", "task-clock:u")] {
        let samples = run.samples_in("6.1", file);
        let times_ns: Vec<_> = samples
            .iter()
            .filter(|sample| sample.event == event)
            .map(|sample| sample.time_ns)
            .collect();
        let mut gaps_ns: Vec<_> = times_ns.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps_ns.sort_unstable();
        assert_near(file, gaps_ns[gaps_ns.len() / 2] as f64, 5e6, 0.05, 0.0);
    }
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
        await perf.data; kill -HUP $recorder; catch_up
        work_a name:after-hangup sleep:1
        stop
        record -o /proc/self/fd/1 -- sh -c 'echo chatter; exec work_a' >redirected.data
        shared=$(mkdir -p /dev/shm; mktemp -d /dev/shm/perfweave.XXXXXX); cleanup='rm -r $shared'
        echo precious >kept; ln -s $HOME/kept $shared/link
        exits_with 2 record -o $shared/link -- ./absent");
    assert_eq!(run.text("kept"), "precious\n");
    assert_contains(&run.text("log"), "chatter");
    assert!(run.samples("6.1").iter().any(|sample| sample.comm == "after-hangup"));
    assert!(run.samples_in("6.1", "redirected.data").iter().any(|sample| sample.comm == "work_a"));
}

#[test]
fn perfs_spellings_mean_what_they_mean_there() {
    let run = run("
        record -o plain.data -F 99 -F max -k CLOCK_MONOTONIC --clockid=mono -T -P -R -f --sample-cpu --switch-events \
            --buildid-all --all-cgroups -B -z9 -qz3 -vv --all-user --call-graph fp,2 -- work_a spin:30 kernel:30
        record -n --off-cpu --off-cpu-thresh 20 --compression-level=0 -- work_a name:sleeper sleep:5 sleep:40
        exits_with 2 record -k realtime
        cat /proc/sys/kernel/perf_event_max_sample_rate >highest");
    assert_contains(&run.text("log"), "the probes' clock is CLOCK_MONOTONIC");
    let header = run.perf("6.12", "report --header-only -i plain.data");
    assert_contains(&header, "Zstd, level = 3");
    assert_contains(&header, &format!("sample_freq }} = {}", run.numbers("highest")[0]));
    let samples = run.samples_in("6.12", "plain.data");
    let sampled: Vec<_> = samples.iter().filter(|sample| sample.is_cpu_sample()).collect();
    assert!(sampled.iter().any(|sample| sample.frames.len() == 2));
    assert!(sampled.iter().all(|sample| sample.is_user() && sample.frames.len() <= 2));
    let samples = run.samples("6.1");
    assert!(samples.iter().any(|sample| sample.event == "offcpu-time" && sample.comm == "sleeper"));

    let rows = run.json("latency -f --stdio --pids --CPU 0,1 -s runtime,max")["threads"].take();
    assert!(elements(&rows).is_sorted_by_key(|row| -number(&row["run_ns"])), "{rows}");
    assert_eq!(run.json("latency -c sleeper")["threads"][0]["comm"], "sleeper");
}

#[test]
fn without_cap_ipc_lock_rings_are_as_large_as_the_limit_allows() {
    let run = run("
        ulimit -l unlimited 2>/dev/null || ulimit -l $(ulimit -H -l)
        background unprivileged tracing perfweave record -C 0 2>log
        recorder=$!
        await perf.data; cp /proc/$recorder/maps .; stop");
    assert!(run.ring_bytes("maps").last() > Some(&(512 << 10)), "{}", run.text("log"));
}
