//! Runs test programs in parallel, and prints one summary of them all.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

const SLOWEST_LISTED: usize = 10;

/// Makes a test program report each test's time and each skip's reason, as JSON lines.
pub const ENVIRONMENT: &str = "RUSTC_BOOTSTRAP=1";
const ARGUMENTS: [&str; 3] = ["-Zunstable-options", "--format=json", "--report-time"];

/// A test program with its arguments, which runs with [`ENVIRONMENT`].
pub struct Job {
    /// Where its tests run.
    pub place: String,
    pub command: Command,
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Passed,
    Failed { output: String },
    Skipped { reason: String },
}

#[derive(Debug, PartialEq)]
struct Outcome {
    place: String,
    name: String,
    verdict: Verdict,
    seconds: f64,
}

impl Outcome {
    /// `None` for a line that is not the end of a test.
    fn parse(place: &str, line: &Value) -> Option<Self> {
        let text = |key: &str| line[key].as_str().unwrap_or_default().to_owned();
        let verdict = match (line["type"].as_str()?, line["event"].as_str()?) {
            ("test", "ok") => Verdict::Passed,
            ("test", "failed") => Verdict::Failed { output: text("stdout") },
            ("test", "ignored") => Verdict::Skipped { reason: text("message") },
            _ => return None,
        };
        let seconds = line["exec_time"].as_f64().unwrap_or(0.0);
        Some(Self { place: place.to_owned(), name: text("name"), verdict, seconds })
    }

    fn line(&self) -> String {
        let Self { place, name, seconds, .. } = self;
        match &self.verdict {
            Verdict::Passed => format!("ok      {seconds:5.1} s  [{place}] {name}"),
            Verdict::Failed { .. } => format!("FAILED  {seconds:5.1} s  [{place}] {name}"),
            Verdict::Skipped { reason } => format!("skipped          [{place}] {name}: {reason}"),
        }
    }
}

impl Job {
    /// Prints each test as it ends. A program that fails without a failed test, or has no test at
    /// all, counts as one failure.
    fn run(mut self) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        let ending = self.follow(&mut outcomes);
        let has_failed = outcomes.iter().any(|test| matches!(test.verdict, Verdict::Failed { .. }));
        if let (Err(error), false) = (ending, has_failed) {
            let verdict = Verdict::Failed { output: format!("{error:#}") };
            let name = "the test program".to_owned();
            outcomes.push(Outcome { place: self.place, name, verdict, seconds: 0.0 });
        }
        outcomes
    }

    fn follow(&mut self, outcomes: &mut Vec<Outcome>) -> Result<()> {
        let mut child = self.command.args(ARGUMENTS).stdout(Stdio::piped()).spawn()?;
        for line in BufReader::new(child.stdout.take().context("no output")?).split(b'\n') {
            let line = line?;
            let Ok(event) = serde_json::from_slice(&line) else {
                println!("{}", String::from_utf8_lossy(&line));
                continue;
            };
            let outcome = Outcome::parse(&self.place, &event);
            outcomes.extend(outcome.inspect(|outcome| println!("{}", outcome.line())));
        }
        let status = child.wait()?;
        ensure!(status.success(), "it ended with {status}");
        ensure!(!outcomes.is_empty(), "no test matches");
        Ok(())
    }
}

#[derive(Default)]
pub struct Results(Vec<Outcome>);

impl Results {
    /// Runs the jobs at the same time.
    pub fn run(&mut self, jobs: impl IntoIterator<Item = Job>) {
        let workers: Vec<_> =
            jobs.into_iter().map(|job| std::thread::spawn(move || job.run())).collect();
        for worker in workers {
            self.0.extend(worker.join().expect("it only runs a command"));
        }
    }

    /// How many passed, failed and were skipped.
    fn counts(&self) -> [usize; 3] {
        let mut counts = [0; 3];
        for outcome in &self.0 {
            counts[match outcome.verdict {
                Verdict::Passed => 0,
                Verdict::Failed { .. } => 1,
                Verdict::Skipped { .. } => 2,
            }] += 1;
        }
        counts
    }

    /// Prints the failures, the slowest tests, the skips and the totals. Fails if a test did.
    pub fn conclude(mut self) -> Result<()> {
        for outcome in &self.0 {
            if let Verdict::Failed { output } = &outcome.verdict {
                println!("\n{}\n{output}", outcome.line());
            }
        }
        self.0.sort_by(|one, other| other.seconds.total_cmp(&one.seconds));
        let has_run = |outcome: &&Outcome| !matches!(outcome.verdict, Verdict::Skipped { .. });
        println!("\nThe slowest:");
        for outcome in self.0.iter().filter(has_run).take(SLOWEST_LISTED) {
            println!("{}", outcome.line());
        }
        println!();
        for outcome in self.0.iter().filter(|outcome| outcome.verdict != Verdict::Passed) {
            println!("{}", outcome.line());
        }
        let [passed, failed, skipped] = self.counts();
        println!("{passed} passed, {failed} failed, {skipped} skipped");
        ensure!(failed == 0, "{failed} of the tests failed");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn results(mut command: Command) -> Results {
        command.stderr(Stdio::null());
        let mut results = Results::default();
        results.run([Job { place: "here".into(), command }]);
        results
    }

    #[test]
    fn a_real_test_programs_passes_and_skips_are_told_apart() {
        let mut this = Command::new("env");
        this.arg(ENVIRONMENT)
            .arg(std::env::current_exe().unwrap())
            .args(["import_cycles::tests::a_child", "guest::"]);
        let results = results(this);
        assert_eq!(results.counts(), [1, 0, 1]);
        assert!(results.0.iter().any(|test| test.line().ends_with("`cargo xtask test --all`")));
    }

    #[test]
    fn a_failure_a_crash_and_an_empty_run_each_fail_once() {
        let test = |event| format!(r#"echo '{{"type": "test", "event": "{event}"}}'"#);
        for (script, counts) in [
            (format!("{}; {}; exit 101", test("ok"), test("failed")), [1, 1, 0]),
            (format!("{}; kill -9 $$", test("ok")), [1, 1, 0]),
            ("true".to_owned(), [0, 1, 0]),
        ] {
            let mut shell = Command::new("sh");
            shell.args(["-c", &script]);
            let results = results(shell);
            assert_eq!(results.counts(), counts, "{script}");
            assert!(results.conclude().is_err());
        }
    }
}
