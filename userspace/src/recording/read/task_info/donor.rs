//! Takes names and mappings from a donor, which is another recording of the same boot. The donor is read in step with
//! the target, which is the file being repaired.

use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use crate::events::perf_data::attr::{Attr, flag};
use crate::events::perf_data::build_id::BuildIdEntry;
use crate::events::perf_data::features;
use crate::events::perf_data::features::id;
use crate::events::perf_data::record::{TaskId, kind};
use crate::events::perf_data::side_band::{Comm, FileId, SideBand};
use crate::events::{Body, Event, MappedFile, Mapping, Provenance};
use crate::recording::pipeline::FilePipeline;
use crate::recording::pipeline::task_info::TaskUpdate;
use crate::recording::pipeline::task_table::TaskTable;
use crate::recording::read::event_reader::{EventReader, Wanted};
use crate::recording::read::file::SavedFile;
use crate::recording::read::index::FileIndex;
use crate::text::Printable;

/// The most records that are compared to tell how far apart the clocks of two recordings are.
const SHARED_RECORDS_LIMIT: usize = 1 << 16;

/// The most by which two recordings may disagree about the time of one exec.
const SKEW_NS: u64 = 1_000_000;

pub struct Donor<'a> {
    own: &'a FileIndex,
    target: &'a FileIndex,
    events: EventReader<'a>,
    upcoming: Option<Event>,
    replay: FilePipeline<(), ()>,
    /// The offset that turns the donor's times into the target's. It is `None` if the clocks differ by an unknown
    /// amount, and then only each process's last program is used.
    clock_offset_ns: Option<i64>,
    build_ids: FxHashMap<Vec<u8>, FileId>,
}

impl<'a> Donor<'a> {
    pub fn new(donor: &'a SavedFile, target: &'a SavedFile) -> Result<Self> {
        let (own, theirs) = (&donor.index, &target.index);
        let [own_host, their_host] =
            [own, theirs].map(|index| features::string(&index.contents.features, id::HOSTNAME));
        ensure!(
            own_host.zip(their_host).is_none_or(|(a, b)| a == b)
                && own.kernel.start.zip(theirs.kernel.start).is_none_or(|(a, b)| a == b),
            "{} was recorded on another machine or boot, so its pids mean other tasks; leave it out",
            Printable::path(&donor.path)
        );
        let clock = |index: &FileIndex| {
            index
                .attrs()
                .first()
                .filter(|attr| attr.has_flag(flag::USE_CLOCKID))
                .map(|attr| attr.clockid)
        };
        let clock_offset_ns =
            if clock(own) == clock(theirs) { Some(0) } else { measure_offset_ns(donor, target)? };
        let listed = BuildIdEntry::parse_all(
            own.contents.features.get(&id::BUILD_ID).map_or(&[], Vec::as_slice),
        );
        let mut events = donor.events("", Wanted::SIDE_BAND)?;
        Ok(Self {
            own,
            target: theirs,
            upcoming: events.next_event()?,
            events,
            replay: FilePipeline::new(own.attrs(), (), ()),
            clock_offset_ns,
            build_ids: listed.map(|entry| (entry.path, FileId::Build(entry.id))).collect(),
        })
    }

    /// Converts a time on the donor's clock to the target's clock. Returns zero if the time is zero or the offset is
    /// unknown.
    fn translated(&self, time_ns: u64) -> u64 {
        self.clock_offset_ns
            .filter(|_| time_ns != 0)
            .map_or(0, |offset_ns| time_ns.saturating_add_signed(offset_ns))
    }

    /// Reads the donor up to `until_ns`, and adds to `updates` each change that happened after the target began.
    #[inline]
    pub fn advance(&mut self, until_ns: u64, updates: &mut Vec<TaskUpdate>) -> io::Result<()> {
        while let Some(time_ns) = self.upcoming.as_ref().map(|event| self.translated(event.time_ns))
            && time_ns <= until_ns
        {
            let Some(mut event) = std::mem::replace(&mut self.upcoming, self.events.next_event()?)
            else {
                break;
            };
            let Body::Record(record) = &event.body else { continue };
            let is_exit_ignored = record.kind() == kind::EXIT && self.clock_offset_ns.is_none();
            let update = match SideBand::parse(
                &record.bytes,
                &self.own.contents.events[record.event as usize].attr,
            ) {
                Some(SideBand::Comm { task, comm, .. }) => Some(TaskUpdate::Name(task.tid, comm)),
                Some(SideBand::Mmap(mmap)) => Some(TaskUpdate::Mappings(mmap.task.pid)),
                Some(_) if !is_exit_ignored => None,
                _ => continue,
            };
            self.replay.push(&mut event)?;
            updates.extend(update.filter(|_| time_ns >= self.target.first_ns.max(1)));
        }
        Ok(())
    }

    /// Returns how surely the donor knows which program the process ran at `time_ns`, or `None` if it cannot know.
    fn provenance(&self, pid: u32, time_ns: u64, known: &TaskTable) -> Option<Provenance> {
        let start_ns =
            |tasks: &TaskTable| tasks.process(pid).map_or(0, |process| process.program_start_ns);
        let (own_start_ns, their_start_ns) =
            (self.translated(start_ns(self.replay.tasks())), start_ns(known));
        let watched = self.translated(self.own.first_ns).max(1)..=time_ns;
        if self.clock_offset_ns.is_some()
            && watched.contains(&their_start_ns)
            && (own_start_ns == 0 || own_start_ns.saturating_add(SKEW_NS) < their_start_ns)
        {
            // The donor was recording when the program started, but missed the fork or exec.
            return None;
        }
        let is_same_program =
            if self.clock_offset_ns.is_none() || time_ns < self.translated(self.own.first_ns) {
                self.target.is_unchanged_since(pid, time_ns)
                    || (self.clock_offset_ns.is_none()
                        && self.target.is_unchanged_until(pid, u64::MAX - 1))
            } else if time_ns > self.translated(self.own.last_ns) {
                self.target.is_unchanged_until(pid, time_ns) || self.is_change_shared(pid)
            } else {
                return Some(Provenance::Observed);
            };
        let names = self
            .replay
            .tasks()
            .comm(pid)
            .zip(known.comm(pid).filter(|_| their_start_ns <= time_ns));
        (is_same_program && names.is_none_or(|(own, theirs)| own == theirs))
            .then_some(Provenance::Inferred)
    }

    /// Returns whether the donor was still recording when the process last changed its program in the target.
    fn is_change_shared(&self, pid: u32) -> bool {
        self.target.is_unchanged_since(pid, self.translated(self.own.last_ns))
    }

    pub fn name(
        &self,
        task: TaskId,
        time_ns: u64,
        known: &TaskTable,
    ) -> Option<(Comm, Provenance)> {
        let thread =
            self.replay.tasks().thread(task.tid).filter(|thread| thread.pid == task.pid)?;
        thread.comm.zip(self.provenance(task.pid, time_ns, known))
    }

    pub fn mappings(
        &self,
        pid: u32,
        time_ns: u64,
        known: &TaskTable,
    ) -> Option<(Vec<Mapping>, Provenance)> {
        let (process, provenance) =
            (self.replay.tasks().process(pid)?, self.provenance(pid, time_ns, known)?);
        // Without a common clock, an address that two of the process's programs used could belong to either.
        let is_ambiguous = |mapping: &Mapping| {
            let overlaps = |former: &std::ops::Range<u64>| {
                former.start < mapping.span.end && mapping.span.start < former.end
            };
            self.clock_offset_ns.is_none() && process.former_ranges.iter().any(overlaps)
        };
        let mappings: Vec<_> = process
            .maps
            .iter()
            .filter(|mapping| !is_ambiguous(mapping))
            .map(|mapping| self.with_build_id(mapping))
            .collect();
        (!mappings.is_empty()).then_some((mappings, provenance))
    }

    /// Returns the mapping with the build id that the donor's header lists for its file. The header itself is not
    /// copied to the repaired file, so the ids must travel in the mappings.
    fn with_build_id(&self, mapping: &Mapping) -> Mapping {
        match (mapping.file.id, self.build_ids.get(&*mapping.file.path)) {
            (FileId::Inode(_), Some(&id)) => Mapping {
                span: mapping.span,
                file: Arc::new(MappedFile { path: mapping.file.path.clone(), id, hold: None }),
            },
            _ => mapping.clone(),
        }
    }
}

/// Returns the median difference between the two files' times for the forks that both have, or failing those for the
/// execs and mappings.
fn measure_offset_ns(donor: &SavedFile, target: &SavedFile) -> io::Result<Option<i64>> {
    let (mut times, mut offsets) = (FxHashMap::default(), Vec::new());
    visit_record_keys(target, |key, time_ns| {
        times.entry(key).or_insert(time_ns);
        times.len() < SHARED_RECORDS_LIMIT
    })?;
    visit_record_keys(donor, |key, time_ns| {
        let is_fork = key == (key.0, Comm::default(), 0);
        let offset = |theirs_ns: u64| (is_fork, theirs_ns.wrapping_sub(time_ns) as i64);
        offsets.extend(times.remove(&key).map(offset));
        !times.is_empty()
    })?;
    // An earlier repair has put the mappings that it added at the time of their first sample, whereas it adds no forks.
    let has_forks = offsets.iter().any(|&(is_fork, _)| is_fork);
    offsets.retain(|&(is_fork, _)| is_fork == has_forks);
    offsets.sort_unstable();
    Ok(offsets.get(offsets.len() / 2).map(|&(_, offset_ns)| offset_ns))
}

/// What identifies a record in both files: its task, the name of an exec, and the address of a mapping. A fork leaves
/// the last two empty.
type RecordKey = (TaskId, Comm, u64);

/// Calls `visit` with the key and time of each fork, exec and mapping in the file, until `visit` returns false.
fn visit_record_keys(
    file: &SavedFile,
    mut visit: impl FnMut(RecordKey, u64) -> bool,
) -> io::Result<()> {
    let (attrs, mut events): (Vec<Attr>, _) =
        (file.index.attrs(), file.events("", Wanted::SIDE_BAND)?);
    while let Some(event) = events.next_event()? {
        let Body::Record(record) = &event.body else { continue };
        let key = match SideBand::parse(&record.bytes, &attrs[record.event as usize])
            .filter(|_| event.time_ns != 0)
        {
            Some(SideBand::Fork { task, .. }) => (task, Comm::default(), 0),
            Some(SideBand::Comm { task, comm, is_exec: true }) => (task, comm, 0),
            // A mapping of a process that predates the recording is left out. perfweave writes such a mapping when it
            // is first needed, so its time is not when it was mapped.
            Some(SideBand::Mmap(mmap))
                if !file.index.is_unchanged_until(mmap.task.pid, event.time_ns) =>
            {
                (mmap.task, Comm::default(), mmap.span.start)
            }
            _ => continue,
        };
        if !visit(key, event.time_ns) {
            break;
        }
    }
    Ok(())
}
