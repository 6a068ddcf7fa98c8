//! Chooses the part of a delay that a finding follows, and recognises the causes that no one part shows whole.

use std::sync::Arc;

use crate::analysis::explain::{Part, RequestWait};
use crate::analysis::memory_cost::MemoryCost;
use crate::timeline::{Activity, CallGroup, DeadlockLink, MemoryLimit, Request};

/// A request makes repeated calls if it makes this many of one kind, and if they take more than its duration divided by
/// the number beside it. The work between very many calls is mostly that of making them, so they need a smaller share.
const REPEATED_CALLS: [(u64, u64); 2] = [(10, 2), (100, 5)];

fn activity_of(part: &Part) -> Activity {
    match (&part.request_wait, &part.segment) {
        (Some(RequestWait::Queue(_)), _) => Activity::Queued,
        (Some(RequestWait::Calls(..)), _) => Activity::InCalls,
        (Some(RequestWait::Parked(parking)), _) => Activity::of_parking(parking.kind),
        (None, Some(segment)) => Activity::of(segment),
        (Some(RequestWait::Doubt), _) | (None, None) => Activity::Unknown,
    }
}

/// Returns the largest part of the `wanted` activity, or failing that of the activity that took longest, and the time of
/// all the parts of that activity. A wait for a CPU has a part for each culprit, and each may be smaller than a short run.
pub fn largest(parts: &[Part], wanted: Option<Activity>) -> Option<(&Part, u64)> {
    let of = |activity| parts.iter().filter(move |part| activity_of(part) == activity);
    let total_ns = |activity| of(activity).map(|part| part.ns).fold(0, u64::saturating_add);
    let activity = wanted
        .filter(|&wanted| total_ns(wanted) > 0)
        .or_else(|| parts.iter().rev().map(activity_of).max_by_key(|&of| total_ns(of)))?;
    let part = of(activity).rev().max_by_key(|part| part.ns)?;
    // Two calls or two locks are two causes, whereas all the waiting for a CPU is one.
    let is_one_cause =
        matches!(activity, Activity::Waiting | Activity::OnDisk | Activity::Throttled);
    Some((part, if is_one_cause { total_ns(activity) } else { part.ns }))
}

/// Returns for how long the parts waited behind the culprit of `wait`, on whichever CPU.
pub fn behind_same_culprit_ns(parts: &[Part], wait: &Part) -> u64 {
    let culprit = |part: &Part| (part.cause, part.thread().map(|thread| thread.serial));
    let same = parts.iter().filter(|part| part.wait().is_some() && culprit(part) == culprit(wait));
    same.map(|part| part.ns).fold(0, u64::saturating_add)
}

/// Returns a memory limit with all that it cost among the parts, if that is as much as any one part.
pub fn memory_limit(parts: &[Part]) -> Option<(Arc<MemoryLimit>, MemoryCost)> {
    let limited = parts.iter().filter_map(|part| {
        let resource = part.resource.as_ref()?;
        Some((resource.kind, part.ns, resource.memory_limit()?))
    });
    let (.., limit) = limited.clone().max_by_key(|&(_, ns, _)| ns)?;
    let mut cost = MemoryCost::default();
    let same = limited.filter(|(.., other)| other.cgroup == limit.cgroup);
    same.for_each(|(kind, ns, _)| cost.add(kind, ns));
    parts.iter().all(|part| part.ns <= cost.total_ns()).then(|| (limit.clone(), cost))
}

/// Returns the cycle of the deadlock that the largest of the parts is in.
pub fn deadlock(parts: &[Part]) -> Option<&[DeadlockLink]> {
    Some(&largest(parts, None)?.0.details()?.deadlock[..]).filter(|cycle| !cycle.is_empty())
}

/// Returns the request's many short calls of one kind, if they are why it took long.
pub fn repeated_calls(request: &Request) -> Option<&CallGroup> {
    let group = request.calls().iter().max_by_key(|group| group.total_ns)?;
    let is_much = |&(count, divisor): &(u64, u64)| {
        group.count >= count && group.total_ns > request.duration_ns() / divisor
    };
    (REPEATED_CALLS.iter().any(is_much) && group.longest_ns() < group.total_ns / 2).then_some(group)
}
