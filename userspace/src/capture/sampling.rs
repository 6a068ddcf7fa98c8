//! Settles which events are sampled and how, by trying what this kernel and processor accept.

use anyhow::{Result, bail};

use super::event_names;
use super::perf_rings::explain_refusal;
use crate::event::catalog::PerfEvent;
use crate::format::attr::{Attr, field, flag, kind, software};
use crate::host::cpus::CpuSet;
use crate::host::sysctl;
use crate::sys::perf_event::Counter;
use crate::text::say;

/// A prime, so that samples do not keep step with periodic work.
pub const DEFAULT_HERTZ: u64 = 997;

/// The registers that perf's unwinders read.
const USER_REGISTERS: u64 = if cfg!(target_arch = "x86_64") {
    0xff_0fff
} else if cfg!(target_arch = "aarch64") {
    (1 << 33) - 1
} else {
    0
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Hertz(u64),
    /// A sample for each this many events.
    Period(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    FramePointers,
    /// The kernel walks the user stack once, on the way back to user space.
    Deferred,
    Dwarf {
        stack_bytes: u32,
    },
}

pub struct Request<'a> {
    pub event_names: &'a [String],
    pub wants_samples: bool,
    pub rate: Rate,
    pub call_graph: Option<CallGraph>,
    /// The selected CPUs that are online.
    pub cpus: &'a CpuSet,
}

pub struct Sampling {
    /// The hardware and software events.
    pub samplers: Vec<PerfEvent>,
    pub tracepoints: Vec<PerfEvent>,
    pub call_graph: Option<CallGraph>,
}

impl Sampling {
    pub fn settle(request: &Request) -> Result<Self> {
        let named = event_names::resolve(request.event_names)?;
        let call_graph =
            request.call_graph.map(|wanted| supported(wanted, request.cpus)).transpose()?;
        let rate = permitted(request.rate);
        let configure = |event| configured(event, rate, call_graph);
        let (tracepoints, mut samplers): (Vec<_>, Vec<_>) =
            named.into_iter().map(configure).partition(|event| event.format.is_some());

        if let (false, Some(sampler)) = (request.wants_samples, samplers.first()) {
            bail!("--no-samples contradicts -e {}; leave one out", sampler.name);
        }
        if request.wants_samples && request.event_names.is_empty() {
            samplers.push(configure(PerfEvent {
                name: "cycles".into(),
                attr: Attr::new(kind::HARDWARE, 0),
                format: None,
            }));
        }
        for sampler in &mut samplers {
            let refusal =
                request.cpus.0.iter().find_map(|&cpu| Counter::open(sampler.attr, cpu, None).err());
            match (
                refusal,
                sampler.name.strip_prefix("cycles").filter(|modifiers| !modifiers.contains('p')),
            ) {
                (None, _) => {}
                (Some(_), Some(modifiers)) => {
                    if !request.event_names.is_empty() {
                        say!("perfweave: this machine cannot sample cycles; sampling cpu-clock");
                    }
                    sampler.name = format!("cpu-clock{modifiers}");
                    (sampler.attr.kind, sampler.attr.config) =
                        (kind::SOFTWARE, software::CPU_CLOCK);
                }
                (Some(error), None) => return Err(explain_refusal(&error, &sampler.name)),
            }
        }
        Ok(Self { samplers, tracepoints, call_graph })
    }

    /// perf's unwinder then needs to know where a binary begins, not only where its code does.
    pub fn is_unwound_later(&self) -> bool {
        matches!(self.call_graph, Some(CallGraph::Dwarf { .. }))
    }

    pub fn is_empty(&self) -> bool {
        self.samplers.is_empty() && self.tracepoints.is_empty()
    }

    /// Stands first in a file that samples nothing, for the readers that need a sampling event.
    pub fn placeholder() -> PerfEvent {
        let attr = Attr::new(kind::SOFTWARE, software::CPU_CLOCK);
        configured(
            PerfEvent { name: "cpu-clock".into(), attr, format: None },
            Rate::Hertz(DEFAULT_HERTZ),
            None,
        )
    }
}

fn supported(wanted: CallGraph, cpus: &CpuSet) -> Result<CallGraph> {
    match wanted {
        CallGraph::Dwarf { .. } if USER_REGISTERS == 0 => {
            bail!("--call-graph dwarf is for x86-64 and arm64; use fp")
        }
        CallGraph::Deferred => {
            let mut trial = Attr::new(kind::SOFTWARE, software::DUMMY);
            trial.flags |= flag::DEFER_OUTPUT;
            let refusal = cpus.0.first().and_then(|&cpu| Counter::open(trial, cpu, None).err());
            if refusal.is_some_and(|error| error.raw_os_error() == Some(libc::EINVAL)) {
                say!("perfweave: this kernel cannot defer call chains; using --call-graph fp");
                return Ok(CallGraph::FramePointers);
            }
            Ok(wanted)
        }
        _ => Ok(wanted),
    }
}

fn permitted(rate: Rate) -> Rate {
    let name = "kernel.perf_event_max_sample_rate";
    match (rate, sysctl(name)) {
        (Rate::Hertz(wanted), Some(limit)) if wanted > limit => {
            say!("perfweave: sampling at {limit} Hz, the most that {name} allows");
            Rate::Hertz(limit)
        }
        _ => rate,
    }
}

fn configured(mut event: PerfEvent, rate: Rate, call_graph: Option<CallGraph>) -> PerfEvent {
    let attr = &mut event.attr;
    match rate {
        // With a period in the sample, the kernel would write every software event regardless.
        Rate::Period(period) => attr.period_or_frequency = period,
        Rate::Hertz(_) if attr.kind == kind::TRACEPOINT => attr.sample_type |= field::PERIOD,
        Rate::Hertz(hertz) => {
            attr.period_or_frequency = hertz;
            attr.flags |= flag::FREQUENCY;
            attr.sample_type |= field::PERIOD;
        }
    }
    if attr.kind == kind::TRACEPOINT {
        attr.sample_type |= field::RAW;
    }
    if let Some(call_graph) = call_graph {
        attr.sample_type |= field::CALLCHAIN;
        match call_graph {
            CallGraph::FramePointers => {}
            CallGraph::Deferred => attr.flags |= flag::DEFER_CALLCHAIN,
            CallGraph::Dwarf { stack_bytes } => {
                attr.sample_type |= field::REGS_USER | field::STACK_USER;
                attr.flags |= flag::EXCLUDE_CALLCHAIN_USER;
                (attr.sample_regs_user, attr.sample_stack_user) = (USER_REGISTERS, stack_bytes);
            }
        }
    }
    event
}
