use std::collections::HashMap;
use std::process::{Command, Stdio};

use serde_json::Value;

use super::family_recording;

fn at<'a>(list: &'a Value, index: &Value) -> &'a Value {
    index.as_u64().map_or(&Value::Null, |index| &list[index as usize])
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn samply_has_every_thread_with_its_symbols() {
    let run = family_recording();
    Command::new(xtask::viewers::samply().unwrap())
        .args("import perf.data --save-only -o profile.json".split(' '))
        .current_dir(run.folder())
        .env("HOME", run.folder())
        .stderr(Stdio::null())
        .status()
        .map(|status| assert!(status.success()))
        .unwrap();
    let profile: Value = serde_json::from_str(&run.text("profile.json")).unwrap();
    // The profile has files and addresses, which its viewer looks up.
    let mut names = HashMap::new();
    let mut leaf = |thread: &Value, stack: &Value| {
        let frame = at(&thread["stackTable"]["frame"], stack);
        let resource =
            at(&thread["funcTable"]["resource"], at(&thread["frameTable"]["func"], frame));
        let library = at(&profile["libs"], at(&thread["resourceTable"]["lib"], resource));
        let place = (
            library["path"].as_str()?.to_owned(),
            at(&thread["frameTable"]["address"], frame).as_u64()?,
        );
        let name = names.entry(place).or_insert_with_key(|(path, address)| {
            let found = Command::new("addr2line")
                .args(["-fe", path, &format!("{address:x}")])
                .output()
                .unwrap();
            String::from_utf8_lossy(&found.stdout).lines().next().map(str::to_owned)
        });
        name.clone()
    };
    let samples = run.samples("6.12");
    for spin in run.spins() {
        let threads = profile["threads"].as_array().unwrap().iter();
        let threads = threads.filter(|thread| {
            thread["name"] == *spin.comm
                && thread["tid"].as_str().unwrap().split('.').next() == Some(&spin.tid.to_string())
        });
        let leaves = threads.flat_map(|thread| {
            thread["samples"]["stack"].as_array().unwrap().iter().map(move |stack| (thread, stack))
        });
        let expected = samples
            .iter()
            .filter(|sample| sample.tid == spin.tid && sample.frames[0].symbol == spin.symbol)
            .count();
        assert!(expected > 50);
        assert_eq!(
            leaves
                .filter(|(thread, stack)| leaf(thread, stack).as_ref() == Some(&spin.symbol))
                .count(),
            expected,
            "{spin:?}"
        );
    }
    assert_eq!(run.spins().len(), 3);
}
