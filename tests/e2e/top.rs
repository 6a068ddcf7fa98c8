//! `top`, in the pseudo-terminal of tmux and without any.

use serde_json::Value;

use crate::support::{Run, assert_contains, number, run, terminal};

/// `open_top` types the command to the terminal's shell.
const TOP: &str = r#"
    open_top() {
        rm -f pid; terminal send "clear; sh -c 'echo \$\$ >pid; exec perfweave top -d 200ms $1'; echo status \$?" Enter
        shows screen '^perfweave top'; children="$children $(cat pid)"
    }
    note_state() {
        rm -f done; terminal send 'stty -g >>modes; touch done' Enter; await done
        terminal display -p '#{alternate_on} #{cursor_flag}' >>screens
    }"#;

fn in_terminal(script: &str) -> Run {
    terminal::run(&format!("{TOP}\n{script}"))
}

#[test]
fn keys_group_sort_filter_pause_and_open_a_delay() {
    let run = in_terminal(
        r#"background work_a name:victim cpu:0 nice:19 busy:never
        background work_b name:hog cpu:0 busy:never
        background work_a "name:$(printf '\033[2Jhog')" tick:1000000
        open_top
        terminal send / V i c t Enter; shows threads '^victim/.*% hog/'
        terminal send p; shows paused PAUSED
        terminal send Enter; shows delay 'behind hog/'
        terminal send Enter g s; shows names '^victim .*% hog'
        terminal send Escape; shows all 'g group'; terminal send / 2 J; shows hostile 'Filter: 2J'
        terminal resize-window -x 20 -y 3; terminal resize-window -x 120 -y 30; shows wide '─\{120\}\|\(─\)\{120\}'
        terminal send Enter q; shows end 'status 0'"#,
    );
    let lines = |name| run.text(name).lines().map(str::to_owned).collect::<Vec<_>>();
    let threads = lines("threads");
    assert!(
        threads[0].ends_with("by thread, sorted by waited") && threads[1].ends_with("BECAUSE OF"),
        "{threads:?}"
    );
    assert_contains(&run.text("threads"), "(nice 0 against 19)");
    assert_contains(&lines("delay")[2], " (nice 19) ");
    assert_eq!(
        lines("names")[0],
        lines("paused")[0].replace("thread, sorted by waited", "comm, sorted by max")
    );
    assert_contains(&run.text("hostile"), r"\x1b[2Jhog");
    assert!(lines("all")[23].ends_with("worst delay"), "the keys fit 80 columns");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn every_way_out_restores_the_terminal() {
    let run = in_terminal(
        r#"note_state
        for key in q C-c; do open_top; terminal send $key; shows end 'status 0'; note_state; done
        for signal in TERM HUP QUIT; do open_top; kill -$signal $(cat pid); shows end 'status 0'; note_state; done
        open_top; terminal send C-z; shows stopped 'status 1'; note_state
        terminal send fg Enter; shows resumed 'BECAUSE OF'; terminal send q; shows end 'ready:$'; note_state
        open_top '--count 2'; shows counted 'status 0'; note_state
        open_top; terminal kill-server
        has_ended() { [ -z "$(grep -s ') [RSD] ' /proc/$(cat pid)/stat)" ]; }; eventually has_ended"#,
    );
    let modes = run.text("modes");
    assert_eq!(modes, format!("{}\n", modes.lines().next().unwrap()).repeat(9));
    assert_eq!(run.text("screens"), "0 1\n".repeat(9), "the first screen, with its cursor");
    assert_contains(&run.text("counted"), "BECAUSE OF");
}

#[test]
fn without_a_terminal_a_thread_that_starves_shows_in_each_interval() {
    // On its CPU, it only ever runs or waits, and a wait spans several intervals.
    let run = run("
        background work_a name:starved cpu:0 nice:19 touch:ready busy:never; await ready
        background work_b name:hog cpu:0 touch:hog busy:never; await hog
        perfweave top --json --interval 20ms --count 12 --comm starved >lines 2>log
        perfweave top --interval 50ms --count 2 --by comm --comm starved --blocked >tables
        perfweave top --interval 10ms | head -n 1 >first
        background work_a name:leader thread name:busy touch:threads busy:never; await threads
        perfweave top --interval 50ms --count 1 --by process -p $! >process
        exits_with 2 perfweave top --interval 1ms 2>refusal");
    let text = run.text("lines");
    let reports: Vec<Value> =
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(reports.len(), 12);
    let rows = || reports.iter().map(|report| &report["threads"][0]).filter(|row| !row.is_null());
    assert!(rows().any(|row| row["wait_ns"] == 20_000_000 && row["switches"] == 0), "{text}");
    assert!(rows().all(|row| number(&row["wait_ns"]) + number(&row["run_ns"]) <= 20e6), "{text}");
    assert_eq!(run.text("tables").matches("\nstarved ").count(), 2, "{}", run.text("tables"));
    assert!(!run.text("tables").contains('\x1b'));
    assert_contains(&run.text("process"), "\nleader/");
    assert_contains(&run.text("first"), "10.0 ms, ");
    assert_contains(&run.text("refusal"), "from 10ms to 1h");
}

#[test]
fn a_wait_that_spans_intervals_is_throttled_in_each_of_them() {
    // The spender uses the quota up, and the sleeper is woken while it is gone.
    let run = run("
        make_cgroup shop; set_quota $cgroup 10000
        background work_a name:spender cpu:0 join:$cgroup touch:spending busy:never
        background work_a name:sleeper cpu:0 join:$cgroup touch:sleeping tick:1000000
        await spending; await sleeping
        perfweave top --json --interval 20ms --count 50 --comm spender,sleeper >lines");
    let text = run.text("lines");
    let reports = text.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rows =
        Vec::from_iter(reports.flat_map(|report| report["threads"].as_array().unwrap().clone()));
    for comm in ["spender", "sleeper"] {
        let own = || rows.iter().filter(|row| row["comm"] == comm);
        let throttled_ns = |row: &Value| row["causes"]["throttled"].as_f64().unwrap_or(0.0);
        assert!(own().all(|row| throttled_ns(row) <= number(&row["wait_ns"])), "{text}");
        // The cgroup is held back for nine tenths of the second.
        let total_ns: f64 = own().map(throttled_ns).sum();
        assert!((700e6..=950e6).contains(&total_ns), "{comm} has {total_ns} in {text}");
    }
}
