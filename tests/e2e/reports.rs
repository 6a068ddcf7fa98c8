//! `latency` and `explain` as programs: other recorders' files, formats and terminals.

use std::process::Command;

use crate::support::perf::VERSIONS;
use crate::support::{Place, Run, assert_contains, assert_near, run};

#[test]
fn every_perfs_own_recording_is_read_and_its_blind_spots_named() {
    for version in VERSIONS {
        let run = Run::with_perf(version, Place::Anywhere).then(
            Place::Anywhere,
            "
            peer sched record -q -- sh -c '
                $BIN/work_b name:hog cpu:0 burn:500 &
                $BIN/work_a cpu:0 fork name:victim burn:300 schedstat:stat; wait'
            rm -rf peer",
        );
        let [tid, _, wait_ns, _] = run.numbers("stat")[..] else { panic!() };
        let row = &run.json(&format!("latency -t {tid}"))["threads"][0];
        let slack_ns = 10e6 + run.hidden_ns(row);
        assert_near("wait_ns", row["wait_ns"].as_f64().unwrap(), wait_ns as f64, 0.02, slack_ns);
        assert!(row["kernel_wait_ns"].is_null() && row["comm"] == "victim", "{row}");
        assert_contains(&run.perfweave("latency"), "Not shown: throttling, affinity");
        assert_contains(&run.perfweave(&format!("explain -t {tid}")), "on CPU 0 behind hog/");
    }
}

#[test]
fn time_that_overlaps_a_loss_is_unknown() {
    let run = run("
        start -m 16 --no-samples
        background work_a name:steady cpu:0 touch:ready tick:600
        await ready; freeze
        work_b cpu:0 pingpong:5000; sleep 0.5
        thaw; stop");
    let row = &run.json("latency --comm steady")["threads"][0];
    assert!(
        row["unknown_ns"].as_u64() > Some(400_000_000)
            && row["max_ns"].as_u64() < Some(200_000_000),
        "{row}"
    );
    assert_contains(&run.perfweave("latency"), "of thread time is unknown");
}

#[test]
fn groups_add_up_and_names_stay_text_in_every_format() {
    let run = run(r#"
        record -a -- sh -c 'for name in =1+1 "a,\"b\"" "$(printf "\033[2J\n\377")" 日本語の名; do
            work_a "name:$name" cpu:0 burn:100 & done; wait'"#);
    let total = |by: &str, key: &str| -> u64 {
        run.json(&format!("latency --by {by}"))[key]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["wait_ns"].as_u64().unwrap())
            .sum()
    };
    let totals = [("process", "processes"), ("cgroup", "cgroups"), ("cpu", "cpus")]
        .map(|(by, key)| total(by, key));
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
        assert!(text.chars().all(|c| c == '\n' || !c.is_control()), "{text}");
    }
    assert!(run.perfweave("latency --histogram").lines().all(|line| line.chars().count() <= 80));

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
    assert!(!shell(r#"NO_COLOR=1 script -qec "$0 latency" /dev/null"#).contains('\x1b'));
    for command in ["latency", "latency --csv", "explain --json"] {
        assert_eq!(
            shell(&format!(r#"{{ sleep 0.1; "$0" {command}; echo $? >&2; }} | true"#)),
            "0\n"
        );
    }
}

#[test]
fn symbols_come_from_debug_files_and_perf_maps() {
    let run = Run::new();
    let strip = "objcopy --only-keep-debug $0 lean.debug && objcopy --strip-all --add-gnu-debuglink=lean.debug $0 lean";
    assert!(
        Command::new("sh")
            .args(["-c", strip])
            .arg(run.program().with_file_name("work_b"))
            .current_dir(run.folder())
            .status()
            .unwrap()
            .success()
    );
    let run = run.then(
        Place::Anywhere,
        "
        start
        background work_a name:victim cpu:0 touch:ready burn:5000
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
        background work_a name:sleeper await:go sleep:20 pause
        start --only-target -p $!
        touch go; sleep 0.5
        stop");
    let samples = run.samples("6.1");
    let end_ns: u64 = samples.last().unwrap().field("end_ns").parse().unwrap();
    let asleep = samples.iter().rfind(|sample| sample.field("prev_comm") == "sleeper").unwrap();
    let block = &run.json(&format!("explain --blocked -t {}", asleep.tid))["delays"][0];
    assert_eq!(block["duration_ns"], end_ns - asleep.time_ns, "{block}");
    let blocked_ns = run.json("latency --comm sleeper")["threads"][0]["blocked_ns"].as_u64();
    assert!(blocked_ns >= Some(end_ns - asleep.time_ns));
}
