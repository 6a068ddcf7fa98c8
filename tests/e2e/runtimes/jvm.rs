//! Java's frames, on stock JVMs, against the stacks that the JVM itself reports.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;
use xtask::shell::{Run as _, install_packages, is_installed, target_folder, workspace};

use crate::support::{Run, elements, run};

/// The folder of the workload's classes. They are kept from run to run, since javac is slow.
static CLASSES: LazyLock<PathBuf> = LazyLock::new(|| {
    if !is_installed("javac") {
        install_packages(&["default-jdk-headless"]).unwrap();
    }
    let (source, folder) =
        (workspace().join("tests/workloads/Stacks.java"), target_folder().join("java"));
    let compiled_source = folder.join("Stacks.java");
    if fs::read(&compiled_source).ok() != Some(fs::read(&source).unwrap()) {
        Command::new("javac")
            .args(["--release", "8", "-d"])
            .args([&folder, &source])
            .run()
            .unwrap();
        fs::copy(source, compiled_source).unwrap();
    }
    folder
});

fn java_of_conda(version: u32) -> String {
    let prefix = xtask::conda::package(&format!("openjdk={version}")).unwrap();
    prefix.join("bin/java").display().to_string()
}

/// Records the workload's `scenes`. At each `waits`, and at the end, the JVM goes on when the recorder has caught up.
fn record(java: &str, scenes: &str) -> Run {
    let waits = scenes.matches("waits").count() + 1;
    run(&format!(
        "mkfifo input; exec 3<>input
        start --full -F 999 -- sh -c 'exec {java} -cp {} Stacks {scenes} waits <input >judged'
        for count in $(seq {waits}); do await_line judged ^waiting $count; catch_up; echo >&3; done
        finish",
        CLASSES.display()
    ))
}

/// Returns whether the JVM may leave the method out of its own stacks.
fn is_hidden(frame: &str) -> bool {
    frame.contains("$$Lambda") || frame.starts_with("java.lang.Thread.runWith")
}

/// Returns the stack that the JVM has reported for `thread`, from the outermost frame, each as `method:line`.
fn judged(run: &Run, thread: &str) -> Vec<String> {
    let all = run.text("judged");
    let stack = all.lines().find_map(|line| line.strip_prefix(thread)?.strip_prefix(';')).unwrap();
    stack.split(';').filter(|frame| !is_hidden(frame)).map(str::to_owned).collect()
}

/// Returns the Java frames of a stack of `explain` in the same form, or `None` unless the stack is whole.
fn java_frames(frames: &Value) -> Option<Vec<String>> {
    let frames = frames.as_array()?;
    frames.iter().find(|frame| frame["function"] == "start_thread")?;
    let text = |frame: &Value| {
        format!("{}:{}", frame["function"].as_str().unwrap(), frame["line"].as_u64().unwrap_or(0))
    };
    let java = frames.iter().rev().filter(|frame| frame["binary"] == "[java]").map(text);
    // A stub's name has no class.
    Some(java.filter(|frame| frame.contains('.') && !is_hidden(frame)).collect())
}

/// Checks that each thread blocked where the JVM says, and was woken from the method that goes with it, if any does.
fn assert_blocks(run: &Run, threads_and_wakers: &[(&str, Option<&str>)]) {
    let threads = Vec::from_iter(threads_and_wakers.iter().map(|&(thread, _)| thread)).join(",");
    let report = run.json(&format!("explain --blocked --comm {threads} --worst 100"));
    for &(thread, waker) in threads_and_wakers {
        let delays = elements(&report["delays"]).iter().filter(|delay| delay["comm"] == thread);
        let parts = delays.flat_map(|delay| elements(&delay["parts"]));
        let stacks = |part: &Value| ["frames", "waker_frames"].map(|key| java_frames(&part[key]));
        let (found, judged) = (Vec::from_iter(parts.map(stacks)), Some(judged(run, thread)));
        let is_wanted = |[own, wakers]: &[Option<Vec<String>>; 2]| {
            let has = |method| wakers.iter().flatten().any(|frame| frame.starts_with(method));
            *own == judged && waker.is_none_or(|waker| has(waker) && has("java.lang.Thread.run:"))
        };
        assert!(found.iter().any(is_wanted), "{thread}: no {judged:#?} in {found:#?}");
    }
}

/// Returns the samples of the threads whose names begin with `thread`, without the hidden methods.
fn samples(run: &Run, thread: &str) -> Vec<(Vec<String>, u64)> {
    let mut stacks = run.folded("--no-inline");
    stacks.retain(|(stack, _)| stack[0].starts_with(thread));
    stacks.iter_mut().for_each(|(stack, _)| stack.retain(|frame| !is_hidden(frame)));
    stacks
}

/// Checks that at least `percent` of the samples have `what`.
#[track_caller]
fn assert_most(samples: &[(Vec<String>, u64)], percent: u64, what: impl Fn(&[String]) -> bool) {
    let (with, without): (Vec<_>, Vec<_>) = samples.iter().partition(|(stack, _)| what(stack));
    let [count, rest] = [&with, &without].map(|stacks| stacks.iter().map(|it| it.1).sum::<u64>());
    println!("{count} of {} samples", count + rest);
    assert!(count >= 20 && 100 * count >= percent * (count + rest), "{count} against {without:#?}");
}

fn is_whole_and_named(stack: &[String]) -> bool {
    stack.iter().all(|frame| frame != "[truncated]" && !frame.starts_with("[anon"))
}

/// Checks that each whole sample in the workload's leaf has exactly the callers that the JVM has reported.
fn assert_computes(run: &Run) {
    let judged = judged(run, "computes");
    let methods = judged.iter().map(|frame| frame.rsplit_once(':').unwrap().0);
    let callers = Vec::from_iter(methods.take_while(|&method| method != "Stacks.print"));
    let mut samples = samples(run, "computes");
    assert_most(&samples, 95, is_whole_and_named);
    samples.retain(|(stack, _)| {
        is_whole_and_named(stack) && stack.contains(&"Stacks.fibonacci".into())
    });
    assert_most(&samples, 100, |stack| {
        let java = stack.iter().skip_while(|&frame| frame != "call_stub").skip(1);
        java.take_while(|&frame| frame != "Stacks.fibonacci").eq(&callers)
    });
}

const BLOCKS: [(&str, Option<&str>); 3] = [
    // A thread that waits for a monitor also wakes by a timer, and may then find the monitor free.
    ("contends", None),
    ("parks", Some("java.util.concurrent.locks.LockSupport.unpark:")),
    ("sleeps", Some("java.lang.Thread.interrupt:")),
];

#[test]
fn samples_blocks_and_wakers_have_the_stacks_that_the_jvm_reports() {
    let run = record("java -Dms=100", "computes blocks");
    assert_computes(&run);
    assert_blocks(&run, &BLOCKS);
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn each_release_has_whole_stacks_through_stubs_and_invalid_code() {
    for version in [8, 11, 17, 21, 23, 25] {
        println!("JDK {version}");
        // The option has each method compiled before it runs again, however busy the machine is.
        let java = format!("{} -Xbatch -Dms=300", java_of_conda(version));
        let run = record(&java, "computes mixes blocks invalidates");
        assert_computes(&run);
        assert_most(&samples(&run, "mixes"), 95, is_whole_and_named);
        assert_blocks(
            &run,
            &[&BLOCKS[..], &[("deoptimized", Some("Stacks.invalidates:"))]].concat(),
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn each_way_of_running_methods_has_whole_stacks() {
    for options in [
        "-Xint",
        "-Xcomp -XX:CompileCommand=compileonly,Stacks::* -XX:TieredStopAtLevel=1",
        "-Xcomp -XX:CompileCommand=compileonly,Stacks::* -XX:-TieredCompilation",
        "-XX:+UseZGC",
        "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DebugNonSafepoints",
    ] {
        println!("{options}");
        let run =
            record(&format!("{} {options} -Dms=300", java_of_conda(21)), "computes mixes blocks");
        assert_computes(&run);
        assert_most(&samples(&run, "mixes"), 95, is_whole_and_named);
        assert_blocks(&run, &BLOCKS);
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn an_unloaded_class_never_gets_the_name_of_the_one_that_took_its_place() {
    for version in [11, 21] {
        let run = record(
            &format!("{} -XX:+UseSerialGC -Xmx32m", java_of_conda(version)),
            "waits unloads",
        );
        assert_most(&samples(&run, "Plugin"), 100, |stack| {
            stack.iter().all(|frame| !frame.contains("$Plugin") || frame.contains(&stack[0]))
        });
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_resumed_virtual_thread_has_the_frames_that_are_on_its_stack() {
    let run = record(&java_of_conda(25), "resumes");
    let mut samples = samples(&run, "ForkJoinPool");
    samples.retain(|(stack, _)| stack.contains(&"Stacks.fibonacci".into()));
    assert_most(&samples, 95, |stack| {
        stack.windows(3).any(|it| it == ["Stacks.outer", "Stacks.middle", "Stacks.inner"])
    });
}
