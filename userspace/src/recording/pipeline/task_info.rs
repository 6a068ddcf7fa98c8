//! Where the pipeline asks for names and mappings that the stream lacks.

use std::io;

use super::task_table::TaskTable;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::{Event, MapListing, Provenance};

/// A source answers only for the program that was running at `time_ns`, never for an earlier or
/// later one. `known` is what the stream itself has said so far.
pub trait TaskInfoSource {
    /// Set if this is the usual way to learn of tasks that predate the recording, so that its first
    /// answer about one is not counted as a repair.
    const DESCRIBES_OLDER_TASKS: bool = false;
    /// How long to wait before asking again for a name that it did not have.
    const RETRY_NS: Option<u64> = None;

    /// The task's pid may be [`TaskId::NO_ID`], and the answer then supplies it.
    fn name(
        &mut self,
        _task: TaskId,
        _time_ns: u64,
        _known: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)> {
        None
    }

    /// The last resort for a sample's name.
    fn guess_name(&self, _task: TaskId, _known: &TaskTable) -> Option<Comm> {
        None
    }

    fn mappings(
        &mut self,
        _task: TaskId,
        _time_ns: u64,
        _known: &TaskTable,
    ) -> Option<(MapListing, Provenance)> {
        None
    }

    /// Sees each event of a saved file before the pipeline does, and adds what has changed by then.
    #[inline(always)]
    fn advance(&mut self, _event: &Event, _updates: &mut Vec<TaskUpdate>) -> io::Result<()> {
        Ok(())
    }
}

/// A change that the file's side-band may lack.
pub enum TaskUpdate {
    /// With the tid.
    Name(u32, Comm),
    /// With the pid.
    Mappings(u32),
}

/// Knows nothing.
impl TaskInfoSource for () {}
