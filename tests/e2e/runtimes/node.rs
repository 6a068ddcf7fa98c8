//! Node.js's JavaScript frames, compared with the stacks that V8 itself gives for an `Error`.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::parts::all_parts;
use crate::support::{Place, Run, assert_contains, elements};

/// How many stacks each of the workload's two threads prints.
const SHAPES: usize = 7;

/// Returns the command for Debian's Node.js, which is stripped and loads some of its JavaScript from /usr/share.
fn debian() -> String {
    let (node, root) = xtask::tools::packaged("nodejs", "node").unwrap();
    let (node, root) = (node.display(), root.display());
    format!(r#"unshare -m sh -c 'mount --bind {root}/usr/share /usr/share; exec {node} "$@"' node"#)
}

/// Records `javascript.js` under the Node.js that `command` starts, which is running before the recorder is.
fn record(command: &str, options: &str, milliseconds: u32) -> Run {
    let run = Run::new();
    let workload = xtask::shell::workspace().join("tests/workloads/javascript.js");
    std::fs::copy(workload, run.path("javascript.js")).unwrap();
    let script = format!(
        r#"serve() {{ exec {command} javascript.js {milliseconds} <input >stacks 2>state; }}
        mkfifo input; background serve; node=$!; exec 3>input; await_line state ready
        start {options} -p $node; settle; echo >&3
        await_line stacks . {}; catch_up; stop; exec 3>&-; wait $node"#,
        2 * SHAPES
    );
    run.then(Place::Anywhere, &script)
}

/// Returns V8's stacks of the callers of `leaf`, outermost first, with each frame as `name file:line`.
fn true_stacks(run: &Run) -> BTreeSet<Vec<String>> {
    run.text("stacks").lines().map(|line| line.split(';').map(str::to_owned).collect()).collect()
}

fn name(frame: &str) -> &str {
    frame.rsplit_once(' ').unwrap().0
}

/// A chain may lack a function, but must never have one that was not there.
fn assert_samples_are_right(run: &Run) {
    let truth = true_stacks(run);
    let truth =
        Vec::from_iter(truth.iter().map(|stack| Vec::from_iter(stack.iter().map(|it| name(it)))));
    let is_known = |name: &&str| truth.iter().any(|stack| stack.contains(name));
    let (mut all, mut exact, mut entry_points) = (0, 0, BTreeSet::new());
    for (path, samples) in run.folded("") {
        let Some(leaf) = path.iter().position(|frame| frame == "leaf") else { continue };
        let callers = Vec::from_iter(path[..leaf].iter().map(String::as_str).filter(is_known));
        let is_part_of = |stack: &Vec<&str>| {
            let mut rest = stack.iter();
            callers.iter().all(|caller| rest.any(|name| name == caller))
        };
        assert!(truth.iter().any(is_part_of), "{path:?}");
        all += samples;
        if truth.contains(&callers) && path[1] != "[truncated]" {
            exact += samples;
            entry_points.insert(path[1].clone());
        }
    }
    println!("{exact} of {all} samples are whole and exact");
    assert!(exact > 10 && exact > all / 2, "{exact} of {all}");
    assert_eq!(entry_points.len(), 2, "the main thread and the worker have {entry_points:?}");
}

/// Returns how many of V8's stacks some block has exactly, with files and lines.
fn exact_blocks(run: &Run) -> usize {
    let callers = |part: &Value| {
        let frames = part["frames"].as_array().into_iter().flatten().rev();
        let frames = frames
            .filter(|frame| frame["binary"] == "[javascript]" && frame["line"].as_u64() > Some(0));
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let frames = frames
            .map(|it| format!("{} {}:{}", text(&it["function"]), text(&it["file"]), it["line"]));
        Vec::from_iter(frames.take_while(|frame| name(frame) != "leaf"))
    };
    let delays = run.json("explain --blocked --idle --worst 200");
    let found =
        BTreeSet::from_iter(elements(&delays["delays"]).iter().flat_map(all_parts).map(callers));
    println!("{found:#?}");
    found.intersection(&true_stacks(run)).count()
}

#[test]
fn a_running_node_has_its_functions_in_samples_and_blocks() {
    let run = record(&debian(), "--full", 300);
    assert_samples_are_right(&run);
    assert!(exact_blocks(&run) > SHAPES / 2);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn each_release_of_node_has_its_functions_in_each_tier() {
    for release in [18, 20, 22, 24, 25, 26] {
        let node = xtask::conda::package(&format!("nodejs={release}")).unwrap().join("bin/node");
        let record = |flags: &str| record(&format!("{} {flags}", node.display()), "--full", 600);
        assert_samples_are_right(&record(""));
        let unoptimised = if release < 20 { "--no-opt" } else { "--max-opt=1" };
        for tier in ["--no-sparkplug", "--always-sparkplug"] {
            let run = record(&format!("{unoptimised} {tier}"));
            assert_samples_are_right(&run);
            assert!(exact_blocks(&run) > SHAPES / 2, "Node.js {release} with {tier}");
        }
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_recording_without_runtimes_says_how_to_get_javascripts_names() {
    let run = record(&debian(), "-g", 300);
    let note = run.perfweave("export -o stacks.folded").replace('\n', " ");
    assert_contains(&note, "`perfweave record --full` names JavaScript functions");
}
