//! Turns a saved file's tracepoint samples back into events, through the formats that it embeds.

use rustc_hash::FxHashMap;

use super::coverage::Coverage;
use super::switch_records::asks_for_switches;
use crate::events::perf_data::attr::{OFF_CPU_NAME, field, kind};
use crate::events::perf_data::features::{self, id};
use crate::events::perf_data::parse::Contents;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::Comm;
use crate::events::perf_data::tracing;
use crate::events::perf_data::tracing::FormatText;
use crate::events::perfweave_events::{
    CgroupFacts, Fact, FactDecoder, GapPayload, Interrupt, LongInterrupt, RequestStart,
    ResourceName, TaskFacts, TurnStart, Unreported,
};
use crate::events::sched_tracepoints::{
    EnqueueDecoder, SchedMigrateTask, SchedSwitch, SchedWakeup, SchedWakeupNew, SchedWaking,
    SwitchDecoder,
};
use crate::events::tracepoint::{Payload, PayloadDecoder};
use crate::events::{Body, EnqueueKind, Gap, Lane};
use crate::programs::known::ServerSet;

/// The version whose switches have the same format as later ones, but leave the bits of the block's class at zero.
const RECORDER_WITHOUT_BLOCK_KINDS: &[u8] = b"perfweave 0.1.0";

/// Returns the format of each event, or `None` for an event that is not a tracepoint or whose format is missing.
pub fn formats_by_event(contents: &Contents) -> Vec<Option<FormatText>> {
    let formats =
        tracing::parse(contents.features.get(&id::TRACING_DATA).map_or(&[], Vec::as_slice));
    let by_id: FxHashMap<_, _> =
        formats.iter().filter_map(|format| Some((format.id()?, format))).collect();
    let format_of = |attr: &crate::events::perf_data::attr::Attr| {
        by_id.get(&attr.config).filter(|_| attr.kind == kind::TRACEPOINT)
    };
    contents
        .events
        .iter()
        .map(|event| format_of(&event.attr).map(|&format| format.clone()))
        .collect()
}

/// Returns the index of the first event on `P`'s tracepoint. That is the event that `perf sched` reads too.
pub fn find_event<P: Payload>(formats: &[Option<FormatText>]) -> Option<usize> {
    let is_wanted = |format: &FormatText| format.full_name() == P::TRACEPOINT.name;
    formats.iter().position(|format| format.as_ref().is_some_and(is_wanted))
}

/// Which tracepoints to decode.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decode {
    Nothing,
    /// Only switches are decoded, for the names that they carry.
    Switches,
    /// Every tracepoint that the scheduler model uses is decoded.
    Timeline,
}

/// The task names in a payload. The first is that of a switch's outgoing task, and the second that of the task that
/// comes in or is enqueued.
#[derive(Clone, Copy, Default)]
pub struct PayloadNames {
    pub comms: [Comm; 2],
    /// Whether the sample's own tid differs from the one in its payload, as happens in a pid namespace.
    pub has_foreign_ids: bool,
}

enum Decoder {
    Switch(SwitchDecoder),
    Enqueue(EnqueueDecoder),
    Gap(PayloadDecoder<GapPayload>),
    Fact(FactDecoder),
}

pub struct Decoders {
    pub coverage: Coverage,
    /// Whether the file has perfweave's gap events, which say when its losses happened.
    pub has_gaps: bool,
    /// Whether the file has `sched_switch` samples, with times and CPUs.
    pub has_switch_tracepoint: bool,
    by_event: Vec<Option<Decoder>>,
}

impl Decoders {
    pub fn new(contents: &Contents, decode: Decode) -> Self {
        let formats = formats_by_event(contents);
        let mut by_event: Vec<_> = formats
            .iter()
            .map(|format| Fact::decoder(format.as_ref()?).map(Decoder::Fact))
            .collect();
        let mut add = |event: Option<usize>, new: &dyn Fn(&FormatText) -> Option<Decoder>| {
            by_event[event?] = Some(new(formats[event?].as_ref()?)?);
            event
        };
        let wakeups = |kind| {
            move |format: &FormatText| {
                EnqueueDecoder::of_wakeups(format, kind).map(Decoder::Enqueue)
            }
        };
        let switches = add(find_event::<SchedSwitch>(&formats), &|format| {
            SwitchDecoder::new(format).map(Decoder::Switch)
        });
        let wakings = add(find_event::<SchedWaking>(&formats), &wakeups(EnqueueKind::Waking))
            .or_else(|| add(find_event::<SchedWakeup>(&formats), &wakeups(EnqueueKind::Waking)));
        add(find_event::<SchedWakeupNew>(&formats), &wakeups(EnqueueKind::NewTask));
        add(find_event::<SchedMigrateTask>(&formats), &|format| {
            EnqueueDecoder::of_migrations(format).map(Decoder::Enqueue)
        });
        let gaps = add(find_event::<GapPayload>(&formats), &|format| {
            PayloadDecoder::new(format).map(Decoder::Gap)
        });

        let is_placed = |event: usize| {
            [field::CPU, field::TIME, field::RAW]
                .iter()
                .all(|&field| contents.events[event].attr.carries(field))
        };
        let has_tracepoint = switches.is_some_and(is_placed);
        let with_records = contents.events.iter().find(|event| asks_for_switches(&event.attr));
        let (has_facts, recorder) = (
            find_event::<TaskFacts>(&formats).is_some(),
            features::string(&contents.features, id::VERSION),
        );
        let coverage = Coverage {
            has_switches: has_tracepoint || with_records.is_some(),
            has_cpus: with_records.is_none_or(|event| event.attr.carries(field::CPU)),
            counts_switches: find_event::<Unreported>(&formats).is_some(),
            has_facts,
            has_weights: formats.iter().flatten().any(|format| {
                format.full_name() == CgroupFacts::TRACEPOINT.name
                    && format.field("weights").is_some()
            }),
            has_wakeups: wakings.is_some(),
            has_interrupts: find_event::<Interrupt>(&formats).is_some(),
            has_long_interrupts: find_event::<LongInterrupt>(&formats).is_some(),
            has_block_kinds: has_facts && recorder != Some(RECORDER_WITHOUT_BLOCK_KINDS),
            has_block_names: find_event::<ResourceName>(&formats).is_some(),
            has_requests: find_event::<RequestStart>(&formats).is_some(),
            has_sockets: find_event::<TurnStart>(&formats).is_some(),
            servers: ServerSet::EMPTY,
            has_call_chains: contents.events.iter().any(|event| {
                event.attr.carries(field::CALLCHAIN)
                    && event.attr.kind != kind::TRACEPOINT
                    && event.name != OFF_CPU_NAME.as_bytes()
            }),
            has_block_stacks: contents
                .events
                .iter()
                .any(|event| event.name == OFF_CPU_NAME.as_bytes()),
        };
        for decoder in &mut by_event {
            decoder.take_if(|decoder| match (decode, decoder) {
                (Decode::Switches, Decoder::Switch(_)) => false,
                (Decode::Timeline, Decoder::Switch(_)) => !has_tracepoint,
                _ => decode != Decode::Timeline,
            });
        }
        Self { coverage, has_gaps: gaps.is_some(), has_switch_tracepoint: has_tracepoint, by_event }
    }

    pub fn decodes_any(&self) -> bool {
        self.by_event.iter().any(Option::is_some)
    }

    #[inline]
    pub fn decodes(&self, event: u32) -> bool {
        self.by_event.get(event as usize).is_some_and(Option::is_some)
    }

    #[inline(always)]
    pub fn decode(&self, sample: &Sample, event: u32) -> Option<(Body, PayloadNames)> {
        let mut names = PayloadNames::default();
        let body = match self.by_event.get(event as usize)?.as_ref()? {
            Decoder::Switch(decoder) => {
                let (switch, comms) = decoder.decode(sample)?;
                let tid = sample.origin.task.tid;
                names = PayloadNames {
                    comms,
                    has_foreign_ids: tid != switch.prev.tid && tid != TaskId::NO_ID,
                };
                Body::Switch(switch)
            }
            Decoder::Enqueue(decoder) => {
                let (enqueue, comm) = decoder.decode(sample)?;
                names.comms[1] = comm;
                Body::Enqueue(enqueue)
            }
            Decoder::Gap(decoder) => {
                let GapPayload { lane, lost, duration_ns } = decoder.decode(sample.raw)?;
                let until_ns = sample.origin.time_ns.saturating_add(duration_ns);
                let gap = Gap { lane: Lane::Scheduler, lost, until_ns };
                (lane as usize == gap.lane.number() && duration_ns > 0).then_some(Body::Gap(gap))?
            }
            Decoder::Fact(decode) => Body::Fact(decode(sample.raw)?),
        };
        Some((body, names))
    }
}
