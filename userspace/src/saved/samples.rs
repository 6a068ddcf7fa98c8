//! A saved file's samples, each with its thread's name and its process's mappings as of then.

use std::sync::Arc;

use super::index::Survey;
use super::scheduler_events::{find_event, formats_by_event};
use crate::event::{Body, Event};
use crate::format::attr::{self, Attr, OFF_CPU_NAME};
use crate::format::record::kind;
use crate::format::sample::Sample;
use crate::format::side_band::{Comm, SideBand};
use crate::pipeline::Sink;
use crate::pipeline::address_space::AddressSpace;
use crate::pipeline::deferred_callchains::Joiner;
use crate::pipeline::synthesize::Mender;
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

pub trait Audience: Observer {
    fn sample(&mut self, sampled: &Sampled);

    fn side_band(&mut self, _record: &SideBand, _time_ns: u64) {}
}

/// The first hardware or software event that has samples.
pub fn usual_on_cpu_event(survey: &Survey) -> Option<u32> {
    let mut events = (0..).zip(&survey.contents.events).zip(&survey.samples_by_event);
    let found = events.find(|((_, event), samples)| {
        **samples > 0
            && event.attr.kind != attr::kind::TRACEPOINT
            && event.name != OFF_CPU_NAME.as_bytes()
    });
    found.map(|((index, _), _)| index)
}

pub(super) struct SampleFeed<A>(Mender<(), Joiner<Outlet<A>>>);

struct Outlet<A> {
    audience: A,
    attrs: Vec<Attr>,
    /// By event.
    sources: Vec<Option<Source>>,
}

impl<A: Audience> SampleFeed<A> {
    pub fn new(survey: &Survey, on_cpu_event: Option<u32>, audience: A) -> Self {
        let waker_event = find_event(&formats_by_event(&survey.contents), "perfweave:waker")
            .map(|(event, _)| event);
        let sources = (0..).zip(&survey.contents.events).map(|(index, event)| match Some(index) {
            index if index == on_cpu_event => Some(Source::OnCpu),
            index if index == waker_event => Some(Source::Waker),
            _ => (event.name == OFF_CPU_NAME.as_bytes()).then_some(Source::Block),
        });
        let outlet = Outlet { audience, attrs: survey.attrs(), sources: sources.collect() };
        Self(Mender::for_saved_file(survey.attrs(), (), Joiner::new(survey.attrs(), outlet)))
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
        let (_, tasks, mut joiner) = self.0.finish();
        joiner.finish(&tasks);
        joiner.sink.audience
    }
}

impl<A: Observer> Observer for SampleFeed<A> {
    #[inline]
    fn interval(&mut self, interval: &Interval) {
        self.0.sink.sink.audience.interval(interval);
    }

    #[inline]
    fn event(&mut self, event: &Event, comms: [Option<Comm>; 2]) {
        self.0.sink.sink.audience.event(event, comms);
    }

    #[inline]
    fn switch_in(&mut self, thread: &Arc<Thread>, cpu: u32, time_ns: u64, wait_ns: Option<u64>) {
        self.0.sink.sink.audience.switch_in(thread, cpu, time_ns, wait_ns);
    }
}

impl<A: Audience> Sink for Outlet<A> {
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        let Body::Record(record) = &event.body else { return };
        let (attr, time_ns) = (&self.attrs[record.event as usize], event.time_ns);
        if record.kind() != kind::SAMPLE {
            SideBand::parse(&record.bytes, attr)
                .inspect(|found| self.audience.side_band(found, time_ns));
        } else if let Some((source, sample)) =
            self.sources[record.event as usize].zip(Sample::parse(&record.bytes, attr))
        {
            let task = sample.origin.task;
            let comm = tasks.comm(task.tid).unwrap_or_else(|| match task.tid as i32 {
                0 => Comm::new(b"swapper"),
                tid => Comm::new(format!(":{tid}").as_bytes()),
            });
            let maps = tasks.process(task.pid).map(|process| &process.maps);
            self.audience.sample(&Sampled { source, sample, time_ns, comm, maps });
        }
    }
}
