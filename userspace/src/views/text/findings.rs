//! Puts findings and caveats into words.

use super::delay::{collector_clause, ending_of, memory_cost, statements_clause, verb};
use super::parking;
use crate::analysis::explain::RequestWait;
use crate::analysis::findings::{Finding, LargestCause, Problem};
use crate::text::{Printable, duration};
use crate::timeline::{Cause, State, describe};

/// Describes a finding's victim, figures and cause. The text has no full stop at the end.
pub fn summary(finding: &Finding) -> String {
    let name = describe::thread(&finding.victim) + &describe::of_its_cgroup(&finding.victim);
    let lost = duration(finding.lost_ns);
    match &finding.problem {
        &Problem::Single(subject) => {
            let bound = if finding.is_lower_bound { " or more" } else { "" };
            format!(
                "{name} {} {lost}{bound}, {}",
                verb(subject),
                request_wait(finding).unwrap_or_else(|| cause_of_one(finding))
            )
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

/// Describes the wait of a request that lost most time in a queue, in calls or in its runtime.
fn request_wait(finding: &Finding) -> Option<String> {
    let (wait, ns) = finding.request_wait.as_ref()?;
    let meanwhile = || {
        finding.cause.as_ref().map_or(String::new(), |cause| {
            format!("; its thread meanwhile: {}", activity(cause, finding))
        })
    };
    let what = match wait {
        RequestWait::Calls(_, group) => {
            describe::calls(group) + &describe::label_in_brackets(&group.label)
        }
        RequestWait::Queue(Some(behind)) if behind.ns > ns / 2 => {
            format!(
                "queued behind another request{}{}",
                describe::label_in_brackets(&behind.label),
                meanwhile()
            )
        }
        RequestWait::Queue(_) => format!("queued{}", meanwhile()),
        RequestWait::Parked(parked) => {
            parking::reason(parked)
                + &place(&finding.parked_in)
                + &parking::main_other(parked).unwrap_or_default()
        }
        RequestWait::Doubt => {
            format!("on a thread that had read another request too{}", meanwhile())
        }
    };
    Some(format!("{}% of it {what}", describe::percent(*ns, finding.lost_ns)))
}

fn place(function: &Option<String>) -> String {
    function.as_ref().map_or(String::new(), |name| format!(" in {}", Printable(name.as_bytes())))
}

fn cause_of_one(finding: &Finding) -> String {
    match &finding.cause {
        None => "and the recording shows no main cause".to_owned(),
        Some(cause) if cause.example.state == State::Blocked && cause.memory.is_none() => {
            activity(cause, finding)
        }
        Some(cause) => format!(
            "{}% of it {}",
            describe::percent(cause.ns, finding.lost_ns),
            activity(cause, finding)
        ),
    }
}

/// Describes what a thread was doing, as in `running in parse` or `blocked on a futex, woken by holder/3`.
fn activity(
    LargestCause { example, ns, function, collector_ns, memory, .. }: &LargestCause,
    finding: &Finding,
) -> String {
    if let Some((limit, cost)) = memory {
        return format!("held up by {}: {}", describe::memory_limit(limit), memory_cost(cost));
    }
    if let Some(details) = example.details().filter(|details| !details.deadlock.is_empty()) {
        return format!("in a deadlock: {}", describe::deadlock(&details.deadlock));
    }
    if example.state == State::Blocked {
        let resource = example.resource.as_ref();
        let users = resource
            .and_then(describe::disk_users)
            .map_or(String::new(), |users| format!("; {users}"));
        let statements =
            example.details().and_then(|details| statements_clause(details.transaction.as_ref()?));
        return describe::block(resource)
            + &place(function)
            + &ending_of(example, &finding.victim)
            + &statements.unwrap_or_default()
            + &users;
    }
    let what = describe::cause(&example.cause);
    let place = place(function);
    match (&example.cause, example.cpu) {
        (cause @ (Cause::Task(_) | Cause::Interrupt { .. }), Some(cpu)) => {
            let cgroup = cause
                .culprit()
                .map_or(String::new(), |of| describe::of_another_cgroup(of, &finding.victim));
            format!("on CPU {cpu} behind {what}{cgroup}{place}")
        }
        (Cause::Running, _) => what + &place + &collector_clause(*collector_ns, *ns),
        _ => what,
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
