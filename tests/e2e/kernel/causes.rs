//! Each cause of delay is injected, and must be named. The victims and culprits are real-time
//! threads where they can be, so that the machine's other work has no part in the delay.

use serde_json::Value;

use crate::support::schedstat::hidden_ns;
use crate::support::{Place, Run, assert_contains, assert_near, elements, number, run, seconds};

/// The victim's final steps are `$finish`. It is born on its CPU, because the kernel does not count
/// the time that a virtual CPU takes to wake for a thread that moves there.
pub fn investigate_in(place: Place, options: &str, script: &str) -> Run {
    let run = Run::new().then(
        place,
        &format!(
            "
        finish='schedstat:stat touch:done pause'
        start {options}; settle; note_steal
        {script}
        await done; note_steal
        stop"
        ),
    );
    let row = run.assert_waits_as_counted(run.schedstat("stat"), &run.samples("6.1"));
    assert!(row["kernel_wait_ns"].is_u64());
    run
}

fn investigate(options: &str, script: &str) -> Run {
    investigate_in(Place::Anywhere, options, script)
}

fn parts(of: &Value) -> &[Value] {
    of["parts"].as_array().map_or(&[], Vec::as_slice)
}

/// The time in the innermost parts that `is_cause`. Every level must add up.
pub fn time_in(whole: &Value, whole_ns: f64, is_cause: &impl Fn(&Value) -> bool) -> f64 {
    assert_eq!(
        parts(whole).iter().map(|part| number(&part["ns"])).sum::<f64>(),
        whole_ns,
        "{whole}"
    );
    let own = |part: &Value| if is_cause(part) { number(&part["ns"]) } else { 0.0 };
    parts(whole)
        .iter()
        .map(|part| {
            if parts(part).is_empty() {
                own(part)
            } else {
                time_in(part, number(&part["ns"]), is_cause)
            }
        })
        .sum()
}

/// The cause has nine tenths of the victim's delays. Returns the worst, as JSON and in words.
#[track_caller]
pub fn assert_cause(
    run: &Run,
    options: &str,
    is_cause: impl Fn(&Value) -> bool,
) -> (Value, String) {
    let command = format!("explain --comm victim {options}");
    let (report, words) = (run.json(&command), run.perfweave(&command));
    let delays = elements(&report["delays"]);
    let whole_ns: f64 = delays.iter().map(|delay| number(&delay["duration_ns"])).sum();
    let named_ns: f64 =
        delays.iter().map(|delay| time_in(delay, number(&delay["duration_ns"]), &is_cause)).sum();
    println!("{words}named: {:.1}%", 100.0 * named_ns / whole_ns);
    assert!(whole_ns > 0.0 && named_ns >= 0.9 * whole_ns);
    (delays[0].clone(), words)
}

#[test]
fn the_short_waits_of_a_periodic_sleeper() {
    investigate("", "background work_a cpu:0 fork name:victim tick:100 $finish");
}

/// The burst wakes the victim, and then keeps CPU 0 from it.
pub fn investigate_a_burst(place: Place) -> (Run, Value, String) {
    let run = investigate_in(
        place,
        "-g",
        "
        background work_a cpu:0 fifo:5 fork name:victim touch:ready receive:go $finish
        await ready; await_sleep $(cat /proc/$!/task/$!/children)
        work_b cpu:0 fifo:10 arrive name:burst send:go burn:300",
    );
    let (delay, words) = assert_cause(&run, "--worst 1", |part| {
        part["comm"] == "burst" && part["policy"] == "FIFO" && part["priority"] == 10
    });
    (run, delay, words)
}

#[test]
fn a_real_time_burst() {
    let (run, delay, _) = investigate_a_burst(Place::Anywhere);
    // The burst goes by the clock, and so its time includes the interrupts that cut into it.
    let during_burst = |part: &Value| {
        part["comm"] == "burst" || part["cause"] == "irq" || part["cause"] == "softirq"
    };
    assert!(time_in(&delay, number(&delay["duration_ns"]), &during_burst) >= 300e6, "{delay}");
    assert_eq!(delay["parts"][0]["stack"][0], "burn");
    assert_contains(&run.perfweave("latency --comm victim"), "(FIFO 10)");
    assert_contains(&run.text("log").replace('\n', " "), "behind burst/");
}

#[test]
fn fair_hogs() {
    // The victim is runnable for all of their lives, and so waits for as long as each of them runs.
    let run = investigate("--no-samples", "
        background work_a cpu:1 fork name:victim touch:ready busy:over $finish
        await ready
        for hog in 1 2 3; do background work_b cpu:1 fork name:hog spin:150 schedstat:hog$hog touch:$hog pause; done
        await 1; await 2; await 3; touch over");
    let samples = run.samples("6.1");
    for name in ["hog1", "hog2", "hog3"] {
        let hog = run.schedstat(name);
        let report = run.json("explain --comm victim --worst 100000");
        let blamed_ns = elements(&report["delays"]).iter().map(|delay| {
            time_in(delay, number(&delay["duration_ns"]), &|part| {
                part["tid"] == hog.tid && part["comm"] == "hog" && part["cpu"] == 1
            })
        });
        let slack_ns = run.stolen_ns() + hidden_ns(&samples, run.schedstat("stat").tid);
        assert_near(name, blamed_ns.sum(), hog.run_ns as f64, 0.05, slack_ns);
    }
}

#[test]
fn a_cpu_quota() {
    // The quota is the parent's. Once the victim has read the count, a second thread spends it.
    let run = investigate("--no-samples", "
        make_cgroup shop; mkdir $cgroup/inner
        if [ -e $cgroup/cpu.max ]; then echo 20000 100000 >$cgroup/cpu.max; else echo 20000 >$cgroup/cpu.cfs_quota_us; fi
        background work_b name:spender cpu:1 await:alone join:$cgroup/inner busy:done
        background work_a cpu:0 fork name:victim join:$cgroup/inner spin:150 \
            schedstat:before copy:$cgroup/cpu.stat schedstat:after touch:alone tick:60 $finish");
    let statistics = run.text("cpu.stat");
    let counted_ns = statistics.lines().find_map(|line| match line.split_once(' ')? {
        ("throttled_time", ns) => ns.parse::<f64>().ok(),
        ("throttled_usec", us) => us.parse::<f64>().ok().map(|us| us * 1e3),
        _ => None,
    });
    let is_quota = |part: &Value| {
        part["cause"] == "throttled"
            && part["quota_ns"] == 20_000_000
            && part["cgroup"].as_str().unwrap().ends_with("-shop")
    };
    let [before, after] = ["before", "after"].map(|name| run.schedstat(name));
    let until = seconds(before.time_ns);
    let report = run.json(&format!("explain --comm victim --worst 100000 --time ,{until}"));
    let delays = elements(&report["delays"]).iter();
    let found_ns = delays.map(|delay| time_in(delay, number(&delay["duration_ns"]), &is_quota));
    // It may be throttled again as it reads the count, for no longer than the kernel says that it waited then.
    let slack_ns =
        (after.wait_ns - before.wait_ns) as f64 + hidden_ns(&run.samples("6.1"), after.tid);
    assert_near("throttled time", found_ns.sum(), counted_ns.unwrap(), 0.1, slack_ns);
    assert_contains(&run.perfweave("latency --comm victim --wide"), "-shop has 20 ms per 100 ms");
    let cgroups = run.json("latency --by cgroup --comm victim")["cgroups"].take();
    assert!(cgroups[0]["cgroup"].as_str().unwrap().ends_with("-shop/inner"), "{cgroups}");
}

#[test]
fn a_lock_whose_holder_is_preempted() {
    // The victim's own sleep is longer than the stall, and is none.
    let run = investigate("--off-cpu", "
        background work_b name:holder cpu:0 fifo:1 lock:mutex touch:held receive:go unlock pause
        await held; await_sleep $!
        background work_a cpu:0 fifo:20 fork name:victim sleep:600 touch:waiting await:bursting lock:mutex $finish
        await waiting
        work_b cpu:0 fifo:10 touch:bursting arrive name:burst send:go burn:400");
    let (delay, words) = assert_cause(&run, "--blocked --worst 1", |part| part["comm"] == "burst");
    let block = &delay["parts"][0];
    assert_eq!((&block["cause"], &block["comm"]), (&"waker".into(), &"holder".into()));
    assert_contains(&block["stack"].to_string(), "flock");
    assert_contains(&block["stack"].to_string(), "\"step\"");
    assert_contains(&block["waker_stack"].to_string(), "locks_");
    assert_contains(&words, "Priority inversion");
    for version in crate::support::perf::VERSIONS {
        let report = run.perf(version, "report --stdio --comms victim");
        assert_contains(report.split_once("offcpu-time").unwrap().1, "step");
    }
}

#[test]
fn a_lock_whose_holder_sleeps() {
    // The timer that ends the sleep interrupts the bystander, which is not to blame.
    let run = investigate("--off-cpu=100ms", "
        background work_b name:bystander cpu:0 fifo:1 await:waiting burn:500
        background work_b name:holder cpu:0 fifo:2 lock:mutex touch:held await:waiting sleep:400 unlock pause
        background work_a cpu:0 fifo:3 fork name:victim await:held touch:waiting lock:mutex $finish");
    let (delay, words) = assert_cause(&run, "--blocked --worst 1", |part| part["cause"] == "sleep");
    assert_contains(&words, "holder slept on a timer");
    assert_contains(&delay["parts"][0]["parts"][0]["stack"].to_string(), "nanosleep");
    let blocks = run
        .samples("6.1")
        .into_iter()
        .filter(|sample| sample.event == "offcpu-time" && sample.comm == "holder");
    assert!((1..=2).contains(&blocks.count()), "its short sleeps have no stacks");
}

#[test]
fn soft_interrupts() {
    let run = investigate("--irq --no-samples", "
        background work_b name:sender cpu:0 nice:-20 await:ready netflood:1000
        background work_a cpu:0 fork name:victim fifo:10 touch:ready await:flooding touch:begun tick:100 $finish");
    // Until its first packet is through, the sender also holds the CPU in its own right.
    let samples = run.samples("latest");
    let mut packets = samples.iter().filter(|sample| sample.field("name") == "NET_RX");
    let from_ns = packets.nth(1).unwrap().time_ns;
    let options = format!("--worst 30 --time {},", seconds(from_ns));
    assert_cause(&run, &options, |part| part["cause"] == "softirq" && part["name"] == "NET_RX");
}

#[test]
fn a_culprit_that_changes_its_policy_has_the_new_one_before_it_leaves_the_cpu() {
    let run = investigate(
        "--no-samples",
        "
        background work_a cpu:0 fifo:5 fork name:victim touch:ready receive:go $finish
        await ready; await_sleep $(cat /proc/$!/task/$!/children)
        work_b cpu:0 fifo:10 arrive name:burst send:go burn:100 fifo:30 burn:300",
    );
    let delay = run.json("explain --comm victim --worst 1")["delays"][0].take();
    for (priority, expected_ns) in [(10, 100e6), (30, 300e6)] {
        let is_meant = |part: &Value| part["comm"] == "burst" && part["priority"] == priority;
        let found_ns = time_in(&delay, number(&delay["duration_ns"]), &is_meant);
        // The change shows at the next tick, which comes every 10 ms at the slowest.
        assert_near("the burst", found_ns, expected_ns, 0.05, 10e6 + run.stolen_ns());
    }
}

#[test]
fn a_deadline_budget() {
    let run = investigate(
        "--no-samples",
        "background work_a fork deadline:10 name:victim burn:450 $finish",
    );
    let (_, words) = assert_cause(&run, "--worst 3", |part| {
        part["cause"] == "throttled"
            && part["limit"] == "deadline"
            && part["quota_ns"] == 10_000_000
    });
    assert_contains(&words, "throttled: its deadline budget is 10 ms per 100 ms");
}

#[test]
fn a_wakers_stack_is_that_of_the_wake_up_that_ended_the_block() {
    // The waker ends a longer block first, and two that overlap the victim's after it.
    let run = run("
        start --off-cpu --no-samples
        background work_b name:waker lock:mutex touch:held await:set send:early unlock send:late send:later pause
        await held
        for pipe in early late later; do background work_b touch:$pipe.ready receive:$pipe; await $pipe.ready; await_sleep $!; done
        background work_a cpu:0 fork name:victim touch:ready lock:mutex touch:done pause
        await ready; await_sleep $(cat /proc/$!/task/$!/children); work_b sleep:50 touch:set
        await done; stop");
    let report = run.json("explain --comm victim --blocked --worst 1");
    let stack = report["delays"][0]["parts"][0]["waker_stack"].to_string();
    assert!(stack.contains("locks_") && !stack.contains("pipe"), "{report}");
}
