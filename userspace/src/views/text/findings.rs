//! Puts findings and caveats into words.

use super::delay::{ending_of, verb};
use crate::analysis::caveats::{Caveat, UnknownBecause};
use crate::analysis::findings::{Finding, LargestCause, Problem};
use crate::recording::read::Coverage;
use crate::text::{Printable, duration};
use crate::timeline::{Cause, State, describe};

/// Describes a finding's victim, figures and cause. The text has no full stop at the end.
pub fn summary(finding: &Finding) -> String {
    let name = describe::thread(&finding.victim) + &describe::of_its_cgroup(&finding.victim);
    let lost = duration(finding.lost_ns);
    match &finding.problem {
        &Problem::Single(subject) => {
            let bound = if finding.is_lower_bound { " or more" } else { "" };
            format!("{name} {} {lost}{bound}, {}", verb(subject), cause_of_one(finding))
        }
        Problem::AllWaits { run_ns, forbidden_cpu } => {
            let why =
                finding.cause.as_ref().map_or(String::new(), |cause| cause_of_all(finding, cause));
            let pinned = forbidden_cpu
                .as_ref()
                .map(|idle| format!(". In its longest wait it was {}", describe::idle_cpu(idle)));
            format!(
                "{name} waited {lost} in all and ran {}{why}{}",
                duration(*run_ns),
                pinned.unwrap_or_default()
            )
        }
    }
}

fn cause_of_one(finding: &Finding) -> String {
    let Some(LargestCause { example, ns, function, known_wait, .. }) = &finding.cause else {
        return "and the recording shows no main cause".to_owned();
    };
    if example.state == State::Blocked {
        let resource = example.resource.as_ref();
        let block = known_wait.map_or_else(|| describe::block(resource), describe::known_wait);
        let users = resource
            .and_then(describe::disk_users)
            .map_or(String::new(), |users| format!("; {users}"));
        return block + &ending_of(example, &finding.victim) + &users;
    }
    let (percent, what) =
        (describe::percent(*ns, finding.lost_ns), describe::cause(&example.cause));
    let place = function
        .as_ref()
        .map_or(String::new(), |name| format!(" in {}", Printable(name.as_bytes())));
    match (&example.cause, example.cpu) {
        (cause @ (Cause::Task(_) | Cause::Interrupt { .. }), Some(cpu)) => {
            let cgroup = cause
                .culprit()
                .map_or(String::new(), |of| describe::of_another_cgroup(of, &finding.victim));
            format!("{percent}% of it on CPU {cpu} behind {what}{cgroup}{place}")
        }
        (Cause::Running, _) => format!("{percent}% of it {what}{place}"),
        _ => format!("{percent}% of it {what}"),
    }
}

fn cause_of_all(
    finding: &Finding,
    LargestCause { example, ns, has_others, .. }: &LargestCause,
) -> String {
    let link = match example.cause {
        Cause::Task(_) | Cause::Interrupt { .. } => "behind ",
        Cause::Throttled { .. } | Cause::Unknown => "",
        _ => "for ",
    };
    let (percent, others) =
        (describe::percent(*ns, finding.lost_ns), if *has_others { " and others" } else { "" });
    format!(". {percent}% of the waiting was {link}{}{others}", describe::cause(&example.cause))
}

/// Describes a caveat in one or two whole sentences.
pub fn caveat(caveat: &Caveat) -> Vec<String> {
    match *caveat {
        Caveat::Reclaim { ns, ref cgroup } => {
            let name = Printable(cgroup.as_deref().unwrap_or("a cgroup that is gone").as_bytes());
            vec![format!("Threads also ran for {} in direct reclaim for {name}.", duration(ns))]
        }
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
        Caveat::UnknownTime { ns, reason } => {
            let why = match reason {
                UnknownBecause::Lost => "events were lost or never reported",
                UnknownBecause::Unreported => "the kernel reported no events for it",
                UnknownBecause::NoWakeups => "a sleep and the wait after it look alike here",
            };
            vec![format!(
                "{} of thread time is unknown, and in no figure above: {why}.",
                duration(ns)
            )]
        }
    }
}

/// Returns the rule by which the reports tell stalls from idleness. Unless the recording has requests, it adds advice
/// for each known server in the recording that the rule may misjudge.
pub fn idle_rule(coverage: Coverage) -> String {
    const RULE: &str = "A mutex, a file lock, a disk, memory or a full buffer is always a stall. A wait for input, a signal \
        or a child is idle, unless its waker was busy for two thirds of it, the thread seldom waits there, or it is in a request.";
    let advice = coverage
        .servers
        .iter()
        .filter(|_| !coverage.has_requests)
        .filter_map(|server| server.advice_on_stalls);
    Vec::from_iter([RULE].into_iter().chain(advice)).join(" ")
}
