//! Unwinding under load and damage, of saved files, and what reports show of a stack.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::json;
use xtask::shell::{Run as _, workspace};

use crate::support::perf::Sample;
use crate::support::{Place, Run, assert_contains, elements, programs, run};

/// The number of the workload's line that has this comment.
fn line_of(comment: &str) -> usize {
    let source = std::fs::read_to_string(workspace().join("tests/workloads/stacks.c")).unwrap();
    1 + source.lines().position(|line| line.ends_with(comment)).unwrap()
}

/// Whether each path that ends in `leaf` under this thread's name is whole.
fn wholeness(run: &Run, options: &str, comm: &str) -> BTreeSet<bool> {
    let paths = run.folded(options).into_iter().map(|(path, _)| path);
    let paths = paths.filter(|path| path[0] == comm && path.last().unwrap() == "leaf");
    paths.map(|path| path[1] == "_start").collect()
}

#[test]
fn damaged_tables_cost_their_own_chains_and_no_other() {
    let run = Run::new();
    let dump = |section: &str| format!("--dump-section {section}=section");
    for (name, section) in [("bad_rules", ".eh_frame"), ("bad_index", ".eh_frame_hdr")] {
        let objcopy = |arguments: String| {
            let mut objcopy = Command::new("objcopy");
            objcopy.args(arguments.split(' ')).arg(programs().join("stacks")).arg(name);
            objcopy.current_dir(run.folder()).run().unwrap()
        };
        objcopy(dump(section));
        let bytes = run.path("section").metadata().unwrap().len();
        std::fs::write(
            run.path("section"),
            Vec::from_iter((0..bytes).map(|at| (at * 37 + 1) as u8)),
        )
        .unwrap();
        objcopy(format!("--update-section {section}=section"));
    }
    // All three have one build id.
    let run = run.then(
        Place::Anywhere,
        "record --call-graph unwind -- sh -c './bad_rules plain; stacks plain; ./bad_index plain'",
    );
    let found = ["bad_rules", "stacks", "bad_index"].map(|comm| wholeness(&run, "", comm));
    assert_eq!(found, [[false].into(), [true].into(), [true].into()]);
    assert_contains(&run.text("log"), "met code with no usable unwind table");
}

#[test]
fn under_overload_stacks_fall_back_to_frame_pointers_and_none_is_lost() {
    // Each fault is a sample with a full copy, and the recorder meets them all in one pass.
    let run = run("
        background stacks touch:ready await:go faults:1200 touch:done await:never
        await ready
        start -p $! --no-sched -e page-faults -c 1 --call-graph unwind -m 64M; settle
        freeze; touch go; await done; thaw; stop");
    let fell_back = run.summary("fell back to frame pointers");
    assert!((1..1200).contains(&fell_back), "{fell_back}");
    assert_eq!(run.summary("lost"), 0);
    let faults = run.folded("-e page-faults");
    let count = |root: &str| -> u64 {
        let faults =
            faults.iter().filter(|(path, _)| path[1] == root && path.last().unwrap() == "fault");
        faults.map(|(_, count)| count).sum()
    };
    assert!(count("_start") > 0 && count("_start") + count("[truncated]") >= 1200, "{faults:?}");
}

#[test]
fn files_with_copies_of_stacks_are_unwound_as_perf_unwinds_them() {
    let run = Run::with_perf("6.12", Place::Anywhere).then(Place::Anywhere, "
        record -o ours.data -e cpu-clock --no-sched --call-graph dwarf,16384 -- stacks plain realigned
        peer record -o perfs.data -e cpu-clock -F 997 -d --sample-cpu --call-graph dwarf,16384 -- stacks plain realigned 2>>log");
    for name in ["ours.data", "perfs.data"] {
        assert_eq!(wholeness(&run, &format!("-i {name}"), "stacks"), [true].into(), "{name}");
        assert_contains(
            &run.perfweave(&format!("repair -i {name} -o kept.data")),
            "--unwind turns them",
        );
        assert_contains(
            &run.perfweave(&format!("repair -i {name} --unwind -o small.data")),
            "stacks are whole",
        );
        let [kept, small] = ["kept.data", "small.data"].map(|name| run.text(name));
        assert!(kept.contains("secretsecret") && !small.contains("secretsecret"));
        let [large, small] =
            [name, "small.data"].map(|name| run.path(name).metadata().unwrap().len());
        assert!(small < large / 3, "{small} of {large}");
        let chains = |file| {
            let names = |sample: Sample| {
                Vec::from_iter(sample.frames.into_iter().map(|frame| frame.symbol))
            };
            let samples = run.samples_in("6.1", file).into_iter();
            Vec::from_iter(
                samples
                    .filter(|sample| sample.frames.first().is_some_and(|at| at.symbol == "leaf"))
                    .map(names),
            )
        };
        let by_perf = chains("kept.data");
        assert!(!by_perf.is_empty());
        assert_eq!(chains("small.data"), by_perf, "{name}");
    }
    let refusal = run.try_perfweave("repair -i small.data --unwind -o again.data");
    assert_eq!(refusal.status.code(), Some(2));
    assert_contains(&String::from_utf8_lossy(&refusal.stderr), "leave out --unwind");
}

#[test]
fn perf_unwinds_through_a_library_that_the_program_before_an_exec_had_lower_down() {
    // Without a limit on its stack, a program has its libraries at low addresses.
    let run = run("
        echo 'i=0; while [ $i -lt 20000 ]; do i=$((i + 1)); done; ulimit -S -s 8192; exec stacks plain' >before
        record -e cpu-clock --no-sched --call-graph dwarf,16384 -- sh -c 'ulimit -S -s unlimited; exec sh before'");
    let samples = run.samples_in("6.1", "perf.data");
    let ends =
        samples.iter().filter_map(|sample| Some((sample.frames.first()?, sample.frames.last()?)));
    let in_leaf = ends.filter(|(innermost, _)| innermost.symbol == "leaf");
    assert_eq!(
        BTreeSet::from_iter(in_leaf.map(|(_, outermost)| &*outermost.symbol)),
        ["_start"].into()
    );
}

#[test]
fn reports_show_inlined_calls_and_lines_to_the_depth_asked_for() {
    let run = run("record --call-graph unwind --off-cpu=20ms -- stacks plain block");
    let (inner, outer) = (line_of("the inlined call"), line_of("the outer call"));
    let folded = run.folded("").into_iter().map(|(path, _)| path.join(";")).collect::<String>();
    assert_contains(&folded, ";step;plain_caller;inlined_caller_[i];leaf");
    assert!(
        run.folded("--no-inline").iter().all(|(path, _)| !path.concat().contains("inlined_caller"))
    );
    for picture in ["flame.svg", "report.html"] {
        run.perfweave(&format!("export -o {picture}"));
        assert_contains(&run.text(picture), &format!("inlined_caller (stacks.c:{inner}, inlined)"));
        assert_contains(&run.text(picture), &format!("plain_caller (stacks.c:{outer})"));
    }
    run.perfweave("export -o profile.pb.gz");
    let mut pprof = Command::new(xtask::viewers::pprof().unwrap());
    let listing = pprof
        .args(["-top", "-lines"])
        .arg(run.path("profile.pb.gz"))
        .env("HOME", run.folder())
        .read()
        .unwrap();
    assert_contains(&listing, &format!("stacks.c:{inner} (inline)"));
    assert_contains(&listing, &format!("stacks.c:{outer}\n"));

    let explain = "explain --comm stacks --blocked --worst 100";
    let words = run.perfweave(explain);
    let line = |text: &str, label| {
        let unwrapped = Vec::from_iter(text.lines().map(str::trim)).join("\n").replace("\n<", " <");
        unwrapped
            .lines()
            .find(|line| line.contains(label) && line.contains("writer"))
            .unwrap()
            .to_owned()
    };
    let usual = line(&words, "woken from");
    assert!(
        usual.contains(" < main (stacks.c:")
            && !usual.contains("ksys_write")
            && !usual.contains("_start"),
        "{usual}"
    );
    let deep = line(&run.perfweave(&format!("{explain} --depth 99")), "woken from");
    assert!(deep.contains("ksys_write") && deep.ends_with(" < _start"), "{deep}");
    let shallow = line(&run.perfweave(&format!("{explain} --depth 2")), "woken from");
    assert!(shallow.matches(" < ").count() == 2 && shallow.ends_with(") < …"), "{shallow}");

    let report = run.json(explain);
    let parts = elements(&report["delays"]).iter().flat_map(|delay| elements(&delay["parts"]));
    let has_writer = |part: &&serde_json::Value| part["waker_stack"].to_string().contains("writer");
    let part = parts.into_iter().find(has_writer).unwrap();
    let frames = elements(&part["waker_frames"]);
    assert_eq!(
        Vec::from_iter(frames.iter().map(|frame| frame["function"].clone())),
        elements(&part["waker_stack"])
    );
    let writer = frames.iter().find(|frame| frame["function"] == "writer").unwrap();
    assert_eq!(
        [&writer["line"], &writer["inlined"]],
        [&json!(line_of("the wake-up")), &json!(false)]
    );
    assert!(writer["file"].as_str().unwrap().ends_with("tests/workloads/stacks.c"));
}
