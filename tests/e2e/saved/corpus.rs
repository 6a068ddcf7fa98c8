//! Public recordings by many recorders, which are not part of this project.

use std::fs;
use std::io::Write;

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
fn every_file_is_counted_and_repaired() {
    let corpus = xtask::shell::workspace().join("../shared/corpus");
    let Ok(manifest) = fs::read_to_string(corpus.join("MANIFEST.tsv")) else {
        // Past the test harness, which hides what a passing test prints.
        return write!(std::io::stderr(), "SKIPPED, there is no ../shared/corpus: ").unwrap();
    };
    let run = Run::new();
    for row in manifest.lines().skip(1) {
        let [name, stated, ..] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
        let file = &name.replace('/', "-");
        fs::write(run.path(file), fs::read(corpus.join(name)).unwrap()).unwrap();
        let expected = stated.parse().unwrap_or_else(|_| count_by_second_reader(&run.path(file)));
        assert_eq!(run.json(&format!("check -i {file}"))["samples"], expected, "{name}");
        assert_eq!(run.repair(file, "").0, expected, "{name}");
        if run.findings(file).iter().all(|kind| kind == "missing_build_ids")
            && run.count_by("latest", file) == Some(expected)
        {
            run.assert_same_script(file, "fixed.data");
        }
    }
}
