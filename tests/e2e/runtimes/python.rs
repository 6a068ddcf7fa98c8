//! Python's functions, in each release and in every output. The interpreter's own account of its stacks is the judge.

use std::path::PathBuf;

use crate::support::parts::all_parts;
use crate::support::python_frames::BARE_PYTHON;
use crate::support::stock::with_stock_programs;
use crate::support::{Place, Run, assert_contains, python_frames};

fn assert_right_under(python: PathBuf) -> Run {
    let run = python_frames::record(
        Run::new(),
        Place::Anywhere,
        &python.display().to_string(),
        3_000_000,
    );
    python_frames::assert_right(&run);
    run
}

fn conda_python(release: &str) -> PathBuf {
    xtask::conda::package(&format!("python={release}")).unwrap().join("bin/python3")
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn every_release_of_conda_forges_has_its_functions() {
    for release in ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14"] {
        println!("{release}");
        assert_right_under(conda_python(release));
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn debians_stripped_builds_have_their_functions() {
    // Their main loops have cold parts, which no symbol names.
    for suite in ["bullseye", "bookworm", "trixie"] {
        let (name, architecture) =
            (format!("python3-{suite}"), Place::architecture().debian_name());
        let root = xtask::debian::unpacked(&name, &[suite], architecture, |apt| {
            apt.download_with_dependencies("python3")
        });
        let root = root.unwrap().display().to_string();
        let loader = format!("$(find {root} -path '*-linux-gnu/ld-linux*' | head -n 1)");
        let libraries = format!("$(echo {root}/lib/*-gnu {root}/usr/lib/*-gnu | tr ' ' :)");
        assert_right_under(
            format!("{loader} --library-path {libraries} {root}/usr/bin/python3").into(),
        );
    }
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_functions_are_in_every_output_and_need_no_cache() {
    let run = assert_right_under(conda_python("3.12"));
    run.perfweave("archive -o all.tar.zst");
    for version in crate::support::perf::VERSIONS {
        assert!(
            run.samples(version).iter().any(|sample| sample.has_frame("Shop.price")),
            "perf {version}"
        );
        run.perf(version, "inject -b -i perf.data -o injected.data");
        run.perf(version, "report --header-only");
    }
    std::fs::remove_dir_all(run.path(".debug")).unwrap();
    run.perfweave("repair -o repaired.data");
    for file in ["perf.data", "all.tar.zst", "repaired.data"] {
        for output in ["out.folded", "out.svg", "out.html", "out.pftrace", "out.pb.gz"] {
            run.perfweave(&format!("export {file} -o {output}"));
            let mut bytes = std::process::Command::new("gzip");
            let bytes = bytes.arg("-cdf").arg(run.path(output)).output().unwrap().stdout;
            assert!(String::from_utf8_lossy(&bytes).contains("Shop.price"), "{file} as {output}");
        }
    }
    let run = run.then(Place::Anywhere, "rm perf.data; tar -xf all.tar.zst");
    assert_contains(&run.perf("6.1", "--buildid-dir debug report --stdio -g none"), "Shop.price");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn a_program_that_has_ended_or_is_in_a_container_has_its_functions_and_an_old_one_a_note() {
    let [new, old] = ["3.13", "3.8"].map(|release| conda_python(release).display().to_string());
    let run = Run::new().then(
        Place::Anywhere,
        &format!(
            r#"printf 'def brief(): sum(range(5_000_000))\nbrief()\n' >brief.py
            record --runtimes --no-sched -o contained.data -- unshare -mpf --mount-proc {new} brief.py
            record --runtimes --no-sched -- sh -c '{old} brief.py; {old} brief.py'"#
        ),
    );
    let has_brief =
        |file| run.folded(file).iter().any(|(path, _)| path.iter().any(|frame| frame == "brief"));
    assert_eq!(["contained.data", "perf.data"].map(has_brief), [true, false]);
    assert_eq!(
        run.text("log").matches("Python is older than 3.9").count(),
        1,
        "{}",
        run.text("log")
    );
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn the_gils_holder_has_its_stack_and_is_not_the_thread_that_computes_without_it() {
    // `hog` keeps the GIL in one long call. `digest` runs for at least as long, and has given the GIL up for all of that.
    let script = "
import hashlib, os, threading, time
def digest():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    hashlib.pbkdf2_hmac('sha256', b'', b'', 2**31 - 1)
def hog():
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))}); os.nice(3)
    print(threading.get_native_id())
    sum(range(20_000_000))
def victim():
    print(threading.get_native_id())
    thread = threading.Thread(target=hog); thread.start()
    while thread.is_alive(): time.sleep(0.001)
threading.Thread(target=digest, daemon=True).start(); time.sleep(0.3)
victim()";
    let run =
        with_stock_programs(&[("gil.py", script)], "record --full -- python3 gil.py >printed");
    let [victim, hog] = run.numbers("printed")[..] else { panic!() };
    let text = run.perfweave(&format!("explain --blocked --worst 1 -t {victim}"));
    let stall = run.json(&format!("explain --blocked --worst 1 -t {victim}"))["delays"][0].take();
    let is_gil = |part: &&serde_json::Value| part["known_wait"]["name"] == "gil";
    assert_eq!(all_parts(&stall).into_iter().find(is_gil).unwrap()["tid"], hog, "{text}");
    assert_contains(&text, "in hog (gil.py:9)");
    assert!(!text.contains("PyEval"), "{text}");
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn an_incident_has_the_functions_of_the_watched_process_and_of_no_other() {
    let run = python_frames::with_bare_python();
    python_frames::add_workload(&run);
    let run = run.then(
        Place::OwnGuest { kernel: "6.12", arguments: "" },
        &format!(
            r#"echo 'all(iter(lambda: 1, 0))' >other.py; background {BARE_PYTHON} -S other.py; other=$!; echo $other >other
            mkfifo go end; background {BARE_PYTHON} -S frames.py 1000; python=$!; await ready
            watch --full --blocked 300ms --threshold 1h -p $python -F 97; settle; : >go
            await_line log ^Saved; stop; kill $other"#
        ),
    );
    let [file] = &run.timestamped("incidents")[..] else { panic!("{}", run.text("log")) };
    assert_contains(
        &run.perfweave(&format!("explain --blocked {file}")),
        "< release (frames.py:49)",
    );
    let samples = run.samples_in("6.1", file);
    let other = run.numbers("other")[0];
    let has = |is_other, function| {
        samples.iter().any(|it| (it.tid == other) == is_other && it.has_frame(function))
    };
    assert!(has(false, "release") && has(true, "_PyEval_EvalFrameDefault"));
    assert!(!has(true, "<lambda>") && !has(true, "<module>"));
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn without_the_kernels_jit_full_says_so_and_records_the_rest() {
    let run = Run::new().then(
        Place::OwnGuest { kernel: "6.12", arguments: "" },
        "echo 0 >/proc/sys/net/core/bpf_jit_enable
        start --full -- stacks plain; finish",
    );
    assert_contains(&run.text("log"), "this kernel cannot show the functions of Python");
    assert!(run.folded("").iter().any(|(path, _)| path.contains(&"plain_caller".into())));
}
