//! Scheduler tracepoints, perf's or ours, read through the formats that their file embeds.

use crate::event::Switch;
use crate::event::sched_events::{self, SchedSwitch};
use crate::event::tracepoint::Payload;
use crate::format::attr::{Attr, kind};
use crate::format::features::id;
use crate::format::read::Contents;
use crate::format::record::{self, Record, TaskId};
use crate::format::sample::Sample;
use crate::format::side_band::Comm;
use crate::format::tracing::{self, FormatText};

/// Each event's format, where it is a tracepoint that has one.
pub fn formats_by_event(contents: &Contents) -> Vec<Option<FormatText>> {
    let formats = contents
        .features
        .get(&id::TRACING_DATA)
        .map(|section| tracing::parse(section))
        .unwrap_or_default();
    let by_id: rustc_hash::FxHashMap<_, _> =
        formats.iter().filter_map(|format| Some((format.id()?, format))).collect();
    let format_of = |attr: &Attr| {
        by_id
            .get(&attr.config)
            .filter(|_| attr.kind == kind::TRACEPOINT)
            .map(|&format| format.clone())
    };
    contents.events.iter().map(|event| format_of(&event.attr)).collect()
}

/// The first event on a tracepoint, which is the one that `perf sched` reads too.
pub fn find_event<'a>(
    formats: &'a [Option<FormatText>],
    name: &str,
) -> Option<(u32, &'a FormatText)> {
    (0..).zip(formats).find_map(|(event, format)| {
        Some((event, format.as_ref().filter(|format| format.full_name() == name)?))
    })
}

pub struct NamedSwitch {
    pub switch: Switch,
    pub prev_comm: Comm,
    pub next_comm: Comm,
    /// Whether the sample names another task than its payload does. Payloads have global ids, so
    /// then the recording was made inside a pid namespace.
    pub has_foreign_ids: bool,
}

pub struct SwitchDecoder {
    pub event: u32,
    attr: Attr,
    payloads: sched_events::SwitchDecoder,
}

impl SwitchDecoder {
    pub fn find(contents: &Contents) -> Option<Self> {
        let formats = formats_by_event(contents);
        let (event, format) = find_event(&formats, SchedSwitch::TRACEPOINT.name)?;
        Some(Self {
            event,
            attr: contents.events[event as usize].attr,
            payloads: sched_events::SwitchDecoder::new(format)?,
        })
    }

    #[inline]
    pub fn decode(&self, record: &Record) -> Option<NamedSwitch> {
        if record.event != self.event || record.kind() != record::kind::SAMPLE {
            return None;
        }
        self.decode_sample(&Sample::parse(&record.bytes, &self.attr)?)
    }

    #[inline(always)]
    pub fn decode_sample(&self, sample: &Sample) -> Option<NamedSwitch> {
        let (switch, [prev_comm, next_comm]) = self.payloads.decode(sample)?;
        let has_foreign_ids = ![switch.prev.tid, TaskId::NO_ID].contains(&sample.origin.task.tid);
        Some(NamedSwitch { switch, prev_comm, next_comm, has_foreign_ids })
    }
}
