//! `diff` on real recordings. What counts as a change is tested on made-up ones, in `report/tests`.

use crate::support::{Place, Run, assert_contains, elements, number};

#[test]
fn a_hog_that_has_gone_is_a_change_in_the_figures_and_blue_in_the_picture() {
    let run = Run::with_perf("6.12", Place::Anywhere).then(
        Place::Anywhere,
        "background work_a name:victim cpu:0 fifo:5 touch:ready $(yes receive:go | head -n 100)
        victim=$!; await ready
        bursts() {
            start -g -o perf.data
            for turn in 1 2 3 4 5 6 7 8; do await_sleep $victim; work_b name:hog cpu:0 fifo:10 arrive send:go burn:$2 sleep:$3; done
            stop; mv perf.data $1
        }
        bursts before.data 40 1; bursts after.data 0 20
        peer sched record -q -o perfs.data -- work_a sleep:20
        record --only-target -o target.data -- work_a spin:20
        record --no-sched -o samples.data -- work_a spin:20",
    );
    let report = run.json("diff before.data after.data --comm victim");
    let [row] = elements(&report["rows"]) else { panic!("{report}") };
    let (waited, latency) =
        (&row["changes"][0], run.json("latency --by comm --comm victim -i before.data"));
    assert_eq!(row["before"]["wait_ns"], latency["comms"][0]["wait_ns"]);
    let rate = number(&row["before"]["wait_ns"]) * 1e9 / number(&latency["duration_ns"]);
    assert!((number(&waited["before"]) - rate).abs() < 1.0 && waited["verdict"] != "same", "{row}");
    assert_contains(
        &run.perfweave("diff before.data after.data --comm victim"),
        "% hog (FIFO 10 against FIFO 5)",
    );
    assert_contains(
        &run.perfweave("diff before.data target.data"),
        "target.data was recorded with --only-target",
    );

    // The red, green and blue of the victim's wait.
    let colour = |files: &str| -> Vec<u32> {
        run.perfweave(&format!("diff {files} --comm victim -o diff.svg"));
        let picture = run.text("diff.svg");
        let after_title = picture.split_once("<title>[waiting: task hog]").unwrap().1;
        let fill = after_title.split_once("rgb(").unwrap().1.split_once(')').unwrap().0;
        fill.split(',').map(|number| number.parse().unwrap()).collect()
    };
    let [gone, new, same] =
        ["before.data after.data", "after.data before.data", "before.data before.data"].map(colour);
    assert!(
        gone[2] > gone[0] && new[0] > new[2] && same[0] == same[2],
        "{gone:?} {new:?} {same:?}"
    );

    for (arguments, cause) in [
        ("before.data perfs.data", "perfs.data is perf's and before.data is perfweave's"),
        ("perfs.data before.data -o x.svg", "perfs.data is perf's"),
        (
            "perfs.data perfs.data --by cgroup",
            "cannot compare perfs.data: this file does not show cgroups",
        ),
        ("before.data samples.data", "samples.data has no scheduler switches"),
        ("before.data after.data --time 0.1,0.2", "each recording's own clock"),
        ("before.data after.data --comm nobody", "no thread of either recording matches"),
        ("before.data after.data -o out.txt", "end 'out.txt' in .svg"),
        ("target.data before.data -o x.svg", "only before.data has call chains"),
        ("- -", "standard input is only one recording"),
    ] {
        let output = run.try_perfweave(&format!("diff {arguments}"));
        assert_eq!(output.status.code(), Some(2), "{arguments}");
        assert_contains(&String::from_utf8_lossy(&output.stderr), cause);
    }
}
