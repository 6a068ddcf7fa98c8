//! `perfweave archive`, read where nothing else of the recording machine is at hand.

use std::process::Command;

use xtask::shell::Run as _;

use crate::support::{Place, Run, assert_contains, run};

fn tar(run: &Run, arguments: &str) -> String {
    let (zstd, mut tar) = (xtask::tools::packaged("zstd", "zstd").unwrap().0, Command::new("tar"));
    tar.arg("-I").arg(zstd).args(arguments.split(' ')).current_dir(run.folder()).read().unwrap()
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn an_archive_gives_another_user_the_same_reports() {
    let run = Run::with_binaries(r#"
        cp "$1" whole; objcopy --only-keep-debug whole app.debug
        objcopy -S --add-gnu-debuglink=app.debug whole app"#)
    .then(Place::Anywhere, r#"
        start --call-graph unwind --off-cpu=20ms -- sh -c 'echo $$ >pid; exec ./app plain jit block touch:ran await:seen'
        await ran; catch_up; touch seen; finish; rm /tmp/perf-$(cat pid).map
        record -o dwarf.data --no-sched --call-graph dwarf -- ./app plain
        reports() {
            $1 export -i $2 -o - --format folded; $1 export -i $3 -o - --format folded
            $1 explain -i $2 --blocked --comm app --worst 100 --json; $1 latency -i $2 --json; $1 check -i $2 --json || true
        }
        reports perfweave perf.data dwarf.data >here
        echo private >private; ln -s private perf.data.json
        perfweave archive -o all.tar.zst 2>packed; perfweave archive -i dwarf.data -o - >dwarf.tar.zst
        rm -r app app.debug .debug; chmod a+r *.zst
        perfweave export -o bare.folded 2>notes
        reports 'unprivileged none perfweave' all.tar.zst dwarf.tar.zst >there
        cat all.tar.zst | perfweave archive -i - -o again.tar.zst"#);
    assert_contains(&run.text("packed"), "next: perfweave explain -i all.tar.zst");
    assert!(!tar(&run, "-tf all.tar.zst").contains(".json"), "a link is not packed");
    assert_eq!(run.text("here"), run.text("there"));
    for name in ["inlined_caller_[i];leaf", "generated;leaf", "ksys_read"] {
        assert_contains(&run.text("there"), name);
    }
    assert_eq!(run.folded("-i again.tar.zst"), run.folded("-i all.tar.zst"));
    assert_contains(
        &run.perfweave("repair -i dwarf.data --unwind -o cut.data"),
        "/app; keep the input",
    );
    assert!(!run.text("bare.folded").contains("leaf"));
    assert_contains(
        &run.text("notes").replace('\n', " "),
        "not found here. Run `perfweave archive`",
    );
}

#[test]
fn an_incidents_archive_has_its_report_and_unpacks_for_perf() {
    let run = run("
        cp $BIN/work_a app
        watch --threshold 1h --before 30s --after 0; settle
        ./app spin:80; kill -USR2 $recorder; await_line log ^Saved; stop
        perfweave archive -i incidents/perf.data.*[0-9] -o incident.tar.zst
        rm -r app .debug");
    tar(&run, "-xf incident.tar.zst");
    assert_eq!(
        run.text("perf.data.json"),
        run.text(&format!("{}.json", run.timestamped("incidents")[0]))
    );
    assert_contains(&run.perf("6.1", "--buildid-dir debug script --comms app"), "spin_a");
    assert!(run.samples_of("--buildid-dir debug --comm app", "spin_a") > 0);
}
