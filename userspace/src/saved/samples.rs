//! A saved file's samples, each with its thread's name and its process's mappings as of then.

use std::sync::Arc;

use super::index::FileIndex;
use super::scheduler_events::{find_event, formats_by_event};
use crate::event::{Body, Event};
use crate::format::attr::{self, Attr, OFF_CPU_NAME};
use crate::format::record::kind;
use crate::format::sample::Sample;
use crate::format::side_band::{Comm, SideBand};
use crate::pipeline::Sink;
use crate::pipeline::address_space::AddressSpace;
use crate::pipeline::deferred_callchains::CallchainMerger;
use crate::pipeline::synthesize::Synthesizer;
use crate::pipeline::task_table::TaskTable;
use crate::sched::{Interval, Observer, Thread};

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
    /// As perf shows it.
    pub comm: Comm,
    pub maps: Option<&'a AddressSpace>,
}

pub trait SampleVisitor: Observer {
    fn sample(&mut self, sampled: &Sampled);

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
    found.map(|((index, _), _)| index)
}

pub(super) struct SampleFeed<A>(Synthesizer<(), CallchainMerger<LiveSink<A>>>);

struct LiveSink<A> {
    visitor: A,
    attrs: Vec<Attr>,
    /// By event.
    sources: Vec<Option<Source>>,
}

impl<A: SampleVisitor> SampleFeed<A> {
    pub fn new(index: &FileIndex, on_cpu_event: Option<u32>, visitor: A) -> Self {
        let waker_event = find_event(&formats_by_event(&index.contents), "perfweave:waker")
            .map(|(event, _)| event);
        let sources = (0..).zip(&index.contents.events).map(|(index, event)| match Some(index) {
            index if index == on_cpu_event => Some(Source::OnCpu),
            index if index == waker_event => Some(Source::Waker),
            _ => (event.name == OFF_CPU_NAME.as_bytes()).then_some(Source::Block),
        });
        let sink = LiveSink { visitor, attrs: index.attrs(), sources: sources.collect() };
        Self(Synthesizer::for_saved_file(
            index.attrs(),
            (),
            CallchainMerger::new(index.attrs(), sink),
        ))
    }

    #[inline]
    pub fn push(&mut self, event: Event) {
        let Body::Record(record) = &event.body else { return };
        if record.kind() != kind::SAMPLE
            || self.0.sink.sink.sources[record.event as usize].is_some()
        {
            self.0.push(event);
        }
    }

    pub fn finish(self) -> A {
        let (_, tasks, mut merger) = self.0.finish();
        merger.finish(&tasks);
        merger.sink.visitor
    }
}

impl<A: Observer> Observer for SampleFeed<A> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        self.0.sink.sink.visitor.interval(interval);
    }

    #[inline]
    fn event(&mut self, event: &Event, comms: [Option<Comm>; 2]) {
        self.0.sink.sink.visitor.event(event, comms);
    }

    #[inline]
    fn switch_in(&mut self, thread: &Arc<Thread>, cpu: u32, time_ns: u64, wait_ns: Option<u64>) {
        self.0.sink.sink.visitor.switch_in(thread, cpu, time_ns, wait_ns);
    }
}

impl<A: SampleVisitor> Sink for LiveSink<A> {
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        let Body::Record(record) = &event.body else { return };
        let (attr, time_ns) = (&self.attrs[record.event as usize], event.time_ns);
        if record.kind() != kind::SAMPLE {
            SideBand::parse(&record.bytes, attr)
                .inspect(|found| self.visitor.side_band(found, time_ns));
        } else if let Some((source, sample)) =
            self.sources[record.event as usize].zip(Sample::parse(&record.bytes, attr))
        {
            let task = sample.origin.task;
            let comm = tasks.comm(task.tid).unwrap_or_else(|| match task.tid as i32 {
                0 => Comm::new(b"swapper"),
                tid => Comm::new(format!(":{tid}").as_bytes()),
            });
            let maps = tasks.process(task.pid).map(|process| &process.maps);
            self.visitor.sample(&Sampled { source, sample, time_ns, comm, maps });
        }
    }
}
