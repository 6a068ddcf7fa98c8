use std::io::{self, Write};

use anyhow::Result;

use super::common::{FINDINGS, FINE, print_json};
use crate::capture::kernel_features::{self, Feature};
use crate::capture::perf_rings::RingPlan;
use crate::capture::probes::{ProbeOptions, Probes};
use crate::capture::rings::PerfRings;
use crate::capture::target::Target;
use crate::host::btf::{self, Btf};
use crate::host::checks::{Check, Status};
use crate::host::cpus::CpuSet;
use crate::host::{checks, limits};

/// Check that this machine can record, and say how to fix what it lacks
///
/// Exits with 0 if all is well, and with 1 if a recording would fail or see less. A feature that
/// needs a newer kernel is listed, and does not change the status.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sudo perfweave doctor\n  perfweave doctor --json")]
pub struct Arguments {
    /// Print the checks as JSON
    #[arg(long)]
    json: bool,
}

#[derive(serde::Serialize)]
struct Report<'a> {
    checks: &'a [Check],
    features: &'a [Feature],
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let mut checks = checks::all();
        let mut features = Vec::new();
        if checks.iter().all(|check| check.status != Status::Failed) {
            // BTF that cannot be read is a failed trial, which must still be printed.
            if checks.push_mut(trial()).status == Status::Ok {
                features = kernel_features::all(&Btf::parse(&btf::read()?)?);
            }
        }
        if self.json {
            print_json(&Report { checks: &checks, features: &features })?;
        } else {
            print_text(&checks, &features)?;
        }
        Ok(if checks.iter().all(|check| check.status == Status::Ok) { FINE } else { FINDINGS })
    }
}

/// Does what the other checks only predict.
fn trial() -> Check {
    limits::raise();
    let attempt = || {
        let ring_bytes = rustix::param::page_size();
        let cpu_span = CpuSet::possible()?.span();
        let target = &Target::Everything;
        Probes::load(&ProbeOptions {
            handlers: &[],
            requests_bytes: rustix::param::page_size() as u32,
            target,
            wants_scheduler: true,
            only_target: false,
            times_interrupts: false,
            off_cpu_min: None,
            naming_min: None,
            copies_stacks: false,
            lifecycle_bytes: 1 << 20,
            ring_bytes: vec![ring_bytes; cpu_span as usize],
        })?;
        PerfRings::new(None, 0)?.add(RingPlan::side_band(ring_bytes, false))
    };
    match attempt() {
        Ok(()) => Check::ok("trial", "the probes load and perf events open"),
        Err(error) => {
            let error = format!("{error:#}");
            let (problem, fix) =
                error.split_once("; ").unwrap_or((&error, "run with -v for the details"));
            Check::not_ok("trial", Status::Failed, problem, fix)
        }
    }
}

fn print_text(checks: &[Check], features: &[Feature]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for check in checks {
        let status = match check.status {
            Status::Ok => "ok",
            Status::Limited => "LIMITED",
            Status::Failed => "FAILED",
        };
        writeln!(out, "{status:8} {}", check.message)?;
        if let Some(fix) = &check.fix {
            writeln!(out, "{:8} fix: {fix}", "")?;
        }
    }
    for Feature { description, needs, .. } in features.iter().filter(|of| !of.available) {
        writeln!(out, "{:8} {description} (needs {needs})", "lacks")?;
    }
    Ok(())
}
