//! The end of a saved file's pipeline, which feeds the model and gives the observer the samples.

use std::io;

use super::checkpoints::Checkpoints;
use crate::events::perf_data::attr::Attr;
use crate::events::perf_data::parse::Contents;
use crate::events::perf_data::record::kind;
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::SideBand;
use crate::events::perfweave_events::{ParkedStack, Waker};
use crate::events::tracepoint::PayloadDecoder;
use crate::events::{Body, Change, Event, Sampled, Source};
use crate::programs::unwind::Unwinder;
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::pipeline::{FilePipeline, Sink};
use crate::recording::read::Coverage;
use crate::recording::read::event_reader::EventReader;
use crate::recording::read::task_info::FileTaskInfo;
use crate::timeline::model::Model;
use crate::timeline::observer::Observer;

/// The samples that a pass delivers.
#[derive(Default)]
pub struct Samples {
    /// The index of each event whose samples are wanted, and what the stacks of that event show.
    pub sources: Vec<(u32, Source)>,
    pub wakers: Option<PayloadDecoder<Waker>>,
    pub parked: Option<PayloadDecoder<ParkedStack>>,
    pub unwinder: Option<Unwinder>,
}

pub struct ModelSink<O> {
    pub model: Model<O>,
    pub runs_model: bool,
    /// Whether the file was recorded in a pid namespace. The side-band records of such a file have other ids than its
    /// switches, so the model does not get those records.
    pub has_foreign_ids: bool,
    pub samples: Samples,
    pub checkpoints: Checkpoints,
    attrs: Vec<Attr>,
}

impl<O: Observer> ModelSink<O> {
    pub fn new(contents: &Contents, coverage: Coverage, observer: O) -> Self {
        let mut model = Model::new(observer);
        (model.counts_switches, model.follows_sockets) =
            (coverage.counts_switches, !coverage.has_requests);
        Self {
            model,
            runs_model: true,
            has_foreign_ids: false,
            samples: Samples::default(),
            checkpoints: Checkpoints::none(),
            attrs: contents.events.iter().map(|event| event.attr).collect(),
        }
    }

    /// Takes all of the reader's events, and returns the observer and the checkpoints.
    pub fn read(mut self, events: EventReader) -> io::Result<(O, Checkpoints)> {
        let unwinder = self.samples.unwinder.take();
        if unwinder.is_some() {
            self.attrs.iter_mut().for_each(|attr| *attr = attr.unwound());
        }
        let mut pipeline = FilePipeline::new(self.attrs.clone(), FileTaskInfo::default(), self)
            .unwinding(unwinder);
        events.for_each(|event| pipeline.push(event))?;
        let Self { model, checkpoints, .. } = pipeline.finish().sink;
        Ok((model.finish(), checkpoints))
    }

    /// Takes an event that is not a sample, and bypasses the pipeline. The timeline needs none of the pipeline's work.
    #[inline(always)]
    pub fn push(&mut self, event: &Event) {
        match &event.body {
            Body::Record(_) => _ = self.push_side_band(event),
            _ => self.push_to_model(event),
        }
    }

    #[inline(always)]
    fn push_to_model(&mut self, event: &Event) {
        if self.runs_model {
            self.checkpoints.before_event(event.time_ns, &mut self.model, self.has_foreign_ids);
            if let Body::TaskName(name) = &event.body {
                self.has_foreign_ids |= name.has_foreign_ids;
            }
            self.model.push(event);
            self.model.observer_mut().event(event);
        }
    }

    fn push_side_band(&mut self, event: &Event) -> Option<()> {
        let (record, &Event { time_ns, cpu, .. }) = (event.record()?, event);
        let side_band = SideBand::parse(&record.bytes, self.attrs.get(record.event as usize)?)?;
        if !self.has_foreign_ids && !matches!(side_band, SideBand::Mmap(_)) {
            self.push_to_model(&Event {
                time_ns,
                cpu,
                body: Body::Change(Change::from_record(side_band)),
            });
        }
        self.model.observer_mut().side_band(&side_band, time_ns);
        Some(())
    }

    fn push_sample(&mut self, event: &Event, tasks: &TaskTable) -> Option<()> {
        let (record, Samples { sources, wakers, parked, .. }) = (event.record()?, &self.samples);
        let &(_, source) = sources.iter().find(|(event, _)| *event == record.event)?;
        let sample = Sample::parse(&record.bytes, &self.attrs[record.event as usize])?;
        let wakers = wakers.as_ref().filter(|_| source == Source::Waker);
        let woken_tid = wakers.and_then(|wakers| Some(wakers.decode(sample.raw)?.blocked_tid));
        let parked = parked.as_ref().filter(|_| source == Source::Parked);
        let task_id = parked.and_then(|parked| Some(parked.decode(sample.raw)?.task));
        self.model.observer_mut().sample(&Sampled {
            woken_tid,
            task_id,
            ..Sampled::new(source, sample, event.time_ns, tasks)
        });
        Some(())
    }
}

impl<O: Observer> Sink for ModelSink<O> {
    /// Takes only the file's own records. A synthesized COMM is a `Body::Change` and is dropped, since the timeline
    /// must be the same whether or not samples are read.
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        match event.record().map(|record| record.kind()) {
            Some(kind::SAMPLE) => self.push_sample(&event, tasks),
            _ => self.push_side_band(&event),
        };
    }

    #[inline(always)]
    fn accept_decoded(&mut self, event: &Event) {
        self.push_to_model(event);
    }
}
