//! Runs a shell script where perfweave can record, and reads what it left behind.

pub mod browser;
pub mod parts;
mod peer;
pub mod perf;
pub mod pods;
pub mod python;
pub mod python_frames;
pub mod schedstat;
mod stage;
pub mod stock;
pub mod terminal;
pub mod truth;

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::{TempDir, TempPath};

pub use stage::{Place, programs};

pub const PRELUDE: &str = include_str!("prelude.sh");

/// The folder that a script ran in. It was also the script's home.
pub struct Run(TempDir);

/// Runs on this machine, or in the guest that the tests were told to use.
pub fn run(script: &str) -> Run {
    Run::new().then(Place::Anywhere, script)
}

/// For a script that changes the machine, or needs an idle CPU or a deadline to be met.
pub fn run_in_guest(script: &str) -> Run {
    Run::new().then(Place::Guest, script)
}

/// A failed test keeps its folder.
impl Drop for Run {
    fn drop(&mut self) {
        self.0.disable_cleanup(std::thread::panicking());
        println!("ran in {}", self.folder().display());
    }
}

impl Run {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("perfweave-test-").tempdir_in("/tmp").unwrap();
        // Some tests record as nobody.
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
        Self(folder)
    }

    /// Fails the test unless every command of the script succeeds.
    pub fn then(self, place: Place, script: &str) -> Self {
        assert_strict(script);
        let (folder, programs) = (self.folder().display(), programs().display());
        let setting = format!(
            "export HOME={folder} TRUTH={folder}/truth BIN={programs} PATH={programs}:$PATH"
        );
        fs::write(
            self.path("script"),
            format!("{setting}\n(\n{PRELUDE}\n{script}\n) >output 2>&1\necho $? >status\n"),
        )
        .unwrap();
        stage::run(place, self.folder());
        let log = if self.path("log").exists() { self.text("log") } else { String::new() };
        assert_eq!(self.text("status").trim(), "0", "{}\n{log}", self.text("output"));
        self
    }

    /// perfweave for this machine, which is not the guest's if that has another processor.
    pub fn program(&self) -> &'static Path {
        stage::host_binary()
    }

    /// Puts Debian's PostgreSQL, Redis and Python in the folder.
    pub fn link_stock_programs(&self) {
        self.link(xtask::stock::programs().unwrap());
    }

    /// Puts those in the folder, and also nginx, wrk, openssl and ip.
    pub fn link_web_programs(&self) {
        self.link_stock_programs();
        self.link(xtask::stock::web_programs().unwrap());
    }

    fn link(&self, programs: Vec<PathBuf>) {
        for program in programs {
            std::os::unix::fs::symlink(&program, self.folder().join(program.file_name().unwrap()))
                .unwrap();
        }
    }

    /// Puts `perf.map` where readers look for a JIT's symbols, until the result is dropped.
    pub fn restore_perf_map(&self, pid: u64) -> TempPath {
        let map = TempPath::try_from_path(format!("/tmp/perf-{pid}.map")).unwrap();
        fs::copy(self.path("perf.map"), &map).unwrap();
        map
    }

    /// Runs perfweave on this machine, for the commands that only read files.
    pub fn try_perfweave(&self, arguments: &str) -> Output {
        let mut perfweave = Command::new(self.program());
        perfweave
            .args(arguments.split(' '))
            .current_dir(self.folder())
            .env("HOME", self.folder())
            .env_remove("DEBUGINFOD_URLS")
            .output()
            .unwrap()
    }

    /// The stacks of a folded export, each from the thread's name inwards, with its width.
    #[track_caller]
    pub fn folded(&self, options: &str) -> Vec<(Vec<String>, u64)> {
        let output = self.try_perfweave(format!("export -o - --format folded {options}").trim());
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let parse = |line: &str| {
            let (path, width) = line.rsplit_once(' ').unwrap();
            (path.split(';').map(str::to_owned).collect(), width.parse().unwrap())
        };
        String::from_utf8(output.stdout).unwrap().lines().map(parse).collect()
    }

    /// How many samples of that export are in the function itself.
    #[track_caller]
    pub fn samples_of(&self, options: &str, function: &str) -> u64 {
        let stacks = self.folded(options).into_iter();
        stacks.filter(|(path, _)| path.last().unwrap() == function).map(|(_, width)| width).sum()
    }

    /// The kinds of what `check` finds.
    pub fn findings(&self, file: &str) -> Vec<String> {
        let report = self.json(&format!("check -i {file}"));
        report["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(|finding| finding["kind"].as_str().unwrap().to_owned())
            .collect()
    }

    /// All that it prints. It must not fail, though it may have findings.
    #[track_caller]
    pub fn perfweave(&self, arguments: &str) -> String {
        let output = self.try_perfweave(arguments);
        let printed =
            String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "perfweave {arguments}: {}\n{printed}",
            output.status
        );
        printed
    }

    #[track_caller]
    pub fn json(&self, arguments: &str) -> Value {
        let printed = self.perfweave(&format!("{arguments} --json"));
        // The only warning that may follow it is of a filter that matches nothing.
        serde_json::from_str(printed.split("\nperfweave: no ").next().unwrap()).unwrap()
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder().join(name)
    }

    /// The names in `folder` that have a timestamp at their end, oldest first.
    pub fn timestamped(&self, folder: &str) -> Vec<String> {
        let names = self
            .path(folder)
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let is_stamp =
            |end: &str| end.len() == 16 && end.starts_with("20") && end.parse::<u64>().is_ok();
        let mut names: Vec<_> = names
            .filter(|name| name.strip_prefix("perf.data.").is_some_and(is_stamp))
            .map(|name| format!("{folder}/{name}"))
            .collect();
        names.sort();
        names
    }

    /// The recorder's messages are in `log`.
    #[track_caller]
    pub fn text(&self, name: &str) -> String {
        let bytes = fs::read(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// The times that a workload's `clock` steps printed.
    pub fn times_ns(&self, name: &str) -> Vec<u64> {
        let microseconds = |line: &str| line.replace('.', "").parse::<u64>().unwrap();
        self.text(name).lines().map(|line| 1000 * microseconds(line)).collect()
    }

    pub fn numbers(&self, name: &str) -> Vec<u64> {
        self.text(name).split_whitespace().map(|word| word.parse().unwrap()).collect()
    }

    /// The sizes of the perf rings in a copy of /proc/PID/maps, each with its control page.
    pub fn ring_bytes(&self, name: &str) -> BTreeSet<u64> {
        let bytes = |line: &str| {
            let (start, end) = line.split_once(' ')?.0.split_once('-')?;
            Some(u64::from_str_radix(end, 16).ok()? - u64::from_str_radix(start, 16).ok()?)
        };
        self.text(name)
            .lines()
            .filter(|line| line.ends_with("[perf_event]"))
            .filter_map(bytes)
            .collect()
    }

    /// The number before `noun` in the recorder's summary.
    #[track_caller]
    pub fn summary(&self, noun: &str) -> u64 {
        let log = self.text("log");
        let count = |(at, _)| log[..at].rsplit(' ').next()?.replace(',', "").parse().ok();
        let found = log.match_indices(&format!(" {noun}")).find_map(count);
        found.unwrap_or_else(|| panic!("no count of {noun} in:\n{log}"))
    }
}

/// Refuses a fixed sleep, which is too short on a busy machine, and `! command`, whose failure
/// `set -e` ignores.
#[track_caller]
fn assert_strict(script: &str) {
    for command in script.split(['\n', ';', '{']).map(str::trim_start) {
        let command =
            ["do ", "then "].iter().fold(command, |rest, word| rest.trim_start_matches(word));
        assert!(!command.starts_with("sleep "), "`{command}`: wait with `eventually`");
        assert!(!command.starts_with("! "), "`{command}`: use `exits_with`");
    }
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The elements of an array that must have some.
#[track_caller]
pub fn elements(array: &Value) -> &[Value] {
    let elements = array.as_array().filter(|elements| !elements.is_empty());
    elements.unwrap_or_else(|| panic!("{array} has no elements"))
}

/// A time as `--time` takes it.
pub fn seconds(time_ns: u64) -> String {
    format!("{}.{:09}", time_ns / 1_000_000_000, time_ns % 1_000_000_000)
}

#[track_caller]
pub fn assert_contains(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text:.4000}");
}

/// Within `share` of `expected`, plus `slack`. Something must be expected.
#[track_caller]
pub fn assert_near(what: &str, found: f64, expected: f64, share: f64, slack: f64) {
    println!("{what}: {found} against {expected}");
    assert!(
        expected > 0.0 && (found - expected).abs() <= expected * share + slack,
        "{what} is {found}, not {expected}"
    );
}

/// The value of one series of an exposition, named without its prefix.
#[track_caller]
pub fn metric(exposition: &str, series: &str) -> f64 {
    let value =
        exposition.lines().find_map(|line| line.strip_prefix(&format!("perfweave_{series} ")));
    value.unwrap_or_else(|| panic!("no {series} in:\n{exposition}")).parse().unwrap()
}
