//! Supplies the names and mappings of a saved file's tasks that the file's own side-band lacks. They come from the
//! file's switches, from other recordings and from /proc. No source makes a mapping up.

mod donor;
mod proc;
mod switch_names;

use std::io;

use anyhow::Result;
use donor::Donor;
use proc::ProvenProcesses;
pub use proc::check_same_boot;
use switch_names::{FirstSwitchNames, LastSwitchNames};

use super::file::SavedFile;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Event, MapListing, Provenance};
use crate::recording::pipeline::task_info::{TaskInfoSource, TaskUpdate};
use crate::recording::pipeline::task_table::TaskTable;

/// The source of names and mappings for a saved file. The default value knows only the names in the switches read so
/// far. It infers nothing, so reports use it.
#[derive(Default)]
pub struct FileTaskInfo<'a> {
    last_names: LastSwitchNames,
    /// The names from switches later in the file. This is present only if names may be inferred.
    first_names: Option<FirstSwitchNames<'a>>,
    donors: Vec<Donor<'a>>,
    proc: Option<ProvenProcesses<'a>>,
}

impl<'a> FileTaskInfo<'a> {
    pub fn for_repair(file: &'a SavedFile, donors: &'a [SavedFile], is_live: bool) -> Result<Self> {
        Ok(Self {
            last_names: LastSwitchNames::default(),
            first_names: Some(FirstSwitchNames::new(file)?),
            donors: donors.iter().map(|donor| Donor::new(donor, file)).collect::<Result<_>>()?,
            proc: is_live.then(|| ProvenProcesses::new(file)).transpose()?,
        })
    }
}

impl TaskInfoSource for FileTaskInfo<'_> {
    #[inline(always)]
    fn advance(&mut self, event: &Event, updates: &mut Vec<TaskUpdate>) -> io::Result<()> {
        self.donors.iter_mut().try_for_each(|donor| donor.advance(event.time_ns, updates))?;
        self.last_names.advance(event, updates);
        Ok(())
    }

    fn name(
        &mut self,
        task: TaskId,
        time_ns: u64,
        tasks: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)> {
        let (comm, provenance) = (self.last_names.name(task.tid))
            .or_else(|| self.donors.iter().find_map(|donor| donor.name(task, time_ns, tasks)))
            .or_else(|| self.first_names.as_mut()?.name(task, time_ns))
            .or_else(|| self.proc.as_mut()?.name(task, time_ns))?;
        Some((task, comm, provenance))
    }

    /// Returns the name of the process's main thread, or else that of its named thread with the lowest tid.
    fn guess_name(&self, task: TaskId, tasks: &TaskTable) -> Option<Comm> {
        self.first_names.as_ref()?;
        tasks.comm(task.pid).or_else(|| {
            let tids = tasks.process(task.pid)?.tids.iter();
            tids.filter_map(|&tid| Some((tid, tasks.comm(tid)?))).min().map(|(_, comm)| comm)
        })
    }

    fn mappings(
        &mut self,
        task: TaskId,
        time_ns: u64,
        tasks: &TaskTable,
    ) -> Option<(MapListing, Provenance)> {
        let donated = self.donors.iter().find_map(|donor| donor.mappings(task.pid, time_ns, tasks));
        let (mappings, provenance) =
            donated.or_else(|| self.proc.as_mut()?.mappings(task, time_ns))?;
        Some((MapListing { mappings, read_ns: time_ns }, provenance))
    }
}
