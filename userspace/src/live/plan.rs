//! From options to running rings: the file's events, the rings and their sizes.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;
use rustix::thread::CapabilitySet;

use super::Capture;
use crate::capture::batch::Role;
use crate::capture::event_names;
use crate::capture::perf_rings::RingPlan;
use crate::capture::probes::{ProbeOptions, Probes};
use crate::capture::rings::PerfRings;
use crate::capture::sampling::{CallGraph, Request, Sampling};
use crate::capture::target::Target;
use crate::event::catalog::{Catalog, PerfEvent, own_tracepoints};
use crate::event::tracepoint::Recorded;
use crate::format::attr::Attr;
use crate::host::cgroup::Hierarchy;
use crate::host::checks::has_capability;
use crate::host::cpus::CpuSet;

/// Room for a few of the largest records that have no user stack in them.
pub const LEAST_RING_BYTES: usize = 32 << 10;

pub struct Plan {
    pub possible: CpuSet,
    pub online: CpuSet,
    pub sampling: Sampling,
    triggers: Vec<PerfEvent>,
    rings_bytes: usize,
}

impl Plan {
    pub fn new(capture: &Capture) -> Result<Self> {
        let (possible, online) = (CpuSet::possible()?, CpuSet::online()?);
        let selected = capture.cpus.as_ref().unwrap_or(&online);
        if let Some(cpu) = selected.0.difference(&possible.0).next() {
            bail!("there is no CPU {cpu}; this machine has {possible}");
        }
        let cpus = CpuSet(&selected.0 & &online.0);
        ensure!(!cpus.0.is_empty(), "CPU {selected} is offline; choose among {online}");
        let Capture { wants_samples, rate, call_graph, .. } = *capture;
        let sampling = Sampling::settle(&Request {
            event_names: &capture.event_names,
            wants_samples,
            rate,
            call_graph,
            cpus: &cpus,
        })?;
        ensure!(
            capture.wants_scheduler || !sampling.is_empty(),
            "--no-samples and --no-sched leave nothing to record; drop one, or add -e"
        );
        let triggers = event_names::resolve(&capture.trigger_names)?;
        Ok(Self { possible, online, sampling, triggers, rings_bytes: capture.budget.rings_bytes })
    }

    fn ring_bytes(&self, wanted_bytes: usize) -> usize {
        ring_share(self.rings_bytes, self.possible.span(), wanted_bytes)
    }

    /// Without CAP_IPC_LOCK, a CPU's perf rings must fit in 516 KiB together.
    fn perf_ring_bytes(&self, wanted_bytes: usize) -> usize {
        self.ring_bytes(if has_capability(CapabilitySet::IPC_LOCK) {
            wanted_bytes
        } else {
            128 << 10
        })
    }

    /// Starts the side-band. It comes first, so that it sees all that the rest of start-up does.
    pub fn open_side_band(&self, capture: &Capture) -> Result<PerfRings> {
        let mut rings = PerfRings::new(capture.cpus.clone())?;
        // The kernel serves the newest event first, so the doorbell rings after the record is there.
        if self.needs_mappings(capture) {
            rings.add(RingPlan::doorbell())?;
        }
        rings.add(RingPlan::side_band(
            self.perf_ring_bytes(512 << 10),
            self.sampling.is_unwound_later(),
        ))?;
        Ok(rings)
    }

    /// Whether anything in the file will have an address in user space.
    pub fn needs_mappings(&self, capture: &Capture) -> bool {
        !self.sampling.is_empty() || capture.off_cpu_min.is_some()
    }

    /// 4 MiB describe 10,000 threads at once. One that does not fit is described at its next switch.
    fn lifecycle_bytes(&self, capture: &Capture) -> u32 {
        let least_bytes = if capture.off_cpu_min.is_some() { 16 << 20 } else { 4 << 20 };
        let wanted_bytes =
            (self.possible.span() as usize * (128 << 10)).clamp(least_bytes, 32 << 20);
        1 << wanted_bytes.next_power_of_two().min(self.rings_bytes).ilog2()
    }

    pub fn load_probes(&self, capture: &Capture) -> Result<Probes> {
        let ring_bytes = capture.ring_bytes.unwrap_or(self.ring_bytes(4 << 20));
        Probes::load(&ProbeOptions {
            target: &capture.target,
            wants_scheduler: capture.wants_scheduler,
            only_target: capture.only_target,
            times_interrupts: capture.times_interrupts,
            off_cpu_min: capture.off_cpu_min,
            cpu_span: self.possible.span(),
            lifecycle_bytes: self.lifecycle_bytes(capture),
            ring_bytes: if capture.wants_scheduler {
                ring_bytes
            } else {
                rustix::param::page_size()
            },
        })
    }

    /// Lists the file's events, and opens those that perf_event delivers.
    pub fn open_events(
        &self,
        capture: &Capture,
        probes: &Probes,
        rings: &mut PerfRings,
    ) -> Result<Catalog> {
        let Sampling { samplers, tracepoints, call_graph } = &self.sampling;
        let is_dwarf = self.sampling.is_unwound_later();
        let bytes = |usual| {
            capture.ring_bytes.unwrap_or(self.perf_ring_bytes(if is_dwarf {
                8 << 20
            } else {
                usual
            }))
        };
        let mut catalog = Catalog::default();

        for sampler in samplers {
            let mut plan = RingPlan::new(
                Role::Sampler(catalog.add(sampler)),
                vec![named(sampler)],
                bytes(512 << 10),
            );
            plan.filter = probes.sample_filter.as_ref().map(OwnedFd::try_clone).transpose()?;
            rings.add(plan)?;
        }
        if samplers.is_empty() {
            catalog.add(&Sampling::placeholder());
        }
        for tracepoint in own_tracepoints() {
            let is_wanted = match tracepoint.recorded {
                Recorded::Always => true,
                Recorded::WithScheduler => capture.wants_scheduler,
                Recorded::WithIrq => capture.times_interrupts,
                Recorded::WithOffCpu => false,
            };
            if is_wanted {
                catalog.add_own(tracepoint);
            }
        }

        let mut groups: Vec<(FxHashMap<u16, u32>, Vec<_>)> = Vec::new();
        for tracepoint in tracepoints {
            let id = tracepoint.attr.config as u16;
            let ring = groups.iter().take_while(|(events, _)| events.contains_key(&id)).count();
            groups.resize_with(groups.len().max(ring + 1), Default::default);
            groups[ring].0.insert(id, catalog.add(tracepoint));
            groups[ring].1.push(named(tracepoint));
        }
        for (indices, events) in groups {
            let mut plan =
                RingPlan::new(Role::Tracepoints(Arc::new(indices)), events, bytes(4 << 20));
            plan.cgroup = perf_event_cgroup(&capture.target)?;
            rings.add(plan)?;
        }
        if *call_graph == Some(CallGraph::Deferred) {
            rings.add(RingPlan::deferred_chains(bytes(512 << 10)))?;
        }
        if !self.triggers.is_empty() {
            let events = self.triggers.iter().map(named).collect();
            let mut plan = RingPlan::new(Role::Trigger, events, rustix::param::page_size());
            plan.cgroup = perf_event_cgroup(&capture.target)?;
            rings.add(plan)?;
        }
        Ok(catalog)
    }
}

/// `wanted_bytes` for each CPU, or less where that would be over the budget.
pub fn ring_share(budget_bytes: usize, cpus: u32, wanted_bytes: usize) -> usize {
    let share = (budget_bytes / cpus as usize).max(LEAST_RING_BYTES);
    wanted_bytes.min(1 << share.ilog2()).max(rustix::param::page_size())
}

fn named(event: &PerfEvent) -> (String, Attr) {
    (event.name.clone(), event.attr)
}

/// A BPF filter on a tracepoint would act on every perf session's events, so perf_event has to
/// do the filtering by cgroup itself, which it can in one hierarchy only.
fn perf_event_cgroup(target: &Target) -> Result<Option<OwnedFd>> {
    let Target::Cgroup(cgroup) = target else { return Ok(None) };
    let is_on_v1 = Hierarchy::all().iter().any(|hierarchy| hierarchy.has_v1("perf_event"));
    ensure!(
        cgroup.hierarchy.has_v1("perf_event")
            || (cgroup.hierarchy.v1_options.is_none() && !is_on_v1),
        "tracepoints can be limited only to a cgroup of the perf_event controller's hierarchy; give -G one of those, or use -p"
    );
    Ok(Some(cgroup.folder.try_clone()?.into()))
}
