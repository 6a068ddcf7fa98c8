//! Turns a saved file's records back into the events of the scheduler model.

use std::sync::Arc;

use super::scheduler_events::{SwitchDecoder, find_event, formats_by_event};
use crate::event::perfweave_events::{
    CgroupFacts, Fact, Interrupt, Policy, Presence, Quota, TaskFacts, Throttle,
};
use crate::event::{Body, Change, Context, Enqueue, EnqueueKind, Gap, Lane};
use crate::format::attr::{Attr, OFF_CPU_NAME, field};
use crate::format::read::Contents;
use crate::format::record::{Header, TaskId, kind};
use crate::format::sample::Sample;
use crate::format::side_band::{Comm, SideBand};
use crate::format::tracing::{Field, FormatText};

/// In the flags that begin each of the kernel's payloads.
const IN_HARD_OR_SOFT_IRQ: i64 = 0x18;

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
        let waking = |format: &FormatText| enqueues(format, EnqueueKind::Waking);
        let has_wakeups = add("sched:sched_waking", &waking) || add("sched:sched_wakeup", &waking);
        add("sched:sched_wakeup_new", &|format| enqueues(format, EnqueueKind::NewTask));
        add("sched:sched_migrate_task", &|format| {
            enqueues(format, EnqueueKind::Migration { destination_cpu: 0 })
        });
        add("perfweave:cgroup", &cgroups);
        add("perfweave:presence", &presences);
        add("perfweave:throttle", &throttles);
        add("perfweave:end", &ends);
        let coverage = Coverage {
            has_facts: add("perfweave:task", &tasks),
            has_interrupts: add("perfweave:interrupt", &interrupts),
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

#[inline(always)]
fn integers<const N: usize>(fields: [Field; N], raw: &[u8]) -> [u64; N] {
    let mut values = [0; N];
    for (value, field) in values.iter_mut().zip(fields) {
        *value = field.integer(raw).unwrap_or(0) as u64;
    }
    values
}

fn enqueues(format: &FormatText, kind: EnqueueKind) -> Option<Decode> {
    let is_migration = matches!(kind, EnqueueKind::Migration { .. });
    let [from, to] = if is_migration { ["orig_cpu", "dest_cpu"] } else { ["target_cpu"; 2] };
    let (comm, own_context) = (format.field("comm")?, format.field("context"));
    let fields = format.fields(["pid", "prio", from, to, "common_flags", "common_pid"])?;
    Some(Box::new(move |&Sample { raw, origin, .. }| {
        let [tid, prio, cpu, destination_cpu, flags, current_tid] = integers(fields, raw);
        let context = match own_context.and_then(|context| context.integer(raw)) {
            Some(number) => *[Context::Task, Context::Timer, Context::HardIrq, Context::SoftIrq]
                .get(number as usize)?,
            None if flags as i64 & IN_HARD_OR_SOFT_IRQ != 0 => Context::SomeInterrupt,
            None => Context::Task,
        };
        let kind = if is_migration {
            EnqueueKind::Migration { destination_cpu: destination_cpu as u16 }
        } else {
            kind
        };
        // In a pid namespace the sample's ids are not the payloads'.
        let pid =
            if origin.task.tid == current_tid as u32 { origin.task.pid } else { TaskId::NO_ID };
        let enqueue = Enqueue {
            kind,
            current: TaskId { pid, tid: current_tid as u32 },
            tid: tid as u32,
            prio: prio as i16,
            cpu: cpu as u16,
            context,
        };
        Some((Body::Enqueue(enqueue), comm.comm(raw)))
    }))
}

/// For an event with some numbers and at most one text.
fn own<const N: usize>(
    format: &FormatText,
    numbers: [&str; N],
    text: &str,
    make: fn([u64; N], &[u8], u64) -> Option<Body>,
) -> Option<Decode> {
    let (fields, text) = (format.fields(numbers)?, format.field(text));
    Some(Box::new(move |sample| {
        let text = text.and_then(|text| text.text(sample.raw)).unwrap_or_default();
        Some((make(integers(fields, sample.raw), text, sample.origin.time_ns)?, None))
    }))
}

fn tasks(format: &FormatText) -> Option<Decode> {
    own(format, ["pid", "policy", "cgroup"], "affinity", |[tid, policy, cgroup_id], cpus, _| {
        let affinity = str::from_utf8(cpus).ok().and_then(|cpus| cpus.parse().ok());
        Some(Body::Fact(Fact::Task(Arc::new(TaskFacts {
            tid: tid as u32,
            policy: Policy(policy as u32),
            cgroup_id,
            affinity,
        }))))
    })
}

fn cgroups(format: &FormatText) -> Option<Decode> {
    own(
        format,
        ["cgroup", "quota_ns", "period_ns"],
        "path",
        |[id, quota_ns, period_ns], path, _| {
            let quota = (period_ns != 0).then_some(Quota { quota_ns, period_ns });
            Some(Body::Fact(Fact::Cgroup(Arc::new(CgroupFacts { id, path: path.to_vec(), quota }))))
        },
    )
}

fn throttles(format: &FormatText) -> Option<Decode> {
    own(
        format,
        ["pid", "cgroup", "quota_ns", "period_ns", "start_ns", "end_ns"],
        "",
        |[tid, cgroup_id, quota_ns, period_ns, start_ns, end_ns], _, _| {
            let quota = Quota { quota_ns, period_ns };
            Some(Body::Fact(Fact::Throttle(Arc::new(Throttle {
                tid: tid as u32,
                cgroup_id,
                quota,
                start_ns,
                end_ns,
            }))))
        },
    )
}

fn interrupts(format: &FormatText) -> Option<Decode> {
    own(format, ["is_soft", "duration_ns"], "name", |[is_soft, duration_ns], name, _| {
        Some(Body::Fact(Fact::Interrupt(Interrupt {
            is_soft: is_soft != 0,
            name: Comm::new(name),
            duration_ns,
        })))
    })
}

fn gaps(format: &FormatText) -> Option<Decode> {
    own(format, ["lane", "lost", "duration_ns"], "", |[lane, lost, duration_ns], _, time_ns| {
        let is_timed_scheduler_gap = lane == 0 && duration_ns > 0;
        is_timed_scheduler_gap.then_some(Body::Gap(Gap {
            lane: Lane::Scheduler,
            lost,
            until_ns: time_ns.saturating_add(duration_ns),
        }))
    })
}

fn presences(format: &FormatText) -> Option<Decode> {
    own(format, ["pid", "prio", "is_waiting"], "", |[tid, prio, is_waiting], _, _| {
        Some(Body::Fact(Fact::Presence(Presence {
            tid: tid as u32,
            prio: prio as i16,
            is_waiting: is_waiting != 0,
        })))
    })
}

fn ends(format: &FormatText) -> Option<Decode> {
    own(format, ["end_ns"], "", |[end_ns], _, time_ns| {
        Some(Body::Fact(Fact::End { end_ns: end_ns.min(time_ns) }))
    })
}
