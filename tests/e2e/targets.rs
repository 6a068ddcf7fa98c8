//! Which tasks `record` samples, for each way of combining `-a`, `-C`, `-p`, `-t`, `-G` and a command.

use std::collections::BTreeSet;

use crate::support::perf::VERSIONS;
use crate::support::{Place, Run, assert_contains, run};

/// Each task is named after the option that selects it, and the CPU that it is on. `$pids` are two
/// processes whose main threads sleep, and `$tids` are two threads of other processes.
const TASKS: &str = r#"
    make_cgroup target; group=${cgroup##*/}
    for cpu in 0 1; do
        background work_a cpu:$cpu name:other$cpu touch:other$cpu tick:1000000; tickers="$tickers $!"
        background work_a cpu:$cpu name:G$cpu join:$cgroup touch:G$cpu tick:1000000; tickers="$tickers $!"
        background work_a cpu:$cpu name:t$cpu touch:t$cpu tick:1000000; tickers="$tickers $!"; tids=$tids${tids:+,}$!
        background work_a cpu:$cpu thread name:p$cpu schedstat:id touch:p$cpu tick:1000000; pids=$pids${pids:+,}$!
        for name in other G t p; do await $name$cpu; done
        read tid rest <id; tickers="$tickers $tid"
    done
    # Ends once each of them, and the command's own two tasks, have left their CPUs.
    cat >turns <<END
        for tid in $tickers; do
            read run wait before </proc/\$tid/schedstat
            until read run wait now </proc/\$tid/schedstat && [ \$now -gt \$((before + 1)) ]; do :; done
        done
        for cpu in 0 1; do work_b cpu:\$cpu name:command\$cpu sleep:1; done
END"#;

/// Every switch is a sample, so that a task that is selected cannot be missed by chance.
const EVENT: &str = "-e cs -c 1";
const NAMES: [&str; 5] = ["other", "G", "p", "t", "command"];

#[derive(Clone, Copy)]
enum Perf {
    Same,
    /// It samples these instead.
    Samples(&'static str),
    Refuses,
}

/// The options, and who is sampled: a name, or `*` for all, and then the CPUs. `-- sh turns` is the
/// command. Without it, the script runs that beside the recorder.
const TABLE: [(&str, &str, Perf); 28] = [
    ("", "* 01", Perf::Same),
    ("-- sh turns", "command 01", Perf::Same),
    ("-a", "* 01", Perf::Same),
    ("-a -- sh turns", "* 01", Perf::Same),
    ("-C 0", "* 0", Perf::Same),
    ("-C 0 -- sh turns", "* 0", Perf::Same),
    ("-a -C 0", "* 0", Perf::Same),
    ("-a -C 0 -- sh turns", "* 0", Perf::Same),
    ("-p $pids", "p 01", Perf::Same),
    ("-p $pids -- sh turns", "p 01", Perf::Same),
    ("-a -p $pids", "p 01", Perf::Same),
    ("-a -p $pids -- sh turns", "p 01", Perf::Same),
    ("-C 0 -p $pids", "p 0", Perf::Samples("p 01")),
    ("-a -C 0 -p $pids -- sh turns", "p 0", Perf::Samples("p 01")),
    ("-t $tids", "t 01", Perf::Same),
    ("-t $tids -- sh turns", "t 01", Perf::Same),
    ("-a -t $tids", "t 01", Perf::Same),
    ("-a -t $tids -- sh turns", "t 01", Perf::Same),
    ("-C 0 -t $tids", "t 0", Perf::Samples("t 01")),
    ("-a -C 0 -t $tids -- sh turns", "t 0", Perf::Samples("t 01")),
    ("-G $group", "G 01", Perf::Same),
    ("-G $group -- sh turns", "G 01", Perf::Refuses),
    ("-a -G $group", "G 01", Perf::Same),
    ("-a -G $group -- sh turns", "G 01", Perf::Same),
    ("-C 0 -G $group", "G 0", Perf::Refuses),
    ("-a -C 0 -G $group -- sh turns", "G 0", Perf::Same),
    ("--only-target -- sh turns", "command 01", Perf::Refuses),
    ("--only-target -C 0 -- sh turns", "command 0", Perf::Refuses),
];

#[track_caller]
fn assert_sampled(run: &Run, index: usize, expected: &str) {
    let (name, cpus) = expected.split_once(' ').unwrap();
    let tasks = |names: &[&str], cpus: &str| -> BTreeSet<_> {
        names.iter().flat_map(|name| cpus.chars().map(move |cpu| format!("{name}{cpu}"))).collect()
    };
    let samples = run.samples_in("latest", &format!("{index}.data"));
    let samples = samples.into_iter().filter(|sample| sample.event == "cs");
    assert_eq!(
        &samples.map(|sample| sample.comm).collect() & &tasks(&NAMES, "01"),
        if name == "*" { tasks(&NAMES, cpus) } else { tasks(&[name], cpus) },
        "record {}",
        TABLE[index].0
    );
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn each_combination_samples_the_tasks_that_the_manual_says() {
    let recordings = TABLE.iter().enumerate().map(|(index, (options, ..))| {
        let record = match options.contains("-- ") {
            true => format!("record --no-sched -N {EVENT} {options}"),
            false => format!("start --no-sched -N {EVENT} {options}; sh turns; stop"),
        };
        format!("{record}; mv perf.data {index}.data\n")
    });
    let run = run(&format!("{TASKS}\n{}", recordings.collect::<String>()));
    TABLE.iter().enumerate().for_each(|(index, row)| assert_sampled(&run, index, row.1));
    ["-p", "-t"]
        .iter()
        .for_each(|option| assert_contains(&run.text("log"), &format!("{option} overrides -a")));
}

/// In a guest, where perf's `-G` finds the hierarchy that the tasks are in.
#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn perf_samples_the_same_tasks_except_where_the_manual_says() {
    let recordings = TABLE.iter().enumerate().map(|(index, (options, _, perf))| {
        let record = format!("./perf record -B -N --no-bpf-event --sample-cpu -o {index}.data {EVENT}");
        match perf {
            Perf::Refuses => format!("exits_with 129 {record} {options}\n"),
            _ if options.contains("-- ") => format!("{record} {options}\n"),
            _ => format!(
                "background {record} --control fifo:control,answer {options}; recorder=$!
                echo ping >control; read line <answer; sh turns; echo stop >control; read line <answer; finish\n"
            ),
        }
    });
    let script =
        format!("{TASKS}\nmkfifo control answer\n{}rm -r peer", recordings.collect::<String>());
    let run = Run::with_perf(VERSIONS[2], Place::Guest).then(Place::Guest, &script);
    for (index, (_, ours, perf)) in TABLE.into_iter().enumerate() {
        match perf {
            Perf::Same => assert_sampled(&run, index, ours),
            Perf::Samples(others) => assert_sampled(&run, index, others),
            Perf::Refuses => assert!(!run.path(&format!("{index}.data")).exists()),
        }
    }
}

#[test]
fn targets_narrow_the_samples_and_not_the_switches() {
    let run = run("
        for option in -p -t; do
            rm -f go done perf.data
            background work_a name:first await:go kernel:50 thread name:second kernel:50 fork name:child kernel:50 await:done
            start $option $!
            touch go; work_b name:other kernel:50; touch done
            finish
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
        let cpu_samples = samples.iter().filter(|sample| sample.is_cpu_sample());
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
fn a_process_takes_in_the_descendants_that_already_run() {
    let run = run(r#"
        background work_b name:stranger touch:stranger tick:1000000
        background work_a name:server fork name:child fork name:grandchild cpu:0 nice:19 touch:ready busy:never
        server=$!; await ready; await stranger
        background work_b name:hog cpu:0 touch:hog busy:never; await hog
        record -e cs -c 1 -p $server --only-target --duration 300ms
        perfweave top --json --count 1 -d 100ms -p $server >top.json
        watch --threshold 10ms --after 0 -p $server; await_line log '^Saved.*: grandchild/'; stop"#);
    let samples = run.samples("6.1");
    let sampled = samples.iter().filter(|sample| sample.event == "cs").map(|sample| &*sample.comm);
    assert_eq!(BTreeSet::from_iter(sampled), ["grandchild"].into());
    assert!(
        run.text("top.json").contains("\"grandchild\"")
            && !run.text("top.json").contains("\"comm\":\"stranger\"")
    );
}
