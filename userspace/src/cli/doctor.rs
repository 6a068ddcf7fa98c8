use std::io::{self, Write};

use anyhow::Result;

use super::common::{FINDINGS, FINE, print_json};
use crate::events::cpus::CpuSet;
use crate::host::btf::{self, Btf};
use crate::host::checks::{Check, Status};
use crate::host::kernel_bugs::{Bug, KernelDescription, Response};
use crate::host::{checks, limits};
use crate::live::capture::kernel_features;
use crate::live::capture::kernel_features::Feature;
use crate::live::capture::perf_rings::RingPlan;
use crate::live::capture::probe_settings::ProbeOptions;
use crate::live::capture::probes::Probes;
use crate::live::capture::rings::PerfRings;
use crate::live::capture::target::Target;

/// Check that this machine can record, and say how to fix what it lacks
///
/// Exits with 0 if all is well, and with 1 if a recording would fail or see less. A feature that
/// needs a newer kernel is listed, as is each known bug that this kernel may have. Neither changes the status.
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
    kernel_bugs: &'a [&'static Bug],
}

impl Arguments {
    pub fn run(self) -> Result<u8> {
        let mut checks = checks::all();
        let bytes = btf::read().unwrap_or_default();
        // BTF that cannot be read is a failed trial, which must still be printed.
        let btf = Btf::parse(&bytes).ok();
        let kernel_bugs =
            btf.as_ref().map_or(Vec::new(), |btf| KernelDescription::of_running(btf).bugs());
        let can_record = checks.iter().all(|check| check.status != Status::Failed)
            && checks.push_mut(trial()).status == Status::Ok;
        let features =
            btf.filter(|_| can_record).map_or(Vec::new(), |btf| kernel_features::all(&btf));
        let report = Report { checks: &checks, features: &features, kernel_bugs: &kernel_bugs };
        if self.json {
            print_json(&report)?;
        } else {
            print_text(&report)?;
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
            avoided: 0,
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

fn print_text(&Report { checks, features, kernel_bugs }: &Report) -> io::Result<()> {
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
    // The failed trial has named a bug for which perfweave refuses to run.
    for Bug { effect, reference, response, action, .. } in
        kernel_bugs.iter().filter(|bug| bug.response != Response::Refused)
    {
        writeln!(out, "{:8} this kernel may have {reference}: {effect}", "bug")?;
        writeln!(
            out,
            "{:8} {}: {action}",
            "",
            if *response == Response::Avoided { "avoided" } else { "rare" }
        )?;
    }
    Ok(())
}
