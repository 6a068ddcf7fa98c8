//! `--call-graph unwind`, on a program without frame pointers, as stock perf reads the result.

use crate::support::perf::{Sample, VERSIONS};
use crate::support::{Run, assert_contains, run};

/// The workload's own functions in the chain, innermost first.
fn own_frames(sample: &Sample) -> String {
    let own = sample.frames.iter().filter(|frame| frame.file.ends_with("/stacks"));
    Vec::from_iter(own.map(|frame| &frame.symbol[..])).join(" ")
}

/// There are samples in `innermost` under `caller`, and each has exactly these frames.
#[track_caller]
fn assert_chain(samples: &[Sample], event: &str, frames: &str) {
    let [innermost, caller, ..] = frames.split(' ').collect::<Vec<_>>()[..] else { panic!() };
    let chains = samples.iter().filter(|sample| sample.event.starts_with(event)).map(own_frames);
    let chains = chains.filter(|chain| chain.starts_with(&format!("{innermost} {caller}")));
    let mut chains: Vec<_> = chains.collect();
    chains.dedup();
    assert_eq!(chains, [frames]);
}

/// The paths that have this function, and end in `leaf`. There must be some.
#[track_caller]
fn paths_through(run: &Run, function: &str) -> Vec<String> {
    let paths = run.folded("").into_iter().map(|(path, _)| path.join(";"));
    let paths: Vec<_> =
        paths.filter(|path| path.contains(function) && path.ends_with(";leaf")).collect();
    assert!(!paths.is_empty(), "{function}");
    paths
}

#[test]
fn stacks_reach_the_entry_point_running_blocked_and_waking() {
    // The JIT's list is in a /tmp of its own, which is gone before the recording ends.
    let run = run("
        start -e cpu-clock --call-graph unwind --off-cpu=20ms -- unshare -mpf --mount-proc sh -ec '
            mount -t tmpfs none /tmp
            stacks plain signal vdso realigned deep looping block jit memfd touch:generated await:seen'
        await generated; catch_up; touch seen; finish");
    for version in VERSIONS {
        let samples = run.samples(version);
        for callers in ["plain_caller", "handler signal_caller", "realigned_caller", "jit_caller"] {
            assert_chain(&samples, "cpu-clock", &format!("leaf {callers} step main _start"));
        }
        let in_vdso = samples
            .iter()
            .filter(|sample| sample.frames[0].file == "[vdso]" && sample.has_frame("vdso_caller"));
        let mut chains: Vec<_> = in_vdso.map(own_frames).collect();
        chains.dedup();
        assert_eq!(chains, ["vdso_caller step main _start"], "perf {version}");
        assert_chain(&samples, "perfweave:waker", "writer block_caller step main _start");
        let mut blocks = samples.iter().filter(|sample| sample.event == "offcpu-time");
        assert!(
            blocks.any(|block| own_frames(block) == "reader" && block.has_frame("ksys_read")),
            "perf {version}"
        );
    }
    let mut blocks = run.folded("--profile off-cpu");
    blocks.retain(|(path, _)| path.contains(&"reader".into()));
    assert!(
        !blocks.is_empty() && blocks.iter().all(|(path, _)| path[1] != "[truncated]"),
        "{blocks:?}"
    );

    for path in paths_through(&run, "jit_caller") {
        assert!(
            path.starts_with("stacks;_start;") && path.ends_with("jit_caller;generated;leaf"),
            "{path}"
        );
    }
    // perf shows no mark.
    for cut_short in ["deep_caller", "looping_rule"] {
        for path in paths_through(&run, cut_short) {
            assert!(path.starts_with("stacks;[truncated];"), "{path}");
        }
    }
    let log = run.text("log");
    assert_contains(&log, "stacks are whole");
    assert_contains(&log, "went beyond the copied bytes; try --call-graph unwind,65528");
    assert!(!run.text("perf.data").contains("secretsecret"), "a stack reached the disk");
}
