use std::collections::HashMap;
use std::process::Command;

use super::family_recording;

/// The kinds of event in the parser's output that matter here.
const COMMAND: u8 = 2;
const LOCATION: u8 = 3;
const SYMBOL: u8 = 4;
const STRING: u8 = 5;
const SAMPLE: u8 = 13;

#[test]
#[ignore = "needs `cargo xtask test --all`"]
fn hotspots_parser_has_every_thread_with_its_symbols() {
    let run = family_recording();
    let mut parser = Command::new(xtask::viewers::hotspot_parser().unwrap());
    let output = parser
        .args(["--input", "perf.data"])
        .current_dir(run.folder())
        .env("HOME", run.folder())
        .env("DEBUGINFOD_URLS", "")
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    // After a name and a version, each event is a little-endian length, a kind, and big-endian fields.
    let mut stream = &output.stdout["QPERFSTREAM\0".len() + 4..];
    let (mut strings, mut comms, mut parents, mut symbols) =
        (HashMap::new(), HashMap::new(), HashMap::new(), HashMap::new());
    let mut leaves = Vec::new();
    while let Some((length, rest)) = stream.split_first_chunk() {
        let (event, rest) = rest.split_at(u32::from_le_bytes(*length) as usize);
        let word =
            |index: usize| u32::from_be_bytes(*event[1 + 4 * index..].first_chunk().unwrap());
        match event[0] {
            STRING => {
                _ = strings.insert(word(0), String::from_utf8_lossy(&event[9..]).into_owned())
            }
            COMMAND => _ = comms.insert(word(1), word(5)),
            LOCATION => _ = parents.insert(word(0), word(7)),
            SYMBOL => _ = symbols.insert(word(0), word(1)),
            SAMPLE if word(5) > 0 => leaves.push((word(1), comms.get(&word(1)).copied(), word(6))),
            _ => {}
        }
        stream = rest;
    }
    let samples = run.samples("6.12");
    for spin in run.spins() {
        let is_right = |&&(tid, comm, location): &&(u32, Option<u32>, u32)| {
            let symbol = symbols.get(&location).or_else(|| symbols.get(parents.get(&location)?));
            let text = |id: Option<&u32>| id.and_then(|id| strings.get(id));
            u64::from(tid) == spin.tid
                && text(comm.as_ref()) == Some(&spin.comm)
                && text(symbol) == Some(&spin.symbol)
        };
        let expected = samples
            .iter()
            .filter(|sample| sample.tid == spin.tid && sample.frames[0].symbol == spin.symbol)
            .count();
        assert!(expected > 50);
        assert_eq!(leaves.iter().filter(is_right).count(), expected, "{spin:?}");
    }
    assert_eq!(run.spins().len(), 3);
}
