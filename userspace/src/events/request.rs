//! The hits of `--request`'s probes, before they are paired, and how a request can end.

use std::sync::Arc;

use serde::Serialize;

use super::perf_data::record::TaskId;

/// Tells a request from the others of its recording. Ids start again at 1 after four billion requests.
pub type RequestId = u32;
/// No request has this id.
pub const NO_REQUEST: RequestId = 0;

/// The id that follows `last`.
pub fn next_request_id(last: RequestId) -> RequestId {
    last.wrapping_add(1).max(1)
}

#[derive(Clone, Debug)]
pub struct RequestHit {
    pub task: TaskId,
    pub kind: HitKind,
    pub stack_pointer: u64,
    /// Empty if there is none.
    pub label: Arc<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HitKind {
    /// Of a function. The stack pointer is the same at both.
    Entry,
    Return,
    /// The function leaves by a jump to other code, and no probe will see that code return.
    JumpAway,
    /// The function leaves by a jump to other code, which will return to a probe in the caller.
    JumpFollowed,
    /// That probe in the caller. A caller that catches an exception may pass it too.
    Resumed,
    /// The function may jump back to its own entry, which then begins no new call.
    JumpBack,
    /// The probes found that the call with this stack pointer is over, and never returned.
    Left,
    /// Two points, which may lie in different frames.
    Start,
    End,
    /// A start that may come again in the course of the request.
    Active,
    /// It counts only from as high in the stack as the start, which is where a server recovers.
    Error,
}

impl HitKind {
    pub fn is_start(self) -> bool {
        matches!(self, Self::Entry | Self::Start | Self::Active)
    }
}

/// The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Finished,
    Error,
    /// Its thread exited, or began another program.
    Exited,
    /// The thread left it without passing its end, as by longjmp or an exception.
    Abandoned,
    /// Some hits were lost meanwhile.
    Lost,
    /// Its function ended by jumping to code that has no probe, so the request lasted longer than was seen.
    Jumped,
    /// The recording ended first. No event has this.
    Ongoing,
}

impl Ending {
    /// With their names in JSON and metrics.
    pub const ALL: [(Self, &str); 7] = [
        (Self::Finished, "finished"),
        (Self::Error, "error"),
        (Self::Exited, "exited"),
        (Self::Abandoned, "abandoned"),
        (Self::Lost, "lost"),
        (Self::Jumped, "jumped"),
        (Self::Ongoing, "ongoing"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Otherwise it ended at some time before it was found to have.
    pub fn has_duration(self) -> bool {
        !matches!(self, Self::Abandoned | Self::Lost)
    }
}
