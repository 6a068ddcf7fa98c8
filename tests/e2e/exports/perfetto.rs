use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use super::{HOSTILE_NAMES, busy_recording};
use crate::support::browser::{Browser, Site};
use crate::support::schedstat::hidden_ns;
use crate::support::{Place, Run, assert_near, number, run, seconds};

struct Ui(Browser);

impl Ui {
    /// Fails if the import had errors, or left a slice open.
    fn of(run: &Run) -> Self {
        Self::with_options(run, "")
    }

    fn with_options(run: &Run, options: &str) -> Self {
        std::fs::create_dir(run.path("site")).unwrap();
        for entry in xtask::viewers::perfetto_ui().unwrap().read_dir().unwrap().map(Result::unwrap)
        {
            symlink(entry.path(), run.path("site").join(entry.file_name())).unwrap();
        }
        run.perfweave(format!("export -o site/trace.pftrace {options}").trim());
        let site = Site::of(&run.path("site"));
        let mut ui = Self(Browser::open(&format!("{0}#!/?url={0}trace.pftrace", site.url)));
        ui.0.wait_for("globalThis.app?.trace?.engine");
        let errors = "select name, value from stats where severity != 'info' and value > 0";
        assert_eq!(ui.rows(errors), json!([]));
        assert_eq!(ui.number("select count(*) from slice where dur < 0"), 0.0);
        assert_eq!(
            ui.number(
                "select count(*) from sched join thread using (utid) where dur < 0 and tid != 0"
            ),
            0.0
        );
        ui
    }

    fn rows(&mut self, sql: &str) -> Value {
        self.0.evaluate(&format!(
            "app.trace.engine.query({}).then((result) => {{
                const rows = [];
                for (const row = result.iter({{}}); row.valid(); row.next()) {{
                    rows.push(result.columns().map((name) => row.get(name)).map((cell) => typeof cell === 'bigint' ? Number(cell) : cell));
                }}
                return rows;
            }})",
            json!(sql)
        ))
    }

    fn number(&mut self, sql: &str) -> f64 {
        number(&self.rows(sql)[0][0])
    }

    fn assert_agrees_with_latency(&mut self, run: &Run, comms: &str) {
        let report = run.json(&format!("latency --comm {comms}"));
        let samples = run.samples("6.12");
        let threads = report["threads"].as_array().unwrap();
        assert!(threads.len() >= comms.split(',').count());
        for thread in threads {
            let whole = &run.json(&format!("latency -t {}", thread["tid"]))["threads"][0];
            let of = format!("join thread using (utid) where tid = {}", thread["tid"]);
            let number = |key: &str| number(&whole[key]);
            let tid = thread["tid"].as_u64().unwrap();
            let hidden_ns = hidden_ns(&samples, tid);
            // A slice that follows a gap has no switch-in. `latency` counts one if the probes found it.
            let after_gap =
                "ts in (select ts + dur from slice where name = 'switches not recorded')";
            let unreported =
                self.number(&format!("select count(*) from sched {of} and {after_gap}"));
            let found =
                samples.iter().filter(|sample| sample.is("perfweave:unreported", "pid", tid));
            assert_eq!(
                self.number(&format!("select count(*) from sched {of}")) - unreported,
                number("switches") - found.count() as f64
            );
            let runnable_ns = self.number(&format!(
                "select sum(dur) from thread_state {of} and state in ('R', 'R+') and dur > 0"
            ));
            assert_near(
                "runnable time",
                runnable_ns,
                number("wait_ns"),
                0.0,
                number("switches") + hidden_ns,
            );
            assert_near(
                "run time",
                self.number(&format!("select sum(dur) from sched {of}")),
                number("run_ns"),
                0.0,
                number("switches"),
            );
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_ui_shows_what_latency_does_with_samples_wakers_and_interrupts() {
    let run = busy_recording();
    let mut ui = Ui::of(&run);
    ui.assert_agrees_with_latency(&run, "victim,hog");
    let samples = run.samples("6.12");
    let in_spin = samples
        .iter()
        .filter(|sample| sample.comm == "hog" && sample.frames[0].symbol == "spin_b")
        .count();
    assert!(in_spin > 0);
    let leaves = "perf_sample join stack_profile_callsite site on site.id = callsite_id join stack_profile_frame frame on frame.id = frame_id";
    assert_eq!(ui.number(&format!("select count(*) from {leaves} join thread using (utid) where frame.name = 'spin_b' and thread.name = 'hog'")), in_spin as f64);

    let chart = "slice join thread_track on thread_track.id = track_id join thread using (utid) where thread.name = 'hog'";
    let in_spin_ns = ui.number(&format!("select sum(dur) from {chart} and slice.name = 'spin_b'"));
    let spin = run.spins().into_iter().find(|spin| spin.comm == "hog").unwrap();
    assert_near("the spin's slices", in_spin_ns, spin.duration_ns() as f64, 0.25, 0.0);
    let exec_ns = samples
        .iter()
        .find(|sample| sample.field("filename").ends_with("/work_b"))
        .unwrap()
        .time_ns;
    assert_eq!(ui.number(&format!("select count(*) from {chart} and slice.name = 'run' and ts < {exec_ns} and ts + dur > {exec_ns}")), 0.0);

    assert!(ui.number("select count(*) from thread_state join thread on thread.utid = waker_utid where tid != 0") > 0.0);
    let interrupts = samples.iter().filter(|sample| sample.event == "perfweave:interrupt").count();
    assert!(interrupts > 0);
    assert_eq!(ui.number("select count(*) from slice join track on track.id = track_id where track.name glob 'CPU *irqs'"), interrupts as f64);
    let names = ui.rows(
        "select thread.name from thread join process using (upid) where thread.name = process.name",
    );
    for (_, shown) in HOSTILE_NAMES {
        assert!(
            names.as_array().unwrap().contains(&json!([shown])),
            "{shown} is not among {names}"
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_loss_is_marked_and_is_nobodys_run() {
    let run =
        run("start -m 4; freeze; work_a cpu:0 pingpong:3000 sleep:100; thaw; work_a tick:5; stop");
    let mut ui = Ui::of(&run);
    assert!(ui.number("select sum(dur) from slice where name = 'events lost'") > 100e6);
    let overlaps = "sched join thread using (utid), slice gap join track on track.id = track_id
        where tid != 0 and track.name = 'CPU ' || cpu || ' gaps' and sched.ts < gap.ts + gap.dur and sched.ts + sched.dur > gap.ts + 1";
    assert_eq!(ui.number(&format!("select count(*) from {overlaps} and sched.dur > 1000000")), 0.0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn perfs_own_recording_gets_a_timeline() {
    let run = Run::with_perf("6.12", Place::Anywhere).then(
        Place::Anywhere,
        "peer sched record -- sh -c 'work_a name:player pingpong:500; true' 2>log",
    );
    Ui::of(&run).assert_agrees_with_latency(&run, "player");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_run_that_began_before_the_window_is_on_its_cpus_track() {
    let run = run("record -a -- work_a cpu:0 fifo:10 arrive name:hog clock burn:300 >began");
    let began_ns = run.times_ns("began")[0];
    let window =
        format!("--time {},{}", seconds(began_ns + 100_000_000), seconds(began_ns + 200_000_000));
    let run_ns = &run.json(&format!("latency --comm hog {window}"))["threads"][0]["run_ns"];
    let shown_ns = Ui::with_options(&run, &window)
        .number("select sum(dur) from sched join thread using (utid) where name = 'hog'");
    assert!(shown_ns > 40e6);
    assert_near("run time", shown_ns, run_ns.as_f64().unwrap(), 0.0, 10.0);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn blocks_have_their_resources_and_an_arrow_from_the_waker() {
    // On one CPU the holder is sure to wait.
    let run = run("record -g --off-cpu -- work_a cpu:0 exec:$BIN/blocks mutex tcp pool");
    let mut ui = Ui::with_options(&run, "--blocked");
    let lock = "name like 'futex cache_lock %' and category = 'stall'";
    let resource = &run.json("latency --blocked --comm mutex")["resources"][0];
    assert_eq!(
        ui.number(&format!("select sum(dur) from slice where {lock}")),
        number(&resource["stalled_ns"])
    );
    let arrows = ui.rows(&format!(
        "select source.name, target.name from flow join slice source on source.id = slice_out
         join slice target on target.id = slice_in where source.ts in (select ts + dur from slice where {lock})"
    ));
    assert!(arrows[0][0].as_str().unwrap().starts_with("wakes mutex/"), "{arrows}");
    assert!(arrows[0][1].as_str().unwrap().starts_with("woken by holder/"), "{arrows}");
    assert_eq!(
        ui.number(
            "select count(*) from slice where name like 'futex has_job%' and category = 'idle'"
        ),
        4.0
    );
    let split = "select tid from sched join thread using (utid) where tid != 0
        group by tid having count(distinct utid) > 1";
    assert_eq!(ui.rows(split), json!([]));
    ui.assert_agrees_with_latency(&run, "holder");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn requests_on_sockets_are_slices_of_their_servers() {
    let run = Run::new().then(
        Place::with_sockets(),
        "background turns serve; server=$!; await port
        start -N -p $server,$$ --request-label auto; turns 100 >/dev/null; catch_up; stop",
    );
    let (mut ui, report) = (Ui::of(&run), run.json("requests"));
    let groups = ui.rows("select category, name, count(*) from slice where category in ('call', 'served') group by 1, 2 order by 1");
    assert_eq!(
        groups,
        json!([["call", "GET /items/{id}", 100], ["served", "GET /items/{id}", 100]])
    );
    for (category, ns) in [("served", &report["total_ns"]), ("wait", &report["causes"]["queued"])] {
        assert_eq!(
            ui.number(&format!("select sum(dur) from slice where category = '{category}'")),
            number(ns)
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn requests_are_slices_under_their_threads() {
    let run = run(
        "record -g --request requests:handle --request-label arg0:str -- requests burn:20 lock:30 jump:20 sleep:5",
    );
    let (mut ui, report) = (Ui::of(&run), run.json("requests"));
    let names = ui.rows("select name from slice where category = 'request' order by ts");
    assert_eq!(names, json!([["burn"], ["lock"], ["jump, and never returned"], ["sleep"]]));
    assert_eq!(
        ui.number("select sum(dur) from slice where category = 'request'"),
        number(&report["total_ns"])
    );
    ui.assert_agrees_with_latency(&run, "requests");
}
