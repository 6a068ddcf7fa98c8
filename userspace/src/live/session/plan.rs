//! Turns the options of a capture into running rings: chooses the file's events, the rings and their sizes.

use std::iter::repeat_n;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustc_hash::FxHashMap;

use super::Capture;
use crate::events::catalog::{Catalog, PerfEvent, own_tracepoints};
use crate::events::cpus::CpuSet;
use crate::events::perf_data::attr::{Attr, field, flag, kind};
use crate::events::perfweave_events::ParkedStack;
use crate::events::tracepoint::{Payload, Recorded};
use crate::host::cgroup::Hierarchy;
use crate::live::capture::batch::Role;
use crate::live::capture::event_names;
use crate::live::capture::kernel_features::has_kprobes;
use crate::live::capture::off_cpu::BlockSamples;
use crate::live::capture::perf_rings::RingPlan;
use crate::live::capture::probe_settings::ProbeOptions;
use crate::live::capture::probes::Probes;
use crate::live::capture::ring_sizes::{
    largest_lockable, least_stacks_ring_bytes, lockable_bytes, ring_share, scheduler_rings,
};
use crate::live::capture::rings::PerfRings;
use crate::live::capture::sampling::{
    CallGraph, Sampling, SamplingOptions, UNWIND_STACK_BYTES, with_user_stack,
};
use crate::live::capture::target::Target;
use crate::programs::unwind::{HeldBinaries, Processor, Unwinder};

const SIDE_BAND_BYTES: usize = 512 << 10;
/// The usual size of the ring of each sampled event, and of the rings of deferred call chains and of blocks' stacks.
const SAMPLES_BYTES: usize = 512 << 10;
const TRACEPOINTS_BYTES: usize = 4 << 20;
/// The size that replaces [`SAMPLES_BYTES`] and [`TRACEPOINTS_BYTES`] when samples carry the user stack.
const STACKS_BYTES: usize = 8 << 20;
const SCHEDULER_BYTES: usize = 4 << 20;
/// The usual size of the requests ring, which all CPUs share.
const REQUESTS_BYTES: usize = 16 << 20;
/// One CPU's share of the ring of `--runtimes`, which holds half a second of stacks that are 40 frames deep.
const RUNTIMES_BYTES_PER_CPU: usize = 512 << 10;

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
        let Capture { wants_samples, rate, call_graph, scope, .. } = *capture;
        let sampling = Sampling::settle(&SamplingOptions {
            event_names: &capture.event_names,
            wants_samples,
            rate,
            call_graph,
            walks_user_stacks: capture.walks_user_stacks(),
            scope,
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
        ring_share(self.rings_bytes, self.online.0.len(), wanted_bytes)
    }

    /// Returns `usual_bytes`, or [`STACKS_BYTES`] if samples carry the user stack.
    fn data_bytes(&self, usual_bytes: usize) -> usize {
        let has_stacks = self.sampling.is_unwound_later() || self.is_unwound();
        if has_stacks { STACKS_BYTES } else { usual_bytes }
    }

    fn is_unwound(&self) -> bool {
        self.sampling.unwound_stack_bytes().is_some()
    }

    /// Returns whether the probes copy the stacks of long blocks.
    fn copies_block_stacks(&self, capture: &Capture) -> bool {
        // When `unwind` stands in for `fp` to avoid a kernel bug, a kernel without kprobes is not asked for the copies,
        // and blocks get only their kernel frames.
        let can_copy = capture.walks_user_stacks() || has_kprobes();
        self.is_unwound() && capture.off_cpu_min.is_some() && can_copy
    }

    /// Returns `wanted_bytes`, reduced to fit the budget and the limit on locked memory, which perf rings count
    /// towards.
    fn perf_ring_bytes(&self, capture: &Capture, wanted_bytes: usize) -> usize {
        let Sampling { samplers, tracepoints, call_graph } = &self.sampling;
        let sample_rings = samplers.len()
            + usize::from(*call_graph == Some(CallGraph::Deferred))
            + usize::from(self.copies_block_stacks(capture));
        let data = repeat_n(SAMPLES_BYTES, sample_rings)
            .chain(repeat_n(TRACEPOINTS_BYTES, tracepoint_rings(tracepoints).len()))
            .map(|usual| capture.ring_bytes.unwrap_or(self.ring_bytes(self.data_bytes(usual))));
        let all: Vec<_> = data.chain([self.ring_bytes(SIDE_BAND_BYTES)]).collect();
        let largest_bytes = largest_lockable(lockable_bytes(), self.online.0.len(), &all);
        self.ring_bytes(wanted_bytes.min(largest_bytes))
    }

    /// Starts the side-band. It is started first, so that it sees everything that the rest of start-up does.
    pub fn open_side_band(&self, capture: &Capture) -> Result<PerfRings> {
        let mut rings = PerfRings::new(capture.cpus.clone(), 2 * capture.budget.backlog_bytes)?;
        // The kernel serves the newest event first. The doorbell is therefore opened before the side-band, so that it
        // rings only after the side-band has the record.
        if self.needs_mappings(capture) || capture.uprobes.is_some() {
            rings.add(RingPlan::doorbell())?;
        }
        rings.add(RingPlan::side_band(
            self.perf_ring_bytes(capture, SIDE_BAND_BYTES),
            self.sampling.is_unwound_later(),
        ))?;
        Ok(rings)
    }

    /// Returns whether anything in the file will have an address in user space.
    pub fn needs_mappings(&self, capture: &Capture) -> bool {
        !self.sampling.is_empty() || capture.off_cpu_min.is_some()
    }

    /// Returns the size of the lifecycle ring. 4 MiB can describe 10,000 threads at once, and a thread whose
    /// description does not fit is described at its next switch.
    fn lifecycle_bytes(&self, capture: &Capture) -> u32 {
        let least_bytes = if capture.off_cpu_min.is_some() { 16 << 20 } else { 4 << 20 };
        let wanted_bytes = (self.online.0.len() * (128 << 10)).clamp(least_bytes, 32 << 20);
        1 << wanted_bytes.next_power_of_two().min(self.rings_bytes).ilog2()
    }

    fn requests_bytes(&self, capture: &Capture) -> u32 {
        let wanted_bytes = capture.ring_bytes.unwrap_or(REQUESTS_BYTES).min(self.rings_bytes);
        1 << if capture.has_requests() { wanted_bytes } else { rustix::param::page_size() }.ilog2()
    }

    fn reads_runtimes(&self, capture: &Capture) -> bool {
        capture.reads_runtimes && self.is_unwound()
    }

    /// Returns the size of the ring of `--runtimes`, or zero if there is none.
    fn runtimes_bytes(&self, capture: &Capture) -> u32 {
        let wanted_bytes = (self.online.0.len() * RUNTIMES_BYTES_PER_CPU).clamp(8 << 20, 64 << 20);
        u32::from(self.reads_runtimes(capture)) << wanted_bytes.min(self.rings_bytes).ilog2()
    }

    pub fn load_probes(&self, capture: &Capture) -> Result<Probes> {
        let ring_bytes = match capture.wants_scheduler {
            true => capture.ring_bytes.unwrap_or(self.ring_bytes(SCHEDULER_BYTES)),
            false => rustix::param::page_size(),
        };
        Probes::load(&ProbeOptions {
            target: &capture.target,
            wants_scheduler: capture.wants_scheduler,
            only_target: capture.only_target,
            times_interrupts: capture.times_interrupts,
            off_cpu_min: capture.off_cpu_min,
            naming_min: capture.naming_min(),
            copies_stacks: self.copies_block_stacks(capture),
            reads_blocked_stacks: capture.reads_blocked_stacks(),
            avoided: capture.avoided,
            lifecycle_bytes: self.lifecycle_bytes(capture),
            requests_bytes: self.requests_bytes(capture),
            runtimes_bytes: self.runtimes_bytes(capture),
            handlers: capture.handlers(),
            sockets: capture.sockets,
            ring_bytes: scheduler_rings(&self.possible, &self.online, ring_bytes, self.rings_bytes),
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
        let stack_bytes = self.sampling.unwound_stack_bytes();
        let bytes = |usual| {
            let usual = self.perf_ring_bytes(capture, self.data_bytes(usual));
            capture.ring_bytes.unwrap_or(usual.max(stack_bytes.map_or(0, least_stacks_ring_bytes)))
        };
        let mut catalog = Catalog::default();
        let stored = |event: &PerfEvent| PerfEvent {
            attr: if self.is_unwound() { event.attr.unwound() } else { event.attr },
            ..event.clone()
        };

        for sampler in samplers {
            let mut plan = RingPlan::new(
                Role::Sampler(catalog.add(&stored(sampler))),
                vec![named(sampler)],
                bytes(SAMPLES_BYTES),
            );
            plan.is_unwound = self.is_unwound();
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
                Recorded::WithBlockNames => capture.naming_min().is_some(),
                Recorded::WithRequests => capture.uprobes.is_some(),
                Recorded::WithSockets => capture.sockets.is_some(),
                Recorded::WithRuntimes => self.reads_runtimes(capture),
                Recorded::WithOffCpu => false,
            };
            if is_wanted {
                catalog.add_own(tracepoint);
            }
        }

        let indices: Vec<_> = tracepoints.iter().map(|event| catalog.add(&stored(event))).collect();
        for ring in tracepoint_rings(tracepoints) {
            let by_id = ring.iter().map(|&at| (tracepoints[at].attr.config as u16, indices[at]));
            let events = ring.iter().map(|&at| named(&tracepoints[at])).collect();
            let role = Role::Tracepoints(Arc::new(by_id.collect()));
            let mut plan = RingPlan::new(role, events, bytes(TRACEPOINTS_BYTES));
            plan.is_unwound = self.is_unwound();
            plan.cgroup = perf_event_cgroup(&capture.target)?;
            rings.add(plan)?;
        }
        if let (Some(map), Some(stack_bytes)) = (&probes.stack_events, stack_bytes) {
            let mut attr = BlockSamples::probe_attr(stack_bytes);
            if !capture.walks_user_stacks() {
                attr.flags |= flag::EXCLUDE_CALLCHAIN_USER;
            }
            let events = vec![("bpf-output".to_owned(), attr)];
            let plan = RingPlan::new(Role::OffCpu, events, bytes(SAMPLES_BYTES));
            rings.add(RingPlan { source_map: Some(map.try_clone()?), is_unwound: true, ..plan })?;
        }
        if *call_graph == Some(CallGraph::Deferred) {
            rings.add(RingPlan::deferred_chains(bytes(SAMPLES_BYTES)))?;
        }
        if !self.triggers.is_empty() {
            let events = self.triggers.iter().map(named).collect();
            let mut plan = RingPlan::new(Role::Trigger, events, rustix::param::page_size());
            plan.cgroup = perf_event_cgroup(&capture.target)?;
            rings.add(plan)?;
        }
        Ok(catalog)
    }

    /// Returns the unwinder, or `None` unless the recorder unwinds. `attrs` are the attrs as the file stores them, and
    /// `ongoing` is the index of the event of blocks that go on, whose stacks are unwound under any `--call-graph`.
    pub fn unwinder(
        &self,
        capture: &Capture,
        attrs: &[Attr],
        ongoing: Option<u32>,
    ) -> Option<Unwinder> {
        let stack_bytes = self.sampling.unwound_stack_bytes();
        stack_bytes.or(ongoing)?;
        let as_captured = |(event, &attr): (u32, &Attr)| match stack_bytes {
            _ if Some(event) == ongoing => with_user_stack(attr, UNWIND_STACK_BYTES),
            _ if (attr.kind, attr.config)
                == (kind::TRACEPOINT, ParkedStack::TRACEPOINT.id().into()) =>
            {
                attr
            }
            // Under `--call-graph unwind`, every other event with a call chain is captured with a copy of the stack.
            Some(stack_bytes) if attr.carries(field::CALLCHAIN) => {
                with_user_stack(attr, stack_bytes)
            }
            // The copies of `--call-graph dwarf` are for the file, so the unwinder must not know of them.
            _ => attr.unwound(),
        };
        let attrs = (0..).zip(attrs).map(as_captured).collect();
        Some(Unwinder::new(
            Processor::THIS?,
            attrs,
            HeldBinaries,
            capture.budget.unwind_tables_bytes,
        ))
    }
}

/// Divides `tracepoints` among rings so that no ring has one tracepoint twice. Returns each ring's indices into
/// `tracepoints`.
fn tracepoint_rings(tracepoints: &[PerfEvent]) -> Vec<Vec<usize>> {
    let (mut rings, mut times_met) = (Vec::<Vec<_>>::new(), FxHashMap::<_, usize>::default());
    for (at, tracepoint) in tracepoints.iter().enumerate() {
        let ring = times_met.entry(tracepoint.attr.config).or_default();
        rings.resize(rings.len().max(*ring + 1), Vec::new());
        rings[*ring].push(at);
        *ring += 1;
    }
    rings
}

fn named(event: &PerfEvent) -> (String, Attr) {
    (event.name.clone(), event.attr)
}

/// Returns the target's cgroup folder, for perf_event to filter tracepoints by. A BPF filter on a tracepoint would act
/// on every perf session's events, so perf_event has to filter by cgroup itself, and it can do so in only one
/// hierarchy.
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
