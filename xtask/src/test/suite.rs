//! Builds the test programs, fetches their tools, and makes the commands that run them.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use xtask::harness::{self, Job};
use xtask::rust::{Profile, build_perfweave};
use xtask::shell::{Run, as_root, cache, cargo};
use xtask::tools::{self, Architecture, OLDEST_KERNEL, PERF_VERSIONS};
use xtask::viewers;

pub const GUEST_CPUS: u32 = 4;
/// Used in place of a host that cannot record.
const FALLBACK_KERNEL: &str = "latest";

/// Some of the end-to-end tests, by parts of their names.
#[derive(Clone, Copy)]
pub struct Selection<'a> {
    /// Empty for all.
    pub names: &'a [&'a str],
    pub except: &'a [&'a str],
    pub includes_ignored: bool,
}

impl<'a> Selection<'a> {
    pub fn of(names: &'a [&'a str]) -> Self {
        Self { names, except: &[], includes_ignored: false }
    }
}

pub struct Suite {
    unit_tests: Vec<PathBuf>,
    end_to_end: PathBuf,
    /// perfweave for this machine.
    host_binary: PathBuf,
    architecture: Architecture,
    environment: Vec<String>,
}

impl Suite {
    pub fn build(architecture: Architecture, profile: Profile) -> Result<Self> {
        Self::build_after(architecture, profile, || Ok(()))
    }

    /// The tools are fetched here, and not by the tests, so that they do not belong to root. The
    /// fetching and the build of perfweave overlap with `first` and with the build of the tests.
    pub fn build_after(
        architecture: Architecture,
        profile: Profile,
        first: fn() -> Result<()>,
    ) -> Result<Self> {
        std::thread::scope(|scope| {
            let fetching = scope.spawn(|| fetch_tools(architecture));
            let building = scope.spawn(|| build_perfweave(Architecture::HOST, profile));
            first()?;
            let (unit_tests, end_to_end) = compile_tests()?;
            fetching.join().expect("it only runs commands")?;
            let host_binary = building.join().expect("it only runs a command")?;
            let binary = match architecture {
                Architecture::HOST => host_binary.clone(),
                foreign => build_perfweave(foreign, profile)?,
            };
            let environment = vec![
                harness::ENVIRONMENT.to_owned(),
                format!("PERFWEAVE_BINARY={}", binary.display()),
                format!("PERFWEAVE_HOST_BINARY={}", host_binary.display()),
                format!("PERFWEAVE_TOOLS={}", cache()?.display()),
                format!("PERFWEAVE_ARCH={}", architecture.debian_name()),
            ];
            Ok(Self { unit_tests, end_to_end, host_binary, architecture, environment })
        })
    }

    pub fn unit_jobs(&self, includes_ignored: bool) -> impl Iterator<Item = Job> {
        self.unit_tests.iter().map(move |program| {
            let mut command = Command::new("env");
            command.args(&self.environment).arg(program);
            command.args(includes_ignored.then_some("--include-ignored"));
            Job { place: "unit".to_owned(), command }
        })
    }

    /// Where `doctor` finds this machine lacking, the job says so and uses a guest.
    pub fn host_job(&self, selection: Selection) -> Result<Job> {
        let doctor = as_root(&self.host_binary).arg("doctor").output();
        let doctor = doctor.context("cannot run perfweave as root; install sudo")?;
        if doctor.status.success() {
            return Ok(self.job("host".to_owned(), as_root("env"), selection));
        }
        eprintln!(
            "This machine cannot run the probes in full, so its tests run in a guest, which is slow:\n{}",
            String::from_utf8_lossy(&[doctor.stdout, doctor.stderr].concat())
        );
        let job = self.guest_job(FALLBACK_KERNEL, GUEST_CPUS, selection)?;
        Ok(Job { place: format!("{}, in place of the host", job.place), ..job })
    }

    /// Needs no root.
    pub fn guest_job(&self, kernel: &str, cpus: u32, selection: Selection) -> Result<Job> {
        tools::kernel_file(kernel, self.architecture, "vmlinuz")?;
        let mut env = Command::new("env");
        env.args([format!("PERFWEAVE_KERNEL={kernel}"), format!("PERFWEAVE_CPUS={cpus}")]);
        Ok(self.job(format!("Linux {kernel} {}", self.architecture.debian_name()), env, selection))
    }

    /// For tests that only read files.
    pub fn reading_job(&self, selection: Selection) -> Job {
        self.job("files".to_owned(), Command::new("env"), selection)
    }

    fn job(&self, place: String, mut env: Command, selection: Selection) -> Job {
        env.args(&self.environment).arg(&self.end_to_end).arg("--test-threads=1");
        env.args(selection.includes_ignored.then_some("--include-ignored"));
        env.args(selection.except.iter().flat_map(|name| ["--skip", name])).args(selection.names);
        Job { place, command: env }
    }
}

/// The programs of the unit tests, and that of the end-to-end tests.
fn compile_tests() -> Result<(Vec<PathBuf>, PathBuf)> {
    let arguments = "test --locked --workspace --lib --test e2e --no-run --message-format=json-render-diagnostics";
    let messages = cargo().args(arguments.split(' ')).read()?;
    let messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let (mut unit_tests, mut end_to_end) = (Vec::new(), None);
    for message in messages.filter(|message| message["profile"]["test"] == true) {
        let program = message["executable"].as_str().context("a test has no executable")?;
        if message["target"]["name"] == "e2e" {
            end_to_end = Some(program.into());
        } else {
            unit_tests.push(program.into());
        }
    }
    Ok((unit_tests, end_to_end.context("cargo built no end-to-end tests")?))
}

fn fetch_tools(architecture: Architecture) -> Result<()> {
    PERF_VERSIONS.into_iter().try_for_each(|version| tools::perf(version).map(drop))?;
    for (package, program) in tools::PROGRAMS {
        tools::packaged(package, program)?;
    }
    viewers::pprof()?;
    viewers::duckdb()?;
    tools::qemu(architecture)?;
    tools::busybox(architecture)?;
    tools::kernel_file(OLDEST_KERNEL, architecture, "vmlinuz").map(drop)
}
