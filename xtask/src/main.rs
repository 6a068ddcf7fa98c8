//! The project's tasks: `cargo xtask --help` lists them.

mod bench;
mod ebpf;
mod install;
mod test;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use xtask::rust::Profile;
use xtask::shell::as_root;
use xtask::tools::{self, Architecture};

/// Builds, runs, tests and benchmarks perfweave, fetching what each task needs
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build perfweave and run it as root
    #[command(disable_help_flag = true)]
    Run {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Run the latest perf as root, without installing it
    #[command(disable_help_flag = true)]
    Perf {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Run the lints, and the tests here and in a guest of the oldest kernel
    Test {
        /// Also run the kernel tests on every kernel and on the other processor, the slow tests, and those of installing
        #[arg(long)]
        all: bool,
        /// Run only the end-to-end tests whose names contain one of these, on this machine
        filters: Vec<String>,
    },
    /// Run the kernel tests in QEMU guests
    Vm {
        /// 5.10, 6.1, 6.12 or latest [default: each]
        #[arg(long)]
        kernel: Vec<String>,
        #[arg(long, default_value_t = test::GUEST_CPUS)]
        cpus: u32,
        #[arg(long)]
        arch: Option<Architecture>,
        /// Run the end-to-end tests whose names contain one of these instead
        filters: Vec<String>,
    },
    /// Rebuild the committed probe object
    Ebpf {
        /// Only fail if it is stale
        #[arg(long)]
        check: bool,
    },
    /// Build a tarball and a Debian package in target/dist
    Dist {
        /// Then install it in every way that users can, and try each in a guest
        #[arg(long)]
        check: bool,
    },
    /// Measure what tracing costs, beside perf
    Bench(bench::Arguments),
}

fn run(task: Task) -> Result<()> {
    match task {
        Task::Run { arguments } => {
            let binary = xtask::rust::build_perfweave(Architecture::HOST, Profile::Quick)?;
            Err(as_root(binary).args(arguments).exec().into())
        }
        Task::Perf { arguments } => {
            Err(as_root(tools::perf("latest")?).args(arguments).exec().into())
        }
        Task::Test { all, filters } if filters.is_empty() => test::everything(all),
        Task::Test { all, filters } => test::chosen(all, &filters),
        Task::Vm { kernel, cpus, arch, filters } => {
            test::in_guests(&kernel, arch.unwrap_or(Architecture::HOST), cpus, &filters)
        }
        Task::Ebpf { check: true } => ebpf::check(),
        Task::Ebpf { check: false } => ebpf::rebuild(),
        Task::Dist { check: true } => install::check(),
        Task::Dist { check: false } => xtask::dist::build()
            .map(|built| println!("{}\n{}", built.tarball.display(), built.deb.display())),
        Task::Bench(arguments) => bench::run(&arguments),
    }
}

fn main() -> ExitCode {
    run(Task::parse()).map_or_else(
        |error| {
            eprintln!("xtask: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
