//! The sink of a recording, which writes one file or a series of files.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use indicatif::HumanBytes;

use super::options::Options;
use super::pipe::IS_ENDING;
use super::progress::Progress;
use super::rotation::{RotatedFiles, Schedule};
use super::targets::TargetList;
use crate::events::perf_data::writer::Style;
use crate::events::{Body, Event, Mapping};
use crate::host::draft_file::{has_name, whereabouts};
use crate::live::capture::bpf_maps::BpfMaps;
use crate::live::session::LiveSink;
use crate::live::session::running::Start;
use crate::programs::binaries::cache::BuildIdCache;
use crate::programs::binaries::copier::BinaryCopier;
use crate::recording::pipeline::stream_state::StreamState;
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::pipeline::{SchedEvent, Sink};
use crate::recording::write::destination::Destination;
use crate::recording::write::encode::RecordCounts;
use crate::recording::write::recording::{FileTemplate, Recording};
use crate::text::Printable;

/// The rough size of the record of a name or a mapping. The records that every file repeats do not count towards the
/// size limit of `--switch-output`.
const REPEATED_RECORD_BYTES: u64 = 128;

/// The totals over all the finished files.
#[derive(Default)]
pub struct Totals {
    pub files: u64,
    pub bytes: u64,
    pub written: RecordCounts,
    /// How many scheduler events and how many samples a failure kept out of the files.
    pub unwritten: (u64, u64),
    /// The name of the last file.
    pub path: PathBuf,
    pub last_file_bytes: u64,
    /// The error that cut the last file short.
    pub failure: Option<io::Error>,
    /// A message for each binary that could not be copied, which says why.
    pub uncopied: Vec<String>,
}

pub struct Files {
    recording: Recording,
    rotation: Option<Box<Rotation>>,
    copier: BinaryCopier,
    output: PathBuf,
    /// The file being written, if it began as a regular file with a name.
    file: Option<File>,
    is_removed: bool,
    totals: Totals,
    progress: Progress,
}

struct Rotation {
    schedule: Schedule,
    rotated: RotatedFiles,
    stream_state: StreamState,
    template: FileTemplate,
    targets: TargetList,
    tables: Arc<BpfMaps>,
    /// The size of a file that holds no events.
    empty_bytes: u64,
    /// The error of a rotation that failed. After such a failure, the current file is the last.
    failure: Option<anyhow::Error>,
}

impl Files {
    pub fn open(
        start: Start,
        options: &Options,
        destination: &Destination,
        progress: Progress,
    ) -> Result<Self> {
        let copier = BinaryCopier::start(options.build_id_cache.clone().map(BuildIdCache::new))?;
        copier.copy_kernel(start.kallsyms);
        let style = Style {
            is_pipe: destination.is_pipe,
            compression_level: options.compression_level,
            writes_behind: true,
            is_direct: true,
            is_ending: Some(&IS_ENDING),
        };
        let template = FileTemplate { style, ..start.template };
        let mut recording =
            Recording::start(destination.file()?, &template, &copier, start.time_ns)
                .map_err(|error| unwritable(&options.output, &error))?;
        let targets = TargetList::new(options);
        targets.write(start.time_ns, &mut recording);
        let rotation = options.rotation.map(|policy| {
            Box::new(Rotation {
                schedule: Schedule::new(policy.limit, start.time_ns),
                rotated: RotatedFiles::new(&destination.path, policy.max_files),
                stream_state: StreamState::new(template.catalog.attrs()),
                template,
                targets,
                tables: start.tables,
                empty_bytes: recording.bytes_so_far(),
                failure: None,
            })
        });
        Ok(Self {
            recording,
            rotation,
            copier,
            output: destination.path.clone(),
            file: Some(destination.file()?).filter(has_name),
            is_removed: false,
            totals: Totals::default(),
            progress,
        })
    }

    #[inline]
    fn rotate_if_due(&mut self, time_ns: u64) {
        let Some(rotation) = &self.rotation else { return };
        let repeated_bytes =
            rotation.empty_bytes + rotation.stream_state.repeated * REPEATED_RECORD_BYTES;
        let data_bytes = self.recording.bytes_so_far().saturating_sub(repeated_bytes);
        if let Some(boundary_ns) = rotation.schedule.due(time_ns, data_bytes)
            && !self.has_failed()
            && let Some(mut rotation) = self.rotation.take()
        {
            rotation.failure = self.rotate(&mut rotation, boundary_ns).err();
            self.rotation = Some(rotation);
        }
    }

    #[cold]
    fn rotate(&mut self, rotation: &mut Rotation, boundary_ns: u64) -> Result<()> {
        let path = self.find_file()?;
        // If the next file cannot be started, the current one is left to be finished as usual.
        let destination = Destination::open(&self.output)?;
        let next =
            Recording::start(destination.file()?, &rotation.template, &self.copier, boundary_ns)
                .map_err(|error| unwritable(&self.output, &error))?;
        self.file = Some(destination.file()?);
        let finished = std::mem::replace(&mut self.recording, next);
        let closed = self.totals.add(finished, boundary_ns, rotation.stream_state.tasks());
        let name = rotation.rotated.rename_finished(&path);
        rotation.schedule.begin_file(boundary_ns);
        rotation.targets.write(boundary_ns, &mut self.recording);
        rotation.stream_state.begin_file(boundary_ns, &mut self.recording);
        rotation.tables.looks.ask_for_round();
        destination.put_in_place()?;
        let bytes = closed.map_err(|error| unwritable(&self.output, &error))?;
        self.progress.say(&format!("Wrote {} ({})", Printable::path(&name?), HumanBytes(bytes)));
        Ok(())
    }

    /// Returns the present path of the file being written, since somebody may have moved it. Fails if it was removed.
    fn find_file(&self) -> Result<PathBuf> {
        let Some(file) = &self.file else { return Ok(self.output.clone()) };
        let path = whereabouts(file)?.with_context(|| {
            format!(
                "{} was removed while it was being written, so what it held is lost; give -o a path that nothing cleans up",
                Printable::path(&self.output)
            )
        })?;
        let is_unmoved = self.output.canonicalize().is_ok_and(|output| output == path);
        Ok(if is_unmoved { self.output.clone() } else { path })
    }

    pub fn finish(mut self, end_ns: u64, tasks: &TaskTable) -> Result<Totals> {
        let path = self.find_file()?;
        self.totals
            .add(self.recording, end_ns, tasks)
            .map_err(|error| unwritable(&self.output, &error))?;
        self.totals.uncopied = self.copier.wait_for_copies();
        self.totals.path = match &mut self.rotation {
            Some(rotation) => rotation.rotated.rename_finished(&path)?,
            None => path,
        };
        self.rotation.and_then(|rotation| rotation.failure).map_or(Ok(self.totals), Err)
    }
}

pub fn unwritable(output: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!(
        "cannot write {}: {}; free some space, or choose another path with -o",
        Printable::path(output),
        error.kind()
    )
}

impl Totals {
    /// Finishes a file, and returns its size.
    fn add(&mut self, recording: Recording, end_ns: u64, tasks: &TaskTable) -> io::Result<u64> {
        let ((made, _), file) = (recording.written(), recording.finish(end_ns, tasks)?);
        self.unwritten.0 += made.scheduler_events - file.totals.scheduler_events;
        self.unwritten.1 += made.samples - file.totals.samples;
        (self.files, self.bytes) = (self.files + 1, self.bytes + file.bytes);
        self.last_file_bytes = file.bytes;
        self.written = self.written.plus(file.totals);
        self.failure = self.failure.take().or(file.failure);
        Ok(file.bytes)
    }
}

impl Sink for Files {
    #[inline(never)]
    fn accept(&mut self, event: Event, tasks: &TaskTable) {
        self.rotate_if_due(event.time_ns);
        match (&mut self.rotation, &event.body) {
            (None, _) => self.recording.accept(event, tasks),
            (Some(rotation), &Body::Trigger(trigger)) => {
                rotation.schedule.trigger(trigger, event.time_ns)
            }
            (Some(rotation), _) => rotation.stream_state.pass(event, &mut self.recording),
        }
    }

    #[inline(always)]
    fn accept_sched(&mut self, event: SchedEvent, tasks: &TaskTable) {
        match self.rotation {
            None => self.recording.accept_sched(event, tasks),
            Some(_) => self.accept(event.to_event(), tasks),
        }
    }

    #[inline]
    fn note_hit(&mut self, pid: u32, mapping: &Mapping) {
        // With rotation, `StreamState` notes the hit in the file that the sample ends up in.
        if self.rotation.is_none() {
            self.recording.note_hit(pid, mapping);
        }
    }

    fn has_failed(&self) -> bool {
        self.recording.has_failed()
            || self.is_removed
            || self.totals.failure.is_some()
            || self.rotation.as_ref().is_some_and(|rotation| rotation.failure.is_some())
    }

    fn expect_late_events(&mut self, time_ns: Option<u64>) {
        self.rotation
            .iter_mut()
            .for_each(|rotation| rotation.stream_state.oldest_late_ns = time_ns);
        self.recording.expect_late_events(time_ns);
    }
}

impl LiveSink for Files {
    fn catch_up(&mut self, time_ns: u64, _: &TaskTable) {
        self.rotate_if_due(time_ns);
        self.recording.flush_if_stale();
        self.is_removed = self.file.as_ref().is_some_and(|file| !has_name(file));
        let (written, bytes) = self.recording.written();
        self.progress.show(self.totals.written.plus(written), self.totals.bytes + bytes);
    }
}
