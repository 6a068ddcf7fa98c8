//! Tracing leaves the host and its programs as it found them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::parts::labels_in_order;
use crate::support::{Place, Run, assert_contains, programs, run};

#[test]
fn a_process_that_starts_later_keeps_its_return_address_its_fibers_and_its_life_under_seccomp() {
    let run = run("
        cp $BIN/requests server
        background ./server await:go seccomp text:address fibers text:served touch:served await:never
        start -n -p $! --request ./server:handle --request-label arg0:str
        ./server seccomp text:address fibers
        touch go; await served; stop");
    let report = run.json("requests --worst 9");
    assert!(["address", "served"].iter().all(|label| labels_in_order(&report).contains(label)));
}

#[test]
fn a_call_that_ends_where_no_probe_can_see_it_is_never_counted_as_finished() {
    let run = run(
        "record -n --request requests:handle_unseen -- requests unseen:20 unseen:20 sleep:50 >/dev/null",
    );
    let report = run.json("requests");
    assert_eq!((&report["count"], &report["unfinished"]), (&json!(0), &json!({"jumped": 2})));
    assert_contains(&run.text("log"), "handle_unseen can end by jumping to another function");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_file_system_is_free_once_its_programs_have_ended_and_they_are_probed_if_they_return() {
    let run = run(r#"
        mkdir disk shown; mount -t tmpfs none disk; cleanup="umount shown disk; $cleanup"
        cp $BIN/requests disk/server; cp $BIN/work_a disk/app
        watch --threshold 1h --before 1h --after 0 --request disk/server:handle --request-label arg0:str --comm server,app
        disk/server text:first; disk/app spin:100
        is_unheld() { [ -z "$(ls -l /proc/$recorder/fd | grep -e /server -e /app)" ]; }
        eventually is_unheld
        background disk/server await:go text:second; server=$!
        is_probed() { disk/server text:try; has_reached request_seconds_count 2; }
        eventually is_probed; touch go; wait $server
        eventually umount disk
        kill -USR2 $recorder; await_line log ^Saved; stop"#);
    let incident = format!("-i {}", run.timestamped("incidents")[0]);
    let report = run.json(&format!("requests {incident} --worst 9999"));
    assert!(["first", "second"].iter().all(|label| labels_in_order(&report).contains(label)));
    assert!(run.samples_of(&incident, "spin_a") > 0, "the ended program has lost its symbols");
}

#[test]
fn a_program_that_is_overwritten_in_place_gets_none_of_the_former_ones_probes() {
    let run = run("
        cp $BIN/requests server
        start -n -a --request ./server:handle; ./server number:1
        for program in work_a stacks blocks; do cp $BIN/$program server; cmp $BIN/$program server; ./server; done
        cp $BIN/work_a server; ./server spin:20 pingpong:10 threads:2; stop");
    assert_eq!(run.json("requests")["count"], 1);
}

/// Writes the workload as a build of 12 MiB, with its name at the start of its build id.
fn write_build(run: &Run, name: &str) {
    const NOTE: &[u8] = b"\x14\0\0\0\x03\0\0\0GNU\0";
    let mut program = fs::read(programs().join("work_a")).unwrap();
    let id_at = program.windows(NOTE.len()).position(|bytes| bytes == NOTE).unwrap() + NOTE.len();
    program[id_at..][..name.len()].copy_from_slice(name.as_bytes());
    program.resize(12 << 20, 0);
    fs::write(run.path(name), program).unwrap();
    fs::set_permissions(run.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_cache_stays_within_its_limit_over_restarts_and_keeps_what_is_needed() {
    // On the host, whatever else runs would take a part of the cache.
    let run = Run::with_perf("6.12", Place::Guest);
    for name in ["kept", "of_perf", "recorded", "app1", "app2", "app3", "app4", "app5"] {
        write_build(&run, name);
    }
    let run = run.then(Place::Guest, r#"
        watch_one() {
            watch --threshold 1h --after 0 --max-disk 40M --comm $1; ./$1 spin:100
            kill -USR2 $recorder; await_line log ^Saved; stop; is_copied $1
        }
        watch_one kept; rm incidents/*.json; mv incidents/perf.data.* incidents/kept.data
        watch_one of_perf; rm incidents/perf.data.*; peer record -q -o theirs.data -- ./of_perf spin:100
        watch_one recorded; rm incidents/perf.data.*; record -- ./recorded spin:100
        for app in app1 app2 app3 app4 app5; do watch_one $app; rm incidents/perf.data.*; done
        exits_with 1 is_copied app1
        for mark in .debug/*/*/temporary; do cat ${mark%/*}/*; done | wc -c >temporary_bytes
        rm kept of_perf recorded app?"#);
    assert!(run.numbers("temporary_bytes")[0] <= 64 << 20, "{}", run.text("temporary_bytes"));
    for file in ["incidents/kept.data", "perf.data"] {
        assert!(run.samples_of(&format!("-i {file}"), "spin_a") > 0, "{file}");
    }
    assert_contains(&run.perf("6.12", "report --stdio -i theirs.data"), "spin_a");
}
