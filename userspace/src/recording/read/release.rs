//! The last step of reading, for events that are in order: it adds what the file only implies.

use super::decode::PayloadNames;
use super::index::Loss;
use super::payload_names::NewNames;
use super::switch_records::SwitchRecords;
use crate::events::perf_data::attr::Attr;
use crate::events::{Body, Event, Gap, Lane};

pub struct Releaser<'a> {
    /// The LOST records of perf that have yet to become gaps.
    pub losses: &'a [Loss],
    /// The time of the file's last record.
    pub last_ns: u64,
    pub names: NewNames,
    /// This is present if the file has SWITCH records.
    pub switch_records: Option<SwitchRecords>,
}

impl Releaser<'_> {
    /// Emits the event, after the gaps and the new names that precede it.
    #[inline(always)]
    pub fn release(
        &mut self,
        event: Event,
        names: &PayloadNames,
        attrs: &[Attr],
        out: &mut impl Extend<Event>,
    ) {
        self.emit_losses_before(event.time_ns, out);
        self.names.before(&event, names, attrs, out);
        if let Some(switch_records) = &mut self.switch_records {
            out.extend(switch_records.convert(&event, attrs));
            if switch_records.replace(&event) {
                return;
            }
        }
        out.extend([event]);
    }

    #[inline(always)]
    pub fn emit_losses_before(&mut self, time_ns: u64, out: &mut impl Extend<Event>) {
        while let [Loss { cpu, span }, later @ ..] = self.losses
            && span.start < time_ns.min(self.last_ns)
        {
            let gap = Gap { lane: Lane::Scheduler, lost: 0, until_ns: span.end };
            out.extend([Event { time_ns: span.start, cpu: *cpu, body: Body::Gap(gap) }]);
            self.losses = later;
        }
    }
}
