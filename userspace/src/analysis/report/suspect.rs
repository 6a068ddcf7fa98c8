//! Defines a suspect, which is a sum of lost time that is large enough to be explained.

use super::tallies::Tally;
use crate::events::perf_data::side_band::Comm;
use crate::timeline::{Activity, CallGroup, Thread};

pub struct Suspect {
    /// What the victims were doing while they lost the time.
    pub activity: Activity,
    pub tally: Tally,
    /// The calls, if the time was lost in calls that belong to no request.
    pub calls: Option<CallGroup>,
    /// Whether the victims waited for a CPU or a pipe behind other threads of the recorded command.
    pub is_within_command: bool,
}

impl Suspect {
    pub fn new(activity: Activity, tally: Tally) -> Self {
        Self { activity, tally, calls: None, is_within_command: false }
    }
}

/// The threads that have one cgroup, and one name apart from a number at its end. They usually do the same job.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Program {
    name: Comm,
    cgroup_id: u64,
}

impl Program {
    #[inline]
    pub fn of(thread: &Thread) -> Self {
        let name = thread.comm.bytes();
        let length =
            name.iter().rposition(u8::is_ascii_alphabetic).map_or(name.len(), |last| last + 1);
        let cgroup_id = thread.cgroup.as_ref().map_or(0, |cgroup| cgroup.id);
        Self { name: Comm::new(&name[..length]), cgroup_id }
    }
}
