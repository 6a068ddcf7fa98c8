//! What keeps a new user going: forgiving arguments, advice when nothing matches, and the next command.

use std::fs;

use xtask::shell::workspace;

use crate::support::{Place, Run, assert_contains, elements, run, terminal};

fn with_released_recording() -> Run {
    let run = Run::new();
    fs::copy(workspace().join("tests/released/0.2.0/recording.data"), run.path("a.data")).unwrap();
    run
}

#[test]
fn each_reading_command_takes_its_file_without_an_option() {
    let run = with_released_recording();
    let folded = "export -o - --format folded";
    for command in
        ["latency", "explain", "blame", "requests", "check", folded, "repair -o -", "archive -o -"]
    {
        let [bare, by_option] =
            ["", "-i "].map(|option| run.try_perfweave(&format!("{command} {option}a.data")));
        assert!(!bare.stdout.is_empty() && bare == by_option, "{command}");
        assert_eq!(
            run.try_perfweave(&format!("{command} a.data -i b.data")).status.code(),
            Some(2)
        );
    }
}

#[test]
fn a_filter_that_matches_nothing_says_why_and_offers_the_nearest() {
    let run = with_released_recording();
    let said = |command: &str| String::from_utf8(run.try_perfweave(command).stderr).unwrap();
    let commands = ["latency", "latency --json", "explain", "blame", "requests", "diff a.data"];
    for command in commands.into_iter().chain(["export -o a.html", "export -o a.svg"]) {
        assert_contains(
            &said(&format!("{command} a.data --comm vcitim")),
            "is named vcitim; did you mean victim",
        );
        assert!(
            !said(&format!("{command} a.data --comm victim")).contains("no thread"),
            "{command}"
        );
    }
    for (filter, reason) in [
        ("--comm zzz", "`perfweave latency --by comm --top 0` lists the names"),
        ("-G shpo/api", "is in shpo/api; did you mean shop/api-7d9/web"),
        ("-p 4000000", "no process of the recording has the id 4000000"),
        ("-t 4000000", "no thread of the recording has the id 4000000"),
        ("-C 9", "no thread ran on CPU 9; the recording has 0-3"),
        ("--time 0,0.5", "it is all in --time "),
        ("--comm victim -G shop", "no thread matches all of the filters at once"),
    ] {
        assert_contains(&said(&format!("latency a.data {filter}")), reason);
    }
}

#[test]
fn a_name_of_over_15_bytes_matches_and_live_filters_offer_the_nearest() {
    let run = run("
        make_cgroup shop; cp $BIN/work_a a-service-with-a-long-name
        background ./a-service-with-a-long-name touch:ready tick:1000000; await ready
        record -n --duration .1s
        perfweave top --count 1 -d 10ms --comm a-service-with-a-long-name >/dev/null 2>right
        perfweave top --count 1 -d 50ms --comm 'a-*-with-' >starred 2>>right
        perfweave top --count 1 -d 10ms --comm a-servise-with >/dev/null 2>wrong
        exits_with 2 perfweave top -G $(basename $cgroup)s 2>>wrong
        exits_with 2 perfweave record -G $(basename $cgroup)s 2>>wrong");
    let report = run.json("latency --comm a-service-with-a-long-name");
    assert_eq!(elements(&report["threads"])[0]["comm"], "a-service-with-");
    assert_eq!(run.json("latency --comm a-service-with-a-*")["threads"], report["threads"]);
    assert_contains(&run.text("starred"), "a-service-with-/");
    assert_eq!(run.text("right"), "");
    assert_contains(
        &run.text("wrong"),
        "no thread is named a-servise-with yet; did you mean a-service-with-",
    );
    let nearest = format!("did you mean /{}-shop", run.folder().file_name().unwrap().display());
    assert_eq!(run.text("wrong").matches(&nearest).count(), 2, "{}", run.text("wrong"));
}

#[test]
fn a_report_ends_with_how_to_record_what_it_lacks_and_takes_none_of_that_from_the_file() {
    let run = run(r#"
        unset SUDO_USER
        serve() { record "$@" -o 'a b.data' --request $BIN/requests:handle -- requests burn:20 lock:20 >/dev/null; }
        report() {
            for command in explain requests 'export -o a.svg --profile wall'; do
                perfweave $command 'a b.data' 2>&1 | tail -1
            done >$1
            perfweave export -o $1.html 'a b.data' 2>/dev/null
        }
        serve -n; report before
        : >log; serve --full; report after; sed -n 's/^Next: //p' log >next; sh -e next >requests
        record -n -o planted.data -- work_a touch:planted sleep:20; perfweave archive planted.data -o planted.tar.zst
        for command in 'latency --blocked' 'blame --blocked' 'explain --blocked' 'diff planted.data'; do
            SUDO_USER=someone perfweave $command planted.tar.zst
        done >reports 2>&1"#);
    let advice = "To record that too, add --full beside --request.";
    let is_short_advice =
        |line: &&str| line.starts_with("Not shown: ") && line.ends_with(". Record with --full.");
    let before = run.text("before");
    assert_eq!(before.lines().filter(is_short_advice).count(), 2, "{before}");
    assert_eq!(before.lines().last(), Some(advice));
    assert_contains(&run.text("before.html"), advice);
    for name in ["after", "after.html", "requests"] {
        assert!(
            !run.text(name).contains("To record") && !run.text(name).contains("Not shown"),
            "{name}"
        );
    }
    assert_contains(&run.text("requests"), "cart_lock");
    let reports = run.text("reports");
    assert_eq!(reports.lines().filter(is_short_advice).count(), 3, "{reports}");
    assert!(!reports.contains("touch:planted"), "{reports}");
}

#[test]
fn a_next_command_works_as_printed_for_any_name_and_keeps_the_filters() {
    let run = run(r#"
        unset SUDO_USER; name=$(printf 'a\377, $(b)\047 *'); file="-$(printf 'x\n y').data"
        background work_a "name:$name" cpu:0 touch:ready paced:0; tid=$!; await ready
        record -o "./$file" -t $tid --duration 50ms
        sed -n 's/^Next: //p' log >0.next
        suggest() { number=$1; shift; perfweave "$@" -- "$file" | sed -n 's/^Next: //p' >$number.next; }
        suggest 1 latency --by comm -t $tid; suggest 2 blame --by process -t $tid -C 0 --time 1,99999999
        suggest 3 latency --blocked -t $tid
        for next in *.next; do [ -s $next ]; bash -e $next >$next.out 2>$next.err; done"#);
    for number in 0..4 {
        assert_contains(&run.text(&format!("{number}.next.out")), r"a\xff, $(b)' */");
        assert!(!run.text(&format!("{number}.next.err")).contains("no thread"), "{number}");
    }
    assert!([" -C 0", " --time 1"].iter().all(|kept| run.text("2.next").contains(kept)));
}

#[test]
fn a_list_of_names_may_have_spaces_after_its_commas() {
    let run = with_released_recording();
    let names = run.json("latency a.data --by comm")["comms"].take();
    let [first, second] = [0, 1].map(|row| names[row]["comm"].as_str().unwrap());
    let run = run.then(
        Place::Anywhere,
        &format!("perfweave latency a.data --csv --by comm --comm '{first}, {second}' >rows"),
    );
    assert_eq!(run.text("rows").lines().count(), 3, "{}", run.text("rows"));
}

#[test]
fn long_work_shows_progress_on_a_terminal_and_leaves_none() {
    // The export lasts until its output is read.
    let run = terminal::run(
        "record -n -- work_a cpu:0 pingpong:20000; mkfifo out
        terminal send 'clear; perfweave export --format perfetto -o out; echo status $?' Enter
        exec 3<out; shows during '^Exporting .*% of '
        cat <&3 >/dev/null; shows after '^status 0'",
    );
    assert!(!run.text("after").contains("% of"), "{}", run.text("after"));
}
