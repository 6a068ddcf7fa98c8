//! Describes the hits of `--request`'s probes before they are paired, and the ways in which a request can end.

use std::sync::Arc;

use serde::Serialize;

use super::perf_data::record::TaskId;

/// A number that distinguishes a request from the others in its recording. Ids start again at 1 after four billion
/// requests.
pub type RequestId = u32;
/// No request has this id.
pub const NO_REQUEST: RequestId = 0;

/// Returns the id that follows `last`, skipping [`NO_REQUEST`].
pub fn next_request_id(last: RequestId) -> RequestId {
    last.wrapping_add(1).max(1)
}

#[derive(Clone, Debug)]
pub struct RequestHit {
    pub task: TaskId,
    pub kind: HitKind,
    pub stack_pointer: u64,
    /// The request's label, which is empty if the hit has none.
    pub label: Arc<[u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HitKind {
    /// A function is entered. The stack pointer is the same here as at the function's `Return`.
    Entry,
    Return,
    /// The function leaves by a jump to other code, and no probe will see that code return.
    JumpAway,
    /// The function leaves by a jump to other code, which will return to a probe in the caller.
    JumpFollowed,
    /// The probe in the caller that follows a `JumpFollowed`. A caller that catches an exception may pass this probe
    /// too.
    Resumed,
    /// The function may jump back to its own entry. The `Entry` hit that follows then begins no new call.
    JumpBack,
    /// The probes found that the call with this stack pointer is over, and never returned.
    Left,
    /// The point at which a request starts. The matching `End` point may lie in a different frame.
    Start,
    End,
    /// A start that may come again in the course of the request.
    Active,
    /// The request failed. The hit counts only if it is at least as high in the stack as the request's start, because
    /// that is where a server recovers from an error.
    Error,
}

impl HitKind {
    pub fn is_start(self) -> bool {
        matches!(self, Self::Entry | Self::Start | Self::Active)
    }
}

/// How a request ended. Files store the numbers of the variants, so their order must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    Finished,
    Error,
    /// The request's thread exited, or began another program.
    Exited,
    /// The thread left the request without passing its end, as by longjmp or an exception.
    Abandoned,
    /// Some hits were lost during the request.
    Lost,
    /// The request's function ended by jumping to code that has no probe, so the request lasted longer than was seen.
    Jumped,
    /// The request's connection closed before any reply.
    Unanswered,
    /// The recording ended before the request did. No event in a file has this ending.
    Ongoing,
}

impl Ending {
    /// Every ending, with the name that it has in JSON and metrics.
    pub const ALL: [(Self, &str); 8] = [
        (Self::Finished, "finished"),
        (Self::Error, "error"),
        (Self::Exited, "exited"),
        (Self::Abandoned, "abandoned"),
        (Self::Lost, "lost"),
        (Self::Jumped, "jumped"),
        (Self::Unanswered, "unanswered"),
        (Self::Ongoing, "ongoing"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Returns whether the request's duration is known. An abandoned or lost request ended at some unknown time before
    /// the recorder noticed.
    pub fn has_duration(self) -> bool {
        !matches!(self, Self::Abandoned | Self::Lost)
    }
}
