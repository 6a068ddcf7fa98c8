use std::process::Command;

use serde_json::Value;
use xtask::shell::Run as _;

use super::family_recording;

fn at<'a>(list: &'a Value, index: &Value) -> &'a Value {
    index.as_u64().map_or(&Value::Null, |index| &list[index as usize])
}

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn samply_has_every_thread_with_its_symbols() {
    let run = family_recording();
    Command::new(xtask::viewers::samply().unwrap())
        .args("import perf.data --save-only --unstable-presymbolicate -o profile.json".split(' '))
        .current_dir(run.folder())
        .env("HOME", run.folder())
        .run()
        .unwrap();
    let [profile, symbols] = ["profile.json", "profile.syms.json"]
        .map(|name| serde_json::from_str::<Value>(&run.text(name)).unwrap());
    let leaf = |thread: &Value, stack: &Value| {
        let frame = at(&thread["stackTable"]["frame"], stack);
        let resource =
            at(&thread["funcTable"]["resource"], at(&thread["frameTable"]["func"], frame));
        let library = at(&profile["libs"], at(&thread["resourceTable"]["lib"], resource));
        let table = symbols["data"]
            .as_array()?
            .iter()
            .find(|table| table["debug_name"] == library["debugName"])?;
        let known = table["known_addresses"]
            .as_array()?
            .iter()
            .find(|known| known[0] == *at(&thread["frameTable"]["address"], frame))?;
        at(&symbols["string_table"], &at(&table["symbol_table"], &known[1])["symbol"]).as_str()
    };
    let samples = run.samples("6.12");
    for spin in run.spins() {
        let threads = profile["threads"].as_array().unwrap().iter();
        let threads = threads.filter(|thread| {
            thread["name"] == *spin.comm
                && thread["tid"].as_str().unwrap().split('.').next() == Some(&spin.tid.to_string())
        });
        let leaves = threads.flat_map(|thread| {
            thread["samples"]["stack"]
                .as_array()
                .unwrap()
                .iter()
                .map(move |stack| leaf(thread, stack))
        });
        let expected = samples
            .iter()
            .filter(|sample| sample.tid == spin.tid && sample.frames[0].symbol == spin.symbol)
            .count();
        assert!(expected > 50);
        assert_eq!(
            leaves.filter(|leaf| *leaf == Some(&*spin.symbol)).count(),
            expected,
            "{spin:?}"
        );
    }
    assert_eq!(run.spins().len(), 3);
}
