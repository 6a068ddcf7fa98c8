//! The test command.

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

/// With `includes_slow`, also the tests whose tools are slow to fetch.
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
    cargo().args(["test", "--locked", "--workspace", "--lib"]).run()?;
    let suite = Suite::build(Architecture::HOST)?;
    suite.run_here(includes_slow, &["--skip".into(), GUEST_TESTS.into()])?;
    suite.run_in_guests(&[], GUEST_CPUS, &[])?;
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

    /// Runs a guest on each of our CPUs at a time, as far as there are kernels.
    pub fn run_in_guests(&self, kernels: &[String], cpus: u32, filters: &[String]) -> Result<()> {
        let every_kernel = KERNEL_VERSIONS.map(str::to_owned);
        let kernels = if kernels.is_empty() { &every_kernel } else { kernels };
        let filters = if filters.is_empty() { &[KERNEL_TESTS.to_owned()] } else { filters };
        for kernel in kernels {
            tools::kernel_file(kernel, self.architecture, "vmlinuz")?;
        }
        let run = |kernel: &String| {
            let machine = [format!("PERFWEAVE_KERNEL={kernel}"), format!("PERFWEAVE_CPUS={cpus}")];
            let mut suite = Command::new("env");
            let output = suite
                .args(&self.environment)
                .args(machine)
                .arg(&self.executable)
                .arg("--test-threads=1")
                .args(filters)
                .output();
            let output = output.ok()?;
            let [out, errors] =
                [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
            println!(
                "== Linux {kernel}, {}, {cpus} CPUs\n{out}{errors}",
                self.architecture.debian_name()
            );
            output.status.success().then_some(())
        };
        let share = kernels.len().div_ceil(std::thread::available_parallelism()?.get());
        let failed: Vec<_> = std::thread::scope(|scope| {
            let failures_of = |kernels| {
                move || {
                    <[String]>::iter(kernels)
                        .filter(|kernel| run(kernel).is_none())
                        .collect::<Vec<_>>()
                }
            };
            let workers: Vec<_> =
                kernels.chunks(share).map(|kernels| scope.spawn(failures_of(kernels))).collect();
            workers
                .into_iter()
                .flat_map(|worker| worker.join().expect("a worker only runs a command"))
                .collect()
        });
        ensure!(failed.is_empty(), "tests failed on Linux {failed:?}");
        Ok(())
    }
}
