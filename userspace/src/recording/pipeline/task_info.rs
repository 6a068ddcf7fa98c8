//! The [`TaskInfoSource`] trait, which the pipeline asks for the names, mappings, stacks and holders that the stream lacks.

use std::io;

use super::task_table::TaskTable;
use crate::events::perf_data::record::TaskId;
use crate::events::perf_data::side_band::Comm;
use crate::events::perfweave_events::ResourceName;
use crate::events::{Event, MapListing, Provenance};
use crate::host::blocked_thread::StackCopy;

/// A source of names and mappings. It answers only for the program that was running at `time_ns`, never for an earlier
/// or later one. In each method, `known` holds what the stream itself has said so far.
pub trait TaskInfoSource {
    /// Whether this source is the usual way to learn of tasks that predate the recording. If so, its first answer about
    /// such a task is not counted as a repair.
    const DESCRIBES_OLDER_TASKS: bool = false;
    /// How long the pipeline waits before asking again for a name that the source did not have.
    const RETRY_NS: Option<u64> = None;

    /// Returns the task's ids and name. The given pid may be [`TaskId::NO_ID`], and the answer then supplies the real
    /// one.
    fn name(
        &mut self,
        _task: TaskId,
        _time_ns: u64,
        _known: &TaskTable,
    ) -> Option<(TaskId, Comm, Provenance)> {
        None
    }

    /// Guesses the task's name. This is the last resort when [`Self::name`] has no answer.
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

    /// Copies the stack of a task that is blocked with this stack pointer.
    fn blocked_stack(&mut self, _task: TaskId, _stack_pointer: u64) -> StackCopy {
        StackCopy::Unreadable
    }

    /// Returns the tid and the name of the task that holds the lock on which `waiter` is blocked now.
    fn holder(&mut self, _waiter: TaskId, _lock: &ResourceName) -> Option<(u32, Comm)> {
        None
    }

    /// Shows the source each event of a saved file before the pipeline handles it. The source adds to `updates`
    /// whatever it knows to have changed by that event's time.
    #[inline(always)]
    fn advance(&mut self, _event: &Event, _updates: &mut Vec<TaskUpdate>) -> io::Result<()> {
        Ok(())
    }
}

/// A change that the file's side-band may lack.
pub enum TaskUpdate {
    /// The thread with this tid now has this name.
    Name(u32, Comm),
    /// The mappings of the process with this pid have changed.
    Mappings(u32),
}

/// The empty source, which has no answer to any question.
impl TaskInfoSource for () {}
