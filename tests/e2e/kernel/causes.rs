//! Each cause of delay is injected, and must be named with nine tenths of the delay.

use serde_json::Value;

use crate::support::{Place, Run, assert_contains, assert_near, run};

/// The victim's final steps are `$finish`. It is born on its CPU, because the kernel does not count
/// the time that a virtual CPU takes to wake for a thread that moves there.
fn investigate(options: &str, script: &str) -> Run {
    let run = run(&format!(
        "
        finish='schedstat:id touch:done pause'
        start {options}; settle
        {script}
        await done; sleep 0.3; read victim rest <id
        echo $victim $(cat /proc/$victim/schedstat) >stat
        stop"
    ));
    let [tid, _, wait_ns, switch_ins] = run.numbers("stat")[..] else { panic!() };
    let row = &run.json(&format!("latency -t {tid}"))["threads"][0];
    println!("{}", run.perfweave(&format!("latency -t {tid}")));
    // The kernel stops its clock between asking for a switch and making it, and an emulator may
    // give the other CPUs their turns just then.
    let emulation_ns = if Place::Anywhere.kernel().is_some() { 25e6 } else { 0.0 };
    let (wait_ns, slack_ns) = (wait_ns as f64, 10_000.0 * switch_ins as f64 + emulation_ns);
    assert_near("wait_ns", number(&row["wait_ns"]), wait_ns, 0.02, slack_ns + run.hidden_ns(row));
    assert_near("kernel_wait_ns", number(&row["kernel_wait_ns"]), wait_ns, 0.01, 0.0);
    run
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

fn parts(of: &Value) -> &[Value] {
    of["parts"].as_array().map_or(&[], Vec::as_slice)
}

/// The time in the innermost parts that `is_cause`. Every level must add up.
fn time_in(whole: &Value, whole_ns: f64, is_cause: &impl Fn(&Value) -> bool) -> f64 {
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

/// Returns the victim's worst delay, as JSON and in words.
#[track_caller]
fn assert_cause(run: &Run, options: &str, is_cause: impl Fn(&Value) -> bool) -> (Value, String) {
    let command = format!("explain --comm victim {options}");
    let (report, words) = (run.json(&command), run.perfweave(&command));
    let delays = report["delays"].as_array().unwrap();
    let whole_ns: f64 = delays.iter().map(|delay| number(&delay["duration_ns"])).sum();
    let named_ns: f64 =
        delays.iter().map(|delay| time_in(delay, number(&delay["duration_ns"]), &is_cause)).sum();
    println!("{words}named: {:.1}%", 100.0 * named_ns / whole_ns);
    assert!(whole_ns > 0.0 && named_ns >= 0.9 * whole_ns);
    (delays[0].clone(), words)
}

#[test]
fn nothing_on_an_idle_machine() {
    investigate("", "background work_a name:victim tick:100 $finish");
}

#[test]
fn a_real_time_burst_beside_an_idle_cpu() {
    let run = investigate(
        "-g",
        "
        background work_b name:burst cpu:0 fifo:10 await:ready burn:300 touch:over
        background work_a cpu:0 fork name:victim touch:ready await:over $finish",
    );
    let (delay, words) = assert_cause(&run, "--worst 1", |part| {
        part["comm"] == "burst" && part["policy"] == "FIFO" && part["priority"] == 10
    });
    assert_eq!(delay["parts"][0]["stack"][0], "burn");
    assert_eq!(delay["idle_cpu"]["allowed"], false);
    assert_contains(&words, "pinned to CPU 0 while CPU");
    assert_contains(
        &run.perfweave("latency --comm victim"),
        "(FIFO 10); pinned to CPU 0 while CPU",
    );
    assert_contains(&run.text("log"), "Waited longest: ");
}

#[test]
fn fair_hogs() {
    let run = investigate(
        "--no-samples",
        "
        for hog in 1 2 3; do background work_b name:hog cpu:1 touch:$hog burn:1200; done
        background work_a cpu:1 fork name:victim await:1 await:2 await:3 burn:400 tick:20 $finish",
    );
    assert_cause(&run, "--worst 20", |part| part["comm"] == "hog" && part["cpu"] == 1);
}

#[test]
fn a_cpu_quota() {
    // The quota is the parent's, and a second thread helps to spend it.
    let run = investigate("--no-samples", "
        make_cgroup shop; mkdir $cgroup/inner
        if [ -e $cgroup/cpu.max ]; then echo 20000 100000 >$cgroup/cpu.max; else echo 20000 >$cgroup/cpu.cfs_quota_us; fi
        background work_b name:spender cpu:1 join:$cgroup/inner await:alone burn:600
        background work_a cpu:0 fork name:victim join:$cgroup/inner burn:600 touch:alone tick:60 $finish");
    let is_quota = |part: &Value| {
        part["cause"] == "throttled"
            && part["quota_ns"] == 20_000_000
            && part["cgroup"].as_str().unwrap().ends_with("-shop")
    };
    assert_cause(&run, "--worst 8", is_quota);
    assert_contains(&run.perfweave("latency --comm victim --wide"), "-shop has 20 ms per 100 ms");
    assert!(
        run.json("latency --by cgroup --comm victim")["cgroups"][0]["cgroup"]
            .as_str()
            .unwrap()
            .ends_with("-shop/inner")
    );
}

#[test]
fn a_lock_whose_holder_is_preempted() {
    let run = investigate("--off-cpu", "
        background work_b name:holder cpu:0 lock:mutex touch:held await:bursting unlock pause
        background work_b name:burst cpu:0 fifo:10 await:waiting touch:bursting burn:400
        background work_a cpu:1 fork name:victim fifo:20 sleep:600 await:held touch:waiting await:bursting lock:mutex $finish");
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
        background work_b name:bystander cpu:0 nice:19 await:waiting burn:700
        background work_b name:holder cpu:0 lock:mutex touch:held await:waiting sleep:500 unlock pause
        background work_a cpu:1 fork name:victim await:held touch:waiting lock:mutex $finish");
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
        background work_b name:sender cpu:0 await:ready netflood:1000
        background work_a cpu:0 fork name:victim fifo:10 touch:ready await:flooding touch:begun tick:100 $finish");
    // Until its first packet is through, the sender also holds the CPU in its own right.
    let samples = run.samples("latest");
    let mut packets = samples.iter().filter(|sample| sample.field("name") == "NET_RX");
    let from_ns = packets.nth(1).unwrap().time_ns;
    let options =
        format!("--worst 30 --time {}.{:09},", from_ns / 1_000_000_000, from_ns % 1_000_000_000);
    assert_cause(&run, &options, |part| part["cause"] == "softirq" && part["name"] == "NET_RX");
}
