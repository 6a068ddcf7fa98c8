//! Makes a pass over a saved file: reads the events into the model, and gives an observer the timeline and the samples.

mod checkpoints;
mod sink;

use std::io;

use anyhow::{Context, Result, ensure};
use checkpoints::Checkpoints;
pub use checkpoints::Focus;
use sink::{ModelSink, Samples};

use super::Observer;
use crate::events::Source;
use crate::events::perf_data::attr::flag;
use crate::events::perf_data::side_band::SideBand;
use crate::programs::known::ServerSet;
use crate::recording::read::coverage::Coverage;
use crate::recording::read::decode::{Decode, Decoders};
use crate::recording::read::event_reader::{EventReader, NeedsIndex, Records, Wanted};
use crate::recording::read::file::SavedFile;
use crate::recording::read::index::is_timed;
use crate::recording::read::omissions::Omissions;
use crate::recording::read::open::{Opened, unreadable};
use crate::recording::read::samples;
use crate::text::{Printable, progress};

/// Checkpoints are at least this many events apart.
const CHECKPOINT_SPACING: u64 = 1 << 11;
/// The checkpoints take no more memory than this, nor more than the size of the file's data divided by
/// [`CHECKPOINTS_SHARE_DIVISOR`].
const CHECKPOINTS_BYTES_LIMIT: u64 = 12 << 20;
const CHECKPOINTS_SHARE_DIVISOR: u64 = 8;

#[derive(Clone, Copy)]
pub struct Replay<'a> {
    pub file: &'a SavedFile,
    pub coverage: Coverage,
    runs_model: bool,
    /// Whether the requests are those on sockets, and not the marked ones. A file that has both starts with the marked.
    pub follows_sockets: bool,
    /// The least number of events between two checkpoints. This field and the next are public so that tests can change
    /// them.
    pub checkpoint_spacing: u64,
    pub checkpoints_bytes_limit: usize,
}

impl<'a> Replay<'a> {
    pub fn new(file: &'a SavedFile) -> Self {
        let coverage = Decoders::new(&file.index.contents, Decode::Timeline).coverage;
        let coverage = Coverage { servers: file.index.servers, ..coverage };
        let checkpoints_bytes_limit =
            CHECKPOINTS_BYTES_LIMIT.min(file.data_bytes() / CHECKPOINTS_SHARE_DIVISOR) as usize;
        Self {
            file,
            coverage,
            runs_model: true,
            follows_sockets: !coverage.has_requests,
            checkpoint_spacing: CHECKPOINT_SPACING,
            checkpoints_bytes_limit,
        }
    }

    /// Returns the replay unchanged, or fails with a remedy if the file has no switches.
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

    /// Returns a replay that does not run the model, for an observer that takes only samples.
    pub fn without_model(self) -> Self {
        Self { runs_model: false, ..self }
    }

    /// Gives the observer the timeline and no samples. `activity` labels the progress bar.
    pub fn play<O: Observer>(&self, activity: &str, observer: O) -> Result<O> {
        Ok(self.sink(observer).read(self.file.events(activity, Wanted::TIMELINE)?)?.0)
    }

    /// Gives the observer the samples, and also the timeline unless [`Self::without_model`] was called. `on_cpu_event`
    /// is the event whose samples show what ran.
    pub fn play_with_samples<O: Observer>(
        &self,
        activity: &str,
        on_cpu_event: Option<u32>,
        observer: O,
    ) -> Result<O> {
        let decode = if self.runs_model { Decode::Timeline } else { Decode::Switches };
        let sources = samples::sources(&self.file.index, on_cpu_event);
        Ok(self.read_with_samples(activity, decode, sources, self.sink(observer))?.0)
    }

    /// Gives the observer only the samples. This is quick because no switch is decoded, but the samples' threads may
    /// lack the names that only switches give.
    pub fn play_stacks<O: Observer>(
        &self,
        activity: &str,
        on_cpu_event: Option<u32>,
        observer: O,
    ) -> Result<O> {
        let sources = samples::sources(&self.file.index, on_cpu_event);
        self.read_only_samples(activity, Decode::Nothing, sources, observer)
    }

    /// Gives the observer the samples of every event, and no timeline. Each sample is treated as if it showed what ran.
    pub fn play_every_sample<O: Observer>(&self, activity: &str, observer: O) -> Result<O> {
        let sources =
            (0..self.file.index.contents.events.len() as u32).map(|event| (event, Source::OnCpu));
        self.read_only_samples(activity, Decode::Switches, sources.collect(), observer)
    }

    /// Plays the timeline as [`Self::play`] does, and also returns a [`Survey`], with which later passes can revisit
    /// parts of the file.
    pub fn survey<O: Observer>(&self, activity: &str, observer: O) -> Result<(O, Survey<'a>)> {
        let events = self.file.events(activity, Wanted::TIMELINE)?;
        let (observer, checkpoints) = self.surveying_sink(observer).read(events)?;
        Ok((observer, Survey { replay: *self, checkpoints }))
    }

    /// Plays the timeline and the samples as [`Self::play_with_samples`] does, and also returns a [`Survey`].
    pub fn survey_with_samples<O: Observer>(
        &self,
        activity: &str,
        on_cpu_event: Option<u32>,
        observer: O,
    ) -> Result<(O, Survey<'a>)> {
        let (sources, sink) =
            (samples::sources(&self.file.index, on_cpu_event), self.surveying_sink(observer));
        let (observer, checkpoints) =
            self.read_with_samples(activity, Decode::Timeline, sources, sink)?;
        Ok((observer, Survey { replay: *self, checkpoints }))
    }

    fn sink<O: Observer>(&self, observer: O) -> ModelSink<O> {
        let mut sink = ModelSink::new(&self.file.index.contents, self.coverage, observer);
        (sink.runs_model, sink.model.follows_sockets) = (self.runs_model, self.follows_sockets);
        sink
    }

    fn surveying_sink<O: Observer>(&self, observer: O) -> ModelSink<O> {
        let mut sink = self.sink(observer);
        if self.file.can_be_read_in_parts() {
            sink.checkpoints =
                Checkpoints::new(self.checkpoint_spacing, self.checkpoints_bytes_limit);
        }
        sink
    }

    fn read_only_samples<O: Observer>(
        &self,
        activity: &str,
        decode: Decode,
        sources: Vec<(u32, Source)>,
        mut observer: O,
    ) -> Result<O> {
        let sink = self.without_model().sink(&mut observer as &mut dyn Observer);
        self.read_with_samples(activity, decode, sources, sink)?;
        Ok(observer)
    }

    fn read_with_samples<O: Observer>(
        &self,
        activity: &str,
        decode: Decode,
        sources: Vec<(u32, Source)>,
        mut sink: ModelSink<O>,
    ) -> io::Result<(O, Checkpoints)> {
        let records =
            Records::SideBandAndSamplesOf(sources.iter().map(|&(event, _)| event).collect());
        sink.samples = Samples {
            sources,
            wakers: samples::payload_decoder(&self.file.index),
            parked: samples::payload_decoder(&self.file.index),
            unwinder: self.file.unwinder(),
        };
        sink.read(self.file.events(activity, Wanted { decode, records })?)
    }
}

/// A file that has had a first pass, and whose parts can now be replayed without the rest.
pub struct Survey<'a> {
    pub replay: Replay<'a>,
    checkpoints: Checkpoints,
}

impl Survey<'_> {
    /// Replays the parts of the file that the foci need. For each focus, the observer gets every interval of the
    /// focus's thread that reaches into the focus's span, and the end of every request that the thread served in that
    /// span. The observer gets other intervals too, but no samples. Requests are not joined to segments.
    pub fn revisit<'a, O: Observer>(
        &self,
        activity: &str,
        foci: impl Iterator<Item = Focus<'a>>,
        mut observer: O,
    ) -> Result<O> {
        let (file, mut stretches) =
            (self.replay.file, self.checkpoints.parts_for(foci).into_iter().peekable());
        while let Some((from, mut until_ns)) = stretches.next() {
            // If the reader cannot skip the time between two stretches, the model goes through that time too.
            while let Some((_, later_ns)) = stretches.next_if(|(next, _)| {
                until_ns
                    .zip(*next)
                    .is_some_and(|(until_ns, next)| !file.index.can_skip(until_ns, next.time_ns))
            }) {
                until_ns = later_ns;
            }
            let mut sink = self.replay.sink(&mut observer as &mut dyn Observer);
            if let Some(checkpoint) = from {
                sink.model = checkpoint.model.copy_for(sink.model.outlet.observer);
                sink.has_foreign_ids = checkpoint.has_foreign_ids;
            }
            let from_ns = from.map_or(0, |checkpoint| checkpoint.time_ns);
            file.events(activity, Wanted::TIMELINE)?.starting_at(from_ns).for_each(|event| {
                let is_past = until_ns.is_some_and(|until_ns| event.time_ns >= until_ns);
                if event.time_ns >= from_ns && !is_past {
                    sink.push(event);
                }
                Ok(!is_past)
            })?;
            if until_ns.is_none() {
                sink.model.finish();
            }
        }
        Ok(observer)
    }
}

/// Makes one pass for an observer that needs the timeline once, and no samples. A recording that is whole and in order
/// is read without an index, which saves a fifth of the time. If the reader finds that it needs an index after all, the
/// pass starts again with a new observer.
pub fn play_once<O: Observer>(
    opened: &Opened,
    new_observer: impl Fn() -> O,
) -> Result<(O, Coverage, Omissions)> {
    let input = &*opened.input;
    let coverage = Decoders::new(input.contents(), Decode::Timeline).coverage;
    if coverage.has_switches && is_timed(input.contents()) && !input.lacks_its_end() {
        let events = EventReader::new(
            input,
            None,
            Wanted::TIMELINE,
            progress::bar("Reading", input.data_bytes()),
        )?;
        match ModelSink::new(input.contents(), coverage, (new_observer(), ServerSet::EMPTY))
            .read(events)
        {
            Ok(((observer, servers), _)) => {
                return Ok((observer, Coverage { servers, ..coverage }, Omissions::default()));
            }
            Err(error) if error.get_ref().is_some_and(|error| error.is::<NeedsIndex>()) => {}
            Err(error) => return Err(error).with_context(|| unreadable(&opened.path)),
        }
    }
    let file = SavedFile::without_binaries(opened)?;
    let replay = Replay::new(&file).with_switches()?;
    Ok((replay.play("Reading", new_observer())?, replay.coverage, file.index.omissions.clone()))
}

impl Observer for ServerSet {
    fn side_band(&mut self, record: &SideBand, _: u64) {
        if let SideBand::Comm { comm, .. } = record {
            self.note_thread_name(comm.bytes());
        }
    }
}
