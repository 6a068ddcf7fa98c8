//! Writes an incident's recording and its report, shortened until they fit `--max-disk`.

use std::io::{self, Write};
use std::ops::Range;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use tempfile::NamedTempFile;

use super::disk_limit::{OVERHEAD_BYTES, fit, largest_that_fits};
use super::history_buffer::HistorySnapshot;
use super::incident_folder::IncidentFolder;
use super::incident_report::{Explainer, SavedPart};
use super::options::Options;
use super::triggers::{Alarm, Subject};
use crate::analysis::Filter;
use crate::analysis::explain::Blocks;
use crate::events::perfweave_events::{Fact, KnownLock, Presence, ResourceName, Stalled};
use crate::events::{Body, Event, Gap, Lane};
use crate::host::kernel::Kallsyms;
use crate::host::sys;
use crate::programs::binaries::cache::BuildIdCache;
use crate::programs::binaries::copier::BinaryCopier;
use crate::recording::write::recording::{FileTemplate, Recording};
use crate::text::{Printable, say};
use crate::timeline::{LongWait, Segment};

#[derive(Clone)]
pub struct Incident {
    pub alarm: Alarm,
    /// The end of the time to save. This is the end of the alarm's window, unless memory ran out or the session ended
    /// first.
    pub end_ns: u64,
    /// The filter that selects the threads that were watched at the time of the incident.
    pub filter: Filter,
    pub snapshot: HistorySnapshot,
}

impl Incident {
    /// Returns the longest window whose events are likely to fit in `room_bytes`, and the estimated size of those
    /// events.
    fn window_for(&self, room_bytes: u64) -> (Range<u64>, u64) {
        let Self { alarm, end_ns, snapshot, .. } = self;
        let held = alarm.window.start.max(snapshot.start_ns).min(*end_ns)..*end_ns;
        fit(snapshot, held, alarm, room_bytes)
    }
}

/// An incident that has yet to get its name.
struct Draft {
    recording: NamedTempFile,
    report: String,
    /// A sentence about the delay that raised the alarm.
    cause: String,
    /// The size of the recording and the report together.
    bytes: u64,
}

pub struct IncidentWriter {
    template: FileTemplate,
    folder: IncidentFolder,
    copier: BinaryCopier,
    has_copied_kernel: bool,
    explainer: Explainer,
}

impl IncidentWriter {
    pub fn new(
        template: FileTemplate,
        folder: IncidentFolder,
        copier: BinaryCopier,
        options: &Options,
    ) -> Self {
        let explainer = Explainer {
            cache_root: options.build_id_cache.clone().unwrap_or_else(BuildIdCache::default_root),
            blocks: if options.rules.blocked_ns.is_some() || options.is_full {
                Blocks::Stalls
            } else {
                Blocks::None
            },
        };
        Self { template, folder, copier, has_copied_kernel: false, explainer }
    }

    /// Saves the incident, and returns the line to log about it.
    pub fn save(&mut self, incident: Incident) -> Result<String> {
        let line = self.write_and_publish(incident);
        self.copier.end_leases();
        line
    }

    fn write_and_publish(&mut self, incident: Incident) -> Result<String> {
        let age_ns = sys::monotonic_ns().saturating_sub(incident.alarm.time_ns);
        let wall_ns = sys::wall_ns().saturating_sub(age_ns);
        let asked =
            if matches!(incident.alarm.subject, Subject::Signal) { " on SIGUSR2" } else { "" };
        let Draft { recording, report, cause, bytes } = self.largest_draft(incident, wall_ns)?;
        ensure!(
            bytes <= self.folder.limit_bytes,
            "the least that shows it takes {}; raise --max-disk",
            HumanBytes(bytes)
        );
        let mut report_file = self.folder.draft()?;
        report_file.as_file_mut().write_all(report.as_bytes())?;
        let path = self.folder.publish(recording, report_file, wall_ns)?;
        if let Err(error) = self.folder.trim(&path) {
            say!(
                "perfweave: cannot delete an old incident: {}; --max-disk is exceeded",
                error.kind()
            );
        }
        Ok(format!("Saved {}{asked}: {cause}", Printable::path(&path)))
    }

    /// Returns the largest draft that fits `--max-disk`, or the smallest draft if none fits.
    fn largest_draft(&mut self, incident: Incident, wall_ns: u64) -> Result<Draft> {
        let limit_bytes = self.folder.limit_bytes;
        let (window, event_bytes) =
            incident.window_for((limit_bytes / 10 * 9).saturating_sub(OVERHEAD_BYTES));
        let likely_bytes = OVERHEAD_BYTES + event_bytes;
        // Names and mappings can take far more room than was allowed for them. The events are kept in memory for
        // another attempt only if that could push the incident past the limit.
        let spare = (likely_bytes > limit_bytes / 16).then(|| incident.clone());
        let first = self.draft(incident, window, wall_ns)?;
        let Some(spare) = spare.filter(|_| first.bytes > limit_bytes) else { return Ok(first) };
        drop(first);
        let shorter =
            |room_bytes| self.draft(spare.clone(), spare.window_for(room_bytes).0, wall_ns);
        largest_that_fits(event_bytes, shorter, |draft| draft.bytes <= limit_bytes)
    }

    fn draft(
        &mut self,
        Incident { alarm, snapshot, filter, .. }: Incident,
        window: Range<u64>,
        wall_ns: u64,
    ) -> Result<Draft> {
        let recording = self.folder.draft()?;
        let (bytes, part) = self.write_recording(&recording, snapshot, window, &alarm)?;
        // Naming the kernel's frames is the peak of the process's memory, so the written events are given back first.
        sys::trim_heap();
        let (report, cause) =
            self.explainer.report(recording.path(), &alarm, &filter, &part, wall_ns)?;
        Ok(Draft { bytes: bytes + report.len() as u64, recording, report, cause })
    }

    /// Writes the events of `window` to `file`. Returns the file's size, and a description of the part that was saved.
    fn write_recording(
        &mut self,
        file: &NamedTempFile,
        HistorySnapshot { mut stream_state, chunks, .. }: HistorySnapshot,
        window: Range<u64>,
        alarm: &Alarm,
    ) -> io::Result<(u64, SavedPart)> {
        if !std::mem::replace(&mut self.has_copied_kernel, true) {
            self.copier.copy_kernel(Kallsyms::read());
        }
        let mut recording = Recording::start(
            file.as_file().try_clone()?,
            &self.template,
            &self.copier,
            window.start,
        )?;
        let events = chunks.iter().flat_map(|chunk| &chunk.events);
        events
            .take_while(|event| event.time_ns < window.start)
            .for_each(|event| stream_state.note(event));
        stream_state.begin_file(window.start, &mut recording);
        for (cpu, fact) in facts_from_before(&alarm.subject, window.start) {
            let event = Event { time_ns: window.start, cpu, body: Body::Fact(fact) };
            stream_state.pass(event, &mut recording);
        }
        let mut shed_wakeups = 0;
        // Each chunk is freed as soon as it is written.
        for chunk in chunks {
            for event in chunk.events.iter().filter(|event| window.contains(&event.time_ns)) {
                if let Body::Gap(Gap { lane: Lane::Shed, lost, .. }) = event.body {
                    shed_wakeups += lost;
                }
                stream_state.pass(event.clone(), &mut recording);
            }
        }
        let finished = recording.finish(window.end, stream_state.tasks())?;
        self.copier.wait_for_copies().iter().take(1).for_each(|reason| say!("perfweave: {reason}"));
        let part = SavedPart { window, shed_wakeups, lost: finished.totals.lost.iter().sum() };
        finished.failure.map_or(Ok((finished.bytes, part)), Err)
    }
}

/// Returns the facts that a file which begins at `start_ns` needs about a wait or a stall that began earlier. Each fact
/// comes with its CPU.
fn facts_from_before(subject: &Subject, start_ns: u64) -> Vec<(u32, Fact)> {
    match subject {
        // After a loss, the saved events may not show that the thread was waiting. Only the kernel's count does.
        Subject::Wait(LongWait { thread, cpu, since_ns, .. }) if *since_ns < start_ns => {
            vec![(*cpu, Fact::Presence(Presence::waiting(thread.tid, thread.prio, None)))]
        }
        Subject::Stall(thread, Segment { span, resource: Some(resource), .. }, _)
            if span.start < start_ns =>
        {
            let (tid, kind, details) =
                (thread.tid, resource.kind, resource.details.clone().unwrap_or_default());
            let (holder_tid, holder_comm) =
                details.holder.as_ref().map(|of| (of.tid, of.comm)).unwrap_or_default();
            let (name, call, disk) = (details.name.clone(), details.call, details.disk);
            let named = ResourceName {
                name,
                call,
                disk,
                holder_comm,
                tid,
                holder_tid,
                kind,
                is_ongoing: true,
                address: 0,
            };
            let function = details.known_wait.and_then(|lock| lock.functions.first());
            let known = function.map(|function| {
                Fact::KnownLock(KnownLock { function: function.as_bytes().into(), tid })
            });
            let facts = [Fact::Stalled(Stalled { tid, kind }), Fact::Resource(named.into())];
            facts.into_iter().chain(known).map(|fact| (0, fact)).collect()
        }
        _ => Vec::new(),
    }
}
