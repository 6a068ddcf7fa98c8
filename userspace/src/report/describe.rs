//! Threads, cgroups and causes in words, as every report prints them.

use super::container_ids::Container;
use super::latency::{Grouping, MainCause, Row};
use crate::event::perfweave_events::{CgroupFacts, Quota};
use crate::sched::{Cause, CauseName, IdleCpu, Thread};
use crate::text::{Printable, duration};

pub fn thread(thread: &Thread) -> String {
    format!("{}/{}", Printable(thread.comm.bytes()), thread.tid)
}

/// As users set it: 1 to 99 for real time, and otherwise the nice value.
pub fn priority(thread: &Thread) -> i16 {
    match thread.prio {
        ..0 => 0,
        0..100 => 99 - thread.prio,
        _ => thread.prio.saturating_sub(120),
    }
}

/// With its policy and priority, unless they are the usual ones.
pub fn ranked_thread(of: &Thread) -> String {
    let policy = of.facts.as_ref().map(|facts| facts.policy_name());
    let rank = match (of.prio, policy) {
        (..0, _) => "DEADLINE".to_owned(),
        (0..100, Some(policy @ ("FIFO" | "RR"))) => format!("{policy} {}", priority(of)),
        // Boosted, or from a file without policies.
        (0..100, _) => format!("real-time {}", priority(of)),
        (_, Some(policy @ ("BATCH" | "IDLE"))) => policy.to_owned(),
        (120, _) => return thread(of),
        _ => format!("nice {}", priority(of)),
    };
    format!("{} ({rank})", thread(of))
}

pub fn cgroup(cgroup: Option<&CgroupFacts>) -> String {
    let Some(CgroupFacts { path, .. }) = cgroup else { return "an unknown cgroup".to_owned() };
    // Shortened as docker and crictl show them.
    match Container::of(path) {
        Container { id: Some(id), pod: Some(pod) } => format!("container {id:.12} of pod {pod:.8}"),
        Container { id: Some(id), pod: None } => format!("container {id:.12}"),
        Container { id: None, pod: Some(pod) } => format!("pod {pod}"),
        Container { id: None, pod: None } => Printable(path).to_string(),
    }
}

fn quota(Quota { quota_ns, period_ns }: Quota) -> String {
    format!("{} ms per {} ms", quota_ns as f64 / 1e6, period_ns as f64 / 1e6)
}

pub fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Task(holder) => ranked_thread(holder),
        Cause::Interrupt { is_soft, name } => {
            format!("{} {}", if *is_soft { "softirq" } else { "irq" }, Printable(name.bytes()))
        }
        Cause::Throttled { cgroup: group, quota: Some(limit) } => {
            format!("throttled: {} has {}", cgroup(group.as_deref()), quota(*limit))
        }
        Cause::Throttled { cgroup: group, quota: None } => {
            format!("throttled in {}", cgroup(group.as_deref()))
        }
        Cause::Idle => "the CPU leaving idle".to_owned(),
        Cause::Wakeup => "the wake-up itself".to_owned(),
        Cause::Running => "running".to_owned(),
        Cause::Waker(_) | Cause::Sleep | Cause::Io { .. } => "blocked".to_owned(),
        Cause::Unknown => "unknown".to_owned(),
    }
}

pub fn idle_cpu(thread: &Thread, idle: &IdleCpu) -> String {
    match thread
        .facts
        .as_ref()
        .and_then(|facts| facts.affinity.as_ref())
        .filter(|_| idle.is_allowed == Some(false))
    {
        Some(allowed) => format!("pinned to CPU {allowed} while CPU {} was idle", idle.cpu),
        None => format!("CPU {} was idle", idle.cpu),
    }
}

pub fn idle_cpu_at_length(thread: &Thread, idle: &IdleCpu) -> String {
    let verdict = match idle.is_allowed {
        Some(true) => ", and affinity allowed it",
        Some(false) => "",
        None => "; this file does not show affinity",
    };
    format!("{} for {}{verdict}", idle_cpu(thread, idle), duration(idle.idle_ns))
}

/// As perf prints it.
pub fn timestamp(time_ns: u64) -> String {
    format!("{}.{:06}", time_ns / 1_000_000_000, time_ns % 1_000_000_000 / 1000)
}

/// How much of the waiting, and for what. Others are mentioned only if the largest is far from all
/// of its kind.
pub fn leading_cause(main: &MainCause) -> Option<(u64, String)> {
    let largest = main.culprits.first()?;
    Some(match cause(&largest.last.cause) {
        what if largest.ns >= main.ns / 10 * 9 => (largest.ns, what),
        what => (main.ns, what + " and others"),
    })
}

/// Empty for a row that never waited.
pub fn main_cause(row: &Row, grouping: Grouping) -> String {
    let Some(main) = row.main_cause() else { return String::new() };
    let Some(largest) = main.culprits.first() else { return String::new() };
    let Some((ns, what)) = leading_cause(&main) else { return String::new() };
    let mut text = format!("{}% {what}", (ns as f64 * 100.0 / row.wait_ns as f64).floor());
    match row.idle_cpu.filter(|_| grouping == Grouping::Thread && main.name != CauseName::Throttled)
    {
        Some(idle) => text += &format!("; {}", idle_cpu(&row.thread, &idle)),
        None if main.name == CauseName::Task && grouping == Grouping::Thread => {
            text += &format!(" on CPU {}", largest.last.cpu.unwrap_or_default())
        }
        None => {}
    }
    text
}
