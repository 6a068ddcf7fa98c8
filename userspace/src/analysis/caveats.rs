//! Caveats: what a reader must know to trust the figures of `latency`, as data.

use serde::Serialize;

use super::latency::{LatencyReport, Row};
use super::unknown_time::UnknownThread;
use crate::text::for_json;
use crate::timeline::describe;

const RECLAIMS_NAMED: usize = 3;
/// Less unknown time than this is not worth mentioning.
const LEAST_UNKNOWN_NS: u64 = 1_000_000;
/// Waits that were cut short are mentioned only if they exceed the total waiting time divided by this number.
const CUT_SHORT_DIVISOR: u64 = 200;
/// A caveat matters if its time exceeds the recording's length divided by this number.
const MATTERING_DIVISOR: u64 = 100;
/// The kernel's count agrees with ours if they differ by less than the total waiting time divided by this number.
const DISAGREEMENT_DIVISOR: u64 = 10;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Caveat {
    /// Threads ran in direct reclaim, which counts as running though they made no progress.
    Reclaim {
        ns: u64,
        /// The cgroup whose memory was reclaimed, or `the whole machine`. It is `None` if the cgroup is gone.
        cgroup: Option<String>,
    },
    /// The hypervisor took some of the time that counts as running.
    Steal { ns: u64 },
    /// The kernel kept its own count of the waiting, which can be compared with `wait_ns`. That count lacks the waits
    /// that were cut short, and `cut_short_ns` is their total if it is large enough to mention.
    KernelCount { wait_ns: u64, cut_short_ns: Option<u64>, kernel_wait_ns: u64 },
    /// Some of the threads' time is in an unknown state, and so is counted in no figure. `threads` have most of it.
    UnknownTime { ns: u64, reason: UnknownBecause, threads: Vec<UnknownThread> },
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum UnknownBecause {
    Lost,
    Unreported,
    NoWakeups,
}

impl Caveat {
    pub fn of(report: &LatencyReport) -> Vec<Self> {
        let total = |of: fn(&Row) -> u64| report.rows.iter().map(of).fold(0, u64::saturating_add);
        let mut caveats = Vec::new();
        if let Some(resources) = &report.resources {
            caveats.extend(resources.of_reclaim.iter().take(RECLAIMS_NAMED).map(|total| {
                let name = total
                    .resource
                    .as_ref()
                    .map(describe::resource_name)
                    .filter(|name| !name.is_empty());
                Self::Reclaim { ns: total.cost.stalled_ns, cgroup: name.as_deref().map(for_json) }
            }));
            caveats.extend(
                Some(total(|row| row.steal_ns)).filter(|&ns| ns > 0).map(|ns| Self::Steal { ns }),
            );
        } else if let kernel_wait_ns @ 1.. = total(|row| row.kernel_wait_ns.unwrap_or(0)) {
            let wait_ns = total(|row| row.wait_ns);
            let cut_short_ns = Some(total(|row| row.unended_wait_ns))
                .filter(|&ns| ns > wait_ns / CUT_SHORT_DIVISOR);
            caveats.push(Self::KernelCount { wait_ns, cut_short_ns, kernel_wait_ns });
        }
        if let ns @ LEAST_UNKNOWN_NS.. = total(|row| row.unknown_ns) {
            let reason = match report.coverage.has_wakeups {
                true if report.omissions.lost > 0 => UnknownBecause::Lost,
                true => UnknownBecause::Unreported,
                false => UnknownBecause::NoWakeups,
            };
            caveats.push(Self::UnknownTime { ns, reason, threads: report.unknown_threads.clone() });
        }
        caveats
    }

    /// Returns whether the caveat is large enough to change how a table of `duration_ns` of recording is read.
    pub fn matters(&self, duration_ns: u64) -> bool {
        let ns = match *self {
            Self::Reclaim { ns, .. } | Self::Steal { ns } => ns,
            Self::UnknownTime { ref threads, .. } => threads.first().map_or(0, |most| most.ns),
            Self::KernelCount { wait_ns, kernel_wait_ns, .. } => {
                let difference_ns = wait_ns.abs_diff(kernel_wait_ns);
                if difference_ns >= wait_ns / DISAGREEMENT_DIVISOR { difference_ns } else { 0 }
            }
        };
        ns > duration_ns / MATTERING_DIVISOR
    }
}
