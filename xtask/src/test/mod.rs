//! The test commands: which tests run where.

mod suite;

use anyhow::Result;
use xtask::harness::Results;
use xtask::rust::Profile;
use xtask::shell::{Run, cargo, workspace};
use xtask::tools::{Architecture, KERNEL_VERSIONS, OLDEST_KERNEL};
use xtask::viewers;

use crate::{ebpf, install};
pub use suite::GUEST_CPUS;
use suite::{Selection, Suite};

/// The tests whose outcome depends on the kernel's version.
const KERNEL_TESTS: &str = "kernel::";
/// The tests that change the machine or need an idle one, and so never run on the host. The first
/// group is among the kernel tests, and the second needs only one kernel.
const GUEST_TESTS: [&str; 2] = ["kernel::guest::", "in_guest::"];
/// These are skipped unless the public recordings are there.
const CORPUS_TESTS: &str = "saved::corpus::";

/// With `is_wide`, also the other kernels, the other processor, the slow tests and installing, all with the release
/// build.
pub fn everything(is_wide: bool) -> Result<()> {
    let profile = if is_wide { Profile::Release } else { Profile::Quick };
    let suite = Suite::build_after(Architecture::HOST, profile, lint)?;
    let mut results = Results::default();
    results.run(suite.unit_jobs(is_wide));
    if is_wide {
        viewers::fetch_slow_ones()?;
    }
    let elsewhere = [&GUEST_TESTS[..], &[CORPUS_TESTS]].concat();
    let host = Selection { names: &[], except: &elsewhere, includes_ignored: is_wide };
    let guest = Selection { includes_ignored: is_wide, ..Selection::of(&GUEST_TESTS) };
    let has_corpus = workspace().join("../shared/corpus").exists();
    let corpus = Selection { includes_ignored: has_corpus, ..Selection::of(&[CORPUS_TESTS]) };
    results.run([
        suite.host_job(host)?,
        suite.guest_job(OLDEST_KERNEL, GUEST_CPUS, guest)?,
        suite.reading_job(corpus),
    ]);
    if is_wide {
        run_on_other_machines(&suite, &mut results)?;
        ebpf::build("probes")?;
        install::check()?;
    }
    results.conclude()
}

fn lint() -> Result<()> {
    for arguments in [
        "fmt --all --check",
        "check --locked --workspace",
        "clippy --locked --workspace --all-targets --all-features -- -D warnings",
    ] {
        cargo().args(arguments.split(' ')).run()?;
    }
    xtask::import_cycles::check()?;
    xtask::licences::check()?;
    ebpf::lint()?;
    ebpf::check()
}

fn run_on_other_machines(suite: &Suite, results: &mut Results) -> Result<()> {
    let every = Selection::of(&[KERNEL_TESTS]);
    let mut jobs = vec![Suite::build(Architecture::FOREIGN, Profile::Release)?.guest_job(
        OLDEST_KERNEL,
        GUEST_CPUS,
        every,
    )?];
    for kernel in KERNEL_VERSIONS {
        let has_run: &[_] = if kernel == OLDEST_KERNEL { &GUEST_TESTS } else { &[] };
        jobs.push(suite.guest_job(kernel, GUEST_CPUS, Selection { except: has_run, ..every })?);
    }
    results.run(jobs);
    Ok(())
}

/// The end-to-end tests whose names contain one of `names`.
pub fn chosen(includes_slow: bool, names: &[String]) -> Result<()> {
    let suite = Suite::build(Architecture::HOST, Profile::Quick)?;
    if includes_slow {
        viewers::fetch_slow_ones()?;
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let selection = Selection { includes_ignored: includes_slow, ..Selection::of(&names) };
    let mut results = Results::default();
    results.run([suite.host_job(selection)?]);
    results.conclude()
}

/// Without `kernels` on each, and without `names` the kernel tests.
pub fn in_guests(
    kernels: &[String],
    architecture: Architecture,
    cpus: u32,
    names: &[String],
) -> Result<()> {
    fn given_or<'a>(given: &'a [String], usual: &[&'a str]) -> Vec<&'a str> {
        if given.is_empty() { usual.to_vec() } else { given.iter().map(String::as_str).collect() }
    }
    let (suite, names) =
        (Suite::build(architecture, Profile::Quick)?, given_or(names, &[KERNEL_TESTS]));
    let kernels = given_or(kernels, &KERNEL_VERSIONS).into_iter();
    let jobs = kernels.map(|kernel| suite.guest_job(kernel, cpus, Selection::of(&names)));
    let mut results = Results::default();
    results.run(jobs.collect::<Result<Vec<_>>>()?);
    results.conclude()
}
