//! `--request` on all that a server can be, and `watch --slow-request`.

use std::process::Command;

use serde_json::{Value, json};
use xtask::shell::{Run as _, workspace};

use crate::support::parts::{assert_parts_add_up, labelled, labels_in_order};
use crate::support::{Place, Run, assert_contains, metric, number, programs, run};

#[test]
fn an_exception_passes_a_probed_function_that_is_named_as_people_write_it() {
    let run = Run::new();
    let compile = |compiler, output, arguments: &str| {
        let mut compiler = Command::new(compiler);
        compiler
            .args(["-O2", "-Wall", "-Werror", "-o"])
            .arg(run.path(output))
            .args(arguments.split(' '));
        compiler.current_dir(workspace().join("tests/workloads")).run().unwrap()
    };
    compile("cc", "each.so", "-shared -fPIC each.c");
    let arguments =
        format!("-static-libstdc++ -static-libgcc throwing.cc {}", run.path("each.so").display());
    compile(xtask::tools::cpp_compiler().unwrap(), "shop", &arguments);
    let run = run.then(
        Place::Anywhere,
        "./shop >untraced
        record -n -o all.data --request shop:Cart::add -- ./shop >all
        record -n --request './shop:shop::Cart::add(int)' --request-label arg1:i32 -- ./shop >one
        record -n -o sort.data --request shop:sort -- ./shop >sort
        record -n -o each.data --request each.so:each --request-label arg0:i32 -- ./shop >each",
    );
    assert_eq!(run.text("untraced").matches("caught").count(), 4);
    assert_eq!(
        ["all", "one", "sort", "each"].map(|name| run.text(name)),
        [&run.text("untraced")[..]; 4]
    );
    assert_eq!(labels_in_order(&run.json("requests -i each.data")), ["1"]);
    let (all, one) = (run.json("requests -i all.data"), run.json("requests"));
    assert_eq!((&all["count"], &all["unfinished"]), (&json!(4), &json!({"abandoned": 2})));
    assert!(all["worst"][0]["label"].is_null(), "no label was asked for");
    assert_eq!(labels_in_order(&one), ["20", "1", "1"]);
    assert!(number(&labelled(&one, "20")["duration_ns"]) >= 20e6, "the tail call is part of it");
}

#[test]
fn a_library_a_tail_call_two_functions_and_a_replaced_binary_in_a_container_are_probed() {
    let run = run(r#"
        record -n -o library.data --request $BIN/lib_a.so:spin_lib_a -- work_a library:$BIN/lib_a.so spin:5
        record -n -o tail.data --request requests:handle_by_jump -- requests tail:20
        record -n -o two.data --request requests:handle_by_jump..handle -- requests number:1 tail:20 number:1 number:1
        mkdir box
        background unshare -m sh -c 'mount -t tmpfs none box; cp $BIN/requests box/server
            exec box/server touch:ready await:go number:-3 touch:served await:never'
        await ready; rm /proc/$!/root$HOME/box/server
        start -n -p $! --request $HOME/box/server:handle --request-label arg1:i32
        touch go; await served; stop"#);
    for (file, least_ns) in [("library", 5e6), ("tail", 20e6), ("two", 20e6)] {
        let report = run.json(&format!("requests -i {file}.data"));
        assert!(report["count"] == 1 && number(&report["max_ns"]) >= least_ns, "{file}: {report}");
    }
    assert_eq!(labels_in_order(&run.json("requests")), ["-3"]);
}

/// arm64 has no return address at a known place on the stack.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_call_that_was_left_takes_in_neither_deeper_calls_nor_idle_time() {
    let run = run("record -n --request requests:handle -- requests leave:5 jump:100 >/dev/null
        record -n -o tail.data --request requests:even -- requests even:6");
    let report = run.json("requests");
    assert_eq!((&report["count"], &report["unfinished"]), (&json!(5), &json!({"abandoned": 2})));
    let report = run.json("requests -i tail.data");
    assert_eq!((&report["count"], &report["unfinished"]), (&json!(1), &json!({})));
}

#[test]
fn what_cannot_be_probed_is_refused_with_what_can() {
    let run = Run::new();
    let server = programs().join("requests");
    Command::new("objcopy")
        .arg("--strip-all")
        .arg(&server)
        .arg(run.path("stripped"))
        .run()
        .unwrap();
    std::fs::write(run.path("script"), "#!/bin/sh\n").unwrap();
    let (server, go) = (server.display(), xtask::viewers::pprof().unwrap());
    let cases = [
        (format!("{server}:handel"), "no function handel; the nearest are handle"),
        (format!("{server}:usleep"), "comes from a library"),
        (format!("{server}:usdt:shop:begin..handle"), "the nearest are usdt:shop:"),
        (format!("{server}:handle --request-label arg9"), "give arg0 to arg"),
        (format!("{server}:usdt:shop:start..handle --request-label arg2"), "start has 2 arguments"),
        (format!("{}:main.main", go.display()), "it is a Go program"),
        ("stripped:handle".into(), "use what it has: usdt:shop:done, usdt:shop:start"),
        ("script:main".into(), "no ELF program"),
        ("absent:main".into(), "there is no file absent"),
        (format!("{server}:_start"), "it has no return instruction"),
        ("redis --request postgres".into(), "give --request once"),
        ("nginx".into(), "give PATH:FUNCTION"),
    ];
    for (options, remedy) in cases {
        let output = run.try_perfweave(&format!("record --request {options} -- touch launched"));
        assert_contains(&String::from_utf8_lossy(&output.stderr), remedy);
        assert_eq!(output.status.code(), Some(2));
    }
    assert!(!run.path("launched").exists() && !run.path("perf.data").exists());
    let released = workspace().join("tests/released/0.1.0/recording.data");
    let output = run.try_perfweave(&format!("requests -i {}", released.display()));
    assert_contains(
        &String::from_utf8_lossy(&output.stderr),
        "has no requests; record them with `perfweave record --full --request-label auto`",
    );
}

#[test]
fn no_request_is_joined_across_a_loss_and_every_file_of_a_series_has_the_one_that_spans_it() {
    let run = run("
        background requests await:go number:1 many:2000 touch:flooded await:thawed number:2 hang touch:served await:never
        start -n -m 16K -p $! --request requests:handle --request-label arg1:i32 --switch-output
        freeze; touch go; await flooded; kill -CONT $recorder; settle; touch thawed; await hanging
        kill -USR2 $recorder; await_line log ^Wrote; touch release; await served; stop");
    let [first, second] = &run.timestamped(".")[..] else { panic!("{}", run.text("log")) };
    let (first, second) = (
        run.json(&format!("requests -i {first} --worst 9999")),
        run.json(&format!("requests -i {second}")),
    );
    // The ring holds so many hits, and the last of them is a start.
    let held = ((16 << 10) - 1) / 64;
    assert_eq!(run.summary("request records"), (2 * 2001 - held) as u64);
    assert_eq!(first["count"], held / 2 + 1);
    assert_eq!(first["unfinished"]["lost"].as_u64().unwrap_or(0), held as u64 % 2);
    let (begun, ended) = (
        first["worst"]
            .as_array()
            .unwrap()
            .iter()
            .find(|request| request["cut_short"] == true)
            .unwrap(),
        &second["worst"][0],
    );
    assert_eq!((&second["count"], &begun["start_ns"]), (&json!(1), &ended["start_ns"]));
    assert_parts_add_up(ended);
}

#[test]
fn a_label_stays_text_in_every_output() {
    let run = run(r#"record --request requests:handle --request-label arg0:str -- \
        requests "$(printf 'text:\033[2J\377</script>\n\t x')" text:$(printf %0300d 7)"#);
    assert_eq!(
        labels_in_order(&run.json("requests")),
        ["\x1b[2J\\xff</script>\n\t x", &"0".repeat(255)]
    );
    let shown = r"\x1b[2J\xff</script> x";
    assert_contains(&run.perfweave("requests"), &format!(": {shown}\n"));
    run.perfweave("export -o trace.pftrace");
    assert_contains(&run.text("trace.pftrace"), shown);
    run.perfweave("export -o report.html");
    assert_contains(&run.text("report.html"), r"\\x1b[2J\\xff\u003c/script> x");
}

#[test]
fn watch_saves_a_slow_request_once_whether_or_not_it_has_ended() {
    // No other process has this copy.
    let run = run("
        cp $BIN/requests server
        background ./server await:go many:5 lock:600 await:next hang touch:served await:never
        watch --threshold 1h --request ./server:handle --request-label arg0:str --slow-request 500ms --cooldown 0 \
            --before 0 --after 0 -p $!
        ./server text:unwatched; touch go; await_line log ^Saved; touch next; await_line log ^Saved 2
        touch release; await served; await_metric request_seconds_count 7; fetch $metrics >metrics; stop");
    let incidents = run.timestamped("incidents");
    let reports: Vec<Value> = incidents
        .iter()
        .map(|file| serde_json::from_str(&run.text(&format!("{file}.json"))).unwrap())
        .collect();
    let [locked, hanging] = &reports[..] else { panic!("{}", run.text("log")) };
    assert_eq!(
        [&locked["incident"]["trigger"], &locked["delays"][0]["label"]],
        ["request", "lock"]
    );
    assert_eq!(
        [&hanging["delays"][0]["label"], &hanging["delays"][0]["ending"]],
        ["hang", "ongoing"]
    );
    assert_eq!(locked["delays"][0]["parts"][0]["resource"]["kind"], "futex");
    assert_eq!(
        run.json(&format!("requests --no-inline -i {}", incidents[1]))["worst"][0],
        hanging["delays"][0]
    );
    let metrics = run.text("metrics");
    let series =
        ["request_seconds_count", "slow_requests_total", r#"incidents_total{trigger="request"}"#];
    assert_eq!(series.map(|series| metric(&metrics, series)), [7.0, 2.0, 2.0]);
    assert!(metric(&metrics, "request_seconds_sum") >= 1.1);
}

/// Compilers for arm64 pass a variable in a register.
#[cfg(target_arch = "x86_64")]
#[test]
fn a_label_in_a_static_variable_is_not_read_from_another_files_of_the_same_name() {
    let run = Run::new();
    let (objects, workloads) =
        (["first.o", "second.o"].map(|name| run.path(name)), workspace().join("tests/workloads"));
    for (object, definition) in objects.iter().zip(["-DFIRST", "-DSECOND"]) {
        let mut compiler = Command::new("cc");
        compiler.args(["-O2", "-Wall", "-Werror", "-c", "twins.c", definition, "-o"]).arg(object);
        compiler.current_dir(&workloads).run().unwrap();
    }
    Command::new("cc").args(&objects).arg("-o").arg(run.path("twins")).run().unwrap();
    let run = run.then(
        Place::Anywhere,
        "record -n --request ./twins:usdt:shop:start..usdt:shop:done --request-label arg1 -- ./twins
        exits_with 2 record -o none.data --request ./twins:usdt:shop:done..usdt:shop:start --request-label arg1 -- ./twins",
    );
    assert_contains(&run.text("log"), "is the name of several variables");
    assert_eq!(labels_in_order(&run.json("requests")), ["111", "222"]);
}
