//! Finds the parts of a real-time thread's wait that the limit on real-time threads caused.

use super::cpu_history::CpuHistories;
use super::segments::{Cause, Segment};
use crate::events::FIRST_FAIR_PRIO;

/// The wait of a real-time thread. The probes report only one throttle for a wait, when the wait ends. But once the
/// limit on real-time threads has acted on a CPU, a real-time thread counts as throttled whenever it waits there behind
/// a normal task or while the CPU is idle.
#[derive(Clone)]
pub struct RealTimeWait {
    pub since_ns: u64,
    /// The throttle that the probes reported, if they reported one.
    pub reported: Option<Cause>,
}

impl RealTimeWait {
    pub fn mark_throttled(&self, segments: &mut [Segment], cpus: &CpuHistories) {
        for segment in segments {
            let is_lower = match &segment.cause {
                Cause::Task(holder) => holder.prio >= FIRST_FAIR_PRIO,
                cause => matches!(cause, Cause::Idle),
            };
            if let Some(history) = segment.cpu.filter(|_| is_lower).and_then(|cpu| cpus.get(cpu))
                && let Some((acted_ns, limit)) = history.real_time_limit
                && acted_ns > self.since_ns
            {
                let unreported = Cause::Throttled { limit, cgroup: None, quota: None };
                segment.cause = self.reported.clone().unwrap_or(unreported);
            }
        }
    }
}
