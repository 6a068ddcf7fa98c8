//! Scheduler tracepoints, perf's or ours, read through the formats that their file embeds.

use crate::event::tracepoint::switch_flag;
use crate::event::{Switch, TaskState};
use crate::format::attr::{Attr, kind};
use crate::format::features::id;
use crate::format::read::Contents;
use crate::format::record::{self, Record, TaskId};
use crate::format::sample::Sample;
use crate::format::side_band::Comm;
use crate::format::tracing::{self, Field, FormatText};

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
    /// The outgoing task's name, id and priority, then the incoming one's, then the state.
    fields: [Field; 7],
    own_wait: Option<Field>,
    own_flags: Option<Field>,
    /// Before Linux 4.14 a task's last switch had the state that now means parked.
    is_64_dead: bool,
}

impl SwitchDecoder {
    pub fn find(contents: &Contents) -> Option<Self> {
        let formats = formats_by_event(contents);
        let (event, format) = find_event(&formats, "sched:sched_switch")?;
        Some(Self {
            event,
            attr: contents.events[event as usize].attr,
            fields: format.fields([
                "prev_comm",
                "prev_pid",
                "prev_prio",
                "next_comm",
                "next_pid",
                "next_prio",
                "prev_state",
            ])?,
            own_wait: format.field("next_wait_ns"),
            own_flags: format.field("flags"),
            is_64_dead: format.text.contains(r#"64, "x""#),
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
    pub fn decode_sample(&self, &Sample { raw, origin, .. }: &Sample) -> Option<NamedSwitch> {
        let [prev_comm, prev_tid, prev_prio, next_comm, next_tid, next_prio, state] = self.fields;
        let (tid, state) = (prev_tid.integer(raw)? as u32, state.integer(raw)?);
        let flags = self.own_flags.and_then(|flags| flags.integer(raw)).unwrap_or(0) as u32;
        let prev_state = match state as u8 {
            64 if self.is_64_dead => TaskState::DEAD,
            state if state & 0x7f != 0 => TaskState(1 << (state & 0x7f).ilog2()),
            state => TaskState(state),
        };
        let switch = Switch {
            prev: TaskId {
                pid: if origin.task.tid == tid { origin.task.pid } else { TaskId::NO_ID },
                tid,
            },
            next_tid: next_tid.integer(raw)? as u32,
            prev_prio: prev_prio.integer(raw)? as i16,
            next_prio: next_prio.integer(raw)? as i16,
            prev_state,
            is_preemption: flags & switch_flag::PREEMPTED != 0
                || (state != 0 && prev_state == TaskState::RUNNABLE),
            is_throttled: flags & switch_flag::THROTTLED != 0,
            is_in_io: flags & switch_flag::IN_IO != 0,
            prev_is_bystander: flags & switch_flag::PREV_IS_BYSTANDER != 0,
            next_is_bystander: flags & switch_flag::NEXT_IS_BYSTANDER != 0,
            kernel_wait_ns: self.own_wait.and_then(|wait| wait.integer(raw)?.try_into().ok()),
        };
        Some(NamedSwitch {
            switch,
            prev_comm: prev_comm.comm(raw)?,
            next_comm: next_comm.comm(raw)?,
            has_foreign_ids: origin.task.tid != tid && origin.task.tid != TaskId::NO_ID,
        })
    }
}
