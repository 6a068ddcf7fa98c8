//! A saved file's samples, each with its thread's name and its process's mappings as of then.

use super::decode::{find_event, formats_by_event};
use super::index::FileIndex;
use crate::event::perfweave_events::Waker;
use crate::event::tracepoint::PayloadDecoder;
use crate::format::attr;
use crate::format::attr::OFF_CPU_NAME;
use crate::format::sample::Sample;
use crate::format::side_band::{Comm, SideBand};
use crate::pipeline::address_space::AddressSpace;
use crate::pipeline::task_table::TaskTable;

/// What a sample's stack shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    OnCpu,
    /// The period is the length of the block, which the sample follows.
    Block,
    /// The same, with the stack of the task that ended it.
    Waker,
}

pub struct Sampled<'a> {
    pub source: Source,
    pub sample: Sample<'a>,
    pub time_ns: u64,
    pub comm: Comm,
    pub maps: Option<&'a AddressSpace>,
    /// For a waker, whose block it ended.
    pub woken_tid: Option<u32>,
}

impl<'a> Sampled<'a> {
    pub(super) fn new(
        source: Source,
        sample: Sample<'a>,
        time_ns: u64,
        tasks: &'a TaskTable,
    ) -> Self {
        let task = sample.origin.task;
        // As perf shows a thread without a name.
        let comm = tasks.comm(task.tid).unwrap_or_else(|| match task.tid as i32 {
            0 => Comm::new(b"swapper"),
            tid => Comm::new(format!(":{tid}").as_bytes()),
        });
        Self {
            source,
            sample,
            time_ns,
            comm,
            woken_tid: None,
            maps: tasks.process(task.pid).map(|process| &process.maps),
        }
    }
}

pub trait SampleVisitor {
    fn sample(&mut self, _sampled: &Sampled) {}

    fn side_band(&mut self, _record: &SideBand, _time_ns: u64) {}
}

/// The first hardware or software event that has samples.
pub fn usual_on_cpu_event(index: &FileIndex) -> Option<u32> {
    let mut events = (0..).zip(&index.contents.events).zip(&index.samples_by_event);
    let found = events.find(|((_, event), samples)| {
        **samples > 0
            && event.attr.kind != attr::kind::TRACEPOINT
            && event.name != OFF_CPU_NAME.as_bytes()
    });
    found.map(|((event, _), _)| event)
}

pub(super) fn waker_decoder(index: &FileIndex) -> Option<PayloadDecoder<Waker>> {
    let formats = formats_by_event(&index.contents);
    PayloadDecoder::new(formats[find_event::<Waker>(&formats)?].as_ref()?)
}

/// The events whose samples have stacks to show. `on_cpu_event` is the one that shows what ran.
pub(super) fn sources(index: &FileIndex, on_cpu_event: Option<u32>) -> Vec<(u32, Source)> {
    let waker = find_event::<Waker>(&formats_by_event(&index.contents))
        .map(|event| (event as u32, Source::Waker));
    let blocks = (0..)
        .zip(&index.contents.events)
        .filter(|(_, event)| event.name == OFF_CPU_NAME.as_bytes());
    let on_cpu = on_cpu_event.map(|event| (event, Source::OnCpu));
    on_cpu.into_iter().chain(waker).chain(blocks.map(|(event, _)| (event, Source::Block))).collect()
}
