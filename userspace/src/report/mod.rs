//! What `latency` and `explain` find, and the words for it.

pub mod cause_totals;
pub mod container;
pub mod describe;
pub mod explain;
pub mod histogram;
pub mod latency;
#[cfg(test)]
mod tests;

use std::ops::Range;

use serde::Serialize;

use crate::host::cpus::CpuSet;
use crate::saved::decoders::Coverage;
use crate::sched::Thread;

/// Which threads, CPUs and times a report is about. An empty list allows all.
#[derive(Clone)]
pub struct Filter {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub comms: Vec<Vec<u8>>,
    /// Paths, each with its descendants.
    pub cgroups: Vec<Vec<u8>>,
    pub cpus: Option<CpuSet>,
    pub window: Range<u64>,
}

impl Default for Filter {
    fn default() -> Self {
        let (pids, tids, comms, cgroups, cpus) = Default::default();
        Self { pids, tids, comms, cgroups, cpus, window: 0..u64::MAX }
    }
}

impl Filter {
    #[inline(always)]
    pub fn admits(&self, thread: &Thread) -> bool {
        !self.names_threads() || self.names(thread)
    }

    fn names(&self, thread: &Thread) -> bool {
        (self.pids.is_empty() || thread.pid.is_some_and(|pid| self.pids.contains(&pid)))
            && (self.tids.is_empty() || self.tids.contains(&thread.tid))
            && (self.comms.is_empty() || self.comms.iter().any(|comm| comm == thread.comm.bytes()))
            && (self.cgroups.is_empty()
                || thread
                    .cgroup
                    .as_ref()
                    .is_some_and(|cgroup| self.cgroups.iter().any(|path| cgroup.is_within(path))))
    }

    #[inline]
    pub fn admits_cpu(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.0.contains(&cpu))
    }

    #[inline(always)]
    pub fn names_threads(&self) -> bool {
        !(self.pids.is_empty()
            && self.tids.is_empty()
            && self.comms.is_empty()
            && self.cgroups.is_empty())
    }

    /// Fails if the file could never match, which would look like an answer.
    pub fn suits(&self, coverage: Coverage) -> anyhow::Result<()> {
        if self.cgroups.is_empty() { Ok(()) } else { need_cgroups(coverage) }
    }

    /// The part of `span` inside the window, which may be empty.
    #[inline]
    pub fn clip(&self, span: Range<u64>) -> Range<u64> {
        span.start.clamp(self.window.start, self.window.end)
            ..span.end.clamp(self.window.start, self.window.end)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CauseName {
    Task,
    Irq,
    Softirq,
    Throttled,
    Idle,
    Wakeup,
    Waker,
    Sleep,
    Io,
    Unknown,
}

impl CauseName {
    /// Those that a wait on a run queue can have, with their names in JSON and in metrics.
    pub const OF_WAITS: [(Self, &str); 6] = [
        (Self::Task, "task"),
        (Self::Irq, "irq"),
        (Self::Softirq, "softirq"),
        (Self::Throttled, "throttled"),
        (Self::Idle, "idle"),
        (Self::Unknown, "unknown"),
    ];
}

pub fn need_cgroups(coverage: Coverage) -> anyhow::Result<()> {
    anyhow::ensure!(
        coverage.has_facts,
        "this file does not show cgroups; record with `perfweave record`, without --no-sched"
    );
    Ok(())
}

/// The causes that a recording cannot show, each with how to record it.
pub fn blind_spots(coverage: Coverage) -> Vec<&'static str> {
    let spots = [
        (coverage.has_wakeups, "waits after a wake-up (the file has no wake-up events)"),
        (coverage.has_facts, "throttling, affinity, policy and cgroups (use perfweave record)"),
        (coverage.has_facts, "whether a timer or a device woke a thread (use perfweave record)"),
        (coverage.has_interrupts, "interrupt time (use perfweave record --irq)"),
    ];
    spots.into_iter().filter(|(is_shown, _)| !is_shown).map(|(_, spot)| spot).collect()
}
