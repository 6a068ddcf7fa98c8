//! Divides `--max-memory` among the parts of `watch`.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::HumanBytes;

use crate::events::cpus::CpuSet;
use crate::live::capture::ring_sizes::{LEAST_RING_BYTES, least_stacks_ring_bytes};
use crate::live::capture::sampling::CallGraph;
use crate::live::session::Budget;

/// The memory for the program, the probes' tables, the task tables, and the symbols of an incident.
const FIXED_BYTES: u64 = 25 << 20;
/// The memory for the further tables that the probes need to name blocks, as under `--blocked`.
const NAMING_BYTES: u64 = 3 << 20;
/// The memory for the probes' tables of blocked threads and of runtimes under `--full`.
const FULL_BYTES: u64 = 16 << 20;
/// The memory in which the probes walk interpreters' frames on one CPU.
const WALK_ROOMS_BYTES: u64 = 36 << 10;
/// The least memory that must be left to divide after the fixed costs. Start-up needs this much for the kernel's BTF.
const LEAST_DIVIDED_BYTES: u64 = 6 << 20;
/// Scheduler events, samples and the side-band each have a ring on every CPU.
const RINGS_PER_CPU: usize = 3;
/// The memory that one mapping takes in the pipeline's task table and the history's together.
const MAPPING_BYTES: usize = 400;
/// The lowest limit on mappings, which is enough for a large application's libraries and generated code.
const LEAST_MAPPINGS: usize = 2048;
/// The memory that one connection takes in the pipeline, with its open request in the model.
const CONNECTION_BYTES: usize = 1024;
const LEAST_CONNECTIONS: usize = 4096;

/// The options that take memory of their own.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub names_blocks: bool,
    pub is_full: bool,
    pub has_requests: bool,
}

#[derive(Clone, Copy)]
pub struct MemoryShares {
    pub capture: Budget,
    pub history_bytes: usize,
    /// The most memory that the process may take when it is measured. This leaves room to grow until the next
    /// measurement.
    steady_bytes: usize,
    /// The memory for the scheduler model's history of each CPU.
    pub cpu_history_bytes: usize,
}

impl MemoryShares {
    pub fn of(max_bytes: u64, call_graph: CallGraph, extras: Extras) -> Result<Self> {
        let Extras { names_blocks, is_full, has_requests } = extras;
        let cpus = CpuSet::online()?.0.len() as u64;
        let offline_cpus = u64::from(CpuSet::possible()?.span()).saturating_sub(cpus);
        // A ring takes at least a page, and each perf_event ring takes another for its control data. The doorbell ring,
        // which wakes the recorder, takes two pages. A CPU that is offline has only the scheduler's ring.
        let page_bytes = rustix::param::page_size();
        let (stacks_ring_bytes, table_parts) = match call_graph {
            CallGraph::Unwind { stack_bytes } => (least_stacks_ring_bytes(stack_bytes), 4),
            // The stacks of blocks that go on are unwound under any method.
            _ => (0, if names_blocks { 2 } else { 0 }),
        };
        let fixed_bytes = FIXED_BYTES
            + u64::from(names_blocks) * NAMING_BYTES
            + u64::from(is_full) * FULL_BYTES
            + cpus * u64::from(is_full) * WALK_ROOMS_BYTES
            + cpus * (1 + u64::from(is_full)) * stacks_ring_bytes as u64
            + offline_cpus * LEAST_RING_BYTES.max(page_bytes) as u64
            + cpus * (RINGS_PER_CPU * LEAST_RING_BYTES.max(page_bytes) + 4 * page_bytes) as u64;
        let least_bytes = (fixed_bytes + LEAST_DIVIDED_BYTES).next_multiple_of(1 << 20);
        ensure!(
            max_bytes >= least_bytes,
            "{} is too little to watch this machine; give --max-memory {}M or more",
            HumanBytes(max_bytes),
            least_bytes >> 20
        );
        // The remaining memory is divided into 24 parts: four for rings, two for the backlog, four for the events being
        // put in order, and two for the model. The history gets the other twelve, less four or two for unwind tables,
        // one if requests have a ring, and under `--full` two for the rings of blocks' stacks and of runtimes. The names of runtimes'
        // functions are measured with the rest of the process.
        let further_rings = usize::from(has_requests) + 2 * usize::from(is_full);
        // The backlog gets one more of the history's parts for the copies of stacks, which pile up while a table is read.
        let stack_parts = usize::from(stacks_ring_bytes > 0);
        let part = ((max_bytes - fixed_bytes) / 24) as usize;
        Ok(Self {
            capture: Budget {
                rings_bytes: part,
                backlog_bytes: part + stack_parts * part / 2,
                mappings: (part / MAPPING_BYTES).max(LEAST_MAPPINGS),
                connections: (part / CONNECTION_BYTES).max(LEAST_CONNECTIONS),
                unwind_tables_bytes: (table_parts * part) as u64,
                function_names_bytes: 3 * part,
                tick: Duration::from_millis(250),
                runs_long: true,
            },
            history_bytes: (12 - table_parts - stack_parts - further_rings) * part,
            steady_bytes: max_bytes as usize - (7 + stack_parts + further_rings) * part,
            cpu_history_bytes: 2 * part / cpus as usize,
        })
    }

    /// Returns how much of its share the history buffer may use while the rest of the process takes `other_bytes`.
    pub fn history_bytes_beside(&self, other_bytes: usize) -> usize {
        self.steady_bytes
            .saturating_sub(other_bytes)
            .clamp(self.history_bytes / 4, self.history_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_history_shrinks_as_the_rest_grows_but_keeps_a_quarter() {
        let shares =
            MemoryShares::of(1 << 30, CallGraph::FramePointers, Extras::default()).unwrap();
        let beside = |mebibytes: usize| shares.history_bytes_beside(mebibytes << 20);
        assert_eq!((beside(50), beside(2000)), (shares.history_bytes, shares.history_bytes / 4));
        assert_eq!(beside(400) - beside(500), 100 << 20);
    }
}
