//! Reads a saved file into the scheduler model, for a report or an export.

use std::io;

use anyhow::{Result, ensure};

use super::{Model, Observer};
use crate::code::unwind::Unwinder;
use crate::events::perf_data::attr::{Attr, flag};
use crate::events::perf_data::read::Contents;
use crate::events::perf_data::record::kind;
use crate::events::perf_data::sample::Sample;
use crate::events::perf_data::side_band::SideBand;
use crate::events::perfweave_events::Waker;
use crate::events::tracepoint::PayloadDecoder;
use crate::events::{Body, Change, Event, Sampled, Source};
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::pipeline::{FilePipeline, Sink};
use crate::recording::read::coverage::Coverage;
use crate::recording::read::decode::{Decode, Decoders};
use crate::recording::read::event_reader::{EventReader, Records, Wanted};
use crate::recording::read::file::SavedFile;
use crate::recording::read::index::is_timed;
use crate::recording::read::omissions::Omissions;
use crate::recording::read::open::Opened;
use crate::recording::read::samples;
use crate::recording::read::task_info::FileTaskInfo;
use crate::text::{Printable, progress};

#[derive(Clone, Copy)]
pub struct Replay<'a> {
    pub file: &'a SavedFile,
    pub coverage: Coverage,
    runs_model: bool,
}

impl<'a> Replay<'a> {
    pub fn new(file: &'a SavedFile) -> Self {
        let coverage = Decoders::new(&file.index.contents, Decode::Timeline).coverage;
        Self { file, coverage, runs_model: true }
    }

    /// Fails if the file has no switches.
    pub fn with_switches(self) -> Result<Self> {
        let remedy = if self.file.index.damage.is_unfinished {
            "it is unfinished, so try `perfweave repair` first"
        } else if self.file.index.attrs().iter().any(|attr| attr.has_flag(flag::CONTEXT_SWITCH)) {
            "those of --switch-events need times, so record with -T too"
        } else {
            "record it with `perfweave record`, `perf sched record` or `perf record --switch-events`"
        };
        ensure!(
            self.coverage.has_switches,
            "{} has no scheduler switches; {remedy}",
            Printable::path(&self.file.path)
        );
        Ok(self)
    }

    /// For a view that takes only samples.
    pub fn without_model(self) -> Self {
        Self { runs_model: false, ..self }
    }

    /// Gives the view no samples. `activity` labels the progress bar.
    pub fn play<V: Observer>(&self, activity: &str, view: V) -> Result<V> {
        let events = self.file.events(activity, Wanted::TIMELINE)?;
        Ok(ViewSink::new(&self.file.index.contents, self.coverage, view).read(events, None)?)
    }

    /// `on_cpu_event` is the event whose samples show what ran.
    pub fn play_with_samples<V: Observer>(
        &self,
        activity: &str,
        on_cpu_event: Option<u32>,
        view: V,
    ) -> Result<V> {
        self.play_sources(activity, samples::sources(&self.file.index, on_cpu_event), view)
    }

    /// Gives the view the samples of every event, each as if it showed what ran, and no timeline.
    pub fn play_every_sample<V: Observer>(&self, activity: &str, view: V) -> Result<V> {
        let events = 0..self.file.index.contents.events.len() as u32;
        self.without_model().play_sources(
            activity,
            events.map(|event| (event, Source::OnCpu)).collect(),
            view,
        )
    }

    fn play_sources<V: Observer>(
        &self,
        activity: &str,
        sources: Vec<(u32, Source)>,
        view: V,
    ) -> Result<V> {
        let Self { file, coverage, runs_model } = *self;
        let wanted = Wanted {
            decode: if runs_model { Decode::Timeline } else { Decode::Switches },
            records: Records::SideBandAndSamplesOf(
                sources.iter().map(|&(event, _)| event).collect(),
            ),
        };
        let wakers = samples::waker_decoder(&file.index);
        let sink = ViewSink {
            sources,
            wakers,
            runs_model,
            ..ViewSink::new(&file.index.contents, coverage, view)
        };
        Ok(sink.read(file.events(activity, wanted)?, file.unwinder())?)
    }
}

/// For a view that needs the timeline once and no samples. It first tries without the index, which
/// saves a pass if the recording is whole and its round markers are right.
pub fn play_once<V: Observer>(
    opened: &Opened,
    new_view: impl Fn() -> V,
) -> Result<(V, Coverage, Omissions)> {
    let input = &*opened.input;
    let coverage = Decoders::new(input.contents(), Decode::Timeline).coverage;
    if coverage.has_switches && is_timed(input.contents()) && !input.lacks_its_end() {
        let events = EventReader::new(
            input,
            None,
            Wanted::TIMELINE,
            progress::bar("Reading", input.data_bytes()),
        )?;
        if let Ok(view) = ViewSink::new(input.contents(), coverage, new_view()).read(events, None) {
            return Ok((view, coverage, Omissions::default()));
        }
    }
    let file = SavedFile::without_binaries(opened)?;
    let replay = Replay::new(&file).with_switches()?;
    Ok((replay.play("Reading", new_view())?, replay.coverage, file.index.omissions.clone()))
}

struct ViewSink<V> {
    model: Model<V>,
    runs_model: bool,
    attrs: Vec<Attr>,
    sources: Vec<(u32, Source)>,
    wakers: Option<PayloadDecoder<Waker>>,
    /// Set for a file from a pid namespace. Its side-band has other ids than its switches, so the
    /// model does not get it.
    has_foreign_ids: bool,
}

impl<V: Observer> ViewSink<V> {
    fn new(contents: &Contents, coverage: Coverage, view: V) -> Self {
        let attrs = contents.events.iter().map(|event| event.attr).collect();
        let mut model = Model::new(view);
        model.counts_switches = coverage.counts_switches;
        Self {
            model,
            runs_model: true,
            attrs,
            sources: Vec::new(),
            wakers: None,
            has_foreign_ids: false,
        }
    }

    fn read(mut self, events: EventReader, unwinder: Option<Unwinder>) -> io::Result<V> {
        if unwinder.is_some() {
            self.attrs.iter_mut().for_each(|attr| *attr = attr.unwound());
        }
        let mut pipeline = FilePipeline::new(self.attrs.clone(), FileTaskInfo::default(), self)
            .unwinding(unwinder);
        events.for_each(|event| pipeline.push(event))?;
        Ok(pipeline.finish().sink.model.finish())
    }

    #[inline(always)]
    fn push_to_model(&mut self, event: &Event) {
        if self.runs_model {
            self.model.push(event);
            self.model.observer_mut().event(event);
        }
    }

    fn accept_record(&mut self, event: &Event, tasks: &TaskTable) -> Option<()> {
        let (record, &Event { time_ns, cpu, .. }) = (event.record()?, event);
        let attr = self.attrs[record.event as usize];
        if record.kind() == kind::SAMPLE {
            let &(_, source) = self.sources.iter().find(|(event, _)| *event == record.event)?;
            let sample = Sample::parse(&record.bytes, &attr)?;
            let wakers = self.wakers.as_ref().filter(|_| source == Source::Waker);
            let woken_tid = wakers.and_then(|wakers| Some(wakers.decode(sample.raw)?.blocked_tid));
            let sampled = Sampled { woken_tid, ..Sampled::new(source, sample, time_ns, tasks) };
            self.model.observer_mut().sample(&sampled);
        } else {
            let side_band = SideBand::parse(&record.bytes, &attr)?;
            if !self.has_foreign_ids && !matches!(side_band, SideBand::Mmap(_)) {
                self.push_to_model(&Event {
                    time_ns,
                    cpu,
                    body: Body::Change(Change::from_record(side_band)),
                });
            }
            self.model.observer_mut().side_band(&side_band, time_ns);
        }
        Some(())
    }
}

impl<V: Observer> Sink for ViewSink<V> {
    /// Takes only the file's own records. A synthesized COMM is a `Body::Change` and is dropped, since
    /// the timeline must be the same whether or not samples are read.
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        self.accept_record(&event, tasks);
    }

    #[inline(always)]
    fn accept_decoded(&mut self, event: &Event) {
        if let Body::TaskName(name) = &event.body {
            self.has_foreign_ids = name.has_foreign_ids;
        }
        self.push_to_model(event);
    }
}
