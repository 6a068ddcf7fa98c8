//! Settles which events are sampled and how, by trying what this kernel and processor accept.

use std::io;

use anyhow::{Result, bail};

use super::event_names;
use super::perf_rings::explain_refusal;
use crate::events::catalog::PerfEvent;
use crate::events::cpus::CpuSet;
use crate::events::perf_data::attr::{Attr, field, flag, kind, software};
use crate::host::pmus::Pmus;
use crate::host::sys::perf_event::Counter;
use crate::host::sysctl;
use crate::programs::unwind::Processor;
use crate::text::say;

/// The default sampling rate. It is a prime, so that samples do not keep step with periodic work.
pub const DEFAULT_HERTZ: u64 = 997;

/// How much of each stack `--call-graph unwind` copies by default. Redis has buffers of 16 KiB on its stack.
pub const UNWIND_STACK_BYTES: u32 = 32_768;
/// The most stack that perf_event can copy into a sample.
pub const STACK_BYTES_LIMIT: u32 = 65_528;

pub const HIGHEST_RATE: &str = "kernel.perf_event_max_sample_rate";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rate {
    Hertz(u64),
    /// One sample is taken each time that this many events have happened.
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
    /// Samples copy the stack as for `Dwarf`, but the recorder unwinds them and stores only the call chains.
    Unwind {
        stack_bytes: u32,
    },
}

impl CallGraph {
    pub const UNWIND: Self = Self::Unwind { stack_bytes: UNWIND_STACK_BYTES };
}

/// Returns `attr` with the user registers and stack that unwinding needs added to its samples.
pub fn with_user_stack(attr: Attr, stack_bytes: u32) -> Attr {
    attr.with_user_stack(Processor::THIS.map_or(0, Processor::register_mask), stack_bytes)
}

/// What is left out of every sample, as bits of an attr's flags, and how deep its call chain goes.
#[derive(Clone, Copy, Default)]
pub struct Scope {
    pub excluded: u64,
    /// The most frames in a call chain, or zero for the kernel's limit.
    pub frames_limit: u16,
}

pub struct SamplingOptions<'a> {
    pub event_names: &'a [String],
    pub wants_samples: bool,
    pub rate: Rate,
    pub call_graph: Option<CallGraph>,
    /// Whether the kernel may follow the frame pointers of user code. If it may not, user frames can only come from a
    /// `call_graph` method that copies the stack.
    pub walks_user_stacks: bool,
    pub scope: Scope,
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
    pub fn settle(options: &SamplingOptions) -> Result<Self> {
        let named = event_names::resolve(options.event_names)?;
        let call_graph = options.call_graph.map(supported).transpose()?;
        // When user frames are excluded there is nothing to unwind, so `unwind` becomes `fp`.
        let call_graph = match options.scope.excluded & flag::EXCLUDE_CALLCHAIN_USER {
            0 => call_graph,
            _ => call_graph.map(|method| match method {
                CallGraph::Unwind { .. } => CallGraph::FramePointers,
                other => other,
            }),
        };
        let rate = permitted(options.rate);
        let mut scope = options.scope;
        if call_graph.is_some() && !options.walks_user_stacks {
            scope.excluded |= flag::EXCLUDE_CALLCHAIN_USER;
        }
        let configure = |event| scoped(configured(event, rate, call_graph), scope);
        let (tracepoints, mut samplers): (Vec<_>, Vec<_>) =
            named.into_iter().map(configure).partition(|event| event.format.is_some());

        if let (false, Some(sampler)) = (options.wants_samples, samplers.first()) {
            bail!("--no-samples contradicts -e {}; leave one out", sampler.name);
        }
        if options.wants_samples && options.event_names.is_empty() {
            samplers.extend(event_names::resolve(&["cycles".into()])?.into_iter().map(configure));
        }
        let pmus = Pmus::of_this_machine();
        let try_everywhere = |attr| {
            let open = |&cpu| Counter::open(pmus.attr_for(attr, cpu), cpu, None).map(drop);
            options.cpus.0.iter().try_for_each(open)
        };
        for sampler in &mut samplers {
            if sampler.attr.kind == kind::RAW && pmus.is_hybrid() {
                say!(
                    "perfweave: {} may be another event on each kind of core; -C chooses one kind",
                    sampler.name
                );
            }
            let refusal = settle_flags(sampler, try_everywhere).err();
            match (
                refusal,
                sampler.name.strip_prefix("cycles").filter(|modifiers| !modifiers.contains('p')),
            ) {
                (None, _) => {}
                (Some(_), Some(modifiers)) => {
                    if !options.event_names.is_empty() {
                        say!("perfweave: this machine cannot sample cycles; sampling cpu-clock");
                    }
                    sampler.name = format!("cpu-clock{modifiers}");
                    (sampler.attr.kind, sampler.attr.config) =
                        (kind::SOFTWARE, software::CPU_CLOCK);
                    sampler.attr.flags &= !((3 * flag::PRECISE_IP) | flag::EXCLUDE_GUEST);
                }
                (Some(error), None) => return Err(explain_refusal(&error, &sampler.name)),
            }
        }
        Ok(Self { samplers, tracepoints, call_graph })
    }

    /// Returns whether the file keeps the stacks for perf to unwind. perf's unwinder needs to know where a binary
    /// begins, not only where its code does, so data mappings are then recorded too.
    pub fn is_unwound_later(&self) -> bool {
        matches!(self.call_graph, Some(CallGraph::Dwarf { .. }))
    }

    /// Returns how much of each stack is copied, if the recorder unwinds.
    pub fn unwound_stack_bytes(&self) -> Option<u32> {
        let CallGraph::Unwind { stack_bytes } = self.call_graph? else { return None };
        Some(stack_bytes)
    }

    pub fn is_empty(&self) -> bool {
        self.samplers.is_empty() && self.tracepoints.is_empty()
    }

    /// Returns the event that stands first in a file with no sampled event, for the readers that need one.
    pub fn placeholder() -> PerfEvent {
        let attr = Attr::new(kind::SOFTWARE, software::CPU_CLOCK);
        configured(
            PerfEvent { name: "cpu-clock".into(), attr, format: None },
            Rate::Hertz(DEFAULT_HERTZ),
            None,
        )
    }
}

/// Drops the flags that the user did not insist on, one at a time, until the event opens. `:P` asks only for as much
/// precision as there is, and some counters cannot tell guests from the host.
fn settle_flags(event: &mut PerfEvent, open: impl Fn(Attr) -> io::Result<()>) -> io::Result<()> {
    let modifiers = event.name.split_once(':').map_or("", |(_, modifiers)| modifiers);
    let (asked, mut outcome) = (event.attr, Ok(()));
    let guests: &[u64] = match asked.has_flag(flag::EXCLUDE_GUEST) && !modifiers.contains('H') {
        true => &[0, flag::EXCLUDE_GUEST],
        false => &[0],
    };
    for fewer_levels in 0..if modifiers.contains('P') { 4 } else { 1 } {
        for dropped in guests {
            let attr =
                Attr { flags: asked.flags - fewer_levels * flag::PRECISE_IP - dropped, ..asked };
            outcome = open(attr).map(|()| event.attr = attr);
            if outcome.is_ok() {
                return outcome;
            }
        }
    }
    outcome
}

fn scoped(mut event: PerfEvent, Scope { excluded, frames_limit }: Scope) -> PerfEvent {
    let levels = flag::EXCLUDE_USER | flag::EXCLUDE_KERNEL;
    // An event's own modifiers win, and a tracepoint is always in the kernel.
    let keeps_levels = event.attr.has_flag(levels) || event.attr.kind == kind::TRACEPOINT;
    event.attr.flags |= if keeps_levels { excluded & !levels } else { excluded };
    let kernel_limit = sysctl("kernel.perf_event_max_stack").unwrap_or(u16::MAX);
    event.attr.sample_max_stack = frames_limit.min(kernel_limit);
    event
}

fn supported(wanted: CallGraph) -> Result<CallGraph> {
    match wanted {
        CallGraph::Dwarf { .. } | CallGraph::Unwind { .. } if Processor::THIS.is_none() => {
            bail!("--call-graph dwarf and unwind are for x86-64 and arm64; use fp")
        }
        CallGraph::Deferred if !can_defer_call_chains() => {
            say!("perfweave: this kernel cannot defer call chains; using --call-graph fp");
            Ok(CallGraph::FramePointers)
        }
        _ => Ok(wanted),
    }
}

pub fn can_defer_call_chains() -> bool {
    let mut trial = Attr::new(kind::SOFTWARE, software::DUMMY);
    trial.flags |= flag::DEFER_OUTPUT;
    let cpu = CpuSet::online().ok().and_then(|cpus| cpus.0.first().copied());
    let refusal = cpu.and_then(|cpu| Counter::open(trial, cpu, None).err());
    refusal.is_none_or(|error| error.raw_os_error() != Some(libc::EINVAL))
}

fn permitted(rate: Rate) -> Rate {
    match (rate, sysctl(HIGHEST_RATE)) {
        (Rate::Hertz(wanted), Some(limit)) if wanted > limit => {
            say!("perfweave: sampling at {limit} Hz, the most that {HIGHEST_RATE} allows");
            Rate::Hertz(limit)
        }
        _ => rate,
    }
}

fn configured(mut event: PerfEvent, rate: Rate, call_graph: Option<CallGraph>) -> PerfEvent {
    let attr = &mut event.attr;
    match rate {
        // A fixed period is left out of the samples. With that field, the kernel would write a sample for every
        // software event, whatever the period.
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
                *attr = with_user_stack(*attr, stack_bytes);
                attr.flags |= flag::EXCLUDE_CALLCHAIN_USER;
            }
            // The kernel still follows frame pointers, for when there is no time to unwind.
            CallGraph::Unwind { stack_bytes } => *attr = with_user_stack(*attr, stack_bytes),
        }
    }
    event
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_was_not_insisted_on_is_given_up() {
        // `open` stands for a PMU that cannot exclude guests, and has one level of precision.
        let open = |attr: Attr| match attr.has_flag(flag::EXCLUDE_GUEST | (2 * flag::PRECISE_IP)) {
            true => Err(io::ErrorKind::InvalidInput.into()),
            false => Ok(()),
        };
        let precision = |name: &str| {
            let mut event = event_names::resolve(&[name.to_owned()]).unwrap().remove(0);
            settle_flags(&mut event, open).ok().map(|()| event.attr.flags / flag::PRECISE_IP % 4)
        };
        let names = ["cycles", "cycles:P", "cycles:pp", "cycles:H"];
        assert_eq!(names.map(precision), [Some(0), Some(1), None, None]);
    }
}
