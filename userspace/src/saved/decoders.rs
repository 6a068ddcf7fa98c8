//! Turns a saved file's records back into the events of the scheduler model.

use super::scheduler_events::{SwitchDecoder, find_event, formats_by_event};
use crate::event::perfweave_events::{Fact, GapPayload};
use crate::event::sched_events::EnqueueDecoder;
use crate::event::tracepoint::PayloadDecoder;
use crate::event::{Body, Change, EnqueueKind, Gap, Lane};
use crate::format::attr::{Attr, OFF_CPU_NAME, field};
use crate::format::read::Contents;
use crate::format::record::{Header, kind};
use crate::format::sample::Sample;
use crate::format::side_band::{Comm, SideBand};
use crate::format::tracing::FormatText;

/// Makes an event of a sample. A thread's name may come with it.
type Decode = Box<dyn Fn(&Sample) -> Option<(Body, Option<Comm>)> + Send + Sync>;

/// What a recording is able to show.
#[derive(Clone, Copy, Default)]
pub struct Coverage {
    pub has_switches: bool,
    /// Policy, affinity, cgroups, throttling and the kernel's own count.
    pub has_facts: bool,
    pub has_wakeups: bool,
    pub has_interrupts: bool,
    pub has_block_stacks: bool,
    /// Whether the file says itself when its losses were.
    pub has_own_gaps: bool,
}

/// An event, with the names that its payload gives.
pub struct Decoded {
    pub body: Body,
    /// Of a switch's outgoing task, and of its incoming one or of the task that is placed.
    pub comms: [Option<Comm>; 2],
    /// Set if it shows that the side-band uses another pid namespace's ids than the payloads.
    pub has_foreign_ids: bool,
}

impl Decoded {
    /// Each of `comms`, with its tid.
    #[inline(always)]
    pub fn names(&self) -> impl Iterator<Item = (u32, Comm)> {
        let tids = match &self.body {
            Body::Switch(switch) => [switch.prev.tid, switch.next_tid],
            Body::Enqueue(enqueue) => [0, enqueue.tid],
            _ => [0; 2],
        };
        (0..2).filter_map(move |side| {
            Some((tids[side], self.comms[side]?)).filter(|_| tids[side] != 0)
        })
    }
}

/// Follows a stream for the first sign of `has_foreign_ids`.
#[derive(Default)]
pub struct ForeignIds {
    are_seen: bool,
}

impl ForeignIds {
    /// Whether the event is side-band that would tell the model about the wrong task.
    #[inline(always)]
    pub fn spoil(&mut self, decoded: &Decoded) -> bool {
        self.are_seen |= decoded.has_foreign_ids;
        self.are_seen && matches!(decoded.body, Body::Change(_))
    }
}

/// The default decodes no sample.
#[derive(Default)]
pub struct Decoders {
    pub coverage: Coverage,
    attrs: Vec<Attr>,
    switches: Option<SwitchDecoder>,
    /// By event.
    others: Vec<Option<Decode>>,
}

impl Decoders {
    pub fn of(contents: &Contents) -> Self {
        let attrs: Vec<_> = contents.events.iter().map(|event| event.attr).collect();
        let is_usable = |switches: &SwitchDecoder| {
            [field::CPU, field::TIME, field::RAW]
                .iter()
                .all(|&field| attrs[switches.event as usize].carries(field))
        };
        let switches = SwitchDecoder::find(contents).filter(is_usable);
        let formats = formats_by_event(contents);
        let mut others: Vec<_> = attrs.iter().map(|_| None).collect();
        let mut add = |name, decoder: &dyn Fn(&FormatText) -> Option<Decode>| {
            let found = find_event(&formats, name)
                .and_then(|(event, format)| Some((event, decoder(format)?)));
            found.map(|(event, decode)| others[event as usize] = Some(decode)).is_some()
        };
        let enqueues = |decoder: EnqueueDecoder| -> Decode {
            Box::new(move |sample| {
                decoder.decode(sample).map(|(enqueue, comm)| (Body::Enqueue(enqueue), Some(comm)))
            })
        };
        let waking = |format: &FormatText| {
            EnqueueDecoder::of_wakeups(format, EnqueueKind::Waking).map(enqueues)
        };
        let has_wakeups = add("sched:sched_waking", &waking) || add("sched:sched_wakeup", &waking);
        add("sched:sched_wakeup_new", &|format| {
            EnqueueDecoder::of_wakeups(format, EnqueueKind::NewTask).map(enqueues)
        });
        add("sched:sched_migrate_task", &|format| {
            EnqueueDecoder::of_migrations(format).map(enqueues)
        });
        for name in
            ["perfweave:cgroup", "perfweave:presence", "perfweave:throttle", "perfweave:end"]
        {
            add(name, &facts);
        }
        let coverage = Coverage {
            has_facts: add("perfweave:task", &facts),
            has_interrupts: add("perfweave:interrupt", &facts),
            has_block_stacks: contents
                .events
                .iter()
                .any(|event| event.name == OFF_CPU_NAME.as_bytes()),
            has_wakeups,
            has_own_gaps: add("perfweave:gap", &gaps),
            has_switches: switches.is_some(),
        };

        Self { coverage, attrs, switches, others }
    }

    /// Whether the samples of this event mean anything to the model.
    #[inline]
    fn takes(&self, event: u32) -> bool {
        self.switches.as_ref().is_some_and(|switches| switches.event == event)
            || self.others.get(event as usize).is_some_and(Option::is_some)
    }

    #[inline]
    pub fn decode(&self, record: &[u8], event: u32) -> Option<Decoded> {
        let attr = self.attrs.get(event as usize)?;
        match Header::of(record)?.kind {
            kind::SAMPLE if self.takes(event) => {
                self.decode_sample(&Sample::parse(record, attr)?, event)
            }
            kind::COMM | kind::FORK | kind::EXIT => {
                let body = Body::Change(Change::from_record(SideBand::parse(record, attr)?));
                Some(Decoded { body, comms: [None; 2], has_foreign_ids: false })
            }
            _ => None,
        }
    }

    #[inline(always)]
    pub fn decode_sample(&self, sample: &Sample, event: u32) -> Option<Decoded> {
        if let Some(switches) = self.switches.as_ref().filter(|switches| switches.event == event) {
            let named = switches.decode_sample(sample)?;
            let comms = [Some(named.prev_comm), Some(named.next_comm)];
            return Some(Decoded {
                body: Body::Switch(named.switch),
                comms,
                has_foreign_ids: named.has_foreign_ids,
            });
        }
        let (body, comm) = self.others.get(event as usize)?.as_ref()?(sample)?;
        Some(Decoded { body, comms: [None, comm], has_foreign_ids: false })
    }
}

fn facts(format: &FormatText) -> Option<Decode> {
    let decode = Fact::decoder(format)?;
    Some(Box::new(move |sample| Some((Body::Fact(decode(sample.raw)?), None))))
}

fn gaps(format: &FormatText) -> Option<Decode> {
    let payloads = PayloadDecoder::new(format)?;
    Some(Box::new(move |sample| {
        let GapPayload { lane, lost, duration_ns } = payloads.decode(sample.raw)?;
        let until_ns = sample.origin.time_ns.saturating_add(duration_ns);
        (lane == 0 && duration_ns > 0)
            .then_some((Body::Gap(Gap { lane: Lane::Scheduler, lost, until_ns }), None))
    }))
}
