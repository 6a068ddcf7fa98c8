//! `check` and `repair`, with perf as the judge of what they write.

mod bad_input;
mod corpus;
mod damage;
mod kinds;
mod task_info;

use std::fs;

use crate::support::Run;

impl Run {
    #[track_caller]
    fn assert_found(&self, file: &str, kind: &str) {
        let findings = self.findings(file);
        assert!(findings.iter().any(|found| found == kind), "{file} has {findings:?}");
    }

    /// How many samples perf counts, if it reads the file to its end.
    fn count_by(&self, version: &str, file: &str) -> Option<u64> {
        let output = self.try_perf(version, &format!("report --stats -f -i {file}"));
        let [printed, complaints] =
            [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        let is_whole = output.status.success()
            && printed.contains("TOTAL events")
            && !complaints.contains("failed to process");
        let count = printed.lines().find_map(|line| {
            line.trim().strip_prefix("SAMPLE events:")?.split_whitespace().next()?.parse().ok()
        });
        is_whole.then(|| count.unwrap_or(0))
    }

    /// Repairs into `fixed.data`, holds that to what is promised of every repair, and returns the
    /// number of samples and the summary.
    #[track_caller]
    fn repair(&self, file: &str, options: &str) -> (u64, String) {
        let before = fs::read(self.path(file)).ok();
        let summary = self.perfweave(format!("repair -i {file} -o fixed.data {options}").trim());
        assert!(before == fs::read(self.path(file)).ok(), "{file} was altered");
        let samples = self.json("check -i fixed.data")["samples"].as_u64().unwrap();
        for version in ["6.1", "latest"] {
            assert_eq!(
                self.count_by(version, "fixed.data"),
                Some(samples),
                "perf {version} on {file}\n{summary}"
            );
        }
        self.perfweave(format!("repair -i fixed.data -o twice.data {options}").trim());
        assert!(
            fs::read(self.path("fixed.data")).unwrap()
                == fs::read(self.path("twice.data")).unwrap(),
            "a second repair changed {file}"
        );
        (samples, summary)
    }

    /// The latest perf prints some samples, and the same for both.
    #[track_caller]
    fn assert_same_script(&self, one: &str, other: &str, options: &str) {
        let [one_lines, other_lines] = [one, other].map(|file| {
            let output =
                self.try_perf("latest", &format!("script -f --no-inline {options}-i {file}"));
            assert!(output.status.success() && !output.stdout.is_empty(), "{file}: {output:?}");
            let mut lines: Vec<_> =
                String::from_utf8_lossy(&output.stdout).lines().map(str::to_owned).collect();
            lines.sort();
            lines
        });
        let difference = one_lines.iter().zip(&other_lines).find(|(one, other)| one != other);
        assert_eq!((difference, one_lines.len()), (None, other_lines.len()), "{one} and {other}");
    }
}
