//! Puts into words what a reader must know to trust a report's figures.

use crate::analysis::caveats::{Caveat, UnknownBecause};
use crate::analysis::unknown_time::UnknownThread;
use crate::recording::read::Coverage;
use crate::text::duration;
use crate::timeline::describe;

const THREADS_NAMED: usize = 3;

/// Describes a caveat in whole sentences.
pub fn caveat(caveat: &Caveat) -> Vec<String> {
    match *caveat {
        // The table of resources has the reclaim, as part of its memory limit.
        Caveat::Reclaim { .. } => Vec::new(),
        Caveat::Steal { ns } => {
            vec![format!("The hypervisor took {} of their running time.", duration(ns))]
        }
        Caveat::KernelCount { wait_ns, cut_short_ns, kernel_wait_ns } => {
            let compared_ns = wait_ns.saturating_sub(cut_short_ns.unwrap_or(0));
            let excess = (compared_ns as f64 / kernel_wait_ns as f64 - 1.0) * 100.0;
            let [all, compared, kernels] = [wait_ns, compared_ns, kernel_wait_ns].map(duration);
            let comparison = format!("the kernel counted {kernels} ({excess:+.1}%)");
            match cut_short_ns.map(duration) {
                Some(cut_short) => vec![
                    format!("Waited {all} in all, {cut_short} of it in waits that were cut short."),
                    format!("The other waits took {compared}; {comparison}."),
                ],
                None => vec![format!("Waited {all} in all; {comparison}.")],
            }
        }
        Caveat::UnknownTime { ns, reason, ref threads } => {
            let why = match reason {
                UnknownBecause::Lost => "events were lost or never reported",
                UnknownBecause::Unreported => "the kernel reported no events for it",
                UnknownBecause::NoWakeups => "a sleep and the wait after it look alike here",
            };
            vec![format!(
                "{} of thread time is unknown, because {why}: {}.",
                duration(ns),
                unknown_threads(threads, ns)
            )]
        }
    }
}

/// Lists the threads that have most of the unknown time, as in `web/7 (1.20 s), web/8 (310 ms) and others`.
fn unknown_threads(threads: &[UnknownThread], all_ns: u64) -> String {
    let named = &threads[..threads.len().min(THREADS_NAMED)];
    let name =
        |it: &UnknownThread| format!("{} ({})", describe::thread(&it.thread), duration(it.ns));
    let named_ns = named.iter().map(|it| it.ns).fold(0, u64::saturating_add);
    Vec::from_iter(named.iter().map(name)).join(", ")
        + if named_ns < all_ns { " and others" } else { "" }
}

/// Returns what a thread is said to be in a block that is no stall.
pub fn not_stalled(coverage: Coverage) -> &'static str {
    if coverage.has_sockets { "idle or asleep" } else { "blocked and may have been idle" }
}

pub fn idle_left_out(idle_ns: u64, coverage: Coverage) -> String {
    let (idle, what) = (duration(idle_ns), not_stalled(coverage));
    format!("Left out: {idle} in which threads were {what} (--idle counts it).")
}
