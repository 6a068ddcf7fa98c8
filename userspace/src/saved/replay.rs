//! Plays a saved file into the scheduler model.

use anyhow::{Result, ensure};

use super::SavedFile;
use super::decoders::{Coverage, Decoded, Decoders, ForeignIds};
use super::index::FAKE_TIMES_NS;
use super::samples::{SampleFeed, SampleVisitor};
use crate::event::{Body, Event, Gap, Lane};
use crate::sched::{Model, Observer};
use crate::text::Printable;

pub struct Replay<'a> {
    pub file: &'a SavedFile,
    pub coverage: Coverage,
    decoders: Decoders,
}

/// The model, as it is fed from a file.
struct Player<O> {
    model: Model<O>,
    foreign_ids: ForeignIds,
}

impl<O: Observer> Player<O> {
    fn new(observer: O) -> Self {
        Self { model: Model::new(observer), foreign_ids: ForeignIds::default() }
    }

    #[inline]
    fn push(&mut self, time_ns: u64, cpu: u32, decoded: Decoded) {
        if self.foreign_ids.spoil(&decoded) {
            return;
        }
        decoded.names().for_each(|(tid, comm)| self.model.name(tid, comm));
        let event = Event { time_ns, cpu, body: decoded.body };
        self.model.push(&event);
        self.model.observer.event(&event, decoded.comms);
    }
}

impl<'a> Replay<'a> {
    /// Fails if the file has no switches.
    pub fn new(file: &'a SavedFile) -> Result<Self> {
        Self::of_whatever_is_there(file).with_switches()
    }

    pub fn with_switches(self) -> Result<Self> {
        let file = self.file;
        let remedy = if file.index.damage.is_unfinished {
            "it is unfinished, so try `perfweave repair` first"
        } else {
            "record it with `perfweave record` or `perf sched record`"
        };
        ensure!(
            self.coverage.has_switches,
            "{} has no scheduler switches; {remedy}",
            Printable::path(&file.path)
        );
        Ok(self)
    }

    pub fn of_whatever_is_there(file: &'a SavedFile) -> Self {
        let decoders = Decoders::of(&file.index.contents);
        Self { file, coverage: decoders.coverage, decoders }
    }

    /// Leaves the model out, for an visitor that wants only samples.
    pub fn without_model(&self) -> Self {
        Self { file: self.file, coverage: self.coverage, decoders: Decoders::default() }
    }

    /// `activity` labels the progress bar.
    pub fn play<O: Observer>(&self, activity: &str, observer: O) -> Result<O> {
        self.play_beside(activity, observer, |_, _| {})
    }

    /// `on_cpu_event` is the event whose samples show what ran.
    pub fn play_with_samples<A: SampleVisitor>(
        &self,
        activity: &str,
        on_cpu_event: Option<u32>,
        visitor: A,
    ) -> Result<A> {
        let feed = SampleFeed::new(&self.file.index, on_cpu_event, visitor);
        Ok(self.play_beside(activity, feed, SampleFeed::push)?.finish())
    }

    fn play_beside<O: Observer>(
        &self,
        activity: &str,
        observer: O,
        mut on_record: impl FnMut(&mut O, Event),
    ) -> Result<O> {
        let mut player = Player::new(observer);
        let losses = self.file.index.losses.iter().filter(|_| !self.coverage.has_own_gaps);
        let (mut losses, mut events) = (losses.peekable(), self.file.sorted(Some(activity))?);
        while let Some(event) = events.next_event()? {
            if let (Body::Record(record), time_ns @ ..FAKE_TIMES_NS) = (&event.body, event.time_ns)
            {
                while let Some(loss) = losses.next_if(|loss| loss.span.start < time_ns) {
                    let body =
                        Body::Gap(Gap { lane: Lane::Scheduler, lost: 0, until_ns: loss.span.end });
                    player.push(
                        loss.span.start,
                        loss.cpu,
                        Decoded { body, comms: [None; 2], has_foreign_ids: false },
                    );
                }
                if let Some(decoded) = self.decoders.decode(&record.bytes, record.event) {
                    player.push(time_ns, event.cpu, decoded);
                }
            }
            on_record(&mut player.model.observer, event);
        }
        Ok(player.model.finish())
    }
}
