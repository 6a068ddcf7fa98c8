//! What is missing from a recording. Every command reports this first, so that nobody takes a part for the whole.

use serde::{Serialize, Serializer};

use super::decode::{find_event, formats_by_event};
use crate::events::Lane;
use crate::events::perf_data::parse::{Contents, Damage};
use crate::events::perf_data::sample::Sample;
use crate::events::perfweave_events::{DroppedMappings, End, GapPayload, Unprobed};
use crate::events::tracepoint::PayloadDecoder;
use crate::text::count;

/// The reasons why a recording is incomplete. It is serialized as the list of reasons, which is empty for a whole
/// recording.
#[derive(Clone, Default)]
pub struct Omissions {
    /// The number of records that full rings dropped.
    pub lost: u64,
    /// Each reason is worded as a clause that can be joined into a sentence.
    reasons: Vec<String>,
}

impl Omissions {
    pub fn of_loss(lost: u64) -> Self {
        let reason = (lost > 0).then(|| {
            format!("the recorder lost {}, so some time may be unknown", count(lost, "record"))
        });
        Self { lost, reasons: Vec::from_iter(reason) }
    }

    pub(super) fn new(damage: &Damage, marks: &Marks, lost: u64) -> Self {
        let mut reasons = Vec::new();
        let ending = match damage.truncated_at {
            _ if damage.is_unfinished && !marks.has_end => Some("the file is unfinished, since its recorder was killed or is still running, so its end is missing"),
            None if !damage.is_unfinished => (marks.end_event.is_some() && !marks.has_end).then_some("the recording was cut off before its recorder ended it, as by a full disk or a kill"),
            _ if marks.has_end => Some("the file is cut off after its last record, so its list of binaries may be missing"),
            _ => Some("the file is cut off, so its end is missing"),
        };
        reasons.extend(ending.map(str::to_owned));
        reasons.extend(marks.has_unprobed.then(|| {
            "a process ran the code of --request without its probes, as after an upgrade, so its requests are missing".to_owned()
        }));
        let skipped_bytes =
            [damage.garbage, damage.stray_tail].iter().flatten().map(|skipped| skipped.bytes).sum();
        let skipped_records = damage.uninflatable + damage.skipped_records + damage.skipped_samples;
        for (number, noun, before, after) in [
            (damage.missing_parts, "file", "the folder lacks", "of records"),
            (skipped_bytes, "byte", "the file has", "of damage, where records may be missing"),
            (skipped_records, "record", "the file has", "too damaged to read"),
            (
                marks.forgotten_mappings,
                "mapping",
                "the recorder forgot",
                "to save memory, so some frames may have no names",
            ),
            (
                marks.shed_wakeups,
                "wake-up",
                "the recorder shed",
                "to save memory, so some short waits have no waker",
            ),
        ] {
            reasons
                .extend((number > 0).then(|| format!("{before} {} {after}", count(number, noun))));
        }
        reasons.extend(Self::of_loss(lost).reasons);
        Self { lost, reasons }
    }

    pub fn is_empty(&self) -> bool {
        self.reasons.is_empty()
    }

    /// Returns all the reasons joined by semicolons, or `None` for a whole recording.
    pub fn clause(&self) -> Option<String> {
        (!self.is_empty()).then(|| self.reasons.join("; "))
    }

    /// Returns a sentence that gives all the reasons, or `None` for a whole recording.
    pub fn sentence(&self) -> Option<String> {
        self.clause().map(|clause| format!("This recording is incomplete: {clause}."))
    }
}

impl Serialize for Omissions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.reasons.serialize(serializer)
    }
}

/// What perfweave's own samples say is missing, gathered while a file is read.
#[derive(Default)]
pub(super) struct Marks {
    /// The number of header features that the file had when [`Self::look_up_events`] last looked for the events below.
    known_features: usize,
    end_event: Option<u32>,
    unprobed_event: Option<u32>,
    gaps: Option<(u32, PayloadDecoder<GapPayload>)>,
    dropped: Option<(u32, PayloadDecoder<DroppedMappings>)>,
    has_end: bool,
    has_unprobed: bool,
    forgotten_mappings: u64,
    shed_wakeups: u64,
}

impl Marks {
    /// Finds the events that mark omissions, if the header has gained features since the last call. Call this before
    /// each sample, because a recording made through a pipe has its formats among its first records, after its events.
    #[inline]
    pub fn look_up_events(&mut self, contents: &Contents) {
        if std::mem::replace(&mut self.known_features, contents.features.len())
            != contents.features.len()
        {
            let formats = formats_by_event(contents);
            let format_of = |event: Option<usize>| Some((event? as u32, formats[event?].as_ref()?));
            self.end_event = find_event::<End>(&formats).map(|event| event as u32);
            self.unprobed_event = find_event::<Unprobed>(&formats).map(|event| event as u32);
            self.gaps = format_of(find_event::<GapPayload>(&formats))
                .and_then(|(event, format)| Some((event, PayloadDecoder::new(format)?)));
            self.dropped = format_of(find_event::<DroppedMappings>(&formats))
                .and_then(|(event, format)| Some((event, PayloadDecoder::new(format)?)));
        }
    }

    #[inline(always)]
    pub fn is_marking(&self, event: u32) -> bool {
        [
            self.end_event,
            self.unprobed_event,
            self.gaps.as_ref().map(|gaps| gaps.0),
            self.dropped.as_ref().map(|dropped| dropped.0),
        ]
        .contains(&Some(event))
    }

    #[inline(always)]
    pub fn note(&mut self, event: u32, sample: &Sample) {
        if self.is_marking(event) {
            self.note_mark(event, sample.raw);
        }
    }

    #[cold]
    fn note_mark(&mut self, event: u32, payload: &[u8]) {
        self.has_end |= self.end_event == Some(event);
        self.has_unprobed |= self.unprobed_event == Some(event);
        if let Some((_, decoder)) = self.gaps.as_ref().filter(|gaps| gaps.0 == event)
            && let Some(gap) =
                decoder.decode(payload).filter(|gap| gap.lane as usize == Lane::Shed.number())
        {
            self.shed_wakeups = self.shed_wakeups.saturating_add(gap.lost);
        }
        if let Some((_, decoder)) = self.dropped.as_ref().filter(|dropped| dropped.0 == event)
            && let Some(dropped) = decoder.decode(payload)
        {
            self.forgotten_mappings = self.forgotten_mappings.saturating_add(dropped.count);
        }
    }
}
