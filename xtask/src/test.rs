//! The test command.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use xtask::shell::{Run, as_root, cache, cargo};
use xtask::tools::{self, Architecture, KERNEL_VERSIONS, PERF_VERSIONS};
use xtask::viewers;

use crate::ebpf;

pub const GUEST_CPUS: u32 = 4;
/// The tests whose outcome depends on the kernel's version.
const KERNEL_TESTS: &str = "kernel::";
/// Those of them that change the machine, and so never run on the host.
const GUEST_TESTS: &str = "kernel::guest::";
/// Tests that need only one guest. Each runs beside this kernel's tests, to save a boot.
const ONE_GUEST_TESTS: [(&str, &str); 2] =
    [("6.1", "in_guest::"), ("latest", "saved::kinds::perfs_")];
/// These time nothing, and so can share this machine with the guests.
const UNTIMED_TESTS: &str = "saved::corpus::";

/// With `includes_slow`, also the tests that are slow, or whose tools are slow to fetch.
pub fn everything(includes_slow: bool) -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["check", "--locked", "--workspace"]).run()?;
    cargo()
        .args([
            "clippy",
            "--locked",
            "--workspace",
            "--all-targets",
            "--all-features",
            "--",
            "-D",
            "warnings",
        ])
        .run()?;
    xtask::licences::check()?;
    ebpf::lint()?;
    ebpf::check()?;
    cargo()
        .args(["test", "--locked", "--workspace", "--lib", "--"])
        .args(includes_slow.then_some("--include-ignored"))
        .run()?;
    let suite = Suite::build(Architecture::HOST)?;
    let later =
        ONE_GUEST_TESTS.map(|(_, name)| name).into_iter().chain([GUEST_TESTS, UNTIMED_TESTS]);
    let skips: Vec<_> = later.flat_map(|name| ["--skip", name].map(str::to_owned)).collect();
    suite.run_here(includes_slow, &skips)?;
    let mut jobs = vec![Job {
        title: "Untimed tests".into(),
        command: suite.command(0, &[], &[UNTIMED_TESTS]),
    }];
    for kernel in KERNEL_VERSIONS {
        let extras = ONE_GUEST_TESTS.into_iter().filter(|&(its_kernel, _)| its_kernel == kernel);
        let filters: Vec<_> = extras.map(|(_, name)| name).chain([KERNEL_TESTS]).collect();
        jobs.push(suite.guest_job(kernel, GUEST_CPUS, &filters)?);
    }
    run_together(jobs)?;
    if includes_slow { crate::install::check() } else { Ok(()) }
}

/// The end-to-end tests, ready to run.
pub struct Suite {
    executable: PathBuf,
    architecture: Architecture,
    environment: Vec<String>,
}

impl Suite {
    /// Also fetches the tools, so that they do not end up belonging to root.
    pub fn build(architecture: Architecture) -> Result<Self> {
        PERF_VERSIONS.into_iter().try_for_each(|version| tools::perf(version).map(drop))?;
        for (package, program) in tools::PROGRAMS {
            tools::packaged(package, program)?;
        }
        viewers::pprof()?;
        tools::qemu(architecture)?;
        tools::busybox(architecture)?;
        let binary = xtask::rust::build_perfweave(architecture)?;
        let arguments = [
            "test",
            "--locked",
            "--workspace",
            "--test",
            "e2e",
            "--no-run",
            "--message-format=json-render-diagnostics",
        ];
        let messages = cargo().args(arguments).read()?;
        let mut messages = messages
            .lines()
            .filter_map(|line| serde_json::from_str::<serde_json::Value>(line).ok());
        let suite = messages
            .find(|message| message["target"]["name"] == "e2e")
            .context("cargo built no test suite")?;
        let environment = vec![
            format!("PERFWEAVE_BINARY={}", binary.display()),
            format!("PERFWEAVE_TOOLS={}", cache()?.display()),
            format!("PERFWEAVE_ARCH={}", architecture.debian_name()),
        ];
        Ok(Self {
            executable: suite["executable"].as_str().context("the suite has no executable")?.into(),
            architecture,
            environment,
        })
    }

    pub fn run_here(&self, includes_slow: bool, arguments: &[String]) -> Result<()> {
        if includes_slow {
            viewers::fetch_slow_ones()?;
        }
        as_root("env")
            .args(&self.environment)
            .arg(&self.executable)
            .arg("--test-threads=1")
            .args(includes_slow.then_some("--include-ignored"))
            .args(arguments)
            .run()
    }

    pub fn run_in_guests(&self, kernels: &[String], cpus: u32, filters: &[String]) -> Result<()> {
        let every_kernel = KERNEL_VERSIONS.map(str::to_owned);
        let kernels = if kernels.is_empty() { &every_kernel } else { kernels };
        let filters = if filters.is_empty() { &[KERNEL_TESTS.to_owned()] } else { filters };
        let jobs = kernels.iter().map(|kernel| self.guest_job(kernel, cpus, filters));
        run_together(jobs.collect::<Result<_>>()?)
    }

    fn guest_job(&self, kernel: &str, cpus: u32, filters: &[impl AsRef<OsStr>]) -> Result<Job> {
        tools::kernel_file(kernel, self.architecture, "vmlinuz")?;
        // The latest has the most to do, and would otherwise end alone beside an idle CPU.
        let niceness = if kernel == "latest" { 0 } else { 2 };
        let machine = [format!("PERFWEAVE_KERNEL={kernel}"), format!("PERFWEAVE_CPUS={cpus}")];
        Ok(Job {
            title: format!("Linux {kernel}, {}, {cpus} CPUs", self.architecture.debian_name()),
            command: self.command(niceness, &machine, filters),
        })
    }

    /// Needs no root.
    fn command(
        &self,
        niceness: u8,
        environment: &[String],
        filters: &[impl AsRef<OsStr>],
    ) -> Command {
        let mut suite = Command::new("nice");
        suite
            .args(["-n", &niceness.to_string(), "env"])
            .args(&self.environment)
            .args(environment)
            .arg(&self.executable);
        suite.arg("--test-threads=1").args(filters);
        suite
    }
}

struct Job {
    title: String,
    command: Command,
}

/// All at once, since a guest's clock stops while it waits for a CPU. Each is printed as it ends.
fn run_together(jobs: Vec<Job>) -> Result<()> {
    let failure = |Job { title, mut command }| {
        let output = command.output();
        let printed = output.as_ref().map_or_else(ToString::to_string, |output| {
            String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
        });
        println!("== {title}\n{printed}");
        (!output.is_ok_and(|output| output.status.success())).then_some(title)
    };
    eprintln!("Running {} suites side by side, which takes some minutes", jobs.len());
    let failed: Vec<_> = std::thread::scope(|scope| {
        let workers: Vec<_> =
            jobs.into_iter().map(|job| scope.spawn(move || failure(job))).collect();
        workers
            .into_iter()
            .filter_map(|worker| worker.join().expect("it only runs a command"))
            .collect()
    });
    ensure!(failed.is_empty(), "tests failed: {}", failed.join("; "));
    Ok(())
}
