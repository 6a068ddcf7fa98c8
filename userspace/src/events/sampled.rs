//! A sample of a saved file, with what is needed to name its frames.

use super::address_space::AddressSpace;
use super::perf_data::sample::Sample;
use super::perf_data::side_band::Comm;

/// What a sample's stack shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    OnCpu,
    /// The stack of a blocked task. The sample comes after the block, and its period is the length of the block.
    Block,
    /// The stack of the task that ended a block. The sample's period is the length of the block.
    Waker,
    /// The stack of a task that is still blocked at the sample's time.
    Ongoing,
    /// The stack of a runtime's own task, which is on no thread.
    Parked,
}

pub struct Sampled<'a> {
    pub source: Source,
    pub sample: Sample<'a>,
    pub time_ns: u64,
    pub comm: Comm,
    pub maps: Option<&'a AddressSpace>,
    /// For a waker's sample, the thread whose block the waker ended.
    pub woken_tid: Option<u32>,
    /// For a parked task's sample, the task's id in its process.
    pub task_id: Option<u64>,
}
