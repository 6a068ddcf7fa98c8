//! Where `-o` may lead, and what may happen to it meanwhile.

use crate::support::{assert_contains, run};

#[test]
fn every_command_writes_through_a_link_a_fifo_and_a_device() {
    let run = run(r#"
        mkdir real; echo precious >real/kept; mkfifo fifo
        ln -s real/kept link; ln -s real/new dangling; ln -s /proc/self/fd/1 stdout; ln -s /dev/null null
        record -o link -- work_a spin:30
        record --switch-output -o dangling -- true
        for command in 'repair' 'export --format folded'; do
            name=${command%% *}
            ln -s real/$name $name.link
            for output in $name.link null; do perfweave $command -i link -o $output; done
            background cat fifo >$name.piped; perfweave $command -i link -o fifo; wait $!
            perfweave $command -i link -o stdout >$name.redirected
        done 2>>log
        echo earlier >appended; perfweave export -i link --format folded -o stdout >>appended
        echo earlier >logged; perfweave export -i link --format folded -o /proc/self/fd/2 2>>logged
        exits_with 2 perfweave repair -i absent -o /proc/self/fd/3 3<>logged 2>>log
        exits_with 2 perfweave repair -i real/kept -o link 2>>log
        for link in link dangling stdout null repair.link export.link; do [ -L $link ]; done
        [ -p fifo ]; rm fifo stdout null"#);
    assert_eq!(run.text("real/kept.old"), "precious\n");
    assert_contains(&run.text("log"), "never alters its input");
    assert_contains(&run.text("log"), "to real/new.20");
    let samples = |file: &str| run.json(&format!("check -i {file}"))["samples"].as_u64().unwrap();
    let copies = ["real/repair", "repair.piped", "repair.redirected"];
    assert_eq!(copies.map(samples), [samples("real/kept"); 3]);
    let folded = run.text("real/export");
    assert_contains(&folded, "spin_a");
    assert_eq!([&run.text("export.piped"), &run.text("export.redirected")], [&folded; 2]);
    assert_eq!(run.text("appended"), format!("earlier\n{folded}"));
    // Notes follow on stderr: of a stripped library, if a sample fell in one, and of what is not shown.
    let logged = run.text("logged");
    let notes = logged.strip_prefix(&run.text("appended")).unwrap();
    assert!(["No symbols for", "Not shown"].iter().any(|note| notes.starts_with(note)), "{notes}");
}

#[test]
fn an_output_that_is_removed_is_an_error_and_one_that_is_moved_is_named() {
    let run = run("
        start --no-samples --duration 1m; rm perf.data; finish 2
        start --no-samples --duration 1m --switch-output; rm perf.data; finish 2
        mkdir folder; launch record --no-samples --duration 1m -o folder/perf.data; await folder/perf.data; rm -r folder; finish 2
        launch record --no-samples --duration 1m -o - >redirected; eventually [ -s redirected ]; rm redirected; finish 2
        start --no-samples; mv perf.data moved.data; stop");
    let log = run.text("log");
    assert_eq!(log.matches(" was removed while it was being written").count(), 4, "{log}");
    assert_contains(&log, "/moved.data (");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_reader_that_stops_reading_does_not_keep_the_recorder() {
    let run = run("
        mkfifo pipe; exec 3<>pipe
        exits_with 2 timeout -s KILL 300 perfweave record -o - --no-samples -- work_a cpu:0 pingpong:5000 >pipe 2>log
        exits_with 2 timeout -s KILL 300 perfweave record -o - --no-samples -- true >pipe 2>&1");
    let log = run.text("log");
    let unwritten = log.split_once("the pipe's reader stopped reading, so ").unwrap().1;
    let unwritten: u64 = unwritten.split(' ').next().unwrap().replace(',', "").parse().unwrap();
    assert!(unwritten + run.summary("scheduler events") + run.summary("lost") > 10_000, "{log}");
}

#[test]
fn a_signal_that_means_nothing_here_ends_nothing_and_reaches_a_command_as_usual() {
    let run = run("
        start --no-samples
        for signal in USR1 USR2 IO 64; do kill -$signal $recorder; done
        catch_up; work_a name:after-signals sleep:1; stop ALRM
        watch; kill -USR1 $recorder; await_metric history_seconds 0.5; stop
        exits_with 138 record -o other.data -- sh -c 'kill -USR1 $$'");
    assert!(run.samples("6.1").iter().any(|sample| sample.comm == "after-signals"));
}

#[test]
fn an_interrupted_command_leaves_no_file() {
    // Each has begun its output by the time that it opens its input. Without /proc, an unnamed file
    // could never be given a name.
    let run = run(r#"
        mkdir out; mkfifo input
        for command in 'repair -o out/file' 'export -o out/file.html'; do
            for how in 'KILL true' 'TERM true' 'TERM mount -t tmpfs none /proc'; do
                background unshare -m sh -c "${how#* }; exec perfweave $command -i input"
                exec 3>input; ls -A out >>during; kill -${how%% *} $!; wait $! || true; exec 3>&-
            done
        done
        ls -A out >left; rm input"#);
    assert_eq!((run.text("during").lines().count(), &*run.text("left")), (2, ""));
}
