//! What can be known of a saved file's tasks beyond its own side-band. Each source answers only
//! for the program that was running at the time, and none makes a mapping up.

mod donor;
mod proc;
mod switch_names;

use std::io;

use anyhow::Result;

use super::SavedFile;
use super::scheduler_events::NamedSwitch;
use crate::event::{Event, MapListing, Provenance};
use crate::format::record::TaskId;
use crate::format::side_band::Comm;
use crate::pipeline::Sink;
use crate::pipeline::synthesize::{Synthesizer, TaskInfoSource};
use crate::pipeline::task_table::TaskTable;
use donor::{Donor, News};
use proc::ProvenProcesses;
pub use proc::check_same_boot;
use switch_names::SwitchNames;

pub struct FileTaskInfo<'a> {
    payloads: Option<SwitchNames<'a>>,
    donors: Vec<Donor<'a>>,
    live: Option<ProvenProcesses<'a>>,
}

impl<'a> FileTaskInfo<'a> {
    pub fn gather(file: &'a SavedFile, donors: &'a [SavedFile], is_live: bool) -> Result<Self> {
        Ok(Self {
            payloads: SwitchNames::of(file),
            donors: donors.iter().map(|donor| Donor::new(donor, file)).collect::<Result<_>>()?,
            live: is_live.then(|| ProvenProcesses::new(file)).transpose()?,
        })
    }

    /// Brings the evidence up to the event's time, then mends it. Returns the switch that it is.
    #[inline]
    pub fn mend(
        synthesizer: &mut Synthesizer<Self, impl Sink>,
        event: Event,
    ) -> io::Result<Option<NamedSwitch>> {
        for index in 0..synthesizer.task_info.donors.len() {
            while let Some(news) = synthesizer.task_info.donors[index].next_news(event.time_ns)? {
                match news {
                    News::Name(tid, comm) => synthesizer.correct_name(tid, comm),
                    News::Mappings(pid) => synthesizer.doubt_mappings(pid),
                }
            }
        }
        let switch =
            synthesizer.task_info.payloads.as_mut().and_then(|payloads| payloads.note(&event));
        if let Some(named) = switch.as_ref().filter(|_| {
            synthesizer.task_info.payloads.as_ref().is_some_and(SwitchNames::is_trusted)
        }) {
            synthesizer.correct_name(named.switch.prev.tid, named.prev_comm);
            synthesizer.correct_name(named.switch.next_tid, named.next_comm);
        }
        synthesizer.push(event);
        Ok(switch)
    }
}

impl TaskInfoSource for FileTaskInfo<'_> {
    const INVITES_INFERENCE: bool = true;

    fn name(
        &mut self,
        task: TaskId,
        time_ns: u64,
        tasks: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)> {
        let found = self.payloads.as_ref().and_then(|payloads| payloads.past(task.tid));
        let found =
            found.or_else(|| self.donors.iter().find_map(|donor| donor.name(task, time_ns, tasks)));
        let found = found.or_else(|| self.payloads.as_mut()?.future(task, time_ns));
        let (comm, provenance) = found.or_else(|| self.live.as_mut()?.name(task, time_ns))?;
        Some((task, comm, provenance))
    }

    fn mappings(
        &mut self,
        task: TaskId,
        time_ns: u64,
        tasks: &TaskTable,
    ) -> Option<(MapListing, Provenance)> {
        let donated = self.donors.iter().find_map(|donor| donor.mappings(task.pid, time_ns, tasks));
        let (mappings, provenance) =
            donated.or_else(|| self.live.as_mut()?.mappings(task, time_ns))?;
        Some((MapListing { mappings, read_ns: time_ns }, provenance))
    }
}
