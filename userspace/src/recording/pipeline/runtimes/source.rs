//! What the pipeline needs of the running machine to read a runtime.

use std::time::Duration;

use perfweave_abi::runtime::Source;
use zerocopy::IntoBytes;

use crate::events::perf_data::record::{Origin, TaskId};
use crate::programs::runtimes::builds::LoadedRuntime;
use crate::programs::runtimes::memory::Memory;

pub trait RuntimeSource: Send {
    /// Has the probes read the runtime of `pid`, unless that process has begun another program since `time_ns`.
    fn follow(&self, pid: u32, loaded: &LoadedRuntime, time_ns: u64);

    /// Has the probes describe the function with this key, or every function, when they next meet it.
    fn describe_again(&self, key: Option<u64>);

    /// Fills `buffer` from the task's memory, as that is at some time after `time_ns` and in the same program.
    fn read(&self, task: TaskId, time_ns: u64, address: u64, buffer: &mut [u8]) -> Option<()>;

    /// Drops any copy of the memory of `pid` at `address`.
    fn forget(&self, _pid: u32, _address: u64) {}

    fn now_ns(&self) -> u64;
}

/// The memory of a sample's task.
pub struct TaskMemory<'a> {
    source: &'a dyn RuntimeSource,
    origin: Origin,
}

impl<'a> TaskMemory<'a> {
    pub fn new(source: &'a dyn RuntimeSource, origin: Origin) -> Self {
        Self { source, origin }
    }
}

impl Memory for TaskMemory<'_> {
    fn fill(&self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.source.read(self.origin.task, self.origin.time_ns, address, buffer)
    }

    fn forget(&self, address: u64) {
        self.source.forget(self.origin.task.pid, address);
    }

    fn sample_age(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.source.now_ns().saturating_sub(self.origin.time_ns)))
    }
}

impl Source for TaskMemory<'_> {
    fn copy<const N: usize>(&self, address: u64, bytes: u16, words: &mut [u64; N]) -> bool {
        let buffer = words.as_mut_bytes().get_mut(..bytes.into());
        buffer.and_then(|buffer| self.fill(address, buffer)).is_some()
    }

    fn words<const N: usize>(&self, address: u64) -> [u64; N] {
        <dyn Memory>::read(self, address, 0_u64).unwrap_or([0; N])
    }
}
