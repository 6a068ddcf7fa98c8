//! Public recordings by many recorders, which are not part of this project.

use std::fs;

use linux_perf_data::{PerfFileReader, PerfFileRecord};

use crate::support::Run;

/// For the pipes that perf cannot count. It stops at the stray text that ends one of them.
fn count_by_second_reader(path: &std::path::Path) -> u64 {
    let mut reader = PerfFileReader::parse_pipe(fs::File::open(path).unwrap()).unwrap();
    let mut samples = 0;
    while let Ok(Some(record)) = reader.record_iter.next_record(&mut reader.perf_file) {
        samples += u64::from(
            matches!(record, PerfFileRecord::EventRecord { record, .. } if record.record_type.0 == 9),
        );
    }
    samples
}

#[test]
#[ignore = "needs the public recordings in ../shared/corpus"]
fn every_file_is_counted_and_repaired() {
    let corpus = xtask::shell::workspace().join("../shared/corpus");
    let manifest = fs::read_to_string(corpus.join("MANIFEST.tsv")).unwrap();
    let (run, mut compared) = (Run::new(), 0);
    for row in manifest.lines().skip(1) {
        let [name, stated, counted_by, ..] = row.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{row}")
        };
        let file = &name.replace('/', "-");
        fs::write(run.path(file), fs::read(corpus.join(name)).unwrap()).unwrap();
        let expected = stated.parse().unwrap_or_else(|_| count_by_second_reader(&run.path(file)));
        assert_eq!(run.json(&format!("check -i {file}"))["samples"], expected, "{name}");
        assert_eq!(run.repair(file, "").0, expected, "{name}");
        // The manifest, and not the outcome, says which originals perf can read for comparison.
        if counted_by.contains("perf") {
            let is_sound = run.findings(file).iter().all(|kind| kind == "missing_build_ids");
            // A repair may change names and symbols, and never the samples themselves.
            run.assert_same_script(file, "fixed.data", if is_sound { "" } else { "-F tid,ip -G " });
            compared += usize::from(is_sound);
        }
    }
    assert!(compared >= 10, "only {compared} files were compared in full");
}
