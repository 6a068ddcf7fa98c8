//! `perfweave doctor`: finds out whether this machine can record, and what it lacks.

use std::io::{self, Write};

use super::capture::kernel_features::{self, Feature};
use super::capture::perf_rings::RingPlan;
use super::capture::probe_settings::ProbeOptions;
use super::capture::probes::Probes;
use super::capture::rings::PerfRings;
use super::capture::target::Target;
use crate::events::cpus::CpuSet;
use crate::host::btf::{self, Btf};
use crate::host::checks::{self, Check, Status};
use crate::host::kernel_bugs::{Bug, KernelDescription, Response};
use crate::host::limits;

#[derive(serde::Serialize)]
pub struct Diagnosis {
    checks: Vec<Check>,
    features: Vec<Feature>,
    kernel_bugs: Vec<&'static Bug>,
}

impl Diagnosis {
    pub fn of_this_machine() -> Self {
        let mut checks = checks::all();
        let bytes = btf::read().unwrap_or_default();
        // Unreadable BTF is no error here. It makes the trial fail, and the diagnosis must still be printed.
        let btf = Btf::parse(&bytes).ok();
        let kernel_bugs =
            btf.as_ref().map_or(Vec::new(), |btf| KernelDescription::of_running(btf).bugs());
        let can_record = checks.iter().all(|check| check.status != Status::Failed)
            && checks.push_mut(trial()).status == Status::Ok;
        let features =
            btf.filter(|_| can_record).map_or(Vec::new(), |btf| kernel_features::all(&btf));
        Self { checks, features, kernel_bugs }
    }

    pub fn is_all_well(&self) -> bool {
        self.checks.iter().all(|check| check.status == Status::Ok)
    }

    pub fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let Self { checks, features, kernel_bugs } = self;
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
        // A bug for which perfweave refuses to run is skipped, because the failed trial has already named it.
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
}

/// Loads the probes and opens a perf ring, to test what the other checks only predict.
fn trial() -> Check {
    limits::raise();
    let attempt = || {
        let ring_bytes = rustix::param::page_size();
        let cpu_span = CpuSet::possible()?.span();
        let target = &Target::Everything;
        Probes::load(&ProbeOptions {
            runtimes_bytes: 0,
            handlers: &[],
            sockets: None,
            requests_bytes: rustix::param::page_size() as u32,
            target,
            wants_scheduler: true,
            only_target: false,
            times_interrupts: false,
            off_cpu_min: None,
            naming_min: None,
            copies_stacks: false,
            reads_blocked_stacks: false,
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
