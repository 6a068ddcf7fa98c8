//! A recording's events. They are fixed at the start, whatever CPUs come and go: each has one id,
//! its place in the list plus one, and the kernel's own ids never reach the file.

use super::tracepoint::Tracepoint;
use crate::format::attr::{Attr, EventDesc, field, flag, kind};
use crate::format::features::{Features, id};
use crate::format::tracing::{self, FormatText};

/// An event that perf_event delivers.
#[derive(Clone, Debug)]
pub struct PerfEvent {
    pub name: String,
    pub attr: Attr,
    /// Present for a tracepoint.
    pub format: Option<FormatText>,
}

#[derive(Clone, Default)]
pub struct Catalog {
    pub events: Vec<EventDesc>,
    formats: Vec<FormatText>,
    /// The id of each of our tracepoints, or zero if it is left out.
    own_ids: [u64; Tracepoint::ALL.len()],
}

pub fn id_of(event: u32) -> u64 {
    u64::from(event) + 1
}

impl Catalog {
    /// Returns the event's index. The first also stands for the side-band, and must be a sampling
    /// event: samply profiles it, whatever it is.
    pub fn add(&mut self, event: &PerfEvent) -> u32 {
        let index = self.events.len() as u32;
        let mut attr = event.attr;
        // The file holds whole call chains, and old readers refuse the bits that defer them.
        attr.flags &= flag::OF_PERF_6_1;
        if index == 0 {
            attr.flags |= flag::MMAP
                | flag::MMAP2
                | flag::COMM
                | flag::COMM_EXEC
                | flag::TASK
                | flag::KSYMBOL;
        }
        self.events.push(EventDesc {
            attr,
            name: event.name.clone().into(),
            ids: vec![id_of(index)],
        });
        self.formats.extend(event.format.clone());
        index
    }

    /// Add these before a user's tracepoints: `perf sched` takes the first event of each name.
    pub fn add_own(&mut self, tracepoint: Tracepoint) {
        let format = tracepoint.format();
        let mut attr = Attr::new(kind::TRACEPOINT, tracepoint.id().into());
        attr.sample_type |= field::RAW;
        let index = self.add(&PerfEvent { name: format.full_name(), attr, format: Some(format) });
        self.own_ids[tracepoint as usize] = id_of(index);
    }

    #[inline]
    pub fn own_id(&self, tracepoint: Tracepoint) -> Option<u64> {
        Some(self.own_ids[tracepoint as usize]).filter(|&id| id != 0)
    }

    pub fn id_named(&self, name: &str) -> Option<u64> {
        self.events.iter().find(|event| event.name == name.as_bytes()).map(|event| event.ids[0])
    }

    pub fn attrs(&self) -> Vec<Attr> {
        self.events.iter().map(|event| event.attr).collect()
    }

    pub fn features(&self) -> Features {
        [(id::TRACING_DATA, tracing::encode(&self.formats, false))].into()
    }
}
