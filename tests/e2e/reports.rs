//! `latency` and `explain` as programs: other recorders' files, formats and terminals.

use std::process::Command;

use crate::support::perf::VERSIONS;
use crate::support::schedstat::hidden_ns;
use crate::support::{
    Place, Run, assert_contains, assert_near, elements, number, programs, run, seconds,
};

#[track_caller]
fn assert_fits_100_columns(text: &str) {
    assert!(text.lines().map(|line| line.chars().count()).max().unwrap() <= 100, "{text}");
}

#[test]
fn every_perfs_own_recording_is_read_and_its_blind_spots_named() {
    for version in VERSIONS {
        let run = Run::with_perf(version, Place::Anywhere).then(
            Place::Anywhere,
            "
            peer sched record -q -k mono -- sh -c '
                $BIN/work_b name:hog cpu:0 touch:up busy:over &
                $BIN/work_a await:up cpu:0 fork name:victim spin:150 schedstat:stat touch:over; wait'
            rm -rf peer",
        );
        let counted = run.schedstat("stat");
        let row = run.assert_waits_as_counted(counted, &run.samples(version));
        assert!(row["kernel_wait_ns"].is_null() && row["comm"] == "victim", "{row}");
        assert_contains(&run.perfweave("latency"), "Not shown: throttling, affinity");
        assert_contains(
            &run.perfweave(&format!("explain -t {} --worst 50", counted.tid)),
            "on CPU 0 behind hog/",
        );
    }
}

#[test]
fn time_that_overlaps_a_loss_is_unknown() {
    let run = run("
        start -m 16 --no-samples
        background work_a name:steady cpu:0 tick:5 touch:ready await:full clock tick:30 clock touch:ticked \
            await:thawed schedstat:stat touch:done >ticking
        await ready; freeze
        work_b cpu:0 pingpong:5000; touch full; await ticked
        thaw; touch thawed; await done
        stop");
    let (counted, [from_ns, until_ns]) =
        (run.schedstat("stat"), run.times_ns("ticking").try_into().unwrap());
    let row = |window| {
        run.json(&format!("latency -t {} --time {window}", counted.tid))["threads"][0].take()
    };
    let during = row(format!("{},{}", seconds(from_ns), seconds(until_ns)));
    assert_eq!(during["unknown_ns"], until_ns - from_ns, "{during}");
    let whole = row(format!(",{}", seconds(counted.time_ns)));
    assert!(number(&whole["run_ns"]) > 0.0 && number(&whole["blocked_ns"]) > 0.0, "{whole}");
    assert!(number(&whole["max_ns"]) <= 1.02 * counted.wait_ns as f64, "{whole} {counted:?}");
    assert_contains(&run.perfweave("latency"), "of thread time is unknown");
}

#[test]
fn groups_add_up_and_names_stay_text_in_every_format() {
    let run = run(r#"
        record -a -- sh -c 'for name in =1+1 "a,\"b\"" "$(printf "\033[2J\n\377")" 日本語の名; do
            work_a "name:$name" cpu:0 burn:100 & done; wait'"#);
    let total = |by: &str, key: &str| -> u64 {
        elements(&run.json(&format!("latency --by {by}"))[key])
            .iter()
            .map(|row| row["wait_ns"].as_u64().unwrap())
            .sum()
    };
    let totals = [("process", "processes"), ("cgroup", "cgroups"), ("cpu", "cpus")]
        .map(|(by, key)| total(by, key));
    assert!(totals[0] > 0);
    assert_eq!(totals, [total("thread", "threads"); 3]);

    assert_contains(&run.perfweave("latency --json"), r#""comm": "\u001b[2J\n\\xff""#);
    let csv = run.perfweave("latency --csv");
    [",'=1+1,", r#","a,""b""","#, r",\x1b[2J\x0a\xff,"]
        .iter()
        .for_each(|cell| assert_contains(&csv, cell));
    for text in [
        csv,
        run.text("log"),
        run.perfweave("explain --worst 50"),
        run.perfweave("latency --wide --histogram"),
    ] {
        assert!(!text.is_empty() && text.chars().all(|c| c == '\n' || !c.is_control()), "{text}");
    }
    assert_fits_100_columns(&run.perfweave("latency --histogram"));

    let shell = |script: &str| {
        let output = Command::new("sh")
            .args(["-c", script])
            .arg(run.program())
            .current_dir(run.folder())
            .env("TERM", "xterm")
            .env_remove("NO_COLOR")
            .output()
            .unwrap();
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
    };
    assert_contains(&shell(r#"script -qec "$0 latency" /dev/null"#), "\x1b[1mTHREAD");
    let plain = shell(r#"NO_COLOR=1 script -qec "$0 latency" /dev/null"#);
    assert!(plain.contains("THREAD") && !plain.contains('\x1b'), "{plain}");
    for command in ["latency", "latency --csv", "explain --json"] {
        let (_, unread) = std::io::pipe().unwrap();
        let mut perfweave = Command::new(run.program());
        perfweave.args(command.split(' ')).current_dir(run.folder()).stdout(unread);
        let output = perfweave.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    }
}

#[test]
fn waits_that_are_cut_short_are_left_out_of_the_comparison_with_the_kernel() {
    let run = Run::new();
    let recording = xtask::shell::workspace().join("tests/released/0.1.0/recording.data");
    std::fs::copy(recording, run.path("perf.data")).unwrap();
    // The window ends in a throttled wait that began at 4.444.
    let words = run.perfweave("latency --time ,4.5 --wide");
    assert_contains(&words, "Waited 529 ms in all, 56.0 ms of it in waits that were cut short.");
    assert_contains(&words, "The other waits took 473 ms; the kernel counted 482 ms (-1.7%).");
}

#[test]
fn symbols_come_from_debug_files_and_perf_maps() {
    let run = Run::new();
    let strip = "objcopy --only-keep-debug $0 lean.debug && objcopy --strip-all --add-gnu-debuglink=lean.debug $0 lean";
    assert!(
        Command::new("sh")
            .args(["-c", strip])
            .arg(programs().join("work_b"))
            .current_dir(run.folder())
            .status()
            .unwrap()
            .success()
    );
    let run = run.then(
        Place::Anywhere,
        "
        start
        background work_a name:victim cpu:0 touch:ready busy:never
        await ready
        ./lean cpu:0 spin:100 jit:map spin:100
        stop
        mv /tmp/perf-$(head -n 1 truth | cut -d ' ' -f 1).map perf.map",
    );
    let _map = run.restore_perf_map(run.spins()[0].tid);
    let words = run.perfweave("explain --comm victim --worst 500");
    ["in spin_b", "in spin_mapped"].iter().for_each(|wanted| assert_contains(&words, wanted));
}

#[test]
fn a_block_after_which_nothing_happens_lasts_until_the_recording_ends() {
    let run = run("
        background work_a name:sleeper await:go sleep:20 touch:done pause
        sleeper=$!
        start --only-target -p $sleeper
        touch go; await done; await_sleep $sleeper; catch_up
        stop");
    let samples = run.samples("6.1");
    let end_ns: u64 = samples.last().unwrap().field("end_ns").parse().unwrap();
    let asleep = samples.iter().rfind(|sample| sample.field("prev_comm") == "sleeper").unwrap();
    let delays =
        run.json(&format!("explain --blocked --worst 1000 -t {}", asleep.tid))["delays"].take();
    let block = elements(&delays).iter().find(|delay| delay["start_ns"] == asleep.time_ns);
    assert_eq!(block.unwrap()["duration_ns"], end_ns - asleep.time_ns, "{delays}");
    let blocked_ns = run.json("latency --comm sleeper")["threads"][0]["blocked_ns"].as_u64();
    assert!(blocked_ns >= Some(end_ns - asleep.time_ns));
}

#[test]
fn switch_events_show_preemptions_with_or_without_cpus_and_other_tasks() {
    let run = Run::with_perf("6.12", Place::Anywhere).then(
        Place::Anywhere,
        r#"
        for options in -a --sample-cpu --no-inherit -esched:sched_switch; do
            peer record -q --switch-events -k mono -e cpu-clock $options -o ./$options.data -- sh -c "
                $BIN/work_b name:hog cpu:0 touch:up$options busy:over$options &
                exec $BIN/work_a await:up$options cpu:0 name:victim schedstat:before$options spin:150 schedstat:after$options touch:over$options"
        done
        rm -rf peer"#,
    );
    for (options, shows_culprit) in [
        ("-a", true),
        ("--sample-cpu", true),
        ("--no-inherit", false),
        ("-esched:sched_switch", false),
    ] {
        let [before, after] =
            ["before", "after"].map(|when| run.schedstat(&format!("{when}{options}")));
        let window = format!("{},{}", seconds(before.time_ns), seconds(after.time_ns));
        let selection = format!("-i ./{options}.data -t {} --time {window}", after.tid);
        let row = run.json(&format!("latency {selection}"))["threads"][0].take();
        let counted_ns = (after.wait_ns - before.wait_ns) as f64;
        assert_near(options, number(&row["wait_ns"]), counted_ns, 0.05, number(&row["unknown_ns"]));
        assert!(number(&row["wait_ns"]) > counted_ns / 2.0, "{row}");
        assert_fits_100_columns(&run.perfweave(&format!("latency -i ./{options}.data")));
        let words = run.perfweave(&format!("explain --worst 50 {selection}"));
        assert_eq!(words.contains("on CPU 0 behind hog/"), shows_culprit, "{words}");
        for output in ["report.html", "trace.pftrace"] {
            run.perfweave(&format!("export -i ./{options}.data -o {output}"));
        }
    }
    let refusal = run.try_perfweave("latency -i ./--no-inherit.data --by cpu").stderr;
    assert_contains(&String::from_utf8_lossy(&refusal), "does not show CPUs");
}

#[test]
fn a_loss_on_one_cpu_leaves_the_waits_on_another_known() {
    let run = run("
        start -m 64 --no-samples
        background work_b name:hog cpu:1 await:full busy:over
        background work_a name:victim cpu:1 touch:ready await:full schedstat:before spin:100 schedstat:after touch:over pause
        await ready; freeze
        work_b cpu:0 pingpong:10000; touch full; await over
        thaw; stop");
    let ([before, after], samples) =
        (["before", "after"].map(|name| run.schedstat(name)), run.samples("6.1"));
    assert!(run.summary("lost") > 0);
    let window = format!("{},{}", seconds(before.time_ns), seconds(after.time_ns));
    let row = run.json(&format!("latency -t {} --time {window}", after.tid))["threads"][0].take();
    let counted_ns = (after.wait_ns - before.wait_ns) as f64;
    assert_near(
        "the wait",
        number(&row["wait_ns"]),
        counted_ns,
        0.05,
        hidden_ns(&samples, after.tid),
    );
}
