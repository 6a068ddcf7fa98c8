//! Picks out a saved file's samples, and gives each the thread's name and the process's mappings as of its time.

use super::decode::{find_event, formats_by_event};
use super::index::FileIndex;
use crate::events::perf_data::attr;
use crate::events::perf_data::attr::OFF_CPU_NAME;
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::{BlockedStack, ParkedStack, Waker};
use crate::events::tracepoint::{Payload, PayloadDecoder};
use crate::events::{Sampled, Source};
use crate::recording::pipeline::task_table::TaskTable;

impl<'a> Sampled<'a> {
    pub fn new(source: Source, sample: Sample<'a>, time_ns: u64, tasks: &'a TaskTable) -> Self {
        let task = sample.origin.task;
        // A thread without a name gets the name that perf would show for it.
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
            task_id: None,
            maps: tasks.process(task.pid).map(|process| &process.maps),
        }
    }
}

/// Returns the first event that has samples and is neither a tracepoint nor the off-CPU event.
pub fn usual_on_cpu_event(index: &FileIndex) -> Option<u32> {
    let mut events = (0..).zip(&index.contents.events).zip(&index.samples_by_event);
    let found = events.find(|((_, event), samples)| {
        **samples > 0
            && event.attr.kind != attr::kind::TRACEPOINT
            && event.name != OFF_CPU_NAME.as_bytes()
    });
    found.map(|((event, _), _)| event)
}

pub fn payload_decoder<P: Payload>(index: &FileIndex) -> Option<PayloadDecoder<P>> {
    let formats = formats_by_event(&index.contents);
    PayloadDecoder::new(formats[find_event::<P>(&formats)?].as_ref()?)
}

/// Returns the events whose samples have stacks to show. `on_cpu_event` is the event that shows what ran.
pub fn sources(index: &FileIndex, on_cpu_event: Option<u32>) -> Vec<(u32, Source)> {
    let formats = formats_by_event(&index.contents);
    let own = [
        (find_event::<Waker>(&formats), Source::Waker),
        (find_event::<BlockedStack>(&formats), Source::Ongoing),
        (find_event::<ParkedStack>(&formats), Source::Parked),
    ];
    let own = own.into_iter().filter_map(|(event, source)| Some((event? as u32, source)));
    let blocks = (0..)
        .zip(&index.contents.events)
        .filter(|(_, event)| event.name == OFF_CPU_NAME.as_bytes());
    let on_cpu = on_cpu_event.map(|event| (event, Source::OnCpu));
    on_cpu.into_iter().chain(own).chain(blocks.map(|(event, _)| (event, Source::Block))).collect()
}
