//! Describes the tasks that a language's runtime schedules by itself, and moves from thread to thread.

use serde::Serialize;

/// Why such a task is on no thread. Files store the numbers of the variants, so their order must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskWaitKind {
    /// The runtime's reason is of no kind below.
    Other,
    /// The task is ready to run, and waits for one of the runtime's threads.
    Ready,
    Lock,
    /// The task waits for another task, as on a channel, a condition or a wait group.
    Task,
    Network,
    Sleep,
    GarbageCollection,
}

impl TaskWaitKind {
    /// Returns whether another task of the process has to act for the wait to end.
    pub fn waits_for_other_tasks(self) -> bool {
        matches!(self, Self::Ready | Self::Lock | Self::Task)
    }
}
