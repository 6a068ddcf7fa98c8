//! Records `frames.py`, and compares what perf and perfweave show with the interpreter's own account.

use std::collections::{BTreeMap, BTreeSet};
use std::process::Command;

use serde_json::Value;
use xtask::debian::unpacked;
use xtask::shell::{Run as _, workspace};

use super::parts::all_parts;
use super::perf::Sample;
use super::{Place, Run, elements};

/// Starts the interpreter of [`with_bare_python`].
pub const BARE_PYTHON: &str =
    "env PYTHONHOME=$PWD PYTHONUTF8=1 lib/*/ld-linux* --library-path lib/*-linux-gnu bin/python3";

/// Returns a folder with Debian's interpreter and the least that it needs, since a guest has no other files.
pub fn with_bare_python() -> Run {
    let (run, architecture) = (Run::new(), Place::architecture().debian_name());
    let root = unpacked("python3", &["trixie"], architecture, |apt| {
        apt.download_with_dependencies("python3")
    });
    let copy = r#"cp -rL --parents bin/python3 lib/python3.*/encodings lib/python3.*/os.py lib/*/ld-linux* \
        lib/*/libc.so.6 lib/*/libm.so.6 lib/*/libz.so.1 lib/*/libexpat.so.1 "$0""#;
    Command::new("sh")
        .args(["-c", copy])
        .arg(run.folder())
        .current_dir(root.unwrap().join("usr"))
        .run()
        .unwrap();
    run
}

pub fn add_workload(run: &Run) {
    std::fs::copy(workspace().join("tests/workloads/frames.py"), run.path("frames.py")).unwrap();
}

/// Records the interpreter that `command` starts. `work` is how many numbers each of its steps adds up.
pub fn record(run: Run, place: Place, command: &str, work: u64) -> Run {
    add_workload(&run);
    let script = format!(
        r#"mkfifo go end; background {command} -S frames.py {work}; python=$!; echo $python >pid
        await ready; start --full -p $python; settle; : >go
        await done; await_line stacks hang
        for thread in /proc/$python/task/*; do await_sleep "${{thread##*/}}"; done
        catch_up; stop; : >end; wait $python; rm go end"#
    );
    run.then(place, &script)
}

/// Returns each sample's event, and its Python frames as `function:line`. perf gives the functions, and the lines come from
/// the program that perf would run for them, on the file that perf has found.
fn by_perf(run: &Run) -> Vec<(String, Vec<String>)> {
    let samples = run.samples("6.1");
    let frames = || {
        samples.iter().flat_map(|sample| &sample.frames).filter(|frame| frame.file == "[python]")
    };
    let addresses = BTreeSet::from_iter(frames().map(|frame| frame.address));
    let ids = run.perf("6.1", "buildid-list");
    let (id, _) = ids.lines().find_map(|line| line.split_once(" [python]")).unwrap();
    let binary = run.path(&format!(".debug/.build-id/{}/{}/elf", &id[..2], &id[2..]));
    let mut addr2line = Command::new("addr2line");
    let places = addr2line
        .arg("-e")
        .arg(binary)
        .args(addresses.iter().map(|at| format!("{at:x}")))
        .read()
        .unwrap();
    let lines = BTreeMap::from_iter(
        addresses.iter().zip(places.lines().map(|place| place.rsplit(':').next().unwrap())),
    );
    let describe = |sample: &Sample| {
        let frames = sample.frames.iter().filter(|frame| frame.file == "[python]");
        (
            sample.event.clone(),
            frames.map(|frame| format!("{}:{}", frame.symbol, lines[&frame.address])).collect(),
        )
    };
    samples.iter().map(describe).collect()
}

fn python_frames(frames: &Value) -> Vec<String> {
    let frames =
        frames.as_array().into_iter().flatten().filter(|frame| frame["binary"] == "[python]");
    frames
        .map(|frame| format!("{}:{}", frame["function"].as_str().unwrap(), frame["line"]))
        .collect()
}

pub fn assert_right(run: &Run) {
    let text = run.text("stacks");
    let truth = BTreeMap::from_iter(text.lines().map(|line| {
        let mut words = line.split(' ');
        (words.next().unwrap(), Vec::from_iter(words.map(str::to_owned)))
    }));
    let samples = by_perf(run);
    for (step, event) in [
        ("price", "c"),
        ("generator", "c"),
        ("child", "c"),
        ("sleep", "offcpu-time"),
        ("woken", "offcpu-time"),
        ("waker", "perfweave:waker"),
        ("hang", "perfweave:blocked_stack"),
    ] {
        let found = BTreeSet::from_iter(
            samples.iter().filter(|(of, _)| of.starts_with(event)).map(|(_, frames)| frames),
        );
        assert!(found.contains(&truth[step]), "{step}: {:?} is not among {found:#?}", truth[step]);
    }

    let delays =
        run.json(&format!("explain --blocked --idle --worst 50 -p {}", run.numbers("pid")[0]));
    let parts = elements(&delays["delays"]).iter().flat_map(all_parts);
    let shown = BTreeSet::from_iter(
        parts.flat_map(|part| ["frames", "waker_frames"].map(|key| python_frames(&part[key]))),
    );
    for step in ["woken", "waker", "hang"] {
        assert!(shown.contains(&truth[step]), "{step}: {:?} is not among {shown:#?}", truth[step]);
    }

    // `sorted` is native code between two functions, and calls the inner one.
    let stacks = run.folded("");
    let place = |path: &[String], name| {
        path.iter().position(|frame| frame.rsplit('.').next() == Some(name))
    };
    let (hottest, _) = stacks
        .iter()
        .filter(|(path, _)| place(path, "price").is_some())
        .max_by_key(|(_, width)| width)
        .unwrap();
    let between = &hottest[place(hottest, "sort").unwrap() + 1..place(hottest, "price").unwrap()];
    assert!(between.len() >= 3 && place(hottest, "<module>") > Some(3), "{hottest:?}");

    // Each of the functions that share an address takes a twentieth of their time.
    let made = Vec::from_iter(
        samples
            .iter()
            .filter_map(|(_, frames)| frames.first().filter(|name| name.starts_with("made_"))),
    );
    assert!(made.is_sorted() && BTreeSet::from_iter(&made).len() > 10, "{made:?}");
    assert!(stacks.iter().all(|(path, _)| place(path, "[unreadable]").is_none()), "{stacks:?}");
}
