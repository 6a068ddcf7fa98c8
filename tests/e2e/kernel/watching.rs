use serde_json::Value;

use crate::support::perf::VERSIONS;
use crate::support::{Place, assert_contains, run};

#[test]
fn one_spike_in_quiet_seconds_is_one_incident_that_outlives_its_culprit() {
    // An emulator cannot keep up with more.
    let rate_hz = if Place::Anywhere.kernel().is_some() { 97 } else { 997 };
    // The victim waits once, when the culprit wakes it.
    let run = run(&format!(
        "
        background work_a name:victim cpu:0 fifo:5 touch:ready receive:go pause
        await ready; await_sleep $!; cp $BIN/work_b spiker
        watch --comm victim --threshold 200ms --cooldown 0 --before 1s -F {rate_hz}
        await_metric history_seconds 1
        ls -A incidents .debug >written 2>/dev/null || true
        ./spiker cpu:0 fifo:10 arrive name:culprit send:go burn:300; rm spiker
        await_line log ^Saved
        stop
        perfweave explain --comm victim --no-inline --json -i incidents/perf.data.*[0-9] >explained"
    ));
    assert_eq!(run.text("written").trim(), "incidents:", "nothing is written while all is well");
    let [file] = &run.timestamped("incidents")[..] else { panic!("{}", run.text("log")) };
    assert_eq!(run.path("incidents").read_dir().unwrap().count(), 2);
    assert_contains(&run.text("log"), "for CPU 0, to which it is pinned, behind culprit/");

    let report: Value = serde_json::from_str(&run.text(&format!("{file}.json"))).unwrap();
    let explained: Value = serde_json::from_str(&run.text("explained")).unwrap();
    assert_eq!(report["delays"], explained["delays"]);
    let (delay, incident) = (&report["delays"][0], &report["incident"]);
    let (part, number) = (&delay["parts"][0], |value: &Value| value.as_u64().unwrap());
    assert_eq!((&part["comm"], &part["stack"][0]), (&"culprit".into(), &"burn".into()));
    assert!(number(&part["ns"]) * 10 >= number(&delay["duration_ns"]) * 9);
    let window = number(&incident["start_ns"])..=number(&incident["end_ns"]);
    assert_eq!(window.end() - window.start(), 1_500_000_000);

    for version in VERSIONS {
        let samples = run.samples_in(version, file);
        assert!(
            samples
                .iter()
                .all(|sample| window.contains(&sample.time_ns) && !sample.comm.starts_with(':'))
        );
        let burning = samples.iter().filter(|sample| {
            sample.comm == "culprit" && sample.has_frame("burn") && sample.has_frame("step")
        });
        // A kernel whose PMU interrupts are slow lowers the rate.
        assert!(burning.count() >= 3, "perf {version}");
    }
    assert_contains(&run.perf("6.12", &format!("sched timehist -i {file}")), "culprit[");
}
