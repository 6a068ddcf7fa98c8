//! The last step of reading. It takes events that are in order, and adds the events that the file only implies: gaps
//! for perf's losses, new task names, and switches for SWITCH records.

use super::decode::PayloadNames;
use super::index::Loss;
use super::payload_names::NewNames;
use super::switch_records::SwitchRecords;
use crate::events::perf_data::attr::Attr;
use crate::events::{Body, Event, Gap, Lane};

pub struct Releaser<'a> {
    /// The losses that have yet to be emitted as gaps, in order of their starts.
    pub losses: &'a [Loss],
    /// The time of the file's last record. A loss that begins at or after this time is not emitted.
    pub last_ns: u64,
    pub names: NewNames,
    /// The converter of SWITCH records, which is present if the timeline is being read from a file that has them.
    pub switch_records: Option<SwitchRecords>,
}

impl Releaser<'_> {
    /// Emits the event, after the gaps and the new names that precede it. A `sched_switch` that SWITCH records replace
    /// is left out.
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
