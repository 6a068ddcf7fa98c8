//! `watch` at its limits.

use serde_json::Value;

use crate::support::perf::Sample;
use crate::support::{Run, assert_contains, metric, run};

fn reports(run: &Run) -> Vec<Value> {
    let read = |file: &String| serde_json::from_str(&run.text(&format!("{file}.json"))).unwrap();
    run.timestamped("incidents").iter().map(read).collect()
}

/// To the window's own end, however long before it the machine's last event was.
#[track_caller]
fn assert_starves_to_the_end(report: &Value) {
    let (delay, number) = (&report["delays"][0], |value: &Value| value.as_u64().unwrap());
    assert_eq!((&delay["comm"], &delay["cut_short"]), (&"victim".into(), &true.into()), "{report}");
    assert_eq!(delay["parts"][0]["comm"], "hog");
    let end_ns = number(&delay["start_ns"]) + number(&delay["duration_ns"]);
    assert_eq!(end_ns, report["incident"]["end_ns"]);
}

#[test]
fn a_starving_thread_fires_before_it_runs_and_the_next_is_only_counted() {
    let run = run("
        make_cgroup watched
        background work_a name:victim cpu:0 join:$cgroup touch:ready receive:go touch:again receive:go pause
        victim=$!
        background work_a name:unwatched cpu:0 fifo:5 touch:set receive:too pause
        await ready; await set; await_sleep $victim; await_sleep $!
        watch -G $cgroup --threshold 200ms --after 100ms
        work_b cpu:0 fifo:10 arrive name:hog send:too send:go burn:500
        await_line log ^Saved; await again; await_sleep $victim
        work_b cpu:0 fifo:10 arrive name:hog send:go burn:300
        await_metric long_waits_total 2
        fetch $metrics >metrics
        stop");
    let [report] = &reports(&run)[..] else { panic!("{}", run.text("log")) };
    assert_starves_to_the_end(report);
    assert_contains(&run.text("log"), " or more for CPU 0");
    assert_eq!(metric(&run.text("metrics"), "long_waits_total"), 2.0);
    assert_eq!(metric(&run.text("metrics"), r#"skipped_incidents_total{reason="cooldown"}"#), 1.0);
}

#[test]
fn the_oldest_incidents_make_room_and_nothing_else_does() {
    let run = run("
        mkdir incidents
        for name in perf.data.2001010100000000 perf.data.2001010100000000.json notes; do head -c 2000000 /dev/zero >incidents/$name; done
        touch incidents/.perfweave-incident-left
        watch --threshold 1h --max-disk 1M --after 0
        for turn in 1 2 3 4; do
            work_a cpu:0 pingpong:5000
            kill -USR2 $recorder
            await_line log ^Saved $turn
        done
        stop");
    let ours = &run.timestamped("incidents")[1..];
    let bytes = |name: &str| run.path(name).metadata().unwrap().len();
    assert!(
        ours.iter().map(|file| bytes(file) + bytes(&format!("{file}.json"))).sum::<u64>()
            <= 1 << 20
    );
    assert_contains(
        run.text("log").lines().rfind(|line| line.starts_with("Saved")).unwrap(),
        ours.last().unwrap(),
    );
    assert_contains(&run.text(&format!("{}.json", ours[0])), r#""shortened": true"#);
    assert_eq!(run.path("incidents").read_dir().unwrap().count(), 3 + 2 * ours.len());
    assert!(run.samples_in("6.1", &ours[0]).iter().any(Sample::is_scheduler_event));
}

#[test]
fn an_incident_is_shortened_again_if_its_descriptions_take_the_room() {
    let run = run("
        background work_a maps:4000 touch:ready await:go spin:50 pingpong:5000 spin:50 touch:done pause
        await ready
        watch --threshold 1h --max-disk 1M --before 1m --after 0
        touch go; await done
        kill -USR2 $recorder; await_line log '^Saved\\|not saved'
        stop");
    let [file] = &run.timestamped("incidents")[..] else { panic!("{}", run.text("log")) };
    assert!((400_000..1 << 20).contains(&run.path(file).metadata().unwrap().len()));
}

#[test]
fn a_full_disk_is_reported_and_watching_goes_on() {
    let run = run("
        mkdir incidents; mount -t tmpfs -o size=8M full incidents; cleanup='umount incidents'
        exits_with 1 cat /dev/zero >incidents/filler
        watch --threshold 1h --before 200ms --after 0
        kill -USR2 $recorder; await_line log 'disk is full'
        rm incidents/filler; ls -A incidents >left
        kill -USR2 $recorder; await_line log ^Saved
        fetch $metrics >metrics
        stop");
    assert_eq!(run.text("left"), "");
    assert_eq!(metric(&run.text("metrics"), r#"skipped_incidents_total{reason="disk"}"#), 1.0);
    assert_eq!(metric(&run.text("metrics"), r#"incidents_total{trigger="signal"}"#), 1.0);
}

#[test]
fn a_storm_sheds_detail_in_recorded_steps_within_the_limit() {
    let run = run("
        watch --threshold 1h --max-memory 40M --before 1m --after 0
        background work_a cpu:0 pingpong:1000000000
        await_metric shedding_step 2; await_metric shed_wakeups_total 200000
        kill -USR2 $recorder; await_line log ^Saved
        awk '/VmHWM/ { print $2 }' /proc/$recorder/status >peak
        stop");
    assert_contains(&run.text("log"), "shedding ");
    let (incident, file) = (&reports(&run)[0]["incident"], &run.timestamped("incidents")[0]);
    let gaps =
        run.samples_in("6.1", file).into_iter().filter(|sample| sample.field("lane") == "shed");
    let shed: u64 = gaps.map(|gap| gap.field("lost").parse::<u64>().unwrap()).sum();
    assert!(
        shed > 0 && incident["shed_wakeups"] == shed && incident["shortened"] == true,
        "{incident}"
    );
    assert!(run.numbers("peak")[0] < 40 << 10, "{} KiB", run.text("peak"));
}

#[test]
fn a_hog_that_never_switches_inside_the_window_is_still_named() {
    let run = run("
        watch --comm victim --threshold 100ms --before 0 --after 50ms
        background work_a name:victim cpu:0 fifo:5 touch:ready receive:go pause
        await ready; await_sleep $!
        work_b cpu:0 fifo:10 arrive name:hog burn:100 send:go burn:400
        await_line log ^Saved
        stop");
    assert_starves_to_the_end(&reports(&run)[0]);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_flood_of_mappings_is_dropped_and_counted_within_the_limit() {
    let run = run("
        watch --threshold 1h --max-memory 32M --after 0 -F 997
        background work_a cpu:0 scatter:300000 touch:scattered await:go spin:80 touch:spun pause
        await scattered; await_metric dropped_mappings_total 2048
        awk '/VmHWM/ { print $2 }' /proc/$recorder/status >peak
        touch go; await spun
        kill -USR2 $recorder; await_line log ^Saved
        stop");
    assert_contains(&run.text("log"), "too many mappings for --max-memory");
    assert!(run.numbers("peak")[0] < 32 << 10, "{} KiB", run.text("peak"));
    let incident = &run.timestamped("incidents")[0];
    run.assert_spins_resolved_in(incident, 1);
    assert_contains(&run.json(&format!("latency {incident}"))["incomplete"].to_string(), "forgot");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_memory_that_a_burst_took_is_given_back() {
    let run = run("
        watch --threshold 2s --before 0 --comm nothing; settle
        own_kib() { awk '/RssAnon/ { print $2 }' /proc/$recorder/status; }
        before=$(own_kib); has_grown() { [ $(own_kib) -gt $((before + 8000)) ]; }
        background work_a cpu:0 paced:0; eventually has_grown
        freeze; work_a cpu:1 pingpong:30000; kill $!; kill -CONT $recorder
        has_shrunk() { [ $(own_kib) -lt $((before + 3000)) ]; }
        eventually has_shrunk; stop");
    assert_contains(&run.text("log"), "Watched ");
}

#[test]
fn an_incident_that_cannot_be_saved_deletes_none() {
    let run = run("
        mkdir incidents; mount -t tmpfs -o size=8M full incidents; cleanup='umount incidents'
        watch --threshold 1h --max-disk 1M --after 0
        work_a cpu:0 pingpong:5000; kill -USR2 $recorder; await_line log ^Saved
        exits_with 1 cat /dev/zero >incidents/filler; ls -A incidents >before
        work_a cpu:0 pingpong:5000; kill -USR2 $recorder; await_line log 'disk is full'
        ls -A incidents >after; stop");
    assert_eq!((run.text("before").lines().count(), run.text("before")), (3, run.text("after")));
}
