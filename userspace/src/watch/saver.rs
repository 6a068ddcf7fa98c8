//! Writes incidents and explains them, on a thread of its own, so that a slow disk holds up nothing.

use std::io::{self, Write};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread::JoinHandle;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::Options;
use super::disk_limit::{OVERHEAD_BYTES, fit, largest_that_fits};
use super::history_buffer::HistorySnapshot;
use super::incident_folder::IncidentFolder;
use super::metrics::{SharedMetrics, Skip, TRIGGERS};
use super::triggers::Alarm;
use crate::binaries::cache::BuildIdCache;
use crate::binaries::copier::BinaryCopier;
use crate::event::perfweave_events::{Fact, Presence};
use crate::event::{Body, Event, Lane};
use crate::host::kernel::Kallsyms;
use crate::output::recording::{FileTemplate, Recording};
use crate::report::explain::{self, Query, text};
use crate::report::{Filter, describe};
use crate::saved::SavedFile;
use crate::saved::replay::Replay;
use crate::sched::Wait;
use crate::symbols::Symbols;
use crate::sys;
use crate::text::{Printable, say};

/// The kernel's symbols and a few libraries.
const LEAST_CACHE_BYTES: u64 = 64 << 20;
const DELAYS_EXPLAINED: usize = 5;

#[derive(Clone)]
pub struct Incident {
    pub alarm: Alarm,
    /// The alarm's own, unless memory or the session ended first.
    pub end_ns: u64,
    pub snapshot: HistorySnapshot,
}

impl Incident {
    /// As much as has `room_bytes` for its events, and what they are likely to take.
    fn window_for(&self, room_bytes: u64) -> (Range<u64>, u64) {
        let Self { alarm, end_ns, snapshot } = self;
        let held = alarm.window.start.max(snapshot.start_ns).min(*end_ns)..*end_ns;
        fit(snapshot, held, alarm, room_bytes)
    }
}

pub struct Saver {
    incidents: SyncSender<Incident>,
    thread: JoinHandle<()>,
}

impl Saver {
    pub fn start(
        template: FileTemplate,
        store: IncidentFolder,
        options: &Options,
        metrics: Arc<SharedMetrics>,
    ) -> io::Result<Self> {
        let cache = options.build_id_cache.clone().map(BuildIdCache::new);
        let cache =
            cache.map(|cache| cache.limited_to(options.max_disk_bytes.max(LEAST_CACHE_BYTES)));
        let mut writer = IncidentWriter {
            template,
            store,
            copier: BinaryCopier::start(cache)?,
            has_copied_kernel: false,
            cache_root: options.build_id_cache.clone().unwrap_or_else(BuildIdCache::default_root),
            filter: options.rules.filter.clone(),
        };
        let (incidents, incoming) = mpsc::sync_channel::<Incident>(2);
        let thread =
            std::thread::Builder::new().name("perfweave-save".into()).spawn(move || {
                for incident in incoming {
                    let trigger = usize::from(incident.alarm.wait.is_none());
                    match writer.save(incident, TRIGGERS[trigger]) {
                        Ok(line) => {
                            metrics.update(|counts| counts.incidents[trigger] += 1);
                            say!("{line}");
                        }
                        Err(error) => {
                            metrics.update(|counts| counts.skipped[Skip::Disk as usize] += 1);
                            let is_full = error.downcast_ref().is_some_and(|error: &io::Error| {
                                error.kind() == io::ErrorKind::StorageFull
                            });
                            let problem = if is_full {
                                "the disk is full; free some space, or lower --max-disk".to_owned()
                            } else {
                                format!("{error:#}")
                            };
                            say!(
                                "perfweave: an incident was not saved: {problem}. Watching goes on."
                            );
                        }
                    }
                    sys::trim_heap();
                }
            })?;
        Ok(Self { incidents, thread })
    }

    /// Returns false if too many are waiting already.
    pub fn try_send(&self, incident: Incident) -> bool {
        self.incidents.try_send(incident).is_ok()
    }

    pub fn send(&self, incident: Incident) {
        let _ = self.incidents.send(incident);
    }

    pub fn has_failed(&self) -> bool {
        self.thread.is_finished()
    }

    /// Waits for all to be saved. Returns whether the thread had failed.
    pub fn finish(self) -> bool {
        drop(self.incidents);
        self.thread.join().is_err()
    }
}

struct IncidentWriter {
    template: FileTemplate,
    store: IncidentFolder,
    copier: BinaryCopier,
    has_copied_kernel: bool,
    cache_root: PathBuf,
    filter: Filter,
}

/// A recording that has yet to get its name.
struct Draft {
    file: NamedTempFile,
    bytes: u64,
    lost: u64,
    shed_wakeups: u64,
}

struct Described {
    draft: Draft,
    report: String,
    cause: String,
    /// Of the recording and the report together.
    bytes: u64,
}

impl IncidentWriter {
    /// Returns the line for the log.
    fn save(&mut self, incident: Incident, trigger: &str) -> Result<String> {
        let alarm = incident.alarm.clone();
        let wall_ns =
            sys::wall_ns().saturating_sub(sys::monotonic_ns().saturating_sub(alarm.time_ns));
        let limit_bytes = self.store.limit_bytes;
        let room_bytes = (limit_bytes / 10 * 9).saturating_sub(OVERHEAD_BYTES);
        let (window, event_bytes) = incident.window_for(room_bytes);
        let likely_bytes = OVERHEAD_BYTES + event_bytes;
        // One that cannot fit must not cost the others their place.
        self.store.make_room(if likely_bytes > limit_bytes { 0 } else { likely_bytes })?;
        // The descriptions of tasks can be far larger than was allowed for. Only where that could
        // matter is the memory kept for more attempts.
        let spare = (likely_bytes > limit_bytes / 16).then(|| incident.clone());
        let mut attempt = |snapshot, window| {
            let draft = self.write(snapshot, &window, &alarm)?;
            self.describe(draft, &window, &alarm, trigger, wall_ns)
        };
        let fits = |described: &Described| described.bytes <= limit_bytes;
        let first = attempt(incident.snapshot, window)?;
        let Described { draft, report, cause, bytes } = match spare.filter(|_| !fits(&first)) {
            None => first,
            Some(spare) => {
                drop(first);
                let shorter =
                    |room_bytes| attempt(spare.snapshot.clone(), spare.window_for(room_bytes).0);
                largest_that_fits(event_bytes, shorter, fits)?
            }
        };
        ensure!(
            bytes <= limit_bytes,
            "the least that shows it takes {}; raise --max-disk",
            HumanBytes(bytes)
        );
        self.store.make_room(bytes)?;
        let mut report_file = self.store.draft()?;
        report_file.as_file_mut().write_all(report.as_bytes())?;
        let path = self.store.publish(draft.file, report_file, wall_ns)?;
        let asked = if alarm.wait.is_none() { " on SIGUSR2" } else { "" };
        Ok(format!("Saved {}{asked}: {cause}", Printable::path(&path)))
    }

    fn describe(
        &self,
        draft: Draft,
        window: &Range<u64>,
        alarm: &Alarm,
        trigger: &str,
        wall_ns: u64,
    ) -> Result<Described> {
        let (explanation, cause) = self.explain(&draft, alarm)?;
        let mut report = json!({ "incident": {
            "recorder": "perfweave watch",
            "trigger": trigger,
            "tid": alarm.wait.as_ref().map(|wait| wait.thread.tid),
            "time": humantime::format_rfc3339_millis(std::time::UNIX_EPOCH + std::time::Duration::from_nanos(wall_ns)).to_string(),
            "time_ns": alarm.time_ns,
            "start_ns": window.start,
            "end_ns": window.end,
            "shortened": *window != alarm.window,
            "shed_wakeups": draft.shed_wakeups,
            "lost": draft.lost,
        }});
        for (key, value) in explanation.as_object().into_iter().flatten() {
            report[key] = value.clone();
        }
        let report = serde_json::to_string_pretty(&report)? + "\n";
        Ok(Described { bytes: draft.bytes + report.len() as u64, draft, report, cause })
    }

    fn write(
        &mut self,
        HistorySnapshot { mut stream_state, chunks, .. }: HistorySnapshot,
        window: &Range<u64>,
        alarm: &Alarm,
    ) -> io::Result<Draft> {
        if !std::mem::replace(&mut self.has_copied_kernel, true) {
            self.copier.copy_kernel(Kallsyms::read());
        }
        let file = self.store.draft()?;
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
        if let Some(Wait { thread, cpu, .. }) =
            alarm.wait.as_ref().filter(|wait| wait.since_ns < window.start)
        {
            let fact =
                Fact::Presence(Presence { tid: thread.tid, prio: thread.prio, is_waiting: true });
            stream_state.pass(
                Event { time_ns: window.start, cpu: *cpu, body: Body::Fact(fact) },
                &mut recording,
            );
        }
        let mut shed_wakeups = 0;
        // Each chunk is let go as soon as it is written.
        for chunk in chunks {
            for event in chunk.events.iter().filter(|event| window.contains(&event.time_ns)) {
                if let Body::Gap(gap) = event.body
                    && gap.lane == Lane::Shed
                {
                    shed_wakeups += gap.lost;
                }
                stream_state.pass(event.clone(), &mut recording);
            }
        }
        let finished = recording.finish(window.end, stream_state.tasks())?;
        self.copier.wait_for_copies().iter().take(1).for_each(|reason| say!("perfweave: {reason}"));
        let (bytes, lost) = (finished.bytes, finished.mark.lost.iter().sum());
        finished.failure.map_or(Ok(Draft { file, bytes, lost, shed_wakeups }), Err)
    }

    /// What `explain --json` says of the watched threads, and the alarm's own delay in a sentence.
    fn explain(&self, draft: &Draft, alarm: &Alarm) -> Result<(Value, String)> {
        let file = SavedFile::open(draft.file.path())?;
        let replay = Replay::new(&file)?;
        let mut symbols = Symbols::new(
            &file.index.contents.features,
            file.index.kernel_start,
            self.cache_root.clone(),
        );
        let mut ask = |filter, worst| {
            explain::explain(
                &replay,
                &Query { filter, worst, per_thread: None, includes_blocks: false },
                &mut symbols,
            )
        };
        let mut delays = ask(self.filter.clone(), DELAYS_EXPLAINED)?;
        let mut own = 0;
        if let Some(Wait { thread, .. }) = &alarm.wait {
            let moment = alarm.time_ns - 1..alarm.time_ns;
            let is_own = |delay: &explain::Explained| {
                delay.thread.tid == thread.tid && delay.span.contains(&moment.start)
            };
            own = delays.iter().position(is_own).unwrap_or(delays.len());
            if own == delays.len() {
                delays.extend(ask(
                    Filter { tids: vec![thread.tid], window: moment, ..Filter::default() },
                    1,
                )?);
            }
        }
        let cause = match (delays.get(own), &alarm.wait) {
            (Some(delay), _) => text::sentence(delay),
            (None, Some(Wait { thread, .. })) => format!(
                "{} waited too long, and what is saved does not show why",
                describe::thread(thread)
            ),
            (None, None) => "no watched thread waited".to_owned(),
        };
        Ok((explain::json::report(&delays, replay.coverage), cause))
    }
}
